//! The system calls that the standard library lacks. The constants are those of Linux on x86-64
//! and arm64 alike.

use std::ffi::{CString, c_char, c_int, c_long, c_short, c_ulong, c_void};
use std::fs::{File, OpenOptions};
use std::io::{self, PipeReader};
use std::net::{SocketAddrV4, TcpStream};
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};
use std::time::Duration;

pub const READABLE: c_short = 0x1;
pub const WRITABLE: c_short = 0x4;

const O_NONBLOCK: c_int = 0o4000;
const O_NOCTTY: c_int = 0o400;
const O_CLOEXEC: c_int = 0o2_000_000;
const SIGKILL: c_int = 9;
const SIGTERM: c_int = 15;
const SIGCHLD: c_int = 17;
const SIGCONT: c_int = 18;
const SIGIO: c_int = 29;
const F_SETLEASE: c_int = 1024;
const F_RDLCK: c_int = 0;
const AT_FDCWD: c_long = -100;
/// The call's number, in which x86-64 and arm64 differ.
const SYS_RENAMEAT2: c_long = if cfg!(target_arch = "x86_64") {
    316
} else {
    276
};
const F_GETFL: c_int = 3;
const F_SETFL: c_int = 4;
const WNOHANG: c_int = 1;
const SHUT_WR: c_int = 1;
const SHUT_RDWR: c_int = 2;
const RLIMIT_NOFILE: c_int = 7;
const PR_SET_DUMPABLE: c_int = 4;
const PR_SET_SECCOMP: c_int = 22;
const SECCOMP_MODE_FILTER: c_ulong = 2;
const TIOCSCTTY: c_ulong = 0x540E;
const TIOCSWINSZ: c_ulong = 0x5414;
const TIOCGPTN: c_ulong = 0x8004_5430;
const TIOCSPTLCK: c_ulong = 0x4004_5431;

/// A descriptor and the events to wait for, as `struct pollfd`.
#[repr(C)]
pub struct PollFd {
    fd: RawFd,
    events: c_short,
    revents: c_short,
}

unsafe extern "C" {
    fn poll(fds: *mut PollFd, count: c_ulong, timeout: c_int) -> c_int;
    fn waitpid(pid: c_int, status: *mut c_int, options: c_int) -> c_int;
    fn write(fd: RawFd, buffer: *const c_void, count: usize) -> isize;
    fn signal(number: c_int, handler: extern "C" fn(c_int)) -> usize;
    fn fcntl(fd: RawFd, command: c_int, ...) -> c_int;
    fn ioctl(fd: RawFd, request: c_ulong, ...) -> c_int;
    fn prctl(option: c_int, ...) -> c_int;
    safe fn getrlimit(resource: c_int, soft_and_hard: &mut [usize; 2]) -> c_int;
    safe fn setrlimit(resource: c_int, soft_and_hard: &[usize; 2]) -> c_int;
    fn statvfs(path: *const c_char, fields: &mut [u64; 16]) -> c_int;
    fn statfs(path: *const c_char, fields: &mut [u64; 16]) -> c_int;
    fn syscall(number: c_long, ...) -> c_long;
    fn inotify_add_watch(fd: RawFd, path: *const c_char, mask: u32) -> c_int;
    fn setgroups(count: usize, groups: *const u32) -> c_int;
    fn getsockopt(
        fd: RawFd,
        level: c_int,
        name: c_int,
        out: &mut [u8; 16],
        size: &mut u32,
    ) -> c_int;
    safe fn unshare(kinds: c_int) -> c_int;
    safe fn setns(fd: RawFd, kind: c_int) -> c_int;
    safe fn setuid(uid: u32) -> c_int;
    safe fn seteuid(uid: u32) -> c_int;
    safe fn setgid(gid: u32) -> c_int;
    safe fn capget(header: &mut [u32; 2], sets: &mut [u32; 6]) -> c_int;
    safe fn capset(header: &mut [u32; 2], sets: &[u32; 6]) -> c_int;
    safe fn inotify_init1(flags: c_int) -> c_int;
    safe fn __errno_location() -> *mut c_int;
    safe fn kill(pid: c_int, signal: c_int) -> c_int;
    safe fn shutdown(fd: RawFd, how: c_int) -> c_int;
    safe fn setsid() -> c_int;
    safe fn getsid(pid: c_int) -> c_int;
}

