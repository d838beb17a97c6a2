//! What clients may read: the sides of diffs, and the folders that the host was given.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Component, Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rustix::fs::{Dir, Mode, OFlags, openat};
use serde_json::{Value, json};
use url::Url;

use super::Core;
use super::rpc::{self, Answer, Fault};
use crate::base::home::resolve_existing;

const MAX_FILE: u64 = 32 << 20;
const MAX_ENTRIES: usize = 100_000;

pub fn uri_of(path: &str) -> String {
    Url::from_file_path(path)
        .map(String::from)
        .unwrap_or_default()
}

fn path_of(uri: &str) -> Answer<PathBuf> {
    let path = Url::parse(uri).ok().filter(|url| url.scheme() == "file");
    let path = path.and_then(|url| url.to_file_path().ok());
    // An escaped slash can spell a `..` that the parser has not seen.
    let path = path.filter(|path| path.components().all(|step| step != Component::ParentDir));
    let path = path.map(|path| path.components().collect());
    path.ok_or_else(|| Fault::new(rpc::NOT_FOUND, format!("{uri} is not a file of this host")))
}

impl Core {
    /// Blocks on the disk.
    pub(super) fn resource(&self, method: &str, params: &Value) -> Answer {
        let uri = rpc::text(params, "uri")?;
        let wants_base64 = params["encoding"] == "base64";
        let blob = self.state().sessions.values().find_map(|session| {
            session
                .blobs
                .get(uri)
                .map(|blob| (blob.bytes.clone(), blob.content_type.clone()))
        });
        match (method, blob) {
            ("resourceRead", Some((bytes, content_type))) => {
                let mut answer = encode(bytes, wants_base64);
                answer["contentType"] = content_type.into();
                Ok(answer)
            }
            ("resourceRead", None) => Ok(encode(self.read_file(&path_of(uri)?)?, wants_base64)),
            ("resourceList", _) => {
                let entries = self.list_folder(&path_of(uri)?)?.into_iter();
                let entry = |(name, is_folder)| json!({ "name": name, "type": kind(is_folder) });
                Ok(json!({ "entries": entries.map(entry).collect::<Vec<_>>() }))
            }
            (_, Some((bytes, _))) => Ok(json!({ "uri": uri, "type": "file", "size": bytes.len() })),
            (_, None) => self.describe_path(uri),
        }
    }

    /// The folder that a client names for a session, if it may have it.
    pub(super) fn session_folder(&self, uri: &str) -> Answer<String> {
        let path = path_of(uri)?;
        if !self.admit(&path)?.is_dir() {
            return Err(Fault::new(
                rpc::NOT_FOUND,
                format!("{} is not a folder", path.display()),
            ));
        }
        Ok(path.to_string_lossy().into_owned())
    }

    /// The path with its links resolved, if that is one to serve.
    pub(super) fn admit(&self, path: &Path) -> Answer<PathBuf> {
        let real = resolve_existing(path);
        // The vault and the token may lie below a served folder.
        let is_ours = self
            .settings
            .home
            .folders()
            .any(|ours| real.starts_with(ours));
        if is_ours || !self.folders.iter().any(|folder| folder.holds(&real)) {
            let words = format!(
                "{} is not among the folders that this host serves\nhint: name it with --folder",
                path.display()
            );
            return Err(Fault::new(rpc::PERMISSION_DENIED, words));
        }
        Ok(real)
    }

    /// Opens what was admitted and nothing else, though an agent may be swapping links meanwhile.
    fn open(&self, path: &Path) -> Answer<File> {
        let real = self.admit(path)?;
        let open = || {
            let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
            let served = self.folders.iter().map(|folder| Path::new(&folder.path));
            let top = served
                .filter(|top| real.starts_with(top))
                .min()
                .unwrap_or(Path::new("/"));
            let mut file = File::open(top)?;
            for step in real.strip_prefix(top).unwrap_or(&real) {
                file = openat(&file, step, flags, Mode::empty())?.into();
            }
            Ok(file)
        };
        open().map_err(|error| unreadable(path, &error))
    }

    fn read_file(&self, path: &Path) -> Answer<Vec<u8>> {
        let file = self.open(path)?;
        let mut bytes = Vec::new();
        let refuse = |why| Fault::new(rpc::INVALID_PARAMS, format!("{} {why}", path.display()));
        match file.metadata().map_err(|error| unreadable(path, &error))? {
            about if !about.is_file() => return Err(refuse("is not a regular file")),
            about if about.len() > MAX_FILE => return Err(refuse("is larger than 32 MiB")),
            _ => {}
        }
        file.take(MAX_FILE)
            .read_to_end(&mut bytes)
            .map_err(|error| unreadable(path, &error))?;
        Ok(bytes)
    }

    /// The next steps from a folder above the served ones, so that a picker can walk down to them.
    fn ways_down(&self, path: &Path) -> BTreeMap<String, bool> {
        let served = self
            .folders
            .iter()
            .flat_map(|folder| [&folder.spelled, &folder.path]);
        let steps = served.filter_map(|it| Path::new(it).strip_prefix(path).ok()?.iter().next());
        steps
            .map(|step| (step.to_string_lossy().into_owned(), true))
            .collect()
    }

    /// Whether each entry is a folder, by name.
    fn list_folder(&self, path: &Path) -> Answer<BTreeMap<String, bool>> {
        let mut entries = self.ways_down(path);
        let folder = match self.open(path) {
            Err(_) if !entries.is_empty() => return Ok(entries),
            folder => folder?,
        };
        for entry in Dir::new(folder).map_err(|error| unreadable(path, &error.into()))? {
            let entry = entry.map_err(|error| unreadable(path, &error.into()))?;
            if let Ok(name) = entry.file_name().to_str()
                && ![".", ".."].contains(&name)
                && let Ok(real) = self.admit(&path.join(name))
            {
                entries.insert(name.to_owned(), real.is_dir());
            }
            if entries.len() > MAX_ENTRIES {
                let words = format!("{} has more than {MAX_ENTRIES} entries", path.display());
                return Err(Fault::new(rpc::INVALID_PARAMS, words));
            }
        }
        Ok(entries)
    }

    fn describe_path(&self, uri: &str) -> Answer {
        let path = path_of(uri)?;
        if !self.ways_down(&path).is_empty() {
            return Ok(json!({ "uri": uri, "type": kind(true) }));
        }
        let about = self
            .open(&path)?
            .metadata()
            .map_err(|error| unreadable(&path, &error))?;
        Ok(json!({ "uri": uri, "type": kind(about.is_dir()), "size": about.len() }))
    }
}

fn kind(is_folder: bool) -> &'static str {
    if is_folder { "directory" } else { "file" }
}

fn unreadable(path: &Path, error: &std::io::Error) -> Fault {
    let is_denied = error.kind() == std::io::ErrorKind::PermissionDenied;
    let code = if is_denied {
        rpc::PERMISSION_DENIED
    } else {
        rpc::NOT_FOUND
    };
    Fault::new(code, format!("cannot read {}: {error}", path.display()))
}

fn encode(bytes: Vec<u8>, wants_base64: bool) -> Value {
    let base64 =
        |bytes: &[u8]| json!({ "data": BASE64_STANDARD.encode(bytes), "encoding": "base64" });
    match String::from_utf8(bytes) {
        Ok(text) if !wants_base64 => json!({ "data": text, "encoding": "utf-8" }),
        Ok(text) => base64(text.as_bytes()),
        Err(other) => base64(other.as_bytes()),
    }
}
