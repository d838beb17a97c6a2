//! Reads and writes a machine's files, through `guest files`.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio_util::io::SyncIoBridge;

use super::Stream;
use super::file_op::{ABSENT, ANYTHING, FileOp, UNREADABLE, is_partial};
use super::process::{Process, collect};
use super::uploader::{Uploader, bytes, decode_stamps};
use super::wire::{CHUNK, Malformed, split_fields};
use crate::base::task;

/// The most that one call of [`Files::list`] takes in.
const MAX_LISTING: u64 = 256 << 20;
/// A listing has three fields for each entry: its name, its numbers and its target.
const FIELDS_PER_ENTRY: usize = 3;

/// An entry of a folder.
pub struct Listed {
    pub name: Vec<u8>,
    pub mode: u32,
    pub size: u64,
    /// A value that matches a later stamp only if the file has not changed.
    pub stamp: u64,
    /// The stamp for [`Uploader::swap`], which matches even if the file was written a moment ago.
    pub exact_stamp: u64,
    /// When its content was last written, in nanoseconds since 1970.
    pub modified: u64,
    /// Where it leads, if it is a link. Otherwise this is empty.
    pub target: Vec<u8>,
}

/// What the machine says of a path that it was asked to read.
#[derive(Debug, Clone, Copy)]
pub enum Answer {
    Size(u64),
    Absent,
    Unreadable,
}

/// How many more bytes the answers to one batch of requests may bring.
pub(super) struct Allowance {
    limit: u64,
    left: u64,
}

impl Allowance {
    pub(super) fn new(limit: u64) -> Self {
        Self { limit, left: limit }
    }

    /// Returns the size of the content that follows `answer`, or fails if that is too much.
    pub(super) fn spend(&mut self, answer: Answer) -> io::Result<u64> {
        let Answer::Size(size) = answer else {
            return Ok(0);
        };
        if size > self.left {
            return Err(io::Error::other(format!(
                "that is more than {} MiB",
                self.limit >> 20
            )));
        }
        self.left -= size;
        Ok(size)
    }
}

/// A connection to the helper that reads and writes a machine's files.
///
/// Changes are sent without waiting: only [`Files::flush`] shows that they were made.
///
/// Every call fails if the helper stays silent, as it does when something in the machine stops it.
pub struct Files {
    process: Process,
    has_deadline: bool,
}

impl Drop for Files {
    fn drop(&mut self) {
        self.process.stdio.abandon();
    }
}

/// Encodes the request `op` for each path.
pub(super) fn encode_requests(paths: &[PathBuf], op: fn(&[u8]) -> FileOp) -> Vec<u8> {
    paths
        .iter()
        .flat_map(|path| op(bytes(path)).encode())
        .collect()
}

impl Files {
    pub(super) fn new(process: Process) -> Self {
        Self {
            process,
            has_deadline: true,
        }
    }

    /// Makes all that follows wait for a lock on `path`, held until this is dropped. Another
    /// machine may have it for long, so there is no deadline from here on.
    pub async fn lock(&mut self, path: &Path) -> io::Result<()> {
        self.has_deadline = false;
        self.lock_soon(path).await
    }

    /// Does as [`Files::lock`] does, but gives up at the deadline.
    pub async fn lock_soon(&mut self, path: &Path) -> io::Result<()> {
        self.send(FileOp::Lock(bytes(path))).await
    }

    /// Returns a file's content, or `None` if it is absent. It fails for one of more than `limit`
    /// bytes.
    pub async fn read(&mut self, path: &Path, limit: u64) -> io::Result<Option<Vec<u8>>> {
        let problem = match Answer::of(self.ask(FileOp::Read(bytes(path))).await?) {
            Answer::Absent => return Ok(None),
            Answer::Unreadable => {
                let denied = format!("{} cannot be read", path.display());
                return Err(io::Error::new(io::ErrorKind::PermissionDenied, denied));
            }
            Answer::Size(size) if size > limit => format!("is larger than {limit} bytes"),
            Answer::Size(size) => {
                let mut reader = self.stdio().take(size);
                let mut content = Vec::new();
                let count = self.supervise(reader.read_to_end(&mut content)).await?;
                if count as u64 == size {
                    return Ok(Some(content));
                }
                "was cut short".to_owned()
            }
        };
        Err(io::Error::other(format!("{} {problem}", path.display())))
    }

    /// Returns a file's content, or nothing if it is absent or forbidden.
    pub async fn read_if_allowed(&mut self, path: &Path, limit: u64) -> io::Result<Vec<u8>> {
        match self.read(path, limit).await {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(Vec::new()),
            read => read.map(Option::unwrap_or_default),
        }
    }

