//! An error as a person meets it: what went wrong, its causes, and what to do next.

use std::error::Error;
use std::fmt;
use std::io;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::base::text;

pub type Result<T, E = Failure> = std::result::Result<T, E>;

/// A module's error, which may know the way out.
pub trait Hinted: Error + Send + Sync + 'static {
    /// Returns what the person can do about it.
    fn hint(&self) -> Option<String> {
        None
    }
}

/// An error with its causes, a hint and a kind.
///
/// It is cheap to clone, since one failed start answers every request that waited for it.
#[derive(Debug, Clone)]
pub struct Failure {
    error: Arc<dyn Error + Send + Sync>,
    hint: Option<String>,
    kind: Kind,
}

/// What a caller may act on. No code tells failures apart by their words, which an agent can forge.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Kind {
    #[default]
    Other,
    /// The request never reached the agent, and the session has to be opened again.
    SessionLost,
    /// A key or a sign-in may mend it.
    NeedsSignIn,
    /// The same in an untrusted folder, where only a brokered key serves.
    NeedsBrokeredKey,
}

/// A message, with the error that caused it.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct Described {
    message: String,
    source: Option<Box<dyn Error + Send + Sync>>,
}

impl Failure {
    pub fn new(message: impl Into<String>) -> Self {
        let error = Arc::new(Described {
            message: message.into(),
            source: None,
        });
        Self {
            error,
            hint: None,
            kind: Kind::Other,
        }
    }

    #[must_use]
    pub fn with_hint(self, hint: impl Into<String>) -> Self {
        Self {
            hint: Some(hint.into()),
            ..self
        }
    }

    #[must_use]
    pub fn with_kind(self, kind: Kind) -> Self {
        Self { kind, ..self }
    }

    /// Returns a failure with this message, and the same hint and kind.
    #[must_use]
    pub fn reworded(&self, message: impl Into<String>) -> Self {
        Self {
            hint: self.hint.clone(),
            kind: self.kind,
            ..Self::new(message)
        }
    }

    pub fn kind(&self) -> Kind {
        self.kind
    }

    pub fn hint(&self) -> Option<&str> {
        self.hint.as_deref()
    }

    /// Returns the error that this was made from, if it is an `E`.
    pub fn downcast<E: Error + 'static>(&self) -> Option<&E> {
        self.error.downcast_ref()
    }

    /// Returns the message and its hint, safe to show: no control sequence and no secret.
    pub fn report(&self) -> String {
        let report = match &self.hint {
            Some(hint) => format!("{self}\nhint: {hint}"),
            None => self.to_string(),
        };
        text::for_display(&report)
    }

    /// Returns the message and its hint as Markdown that is only text, with no full stop.
    pub fn to_markdown(&self) -> String {
        let message = text::quoted(self);
        match &self.hint {
            Some(hint) => format!("{message} ({})", text::quoted(hint.replace('`', "'"))),
            None => message,
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&with_causes(&*self.error))
    }
}

/// Returns `error: cause: cause`, without the causes that a library's message already quotes.
pub fn with_causes(error: &(dyn Error + 'static)) -> String {
    let mut line = error.to_string();
    for cause in std::iter::successors(error.source(), |&cause| cause.source()) {
        let cause = cause.to_string();
        if !line.contains(&cause) {
            line = format!("{line}: {cause}");
        }
    }
    line
}

impl<E: Hinted> From<E> for Failure {
    fn from(error: E) -> Self {
        Self {
            hint: error.hint(),
            error: Arc::new(error),
            kind: Kind::Other,
        }
    }
}

/// Says what was being done when a library's error came up.
pub trait Context<T> {
    fn context<M: Into<String>>(self, message: impl FnOnce() -> M) -> Result<T>;
}

impl<T, E: Error + Send + Sync + 'static> Context<T> for Result<T, E> {
    fn context<M: Into<String>>(self, message: impl FnOnce() -> M) -> Result<T> {
        self.map_err(|source| {
            if let Some(failure) = Failure::carried_by(&source) {
                return failure.clone();
            }
            Failure {
                error: Arc::new(Described {
                    message: message().into(),
                    source: Some(Box::new(source)),
                }),
                hint: None,
                kind: Kind::Other,
            }
        })
    }
}

/// A failure on its way through code that returns [`io::Error`]. [`Context`] unpacks it whole.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Carried(Failure);

impl From<Failure> for io::Error {
    fn from(failure: Failure) -> Self {
        Self::other(Carried(failure))
    }
}

impl Failure {
    /// Returns the failure that an [`io::Error`] was made of.
    pub fn carried_by<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a Self> {
        let inner = error.downcast_ref::<io::Error>()?.get_ref()?;
        inner.downcast_ref::<Carried>().map(|carried| &carried.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reworded_failure_keeps_its_hint_and_kind() {
        let failure = Failure::new("no key")
            .with_hint("sign in")
            .with_kind(Kind::NeedsSignIn);
        let reworded = failure.reworded(format!("cannot start: {failure}"));
        assert_eq!(reworded.report(), "cannot start: no key\nhint: sign in");
        assert_eq!(reworded.kind(), Kind::NeedsSignIn);
    }

    #[test]
    fn a_notice_has_the_hint_and_neither_part_is_markup() {
        let failure = Failure::new("![a](b) is full").with_hint("run `prune ![c](d)`");
        assert_eq!(
            failure.to_markdown(),
            "`![a](b) is full` (`run 'prune ![c](d)'`)"
        );
    }
}
