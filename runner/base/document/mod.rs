//! Reads the files that people write, as they really save them.

mod bounded;
pub mod edit;
mod strict;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use jsonc_parser::ast;
use jsonc_parser::{CollectOptions, ParseOptions};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::base::failure::Hinted;
use bounded::{Bounded, Budget};
pub use bounded::{Excess, check_xml};
pub use strict::{FieldError, from_value};

/// The largest file read. Claude's `.claude.json` grows to tens of megabytes.
const MAX_SIZE: u64 = 128 << 20;

/// A problem in a file, with the file's path.
#[derive(Debug, thiserror::Error)]
#[error("{}", path.display())]
pub struct Error {
    path: PathBuf,
    #[source]
    problem: Problem,
}

/// Why a file cannot be used. No message quotes the file, which may hold a key.
#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error(transparent)]
    Unreadable(#[from] io::Error),
    #[error("it is larger than {} MiB", MAX_SIZE >> 20)]
    TooLarge,
    #[error("line {0} is not UTF-8 text; save the file as UTF-8")]
    Encoding(usize),
    #[error("line {line}: {reason}")]
    Syntax { line: usize, reason: String },
    #[error(transparent)]
    Excess(#[from] Excess),
    #[error(transparent)]
    Field(#[from] FieldError),
}

impl Hinted for Error {}

impl Problem {
    pub fn in_file(self, path: &Path) -> Error {
        Error {
            path: path.to_owned(),
            problem: self,
        }
    }
}

impl Error {
    pub fn is_missing(&self) -> bool {
        match &self.problem {
            Problem::Unreadable(error) => error.kind() == io::ErrorKind::NotFound,
            _ => false,
        }
    }
}

/// The syntax of a file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    /// JSON that may have comments and trailing commas.
    Json,
    Toml,
    Yaml,
}

impl Format {
    /// Returns the format that a file's extension names, or else JSON.
    pub fn of(path: &Path) -> Self {
        match path.extension().and_then(|extension| extension.to_str()) {
            Some("toml") => Self::Toml,
            Some("yaml" | "yml") => Self::Yaml,
            _ => Self::Json,
        }
    }

    /// Parses `text` within the limits on size and depth. Empty JSON or YAML is `null`.
    pub fn parse(self, text: &str) -> Result<Value, Problem> {
        match self {
            Self::Json => parse_json(text),
            Self::Toml => parse_toml(text),
            Self::Yaml => parse_yaml(text),
        }
    }

    pub fn print(self, value: &Value) -> io::Result<String> {
        match self {
            Self::Json => Ok(format!("{value:#}\n")),
            Self::Toml => toml::to_string(value).map_err(io::Error::other),
            Self::Yaml => yaml_serde::to_string(value).map_err(io::Error::other),
        }
    }
}

fn parse_json(text: &str) -> Result<Value, Problem> {
    match jsonc_parser::parse_to_serde_value(text, &json_options()) {
        Ok(Bounded(value)) => Ok(value),
        Err(error) => Err(Problem::Syntax {
            line: error.line_display(),
            reason: error.kind().to_string().to_lowercase(),
        }),
    }
}

fn parse_toml(text: &str) -> Result<Value, Problem> {
    bounded::check_toml(text)?;
    match toml::from_str(text) {
        Ok(Bounded(value)) => Ok(value),
        Err(error) => Err(Problem::Syntax {
            line: line_at(text.as_bytes(), error.span().map_or(0, |span| span.start)),
            reason: error.message().to_owned(),
        }),
    }
}

fn parse_yaml(text: &str) -> Result<Value, Problem> {
    bounded::check_yaml(text)?;
    let budget = Budget::for_yaml(text);
    budget
        .build(yaml_serde::Deserializer::from_str(text))
        .map_err(|error| match budget.excess() {
            Some(excess) => excess.into(),
            None => Problem::Syntax {
                line: error.location().map_or(1, |location| location.line()),
                reason: "invalid YAML".to_owned(),
            },
        })
}

/// Returns the options that allow comments and trailing commas, and none of the looser forms that
/// hide a slip.
pub fn json_options() -> ParseOptions {
    ParseOptions {
        allow_comments: true,
        allow_trailing_commas: true,
        allow_loose_object_property_names: false,
        allow_missing_commas: false,
        allow_single_quoted_strings: false,
        allow_hexadecimal_numbers: false,
        allow_unary_plus_numbers: false,
        allow_bare_decimal_point_numbers: false,
        allow_non_finite_numbers: false,
        allow_extended_string_escapes: false,
    }
}

/// Reads UTF-8 text of a bounded size, and drops its byte order mark.
pub fn text_from(reader: impl Read) -> Result<String, Problem> {
    let mut bytes = Vec::new();
    let size = reader.take(MAX_SIZE + 1).read_to_end(&mut bytes)?;
    if size as u64 > MAX_SIZE {
        return Err(Problem::TooLarge);
    }
    let text = String::from_utf8(bytes).map_err(|error| {
        Problem::Encoding(line_at(error.as_bytes(), error.utf8_error().valid_up_to()))
    })?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

pub fn read_text(path: &Path) -> Result<String, Error> {
    File::open(path)
        .map_err(Problem::from)
        .and_then(text_from)
        .map_err(|problem| problem.in_file(path))
}

/// Parses one of the runner's own formats, where a stray or repeated field is an error.
pub fn parse<T: DeserializeOwned>(format: Format, text: &str) -> Result<T, Problem> {
    let value = format.parse(text)?;
    if format == Format::Json
        && let Ok(parsed) =
            jsonc_parser::parse_to_ast(text, &CollectOptions::default(), &json_options())
        && let Some(repeated) = parsed.value.as_ref().and_then(first_repeated_field)
    {
        return Err(Problem::Syntax {
            line: line_at(text.as_bytes(), repeated.range.start),
            reason: format!("`{}` is written twice", repeated.name.as_str()),
        });
    }
    Ok(from_value(&value)?)
}

/// Reads one of the runner's own files, where an absent or empty one holds the defaults.
pub fn read_or_default<T: DeserializeOwned + Default>(path: &Path) -> Result<T, Error> {
    let text = match read_text(path) {
        Ok(text) => text,
        Err(error) if error.is_missing() => return Ok(T::default()),
        Err(error) => return Err(error),
    };
    let content: Option<T> =
        parse(Format::of(path), &text).map_err(|problem| problem.in_file(path))?;
    Ok(content.unwrap_or_default())
}

fn first_repeated_field<'a>(value: &'a ast::Value<'a>) -> Option<&'a ast::ObjectProp<'a>> {
    match value {
        ast::Value::Array(array) => array.elements.iter().find_map(first_repeated_field),
        ast::Value::Object(object) => {
            let mut seen = std::collections::HashSet::new();
            object.properties.iter().find_map(|field| {
                if seen.insert(field.name.as_str()) {
                    first_repeated_field(&field.value)
                } else {
                    Some(field)
                }
            })
        }
        _ => None,
    }
}

/// Returns the number of the line that holds `offset`, counted from 1.
fn line_at(bytes: &[u8], offset: usize) -> usize {
    bytes[..offset.min(bytes.len())]
        .split(|&byte| byte == b'\n')
        .count()
}

/// The `version` field of a format whose only version so far is 1.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "u64", into = "u64")]
pub struct Version1;

impl TryFrom<u64> for Version1 {
    type Error = String;

    fn try_from(version: u64) -> Result<Self, String> {
        if version == 1 {
            Ok(Self)
        } else {
            Err(format!("format {version} needs a newer acp-runner"))
        }
    }
}

impl From<Version1> for u64 {
    fn from(Version1: Version1) -> Self {
        1
    }
}