    pub async fn write(&mut self, path: &Path, mode: u32, content: &[u8]) -> io::Result<()> {
        self.write_from(path, mode, content.len() as u64, content)
            .await
    }

    /// Writes a file from the first `size` bytes of `content`.
    pub async fn write_from(
        &mut self,
        path: &Path,
        mode: u32,
        size: u64,
        content: impl AsyncRead + Unpin,
    ) -> io::Result<()> {
        self.send(FileOp::Write {
            path: bytes(path),
            mode,
            size,
        })
        .await?;
        let mut content = tokio::io::BufReader::with_capacity(CHUNK, content.take(size));
        // The source may be a download, whose pauses are not the helper's silence.
        match tokio::io::copy_buf(&mut content, &mut self.stdio()).await {
            Ok(copied) if copied == size => Ok(()),
            Ok(_) => Err(io::Error::other(format!(
                "the source of {} ended early",
                path.display()
            ))),
            Err(error) => Err(self.explain(error).await),
        }
    }

    pub async fn make_folder(&mut self, path: &Path) -> io::Result<()> {
        self.send(FileOp::Folder(bytes(path))).await
    }

    pub async fn symlink(&mut self, path: &Path, target: &Path) -> io::Result<()> {
        self.send(FileOp::Symlink {
            path: bytes(path),
            target: bytes(target),
        })
        .await
    }

    pub async fn hard_link(&mut self, path: &Path, target: &Path) -> io::Result<()> {
        self.send(FileOp::HardLink {
            path: bytes(path),
            target: bytes(target),
        })
        .await
    }

    pub async fn remove(&mut self, path: &Path) -> io::Result<()> {
        self.send(FileOp::Remove(bytes(path))).await
    }

    /// Removes a path whatever its permissions, and the folders that this leaves empty.
    pub async fn purge(&mut self, path: &Path) -> io::Result<()> {
        self.send(FileOp::Purge(bytes(path))).await
    }

    /// Removes a file or a link, and the folders that this leaves empty.
    pub async fn discard(&mut self, path: &Path) -> io::Result<()> {
        self.send(FileOp::Discard {
            path: bytes(path),
            over: ANYTHING,
            prunes: true,
        })
        .await
    }

    /// Removes a folder, if it is empty.
    pub async fn remove_folder(&mut self, path: &Path) -> io::Result<()> {
        self.send(FileOp::RemoveFolder(bytes(path))).await
    }

    /// Returns for each file whether a process has it open for writing.
    pub async fn are_open(&mut self, paths: &[PathBuf]) -> io::Result<Vec<bool>> {
        let mut answers = Vec::new();
        let limit = paths.len() as u64;
        self.ask_all(paths, |path| FileOp::IsOpen(path), limit, &mut answers)
            .await?;
        Ok(answers.into_iter().map(|answer| answer == 1).collect())
    }

    /// Removes the half-written files that a killed helper has left in these folders. Nobody else
    /// may be writing there.
    pub async fn remove_partials(&mut self, folders: &[PathBuf]) -> io::Result<()> {
        for (folder, entries) in folders.iter().zip(self.list(folders).await?) {
            for entry in entries.unwrap_or_default() {
                if is_partial(&entry.name) {
                    self.discard(&folder.join(OsStr::from_bytes(&entry.name)))
                        .await?;
                }
            }
        }
        self.flush().await
    }

    /// Returns each folder's entries, in one round trip. One that is not there has none, and one
    /// that cannot be read is `None`.
    pub async fn list(&mut self, folders: &[PathBuf]) -> io::Result<Vec<Option<Vec<Listed>>>> {
        let mut all = Vec::new();
        let sizes = self
            .ask_all(folders, |path| FileOp::List(path), MAX_LISTING, &mut all)
            .await?;
        let mut rest = &all[..];
        sizes
            .into_iter()
            .map(|answer| take_listing(answer, &mut rest))
            .collect::<Result<_, _>>()
            .map_err(|Malformed| io::Error::other("its listing is malformed"))
    }

    /// Writes the files' contents to `out`, one after another.
    pub async fn read_into(
        &mut self,
        paths: &[PathBuf],
        limit: u64,
        out: &mut (dyn Write + Send),
    ) -> io::Result<Vec<Answer>> {
        self.ask_all(paths, |path| FileOp::Read(path), limit, out)
            .await
    }

