//! Each fault ends in a clear error or a recovery, with no container left and the work whole.

use std::path::Path;
use std::process::Command;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;

use crate::support::{
    Editor, Host, OwnEngine, Run, Tap, assert_holds, read, serve_text, wait_until, write,
};

#[test]
#[ignore = "heavy: kills many starts"]
fn sigkill_at_any_moment_of_a_start_leaves_the_seeds_and_the_copy_whole() {
    let host = Host::with_agent(&json!({ "machine": { "seed": [{ "source": "~/skills" }] } }));
    host.run(&["agents", "share", "mine"]).ok();
    host.sh("true");
    let tap = Tap::new(&host);
    let start = |name: &str| {
        let folder = host.folder(name);
        for number in 0..300 {
            write(folder.join(number.to_string()), "text");
            write(host.user.join(format!("skills/{number}.md")), name);
        }
        (tap.runner(&host, &folder, &["run", "mine", "0"]), folder)
    };
    start("whole").0.run().ok();
    let whole = tap.take_steps();
    let mut killed = 0;

    for tenth in 0..10 {
        let name = format!("killed-{tenth}");
        let (mut run, folder) = start(&name);
        if tap.kill_at_step(&mut run, whole * tenth / 10) {
            killed += 1;
        }
        let mut editor = host.up(&["mine", "--no-ask"]);
        let session = editor.open(&folder);
        let counts = editor.sh(
            &session,
            &format!("grep -l text * | wc -l; grep -l {name} /ahpd/mine/skills/* | wc -l"),
        );
        assert_eq!(counts, "300\n300", "{name}");
        assert!(!editor.said().contains("changed file"), "{}", editor.said());
        editor.close().ok();
    }
    assert!(killed >= 5, "most runs ended before their step");
    // One that was created and never started goes with the next start.
    host.sh("true");
    wait_until("no container is left", || host.containers().is_empty());
}

#[test]
fn an_agent_that_is_killed_for_memory_is_told_of_the_limit() {
    names_the_memory_limit(&Host::new());
}

/// Checks that an agent which runs out of memory is told of the limit, and keeps its state.
pub fn names_the_memory_limit(host: &Host) {
    host.scripted_agent(&json!({ "machine": { "memory": "128m" } }));
    let (mut editor, session) = host.session(&[]);
    let script = "sh('echo kept > /ahpd/mine/a'); \
        for (const all = []; ; ) all.push(Buffer.alloc(1 << 24, 1))";
    assert_holds(
        editor.prompt(&session, script).unwrap_err(),
        &["128.00 MiB of memory", "machine.memory"],
    );
    editor.close();
    assert_eq!(host.containers().len(), 0);
    assert_eq!(host.sh("cat /ahpd/mine/a"), "kept");
}

#[test]
fn a_fork_bomb_is_held_by_the_process_limit() {
    let host = Host::with_agent(&json!({}));
    holds_a_fork_bomb(&host);
    assert_eq!(host.containers(), [""; 0]);
}

/// Checks that a fork bomb stops at the process limit, and that the session lives.
pub fn holds_a_fork_bomb(host: &Host) {
    let (mut editor, session) = host.session(&[]);
    let bomb = "const bomb = require('child_process').spawn('sh', \
            ['-c', 'mkfifo /tmp/a; while :; do : </tmp/a & done']);
        const lines = require('readline').createInterface({ input: bomb.stderr });
        const said = await new Promise((done) => lines.once('line', done));
        return [said, fs.readdirSync('/proc').length]";
    let outcome = editor.eval(&session, bomb);
    assert_holds(&outcome[0], &["fork"]);
    assert!(
        (4000..4200).contains(&outcome[1].as_u64().unwrap()),
        "{outcome}"
    );
    assert_eq!(editor.eval(&session, "return 1"), 1);
    editor.close().ok();
}

#[test]
#[ignore = "heavy: opens thousands of connections"]
fn thousands_of_bridged_connections_are_served_and_the_session_lives() {
    serves_thousands_of_connections(&Host::new());
}

/// Lets this process, which is the server, hold as many connections as it may.
fn raise_open_file_limit() {
    let limit = getrlimit(Resource::Nofile);
    let raised = Rlimit {
        current: limit.maximum,
        ..limit
    };
    setrlimit(Resource::Nofile, raised).unwrap();
}

/// Checks that a bridged port carries 3,000 connections at once.
pub fn serves_thousands_of_connections(host: &Host) {
    let port = serve_text("reached");
    host.scripted_agent(&json!({ "machine": { "ports": [port] } }));
    raise_open_file_limit();
    // A desktop starts the runner with this limit.
    let mut limited = host.program("sh");
    let mut editor = Editor::launch(limited.args([
        "-c",
        "ulimit -Sn 1024; exec \"$0\" up mine",
        env!("CARGO_BIN_EXE_acp-runner"),
    ]));
    editor.initialize().unwrap();
    let session = editor.open(&host.project);
    let script = format!(
        "const get = () => new Promise((done, fail) => {{
            const socket = require('net').connect({port}, '127.0.0.1').on('error', fail);
            socket.write('GET / HTTP/1.1\\r\\nhost: a\\r\\n\\r\\n');
            socket.once('data', (data) => done(`${{data}}`.includes('200 OK')))\
                .on('end', () => done(false));
        }});
        const answers = [];
        while (answers.length < 3000) \
            answers.push(...await Promise.all(Array.from({{ length: 100 }}, get)));
        return answers.filter(Boolean).length"
    );
    assert_eq!(editor.eval(&session, &script), 3000);
    assert_eq!(
        editor.sh(&session, &format!("curl -s 127.0.0.1:{port}")),
        "reached"
    );
    editor.close().ok();
}

