//! What a folder or a copy held earlier. It is kept on the host, out of the agent's reach.

pub(super) mod contents;
