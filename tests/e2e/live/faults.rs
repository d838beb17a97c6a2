//! Kills, full disks, lost watches and lost folders: the two sides still converge.

use serde_json::json;

use super::{LiveFolder, prepared};
use crate::copies::CaselessDisk;
use crate::faults::SmallDisk;
use crate::git::as_person;
use crate::support::{Background, Editor, Host, Run, assert_holds, node, read, wait_until, write};

/// The agent writes this many files in the tests that are not heavy.
const FEW_FILES: usize = 1500;

/// Returns a script that writes this many files below `dist`.
fn build(files: usize) -> String {
    format!(
        "for (let n = 0; n < {files}; n++) {{
            fs.mkdirSync(`${{session.cwd}}/dist/${{n % 97}}`, {{ recursive: true }});
            fs.writeFileSync(`${{session.cwd}}/dist/${{n % 97}}/${{n}}`, `file ${{n}}`);
        }}"
    )
}

#[test]
fn a_session_that_is_killed_in_a_build_delivers_the_rest_at_the_next_command() {
    let mut live = LiveFolder::open(prepared("true"));
    let commit = "sh('touch a; git add a; git commit -qm agent')";
    let script = format!(
        "{}; {commit}; await say('built'); await cancelled",
        build(FEW_FILES)
    );
    live.editor.send_prompt(&live.session, &script);
    live.editor.wait_for_text("built");
    live.editor.kill();
    wait_until("the machine is gone", || live.host.containers().is_empty());

    let count = format!("turn 1: {} files changed", FEW_FILES + 1);
    assert_holds(live.host.run(&["log", "mine"]).ok(), &[&count, "cut short"]);
    let inspect = "git log -1 --format=%s; git status --short; find dist -type f | wc -l";
    assert_eq!(
        live.person(inspect),
        format!("agent\n?? dist/\n{FEW_FILES}")
    );
    live.undo();
    let inspect = "git log -1 --format=%s; git status --short";
    assert_eq!(live.person(inspect), "first");
}

#[test]
#[ignore = "heavy: writes 50,000 files"]
fn a_build_of_50_000_files_comes_out_whole_and_can_be_undone() {
    let mut live = LiveFolder::open(prepared("true"));
    live.editor.eval(&live.session, &build(50_000));
    assert_eq!(live.person("find dist -type f | wc -l"), "50000");
    live.assert_converged();
    live.undo();
    assert_eq!(live.person("ls"), "sub\ntop.txt");
    assert_eq!(live.agent("ls"), "sub\ntop.txt");
}

#[test]
#[ignore = "heavy: kills thirty sessions"]
fn a_kill_at_any_moment_loses_nothing_of_either_side() {
    let host = prepared("true");
    let mut random = fastrand::Rng::with_seed(1);
    for round in 0..30 {
        let (mut editor, session) = host.session(&[]);
        let write_many = |who| format!("for n in $(seq 150); do echo {round} > {who}$n; done");
        let script = format!(
            "sh({}); await say('written'); await cancelled",
            json!(format!(
                "{}; git add agent*; git commit -qm {round}",
                write_many("agent")
            ))
        );
        editor.send_prompt(&session, &script);
        as_person(&host, &write_many("person"));
        editor.wait_for_text("written");
        std::thread::sleep(std::time::Duration::from_millis(random.u64(..400)));
        editor.kill();
    }
    let mut live = LiveFolder::open(host);
    live.assert_converged();
    let inspect =
        "cat agent* person* | uniq -c | xargs; git log --format=%s | wc -l; ls -A | wc -l";
    assert_eq!(live.person(inspect), "300 29\n31\n303", "{}", live.said());
}

#[test]
fn a_file_that_is_being_written_crosses_once_it_is_closed_even_by_the_machines_end() {
    let mut live = LiveFolder::open(prepared("echo old > host.log"));
    let hold = "exec 3>>host.log; printf half >&3; echo open; exec sleep 600";
    let mut writer = Background::start(live.host.program("sh").args(["-c", hold]));
    writer.wait_for("open");
    let append = "globalThis.log = fs.openSync(session.cwd + '/agent.log', 'a'); \
        fs.writeSync(log, 'line'); fs.appendFileSync(session.cwd + '/host.log', '')";
    live.editor.eval(&live.session, append);
    assert_holds(live.said(), &["open for writing: `agent.log`, `host.log`"]);
    assert_eq!(live.person("ls *.log"), "host.log");
    assert_eq!(live.agent("cat host.log"), "old");

    drop(writer);
    assert_eq!(live.agent("cat host.log"), "old\nhalf");
    live.editor.close().ok();
    assert_eq!(read(live.host.project.join("agent.log")), "line");
}

#[test]
fn a_database_that_is_open_on_both_sides_stays_whole_on_both() {
    const OPEN: &str = "new (require('node:sqlite').DatabaseSync)";
    let host = prepared("true");
    let in_node = |host: &Host, script: &str| {
        let mut node = host.program(node());
        let open = format!("const db = {OPEN}('dev.db'); {script}");
        node.args(["--no-warnings", "-e", &open]);
        node
    };
    let create = "db.exec('pragma journal_mode=wal; create table rows (who)'); db.close()";
    in_node(&host, create).run().ok();
    let mut live = LiveFolder::open(host);

    let hold = "db.exec(`insert into rows values ('person')`); console.log('open'); \
        require('fs').watchFile('stop', { interval: 20 }, \
        (now) => now.size && process.exit(db.close()))";
    let mut server = Background::start(&mut in_node(&live.host, hold));
    server.wait_for("open");
    let insert = format!(
        "globalThis.db = {OPEN}(session.cwd + '/dev.db'); \
         db.exec(`insert into rows values ('agent')`)"
    );
    live.editor.eval(&live.session, &insert);
    live.editor.eval(&live.session, "db.close()");
    write(live.host.project.join("stop"), "now");
    server.ends_with(0);

    let rows = "db.prepare('select group_concat(who) as every from rows').get().every";
    let of_agent = format!(
        "const db = {OPEN}(session.cwd + '/dev.db'); const all = {rows}; db.close(); return all"
    );
    assert_eq!(live.editor.eval(&live.session, &of_agent), "agent");
    assert_holds(live.said(), &["both changed `dev.db`"]);
    let of_person = in_node(&live.host, &format!("console.log({rows})")).run();
    assert_eq!(of_person.ok(), "person\n");
}

