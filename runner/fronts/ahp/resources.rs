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
use super::rpc::{self, RpcError, RpcResult};
use crate::base::home::resolve_existing;

const MAX_FILE_BYTES: u64 = 32 << 20;
const MAX_ENTRIES: usize = 100_000;

/// Returns the `file:` address of an absolute path.
pub fn uri_of(path: &str) -> String {
    Url::from_file_path(path)
        .map(String::from)
        .unwrap_or_default()
}

/// Returns the path of a `file:` address, in normal form.
fn path_of(uri: &str) -> RpcResult<PathBuf> {
    if let Ok(url) = Url::parse(uri)
        && url.scheme() == "file"
        && let Ok(path) = url.to_file_path()
    {
        // An escaped slash can spell a `..` that the parser has not seen.
        let climbs = path.components().any(|step| step == Component::ParentDir);
        if !climbs {
            return Ok(path.components().collect());
        }
    }
    let message = format!("{uri} is not a file of this host");
    Err(RpcError::new(rpc::NOT_FOUND, message))
}

impl Core {
    /// Answers `resourceRead`, `resourceList` or `resourceResolve`. It blocks on the disk.
    pub(super) fn resource(&self, method: &str, params: &Value) -> RpcResult {
        let uri = rpc::text(params, "uri")?;
        let wants_base64 = params["encoding"] == "base64";
        let blob = self.state().sessions.values().find_map(|session| {
            let blob = session.blobs.get(uri)?;
            Some((blob.bytes.clone(), blob.content_type.clone()))
        });
        match (method, blob) {
            ("resourceRead", Some((bytes, content_type))) => {
                let mut answer = encode(bytes, wants_base64);
                answer["contentType"] = content_type.into();
                Ok(answer)
            }
            ("resourceRead", None) => {
                let bytes = self.read_file(&path_of(uri)?)?;
                Ok(encode(bytes, wants_base64))
            }
            ("resourceList", _) => {
                let entries = self.list_folder(&path_of(uri)?)?.into_iter();
                let entry =
                    |(name, is_folder)| json!({ "name": name, "type": type_name(is_folder) });
                Ok(json!({ "entries": entries.map(entry).collect::<Vec<_>>() }))
            }
            (_, Some((bytes, _))) => Ok(json!({ "uri": uri, "type": "file", "size": bytes.len() })),
            (_, None) => self.describe_path(uri),
        }
    }

    /// Returns the folder that a client names for a session, if it may have it.
    pub(super) fn session_folder(&self, uri: &str) -> RpcResult<String> {
        let path = path_of(uri)?;
        if !self.admit(&path)?.is_dir() {
            return Err(RpcError::new(
                rpc::NOT_FOUND,
                format!("{} is not a folder", path.display()),
            ));
        }
        Ok(path.to_string_lossy().into_owned())
    }

    /// Returns the path with its links resolved, if that is one to serve.
    pub(super) fn admit(&self, path: &Path) -> RpcResult<PathBuf> {
        let real = resolve_existing(path);
        // The vault and the token may lie below a served folder.
        let is_ours = self
            .settings
            .home
            .folders()
            .any(|ours| real.starts_with(ours));
        if is_ours || !self.folders.iter().any(|folder| folder.holds(&real)) {
            let message = format!(
                "{} is not among the folders that this host serves\nhint: name it with --folder",
                path.display()
            );
            return Err(RpcError::new(rpc::PERMISSION_DENIED, message));
        }
        Ok(real)
    }

    /// Opens what was admitted and nothing else, though an agent may be swapping links meanwhile.
    fn open(&self, path: &Path) -> RpcResult<File> {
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

    fn read_file(&self, path: &Path) -> RpcResult<Vec<u8>> {
        let file = self.open(path)?;
        let refuse =
            |why: &str| RpcError::new(rpc::INVALID_PARAMS, format!("{} {why}", path.display()));
        let metadata = file.metadata().map_err(|error| unreadable(path, &error))?;
        if !metadata.is_file() {
            return Err(refuse("is not a regular file"));
        }
        if metadata.len() > MAX_FILE_BYTES {
            return Err(refuse(&format!(
                "is larger than {} MiB",
                MAX_FILE_BYTES >> 20
            )));
        }

        let mut bytes = Vec::new();
        file.take(MAX_FILE_BYTES)
            .read_to_end(&mut bytes)
            .map_err(|error| unreadable(path, &error))?;
        Ok(bytes)
    }

    /// Returns the entries of `path` that lead to a served folder, so that a picker can walk down.
    fn steps_to_served(&self, path: &Path) -> BTreeMap<String, bool> {
        let served = self
            .folders
            .iter()
            .flat_map(|folder| [&folder.spelled, &folder.path]);
        let steps =
            served.filter_map(|folder| Path::new(folder).strip_prefix(path).ok()?.iter().next());
        steps
            .map(|step| (step.to_string_lossy().into_owned(), true))
            .collect()
    }

    /// Returns a folder's entries by name, and for each whether it is a folder.
    fn list_folder(&self, path: &Path) -> RpcResult<BTreeMap<String, bool>> {
        let mut entries = self.steps_to_served(path);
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
                let message = format!("{} has more than {MAX_ENTRIES} entries", path.display());
                return Err(RpcError::new(rpc::INVALID_PARAMS, message));
            }
        }
        Ok(entries)
    }

    fn describe_path(&self, uri: &str) -> RpcResult {
        let path = path_of(uri)?;
        if !self.steps_to_served(&path).is_empty() {
            return Ok(json!({ "uri": uri, "type": type_name(true) }));
        }
        let metadata = self
            .open(&path)?
            .metadata()
            .map_err(|error| unreadable(&path, &error))?;
        Ok(json!({ "uri": uri, "type": type_name(metadata.is_dir()), "size": metadata.len() }))
    }
}

fn type_name(is_folder: bool) -> &'static str {
    if is_folder { "directory" } else { "file" }
}

fn unreadable(path: &Path, error: &std::io::Error) -> RpcError {
    let is_denied = error.kind() == std::io::ErrorKind::PermissionDenied;
    let code = if is_denied {
        rpc::PERMISSION_DENIED
    } else {
        rpc::NOT_FOUND
    };
    RpcError::new(code, format!("cannot read {}: {error}", path.display()))
}

/// Returns a file's content as text, or as base64 if that is wanted or it is not UTF-8.
fn encode(bytes: Vec<u8>, wants_base64: bool) -> Value {
    let base64 =
        |bytes: &[u8]| json!({ "data": BASE64_STANDARD.encode(bytes), "encoding": "base64" });
    match String::from_utf8(bytes) {
        Ok(text) if !wants_base64 => json!({ "data": text, "encoding": "utf-8" }),
        Ok(text) => base64(text.as_bytes()),
        Err(other) => base64(other.as_bytes()),
    }
}
