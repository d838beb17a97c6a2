//! A live folder's mirror, against `git status`.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::json;

use crate::copy::repository;
use crate::pipe::Pipe;
use crate::support::{Host, Run, read};
use crate::{millis, report, side_by_side};

const LARGE: usize = 50_000;
const SMALL: usize = 500;
const ROUNDS: usize = 21;
/// Both repositories have this file.
const EDITED: &str = "src/0/3/150.rs";
/// Whatever the last step has set off has ended after this long.
const PAUSE: Duration = Duration::from_millis(400);
const IDLE: Duration = Duration::from_secs(20);

/// An open session in a live folder, whose volume the engine has on this disk.
struct Mirrored {
    pipe: Pipe,
    folder: PathBuf,
    volume: PathBuf,
}

pub fn run() {
    let host = Host::with_agent(&json!({}));
    let [empty, small, large] = [0, SMALL, LARGE].map(|files| repository(&host, files));
    for folder in [&empty, &small, &large] {
        host.runner(["trust"]).arg(folder).run().ok();
    }
    let git_status = || millis(|| drop(host.git(&large, &["status"])));
    let mut mirrors = [&large, &small].map(|folder| Mirrored::open(&host, folder));

    let mut in_copy = open(&host, &large, &["--workspace", "copy"]);
    in_copy.turn("0");
    for (pipe, place) in [
        (&mut mirrors[0].pipe, "live folder"),
        (&mut in_copy, "copy"),
    ] {
        let times = side_by_side(ROUNDS, || {
            let status = git_status();
            // `git status` may rewrite the index, which is no part of an idle turn.
            pipe.turn("0");
            std::thread::sleep(PAUSE);
            [millis(|| drop(pipe.turn("0"))), status]
        });
        let measure = format!("An idle turn in a {place}, 50,000 files");
        report(&measure, "ms", times);
    }
    drop(in_copy);

    for (way, is_out) in [("in", false), ("out", true)] {
        let [of_large, of_small, status] = side_by_side(ROUNDS, || {
            let [large, small] = mirrors.each_ref().map(|mirror| mirror.time_edit(is_out));
            [large, small, git_status()]
        });
        let measure = format!("One edit's way {way}, 50,000 files");
        report(&measure, "ms", [of_large, status]);
        let measure = "The same, against 500 files";
        report(measure, "ms", [of_large, of_small]);
    }
    idle_cpu(&host);
    drop(mirrors);

    let launch = |folder: &Path| {
        let mut pipe = None;
        let time = millis(|| pipe = Some(open(&host, folder, &[])));
        // The rest of a large folder follows the launch, and must not slow the next one.
        pipe.unwrap().turn("0");
        time
    };
    let times = side_by_side(ROUNDS, || [launch(&large), launch(&empty)]);
    let measure = "A second launch, 50,000 files against none";
    report(measure, "ms", times);
}

fn open(host: &Host, folder: &Path, flags: &[&str]) -> Pipe {
    Pipe::open(host.runner(["up", "mine", "--no-ask"]).args(flags), folder)
}

impl Mirrored {
    fn open(host: &Host, folder: &Path) -> Self {
        let earlier = host.volumes();
        let mut pipe = open(host, folder, &[]);
        pipe.turn("0");
        let mut volumes = host.volumes().into_iter();
        let name = volumes.find(|name| name.contains("-live-") && !earlier.contains(name));
        let inspect = ["volume", "inspect", "-f", "{{.Mountpoint}}", &name.unwrap()];
        Self {
            pipe,
            folder: folder.to_owned(),
            volume: host.docker(&inspect).ok().trim().into(),
        }
    }

    /// Returns the milliseconds from a write on one side until the other has it.
    fn time_edit(&self, is_out: bool) -> f64 {
        let mut sides = [&self.folder, &self.volume].map(|side| side.join(EDITED));
        sides.rotate_left(is_out.into());
        let [from, to] = sides;
        let text = fastrand::u64(..).to_string();
        std::thread::sleep(PAUSE);
        millis(|| {
            std::fs::write(from, &text).unwrap();
            while read(&to) != text {
                std::thread::sleep(Duration::from_micros(500));
            }
        })
    }
}

/// Reports the CPU time of the runners and their machines while nothing happens.
fn idle_cpu(host: &Host) {
    let is_ours = |process: &Path| {
        let program = std::fs::read_link(process.join("exe")).unwrap_or_default();
        program == host.binary || program.ends_with("acp-runner/guest")
    };
    let used = || {
        let processes = Path::new("/proc").read_dir().unwrap().flatten();
        let ours = processes
            .map(|entry| entry.path())
            .filter(|path| is_ours(path));
        let threads = ours.flat_map(|process| process.join("task").read_dir().unwrap().flatten());
        let nanoseconds = |thread: std::fs::DirEntry| {
            let statistics = std::fs::read_to_string(thread.path().join("schedstat")).ok()?;
            let time: f64 = statistics.split(' ').next()?.parse().ok()?;
            Some((thread.file_name(), time))
        };
        threads.filter_map(nanoseconds).collect::<HashMap<_, _>>()
    };
    std::thread::sleep(PAUSE);
    let before = used();
    std::thread::sleep(IDLE);
    let after = used().into_iter();
    let spent = after.map(|(thread, time)| time - before.get(&thread).unwrap_or(&0.0));
    let times = [spent.sum::<f64>() / 1e6, IDLE.as_secs_f64() * 1000.0];
    let measure = "The CPU of two idle mirrors, against the time that passes";
    report(measure, "ms", times);
}
