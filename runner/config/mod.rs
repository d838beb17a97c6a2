//! What the person has set: rows and records, trust, allow lists and the vault.

pub mod grants;
pub mod record;
pub mod vault;
