//! One stream of the link, joined to a pipe, a socket or a terminal.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::os::fd::OwnedFd;

use crate::sys;
use crate::wire::{CHUNK, Frame, WINDOW, length};

/// The host is given credit once this many of its bytes have been passed on.
const CREDIT_STEP: usize = WINDOW / 4;

/// The guest's end of a stream. Its methods append the frames for the host to `out`.
pub struct Stream {
    id: u32,
    /// The file whose bytes go to the host, until it ends.
    source: Option<File>,
    /// The file that takes the host's bytes, until it is closed.
    sink: Option<File>,
    /// Bytes from the host that the sink has not taken yet.
    backlog: VecDeque<u8>,
    /// How much more the host will take.
    credit: usize,
    /// Bytes taken from the backlog that the host has not been told of.
    owed: usize,
    host_finished: bool,
    host_left: bool,
}

/// Returns whether a read or a write only has to be tried again later.
pub fn would_block(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}

impl Stream {
    pub fn new(id: u32, source: Option<OwnedFd>, sink: Option<OwnedFd>) -> io::Result<Self> {
        for fd in source.iter().chain(&sink) {
            sys::set_nonblocking(fd)?;
        }
        Ok(Self {
            id,
            source: source.map(File::from),
            sink: sink.map(File::from),
            backlog: VecDeque::new(),
            credit: WINDOW,
            owed: 0,
            host_finished: false,
            host_left: false,
        })
    }

    pub fn over_socket(id: u32, socket: TcpStream) -> io::Result<Self> {
        socket.set_nodelay(true)?;
        Self::new(id, Some(socket.try_clone()?.into()), Some(socket.into()))
    }

    /// Returns the file to read, while the host has room for more.
    pub fn readable(&self) -> Option<&File> {
        if self.credit == 0 {
            return None;
        }
        self.source.as_ref()
    }

    /// Returns the file to write, while something waits for it.
    pub fn writable(&self) -> Option<&File> {
        if self.backlog.is_empty() {
            return None;
        }
        self.sink.as_ref()
    }

    /// Returns whether the host has closed the stream, and nothing is left to write.
    pub fn is_finished(&self) -> bool {
        self.host_left && self.sink.is_none()
    }

    /// Forgets the present host. Nothing is read until the next one gives credit.
    pub fn park(&mut self) {
        self.credit = 0;
        self.owed = 0;
        self.backlog.clear();
    }

    /// Handles a frame that the host has sent on this stream.
    pub fn receive(&mut self, frame: Frame, out: &mut Vec<u8>) {
        match frame {
            Frame::Data(data) => self.backlog.extend(data),
            Frame::Credit(bytes) => self.credit += bytes as usize,
            Frame::Resize(size) => {
                if let Some(terminal) = &self.sink {
                    sys::resize(terminal, size);
                }
            }
            Frame::Eof => self.host_finished = true,
            Frame::Close(_) => {
                self.source = None;
                self.host_finished = true;
                self.host_left = true;
            }
            _ => {}
        }
        self.write(out);
    }

    /// Sends the host what the source has, as far as the credit goes.
    pub fn read(&mut self, scratch: &mut [u8], out: &mut Vec<u8>) {
        let Some(mut source) = self.readable() else {
            return;
        };
        match source.read(&mut scratch[..self.credit.min(CHUNK)]) {
            Err(error) if would_block(&error) => {}
            // A terminal reports its last process leaving as an error.
            Ok(0) | Err(_) => {
                self.source = None;
                Frame::Eof.encode(self.id, out);
            }
            Ok(count) => {
                self.credit -= count;
                Frame::Data(&scratch[..count]).encode(self.id, out);
            }
        }
    }

    /// Writes as much of the backlog as the sink takes, and gives the host credit for it.
    pub fn write(&mut self, out: &mut Vec<u8>) {
        let before = self.backlog.len();
        while let Some(mut sink) = self.writable() {
            match sink.write(self.backlog.as_slices().0) {
                Ok(count) => drop(self.backlog.drain(..count)),
                Err(error) if would_block(&error) => break,
                Err(_) => {
                    self.sink = None;
                    Frame::Broken.encode(self.id, out);
                }
            }
        }
        if self.sink.is_none() {
            self.backlog.clear();
        }

        self.owed += before - self.backlog.len();
        if self.owed >= CREDIT_STEP {
            Frame::Credit(length(self.owed)).encode(self.id, out);
            self.owed = 0;
        }
        if self.host_finished
            && self.backlog.is_empty()
            && let Some(sink) = self.sink.take()
        {
            sys::half_close(&sink);
        }
    }
}
