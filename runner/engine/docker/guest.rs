//! The guest's binary: the embedded one, or its source compiled once in a container.

use std::borrow::Cow;

use bollard::models::{ContainerCreateBody, HostConfig};
use bollard::query_parameters::LogsOptionsBuilder;
use futures_util::StreamExt;
use include_dir::{Dir, include_dir};

use super::{DockerEngine, Doing, Error, Result};
use crate::base::arch::Arch;
use crate::base::progress::Progress;
use crate::base::{digest, disk};
use crate::engine::archive::Archive;
use crate::engine::plan::{Role, User};

/// Each is empty unless `build.rs` was given it or could compile it.
static X64: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/guest-x64"));
static ARM64: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/guest-arm64"));
static SOURCE: Dir = include_dir!("$CARGO_MANIFEST_DIR/runner/guest");

const COMPILER_IMAGE: &str = concat!("rust:", env!("CARGO_PKG_RUST_VERSION"), "-slim");

/// An image with `rustc` to compile the guest in, even where one is embedded.
fn chosen_compiler() -> Option<String> {
    std::env::var("ACP_RUNNER_RUST_IMAGE")
        .ok()
        .filter(|image| !image.is_empty())
}

impl DockerEngine {
    pub fn guest_digest(&self) -> String {
        digest::short(SOURCE.files().map(include_dir::File::contents).chain([
            self.arch.name().as_bytes(),
            chosen_compiler().unwrap_or_default().as_bytes(),
        ]))
    }

    pub async fn guest(&self) -> Result<Cow<'static, [u8]>> {
        let embedded = if self.arch == Arch::X64 { X64 } else { ARM64 };
        if !embedded.is_empty() && chosen_compiler().is_none() {
            return Ok(embedded.into());
        }
        if let Ok(guest) = std::fs::read(self.kept_guest()) {
            return Ok(guest.into());
        }
        let guest = self.compile_guest().await?;
        disk::write(&self.kept_guest(), &guest).map_err(|it| Error::Guest(it.to_string()))?;
        Ok(guest.into())
    }

    /// Where a guest that is not embedded is kept.
    pub fn kept_guest(&self) -> std::path::PathBuf {
        self.cache.join(format!("guest-{}", self.guest_digest()))
    }

    async fn compile_guest(&self) -> Result<Vec<u8>> {
        let image = chosen_compiler().unwrap_or_else(|| COMPILER_IMAGE.into());
        self.require_image(&image).await?;
        let _progress = Progress::start("compiling the guest");
        let flags = include_str!("../../guest/rustc-flags").split_whitespace();
        let body = ContainerCreateBody {
            image: Some(image),
            cmd: Some(
                ["rustc", "/src/main.rs", "-o", "/guest"]
                    .into_iter()
                    .chain(flags)
                    .map(String::from)
                    .collect(),
            ),
            labels: Some(Role::Builder.labels()),
            host_config: Some(HostConfig {
                network_mode: Some("none".into()),
                ..HostConfig::default()
            }),
            ..ContainerCreateBody::default()
        };
        self.with_container(body, async |id| {
            let id = id.as_str();
            let mut source = Archive::new(User::ROOT);
            for file in SOURCE.files() {
                source
                    .file(
                        std::path::Path::new("src").join(file.path()),
                        0o644,
                        file.contents(),
                    )
                    .doing("pack the guest")?;
            }
            self.upload(id, source.finish().doing("pack the guest")?)
                .await?;
            self.docker
                .start_container(id, None)
                .await
                .doing("start the compiler")?;
            let options = LogsOptionsBuilder::new().follow(true).stderr(true).build();
            let said = self
                .docker
                .logs(id, Some(options))
                .map(|line| line.map(|line| line.to_string()).unwrap_or_default());
            let said: String = said.collect().await;
            self.download_file(id, "/guest")
                .await?
                .ok_or(Error::Guest(said))
        })
        .await
    }
}
