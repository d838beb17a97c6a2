//! The paths that every machine has.

use std::path::Path;

/// Where parts are mounted, each in a folder of its name.
pub const PARTS: &str = "/opt/ahpd";
/// Where the installed tools are mounted.
pub const TOOLS: &str = "/opt/acp-runner/tools";
/// Where the histories that copies share are mounted, each in a folder of its volume's name.
pub const HISTORIES: &str = "/opt/acp-runner/histories";
pub const HOME: &str = "/home/acp-runner";
/// The working directory of a machine with no folder.
pub const SCRATCH: &str = "/scratch";
pub const TMP: &str = "/tmp";
/// Files that the runner writes for one machine alone.
pub const RUN: &str = "/run/acp-runner";
/// The link to the set that has Docker's programs, once the machine may use them.
pub const DOCKER_SET: &str = "/run/acp-runner/docker";
/// The certificates that the machine trusts. The system's own store is a link to this file.
pub const CA_BUNDLE: &str = "/run/acp-runner/ca.pem";
/// The certificates that were in that store in the image.
pub const IMAGE_CA_BUNDLE: &str = "/opt/acp-runner/image-ca.pem";
/// What every bash that is not interactive reads first.
pub const BASH_ENV: &str = "/opt/acp-runner/bash-env";
/// What that file reads in turn, in a machine that has tools.
pub const TOOLS_BASH_ENV: &str = "/run/acp-runner/tools/bash-env";

/// Returns whether a mount at `path` would cover something that a machine cannot do without.
pub fn is_reserved(path: &Path) -> bool {
    let needed = [
        "/bin",
        "/sbin",
        "/lib",
        "/lib64",
        "/usr/bin",
        "/usr/lib",
        "/etc/passwd",
        "/ahpd",
        HOME,
        SCRATCH,
    ];
    let owned = ["/proc", "/sys", "/opt/acp-runner", PARTS, RUN];
    let would_cover = |reserved: &&str| Path::new(reserved).starts_with(path);
    let is_inside_owned = owned.iter().any(|folder| path.starts_with(folder));
    path == Path::new("/dev")
        || needed.iter().any(would_cover)
        || owned.iter().any(would_cover)
        || is_inside_owned
}
