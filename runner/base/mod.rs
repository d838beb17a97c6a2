//! Paths, errors, secrets, host names and files. Nothing here knows of agents or machines.

pub mod address;
pub mod allow_entry;
pub mod arch;
pub mod blocking;
pub mod data_file;
pub mod diff;
pub mod digest;
pub mod disk;
pub mod document;
pub mod failure;
pub mod home;
pub mod host;
pub mod lock;
pub mod machine_paths;
pub mod net;
pub mod progress;
pub mod secret;
pub mod spelling;
pub mod task;
pub mod text;
