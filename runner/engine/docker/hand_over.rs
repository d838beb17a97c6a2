//! Gives an image's files to the users of a machine's user namespace, so that `sudo` can change
//! them.
//!
//! `chown` in a container would copy each file, and takes four times as long as this.

use std::io::{self, Read, Write};

use bollard::query_parameters::TagImageOptionsBuilder;
use futures_util::TryStreamExt;
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::prepare::HANDED_OVER;
use super::{DockerEngine, Result, WithAction, body};
use crate::base::progress::Progress;
use crate::base::{digest, task};
use crate::engine::plan::{IdMap, User};

const PIPE_SIZE: usize = 1 << 20;
const WRITE_BUFFER_SIZE: usize = PIPE_SIZE / 4;

impl DockerEngine {
    /// Returns `image` with what was root's as the caller's. It is made once for each user.
    pub async fn hand_over(&self, image: &str) -> Result<String> {
        if self.user == User::ROOT {
            return Ok(image.to_owned());
        }
        let id = self.require_image(image).await?;
        let key = digest::short([&id, &self.user.to_string()]);
        let tag = format!("{HANDED_OVER}:{key}");
        if self.image_id(&tag).await?.is_some() {
            return Ok(tag);
        }
        let make = async {
            if self.image_id(&tag).await?.is_some() {
                return Ok(());
            }
            if self.has_every_id().await? {
                return self.copy_with_new_owners(&id, &tag).await;
            }
            // Such an engine can have no `sudo`, and the tag keeps us from asking again.
            let options = TagImageOptionsBuilder::new()
                .repo(HANDED_OVER)
                .tag(&key)
                .build();
            self.docker
                .tag_image(&id, Some(options))
                .await
                .with_action("tag an image")
        };
        self.with_lock(&key, Box::pin(make)).await?;
        Ok(tag)
    }

    async fn copy_with_new_owners(&self, image: &str, tag: &str) -> Result<()> {
        let _progress = Progress::start("making the image's files yours, for sudo");
        let inspected = self
            .docker
            .inspect_image(image)
            .await
            .with_action("inspect the image")?;
        let variables = inspected
            .config
            .and_then(|config| config.env)
            .unwrap_or_default();
        let changes = variables
            .iter()
            .filter_map(|entry| env_instruction(entry))
            .collect();
        let ids = IdMap::with_root(self.user);
        self.with_container(body::idle(image, &[]), async |container| {
            let exported = self
                .docker
                .export_container(&container)
                .map_err(io::Error::other);
            let exported = SyncIoBridge::new(StreamReader::new(Box::pin(exported)));
            let (reader, writer) = tokio::io::duplex(PIPE_SIZE);
            let writer = io::BufWriter::with_capacity(WRITE_BUFFER_SIZE, SyncIoBridge::new(writer));
            let rewrite = task::blocking(move || change_owners(exported, writer, ids));
            let (rewritten, imported) =
                tokio::join!(rewrite, self.import_root(tag, reader, changes));
            imported?;
            if rewritten.is_err() {
                // An archive that was cut between two files looks whole.
                self.remove_image(tag).await?;
            }
            rewritten.with_action("copy the image")
        })
        .await
    }
}

/// Returns the line of a Dockerfile that sets a variable, given as `NAME=value`.
fn env_instruction(entry: &str) -> Option<String> {
    if entry.contains('\n') {
        return None;
    }
    let (name, value) = entry.split_once('=')?;
    let escaped = value
        .replace('\\', r"\\")
        .replace('"', r#"\""#)
        .replace('$', r"\$");
    Some(format!(r#"ENV {name}="{escaped}""#))
}

/// Copies a tar archive, with each entry's owner as it is outside the user namespace.
fn change_owners(from: impl Read, to: impl Write, ids: IdMap) -> io::Result<()> {
    let mut archive = tar::Archive::new(from);
    let mut builder = tar::Builder::new(to);
    // Raw entries include those that hold a long name or an attribute, which pass as they are.
    for entry in archive.entries()?.raw(true) {
        let entry = entry?;
        let mut header = entry.header().clone();
        if let Some(inside) = owner_of(&header) {
            let owner = ids.outside(inside);
            header.set_uid(owner.uid.into());
            header.set_gid(owner.gid.into());
            header.set_cksum();
        }
        builder.append(&header, entry)?;
    }
    builder.into_inner()?.flush()
}

fn owner_of(header: &tar::Header) -> Option<User> {
    Some(User {
        uid: header.uid().ok()?.try_into().ok()?,
        gid: header.gid().ok()?.try_into().ok()?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::archive::Archive;

    #[test]
    fn roots_files_become_the_users_and_others_get_unused_ids() {
        let long_name = format!("usr/{}", "n".repeat(200));
        let mut image = Archive::new(User::ROOT);
        image.file(&long_name, 0o755, b"program").unwrap();
        image.owner = User { uid: 0, gid: 42 };
        image.file("etc/shadow", 0o640, b"").unwrap();
        let mut changed = Vec::new();
        let ids = IdMap::with_root(User { uid: 1500, gid: 20 });
        change_owners(&image.finish().unwrap()[..], &mut changed, ids).unwrap();

        let mut archive = tar::Archive::new(&changed[..]);
        let describe = |entry: io::Result<tar::Entry<_>>| {
            let entry = entry.unwrap();
            let header = entry.header();
            let path = entry.path().unwrap().display().to_string();
            (
                path,
                header.uid().unwrap(),
                header.gid().unwrap(),
                entry.size(),
            )
        };
        let entries: Vec<_> = archive.entries().unwrap().map(describe).collect();
        let shadow = ("etc/shadow".into(), 1500, 2_000_000_041, 0);
        assert_eq!(entries, [(long_name, 1500, 20, 7), shadow]);
    }

    #[test]
    fn a_variables_value_stays_text() {
        assert_eq!(
            env_instruction(r#"A=b "$c" \"#).unwrap(),
            r#"ENV A="b \"\$c\" \\""#
        );
    }
}
