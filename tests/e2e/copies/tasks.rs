//! Named copies, side by side.

use serde_json::{Value, json};

use super::{Stranger, saying, spaced};
use crate::support::{
    Host, Model, RealAgent, Step, assert_holds, elements, model, read, wait_until, write,
};

/// Lists each task in the host's project as `name state files`.
pub fn listed(host: &Host) -> Vec<String> {
    let line = |task: &Value| {
        format!("{} {} {}", task["name"], task["state"], task["files"]).replace('"', "")
    };
    let tasks = host.run(&["tasks", "--json"]).json();
    elements(&tasks).map(line).collect()
}

/// Starts a detached task that makes a file, and puts the agent's id on line `at` of `shared`.
fn start_task(host: &Host, model: &Model, agent: RealAgent, name: &str, at: usize) {
    agent.install(host, model, &json!({}));
    let edit = format!(
        "sed -i s/line-{at}/{}/ shared && touch {name}.txt",
        agent.id
    );
    model.script(
        &format!("do-{name}"),
        vec![agent.shell(&edit), Step::Say("edited".into())],
    );
    let flags = [
        "--task",
        name,
        "--detach",
        "--mode",
        "unrestricted",
        "--network",
        "none",
    ];
    host.run(&[&["run", agent.id, &format!("do-{name}")], &flags[..]].concat())
        .ok();
}

/// Waits for a task of [`start_task`], and checks what the runner says of it.
fn await_task(host: &Host, agent: RealAgent, name: &str) {
    assert_holds(
        host.run(&["attach", agent.id, "--task", name]).ok(),
        &["edited"],
    );
    assert!(
        listed(host).contains(&format!("{name} done 2")),
        "{:?}",
        listed(host)
    );
    assert_holds(
        host.run(&["log", agent.id, "--task", name]).ok(),
        &["$ sed -i", "modified shared"],
    );
}

/// Has each agent take a detached task in the host's project, all at once. The last becomes a
/// branch, and the others are merged with an edit of the person's.
pub fn take_tasks(host: &Host, agents: &[RealAgent]) {
    let model = model();
    let folder = &host.project;
    write(
        folder.join("shared"),
        spaced(&["line-0", "line-1", "line-2", "last"]),
    );
    host.git(folder, &["init", "-q"]);
    host.git(folder, &["add", "shared"]);
    host.git(folder, &["commit", "-qm", "first"]);

    let names: Vec<_> = (0..agents.len()).map(|at| format!("job-{at}")).collect();
    for (at, (agent, name)) in agents.iter().zip(&names).enumerate() {
        start_task(host, &model, *agent, name, at);
    }

    let mut expected = ["line-0", "line-1", "line-2", "person"];
    write(folder.join("shared"), spaced(&expected));
    for (agent, name) in agents.iter().zip(&names) {
        await_task(host, *agent, name);
    }

    let last = agents[agents.len() - 1].id;
    let name = &names[names.len() - 1];
    for _ in 0..2 {
        assert_holds(
            host.run(&["undo", last, "--task", name]).ok(),
            &["restored shared"],
        );
    }
    host.run(&["apply", last, "--task", name, "--branch", "kept"])
        .ok();
    assert_holds(
        host.git(folder, &["show", "kept"]),
        &[&format!("+{last}\n"), &format!("{name}.txt")],
    );

    // A lone task is merged as well as made a branch.
    let to_merge = agents.len().max(2) - 1;
    for (at, (agent, name)) in agents.iter().zip(&names).enumerate().take(to_merge) {
        host.run(&["apply", agent.id, "--task", name]).ok();
        expected[at] = agent.id;
    }
    assert_eq!(read(folder.join("shared")), spaced(&expected));
    wait_until("no machine is left", || {
        host.run(&["ps", "--json"]).json() == json!([])
    });
}

#[test]
#[ignore = "heavy: builds three agents"]
fn three_real_agents_work_at_once_and_two_are_merged_and_one_is_a_branch() {
    let mut host = Host::new();
    host.project = host.folder("stranger");
    take_tasks(
        &host,
        &[RealAgent::GEMINI, RealAgent::CLAUDE, RealAgent::GOOSE],
    );
}

