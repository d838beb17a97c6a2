//! Keeps the machine's variables in a file, for the commands of an agent that filters them.
//!
//! Some agents drop every variable whose name has a word such as CERT or KEY. Shells and the shims
//! of tools put the machine's own back from here. The file has no secret.

use std::io::{self, Write};
use std::{env, fs};

use crate::menu::CANARY_VARIABLE;
use crate::wire::{join_fields, texts};

const FILE: &str = "/run/acp-runner/environment";

/// Writes the variables of this process to the file.
pub fn save() -> io::Result<()> {
    let entries: Vec<_> = env::vars_os()
        .filter(|(name, _)| name != "PWD")
        .filter_map(|(name, value)| Some(format!("{}={}", name.to_str()?, value.to_str()?)))
        .collect();
    fs::write(FILE, join_fields(&entries))
}

/// Returns the saved variables that a filter has dropped.
///
/// There are none while the canary is set, so what a script unsets by itself stays unset.
pub fn dropped() -> Vec<(String, String)> {
    if env::var_os(CANARY_VARIABLE).is_some() {
        return Vec::new();
    }
    let saved = fs::read(FILE).unwrap_or_default();
    let entries = texts(&saved).unwrap_or_default();
    entries
        .iter()
        .filter_map(|entry| entry.split_once('='))
        .filter(|(name, _)| env::var_os(name).is_none())
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .collect()
}

/// Prints the shell commands that export the dropped variables again.
pub fn print_exports() -> io::Result<()> {
    let mut output = io::stdout().lock();
    for (name, value) in dropped() {
        if is_shell_name(&name) {
            writeln!(output, "export {name}='{}'", value.replace('\'', r"'\''"))?;
        }
    }
    Ok(())
}

fn is_shell_name(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name
            .chars()
            .all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
}
