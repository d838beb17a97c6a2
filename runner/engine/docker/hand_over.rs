//! Gives an image's files to the users of a machine's user namespace, so that `sudo` can change
//! them.
//!
//! `chown` in a container would copy each file, and takes four times as long as this.

use std::io::{self, Read, Write};

use bollard::query_parameters::TagImageOptionsBuilder;
use futures_util::TryStreamExt;
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::prepare::{self, HANDED_OVER};
use super::{DockerEngine, Doing, Result};
use crate::base::progress::Progress;
use crate::base::{digest, task};
use crate::engine::plan::{IdMap, User};

const PIPE_SIZE: usize = 1 << 20;

impl DockerEngine {
    /// Returns `image` with what was root's as the caller's. It is made once for each user.
    pub async fn hand_over(&self, image: &str) -> Result<String> {
        if self.user == User::ROOT {
            return Ok(image.to_owned());
        }
        let id = self.require_image(image).await?;
        let key = digest::short([&id, &format!("{}:{}", self.user.uid, self.user.gid)]);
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
                .doing("tag an image")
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
            .doing("inspect the image")?;
        let variables = inspected
            .config
            .and_then(|config| config.env)
            .unwrap_or_default();
        let changes = variables
            .iter()
            .filter_map(|entry| env_instruction(entry))
            .collect();
        let ids = IdMap::with_root(self.user);
        self.with_container(prepare::idle(image, &[]), async |container| {
            let exported = self
                .docker
                .export_container(&container)
                .map_err(io::Error::other);
            let exported = SyncIoBridge::new(StreamReader::new(Box::pin(exported)));
            let (reader, writer) = tokio::io::duplex(PIPE_SIZE);
            let writer = io::BufWriter::with_capacity(PIPE_SIZE / 4, SyncIoBridge::new(writer));
            let rewrite = task::blocking(move || change_owners(exported, writer, ids));
            let (rewritten, imported) =
                tokio::join!(rewrite, self.import_root(tag, reader, changes));
            imported?;
            if rewritten.is_err() {
                // An archive that was cut between two files looks whole.
                self.remove_image(tag).await?;
            }
            rewritten.doing("copy the image")
        })
        .await
    }
}

/// Returns the line of a Dockerfile that sets a variable, given as `NAME=value`.
fn env_instruction(entry: &str) -> Option<String> {
    let (name, value) = entry.split_once('=').filter(|_| !entry.contains('\n'))?;
    let escaped = value
        .replace('\\', r"\\")
        .replace('"', r#"\""#)
        .replace('$', r"\$");
    Some(format!(r#"ENV {name}="{escaped}""#))
}

fn change_owners(from: impl Read, to: impl Write, ids: IdMap) -> io::Result<()> {
    let mut archive = tar::Archive::new(from);
    let mut builder = tar::Builder::new(to);
    // Raw entries include those that hold a long name or an attribute, which pass as they are.
    for entry in archive.entries()?.raw(true) {
        let entry = entry?;
        let mut header = entry.header().clone();
        if let (Ok(Ok(uid)), Ok(Ok(gid))) = (
            header.uid().map(u32::try_from),
            header.gid().map(u32::try_from),
        ) {
            let owner = ids.outside(User { uid, gid });
            header.set_uid(owner.uid.into());
            header.set_gid(owner.gid.into());
            header.set_cksum();
        }
        builder.append(&header, entry)?;
    }
    builder.into_inner()?.flush()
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
