//! JSON-RPC over lines: reading, checking, queueing and tracing messages.

mod lines;
mod message;
mod outbox;
mod trace;

pub use lines::{Line, Lines};
pub use message::{
    Answer, Body, Call, Message, OWN_META, Parsed, code, describe, error, error_of, explain,
    is_alias, parse, unwrap_json,
};
pub use outbox::{Budget, Drain, Outbox, Share};
pub use trace::{Hop, Trace};
