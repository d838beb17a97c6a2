//! Halves a machine's start on a Docker before 28.
//!
//! Such an engine runs a second `dockerd` to set up even an empty network. Told to set up none, it
//! still makes the namespace and its loopback, but leaves `/etc/hosts` empty. So we mount our own.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use super::DockerEngine;
use crate::base::disk;
use crate::engine::plan::Mount;

const HOSTS: &str = "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n";

impl DockerEngine {
    /// `None` where there is nothing to gain, or a machine could not read our file.
    pub(super) fn own_hosts(&self) -> Option<Mount> {
        let is_slow = !self.is_podman && self.version.split('.').next()?.parse::<u32>().ok()? < 28;
        let has_labels = Path::new("/sys/fs/selinux/enforce").exists();
        if !is_slow || self.is_remote() || self.is_in_vm || has_labels {
            return None;
        }
        let path = self.cache.join("hosts");
        if std::fs::read(&path)
            .ok()
            .is_none_or(|text| text != HOSTS.as_bytes())
        {
            disk::write(&path, HOSTS.as_bytes()).ok()?;
        }
        std::fs::set_permissions(&path, PermissionsExt::from_mode(0o644)).ok()?;
        let source = path.into_os_string().into_string().ok()?;
        Some(Mount::Bind {
            source,
            target: "/etc/hosts".into(),
            read_only: true,
        })
    }
}
