//! Reads text from standard input.

use std::io::Read;
use std::path::Path;

use crate::base::document;
use crate::base::failure::Result;

/// What a failure calls standard input, in the place of a file's name.
pub const NAME: &str = "standard input";

/// Reads all of `stdin` as text.
pub fn read_text(stdin: impl Read) -> Result<String> {
    let text = document::text_from(stdin).map_err(|problem| problem.in_file(Path::new(NAME)))?;
    Ok(text)
}
