//! `run --detach`, `run --resume`, `attach` and `tasks`.

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use super::tasks::listed;
use crate::run::ASK;
use crate::support::{Host, Run, Tmux, assert_holds, docker, read, wait_until};

/// A prompt whose turn lasts until it is cancelled.
const ENDLESS: &str = "sh('touch begun'); await say('begun'); await cancelled";

/// Waits until [`listed`] has this line.
fn wait_for(host: &Host, task: &str) {
    wait_until(task, || listed(host).iter().any(|line| line == task));
}

/// Waits until a detached run's events show that [`ENDLESS`] has begun.
fn wait_until_begun(host: &Host) {
    let runs = || {
        walkdir::WalkDir::new(host.home.join("runs"))
            .into_iter()
            .flatten()
    };
    wait_until("it has begun", || {
        runs().any(|entry| {
            entry.file_name() == "events.jsonl" && read(entry.path()).contains("begun")
        })
    });
}

#[test]
fn a_question_outlives_the_terminal_and_waits_for_attach_which_goes_on_as_a_chat() {
    let host = Host::with_agent(&json!({}));
    let terminal = Tmux::start(
        &host,
        &[
            "run",
            "mine",
            "--task",
            "job",
            "--detach",
            &format!("sh('touch a'); {ASK}"),
        ],
    );
    terminal.shows("[exit 0]");
    drop(terminal);
    wait_for(&host, "job waiting 0");
    host.run(&["run", "mine", "--task", "job", "--detach", "0"])
        .fails_with(&["still running task job"]);
    host.run(&["run", "mine", "--task", "job", "--resume", "0"])
        .fails_with(&["attach mine --task job"]);

    let terminal = Tmux::start(&host, &["attach", "mine", "--task", "job"]);
    terminal.shows("Allow?");
    terminal.press(&["C-c"]);
    assert_holds(terminal.shows("[exit 0]"), &["the run goes on"]);
    assert_eq!(listed(&host), ["job waiting 0"]);

    let terminal = Tmux::start(&host, &["attach", "mine", "--task", "job"]);
    terminal.shows("Allow?");
    terminal.enter("y");
    assert_holds(
        terminal.at_prompt(),
        &["told yes", "turn 1: 1 file changed"],
    );
    terminal.say("/apply");
    terminal.shows("Applied `a`");
    terminal.say("await say('by ' + received.find(it => it.params.sessionId).method)");
    terminal.shows("by session/resume");
    terminal.say("/exit");
    assert_holds(terminal.shows("[exit 0]"), &["up mine --task job --resume"]);
    assert_eq!(listed(&host), ["job applied 0"]);
}

#[test]
fn down_ends_a_detached_run_and_a_killed_one_leaves_no_machine() {
    let host = Host::with_agent(&json!({}));
    assert_eq!(
        host.run(&["run", "mine", "--detach", ENDLESS]).ok(),
        "default\n"
    );
    wait_until_begun(&host);
    host.run(&["down", "mine", "--task", "other"]).ok();
    wait_until("its file has crossed", || {
        listed(&host) == ["default running 1"]
    });
    host.run(&["down", "mine"]).ok();
    assert_eq!(listed(&host), ["default cancelled 1"]);
    assert_eq!(host.containers(), [""; 0]);
    let followed = host.run(&["attach", "mine"]);
    assert_eq!(followed.code, Some(143));
    assert_eq!(followed.stdout, "begun\n");
    host.run(&["run", "mine", "--resume", "0"]).ok();
    assert_eq!(listed(&host), ["default done 0"]);

    std::fs::remove_dir_all(host.home.join("runs")).unwrap();
    let started = host
        .runner(["run", "mine", "--detach", "--json", "--task", "new"])
        .run_with(ENDLESS)
        .json();
    let name = started["task"].as_str().unwrap();
    wait_until_begun(&host);
    host.run(&["discard", "mine", "--task", name])
        .fails_with(&["still running"]);
    let filter = format!("label=acp-runner.task={name}");
    let owner = docker([
        "ps",
        "--filter",
        &filter,
        "--format",
        "{{.Label \"acp-runner.owner\"}}",
    ])
    .ok();
    let pid = owner.trim().rsplit(':').next().unwrap().parse().unwrap();
    kill_process(Pid::from_raw(pid).unwrap(), Signal::KILL).unwrap();
    wait_until("the machine is gone", || host.containers().is_empty());
    assert_eq!(listed(&host), [format!("{name} failed 0")]);
    host.run(&["attach", "mine", "--task", name])
        .fails_with(&["the run was killed"]);
    host.run(&["discard", "mine", "--task", name]).ok();
    assert_eq!(listed(&host), [""; 0]);
}

/// In a new PID namespace the Unix session's id reads as 0, as in some containers and CI jobs.
#[test]
#[ignore = "heavy: makes namespaces"]
fn a_run_detaches_where_the_sessions_leader_is_out_of_sight() {
    let host = Host::with_agent(&json!({}));
    let script = r#""$0" run mine --detach 'await say("finished")' && "$0" attach mine"#;
    let mut unshare = host.program("unshare");
    unshare
        .args(["--map-current-user", "--pid", "--fork", "sh", "-c", script])
        .arg(&host.binary);
    assert_eq!(unshare.run().ok(), "default\nfinished\n");
}

#[test]
fn resume_takes_one_more_turn_in_each_tasks_own_conversation() {
    let setup = "handlers['session/new'] = async (params) => {
        const sessionId = require('crypto').randomUUID();
        return { sessionId, ...handlers['session/load']({ ...params, sessionId }) } }";
    let host = Host::with_agent(&json!({ "env": { "SETUP": setup } }));
    let id = |flags: &[&str]| {
        host.run(&[&["run", "mine", "await say(session.sessionId)"], flags].concat())
    };
    id(&["--resume"]).fails_with(&["there was no chat"]);
    let live = id(&[]).ok();
    let task = id(&["--task", "job"]).ok();
    assert_ne!(live, task);
    assert_eq!(id(&["--resume"]).ok(), live);
    assert_eq!(id(&["--resume", "--task", "job"]).ok(), task);
    assert_eq!(id(&["--resume=named"]).ok(), "named\n");
    host.run(&["discard", "mine", "--task", "job"]).ok();
    id(&["--resume", "--task", "job"]).fails_with(&["no chat with mine in task job"]);
    host.run(&["run", "nobody", "--detach", "0"])
        .fails_with(&["no agent nobody"]);
}
