//! Named copies, side by side.

use serde_json::{Value, json};

use super::{Stranger, saying, spaced};
use crate::support::{Host, RealAgent, Step, assert_holds, model, read, wait_until, write};

/// `name state files` for each task in the host's project.
pub fn listed(host: &Host) -> Vec<String> {
    let line =
        |it: &Value| format!("{} {} {}", it["name"], it["state"], it["files"]).replace('"', "");
    host.run(&["tasks", "--json"])
        .json()
        .as_array()
        .unwrap()
        .iter()
        .map(line)
        .collect()
}

/// Each agent takes a detached task in the host's project, all at once. The last becomes a branch,
/// and the others are merged with an edit of the person's.
pub fn take_tasks(host: &Host, agents: &[RealAgent]) {
    let model = model();
    let folder = &host.project;
    write(
        folder.join("shared"),
        spaced(&["line-0", "line-1", "line-2", "last"]),
    );
    for command in [
        &["init", "-q"][..],
        &["add", "shared"],
        &["commit", "-qm", "first"],
    ] {
        host.git(folder, command);
    }
    let names: Vec<_> = (0..agents.len()).map(|at| format!("job-{at}")).collect();
    for (at, (agent, name)) in agents.iter().zip(&names).enumerate() {
        agent.install(host, &model, &json!({}));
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
    let mut expected = ["line-0", "line-1", "line-2", "person"];
    write(folder.join("shared"), spaced(&expected));
    for (agent, name) in agents.iter().zip(&names) {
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
    for (at, (agent, name)) in agents
        .iter()
        .zip(&names)
        .enumerate()
        .take(agents.len().max(2) - 1)
    {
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
    let mut it = Stranger::new(&[("a", &spaced(&["one", "two"]))]);
    it.host
        .scripted_agent(&json!({ "machine": { "private": ["cache"] } }));
    it.host.project = it.folder.clone();
    it.run(&["trust"]).ok();
    it.turn(
        &["--task", "left"],
        "sed -i s/one/left/ a; touch cache/left",
    );
    assert_eq!(
        it.turn(
            &["--task", "right"],
            "sed -i s/two/right/ a; touch b; ls cache"
        ),
        ""
    );
    assert_eq!(
        (it.status(), listed(&it.host)),
        (
            String::new(),
            vec!["left done 1".into(), "right done 2".into()]
        )
    );

    let against = it
        .run(&["diff", "mine", "--task", "left", "--against", "mine:right"])
        .ok();
    assert_holds(against, &["-one\n+left\n", "-right\n+two\n", "deleted b"]);
    it.run(&["diff", "mine"])
        .fails_with(&["name one of its tasks with --task: left, right"]);
    it.run(&["diff", "mine", "--task", "lefty"])
        .fails_with(&["has no task lefty in"]);
    it.run(&["run", "mine", "0", "--task", "../x"])
        .fails_with(&["up to 64 letters"]);
    it.run(&["run", "mine", "0", "--task", "x", "--workspace", "live"])
        .fails_with(&["a task is a copy"]);

    it.run(&["apply", "mine", "--task", "left"]).ok();
    it.git(&["commit", "-qam", "take-left"]);
    it.run(&["update", "mine", "--task", "right"]).ok();
    let seen = it.turn(&["--task", "right"], "cat a; git log -1 --format=%s");
    assert_eq!(seen, spaced(&["left", "right"]) + "take-left\n");
    let volumes = it.host.volumes().len();
    it.run(&["discard", "mine", "--task", "left"]).ok();
    assert_eq!(
        (it.host.volumes().len(), listed(&it.host)),
        (volumes - 2, vec!["right done 2".into()])
    );
}

#[test]
fn tasks_share_one_history_that_none_can_change_and_it_goes_with_the_last() {
    let it = Stranger::new(&[("a", "a")]);
    let own_objects = "git log --format=%s; git count-objects";
    for task in ["default", "other"] {
        assert_holds(
            it.turn(&["--task", task], own_objects),
            &["first\n0 objects"],
        );
    }
    assert_holds(
        it.turn(&[], "rm -r $(cat .git/objects/info/alternates)"),
        &["Read-only file system"],
    );
    let histories = || {
        it.host
            .volumes()
            .iter()
            .filter(|it| it.contains("-history-"))
            .count()
    };
    it.run(&["discard", "mine"]).ok();
    assert_eq!(
        (
            histories(),
            it.turn(&["--task", "other"], "git fsck --no-progress")
        ),
        (1, String::new())
    );
    it.run(&["discard", "mine", "--task", "other"]).ok();
    assert_eq!(histories(), 0);
}

#[test]
fn each_thread_of_an_editor_gets_a_task_and_finds_it_again() {
    let it = Stranger::new(&[]);
    let mut editor = it.host.up(&["mine", "--task", "new", "--no-ask"]);
    let [first, second] = [(); 2].map(|()| editor.open(&it.folder));
    let held = editor.send_prompt(
        &first,
        &format!("{}; await cancelled", saying("touch first; echo begun")),
    );
    editor.wait_for(|message| message["params"]["update"]["content"]["text"] == "begun");
    assert_eq!(editor.sh(&second, "touch second; ls"), "second");
    editor.notify("session/cancel", &json!({ "sessionId": first }));
    editor.answer(held).unwrap();
    assert_holds(editor.said(), &[", as task `task-"]);
    editor.close().ok();

    let mut editor = it.host.up(&["mine", "--task", "new", "--no-ask"]);
    for (session, file) in [(second, "second"), (first, "first")] {
        editor
            .request(
                "session/load",
                &json!({ "sessionId": session, "cwd": it.folder, "mcpServers": [] }),
            )
            .unwrap();
        assert_eq!(editor.sh(&session, "ls"), file);
    }
    assert_eq!(
        it.host
            .run(&["tasks", "--all", "--json"])
            .json()
            .as_array()
            .unwrap()
            .len(),
        2
    );
    assert_eq!(listed(&it.host), [""; 0]);
}
