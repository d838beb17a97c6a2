//! Builds a pinned, checksummed download, once, into a read-only tree at `/opt/ahpd/<part>`.

pub mod base;
mod builder;
mod building;
pub mod bump;
mod channel;
mod claim;
mod conda;
mod download;
mod lock;
mod mirrors;
mod npm;
mod proxy;
mod pypi;
mod store;
mod tool;
mod unpack;
mod upgrade;

pub use builder::Builder;
pub use channel::Channel;
pub use claim::Claim;
pub use proxy::Proxy;
pub use store::{Built, Store};
pub use tool::last_lines;

use crate::base::arch::Arch;
use crate::base::failure::{Failure, Hinted};

/// Why a part could not be built.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("part {part} has no pin for {}", arch.name())]
    NoSource { part: String, arch: Arch },
    /// Every source was tried, and none could be reached.
    #[error("cannot download {what}: {}", reasons.join("; "))]
    Unreachable { what: String, reasons: Vec<String> },
    #[error("the checksum of {url} is wrong: expected sha256 {expected}, found {found}")]
    Checksum {
        url: String,
        expected: String,
        found: String,
    },
    #[error("npm refused a package of part {part}, whose checksum is not the one in the lock")]
    Integrity { part: String },
}

impl Hinted for Error {
    fn hint(&self) -> Option<String> {
        match self {
            Self::NoSource { .. } => Some(
                "give the record an `image` that holds the agent, or a part of your own".into(),
            ),
            Self::Unreachable { .. } => Some(
                "check your network and proxy settings, \
                 or run `acp-runner parts build --output FILE` elsewhere and \
                 `acp-runner parts import FILE` here"
                    .into(),
            ),
            Self::Checksum { .. } | Self::Integrity { .. } => Some(
                "nothing was installed; \
                 the download was damaged, or replaced at its source or by a mirror"
                    .into(),
            ),
        }
    }
}

/// Why one source of a part did not give it.
pub enum Miss {
    /// The source cannot be reached, so the next is tried.
    Unreachable(String),
    Failed(Failure),
}

impl Miss {
    /// Returns the failure to report when there is no next source. `what` names the download.
    pub fn into_failure(self, what: &str) -> Failure {
        match self {
            Self::Failed(failure) => failure,
            Self::Unreachable(reason) => Failure::new(format!("cannot download {what}: {reason}")),
        }
    }
}

impl<E: Into<Failure>> From<E> for Miss {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}
