//! The link's framing, compiled into both the guest and the host.
//!
//! A frame is a kind (1 byte), a stream (4), a payload length (4) and the payload. Numbers are
//! big-endian. The host opens odd streams and the guest even ones. An `Eof` on stream 0 is a
//! heartbeat, which the guest answers.

/// The protocol's version. It changes when an earlier guest, which an image may hold, would no
/// longer do.
pub const PROTOCOL: &str = "7";
/// The largest payload. A spawn's arguments and environment travel in one frame.
pub const MAX_PAYLOAD: usize = 1 << 20;
/// The most data that one frame is sent with, so that streams take turns.
pub const CHUNK: usize = 64 << 10;
/// How far a sender may be ahead of its receiver, on each stream.
pub const WINDOW: usize = 256 << 10;
/// How many streams a machine may have open.
pub const MAX_STREAMS: usize = 4096;
/// The reason given when a spawn's program does not exist.
pub const NO_SUCH_COMMAND: &str = "no such command";

/// The variable in which `guest mcp` finds what to open its connection with.
pub const MCP_TICKET_VARIABLE: &str = "ACP_RUNNER_MCP";

/// The size of a stream's id, and of a length.
const NUMBER: usize = size_of::<u32>();
/// The size of a frame without its payload.
const HEADER: usize = 1 + 2 * NUMBER;

