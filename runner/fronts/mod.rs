//! The ways in which people and programs talk to an agent.

pub mod ahp;
pub mod autohand;
pub mod check;
pub mod login;
pub mod review;
pub mod setup;
pub mod terminal;
pub mod tty;
