//! `gh` in a machine, and `pr`, with the real `gh` against a mock.

use serde_json::json;

use super::github::{PULL_REQUEST, TOKEN};
use super::{Project, answer_forge_with, commit, forge_questions};
use crate::support::{RealAgent, Step, Tmux, assert_holds, model, write};

#[test]
#[ignore = "heavy: needs gh"]
fn gh_reads_freely_in_a_trusted_folder_asks_before_it_writes_and_refuses_all_else() {
    let mut project = Project::trusted();
    let github = project.add_github("node", &[]);
    let secret = project.host.user.join("secret");
    write(&secret, "of the host's");
    let mut session = project.session(&["--mode", "full-access"]);
    session.sh(
        "no",
        &format!("git switch -qc login; {}", commit("a", "second")),
    );

    let create = "echo '``` @all' | gh pr create --title Login --body-file -";
    let shown = [
        "`github.com/acme/shop`, from `login`",
        "````text\nLogin\n\n``` @all\n````",
    ];
    session
        .sh("no", create)
        .asked(&shown, &["the user said no"]);
    assert!(github.lock().unwrap().requests.is_empty());
    session.sh("yes", create).asked(&shown, &[PULL_REQUEST]);
    let comment = "echo ready >/tmp/body; gh pr comment -F /tmp/body";
    session
        .sh("yes", comment)
        .asked(&["ready"], &[PULL_REQUEST]);
    assert_eq!(github.lock().unwrap().comments, ["ready\n"]);

    let from_host = format!("gh pr comment 7 --body-file {}", secret.display());
    for (command, printed) in [
        ("gh pr view", "title:\tLogin"),
        (
            "gh pr view 7 --json title --jq '.title, env.GH_TOKEN'",
            "Login\nnull",
        ),
        ("gh pr diff 7", "diff --git"),
        ("gh pr checks; echo code $?", "code 1"),
        ("gh pr checks 7 --json name,state", "FAILURE"),
        ("gh issue view 3 --json title", "It is broken"),
        ("gh run view 9 --log", "assertion failed"),
        (
            "gh pr view 7 --repo acme/vault",
            "is nothing in github.com/acme/shop",
        ),
        (
            "gh issue view https://github.com/acme/vault/issues/1",
            "is nothing in",
        ),
        ("gh auth token", "has only gh pr create"),
        ("gh api user", "has only gh pr create"),
        (&from_host, "cannot read"),
    ] {
        session.sh("yes", command).unasked(&[printed]);
    }
    let requests = github.lock().unwrap().requests.join("\n");
    assert!(!requests.contains("vault"), "{requests}");

    project.run(&["trust", "--remove", "."]).ok();
    let mut session = project.session(&[]);
    session
        .sh("no", "gh pr diff 7")
        .asked(&["github.com/acme/shop"], &["the user said no"]);
    session
        .sh("yes", "gh pr diff 7; gh pr diff 7")
        .asked(&[], &["diff --git"]);
}

#[test]
#[ignore = "heavy: needs gh"]
fn gemini_commits_pushes_and_opens_a_pull_request_after_two_yeses_with_no_credential() {
    let mut project = Project::new();
    let model = model();
    let gemini = RealAgent::GEMINI;
    let github = project.add_github("gemini", &[]);
    project.host.become_ordinary_user();
    gemini.install(&project.host, &model, &json!({}));
    // The pattern does not match its own text, which the agent's log has.
    let pattern = TOKEN.replace('_', "[_]");
    let search = format!(
        "grep -rlsa '{pattern}' /proc/[0-9]*/environ /ahpd /home /run /tmp /etc . | wc -l | \
         sed 's/^/found in /'"
    );
    let commands = [
        "git switch -c login && echo two >a && git commit -am 'Mend the login'",
        "git push -u origin login",
        "gh pr create --fill",
        &search,
    ];
    model.script(
        "ship it",
        commands.map(|command| gemini.shell(command)).into(),
    );
    let mut editor = project.host.up(&["gemini"]);
    answer_forge_with(&mut editor, "yes");
    let session = editor.open(&project.folder);
    editor.prompt(&session, "ship it").unwrap();

    let results = model.results("ship it").unwrap().join("\n");
    assert_holds(results, &["[new branch]", PULL_REQUEST, "found in 0"]);
    assert_eq!(forge_questions(&editor).len(), 2);
    assert_eq!(project.subjects("login"), ["Mend the login", "first"]);
    let opened = github.lock().unwrap().pull_request.clone().unwrap();
    assert_eq!(opened["title"], "Mend the login");
    assert_eq!(opened["headRefName"], "login");
}

#[test]
#[ignore = "heavy: needs gh"]
fn pr_opens_a_background_tasks_pull_request_and_updates_a_body_that_nobody_has_edited() {
    let mut project = Project::new();
    let model = model();
    let gemini = RealAgent::GEMINI;
    let github = project.add_github("gemini", &[]);
    gemini.install(&project.host, &model, &json!({}));
    let work = |prompt: &str, command: &str| {
        model.script(
            prompt,
            vec![gemini.shell(command), Step::Say("Done, @all.".into())],
        );
        let flags = ["--task", "login", "--detach", "--mode", "unrestricted"];
        project
            .run(&[&["run", "gemini", prompt][..], &flags].concat())
            .ok();
        assert_eq!(project.run(&["pr"]).ok().trim(), PULL_REQUEST);
        github.lock().unwrap().pull_request.clone().unwrap()
    };
    let opened = work("Mend the login", "echo two >a");
    assert_eq!(opened["title"], "Mend the login");
    assert_eq!(opened["headRefName"], "gemini/login");
    assert_eq!(opened["baseRefName"], "main");
    assert_holds(
        opened["body"].as_str().unwrap(),
        &["```text\nDone, @all.\n```"],
    );
    assert_holds(
        &work("Add a test", "echo t >test")["body"],
        &["Mend the login", "Add a test"],
    );

    github.lock().unwrap().pull_request.as_mut().unwrap()["body"] = "My own words".into();
    assert_eq!(work("Tidy up", "echo three >a")["body"], "My own words");
    assert_eq!(
        project.subjects("gemini/login"),
        ["Tidy up", "Add a test", "Mend the login", "first"]
    );
}

#[test]
#[ignore = "heavy: waits for a detached run"]
fn a_detached_runs_push_waits_for_attach_which_shows_its_commits() {
    let mut project = Project::new();
    let push = format!(
        "git switch -qc login; {}; git push origin login",
        commit("a", "second")
    );
    project.work(
        &["--task", "login", "--detach", "--mode", "full-access"],
        "Push",
        &push,
    );
    project.host.project.clone_from(&project.folder);
    let terminal = Tmux::start(&project.host, &["attach", "mine", "--task", "login"]);
    assert_holds(terminal.shows("Allow?"), &["push branch `login`", "second"]);
    assert_eq!(project.branches(), "main");
    terminal.enter("y");
    terminal.shows("Pushed");
    assert_eq!(project.subjects("login"), ["second", "first"]);
}
