//! `git push` and `git fetch` in a machine.

use serde_json::json;

use super::{ADDRESS, Project, answer_forge_with, commit, forge_question, forge_questions};
use crate::support::{Editor, assert_holds, read, wait_until, write, write_script};

const ALWAYS: &str = "Always for this branch";

#[test]
fn a_push_names_what_it_does_and_always_covers_only_additions_to_its_branch() {
    let project = Project::trusted();
    let mut session = project.session(&["--mode", "full-access"]);
    let first = format!(
        "git switch -qc login; {}; git push -u origin login",
        commit("a", "second")
    );
    session.sh("no", &first).asked(
        &[
            ADDRESS,
            "New branch `login`, with 1 commit",
            "`second`",
            ALWAYS,
        ],
        &["[remote rejected] login -> login (the user said no)"],
    );
    assert_eq!(project.branches(), "main");

    let pushed = session.sh("always", "git push -u origin login; git status -sb");
    pushed.asked(&[], &["[new branch]", "## login...origin/login"]);
    session
        .sh("no", &format!("{}; git push", commit("a", "third")))
        .unasked(&["login -> login"]);
    assert_eq!(project.subjects("login"), ["third", "second", "first"]);

    let ci = format!("{}; git push", commit(".github/workflows/a.yml", "ci"));
    let forced = "git reset -q --hard HEAD~2; git commit -q --amend -m other; git push";
    for (command, words) in [
        (ci, "`.github/workflows/a.yml`"),
        (
            format!("{forced} --force-with-lease"),
            "FORCED push to branch `login`: it drops 2",
        ),
        ("git push origin :login".into(), "DELETES branch `login`"),
        (
            "git push origin HEAD:main".into(),
            "That is the default branch",
        ),
        ("git tag v1; git push origin v1".into(), "New tag `v1`"),
    ] {
        let outcome = session.sh("no", &command);
        let question = outcome.asked(&[words], &["the user said no"]);
        assert!(!question.contains(ALWAYS));
    }
    assert_eq!(project.subjects("login"), ["third", "second", "first"]);

    session
        .sh("yes", "git push --force")
        .asked(&[], &["forced update"]);
    assert_eq!(project.subjects("login"), ["other", "first"]);
    project.run(&["answers", "--forget", "push:login"]).ok();
    session
        .sh("no", &format!("{}; git push", commit("a", "last")))
        .asked(&["Adds 1 commit"], &[]);
    session
        .sh("yes", "git push origin --delete login")
        .asked(&[], &["[deleted]"]);
    assert_eq!(project.branches(), "main");
}

#[test]
fn an_untrusted_folder_chooses_only_the_address_which_is_not_called_before_a_yes() {
    let project = Project::new();
    let canary = project.host.root.join("ran");
    let touch = format!("touch {}", canary.display());
    write_script(&project.folder.join(".git/hooks/pre-push"), &touch);
    project.shell(&format!(
        "git config core.sshCommand '{touch}'; git config credential.helper '!{touch}'
         git config remote.origin.receivepack '{touch}'; git config remote.origin.mirror true
         git remote add local {}; git remote add plain http://forge.test/a.git",
        project.remote.display()
    ));
    let mut session = project.session(&[]);
    session.sh(
        "no",
        &format!("git switch -qc login; {}", commit("a", "second")),
    );
    for (command, reason) in [
        ("git push local login", "neither HTTPS nor SSH"),
        ("git push plain login", "neither HTTPS nor SSH"),
        (
            "git push acp-runner::git@github.com:acme/vault.git login",
            "none of this folder's own",
        ),
        (
            "git push -o repo.private=false origin login",
            "push options are refused",
        ),
        (
            "git push origin login:refs/for/main",
            "only branches and tags",
        ),
        ("git push --dry-run origin login", "[new branch]"),
    ] {
        session.sh("yes", command).unasked(&[reason]);
    }
    session
        .sh("no", "git push origin login")
        .asked(&[ADDRESS, "not trusted"], &[]);
    assert!(!project.has_called_ssh());

    // The machine's word that `main` has these commits already must not hide them.
    let hidden = "git update-ref refs/remotes/origin/main HEAD; git push origin login";
    let outcome = session.sh("yes", hidden);
    assert_eq!(outcome.questions.len(), 2, "{}", outcome.printed);
    assert_holds(&outcome.questions[1], &["`second`"]);
    assert_eq!(project.subjects("login"), ["second", "first"]);
    assert!(!canary.exists());
    assert_eq!(
        project.shell("git branch --format='%(refname:short)'"),
        "main\n"
    );
}

