//! Pid 1: serves the link until it closes, then ends the machine.
//!
//! One thread and one `poll` loop, so it keeps working when the agent has used up the machine's
//! process limit.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, PipeReader, Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use crate::disk::Disks;
use crate::memory::{Kills, Score};
use crate::pace::{PAUSE, Pace};
use crate::process;
use crate::stream::{Stream, would_block};
use crate::sys::{self, PollFd, READABLE, Reaped, WRITABLE};
use crate::wire::{CHUNK, Frame, MAX_STREAMS, Spawn, in_mib, join_fields, stderr_of};

/// A runner killed just as the engine started us may never close the link.
pub const GREETING_TIMEOUT: Duration = Duration::from_secs(30);
/// A listener whose queue is full must not hold up the other streams.
const DIAL_TIMEOUT: Duration = Duration::from_millis(250);
/// How long the guest's last words wait for a host that is not reading.
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(5);
/// Past this much unsent output, nothing more is read.
const OUTPUT_LIMIT: usize = 4 * CHUNK;
/// Newer engines start a container with 1,024. The agent's builds and servers inherit this.
const OPEN_FILES: usize = 65_536;
/// The descriptors that connections leave for listeners and new processes.
const RESERVED_FILES: usize = 128;

struct Init {
    input: File,
    output: File,
    signals: PipeReader,
    received: Vec<u8>,
    unsent: Vec<u8>,
    scratch: Vec<u8>,
    streams: HashMap<u32, Stream>,
    listeners: HashMap<u32, TcpListener>,
    stream_of_pid: HashMap<u32, u32>,
    last_accepted: u32,
    /// No connection is accepted while this many streams are open.
    max_streams: usize,
    pace: Pace,
    score: Option<Score>,
    kills: Option<Kills>,
    disks: Disks,
}

#[derive(Clone, Copy)]
enum Event {
    Input,
    Output,
    Signal,
    Accept(u32),
    Read(u32),
    Write(u32),
}

/// With a `silence`, a link that says nothing for that long counts as lost.
pub fn run(
    input: File,
    output: File,
    grace: Duration,
    silence: Option<Duration>,
) -> io::Result<()> {
    // This opens files of our own in `/proc`, which the next step gives to root.
    let mut init = Init::new(input, output)?;
    // The agent shares our user, and must not get at the link.
    sys::forbid_tracing()?;
    let served = init.serve(silence);
    init.end_processes(grace)?;
    served
}

impl Init {
    fn new(input: File, output: File) -> io::Result<Self> {
        sys::set_nonblocking(&output)?;
        // A stream has up to two descriptors.
        let room = sys::raise_file_limit(OPEN_FILES)?.saturating_sub(RESERVED_FILES) / 2;
        Ok(Self {
            input,
            output,
            signals: sys::watch_signals()?,
            received: Vec::new(),
            unsent: Vec::new(),
            scratch: vec![0; CHUNK],
            streams: HashMap::new(),
            listeners: HashMap::new(),
            stream_of_pid: HashMap::new(),
            last_accepted: 0,
            max_streams: room.min(MAX_STREAMS),
            pace: Pace::default(),
            score: Score::open(),
            kills: Kills::open(),
            disks: Disks::new(),
        })
    }

    fn serve(&mut self, silence: Option<Duration>) -> io::Result<()> {
        let mut greeting = [PollFd::new(&self.input, READABLE)];
        sys::wait(&mut greeting, Some(GREETING_TIMEOUT))?;
        if !greeting[0].is_ready() {
            return Ok(());
        }
        let mut last_heard = Instant::now();
        while !sys::was_told_to_stop() && silence.is_none_or(|limit| last_heard.elapsed() < limit) {
            if let Some((name, free)) = self.disks.check() {
                let report = join_fields(&[name.as_bytes(), &in_mib(free).to_be_bytes()]);
                return self.stop_filling(&report);
            }
            let (events, mut fds): (Vec<_>, Vec<_>) = self.interests().into_iter().unzip();
            let patience = silence.map(|limit| limit.saturating_sub(last_heard.elapsed()));
            sys::wait(
                &mut fds,
                patience.into_iter().chain(self.disks.wait()).min(),
            )?;
            // Checked first, so that the host hears of a kill before all that follows from it.
            if let Some(limit) = self.kills.as_mut().and_then(Kills::check) {
                Frame::Killed(limit).encode(0, &mut self.unsent);
            }
            for (event, _) in events.into_iter().zip(&fds).filter(|(_, fd)| fd.is_ready()) {
                match event {
                    Event::Input if !self.receive()? => return Ok(()),
                    Event::Input => last_heard = Instant::now(),
                    Event::Output => {}
                    Event::Signal => drop(self.reap()),
                    Event::Accept(listener) => self.accept(listener),
                    Event::Read(id) => {
                        if let Some(stream) = self.streams.get_mut(&id) {
                            stream.read(&mut self.scratch, &mut self.unsent);
                        }
                    }
                    Event::Write(id) => {
                        if let Some(stream) = self.streams.get_mut(&id) {
                            stream.write(&mut self.unsent);
                        }
                    }
                }
            }
            self.streams.retain(|_, stream| !stream.is_finished());
            let should_pause = self.pace.should_pause(self.unsent.len(), Instant::now());
            self.send()?;
            if should_pause {
                std::thread::sleep(PAUSE);
            }
        }
        Ok(())
    }

