//! The ports and files at which the host and the guest meet, compiled into both.

/// The proxy's port. It is fixed, as the broker's are, because it is written into the home folder,
/// which several machines share.
pub const PROXY_PORT: u16 = 61_099;

/// The port to which a program sends a request: one field that holds the request's name and
/// arguments as fields. The host answers with messages, each a byte from [`reply`] and a field.
pub const REQUEST_PORT: u16 = 61_098;

/// The kinds of the host's messages.
pub mod reply {
    /// The last one. It has the exit code.
    pub const EXIT: u8 = 0;
    pub const STDOUT: u8 = 1;
    pub const STDERR: u8 = 2;
    /// The program is to send its input, as fields of which an empty one is the last.
    pub const SEND_INPUT: u8 = 3;
}
/// The exit code with which the host leaves a request to the program's own means.
pub const DECLINED: u8 = 75;

/// The request for the user namespace of `sudo`.
pub const FOR_SUDO: &str = "sudo";
/// The request to keep what has been installed in the system.
pub const FOR_KEEPING: &str = "keep";
/// The request for a running Docker daemon.
pub const FOR_DOCKER: &str = "docker";
/// The request to act as git's remote helper. Its arguments are the working directory, the git
/// directory, the remote's name and its address.
pub const FOR_PUSH: &str = "push";
/// The request that succeeds if the machine is to push to an address by itself.
pub const FOR_DIRECT_PUSH: &str = "direct-push";
/// The request for `git-upload-pack` over the person's SSH, if that needs no question. Its
/// arguments are the working directory and the repository's address.
pub const FOR_FETCH: &str = "fetch";
/// The same request as [`FOR_FETCH`], with a question if need be.
pub const FOR_FETCH_BY_QUESTION: &str = "ask-fetch";
/// The request for a command of `gh`. Its arguments are the working directory and the command's.
pub const FOR_GH: &str = "gh";

/// The file that describes the user namespace, once its ids are mapped. It has what the holder has
/// printed: a process id, a space, and the namespace's name.
pub const NAMESPACE: &str = "/run/acp-runner/namespace";
/// How many ids such a namespace has besides root's.
pub const OTHER_IDS: u32 = 65_535;
/// The folder in which the container that maps them has the mounts that it is to pass on.
pub const LENT: &str = "/lent";

/// The folder in which a sidecar has its scripts.
pub const SIDECAR: &str = "/run/acp-runner/sidecar";
/// The line that `guest sidecar` and `guest docker-socket` print once they serve.
pub const SERVING: &str = "serving";
