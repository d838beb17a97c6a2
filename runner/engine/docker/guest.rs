//! The guest's binary: the embedded one, or its source compiled once in a container.

use std::borrow::Cow;

use bollard::models::{ContainerCreateBody, HostConfig};
use bollard::query_parameters::LogsOptionsBuilder;
use futures_util::StreamExt;
use include_dir::{Dir, include_dir};

use super::{DockerEngine, Error, Result, WithAction};
use crate::base::arch::Arch;
use crate::base::progress::Progress;
use crate::base::{digest, disk};
use crate::engine::archive::{Archive, READABLE};
use crate::engine::plan::{Role, User};

/// The embedded guests. Each is empty unless `build.rs` was given it or could compile it.
static X64: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/guest-x64"));
static ARM64: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/guest-arm64"));
static SOURCE: Dir = include_dir!("$CARGO_MANIFEST_DIR/runner/guest");

const COMPILER_IMAGE: &str = concat!("rust:", env!("CARGO_PKG_RUST_VERSION"), "-slim");

/// Returns the image with `rustc` that the person chose to compile the guest in, if any.
///
/// It is used even where a guest is embedded.
fn chosen_compiler() -> Option<String> {
    std::env::var("ACP_RUNNER_RUST_IMAGE")
        .ok()
        .filter(|image| !image.is_empty())
}

impl DockerEngine {
    /// Returns a digest of the guest's source, its architecture and its compiler.
    pub fn guest_digest(&self) -> String {
        let compiler = chosen_compiler().unwrap_or_default();
        let sources = SOURCE.files().map(include_dir::File::contents);
        digest::short(sources.chain([self.arch.name().as_bytes(), compiler.as_bytes()]))
    }

    /// Returns the tag that this runner's image of the guest has.
    pub fn guest_tag(&self) -> String {
        format!("acp-runner/guest:{}", self.guest_digest())
    }

    /// Returns the guest's binary for the engine's architecture, compiling it if it must.
    pub async fn guest(&self) -> Result<Cow<'static, [u8]>> {
        let embedded = if self.arch == Arch::X64 { X64 } else { ARM64 };
        if !embedded.is_empty() && chosen_compiler().is_none() {
            return Ok(embedded.into());
        }
        if let Ok(guest) = std::fs::read(self.kept_guest()) {
            return Ok(guest.into());
        }
        let guest = self.compile_guest().await?;
        disk::write(&self.kept_guest(), &guest).map_err(|error| Error::Guest(error.to_string()))?;
        Ok(guest.into())
    }

    /// Returns where a guest that is not embedded is kept.
    pub fn kept_guest(&self) -> std::path::PathBuf {
        self.cache.join(format!("guest-{}", self.guest_digest()))
    }

    async fn compile_guest(&self) -> Result<Vec<u8>> {
        let image = chosen_compiler().unwrap_or_else(|| COMPILER_IMAGE.into());
        self.require_image(&image).await?;
        let _progress = Progress::start("compiling the guest");
        let flags = include_str!("../../guest/rustc-flags").split_whitespace();
        let rustc = ["rustc", "/src/main.rs", "-o", "/guest"];
        let command = rustc.into_iter().chain(flags).map(String::from).collect();
        let body = ContainerCreateBody {
            image: Some(image),
            cmd: Some(command),
            labels: Some(Role::Builder.labels()),
            host_config: Some(HostConfig {
                network_mode: Some("none".into()),
                ..HostConfig::default()
            }),
            ..ContainerCreateBody::default()
        };
        self.with_container(body, async |id| {
            let id = id.as_str();
            let source = pack_source().with_action("pack the guest")?;
            self.upload(id, source).await?;
            self.docker
                .start_container(id, None)
                .await
                .with_action("start the compiler")?;
            let options = LogsOptionsBuilder::new().follow(true).stderr(true).build();
            let complaints = self
                .docker
                .logs(id, Some(options))
                .map(|line| line.map(|line| line.to_string()).unwrap_or_default());
            let complaints: String = complaints.collect().await;
            self.download_file(id, "/guest")
                .await?
                .ok_or(Error::Guest(complaints))
        })
        .await
    }
}

fn pack_source() -> std::io::Result<Vec<u8>> {
    let mut archive = Archive::new(User::ROOT);
    for file in SOURCE.files() {
        let path = std::path::Path::new("src").join(file.path());
        archive.file(path, READABLE, file.contents())?;
    }
    archive.finish()
}
