//! The fronts for a terminal: a chat, and the single turn of `run`.

mod chat;
mod conversation;
mod events;
mod follower;
mod turn;
mod view;

pub use chat::talk;
pub use conversation::{Conversation, Resume};
pub use events::Events;
pub use follower::Audience;
pub use turn::{Ending, Halt, LAST_OUTPUT_TIMEOUT};
pub use view::View;