/// One message on a stream. A comment that names a side says who sends it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Frame<'a> {
    /// Host: run this encoded [`Spawn`]. The stream is its stdio; see [`stderr_of`].
    Spawn(&'a [u8]),
    /// Host: listen on this loopback port, or on any if it is 0.
    Listen(u32),
    /// Host: connect to this loopback port.
    Dial(u32),
    /// Host: the terminal's rows (high half) and columns changed.
    Resize(u32),
    /// Guest: the request succeeded. For a listener, its port.
    Ready(u32),
    /// Guest: this new stream is a connection to the named listener.
    Accepted(u32),
    /// Guest: the process ended with this wait status.
    Exit(u32),
    /// Guest: whatever was reading this stream has gone. It may still have more to say.
    Broken,
    Data(&'a [u8]),
    /// The receiver took this many more bytes.
    Credit(u32),
    /// No more data follows in this direction.
    Eof,
    /// The sender has forgotten the stream, with the reason if something failed.
    Close(&'a [u8]),
    /// Host: forget all but this process, for another host to take over. The guest answers with the
    /// same, and then says nothing of the process until it is given credit.
    Park,
    /// Guest, on stream 0: a process was killed for memory. The machine's limit is this many MiB.
    Killed(u32),
    /// Host, on stream 0: end the machine before it fills these disks. Each is two fields: a path
    /// on it, and its name.
    Guard(&'a [u8]),
    /// Guest, on stream 0, as its last: the machine was filling a disk. The fields are the disk's
    /// name and its free MiB.
    Filling(&'a [u8]),
}

/// The error for bytes that do not follow the protocol.
#[derive(Debug, PartialEq, Eq)]
pub struct Malformed;

/// Returns the stream that carries the standard error of the process on `stream`.
pub fn stderr_of(stream: u32) -> u32 {
    stream.wrapping_add(2)
}

/// Returns a length as the wire holds it. Every length here is bounded far below the maximum.
pub fn length(bytes: usize) -> u32 {
    u32::try_from(bytes).unwrap_or(u32::MAX)
}

/// Returns a size of memory or of a disk as the wire holds it.
pub fn in_mib(bytes: u64) -> u32 {
    u32::try_from(bytes >> 20).unwrap_or(u32::MAX)
}

impl<'a> Frame<'a> {
    /// Appends the frame to `out`.
    pub fn encode(self, stream: u32, out: &mut Vec<u8>) {
        let (kind, payload): (u8, &[u8]) = match self {
            Self::Spawn(spawn) => (1, spawn),
            Self::Listen(port) => (2, &port.to_be_bytes()),
            Self::Dial(port) => (3, &port.to_be_bytes()),
            Self::Resize(size) => (4, &size.to_be_bytes()),
            Self::Ready(value) => (5, &value.to_be_bytes()),
            Self::Accepted(listener) => (6, &listener.to_be_bytes()),
            Self::Exit(status) => (7, &status.to_be_bytes()),
            Self::Data(data) => (8, data),
            Self::Credit(bytes) => (9, &bytes.to_be_bytes()),
            Self::Eof => (10, &[]),
            Self::Close(reason) => (11, reason),
            Self::Broken => (12, &[]),
            Self::Park => (13, &[]),
            Self::Killed(limit) => (14, &limit.to_be_bytes()),
            Self::Guard(disks) => (15, disks),
            Self::Filling(disk) => (16, disk),
        };
        out.push(kind);
        out.extend(stream.to_be_bytes());
        push_field(out, payload);
    }

    /// Takes the first frame off `buffer`, if all of it has arrived.
    pub fn decode(buffer: &mut &'a [u8]) -> Result<Option<(u32, Self)>, Malformed> {
        let Some((header, rest)) = buffer.split_first_chunk::<HEADER>() else {
            return Ok(None);
        };
        let [kind, numbers @ ..] = header;
        let (stream, size) = numbers.split_at(NUMBER);
        let stream = number(stream)?;
        let size = number(size)? as usize;
        if size > MAX_PAYLOAD {
            return Err(Malformed);
        }
        let Some((payload, rest)) = rest.split_at_checked(size) else {
            return Ok(None);
        };
        let frame = match kind {
            1 => Self::Spawn(payload),
            2 => Self::Listen(number(payload)?),
            3 => Self::Dial(number(payload)?),
            4 => Self::Resize(number(payload)?),
            5 => Self::Ready(number(payload)?),
            6 => Self::Accepted(number(payload)?),
            7 => Self::Exit(number(payload)?),
            8 => Self::Data(payload),
            9 => Self::Credit(number(payload)?),
            10 => Self::Eof,
            11 => Self::Close(payload),
            12 => Self::Broken,
            13 => Self::Park,
            14 => Self::Killed(number(payload)?),
            15 => Self::Guard(payload),
            16 => Self::Filling(payload),
            _ => return Err(Malformed),
        };
        *buffer = rest;
        Ok(Some((stream, frame)))
    }
}

/// A process to start. It has no `Debug`: its environment holds secrets.
#[derive(Clone, Default)]
pub struct Spawn {
    pub argv: Vec<String>,
    /// `NAME=value` entries, laid over the image's environment.
    pub env: Vec<String>,
    /// Folders to search before the rest of `PATH`.
    pub path: Vec<String>,
    /// Folders to search after it.
    pub fallback_path: Vec<String>,
    pub cwd: String,
    /// A terminal's size as in [`Frame::Resize`], or 0 for pipes.
    pub terminal: u32,
    pub namespaces: Namespaces,
}

/// What a new process may do with Linux's namespaces, as far as its engine allows it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Namespaces {
    /// Neither it nor its children can make one.
    #[default]
    Forbidden,
    /// It starts in a new user namespace, and can make no other.
    NewUser,
    Allowed,
}

impl Spawn {
    pub fn encode(&self) -> Vec<u8> {
        join_fields(&[
            &join_fields(&self.argv)[..],
            &join_fields(&self.env),
            &join_fields(&self.path),
            &join_fields(&self.fallback_path),
            self.cwd.as_bytes(),
            &self.terminal.to_be_bytes(),
            &[self.namespaces as u8],
        ])
    }

    pub fn decode(payload: &[u8]) -> Result<Self, Malformed> {
        let fields = split_fields(payload)?;
        let [argv, env, path, fallback_path, cwd, terminal, namespaces] = fields[..] else {
            return Err(Malformed);
        };
        Ok(Self {
            argv: texts(argv)?,
            env: texts(env)?,
            path: texts(path)?,
            fallback_path: texts(fallback_path)?,
            cwd: text(cwd)?,
            terminal: number(terminal)?,
            namespaces: match namespaces {
                [0] => Namespaces::Forbidden,
                [1] => Namespaces::NewUser,
                [2] => Namespaces::Allowed,
                _ => return Err(Malformed),
            },
        })
    }
}

/// Decodes a field as UTF-8.
pub fn text(field: &[u8]) -> Result<String, Malformed> {
    String::from_utf8(field.to_vec()).map_err(|_| Malformed)
}

/// Decodes a list of fields, each as UTF-8.
pub fn texts(fields: &[u8]) -> Result<Vec<String>, Malformed> {
    split_fields(fields)?.into_iter().map(text).collect()
}

/// Decodes a field of exactly four bytes as a number.
pub fn number(bytes: &[u8]) -> Result<u32, Malformed> {
    bytes
        .try_into()
        .map(u32::from_be_bytes)
        .map_err(|_| Malformed)
}

/// Appends a field: its length in four bytes, and then its bytes.
pub fn push_field(out: &mut Vec<u8>, field: &[u8]) {
    out.extend(length(field.len()).to_be_bytes());
    out.extend_from_slice(field);
}

/// Encodes a list of fields.
pub fn join_fields(fields: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let mut out = Vec::new();
    for field in fields {
        push_field(&mut out, field.as_ref());
    }
    out
}

/// Decodes what [`join_fields`] has made.
pub fn split_fields(mut bytes: &[u8]) -> Result<Vec<&[u8]>, Malformed> {
    let mut fields = Vec::new();
    while !bytes.is_empty() {
        let (size, rest) = bytes.split_at_checked(NUMBER).ok_or(Malformed)?;
        let size = number(size)? as usize;
        let (field, rest) = rest.split_at_checked(size).ok_or(Malformed)?;
        fields.push(field);
        bytes = rest;
    }
    Ok(fields)
}
