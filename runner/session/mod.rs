//! Sessions and their turns, for every front.
//!
//! `machine` is below the gate: it gives the gate real machines, and does what goes around a turn,
//! for the stdio relay too. The rest is above it: one ACP client, whose sessions tell their front
//! typed events, and the store that remembers them.

mod agent_session;
mod client;
mod controls;
pub mod detached;
mod event;
mod inbox;
mod machine;
pub mod offer;
mod pool;
mod question;
mod queue;
mod refusal;
mod replay;
pub mod store;
#[cfg(test)]
mod tests;
mod tool_call;
mod turn;

pub use agent_client_protocol_schema::v1 as acp;
pub use agent_session::{Opening, Session};
pub use client::{Client, Options};
pub use controls::{Choice, Control, Controls, ControlsUpdate, Role, items};
pub use event::{Event, Listener, SessionEvent, text_of};
pub use inbox::Approver;
pub use machine::{
    EngineMachines, NO, Notices, OwnQuestion, Respondent, Snapshots, Summary, connect_respondent,
    describe_held, folders_of_session,
};
pub use pool::Pool;
pub use question::{Permission, Question};
pub use queue::Queue;
pub use refusal::Refusal;
pub use replay::Replay;
#[cfg(test)]
pub use tool_call::ToolCalls;
pub use tool_call::{Edit, ToolCall, ToolContent, ToolUpdate};
pub use turn::{Ending, Stop, Turn};
