//! The ports and files at which the host and the guest meet, compiled into both.

/// The proxy's port. It is fixed, as the broker's are, because it is written into the home folder,
/// which several machines share.
pub const PROXY_PORT: u16 = 61_099;

/// A program sends the name of a request here, on one line. The host answers with text to print,
/// and ends with [`GRANTED`] if it has done what was asked.
pub const REQUEST_PORT: u16 = 61_098;
pub const GRANTED: u8 = 0;

/// The request for the user namespace of `sudo`.
pub const FOR_SUDO: &str = "sudo";
/// The request to keep what has been installed in the system.
pub const FOR_KEEPING: &str = "keep";
/// The request for a running Docker daemon.
pub const FOR_DOCKER: &str = "docker";

/// Once the namespace's ids are mapped, this file has what its holder has printed: a process id, a
/// space, and the namespace's name.
pub const NAMESPACE: &str = "/run/acp-runner/namespace";
/// How many ids such a namespace has besides root's.
pub const OTHER_IDS: u32 = 65_535;
/// The folder in which the container that maps them has the mounts that it is to pass on.
pub const LENT: &str = "/lent";

/// The folder in which a sidecar has its scripts.
pub const SIDECAR: &str = "/run/acp-runner/sidecar";
/// The line that `guest sidecar` and `guest docker-socket` print once they serve.
pub const SERVING: &str = "serving";
