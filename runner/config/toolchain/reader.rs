//! Reads what the files of one folder say about versions. A stranger may have written them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Mutex;

use regex::{Regex, RegexBuilder};
use serde_json::{Map, Value};

use super::{Extras, Source, Tool};
use crate::base::document::{self, Format, Problem};
use crate::base::failure::with_causes;
use crate::base::task::lock;
use crate::base::text::quoted;

/// Only this much of a file is read. Lock files are longer, and say what matters at their top.
const MAX_READ: u64 = 1 << 20;
const MISE: [&str; 5] = [
    "mise.local.toml",
    "mise.toml",
    ".mise.toml",
    ".config/mise.toml",
    ".config/mise/config.toml",
];
const ASDF: &str = ".tool-versions";
const DEVCONTAINER: [&str; 2] = [".devcontainer/devcontainer.json", ".devcontainer.json"];

/// Lists the files that can name a version of any tool.
pub fn shared_files() -> impl Iterator<Item = &'static str> {
    MISE.into_iter().chain([ASDF]).chain(DEVCONTAINER)
}

/// A version or a tool's name as it is written, and the file that has it.
pub struct Mention {
    pub text: String,
    pub file: PathBuf,
}

/// Reads the files of one folder, each at most once.
pub struct Reader<'a> {
    folder: &'a Path,
    /// The folder out of which no link is followed.
    top: &'a Path,
    /// What the folder holds that may speak of a tool.
    names: &'a BTreeSet<String>,
    texts: BTreeMap<String, Option<Rc<str>>>,
    documents: BTreeMap<String, Rc<Value>>,
    /// Sentences about the files that cannot be used.
    pub problems: Vec<String>,
}

impl<'a> Reader<'a> {
    pub fn new(folder: &'a Path, top: &'a Path, names: &'a BTreeSet<String>) -> Self {
        Self {
            folder,
            top,
            names,
            texts: BTreeMap::new(),
            documents: BTreeMap::new(),
            problems: Vec::new(),
        }
    }

    /// Returns the first file of this name, which may have one `*`, or may be in a subfolder.
    pub fn find(&self, name: &str) -> Option<String> {
        if let Some((start, end)) = name.split_once('*') {
            let matches = |listed: &&String| listed.starts_with(start) && listed.ends_with(end);
            return self.names.iter().find(matches).cloned();
        }
        let first_step = name.split('/').next()?;
        if self.names.contains(first_step) {
            Some(name.to_owned())
        } else {
            None
        }
    }

    fn mention(&self, text: &str, file: &str) -> Mention {
        Mention {
            text: text.to_owned(),
            file: self.folder.join(file),
        }
    }

    fn text(&mut self, name: &str) -> Option<Rc<str>> {
        self.find(name)?;
        if !self.texts.contains_key(name) {
            let text = self
                .read(name)
                .unwrap_or_else(|problem| self.report(name, &problem));
            self.texts.insert(name.to_owned(), text);
        }
        self.texts[name].clone()
    }

    /// Reads the whole lines at the start of a file. It returns `None` for what is no plain file.
    fn read(&self, name: &str) -> Result<Option<Rc<str>>, Problem> {
        let Ok(path) = self.folder.join(name).canonicalize() else {
            return Ok(None);
        };
        if !path.starts_with(self.top) {
            return Err(std::io::Error::other("it is a link that leads out of the folder").into());
        }
        // Without the flag, a named pipe would block for ever.
        let flags = rustix::fs::OFlags::NONBLOCK | rustix::fs::OFlags::NOFOLLOW;
        let file = File::options()
            .read(true)
            .custom_flags(flags.bits().cast_signed())
            .open(path)?;
        if !file.metadata()?.is_file() {
            return Ok(None);
        }
        let mut bytes = Vec::new();
        file.take(MAX_READ).read_to_end(&mut bytes)?;
        if bytes.len() as u64 == MAX_READ {
            let last_break = bytes.iter().rposition(|byte| *byte == b'\n');
            bytes.truncate(last_break.unwrap_or_default());
        }
        Ok(Some(document::text_from(&bytes[..])?.into()))
    }

    /// Records that a file cannot be used, and returns an empty value in its place.
    fn report<T: Default>(&mut self, name: &str, problem: &Problem) -> T {
        let path = quoted(self.folder.join(name).display());
        let cause = with_causes(problem);
        self.problems.push(format!(
            "No version is taken from {path}: {}.",
            quoted(cause)
        ));
        T::default()
    }

    fn document(&mut self, name: &str, format: Format) -> Option<Rc<Value>> {
        let text = self.text(name)?;
        if !self.documents.contains_key(name) {
            let value = format
                .parse(&text)
                .unwrap_or_else(|problem| self.report(name, &problem));
            self.documents.insert(name.to_owned(), value.into());
        }
        Some(self.documents[name].clone())
    }

    /// Returns the version that is written at one of the table's sources.
    pub fn of_source(&mut self, source: &'static Source) -> Option<Mention> {
        let name = self.find(&source.file)?;
        let content = match &source.key {
            None => self.text(&name)?.to_string(),
            Some(key) => {
                let extension = source.format.as_deref().unwrap_or("");
                let format = Format::of(&Path::new(&name).with_added_extension(extension));
                let document = self.document(&name, format)?;
                scalar(at_path(&document, key))?
            }
        };
        let written = match &source.pattern {
            Some(pattern) => compiled(pattern).captures(&content)?.get(1)?.as_str(),
            None if source.key.is_none() => lines(&content).next()?,
            None => &content,
        };
        let version = source.means.as_deref().unwrap_or(written);
        Some(self.mention(version, &name))
    }

