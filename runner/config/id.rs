//! The names of records and parts.

use std::fmt;
use std::str::FromStr;

use serde::Serialize;
use serde_with::DeserializeFromStr;

const MAX_LENGTH: usize = 64;

/// A name that is safe in a file's, a container's and a volume's.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, DeserializeFromStr)]
pub struct Id(String);

impl FromStr for Id {
    type Err = &'static str;

    fn from_str(id: &str) -> Result<Self, Self::Err> {
        let is_allowed = |letter: char| letter.is_ascii_alphanumeric() || "._-".contains(letter);
        let is_valid = id.len() <= MAX_LENGTH
            && id.starts_with(|first: char| first.is_ascii_alphanumeric())
            && id.chars().all(is_allowed);
        if !is_valid {
            return Err("expected up to 64 letters, digits, `.`, `_` or `-`, \
                 starting with a letter or digit");
        }
        Ok(Self(id.to_owned()))
    }
}

impl TryFrom<String> for Id {
    type Error = &'static str;

    fn try_from(id: String) -> Result<Self, Self::Error> {
        id.parse()
    }
}

impl std::ops::Deref for Id {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Id {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.0)
    }
}
