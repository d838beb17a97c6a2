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

/// How long the host has to send its first bytes. A runner that was killed just as the engine
/// started us may never close the link.
pub const GREETING_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a connection may take. A listener whose queue is full must not hold up the other
/// streams.
const DIAL_TIMEOUT: Duration = Duration::from_millis(250);
/// How long the guest's last words wait for a host that is not reading.
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(5);
/// Past this much unsent output, nothing more is read.
const OUTPUT_LIMIT: usize = 4 * CHUNK;
/// The limit on open files that the agent's builds and servers inherit. Newer engines start a
/// container with 1,024.
const OPEN_FILES: usize = 65_536;
/// The descriptors that connections leave for listeners and new processes.
const RESERVED_FILES: usize = 128;
/// A stream has up to this many descriptors.
const FILES_PER_STREAM: usize = 2;
/// The stream of heartbeats, and of the frames that are about the whole machine.
const CONTROL_STREAM: u32 = 0;

/// The guest's end of the link, with all its streams.
struct Init {
    input: File,
    output: File,
    signals: PipeReader,
    /// The bytes from the host that are not yet a whole frame.
    received: Vec<u8>,
    /// The frames that the host has not taken yet.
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

/// What it means that a descriptor is ready. A number is the id of a stream or a listener.
#[derive(Clone, Copy)]
enum Event {
    Input,
    Output,
    Signal,
    Accept(u32),
    Read(u32),
    Write(u32),
}

/// Serves the link, and then gives the machine's processes `grace` to end.
///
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
        let file_limit = sys::raise_file_limit(OPEN_FILES)?;
        let room = file_limit.saturating_sub(RESERVED_FILES) / FILES_PER_STREAM;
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