    /// Returns the version that the files of mise give a tool, or else that of asdf.
    pub fn of_managers(&mut self, name: &str, tool: &Tool) -> Option<Mention> {
        MISE.into_iter()
            .find_map(|file| self.of_mise(file, name, tool))
            .or_else(|| self.of_asdf(name, tool))
    }

    fn of_mise(&mut self, file: &str, name: &str, tool: &Tool) -> Option<Mention> {
        let document = self.document(file, Format::Toml)?;
        let mut tools = document["tools"].as_object()?.iter();
        let (_, entry) = tools.find(|(key, _)| tool.is_called(name, without_backend(key)))?;
        let entry = entry.get(0).unwrap_or(entry);
        let written = scalar(entry.get("version").unwrap_or(entry))?;
        // mise can compute a version, and that is passed over.
        let version = if written.contains("{{") { "" } else { &written };
        Some(self.mention(version, file))
    }

    fn of_asdf(&mut self, name: &str, tool: &Tool) -> Option<Mention> {
        let text = self.text(ASDF)?;
        let mut entries = lines(&text).filter_map(|line| line.split_once(char::is_whitespace));
        let (_, versions) = entries.find(|(key, _)| tool.is_called(name, key))?;
        let first = versions.split_whitespace().next()?;
        Some(self.mention(first, ASDF))
    }

    /// Lists each tool that the files of mise and asdf name, with the file.
    pub fn managed_tools(&mut self) -> Vec<Mention> {
        let mut named = Vec::new();
        for file in MISE {
            let document = self.document(file, Format::Toml).unwrap_or_default();
            let keys = document["tools"]
                .as_object()
                .into_iter()
                .flat_map(Map::keys);
            named.extend(keys.map(|key| self.mention(without_backend(key), file)));
        }
        let text = self.text(ASDF).unwrap_or_default();
        let keys = lines(&text).filter_map(|line| line.split_whitespace().next());
        named.extend(keys.map(|key| self.mention(key, ASDF)));
        named
    }

    /// Lists the words with which the folder asks for more of a tool.
    pub fn of_extras(&mut self, extras: &Extras) -> Vec<String> {
        let format = Format::of(Path::new(&extras.file));
        let document = self.document(&extras.file, format).unwrap_or_default();
        let words = match at_path(&document, &extras.key) {
            Value::Array(words) => words.as_slice(),
            word => std::slice::from_ref(word),
        };
        words
            .iter()
            .filter_map(scalar)
            .filter(|word| word.starts_with(&extras.start))
            .collect()
    }

    /// Returns the version in a dev container's feature, or else in the name of its image. Nothing
    /// else is read.
    pub fn of_devcontainer(&mut self, name: &str, tool: &Tool) -> Option<Mention> {
        let (document, file) = DEVCONTAINER
            .into_iter()
            .find_map(|file| Some((self.document(file, Format::Json)?, file)))?;

        for (feature, options) in document["features"].as_object().into_iter().flatten() {
            if tag_of(feature, name, tool).is_some() {
                let version = scalar(options.get("version").unwrap_or(options)).unwrap_or_default();
                return Some(self.mention(&version, file));
            }
        }
        let image = document["image"].as_str()?;
        let tag = tag_of(image, name, tool)?;
        Some(self.mention(version_in_tag(image, tag), file))
    }
}

/// Returns the tool's own name in a key of mise's, such as `core:node` or `aqua:casey/just`.
fn without_backend(key: &str) -> &str {
    match key.split_once(':') {
        Some(("core" | "aqua" | "ubi" | "github" | "asdf", place)) => {
            place.rsplit('/').next().unwrap_or(place)
        }
        _ => key,
    }
}

/// Returns the tag of an image or a feature, if it is named after the tool.
fn tag_of<'a>(reference: &'a str, name: &str, tool: &Tool) -> Option<&'a str> {
    let without_digest = reference.split('@').next()?;
    let last_step = without_digest.rsplit('/').next()?;
    let (image, tag) = last_step.split_once(':').unwrap_or((last_step, ""));
    if tool.is_called(name, image) {
        Some(tag)
    } else {
        None
    }
}

/// Returns the tool's version in the tag of `image`. It is empty if the tag has none.
fn version_in_tag<'a>(image: &str, tag: &'a str) -> &'a str {
    let numbers: Vec<_> = tag
        .split('-')
        .filter(|piece| piece.starts_with(|first: char| first.is_ascii_digit()))
        .collect();
    // In `devcontainers/python:1-3.12-bookworm` the first number is the image's own.
    match numbers[..] {
        [] => "",
        [only] if image.contains("devcontainers/") && only.len() == 1 => "",
        [version] | [_, version, ..] => version,
    }
}

/// Returns the value at a dotted path, or `null`.
fn at_path<'a>(document: &'a Value, path: &str) -> &'a Value {
    path.split('.').fold(document, |value, step| &value[step])
}

/// Returns a string or a number as text.
fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    }
}

/// Lists the lines of a text, without comments and empty lines.
fn lines(text: &str) -> impl Iterator<Item = &str> {
    let lines = text.split(['\r', '\n']);
    let lines = lines.filter_map(|line| line.split('#').next());
    lines.map(str::trim).filter(|line| !line.is_empty())
}

/// Returns one of the table's patterns, which is compiled only once.
pub fn compiled(pattern: &'static str) -> Regex {
    static KNOWN: Mutex<BTreeMap<&str, Regex>> = Mutex::new(BTreeMap::new());
    let compile = || RegexBuilder::new(pattern).multi_line(true).build();
    lock(&KNOWN)
        .entry(pattern)
        .or_insert_with(|| compile().expect("the table is valid"))
        .clone()
}