/// Turns a system call's negative result into the error in `errno`.
fn check(result: c_int) -> io::Result<c_int> {
    if result < 0 {
        Err(io::Error::last_os_error())
    } else {
        Ok(result)
    }
}

impl PollFd {
    pub fn new(fd: &impl AsRawFd, events: c_short) -> Self {
        Self {
            fd: fd.as_raw_fd(),
            events,
            revents: 0,
        }
    }

    pub fn is_ready(&self) -> bool {
        self.revents != 0
    }
}

/// Waits until one of `fds` is ready, the time is up, or a signal arrives.
pub fn wait(fds: &mut [PollFd], timeout: Option<Duration>) -> io::Result<()> {
    const FOR_EVER: c_int = -1;
    let millis = match timeout {
        Some(timeout) => timeout.as_millis().try_into().unwrap_or(c_int::MAX),
        None => FOR_EVER,
    };
    // SAFETY: the pointer and the count describe one live slice.
    match check(unsafe { poll(fds.as_mut_ptr(), fds.len() as c_ulong, millis) }) {
        Err(error) if error.kind() != io::ErrorKind::Interrupted => Err(error),
        _ => Ok(()),
    }
}

/// Waits as [`wait`] does for one descriptor, and returns whether it is ready.
pub fn wait_for(fd: &impl AsRawFd, events: c_short, timeout: Duration) -> io::Result<bool> {
    let mut fds = [PollFd::new(fd, events)];
    wait(&mut fds, Some(timeout))?;
    Ok(fds[0].is_ready())
}

fn c_path(path: &Path) -> io::Result<CString> {
    Ok(CString::new(path.as_os_str().as_bytes())?)
}

pub fn set_nonblocking(fd: &impl AsRawFd) -> io::Result<()> {
    // SAFETY: both commands take integers only.
    unsafe {
        let flags = check(fcntl(fd.as_raw_fd(), F_GETFL))?;
        check(fcntl(fd.as_raw_fd(), F_SETFL, flags | O_NONBLOCK)).map(drop)
    }
}

/// The flags of `renameat2`.
#[derive(Clone, Copy)]
pub enum Rename {
    NoReplace = 1,
    Exchange = 2,
}

/// Renames a file in this way. Returns false, and does nothing, if the file system cannot.
pub fn rename(from: &Path, to: &Path, how: Rename) -> io::Result<bool> {
    let from = c_path(from)?;
    let to = c_path(to)?;
    let flags = how as c_long;
    // SAFETY: both strings end in a zero, and outlive the call.
    let result = unsafe {
        syscall(
            SYS_RENAMEAT2,
            AT_FDCWD,
            from.as_ptr(),
            AT_FDCWD,
            to.as_ptr(),
            flags,
        )
    };
    if result == 0 {
        return Ok(true);
    }
    let error = io::Error::last_os_error();
    match error.kind() {
        io::ErrorKind::InvalidInput | io::ErrorKind::Unsupported => Ok(false),
        _ => Err(error),
    }
}

/// Returns whether the kernel refuses a lease on the file, as it does while any process has it open
/// for writing.
pub fn may_be_open_for_writing(path: &Path) -> bool {
    if !path
        .symlink_metadata()
        .is_ok_and(|metadata| metadata.is_file())
    {
        return false;
    }
    let Ok(file) = open_without_blocking(path) else {
        return false;
    };
    // SAFETY: the command takes an integer only. The lease ends as the file closes.
    let leased = check(unsafe { fcntl(file.as_raw_fd(), F_SETLEASE, F_RDLCK) });
    leased.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
}

/// Opens a file for reading. A plain open of a named pipe would wait for a writer.
pub fn open_without_blocking(path: &Path) -> io::Result<File> {
    OpenOptions::new()
        .read(true)
        .custom_flags(O_NONBLOCK)
        .open(path)
}

/// Returns whether the file is on NFS or SMB, which refuse every lease.
pub fn is_on_network_disk(path: &Path) -> bool {
    const NFS: u64 = 0x6969;
    const CIFS: u64 = 0xFF53_4D42;
    const SMB2: u64 = 0xFE53_4D42;
    let Ok(path) = c_path(path) else {
        return false;
    };
    let mut fields = [0; 16];
    // SAFETY: the string ends in a zero, and the array is larger than `struct statfs`.
    let result = unsafe { statfs(path.as_ptr(), &mut fields) };
    let [kind, ..] = fields;
    result == 0 && [NFS, CIFS, SMB2].contains(&kind)
}