    /// Sends `op` for each path, and writes the answers' contents to `out`. All together may have
    /// `limit` bytes.
    async fn ask_all(
        &mut self,
        paths: &[PathBuf],
        op: fn(&[u8]) -> FileOp,
        limit: u64,
        out: &mut (dyn Write + Send),
    ) -> io::Result<Vec<Answer>> {
        let requests = encode_requests(paths, op);
        let mut writer = self.stdio();
        let mut reader = self.stdio();
        let receive = async {
            let mut sizes = Vec::new();
            let mut allowance = Allowance::new(limit);
            let mut buffer = vec![0; CHUNK];
            for _ in paths {
                let answer = Answer::of(reader.read_u64().await?);
                let size = allowance.spend(answer)?;
                let mut content = (&mut reader).take(size);
                while content.limit() > 0 {
                    match content.read(&mut buffer).await? {
                        0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                        count => out.write_all(&buffer[..count])?,
                    }
                }
                sizes.push(answer);
            }
            Ok(sizes)
        };
        let both = async { tokio::try_join!(writer.write_all(&requests), receive) };
        self.supervise(both).await.map(|((), sizes)| sizes)
    }

    /// Runs `send`, and returns the stamp of each file that it put. `None`: the path stays as it
    /// was.
    pub async fn put_all<T: Send + 'static>(
        &mut self,
        send: impl FnOnce(&mut Uploader) -> io::Result<T> + Send + 'static,
    ) -> io::Result<(T, Vec<Option<u64>>)> {
        let mut uploader = Uploader::new(SyncIoBridge::new(self.stdio()));
        let mut stdout = self.stdio();
        let put = async {
            let sending = task::blocking(move || {
                let sent = send(&mut uploader)?;
                uploader.finish().map(|answer| (sent, answer))
            });
            let (sent, mut answer) = sending.await?;
            stdout.read_exact(&mut answer).await?;
            Ok((sent, decode_stamps(&answer)))
        };
        self.supervise(put).await
    }

    /// Waits until all the changes that were sent have been made.
    pub async fn flush(&mut self) -> io::Result<()> {
        self.ask(FileOp::Flush).await.map(drop)
    }

    async fn send(&mut self, op: FileOp<'_>) -> io::Result<()> {
        self.supervise(self.stdio().write_all(&op.encode())).await
    }

    async fn ask(&mut self, op: FileOp<'_>) -> io::Result<u64> {
        self.send(op).await?;
        self.supervise(self.stdio().read_u64()).await
    }

    pub(super) fn stdio(&self) -> Stream {
        self.process.stdio.clone()
    }

    /// Runs `work` under the deadline, if there is one, and explains its error.
    async fn supervise<T>(&self, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
        let stdio = &self.process.stdio;
        let work = std::pin::pin!(work);
        let outcome = if self.has_deadline {
            stdio.unless_silent(work).await
        } else {
            work.await
        };
        match outcome {
            Err(error) => Err(self.explain(error).await),
            done => done,
        }
    }

    /// Returns the reason that a helper which has gone gave on its stderr, or else `error`.
    pub(super) async fn explain(&self, error: io::Error) -> io::Error {
        if !matches!(
            error.kind(),
            io::ErrorKind::BrokenPipe | io::ErrorKind::UnexpectedEof
        ) {
            return error;
        }
        let _ = self.stdio().shutdown().await;
        let stderr = &self.process.stderr;
        match stderr.unless_silent(collect(stderr.clone())).await {
            Ok(reason) if !reason.is_empty() => io::Error::other(reason.trim().to_owned()),
            _ => error,
        }
    }
}

/// Decodes the listing that `answer` announces, and takes its bytes off the start of `rest`.
fn take_listing(answer: Answer, rest: &mut &[u8]) -> Result<Option<Vec<Listed>>, Malformed> {
    let Answer::Size(size) = answer else {
        return Ok(None);
    };
    let size = usize::try_from(size).map_err(|_| Malformed)?;
    let listing = rest.split_off(..size).ok_or(Malformed)?;
    let entries = split_fields(listing)?
        .chunks(FIELDS_PER_ENTRY)
        .map(Listed::decode)
        .collect::<Result<_, _>>()?;
    Ok(Some(entries))
}

impl Answer {
    pub(super) fn of(size: u64) -> Self {
        match size {
            ABSENT => Self::Absent,
            UNREADABLE => Self::Unreadable,
            size => Self::Size(size),
        }
    }
}

impl Listed {
    fn decode(fields: &[&[u8]]) -> Result<Self, Malformed> {
        let [name, numbers, target] = *fields else {
            return Err(Malformed);
        };
        let numbers: [_; 5] = numbers.as_chunks().0.try_into().map_err(|_| Malformed)?;
        let [mode, size, stamp, exact_stamp, modified] = numbers.map(u64::from_be_bytes);
        Ok(Self {
            name: name.to_vec(),
            mode: mode.try_into().map_err(|_| Malformed)?,
            size,
            stamp,
            exact_stamp,
            modified,
            target: target.to_vec(),
        })
    }
}
