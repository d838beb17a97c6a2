//! What a machine with `sudo`, and a sidecar, may do beyond a usual container.

use bollard::models::ContainerCreateBody;
use serde_json::{Value, json};

use super::{DockerEngine, Result, WithAction};
use crate::base::arch::Arch;
use crate::base::disk;
use crate::engine::plan::Confinement;

const ALWAYS_ALLOWED: &str = include_str!("syscalls.txt");
const CLONE_NEWUSER: u32 = 0x1000_0000;
/// Every `CLONE_NEW…` flag of `clone`.
const NEW_NAMESPACES: u32 = 0x7e02_0000;
/// The allowed sockets: Unix, IPv4, IPv6, netlink and packet. The last needs a capability.
const SOCKET_FAMILIES: [u32; 5] = [1, 2, 10, 16, 17];
/// Plain Linux, with 32-bit names, with no random addresses, and the question which it is.
const PERSONALITIES: [u32; 4] = [0, 0x8, 0x4_0000, 0xffff_ffff];
/// The calls that dockerd and runc need.
const FOR_SIDECAR: [&str; 6] = [
    "unshare",
    "setns",
    "mount",
    "umount2",
    "pivot_root",
    "sethostname",
];
/// The calls that answer `ENOSYS`. Programs fall back from them only if they seem to be missing.
const MISSING: [&str; 7] = [
    "clone3",
    "keyctl",
    "fsopen",
    "fspick",
    "open_tree",
    "move_mount",
    "mount_setattr",
];
const ENOSYS: u32 = 38;

impl DockerEngine {
    /// Changes the settings of a usual container to those of `confinement`.
    pub(super) fn loosen(
        &self,
        body: &mut ContainerCreateBody,
        confinement: &Confinement,
    ) -> Result<()> {
        let host = body.host_config.get_or_insert_default();
        let options = host.security_opt.get_or_insert_default();
        match confinement {
            Confinement::Usual => {}
            Confinement::WithSudo => {
                // Podman's own profile allows a user namespace, and the guest's filter does the
                // rest.
                if !self.is_podman {
                    options.push(self.seccomp_option(false)?);
                }
                let low_ports = ("net.ipv4.ip_unprivileged_port_start".into(), "0".into());
                host.sysctls = Some([low_ports].into());
            }
            Confinement::Sidecar { machine, app_armor } => {
                options.push(self.seccomp_option(true)?);
                options.push(format!("apparmor={app_armor}"));
                options.push("label=disable".into());
                // The kernel mounts a container's `/proc` only where no part of one is covered.
                if self.is_podman {
                    options.push("unmask=ALL".into());
                } else {
                    host.masked_paths = Some(Vec::new());
                    host.readonly_paths = Some(Vec::new());
                }
                host.network_mode = Some(format!("container:{machine}"));
                body.hostname = None;
            }
        }
        Ok(())
    }

    /// Returns the security option that gives a container our seccomp profile.
    fn seccomp_option(&self, is_sidecar: bool) -> Result<String> {
        let profile = profile(self.arch, is_sidecar).to_string();
        if !self.is_podman {
            return Ok(format!("seccomp={profile}"));
        }
        // Podman takes only a file.
        let path = self.cache.join("seccomp.json");
        disk::write_quickly(&path, profile.as_bytes()).with_action("be given a seccomp profile")?;
        Ok(format!("seccomp={}", path.display()))
    }
}

/// Returns the seccomp profile of a machine with `sudo`, or of a sidecar.
fn profile(arch: Arch, is_sidecar: bool) -> Value {
    let lines = ALWAYS_ALLOWED.lines().filter(|line| !line.starts_with('#'));
    let mut names: Vec<_> = lines.flat_map(str::split_whitespace).collect();
    let mut rules = Vec::new();
    if is_sidecar {
        names.extend(FOR_SIDECAR);
    } else {
        rules.push(allow_if("unshare", 0, CLONE_NEWUSER));
        rules.push(allow_if("setns", 1, CLONE_NEWUSER));
    }
    rules.extend(SOCKET_FAMILIES.map(|family| allow_if("socket", 0, family)));
    rules.extend(PERSONALITIES.map(|personality| allow_if("personality", 0, personality)));
    let no_namespace = json!({ "index": 0, "op": "SCMP_CMP_MASKED_EQ", "value": NEW_NAMESPACES });
    rules.extend([
        json!({ "names": names, "action": "SCMP_ACT_ALLOW" }),
        json!({ "names": ["clone"], "action": "SCMP_ACT_ALLOW", "args": [no_namespace] }),
        json!({ "names": MISSING, "action": "SCMP_ACT_ERRNO", "errnoRet": ENOSYS }),
    ]);
    let architectures = match arch {
        Arch::X64 => ["SCMP_ARCH_X86_64", "SCMP_ARCH_X86"],
        Arch::Arm64 => ["SCMP_ARCH_AARCH64", "SCMP_ARCH_ARM"],
    };
    json!({ "defaultAction": "SCMP_ACT_ERRNO", "architectures": architectures, "syscalls": rules })
}

/// Allows a call if its argument at `index` has this value.
fn allow_if(call: &str, index: u8, value: u32) -> Value {
    let condition = json!({ "index": index, "op": "SCMP_CMP_EQ", "value": value });
    json!({ "names": [call], "action": "SCMP_ACT_ALLOW", "args": [condition] })
}