/// Starts an engine, and makes a host on it with the scripted agent and a project that is not
/// trusted.
pub fn on_own_engine() -> (Host, OwnEngine) {
    let mut host = Host::with_agent(&json!({}));
    let engine = OwnEngine::docker(&json!({}));
    engine.serve(&mut host, &["node"]);
    host.run(&["trust", "--remove"]).ok();
    (host, engine)
}

#[test]
#[ignore = "heavy: starts an engine"]
fn an_engine_that_restarts_mid_turn_fails_the_turn_and_loses_nothing() {
    let (host, mut engine) = on_own_engine();
    let (mut editor, session) = host.session(&[]);
    let turn = editor.send_prompt(
        &session,
        "sh('echo kept | tee a /ahpd/mine/a'); await say('working'); await cancelled",
    );
    editor.wait_for_text("working");
    engine.stop();
    assert_holds(
        editor.answer(turn).unwrap_err(),
        &["mine has ended", "acp-runner doctor"],
    );
    engine.start();

    editor.load(&session, &host.project);
    assert_eq!(editor.sh(&session, "cat a /ahpd/mine/a"), "kept\nkept");
    editor.close();
    assert_eq!(host.docker(&["ps", "--all", "--quiet"]).ok(), "");
}

/// Writes to a new file until the disk is full, and closes it.
fn fill_disk(filler: &Path) {
    /// More than any disk that a test fills can hold.
    const MOST_BYTES: u64 = 500 << 20;
    let mut ones = std::io::Read::take(std::io::repeat(1), MOST_BYTES);
    let mut file = std::fs::File::create(filler).unwrap();
    std::io::copy(&mut ones, &mut file).unwrap_err();
}

/// A small file system over `path`, which keeps what was there.
pub struct SmallDisk<'a>(&'a Path);

impl<'a> SmallDisk<'a> {
    /// Mounts a disk of this size, such as `64m`, until this is dropped. It needs root.
    pub fn over(path: &'a Path, size: &str) -> Self {
        let script = concat!(
            r#"mv "$0" "$0.old" && mkdir "$0" && "#,
            r#"mount -t tmpfs -o "size=$1" tmpfs "$0" && cp -a "$0.old/." "$0""#,
        );
        Command::new("sh")
            .args(["-c", script])
            .arg(path)
            .arg(size)
            .run()
            .ok();
        Self(path)
    }

    /// Fills the disk, does `work`, and makes room again.
    pub fn while_full(&self, work: impl FnOnce()) {
        let filler = self.0.join("filler");
        fill_disk(&filler);
        work();
        std::fs::remove_file(filler).unwrap();
    }
}

impl Drop for SmallDisk<'_> {
    fn drop(&mut self) {
        Command::new("umount").arg("--lazy").arg(self.0).run();
    }
}

#[test]
#[ignore = "heavy: mounts a disk, which needs root"]
fn doctor_names_the_disk_of_a_data_folder_that_is_full_or_nearly_so() {
    let host = Host::new();
    host.run(&["doctor"]).ok();
    let disk = SmallDisk::over(&host.home, "64m");
    let fails_with = |pieces: &[&str]| {
        let ran = host.run(&["doctor"]);
        let named = format!("on the disk at {}, which has", host.home.display());
        assert_holds(
            &ran.stdout,
            &[&["FAIL  files", &named, "free some space"], pieces].concat(),
        );
        assert_eq!(ran.code, Some(1));
    };
    fails_with(&["MiB free"]);
    disk.while_full(|| fails_with(&["0 B free", "No space left"]));
}

#[test]
#[ignore = "heavy: starts an engine"]
fn a_full_disk_is_named_and_the_work_goes_on_once_there_is_room() {
    let (host, engine) = on_own_engine();
    let volumes = engine.folder.path().join("data/volumes");
    let for_volumes = SmallDisk::over(&volumes, "400m");
    let for_folder = SmallDisk::over(&host.project, "8m");
    write(host.project.join(".gitignore"), "filler");
    write(host.project.join("theirs"), "old");
    let (mut editor, session) = host.session(&["--no-ask"]);
    editor.sh(&session, "head -c 1000000 /dev/urandom > theirs");

    write(host.project.join("ours"), "x".repeat(1 << 20));
    for_volumes.while_full(|| {
        assert_holds(
            editor.prompt(&session, "").unwrap_err(),
            &["No space left on device"],
        )
    });
    assert_eq!(editor.sh(&session, "wc -c < ours"), "1048576");
    editor.close();
    for_folder.while_full(|| {
        host.run(&["apply", "mine"])
            .fails_with(&["theirs: No space left on device"]);
    });
    assert_eq!(read(host.project.join("theirs")), "old");
    assert_eq!(host.run(&["apply", "mine"]).ok(), "modified theirs\n");
    assert_eq!(host.containers(), [""; 0]);
}
