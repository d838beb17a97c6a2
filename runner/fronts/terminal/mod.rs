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
pub use chat::run_chat;
pub use conversation::{Conversation, Resume};
pub use events::JsonPrinter;
pub use follower::TurnObserver;
pub use prompt::Prompt;
pub use recorder::Recorder;
pub use turn::{CancelReason, Ending, LAST_OUTPUT_TIMEOUT, Person};
pub use view::View;