#[test]
fn a_watcher_that_the_agent_kills_is_replaced() {
    let mut live = LiveFolder::open(prepared("true"));
    live.begin_turn();
    let kill = r#"for process in /proc/[0-9]*; do
        test "$(tr '\0' ' ' < $process/cmdline)" = '/opt/acp-runner/guest watch ' &&
            kill ${process#/proc/} && echo killed
    done 2>/dev/null; echo after > sub/after"#;
    assert_eq!(live.agent(kill), "killed");
    assert_eq!(live.person("cat sub/after"), "after");
}

#[test]
#[ignore = "heavy: needs root, for a namespace with few watches"]
fn with_no_watches_left_scans_find_the_changes() {
    let host = prepared("mkdir -p a/b c/d");
    let limit = r#"echo 2 > /proc/sys/user/max_inotify_watches && exec "$@""#;
    let mut runner = host.program("unshare");
    runner.args(["--map-root-user", "sh", "-c", limit, "sh"]);
    runner.arg(&host.binary).args(["up", "mine"]);
    let mut editor = Editor::launch(&mut runner);
    editor.initialize().unwrap();
    let session = editor.open(&host.project);
    as_person(&host, "echo before > c/d/file");
    assert_eq!(editor.sh(&session, "cat c/d/file"), "before");
    assert_holds(editor.said(), &["run out of file watches"]);

    let wait = "await say('waiting'); return sh('until test -e a/b/later; do sleep 0.1; done')";
    let turn = editor.send_prompt(&session, wait);
    editor.wait_for_text("waiting");
    as_person(&host, "touch a/b/later");
    editor.answer(turn).unwrap();
}

#[test]
#[ignore = "heavy: mounts a disk, which needs root"]
fn what_a_full_disk_cannot_take_is_named_and_crosses_once_there_is_room() {
    let host = prepared("true");
    let project = host.project.clone();
    let _disk = SmallDisk::over(&project, "2M");
    host.run(&["trust", "."]).ok();
    let mut live = LiveFolder::open(host);
    live.person("head -c 1M /dev/zero > filler");
    live.agent("yes | head -c 1500K > .git/large; mv .git/large top.txt; echo small > small");
    assert_holds(
        live.said(),
        &["cannot cross", "`top.txt`", "would fill your disk"],
    );
    assert_eq!(
        live.person("cat top.txt small; ls -A | wc -l"),
        "top\nsmall\n5"
    );
    live.person("rm filler");
    live.assert_converged();
    live.editor.close().ok();
}

#[test]
fn a_folder_that_moves_or_is_unmounted_in_mid_turn_gets_the_work_when_it_is_opened_again() {
    let mut live = LiveFolder::open(prepared("true"));
    let old = live.host.project.clone();
    let new = live.host.root.join("moved");
    live.begin_turn();
    // An unmounted disk leaves an empty folder at its path too.
    std::fs::rename(&old, &new).unwrap();
    std::fs::create_dir(&old).unwrap();
    assert_eq!(live.agent("echo late > late; cat top.txt"), "top");
    live.end_turn();
    assert_holds(live.said(), &["moved or replaced", "is kept"]);
    assert_eq!(old.read_dir().unwrap().count(), 0);
    live.editor.close().ok();

    live.host.project = new;
    live.host.run(&["trust", "."]).ok();
    assert_eq!(live.host.sh("git status --short"), "?? late");
    assert_eq!(live.host.run(&["undo", "mine"]).ok(), "removed late\n");
}

#[test]
#[ignore = "heavy: mounts a disk that ignores case"]
fn on_a_disk_that_ignores_case_no_other_spelling_opens_a_hidden_path_or_git() {
    let mut host = Host::with_agent(&json!({ "machine": { "hide": [".env"] } }));
    let disk = CaselessDisk::at(host.folder("disk"));
    host.project = disk.0.join("project");
    write(host.project.join(".env"), "secret");
    write(host.project.join("src/Name"), "person");
    as_person(&host, "git init -q");
    host.run(&["trust", "."]).ok();
    let config = read(host.project.join(".git/config"));
    let mut live = LiveFolder::open(host);

    let plant = "echo x > .ENV; mkdir .GIT SRC; echo x > .GIT/config; \
        echo agent > src/name; echo new > SRC/new";
    live.agent(plant);
    assert_eq!(
        live.agent("grep -rs secret .; cat src/new src/Name"),
        "new\nperson"
    );
    assert_holds(live.said(), &["cannot cross", "`.ENV`", "`src/name`"]);
    assert_eq!(live.person("cat .env src/Name"), "secretperson");
    assert_eq!(read(live.host.project.join(".git/config")), config);

    // The person's git has the spelling that the agent stages.
    live.agent("git add .ENV; rm .ENV");
    assert_eq!(live.agent("grep -rs secret . .ENV"), "");
    live.agent("rm src/name; mv src/Name src/NAME");
    assert_eq!(live.person("ls src"), "NAME\nnew");
    live.editor.close().ok();
}
