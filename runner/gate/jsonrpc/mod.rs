//! JSON-RPC over lines: reading, checking, queueing and tracing messages.

mod errors;
mod lines;
mod message;
mod outbox;
mod parser;
mod shallow;
mod trace;

pub use errors::{OWN_META, code, describe, error, error_of, explain, unwrap_json};
pub use lines::{Line, Lines};
pub use message::{Answer, Body, Call, Message};
pub use outbox::{Budget, Drain, Outbox, Share};
pub use parser::{Parsed, is_alias, parse};
pub use trace::{Hop, Trace};
