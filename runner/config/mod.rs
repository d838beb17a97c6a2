//! What the person has set: rows and records, trust, allow lists and the vault.

pub mod acp_registry;
pub mod allow;
pub mod answers;
pub mod id;
pub mod part;
pub mod record;
pub mod registries;
pub mod shared_setups;
pub mod sign_in;
pub mod toolchain;
pub mod trust;
pub mod vault;
