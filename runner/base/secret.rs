//! Values that must never be printed.

use std::fmt;
use std::sync::{PoisonError, RwLock};

/// The start of what a machine holds in place of a key.
pub const STAND_IN_PREFIX: &str = "acp-runner-stand-in-";
const MASK: &str = "****";
/// Masking anything shorter would garble ordinary words.
const SHORTEST_MASKED: usize = 6;

/// Every secret that this process has held, longest first, so that any output can be masked.
static KNOWN: RwLock<Vec<String>> = RwLock::new(Vec::new());

/// A text that is masked in all output from the moment that it is made.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    pub fn new(value: impl Into<String>) -> Self {
        let value = value.into();
        // Logs go line by line, and traces hold JSON.
        let in_json = serde_json::Value::from(value.as_str()).to_string();
        let escaped = &in_json[1..in_json.len() - 1];
        let forms = value.lines().chain([escaped]);
        let mut known = KNOWN.write().unwrap_or_else(PoisonError::into_inner);
        for form in forms.filter(|form| form.len() >= SHORTEST_MASKED) {
            if !known.iter().any(|held| held == form) {
                known.push(form.to_owned());
            }
        }
        known.sort_by_key(|held| std::cmp::Reverse(held.len()));
        Self(value)
    }

    /// Returns a fresh token of 256 random bits.
    pub fn random() -> Self {
        Self::new(random_hex::<32>())
    }

    /// Stops masking a token that no longer opens anything, since every log line scans the list.
    pub fn retire(&self) {
        KNOWN
            .write()
            .unwrap_or_else(PoisonError::into_inner)
            .retain(|known| *known != self.0);
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(MASK)
    }
}

/// Replaces each known secret in `text` with asterisks.
pub fn mask(text: &str) -> String {
    let known = KNOWN.read().unwrap_or_else(PoisonError::into_inner);
    let mut masked = text.to_owned();
    for secret in known.iter() {
        if masked.contains(secret) {
            masked = masked.replace(secret, MASK);
        }
    }
    masked
}

/// Returns `BYTES` random bytes, in hex.
pub fn random_hex<const BYTES: usize>() -> String {
    let mut bytes = [0; BYTES];
    getrandom::fill(&mut bytes).expect("the system has a source of randomness");
    hex::encode(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_masked_plain_and_inside_json() {
        let secret = Secret::new("mask-\"me\"-now");
        assert_eq!(format!("{secret:?}"), MASK);
        assert_eq!(
            mask(r#"a mask-"me"-now b "mask-\"me\"-now""#),
            r#"a **** b "****""#
        );
    }
}
