//! A registry that has one package for npm and one for pip.

use std::io::{self, Cursor, Write};

use axum::response::Html;
use axum::routing::get;
use axum::{Json, Router};
use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::json;
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use super::REGISTRY;
use crate::engine::archive::Archive;
use crate::engine::plan::User;

const TARBALL: &str = "/files/check-greeting-1.0.0.tgz";
const WHEEL: &str = "/files/check_greeting-1.0.0-py3-none-any.whl";
const FILE_MODE: u32 = 0o644;

const WHEEL_FILES: [(&str, &str); 4] = [
    ("check_greeting.py", "word = 'hello'\n"),
    (
        "check_greeting-1.0.0.dist-info/METADATA",
        "Metadata-Version: 2.1\nName: check-greeting\nVersion: 1.0.0\n",
    ),
    (
        "check_greeting-1.0.0.dist-info/WHEEL",
        "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    ),
    ("check_greeting-1.0.0.dist-info/RECORD", ""),
];

/// Returns the routes through which npm and pip install `check-greeting`.
pub fn routes() -> io::Result<Router> {
    let release = json!({
        "name": "check-greeting",
        "version": "1.0.0",
        "dist": { "tarball": format!("https://{REGISTRY}{TARBALL}") },
    });
    let tarball = tarball(&release.to_string())?;
    let releases = json!({
        "name": "check-greeting",
        "dist-tags": { "latest": "1.0.0" },
        "versions": { "1.0.0": release },
    });
    let links = format!(r#"<!DOCTYPE html><a href="{WHEEL}">1.0.0</a>"#);
    Ok(Router::new()
        .route("/npm/check-greeting", get(Json(releases)))
        .route(TARBALL, get(tarball))
        .route("/simple/check-greeting/", get(Html(links)))
        .route(WHEEL, get(wheel()?)))
}

fn tarball(manifest: &str) -> io::Result<Vec<u8>> {
    let mut archive = Archive::new(User::ROOT);
    archive.file("package/package.json", FILE_MODE, manifest.as_bytes())?;
    archive.file(
        "package/index.js",
        FILE_MODE,
        b"module.exports = 'hello';\n",
    )?;
    let mut compressed = GzEncoder::new(Vec::new(), Compression::default());
    compressed.write_all(&archive.finish()?)?;
    compressed.finish()
}

fn wheel() -> io::Result<Vec<u8>> {
    let mut wheel = ZipWriter::new(Cursor::new(Vec::new()));
    for (path, text) in WHEEL_FILES {
        wheel.start_file(path, SimpleFileOptions::default())?;
        wheel.write_all(text.as_bytes())?;
    }
    Ok(wheel.finish()?.into_inner())
}
