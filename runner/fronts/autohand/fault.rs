//! The wire's errors.

use serde::Serialize;

use crate::base::failure::Failure;
use crate::session::Refusal;

#[derive(Debug, Clone, Copy, Serialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Code {
    AuthFailed,
    SessionNotFound,
    SessionBusy,
    InvalidModel,
    InvalidMode,
    NotInitialized,
    // The page has no code for these two.
    InvalidRequest,
    InternalError,
}

#[derive(Debug, Serialize)]
pub struct Fault {
    code: Code,
    message: String,
}

impl Fault {
    pub fn new(code: Code, message: impl AsRef<str>) -> Self {
        Self {
            code,
            message: crate::base::text::for_display(message.as_ref()),
        }
    }

    pub fn invalid(message: impl AsRef<str>) -> Self {
        Self::new(Code::InvalidRequest, message)
    }
}

impl From<Failure> for Fault {
    fn from(failure: Failure) -> Self {
        let code = if Refusal::wants_sign_in(&failure) {
            Code::AuthFailed
        } else {
            Code::InternalError
        };
        Self::new(code, failure.report())
    }
}
