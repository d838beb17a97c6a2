//! The fronts for a terminal: a chat, the single turn of `run`, and `attach`.

mod attach;
mod chat;
mod completion;
mod conversation;
mod events;
mod follower;
mod markdown;
mod prompt;
mod recorder;
mod turn;
mod view;

pub use attach::attach;
pub use chat::talk;
pub use conversation::{Conversation, Resume};
pub use events::Events;
pub use follower::Audience;
pub use prompt::Prompt;
pub use recorder::Recorder;
pub use turn::{Ending, Halt, LAST_OUTPUT_TIMEOUT, Person};
pub use view::View;
