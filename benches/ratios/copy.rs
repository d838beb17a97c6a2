//! A private copy, against `cp -a` and `git status`.

use std::path::{Path, PathBuf};

use serde_json::json;

use crate::pipe::Pipe;
use crate::support::{Host, Run, write};
use crate::{millis, report, side_by_side};

const LARGE: usize = 50_000;

/// Files of about 2 kB, fifty to a folder, with the history packed as a clone has it.
pub fn repository(host: &Host, files: usize) -> PathBuf {
    let folder = host.folder(&format!("files-{files}"));
    let mut random = fastrand::Rng::with_seed(1);
    for number in 0..files {
        let lines = (0..random.usize(10..90))
            .map(|line| format!("let value_{line} = compute({});", random.u64(..)));
        let text = lines.collect::<Vec<_>>().join("\n");
        write(
            folder.join(format!("src/{}/{}/{number}.rs", number / 1000, number / 50)),
            text,
        );
    }
    write(folder.join(".gitignore"), "*.log\n/target\n");
    for command in [
        &["init"][..],
        &["add", "."],
        &["-c", "gc.auto=0", "commit", "-qm", "first"],
        &["gc"],
    ] {
        host.git(&folder, command);
    }
    folder
}

pub fn run() {
    let host = Host::with_agent(&json!({}));
    let empty = repository(&host, 0);
    let [large, small] = [LARGE, 5_000].map(|files| measure(&host, &empty, files));
    for (index, name) in ["The first copy", "A turn's sync"].into_iter().enumerate() {
        let each = [large[index] / 50.0, small[index] / 5.0];
        report(
            &format!("{name}, for each file: 50,000 against 5,000"),
            "µs",
            each,
        );
    }
    let [many, few] = [50_000, 5_000].map(|hunks| merging(&host, hunks));
    let times = side_by_side(9, || [many(), few()]);
    report(
        "The CPU of a merge: 50,000 hunks against 5,000",
        "ms",
        times,
    );
}

fn measure(host: &Host, empty: &Path, files: usize) -> [f64; 2] {
    let folder = repository(host, files);
    let open = |folder: &Path| Pipe::open(&mut host.runner(["up", "mine", "--no-ask"]), folder);
    let settle = || drop(host.program("sync").run());
    let first_open = |folder: &Path| {
        let mut pipe = None;
        settle();
        let time = millis(|| pipe = Some(open(folder)));
        drop(pipe);
        // The history goes too, so that each round keeps every content anew.
        host.run(&["prune", "--work"]).ok();
        time
    };
    let [opened, started, copied] = side_by_side(5, || {
        let opened = first_open(&folder);
        let started = first_open(empty);
        let target = host.root.join("cp");
        settle();
        let copied = millis(|| {
            drop(
                host.program("cp")
                    .arg("-a")
                    .args([&folder, &target])
                    .run()
                    .ok(),
            )
        });
        std::fs::remove_dir_all(target).unwrap();
        [opened, started, copied]
    });
    let count = format!("{},000 files", files / 1000);
    report(
        &format!("The first copy, {count}"),
        "ms",
        [opened - started, copied],
    );

    let mut pipe = open(&folder);
    let [synced, status] = side_by_side(9, || {
        write(folder.join("src/edited.rs"), fastrand::u64(..).to_string());
        let [synced, _] = pipe.timed_turn("");
        [synced, millis(|| drop(host.git(&folder, &["status"])))]
    });
    report(&format!("A turn's sync, {count}"), "ms", [synced, status]);

    pipe.turn("sh('for file in src/0/0/*; do echo more >> $file; done')");
    drop(pipe);
    let diff = || {
        host.runner(["diff", "mine"])
            .current_dir(&folder)
            .run()
            .ok()
    };
    let times = side_by_side(9, || {
        let status = millis(|| drop(host.git(&folder, &["status"])));
        [millis(|| drop(diff())), status]
    });
    report(&format!("`diff` of 50 changes, {count}"), "ms", times);
    [opened - started, synced]
}

/// Returns what measures the CPU of a `diff` in which both sides have this many hunks in one file.
fn merging(host: &Host, hunks: usize) -> impl Fn() -> f64 {
    let folder = host.folder(&format!("hunks-{hunks}"));
    let text = |word: &str| -> String {
        let lines = |number| format!("left {number}\n-\n{word} {number}\n-\n");
        (0..hunks).map(lines).collect()
    };
    write(folder.join("text"), text("right"));
    let mut edit = host.runner(["run", "mine", "sh('sed -i s/left/agent/ text')"]);
    edit.current_dir(&folder).run().ok();
    write(folder.join("text"), text("person"));
    move || {
        let script = r#"TIMEFORMAT='%3U %3S'; time "$0" diff mine --stat"#;
        let mut timed = host.program("bash");
        let ran = timed
            .args(["-c", script])
            .arg(&host.binary)
            .current_dir(&folder)
            .run();
        assert!(
            ran.stdout.contains("merged with your edits"),
            "{}",
            ran.stdout
        );
        let seconds = ran
            .stderr
            .split_whitespace()
            .map(|word| word.parse::<f64>().unwrap());
        seconds.sum::<f64>() * 1000.0
    }
}
