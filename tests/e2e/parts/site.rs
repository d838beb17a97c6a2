//! A vendor's site, an npm registry and a Python index, and the archives that they serve.

use std::collections::HashMap;
use std::io::Write;
use std::sync::{Arc, Mutex};

use axum::http::header::CONTENT_TYPE;
use axum::http::{StatusCode, Uri};
use base64::Engine;
use serde_json::{Value, json};
use sha2::{Digest, Sha256, Sha512};
use tar::EntryType;

use crate::support::{merged, serve};

/// A web server whose files a test can replace at any time.
#[derive(Clone)]
pub struct Site {
    pub port: u16,
    files: Arc<Mutex<HashMap<String, Vec<u8>>>>,
    asked: Arc<Mutex<Vec<String>>>,
}

impl Site {
    pub fn start() -> Self {
        let mut site = Self {
            port: 0,
            files: Arc::default(),
            asked: Arc::default(),
        };
        let Self { files, asked, .. } = site.clone();
        site.port = serve(axum::Router::new().fallback(async move |uri: Uri| {
            let name = &uri.path().trim_start_matches('/').replace("%2f", "/");
            asked.lock().unwrap().push(name.clone());
            let kind = if name.ends_with('/') {
                "text/html"
            } else {
                "application/octet-stream"
            };
            let content = files.lock().unwrap().get(name).cloned();
            content
                .map(|content| ([(CONTENT_TYPE, kind)], content))
                .ok_or(StatusCode::NOT_FOUND)
        }));
        site
    }

    pub fn url(&self, name: &str) -> String {
        format!("http://127.0.0.1:{}/{name}", self.port)
    }

    /// Serves `content` under `name`, and returns its address.
    pub fn put(&self, name: &str, content: &[u8]) -> String {
        self.files
            .lock()
            .unwrap()
            .insert(name.to_owned(), content.to_vec());
        self.url(name)
    }

    /// Returns how many requests there have been.
    pub fn requests(&self) -> usize {
        self.asked.lock().unwrap().len()
    }

    /// Makes a package's download go through another address.
    pub fn move_package(&self, name: &str, to: &str) {
        let index = String::from_utf8(self.files.lock().unwrap()[name].clone()).unwrap();
        self.put(name, index.replace(&self.url(""), to).as_bytes());
    }

    /// Adds a package's latest version, whose command prints that version.
    pub fn publish(&self, name: &str, version: &str, more: &Value) {
        self.publish_script(name, version, more, &format!("#!/bin/sh\necho {version}\n"));
    }

    /// Adds an npm package's latest version, whose command is `script`. `more` is laid over its
    /// manifest.
    pub fn publish_script(&self, name: &str, version: &str, more: &Value, script: &str) {
        let own = json!({ "name": name, "version": version, "bin": { name: "cli" } });
        let mut package = merged(own, more);
        let manifest = package.to_string();
        let tarball = gzip(&tar(&[
            (EntryType::Regular, "package/package.json", &manifest),
            (EntryType::Regular, "package/cli", script),
        ]));
        let integrity = base64::engine::general_purpose::STANDARD.encode(Sha512::digest(&tarball));
        let url = self.put(&format!("{name}/-/{name}-{version}.tgz"), &tarball);
        package["dist"] = json!({ "tarball": url, "integrity": format!("sha512-{integrity}") });

        let known = self.files.lock().unwrap().get(name).cloned();
        let mut index: Value = match known {
            Some(known) => serde_json::from_slice(&known).unwrap(),
            None => json!({ "name": name }),
        };
        index["versions"][version] = package;
        index["dist-tags"]["latest"] = version.into();
        self.put(name, index.to_string().as_bytes());
    }

    /// Puts version 1 of a Python package in the index at `simple`. Its command `acme` runs `main`
    /// of the module that has its name.
    pub fn publish_wheel(&self, name: &str, metadata: &str, files: &[(&str, &str)]) {
        let described = [
            (
                "METADATA",
                format!("Metadata-Version: 2.1\nName: {name}\nVersion: 1\n{metadata}"),
            ),
            (
                "WHEEL",
                "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n".into(),
            ),
            (
                "entry_points.txt",
                format!("[console_scripts]\nacme = {name}:main\n"),
            ),
            ("RECORD", String::new()),
        ]
        .map(|(file, text)| (format!("{name}-1.dist-info/{file}"), text));
        let described = described
            .iter()
            .map(|(file, text)| (file.as_str(), text.as_str()));
        let wheel = zip(&described.chain(files.iter().copied()).collect::<Vec<_>>());
        let file = format!("{name}-1-py3-none-any.whl");
        let link = format!(
            "<a href='{}#sha256={}'>{file}</a>",
            self.put(&file, &wheel),
            sha256(&wheel)
        );
        self.put(&format!("simple/{name}/"), link.as_bytes());
    }
}

/// Returns a tar. Each entry's text is a file's content or a link's target. Names go in unchecked.
pub fn tar(entries: &[(EntryType, &str, &str)]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (kind, name, text) in entries {
        let mut header = tar::Header::new_gnu();
        let content = if kind.is_file() { text.as_bytes() } else { &[] };
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        if !kind.is_file() {
            header.set_link_name_literal(text).unwrap();
        }
        header.set_entry_type(*kind);
        header.set_mode(0o755);
        header.set_size(content.len() as u64);
        header.set_cksum();
        archive.append(&header, content).unwrap();
    }
    archive.into_inner().unwrap()
}

/// Returns a zip. Each entry is a name and a program's text.
pub fn zip(entries: &[(&str, &str)]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for (name, text) in entries {
        let options = zip::write::SimpleFileOptions::default().unix_permissions(0o755);
        archive.start_file(name, options).unwrap();
        archive.write_all(text.as_bytes()).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

/// Returns the tar of a release whose `bin/tool` prints `words`.
pub fn release(words: &str) -> Vec<u8> {
    tar(&[
        (
            EntryType::Regular,
            "top/lib/real",
            &format!("#!/bin/sh\necho {words}\n"),
        ),
        (EntryType::Link, "top/lib/same", "top/lib/real"),
        (EntryType::Symlink, "top/bin/tool", "../lib/same"),
    ])
}

pub fn gzip(plain: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(plain).unwrap();
    encoder.finish().unwrap()
}

pub fn sha256(content: &[u8]) -> String {
    hex::encode(Sha256::digest(content))
}

/// Returns the line of a source that pins `content`.
pub fn pinned(content: &[u8]) -> String {
    format!("sha256 = '{}'", sha256(content))
}
