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
/// Files that the runner writes for one machine alone.
pub const RUN: &str = "/run/acp-runner";

/// Whether a mount at `path` would cover something that a machine cannot do without.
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
    path == Path::new("/dev")
        || needed.iter().chain(&owned).any(|folder| Path::new(folder).starts_with(path))
        || owned.iter().any(|folder| path.starts_with(folder))
}
