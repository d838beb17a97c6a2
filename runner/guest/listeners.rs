//! Finds the TCP ports at which programs listen.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, thread};

/// The kernel's tables of TCP sockets, for the calling thread's network namespace.
const TABLES: [&str; 2] = ["/proc/thread-self/net/tcp", "/proc/thread-self/net/tcp6"];
/// Its counts of sockets, for the same.
const COUNTS: [&str; 2] = [
    "/proc/thread-self/net/sockstat",
    "/proc/thread-self/net/sockstat6",
];
/// A table's code for a socket that listens.
const LISTENING: &str = "0A";
/// The tables are read at least this often. One socket may close as another opens, which the counts
/// do not show.
const STALE_AFTER: Duration = Duration::from_secs(5);

/// The ports of one network namespace.
///
/// To read a table takes the kernel through the sockets of the whole computer, so that is done only
/// when their count here has changed.
#[derive(Default)]
pub struct Listeners {
    /// The inode of each port's socket.
    ports: BTreeMap<u16, String>,
    counts: Vec<String>,
    read_at: Option<Instant>,
}

impl Listeners {
    /// Returns the ports at which programs listen.
    pub fn scan(&mut self) -> BTreeSet<u16> {
        let counts = sockets_in_use();
        let is_stale = self.read_at.is_none_or(|then| then.elapsed() > STALE_AFTER);
        if is_stale || counts != self.counts {
            self.ports = parse(&read_all(&TABLES));
            self.counts = counts;
            self.read_at = Some(Instant::now());
        }
        self.ports.keys().copied().collect()
    }
}

fn read(path: impl AsRef<Path>) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into()
}

fn read_all(paths: &[&str]) -> String {
    paths.iter().map(read).collect()
}

/// Returns the number in each line such as `TCP: inuse 4`.
fn sockets_in_use() -> Vec<String> {
    read_all(&COUNTS)
        .lines()
        .filter(|line| line.starts_with("TCP"))
        .filter_map(|line| line.split(' ').nth(2))
        .map(str::to_owned)
        .collect()
}

/// Returns the port and the inode of each socket in the table that listens.
fn parse(table: &str) -> BTreeMap<u16, String> {
    let listener = |line: &str| {
        let fields: Vec<_> = line.split_whitespace().collect();
        let [_, address, _, LISTENING, _, _, _, _, _, inode, ..] = fields[..] else {
            return None;
        };
        let port = u16::from_str_radix(address.rsplit(':').next()?, 16).ok()?;
        Some((port, inode.to_owned()))
    };
    table.lines().filter_map(listener).collect()
}

/// `guest listeners`: prints a line of the ports whenever they change. It leaves out those of the
/// programs in the folders `agents_own`, since an agent's own server takes orders from anyone.
///
/// A port is reported at its second scan, since a test's server is often gone by then.
pub fn report(interval: Duration, agents_own: &[&str]) -> io::Result<()> {
    let mut listeners = Listeners::default();
    let mut last_seen = BTreeSet::new();
    let mut reported = BTreeSet::new();
    loop {
        let seen = listeners.scan();
        let steady: BTreeSet<_> = seen.intersection(&last_seen).copied().collect();
        if steady != reported {
            let own = sockets_of(agents_own);
            let others = steady
                .iter()
                .filter(|port| !own.contains(&listeners.ports[port]));
            let others: Vec<_> = others.map(u16::to_string).collect();
            writeln!(io::stdout(), "{}", others.join(" "))?;
            reported = steady;
        }
        last_seen = seen;
        thread::sleep(interval);
    }
}

/// Lists the inodes of the sockets that processes hold whose program or script is in `folders`.
fn sockets_of(folders: &[&str]) -> BTreeSet<String> {
    entries_of(Path::new("/proc"))
        .iter()
        .filter(|process| runs_from(process, folders))
        .flat_map(|process| entries_of(&process.join("fd")))
        .filter_map(|descriptor| socket_inode(&descriptor))
        .collect()
}

/// Returns whether the process with this folder in `/proc` has its program or script in `folders`.
fn runs_from(process: &Path, folders: &[&str]) -> bool {
    let command_line = read(process.join("cmdline"));
    let operands = command_line
        .split('\0')
        .filter(|word| !word.starts_with('-'));
    // The first two are the program and, if that is an interpreter, its script.
    let mut paths: Vec<_> = operands.take(2).map(PathBuf::from).collect();
    if let Ok(program) = process.join("exe").read_link() {
        paths.push(program);
    }
    paths
        .iter()
        .any(|path| folders.iter().any(|folder| path.starts_with(folder)))
}

fn entries_of(folder: &Path) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(folder) else {
        return Vec::new();
    };
    entries.flatten().map(|entry| entry.path()).collect()
}

/// Returns the inode of the socket that a link in `/proc/PID/fd` stands for, if it is one.
fn socket_inode(descriptor: &Path) -> Option<String> {
    let target = descriptor.read_link().ok()?;
    let inode = target
        .to_str()?
        .strip_prefix("socket:[")?
        .strip_suffix(']')?;
    Some(inode.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_is_listed_while_a_socket_listens_at_it() {
        let socket = std::net::TcpListener::bind("127.0.0.1:0").expect("loopback is there");
        let address = socket.local_addr().expect("it is bound");
        let client = std::net::TcpStream::connect(address).expect("it listens");
        let seen = Listeners::default().scan();
        assert!(seen.contains(&address.port()));
        assert!(!seen.contains(&client.local_addr().expect("it is bound").port()));
    }
}
