//! Streams a machine's files to and from a thread that may block.

use std::io::{self, BufReader, Read, Write};
use std::path::PathBuf;

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::file_op::FileOp;
use super::files::{Allowance, Answer, Files, encode_requests};
use super::stream::Stream;
use super::uploader::{Uploader, decode_stamps};
use super::wire::CHUNK;
use crate::base::blocking::Waiter;

/// A stream whose reads and writes fail if the machine is silent or the caller is cancelled.
struct BlockingStream {
    stream: Stream,
    waiter: Waiter,
}

impl Read for BlockingStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let watched = self.stream.clone();
        self.waiter
            .wait(watched.unless_silent(self.stream.read(buffer)))
    }
}

impl Write for BlockingStream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let watched = self.stream.clone();
        self.waiter
            .wait(watched.unless_silent(self.stream.write(bytes)))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A content that fails if it ends before its size.
struct Exact<R>(io::Take<R>);

impl<R: Read> Read for Exact<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer)? {
            0 if self.0.limit() > 0 && !buffer.is_empty() => {
                Err(io::ErrorKind::UnexpectedEof.into())
            }
            count => Ok(count),
        }
    }
}

impl Files {
    /// Gives `visit` each file's position, its answer and its content. All together may have
    /// `limit` bytes.
    pub fn read_each(
        &mut self,
        waiter: &Waiter,
        paths: &[PathBuf],
        limit: u64,
        mut visit: impl FnMut(usize, Answer, &mut dyn Read) -> io::Result<()>,
    ) -> io::Result<()> {
        let requests = encode_requests(paths, |path| FileOp::Read(path));
        let mut stdin = self.stdio();
        // The answers must be read meanwhile, or both sides would wait for room.
        let _asking = waiter.spawn(async move { stdin.write_all(&requests).await });

        let mut answers = BufReader::with_capacity(CHUNK, self.blocking(waiter));
        let mut allowance = Allowance::new(limit);
        let read = (0..paths.len()).try_for_each(|position| {
            let mut head = [0; size_of::<u64>()];
            answers.read_exact(&mut head)?;
            let answer = Answer::of(u64::from_be_bytes(head));
            let size = allowance.spend(answer)?;
            let mut content = Exact((&mut answers).take(size));
            visit(position, answer, &mut content)?;
            io::copy(&mut content, &mut io::sink()).map(drop)
        });
        self.explained(waiter, read)
    }

    /// Does as [`Files::put_all`] does, on this thread.
    pub fn put_each(
        &mut self,
        waiter: &Waiter,
        send: impl FnOnce(&mut Uploader) -> io::Result<()>,
    ) -> io::Result<Vec<Option<u64>>> {
        let put = || {
            let mut uploader = Uploader::new(self.blocking(waiter));
            send(&mut uploader)?;
            let mut answer = uploader.finish()?;
            self.blocking(waiter).read_exact(&mut answer)?;
            Ok(decode_stamps(&answer))
        };
        self.explained(waiter, put())
    }

    fn blocking(&self, waiter: &Waiter) -> BlockingStream {
        BlockingStream {
            stream: self.stdio(),
            waiter: waiter.clone(),
        }
    }

    /// Replaces the error of a helper that has gone with the reason that it gave.
    fn explained<T>(&self, waiter: &Waiter, result: io::Result<T>) -> io::Result<T> {
        result.or_else(|error| waiter.wait(async { Err(self.explain(error).await) }))
    }
}