    /// Ends every process with no grace, in which a writer would fill the disk, and says why.
    fn stop_filling(&mut self, report: &[u8]) -> io::Result<()> {
        sys::kill_all();
        Frame::Filling(report).encode(0, &mut self.unsent);
        let deadline = Instant::now() + FAREWELL_TIMEOUT;
        while !self.unsent.is_empty()
            && let Some(left) = deadline.checked_duration_since(Instant::now())
        {
            sys::wait(&mut [PollFd::new(&self.output, WRITABLE)], Some(left))?;
            self.send()?;
        }
        // A host that wrote to a link that had gone would report that, and not the reason.
        while let Some(left) = deadline.checked_duration_since(Instant::now()) {
            let mut input = [PollFd::new(&self.input, READABLE)];
            sys::wait(&mut input, Some(left))?;
            if input[0].is_ready() && self.input.read(&mut self.scratch)? == 0 {
                break;
            }
        }
        Ok(())
    }

    fn interests(&self) -> Vec<(Event, PollFd)> {
        let mut all = vec![
            (Event::Input, PollFd::new(&self.input, READABLE)),
            (Event::Signal, PollFd::new(&self.signals, READABLE)),
        ];
        if !self.unsent.is_empty() {
            all.push((Event::Output, PollFd::new(&self.output, WRITABLE)));
        }
        let has_room = self.unsent.len() < OUTPUT_LIMIT;
        for (&id, stream) in &self.streams {
            let readable = stream.readable().filter(|_| has_room);
            all.extend(readable.map(|fd| (Event::Read(id), PollFd::new(fd, READABLE))));
            all.extend(
                stream
                    .writable()
                    .map(|fd| (Event::Write(id), PollFd::new(fd, WRITABLE))),
            );
        }
        // Past the limit, connections wait in the kernel's queue.
        if has_room && self.streams.len() < self.max_streams {
            for (&id, listener) in &self.listeners {
                all.push((Event::Accept(id), PollFd::new(listener, READABLE)));
            }
        }
        all
    }

    /// Handles what the host has sent. False once the link has closed.
    fn receive(&mut self) -> io::Result<bool> {
        let count = match self.input.read(&mut self.scratch) {
            Err(error) if would_block(&error) => return Ok(true),
            read => read?,
        };
        let mut received = std::mem::take(&mut self.received);
        received.extend_from_slice(&self.scratch[..count]);
        let mut rest = &received[..];
        while let Some((id, frame)) = Frame::decode(&mut rest)? {
            if matches!(frame, Frame::Data(_)) {
                self.pace.heard_data();
            }
            match frame {
                Frame::Guard(disks) => self.disks.guard(disks)?,
                _ => self.handle(id, frame),
            }
        }
        received.drain(..received.len() - rest.len());
        self.received = received;
        Ok(count > 0)
    }

