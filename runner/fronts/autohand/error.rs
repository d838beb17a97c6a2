//! The wire's errors.

use serde::Serialize;

use crate::base::failure::Failure;
use crate::session::Refusal;

/// The kind of an error, as a client reads it.
#[derive(Debug, Clone, Copy, Serialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum ErrorCode {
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

/// The `error` of a reply, or of a turn's end.
#[derive(Debug, Serialize)]
pub struct WireError {
    code: ErrorCode,
    message: String,
}

impl WireError {
    pub fn new(code: ErrorCode, message: impl AsRef<str>) -> Self {
        Self {
            code,
            message: crate::base::text::for_display(message.as_ref()),
        }
    }

    /// Returns the error for a request that is malformed or cannot be met.
    pub fn invalid(message: impl AsRef<str>) -> Self {
        Self::new(ErrorCode::InvalidRequest, message)
    }
}

impl From<Failure> for WireError {
    fn from(failure: Failure) -> Self {
        let code = if Refusal::wants_sign_in(&failure) {
            ErrorCode::AuthFailed
        } else {
            ErrorCode::InternalError
        };
        Self::new(code, failure.report())
    }
}
