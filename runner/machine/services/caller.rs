//! A program in the machine that has made a request, with its standard streams.

use std::io;
use std::time::Instant;

use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader, DuplexStream};
use tokio_util::sync::CancellationToken;

use crate::base::failure::Failure;
use crate::base::task::{self, Task};
use crate::forge::Printed;
use crate::link::services::reply;
use crate::link::{self, CHUNK, Stream};

/// The most bytes of one field of a request. Linux passes no longer a command line by default.
const MAX_FIELD: usize = 2 << 20;

/// A program in the machine that has made a request.
pub struct Caller {
    /// When its request came.
    pub began: Instant,
    stream: Stream,
    has_ended: CancellationToken,
    input: Option<DuplexStream>,
    _reader: Task,
}

impl Caller {
    /// Reads the request, and returns its words too.
    pub async fn accept(mut stream: Stream) -> io::Result<(Self, Vec<String>)> {
        let words = link::texts(&read_field(&mut stream).await?);
        let words = words.map_err(|_| io::ErrorKind::InvalidData)?;
        let (input, mut pipe) = tokio::io::duplex(CHUNK);
        let has_ended = CancellationToken::new();
        let on_end = has_ended.clone().drop_guard();
        let mut incoming = stream.clone();
        let reader = task::spawn(async move {
            let _on_end = on_end;
            while let Ok(chunk) = read_field(&mut incoming).await {
                let _ = if chunk.is_empty() {
                    pipe.shutdown().await
                } else {
                    pipe.write_all(&chunk).await
                };
            }
        });
        let caller = Self {
            began: Instant::now(),
            stream,
            has_ended,
            input: Some(input),
            _reader: reader,
        };
        Ok((caller, words))
    }

    /// Takes its standard input. Until then it has read none of that.
    pub async fn take_input(&mut self) -> io::Result<BufReader<DuplexStream>> {
        self.send(reply::SEND_INPUT, b"").await?;
        Ok(BufReader::new(
            self.input.take().ok_or(io::ErrorKind::BrokenPipe)?,
        ))
    }

    /// Waits until the program has gone.
    pub async fn ended(&self) {
        self.has_ended.cancelled().await;
    }

    pub async fn print(&self, output: &[u8]) -> io::Result<()> {
        for chunk in output.chunks(CHUNK) {
            self.send(reply::STDOUT, chunk).await?;
        }
        Ok(())
    }

    /// Prints all that a program of the host's has printed, and returns its exit code.
    pub async fn relay(&self, printed: &Printed) -> io::Result<u8> {
        self.send(reply::STDERR, printed.stderr.as_bytes()).await?;
        self.print(&printed.stdout).await?;
        Ok(printed.code)
    }

    /// Prints a sentence of the runner's.
    pub async fn remark(&self, sentence: &str) {
        let line = format!("acp-runner: {sentence}\n");
        let _ = self.send(reply::STDERR, line.as_bytes()).await;
    }

    /// Ends the program with this exit code, or with 1 after printing the failure.
    pub async fn exit(mut self, outcome: Result<u8, Failure>) {
        if let Err(failure) = &outcome {
            self.remark(&failure.report()).await;
        }
        let _ = self.send(reply::EXIT, &[outcome.unwrap_or(1)]).await;
        let _ = self.stream.shutdown().await;
    }

    async fn send(&self, kind: u8, payload: &[u8]) -> io::Result<()> {
        let message = [&[kind][..], &link::join_fields(&[payload])].concat();
        self.stream.clone().write_all(&message).await
    }
}

/// Reads bytes that follow their length.
async fn read_field(stream: &mut Stream) -> io::Result<Vec<u8>> {
    let length = stream.read_u32().await? as usize;
    if length > MAX_FIELD {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut field = Vec::new();
    stream.take(length as u64).read_to_end(&mut field).await?;
    if field.len() < length {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(field)
}