    fn handle(&mut self, id: u32, frame: Frame) {
        let opened = match frame {
            Frame::Spawn(spawn) => self.spawn(id, spawn),
            Frame::Listen(port) => self.listen(id, port),
            Frame::Dial(port) => self.dial(id, port),
            Frame::Eof if id == 0 => return frame.encode(0, &mut self.unsent),
            Frame::Park => return self.park(id),
            _ => {
                if matches!(frame, Frame::Close(_)) {
                    // A process that was stopped would never see its input end, and keep its locks.
                    let pids = self
                        .stream_of_pid
                        .iter()
                        .filter(|(_, stream)| **stream == id);
                    pids.for_each(|(pid, _)| sys::resume(*pid));
                }
                match self.streams.get_mut(&id) {
                    Some(stream) => stream.receive(frame, &mut self.unsent),
                    None if matches!(frame, Frame::Close(_)) => drop(self.listeners.remove(&id)),
                    None => {}
                }
                return;
            }
        };
        match opened {
            Ok(value) => Frame::Ready(value).encode(id, &mut self.unsent),
            Err(error) => Frame::Close(error.to_string().as_bytes()).encode(id, &mut self.unsent),
        }
    }

    fn spawn(&mut self, id: u32, spawn: &[u8]) -> io::Result<u32> {
        let spawn = Spawn::decode(spawn)?;
        let start = || process::start(&spawn);
        let process = self
            .score
            .as_ref()
            .map_or_else(start, |score| score.raised_for(start))?;
        self.stream_of_pid.insert(process.pid, id);
        self.streams
            .insert(id, Stream::new(id, process.stdout, process.stdin)?);
        let errors = stderr_of(id);
        if process.stderr.is_none() {
            Frame::Eof.encode(errors, &mut self.unsent);
        }
        self.streams
            .insert(errors, Stream::new(errors, process.stderr, None)?);
        Ok(process.pid)
    }

    fn park(&mut self, id: u32) {
        self.listeners.clear();
        self.streams
            .retain(|other, _| [id, stderr_of(id)].contains(other));
        self.streams.values_mut().for_each(Stream::park);
        self.stream_of_pid.retain(|_, stream| *stream == id);
        Frame::Park.encode(id, &mut self.unsent);
    }

    fn listen(&mut self, id: u32, port: u32) -> io::Result<u32> {
        let port = u16::try_from(port).map_err(io::Error::other)?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
        listener.set_nonblocking(true)?;
        let port = listener.local_addr()?.port();
        self.listeners.insert(id, listener);
        Ok(port.into())
    }

    fn dial(&mut self, id: u32, port: u32) -> io::Result<u32> {
        let port = u16::try_from(port).map_err(io::Error::other)?;
        let connect = |address: SocketAddr| TcpStream::connect_timeout(&address, DIAL_TIMEOUT);
        // A server told to listen on `localhost` may have chosen either address.
        let socket = connect((Ipv4Addr::LOCALHOST, port).into())
            .or_else(|error| connect((Ipv6Addr::LOCALHOST, port).into()).map_err(|_| error))?;
        self.streams.insert(id, Stream::over_socket(id, socket)?);
        Ok(0)
    }

    fn accept(&mut self, listener: u32) {
        let Some(Ok((socket, _))) = self.listeners.get(&listener).map(TcpListener::accept) else {
            return;
        };
        self.last_accepted = self.last_accepted.wrapping_add(2);
        let id = self.last_accepted;
        if let Ok(stream) = Stream::over_socket(id, socket) {
            self.streams.insert(id, stream);
            Frame::Accepted(listener).encode(id, &mut self.unsent);
        }
    }

    fn send(&mut self) -> io::Result<()> {
        while !self.unsent.is_empty() {
            match self.output.write(&self.unsent) {
                Err(error) if would_block(&error) => break,
                written => drop(self.unsent.drain(..written?)),
            }
        }
        Ok(())
    }

    /// Collects every process that has ended, orphans included, and says whether any are left.
    fn reap(&mut self) -> bool {
        let _ = self.signals.read(&mut self.scratch);
        loop {
            match sys::reap() {
                Reaped::Child { pid, status } => {
                    if let Some(id) = self.stream_of_pid.remove(&pid) {
                        Frame::Exit(status).encode(id, &mut self.unsent);
                    }
                }
                Reaped::StillRunning => return true,
                Reaped::NoChildren => return false,
            }
        }
    }

    /// The kernel kills whatever is left when pid 1 exits.
    fn end_processes(&mut self, grace: Duration) -> io::Result<()> {
        self.streams.clear();
        sys::terminate_all();
        let deadline = Instant::now() + grace;
        while self.reap()
            && let Some(left) = deadline.checked_duration_since(Instant::now())
        {
            sys::wait(&mut [PollFd::new(&self.signals, READABLE)], Some(left))?;
        }
        Ok(())
    }
}