/// Opens an inotify descriptor that does not block.
pub fn open_inotify() -> io::Result<File> {
    let descriptor = check(inotify_init1(O_NONBLOCK | O_CLOEXEC))?;
    // SAFETY: the descriptor is new, and nothing else owns it.
    Ok(unsafe { File::from_raw_fd(descriptor) })
}

/// Adds an inotify watch, and returns its number.
pub fn add_watch(inotify: &File, path: &Path, mask: u32) -> io::Result<i32> {
    let path = c_path(path)?;
    // SAFETY: the string ends in a zero, and outlives the call.
    check(unsafe { inotify_add_watch(inotify.as_raw_fd(), path.as_ptr(), mask) })
}

/// Ignores the signal that stops a machine, and the one that says that a lease is wanted.
pub fn ignore_interruptions() {
    extern "C" fn ignore(_: c_int) {}
    for number in [SIGTERM, SIGIO] {
        // SAFETY: the handler does nothing.
        unsafe { signal(number, ignore) };
    }
}

/// Lets a process that was stopped go on.
pub fn resume(pid: u32) {
    kill(pid.cast_signed(), SIGCONT);
}

/// Tells a socket's peer that no more data follows. Other kinds of file ignore it.
pub fn half_close(fd: &impl AsRawFd) {
    shutdown(fd.as_raw_fd(), SHUT_WR);
}

/// Ends a socket's connection in both directions, and so wakes whoever waits on it.
pub fn hang_up(fd: &impl AsRawFd) {
    shutdown(fd.as_raw_fd(), SHUT_RDWR);
}

/// Stops processes of the same user from tracing this one or opening its descriptors.
pub fn forbid_tracing() -> io::Result<()> {
    // SAFETY: this option takes an integer only.
    check(unsafe { prctl(PR_SET_DUMPABLE, 0 as c_ulong) }).map(drop)
}

/// Raises the limit on open files towards `wanted`, and returns the limit that then holds.
pub fn raise_file_limit(wanted: usize) -> io::Result<usize> {
    let mut limits = [0; 2];
    check(getrlimit(RLIMIT_NOFILE, &mut limits))?;
    let [soft, hard] = limits;
    let raised = wanted.clamp(soft, hard);
    if setrlimit(RLIMIT_NOFILE, &[raised, hard]) == 0 {
        Ok(raised)
    } else {
        Ok(soft)
    }
}

static SIGNAL_PIPE: AtomicI32 = AtomicI32::new(-1);
static TERMINATED: AtomicBool = AtomicBool::new(false);

extern "C" fn on_signal(number: c_int) {
    if number == SIGTERM {
        TERMINATED.store(true, Ordering::Relaxed);
    }
    // SAFETY: `write` may be called in a handler, and errno is put back for the interrupted code.
    unsafe {
        let errno = *__errno_location();
        write(
            SIGNAL_PIPE.load(Ordering::Relaxed),
            [0u8].as_ptr().cast(),
            1,
        );
        *__errno_location() = errno;
    }
}

/// Returns a pipe that becomes readable when a child ends or the engine asks the machine to stop.
pub fn watch_signals() -> io::Result<PipeReader> {
    let (reader, writer) = io::pipe()?;
    set_nonblocking(&reader)?;
    set_nonblocking(&writer)?;
    SIGNAL_PIPE.store(writer.into_raw_fd(), Ordering::Relaxed);
    for number in [SIGCHLD, SIGTERM] {
        // SAFETY: the handler touches atomics and calls `write`, nothing else.
        unsafe { signal(number, on_signal) };
    }
    Ok(reader)
}

/// Returns whether SIGTERM has arrived since [`watch_signals`].
pub fn was_told_to_stop() -> bool {
    TERMINATED.load(Ordering::Relaxed)
}

/// Asks every other process of the machine to end, those that are stopped too. Only pid 1 does so.
pub fn terminate_all() {
    // Outside a machine of its own, -1 would mean every process of the user.
    if std::process::id() == 1 {
        kill(-1, SIGTERM);
        kill(-1, SIGCONT);
    }
}

/// Kills every other process of the machine. Only pid 1 does so.
pub fn kill_all() {
    if std::process::id() == 1 {
        kill(-1, SIGKILL);
    }
}

/// A file system's size, and what is free for an ordinary user.
pub struct Space {
    pub size: u64,
    pub free: u64,
    pub inodes: u64,
    pub free_inodes: u64,
}