#[test]
fn a_task_is_a_copy_of_its_own_in_a_trusted_folder_too() {
    let mut stranger = Stranger::new(&[("a", &spaced(&["one", "two"]))]);
    stranger
        .host
        .scripted_agent(&json!({ "machine": { "private": ["cache"] } }));
    stranger.host.project = stranger.folder.clone();
    stranger.run(&["trust"]).ok();
    stranger.turn(
        &["--task", "left"],
        "sed -i s/one/left/ a; touch cache/left",
    );
    assert_eq!(
        stranger.turn(
            &["--task", "right"],
            "sed -i s/two/right/ a; touch b; ls cache"
        ),
        ""
    );
    assert_eq!(stranger.status(), "");
    assert_eq!(listed(&stranger.host), ["left done 1", "right done 2"]);

    let against = stranger
        .run(&["diff", "mine", "--task", "left", "--against", "mine:right"])
        .ok();
    assert_holds(against, &["-one\n+left\n", "-right\n+two\n", "deleted b"]);
    stranger
        .run(&["diff", "mine"])
        .fails_with(&["name one of its tasks with --task: left, right"]);
    stranger
        .run(&["diff", "mine", "--task", "lefty"])
        .fails_with(&["has no task lefty in"]);
    stranger
        .run(&["run", "mine", "0", "--task", "../x"])
        .fails_with(&["up to 64 letters"]);
    stranger
        .run(&["run", "mine", "0", "--task", "x", "--workspace", "live"])
        .fails_with(&["a task is a copy"]);

    stranger.run(&["apply", "mine", "--task", "left"]).ok();
    stranger.git(&["commit", "-qam", "take-left"]);
    stranger.run(&["update", "mine", "--task", "right"]).ok();
    let seen = stranger.turn(&["--task", "right"], "cat a; git log -1 --format=%s");
    assert_eq!(seen, spaced(&["left", "right"]) + "take-left\n");
    let volumes = stranger.host.volumes().len();
    stranger.run(&["discard", "mine", "--task", "left"]).ok();
    assert_eq!(stranger.host.volumes().len(), volumes - 2);
    assert_eq!(listed(&stranger.host), ["right done 2"]);
}

#[test]
fn tasks_share_one_history_that_none_can_change_and_it_goes_with_the_last() {
    let stranger = Stranger::new(&[("a", "a")]);
    let own_objects = "git log --format=%s; git count-objects";
    for task in ["default", "other"] {
        assert_holds(
            stranger.turn(&["--task", task], own_objects),
            &["first\n0 objects"],
        );
    }
    assert_holds(
        stranger.turn(&[], "rm -r $(cat .git/objects/info/alternates)"),
        &["Read-only file system"],
    );
    let histories = || {
        stranger
            .host
            .volumes()
            .iter()
            .filter(|name| name.contains("-history-"))
            .count()
    };
    stranger.run(&["discard", "mine"]).ok();
    assert_eq!(histories(), 1);
    assert_eq!(
        stranger.turn(&["--task", "other"], "git fsck --no-progress"),
        ""
    );
    stranger.run(&["discard", "mine", "--task", "other"]).ok();
    assert_eq!(histories(), 0);
}

#[test]
fn each_thread_of_an_editor_gets_a_task_and_finds_it_again() {
    let stranger = Stranger::new(&[]);
    let mut editor = stranger.host.up(&["mine", "--task", "new", "--no-ask"]);
    let first = editor.open(&stranger.folder);
    let second = editor.open(&stranger.folder);
    let held = editor.send_prompt(
        &first,
        &format!("{}; await cancelled", saying("touch first; echo begun")),
    );
    editor.wait_for_text("begun");
    assert_eq!(editor.sh(&second, "touch second; ls"), "second");
    editor.cancel(&first);
    editor.answer(held).unwrap();
    assert_holds(editor.said(), &[", as task `task-"]);
    editor.close().ok();

    let mut editor = stranger.host.up(&["mine", "--task", "new", "--no-ask"]);
    for (session, file) in [(second, "second"), (first, "first")] {
        editor.load(&session, &stranger.folder);
        assert_eq!(editor.sh(&session, "ls"), file);
    }
    let tasks = stranger.host.run(&["tasks", "--all", "--json"]).json();
    assert_eq!(elements(&tasks).len(), 2);
    assert_eq!(listed(&stranger.host), [""; 0]);
}
