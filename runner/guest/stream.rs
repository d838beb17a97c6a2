//! One stream of the link, joined to a pipe, a socket or a terminal.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::os::fd::OwnedFd;

use crate::sys;
use crate::wire::{CHUNK, Frame, WINDOW, length};

pub struct Stream {
    id: u32,
    source: Option<File>,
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

pub fn would_block(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}

impl Stream {
    pub fn new(id: u32, source: Option<OwnedFd>, sink: Option<OwnedFd>) -> io::Result<Self> {
        source
            .iter()
            .chain(&sink)
            .try_for_each(sys::set_nonblocking)?;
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

    /// The file to read, while the host has room for more.
    pub fn readable(&self) -> Option<&File> {
        self.source.as_ref().filter(|_| self.credit > 0)
    }

    /// The file to write, while something waits for it.
    pub fn writable(&self) -> Option<&File> {
        self.sink.as_ref().filter(|_| !self.backlog.is_empty())
    }

    pub fn is_finished(&self) -> bool {
        self.host_left && self.sink.is_none()
    }

    pub fn park(&mut self) {
        (self.credit, self.owed) = (0, 0);
        self.backlog.clear();
    }

    pub fn receive(&mut self, frame: Frame, out: &mut Vec<u8>) {
        match frame {
            Frame::Data(data) => self.backlog.extend(data),
            Frame::Credit(bytes) => self.credit += bytes as usize,
            Frame::Resize(size) => self.sink.iter().for_each(|sink| sys::resize(sink, size)),
            Frame::Eof => self.host_finished = true,
            Frame::Close(_) => {
                self.source = None;
                (self.host_finished, self.host_left) = (true, true);
            }
            _ => {}
        }
        self.write(out);
    }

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
        if self.owed >= WINDOW / 4 {
            Frame::Credit(length(std::mem::take(&mut self.owed))).encode(self.id, out);
        }
        if self.host_finished
            && self.backlog.is_empty()
            && let Some(sink) = self.sink.take()
        {
            sys::half_close(&sink);
        }
    }
}