/// Measures the file system that has `path`.
pub fn space(path: &Path) -> io::Result<Space> {
    let path = c_path(path)?;
    let mut fields = [0; 16];
    // SAFETY: the string ends in a zero, and the array is larger than `struct statvfs`.
    check(unsafe { statvfs(path.as_ptr(), &mut fields) })?;
    let [_, block, blocks, _, free_blocks, inodes, _, free_inodes, ..] = fields;
    Ok(Space {
        size: block.saturating_mul(blocks),
        free: block.saturating_mul(free_blocks),
        inodes,
        free_inodes,
    })
}

/// One step of a seccomp filter: its code, how many steps to skip if a test holds and if it does
/// not, and its operand.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Instruction(pub u16, pub u8, pub u8, pub u32);

#[repr(C)]
struct Filter(u16, *const Instruction);

/// Puts this process, and all that it starts from now on, under a seccomp filter.
pub fn add_filter(steps: &[Instruction]) -> io::Result<()> {
    let count = u16::try_from(steps.len()).map_err(|_| io::ErrorKind::InvalidInput)?;
    let filter = Filter(count, steps.as_ptr());
    // SAFETY: the filter describes `steps`, and the kernel copies both.
    check(unsafe { prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &raw const filter) }).map(drop)
}

/// Starts the command under a seccomp filter, and with `new_user` in a new user namespace.
pub fn confine(command: &mut Command, new_user: bool, steps: Vec<Instruction>) {
    // SAFETY: both calls may be made between fork and exec.
    unsafe {
        command.pre_exec(move || {
            if new_user {
                leave_namespace(Namespace::User)?;
            }
            // An emulator has no seccomp. The engine's own rules then stand alone.
            let _ = add_filter(&steps);
            Ok(())
        });
    }
}

/// The kinds of namespace, as their `CLONE_NEW…` flags.
#[derive(Clone, Copy)]
pub enum Namespace {
    Mount = 0x0002_0000,
    User = 0x1000_0000,
    Network = 0x4000_0000,
}

/// Moves the calling thread into a new namespace of this kind.
pub fn leave_namespace(kind: Namespace) -> io::Result<()> {
    check(unshare(kind as c_int)).map(drop)
}

/// Moves the calling thread into the namespace that a file of `/proc/PID/ns` stands for.
pub fn enter_namespace(namespace: &File, kind: Namespace) -> io::Result<()> {
    check(setns(namespace.as_raw_fd(), kind as c_int)).map(drop)
}

fn check_long(result: c_long) -> io::Result<c_int> {
    check(result.try_into().unwrap_or(-1))
}

/// Makes a copy of the mount at `path` that is attached nowhere. With a user namespace, each
/// file's owner in it is the one that this namespace knows by the id on the disk.
pub fn clone_mount(path: &str, users: Option<&File>) -> io::Result<File> {
    const SYS_OPEN_TREE: c_long = 428;
    const SYS_MOUNT_SETATTR: c_long = 442;
    const CLONE: c_long = 1;
    const AT_EMPTY_PATH: c_long = 0x1000;
    const MOUNT_ATTR_IDMAP: u64 = 0x0010_0000;
    let path = CString::new(path)?;
    // SAFETY: the string ends in a zero, and nothing else owns the new descriptor.
    let tree = unsafe {
        let result = syscall(SYS_OPEN_TREE, AT_FDCWD, path.as_ptr(), CLONE);
        File::from_raw_fd(check_long(result)?)
    };
    if let Some(users) = users {
        let users_fd = u64::from(users.as_raw_fd().unsigned_abs());
        let change = [MOUNT_ATTR_IDMAP, 0, 0, users_fd];
        let at = c_long::from(tree.as_raw_fd());
        // SAFETY: the array has the layout of `struct mount_attr`, and its size goes with it.
        check_long(unsafe {
            syscall(
                SYS_MOUNT_SETATTR,
                at,
                c"".as_ptr(),
                AT_EMPTY_PATH,
                change.as_ptr(),
                size_of_val(&change),
            )
        })?;
    }
    Ok(tree)
}

/// Mounts at `target` what [`clone_mount`] has made.
pub fn attach_mount(tree: &File, target: &str) -> io::Result<()> {
    const SYS_MOVE_MOUNT: c_long = 429;
    const FROM_DESCRIPTOR: c_long = 4;
    let target = CString::new(target)?;
    let from = c_long::from(tree.as_raw_fd());
    // SAFETY: both strings end in a zero, and outlive the call.
    check_long(unsafe {
        syscall(
            SYS_MOVE_MOUNT,
            from,
            c"".as_ptr(),
            AT_FDCWD,
            target.as_ptr(),
            FROM_DESCRIPTOR,
        )
    })
    .map(drop)
}

