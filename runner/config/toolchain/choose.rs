//! Decides which version of a tool one folder's files ask for, and which extra packages.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::reader::{Mention, Reader};
use super::version::Range;
use super::{Meaning, Source, Tool, Version, is_package_name};
use crate::base::text::quoted;

/// No project builds for more targets than this.
const MAX_EXTRAS: usize = 16;
/// Words that ask for no version in particular.
const ANY: [&str; 9] = [
    "*",
    "x",
    "latest",
    "lts",
    "stable",
    "system",
    "current",
    "os-provided",
    "default",
];
/// Builds that conda-forge does not have, whose names may hold a date or another number.
const OTHER_BUILDS: [&str; 7] = [
    "nightly",
    "beta",
    "jruby",
    "truffleruby",
    "miniconda",
    "miniforge",
    "anaconda",
];

/// A version of a tool, and the file that names it.
#[derive(Clone)]
pub struct Pin {
    pub version: Version,
    pub file: PathBuf,
}

/// Moves `pin` to what this folder says. Returns a file that speaks of the tool, if one does.
pub fn update_pin(
    reader: &mut Reader,
    name: &str,
    tool: &'static Tool,
    pin: &mut Option<Pin>,
) -> Option<PathBuf> {
    // A dev container only proposes a version, which the project's own files may overrule.
    let proposed = reader
        .of_devcontainer(name, tool)
        .map(|mention| (mention, None));
    let own = own_mention(reader, name, tool);

    let mut named_in = None;
    for (mention, source) in proposed.into_iter().chain(own) {
        let inherited = pin.as_ref().map(|pin| &pin.version);
        match interpret(&mention.text, source, tool, inherited) {
            Ok(Some(version)) if inherited != Some(&version) => {
                *pin = Some(Pin {
                    version,
                    file: mention.file.clone(),
                });
            }
            Ok(_) => {}
            Err(problem) => reader.problems.push(format!(
                "{} names {problem} of {name}, so the usual one is taken.",
                quoted(mention.file.display())
            )),
        }
        named_in = Some(mention.file);
    }
    named_in
}

/// Returns what the project's own files say of a tool's version, with the table's source for it.
///
/// A file that holds only the version comes first, then those of mise and asdf, then all others.
fn own_mention(
    reader: &mut Reader,
    name: &str,
    tool: &'static Tool,
) -> Option<(Mention, Option<&'static Source>)> {
    let is_whole_file = |source: &&Source| source.key.is_none() && source.pattern.is_none();
    for source in tool.versions.iter().filter(is_whole_file) {
        if let Some(mention) = reader.of_source(source) {
            return Some((mention, Some(source)));
        }
    }
    if let Some(mention) = reader.of_managers(name, tool) {
        return Some((mention, None));
    }
    for source in tool.versions.iter().filter(|source| !is_whole_file(source)) {
        if let Some(mention) = reader.of_source(source) {
            return Some((mention, Some(source)));
        }
    }
    None
}

/// Returns the version that `text` asks for, or `None` if any will do. The error is what the text
/// names instead.
fn interpret(
    text: &str,
    source: Option<&Source>,
    tool: &Tool,
    inherited: Option<&Version>,
) -> Result<Option<Version>, &'static str> {
    let meaning = source.map(|source| source.meaning).unwrap_or_default();
    let text = text.trim().to_lowercase();
    let text = resolve_name(&text, tool);
    if text.is_empty() || ANY.contains(&text) || matches!(meaning, Meaning::Sign) {
        return Ok(None);
    }
    if OTHER_BUILDS.iter().any(|build| text.starts_with(build)) {
        return Err("a build that conda-forge does not have");
    }

    let (written, _) = Version::first_in(text).ok_or("no version")?;
    let preferred = inherited.or(tool.default.as_ref());
    let range = match meaning {
        Meaning::Series if inherited.is_none() => {
            let series = preferred.map(|like| written.series(like));
            let floor = source.and_then(|source| source.floor.clone());
            return Ok(series.max(floor));
        }
        Meaning::Series | Meaning::Minimum => Some(Range::at_least(&written)),
        Meaning::Written | Meaning::Sign => Range::parse(text),
    };
    if let Some(range) = range {
        return Ok(preferred.map(|preferred| range.choose(preferred)));
    }
    match inherited {
        Some(inherited) if inherited.starts_with(&written) => Ok(Some(inherited.clone())),
        _ => Ok(Some(written)),
    }
}

/// Returns the version that a word such as `lts/iron` stands for, or else `text` itself.
fn resolve_name<'a>(text: &'a str, tool: &'a Tool) -> &'a str {
    let matching = tool
        .names
        .iter()
        .filter(|(word, _)| text.starts_with(*word));
    match matching.max_by_key(|(word, _)| word.len()) {
        Some((_, version)) => version,
        None => text,
    }
}

/// Returns the packages that this folder wants in a tool's set, if it lists any parts of the tool.
pub fn extras_in(reader: &mut Reader, name: &str, tool: &Tool) -> Option<Vec<String>> {
    let mut lists_any = false;
    let mut packages = BTreeSet::new();
    for extras in &tool.extras {
        for word in reader.of_extras(extras).into_iter().take(MAX_EXTRAS) {
            lists_any = true;
            if extras.included.contains(&word) {
                continue;
            }
            let package = if extras.packages.contains(&word) {
                Some(word.clone())
            } else {
                extras
                    .prefix
                    .as_ref()
                    .map(|prefix| format!("{prefix}{word}"))
            };
            match package {
                Some(package) if is_package_name(&package) => {
                    packages.insert(package);
                }
                _ => reader.problems.push(format!(
                    "{} names {}, which the machine's {name} lacks. {}",
                    quoted(&extras.file),
                    quoted(word.split('+').next().unwrap_or_default()),
                    extras.advice
                )),
            }
        }
    }
    if lists_any {
        Some(Vec::from_iter(packages))
    } else {
        None
    }
}