    /// Runs the `poll` loop until the link is lost or the machine has to stop.
    fn serve(&mut self, silence: Option<Duration>) -> io::Result<()> {
        if !sys::wait_for(&self.input, READABLE, GREETING_TIMEOUT)? {
            return Ok(());
        }
        let mut last_input = Instant::now();
        while !sys::was_told_to_stop() && silence.is_none_or(|limit| last_input.elapsed() < limit) {
            if let Some((name, free)) = self.disks.check() {
                let report = join_fields(&[name.as_bytes(), &in_mib(free).to_be_bytes()]);
                return self.stop_filling(&report);
            }

            let until_lost = silence.map(|limit| limit.saturating_sub(last_input.elapsed()));
            let timeouts = [until_lost, self.disks.time_until_due()];
            let events = self.wait_for_events(timeouts.into_iter().flatten().min())?;
            // This comes first, so that the host learns of a kill before all that follows from it.
            if let Some(limit) = self.kills.as_mut().and_then(Kills::check) {
                Frame::Killed(limit).encode(CONTROL_STREAM, &mut self.unsent);
            }
            for event in events {
                match event {
                    Event::Input => {
                        if !self.receive()? {
                            return Ok(());
                        }
                        last_input = Instant::now();
                    }
                    // What is unsent is written below, after every event.
                    Event::Output => {}
                    Event::Signal => drop(self.reap()),
                    Event::Accept(listener) => self.accept(listener),
                    Event::Read(id) => self.read_stream(id),
                    Event::Write(id) => self.write_stream(id),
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

    /// Waits until some descriptors are ready or the time is up, and returns their events.
    fn wait_for_events(&self, timeout: Option<Duration>) -> io::Result<Vec<Event>> {
        let (events, mut fds): (Vec<_>, Vec<_>) = self.interests().into_iter().unzip();
        sys::wait(&mut fds, timeout)?;
        let ready = events.into_iter().zip(fds).filter(|(_, fd)| fd.is_ready());
        Ok(ready.map(|(event, _)| event).collect())
    }

    fn read_stream(&mut self, id: u32) {
        if let Some(stream) = self.streams.get_mut(&id) {
            stream.read(&mut self.scratch, &mut self.unsent);
        }
    }

    fn write_stream(&mut self, id: u32) {
        if let Some(stream) = self.streams.get_mut(&id) {
            stream.write(&mut self.unsent);
        }
    }

    /// Ends every process with no grace, in which a writer would fill the disk, and says why.
    fn stop_filling(&mut self, report: &[u8]) -> io::Result<()> {
        sys::kill_all();
        Frame::Filling(report).encode(CONTROL_STREAM, &mut self.unsent);
        let deadline = Instant::now() + FAREWELL_TIMEOUT;
        while !self.unsent.is_empty()
            && let Some(left) = deadline.checked_duration_since(Instant::now())
        {
            sys::wait_for(&self.output, WRITABLE, left)?;
            self.send()?;
        }
        // A host that wrote to a link that had gone would report that, and not the reason.
        while let Some(left) = deadline.checked_duration_since(Instant::now()) {
            let is_readable = sys::wait_for(&self.input, READABLE, left)?;
            if is_readable && self.input.read(&mut self.scratch)? == 0 {
                break;
            }
        }
        Ok(())
    }

    /// Lists the descriptors to wait for, each with its event.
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
            if has_room && let Some(source) = stream.readable() {
                all.push((Event::Read(id), PollFd::new(source, READABLE)));
            }
            if let Some(sink) = stream.writable() {
                all.push((Event::Write(id), PollFd::new(sink, WRITABLE)));
            }
        }
        // Past the limit, connections wait in the kernel's queue.
        if has_room && self.streams.len() < self.max_streams {
            for (&id, listener) in &self.listeners {
                all.push((Event::Accept(id), PollFd::new(listener, READABLE)));
            }
        }
        all
    }

    /// Handles what the host has sent, and returns whether the link is still open.
    fn receive(&mut self) -> io::Result<bool> {
        let count = match self.input.read(&mut self.scratch) {
            Err(error) if would_block(&error) => return Ok(true),
            read => read?,
        };
        let mut received = std::mem::take(&mut self.received);
        received.extend_from_slice(&self.scratch[..count]);
        let mut rest = &received[..];
        while let Some((id, frame)) = Frame::decode(&mut rest)? {
            self.handle(id, frame)?;
        }
        received.drain(..received.len() - rest.len());
        self.received = received;
        Ok(count > 0)
    }

    fn handle(&mut self, id: u32, frame: Frame) -> io::Result<()> {
        match frame {
            Frame::Spawn(spawn) => self.open(id, |init| init.spawn(id, spawn)),
            Frame::Listen(port) => self.open(id, |init| init.listen(id, port)),
            Frame::Dial(port) => self.open(id, |init| init.dial(id, port)),
            Frame::Guard(disks) => self.disks.guard(disks)?,
            Frame::Park => self.park(id),
            // This is a heartbeat, which is answered with the same.
            Frame::Eof if id == CONTROL_STREAM => frame.encode(id, &mut self.unsent),
            Frame::Data(_) => {
                self.pace.on_host_data();
                self.pass_to_stream(id, frame);
            }
            Frame::Close(_) => {
                self.resume_process_of(id);
                if self.streams.contains_key(&id) {
                    self.pass_to_stream(id, frame);
                } else {
                    self.listeners.remove(&id);
                }
            }
            _ => self.pass_to_stream(id, frame),
        }
        Ok(())
    }

    /// Carries out a request that opens stream `id`, and answers it with its value or its error.
    fn open(&mut self, id: u32, request: impl FnOnce(&mut Self) -> io::Result<u32>) {
        match request(self) {
            Ok(value) => Frame::Ready(value).encode(id, &mut self.unsent),
            Err(error) => Frame::Close(error.to_string().as_bytes()).encode(id, &mut self.unsent),
        }
    }

    fn pass_to_stream(&mut self, id: u32, frame: Frame) {
        if let Some(stream) = self.streams.get_mut(&id) {
            stream.receive(frame, &mut self.unsent);
        }
    }

    /// Lets the process on stream `id` go on. If it stayed stopped, it would never see its input
    /// end, and would keep its locks.
    fn resume_process_of(&self, id: u32) {
        for (pid, stream) in &self.stream_of_pid {
            if *stream == id {
                sys::resume(*pid);
            }
        }
    }

    /// Starts a process whose stdio is stream `id`, and returns its pid.
    fn spawn(&mut self, id: u32, spawn: &[u8]) -> io::Result<u32> {
        let spawn = Spawn::decode(spawn)?;
        let process = match &self.score {
            Some(score) => score.raised_for(|| process::start(&spawn))?,
            None => process::start(&spawn)?,
        };
        self.stream_of_pid.insert(process.pid, id);
        let stdio = Stream::new(id, process.stdout, process.stdin)?;
        self.streams.insert(id, stdio);

        let stderr_id = stderr_of(id);
        if process.stderr.is_none() {
            Frame::Eof.encode(stderr_id, &mut self.unsent);
        }
        let stderr = Stream::new(stderr_id, process.stderr, None)?;
        self.streams.insert(stderr_id, stderr);
        Ok(process.pid)
    }

    /// Forgets all but the process on stream `id`, for another host to take over.
    fn park(&mut self, id: u32) {
        self.listeners.clear();
        self.streams
            .retain(|other, _| [id, stderr_of(id)].contains(other));
        self.streams.values_mut().for_each(Stream::park);
        self.stream_of_pid.retain(|_, stream| *stream == id);
        Frame::Park.encode(id, &mut self.unsent);
    }

    /// Listens at a loopback port, and returns its number.
    fn listen(&mut self, id: u32, port: u32) -> io::Result<u32> {
        let port = u16::try_from(port).map_err(io::Error::other)?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
        listener.set_nonblocking(true)?;
        let port = listener.local_addr()?.port();
        self.listeners.insert(id, listener);
        Ok(port.into())
    }

    /// Joins stream `id` to a new connection to a loopback port.
    fn dial(&mut self, id: u32, port: u32) -> io::Result<u32> {
        let port = u16::try_from(port).map_err(io::Error::other)?;
        let connect = |address: SocketAddr| TcpStream::connect_timeout(&address, DIAL_TIMEOUT);
        // A server told to listen on `localhost` may have chosen either address.
        let socket = connect((Ipv4Addr::LOCALHOST, port).into())
            .or_else(|error| connect((Ipv6Addr::LOCALHOST, port).into()).map_err(|_| error))?;
        self.streams.insert(id, Stream::over_socket(id, socket)?);
        Ok(0)
    }

    /// Takes a listener's next connection, and opens a stream for it.
    fn accept(&mut self, listener: u32) {
        let Some(Ok((socket, _))) = self.listeners.get(&listener).map(TcpListener::accept) else {
            return;
        };
        // The streams that the guest opens have even ids.
        self.last_accepted = self.last_accepted.wrapping_add(2);
        let id = self.last_accepted;
        if let Ok(stream) = Stream::over_socket(id, socket) {
            self.streams.insert(id, stream);
            Frame::Accepted(listener).encode(id, &mut self.unsent);
        }
    }

    /// Writes as much of the unsent frames as the link takes.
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

    /// Asks every process to end, and waits for up to `grace`. The kernel kills whatever is left
    /// when pid 1 exits.
    fn end_processes(&mut self, grace: Duration) -> io::Result<()> {
        self.streams.clear();
        sys::terminate_all();
        let deadline = Instant::now() + grace;
        while self.reap()
            && let Some(left) = deadline.checked_duration_since(Instant::now())
        {
            sys::wait_for(&self.signals, READABLE, left)?;
        }
        Ok(())
    }
}