/// Becomes this user for good.
pub fn become_user(uid: u32, gid: u32, groups: &[u32]) -> io::Result<()> {
    // SAFETY: the count and the pointer describe one live slice.
    check(unsafe { setgroups(groups.len(), groups.as_ptr()) })?;
    check(setgid(gid))?;
    check(setuid(uid)).map(drop)
}

/// Acts as this user, and keeps the capabilities that root would lose by that.
pub fn act_as(uid: u32) -> io::Result<()> {
    const VERSION_3: u32 = 0x2008_0522;
    let mut this_process = [VERSION_3, 0];
    let mut capabilities = [0; 6];
    check(capget(&mut this_process, &mut capabilities))?;
    check(seteuid(uid))?;
    check(capset(&mut this_process, &capabilities)).map(drop)
}

/// Returns where a connection was going before the firewall redirected it.
pub fn original_destination(socket: &TcpStream) -> io::Result<SocketAddrV4> {
    const SOL_IP: c_int = 0;
    const SO_ORIGINAL_DST: c_int = 80;
    let mut address = [0; 16];
    let mut length = 16;
    let descriptor = socket.as_raw_fd();
    // SAFETY: the array is as large as `struct sockaddr_in`, and `length` says so.
    check(unsafe {
        getsockopt(
            descriptor,
            SOL_IP,
            SO_ORIGINAL_DST,
            &mut address,
            &mut length,
        )
    })?;
    let [_, _, high, low, a, b, c, d, ..] = address;
    let port = u16::from_be_bytes([high, low]);
    Ok(SocketAddrV4::new([a, b, c, d].into(), port))
}

/// What [`reap`] has found.
pub enum Reaped {
    Child { pid: u32, status: u32 },
    StillRunning,
    NoChildren,
}

/// Collects one child that has ended, without waiting.
pub fn reap() -> Reaped {
    let mut status = 0;
    // SAFETY: `status` outlives the call.
    match unsafe { waitpid(-1, &raw mut status, WNOHANG) } {
        0 => Reaped::StillRunning,
        ..0 => Reaped::NoChildren,
        pid => Reaped::Child {
            pid: pid.cast_unsigned(),
            status: status.cast_unsigned(),
        },
    }
}

/// Opens a pseudo-terminal: the side that the guest keeps, then the process's.
pub fn open_terminal() -> io::Result<(File, File)> {
    let open = |path: &str| {
        OpenOptions::new()
            .read(true)
            .write(true)
            .custom_flags(O_NOCTTY)
            .open(path)
    };
    let near = open("/dev/ptmx")?;
    let unlock: c_int = 0;
    let mut number: c_int = 0;
    // SAFETY: each request takes a pointer to one integer, which outlives the call.
    unsafe {
        check(ioctl(near.as_raw_fd(), TIOCSPTLCK, &raw const unlock))?;
        check(ioctl(near.as_raw_fd(), TIOCGPTN, &raw mut number))?;
    }
    Ok((near, open(&format!("/dev/pts/{number}"))?))
}

/// Sets a terminal's size. The high half of `size` is its rows, and the low half its columns.
pub fn resize(terminal: &File, size: u32) {
    let [rows_high, rows_low, columns_high, columns_low] = size.to_be_bytes();
    let rows = u16::from_be_bytes([rows_high, rows_low]);
    let columns = u16::from_be_bytes([columns_high, columns_low]);
    let winsize = [rows, columns, 0, 0];
    // SAFETY: `struct winsize` is four 16-bit numbers.
    unsafe { ioctl(terminal.as_raw_fd(), TIOCSWINSZ, winsize.as_ptr()) };
}

/// Returns whether this process is the leader of its session.
pub fn leads_session() -> bool {
    getsid(0) == std::process::id().cast_signed()
}

/// Starts the command in a session of its own, controlled by its stdin if that is a terminal.
pub fn in_new_session(command: &mut Command, terminal: bool) {
    // SAFETY: both calls may be made between fork and exec.
    unsafe {
        command.pre_exec(move || {
            check(setsid())?;
            if terminal {
                check(ioctl(0, TIOCSCTTY, 0 as c_ulong))?;
            }
            Ok(())
        });
    }
}
