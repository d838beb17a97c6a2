//! Halves a machine's start on a Docker before 28.
//!
//! Such an engine runs a second `dockerd` to set up even an empty network. Told to set up none, it
//! still makes the namespace and its loopback, but leaves `/etc/hosts` empty. So we mount our own.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use super::DockerEngine;
use crate::base::disk;
use crate::engine::archive::READABLE;
use crate::engine::plan::Mount;

/// The first version of Docker that sets up an empty network quickly.
const FIRST_QUICK_VERSION: u32 = 28;
const HOSTS: &str = "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n";

impl DockerEngine {
    /// Returns the mount of our `/etc/hosts`, unless it gains nothing or could not be read there.
    pub(super) fn own_hosts(&self) -> Option<Mount> {
        let major_version: u32 = self.version.split('.').next()?.parse().ok()?;
        let is_slow = !self.is_podman && major_version < FIRST_QUICK_VERSION;
        let has_selinux = Path::new("/sys/fs/selinux/enforce").exists();
        if !is_slow || self.is_remote() || self.is_in_vm || has_selinux {
            return None;
        }
        let path = self.cache.join("hosts");
        let is_written = std::fs::read(&path).is_ok_and(|text| text == HOSTS.as_bytes());
        if !is_written {
            disk::write(&path, HOSTS.as_bytes()).ok()?;
        }
        std::fs::set_permissions(&path, PermissionsExt::from_mode(READABLE)).ok()?;
        let source = path.into_os_string().into_string().ok()?;
        Some(Mount::Bind {
            source,
            target: "/etc/hosts".into(),
            read_only: true,
        })
    }
}
