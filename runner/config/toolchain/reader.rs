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

/// A version as it is written, and its file.
pub type Said = (String, PathBuf);

pub struct Reader<'a> {
    folder: &'a Path,
    /// No link is followed out of this folder.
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
        let (texts, documents, problems) = Default::default();
        Self {
            folder,
            top,
            names,
            texts,
            documents,
            problems,
        }
    }

    /// The first file of this name, which may have one `*`, or may be in a subfolder.
    pub fn find(&self, name: &str) -> Option<String> {
        match name.split_once('*') {
            Some((start, end)) => self
                .names
                .iter()
                .find(|it| it.starts_with(start) && it.ends_with(end))
                .cloned(),
            None => self
                .names
                .contains(name.split('/').next()?)
                .then(|| name.to_owned()),
        }
    }

    fn text(&mut self, name: &str) -> Option<Rc<str>> {
        self.find(name)?;
        if !self.texts.contains_key(name) {
            let text = self
                .read(name)
                .unwrap_or_else(|problem| self.note(name, &problem));
            self.texts.insert(name.to_owned(), text);
        }
        self.texts[name].clone()
    }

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
            bytes.truncate(
                bytes
                    .iter()
                    .rposition(|byte| *byte == b'\n')
                    .unwrap_or_default(),
            );
        }
        Ok(Some(document::text_from(&bytes[..])?.into()))
    }

    fn note<T: Default>(&mut self, name: &str, problem: &Problem) -> T {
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
                .unwrap_or_else(|problem| self.note(name, &problem));
            self.documents.insert(name.to_owned(), value.into());
        }
        Some(self.documents[name].clone())
    }

    pub fn of_source(&mut self, source: &'static Source) -> Option<Said> {
        let name = self.find(&source.file)?;
        let mut said = match &source.key {
            None => self.text(&name)?.to_string(),
            Some(key) => {
                let like =
                    Path::new(&name).with_added_extension(source.format.as_deref().unwrap_or(""));
                let document = self.document(&name, Format::of(&like))?;
                scalar(key.split('.').fold(&*document, |value, step| &value[step]))?
            }
        };
        if let Some(pattern) = &source.pattern {
            let group = compiled(pattern).captures(&said)?.get(1)?.range();
            said = said.drain(group).collect();
        } else if source.key.is_none() {
            let first = lines(&said).next()?.to_owned();
            said = first;
        }
        Some((source.means.clone().unwrap_or(said), self.folder.join(name)))
    }

    /// What the files of mise and asdf say. mise can compute a version, and that is passed over.
    pub fn of_managers(&mut self, name: &str, tool: &Tool) -> Option<Said> {
        let of_mise = MISE.into_iter().find_map(|file| {
            let document = self.document(file, Format::Toml)?;
            let mut tools = document["tools"].as_object()?.iter();
            let (_, entry) = tools.find(|(key, _)| tool.is_called(name, without_backend(key)))?;
            let entry = entry.get(0).unwrap_or(entry);
            let said = scalar(entry.get("version").unwrap_or(entry))?;
            Some((
                if said.contains("{{") {
                    String::new()
                } else {
                    said
                },
                self.folder.join(file),
            ))
        });
        of_mise.or_else(|| {
            let text = self.text(ASDF)?;
            let mut entries = lines(&text).filter_map(|line| line.split_once(char::is_whitespace));
            let (_, versions) = entries.find(|(key, _)| tool.is_called(name, key))?;
            Some((
                versions.split_whitespace().next()?.to_owned(),
                self.folder.join(ASDF),
            ))
        })
    }

    /// Lists each tool that the files of mise and asdf name, with the file.
    pub fn managed_tools(&mut self) -> Vec<Said> {
        let mut named = Vec::new();
        for file in MISE {
            let document = self.document(file, Format::Toml).unwrap_or_default();
            let keys = document["tools"]
                .as_object()
                .into_iter()
                .flat_map(Map::keys);
            named.extend(keys.map(|key| (without_backend(key).to_owned(), self.folder.join(file))));
        }
        let text = self.text(ASDF).unwrap_or_default();
        let keys = lines(&text).filter_map(|line| line.split_whitespace().next());
        named.extend(keys.map(|key| (key.to_owned(), self.folder.join(ASDF))));
        named
    }

    pub fn of_extras(&mut self, extras: &Extras) -> Vec<String> {
        let format = Format::of(Path::new(&extras.file));
        let document = self.document(&extras.file, format).unwrap_or_default();
        let value = extras
            .key
            .split('.')
            .fold(&*document, |value, step| &value[step]);
        let words = value
            .as_array()
            .map_or(std::slice::from_ref(value), Vec::as_slice);
        words
            .iter()
            .filter_map(scalar)
            .filter(|word| word.starts_with(&extras.start))
            .collect()
    }

    /// The version in the name of a dev container's image or in its feature. Nothing else is read.
    pub fn of_devcontainer(&mut self, name: &str, tool: &Tool) -> Option<Said> {
        let (document, file) = DEVCONTAINER
            .into_iter()
            .find_map(|it| Some((self.document(it, Format::Json)?, it)))?;
        let tag_of = |reference: &str| {
            let last = reference.split('@').next()?.rsplit('/').next()?;
            let (image, tag) = last.split_once(':').unwrap_or((last, ""));
            tool.is_called(name, image).then(|| tag.to_owned())
        };
        let mut features = document["features"].as_object().into_iter().flatten();
        let of_feature = features
            .find(|(key, _)| tag_of(key).is_some())
            .map(|(_, options)| {
                scalar(options.get("version").unwrap_or(options)).unwrap_or_default()
            });
        let of_image = || {
            let image = document["image"].as_str()?;
            let tag = tag_of(image)?;
            let numbers = tag
                .split('-')
                .filter(|it| it.starts_with(|c: char| c.is_ascii_digit()));
            let mut numbers: Vec<_> = numbers.collect();
            // In `devcontainers/python:1-3.12-bookworm` the first number is the image's own.
            let is_own = |number: &str| image.contains("devcontainers/") && number.len() == 1;
            if numbers.len() > 1 || numbers.first().is_some_and(|it| is_own(it)) {
                numbers.remove(0);
            }
            Some(
                numbers
                    .first()
                    .map(|it| (*it).to_owned())
                    .unwrap_or_default(),
            )
        };
        Some((of_feature.or_else(of_image)?, self.folder.join(file)))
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

fn scalar(value: &Value) -> Option<String> {
    value
        .as_str()
        .map(str::to_owned)
        .or_else(|| value.is_number().then(|| value.to_string()))
}

/// Without comments and empty lines.
fn lines(text: &str) -> impl Iterator<Item = &str> {
    let lines = text.lines().filter_map(|line| line.split('#').next());
    lines.map(str::trim).filter(|line| !line.is_empty())
}

pub fn compiled(pattern: &'static str) -> Regex {
    static KNOWN: Mutex<BTreeMap<&str, Regex>> = Mutex::new(BTreeMap::new());
    let compile = || RegexBuilder::new(pattern).multi_line(true).build();
    lock(&KNOWN)
        .entry(pattern)
        .or_insert_with(|| compile().expect("the table is valid"))
        .clone()
}