#[test]
fn a_push_that_cannot_be_made_prints_the_true_reason_and_loses_nothing() {
    let project = Project::new();
    write(project.folder.join("notes"), "not committed\n");
    let mut session = project.session(&[]);
    let all =
        "git switch -qc login; echo two >a; git add -A; git commit -qm all; git push origin login";
    session
        .sh("yes", all)
        .unasked(&["work that the user has not committed, in `notes`"]);

    let hook = project.remote.join("hooks/pre-receive");
    write_script(&hook, "echo sign your commits; exit 1");
    let own = "git rm -q --cached notes; git commit -q --amend -m own; git push origin login";
    let declined = ["remote: sign your commits", "(pre-receive hook declined)"];
    session.sh("yes", own).asked(&[], &declined);
    std::fs::remove_file(hook).unwrap();

    let moved = project.remote.with_extension("moved");
    std::fs::rename(&project.remote, &moved).unwrap();
    session
        .sh("yes", "git push origin login")
        .unasked(&["does not appear to be a git repository"]);
    std::fs::rename(moved, &project.remote).unwrap();

    let tree = project.in_remote(&["rev-parse", "main^{tree}"]);
    let theirs = project.in_remote(&["commit-tree", tree.trim(), "-p", "main", "-m", "theirs"]);
    project.in_remote(&["branch", "login", theirs.trim()]);
    session
        .sh("yes", "git push origin login")
        .unasked(&["fetch first"]);
    let merged = session.sh(
        "yes",
        "git pull -q --rebase origin login; git push origin login",
    );
    merged.asked(&["Adds 1 commit"], &["login -> login"]);
    assert_eq!(project.subjects("login"), ["own", "theirs", "first"]);
}

#[test]
fn a_question_outlives_its_command_and_with_nobody_to_ask_nothing_is_pushed() {
    let project = Project::new();
    let work = format!(
        "git switch -qc login; {}; git push origin login 2>&1",
        commit("a", "second")
    );
    let turn = format!("await say(sh({}))", json!(work));
    let unattended = project.run(&["run", "mine", &turn, "--mode", "full-access"]);
    assert_holds(
        &unattended.stderr,
        &["refused: a request to push", "1 request refused"],
    );
    assert_holds(unattended.ok(), &["nobody has answered"]);

    let mut session = project.session(&[]);
    let editor = &mut session.editor;
    editor.respond = Box::new(|_| None);
    // The first command is ended while it waits, and the second joins its question.
    let script = "sh('timeout 3 git push origin login'); await say('ended');
        return sh('git push origin login 2>&1')";
    let prompt = editor.send_prompt(&session.id, script);
    let question = editor.wait_for(|message| forge_question(&message["params"]).is_some());
    editor.wait_for_text("ended");
    answer_forge_with(editor, "no");
    editor.reply(&question, &Editor::selected("yes"));
    editor.answer(prompt).unwrap();
    wait_until("it has arrived", || project.branches() == "login main");
    assert_eq!(forge_questions(editor).len(), 1);
    assert_holds(editor.said(), &["Pushed branch `login`"]);
}

#[test]
fn a_remote_that_only_ssh_reaches_is_fetched_through_the_host() {
    let mut project = Project::new();
    project.host.behind_proxy("node", &[]);
    project.in_remote(&["branch", "theirs", "main"]);
    let fetch = "git fetch origin; git branch -r";
    let mut session = project.session(&[]);
    assert!(!session.sh("no", fetch).printed.contains("origin/theirs"));
    assert!(!project.has_called_ssh());
    session
        .sh("yes", fetch)
        .asked(&[ADDRESS], &["origin/theirs"]);
    session
        .sh("yes", "git ls-remote git@github.com:acme/vault.git")
        .unasked(&["has no SSH"]);
    assert!(!read(project.host.root.join("calls")).contains("vault"));

    project.run(&["trust", "."]).ok();
    project
        .session(&[])
        .sh("no", fetch)
        .unasked(&["origin/theirs"]);
    let closed = project
        .session(&["--network", "none"])
        .sh("yes", "git push origin main:other");
    closed.unasked(&["has no network"]);
}
