//! `pr`, which pushes a task's branch.

use serde_json::json;

use super::Project;
use crate::support::{assert_holds, read, write_script};

impl Project {
    /// Takes one turn whose prompt begins with `subject`, and in which the agent runs a shell
    /// command.
    pub(super) fn work(&self, flags: &[&str], subject: &str, command: &str) {
        let prompt = format!(
            "{subject}:\nsh({}); await say('Done, @all.')",
            json!(command)
        );
        self.run(&[&["run", "mine", &prompt], flags].concat()).ok();
    }
}

#[test]
fn pr_pushes_a_tasks_branch_and_a_second_call_adds_to_it() {
    let project = Project::new();
    let link = "https://forge.test/acme/shop/pulls/new/login";
    write_script(
        &project.remote.join("hooks/post-receive"),
        &format!("echo Visit {link}"),
    );
    project.shell("echo mine >notes");
    project.work(&["--task", "login"], "Login", "echo two >a");
    assert_eq!(project.run(&["pr"]).ok().trim(), link);
    assert_eq!(project.subjects("mine/login"), ["Login:", "first"]);
    let shown = project.in_remote(&["show", "--format=%an", "--name-only", "mine/login"]);
    assert_eq!(shown, "Host User\n\na\n");
    assert_holds(project.run(&["pr", "login"]).stderr, &["up to date"]);

    // The person has added a commit of their own to the branch meanwhile.
    project.shell("git switch -q mine/login; echo own >b; git add b; git commit -qm own");
    project.work(&["--task", "login"], "More", "echo three >c");
    project
        .run(&["pr"])
        .fails_with(&["you have branch `mine/login` checked out"]);
    project.shell("git switch -q main");
    project.run(&["pr"]).ok();
    assert_eq!(
        project.subjects("mine/login"),
        ["More:", "own", "Login:", "first"]
    );
    assert_eq!(
        project.in_remote(&["ls-tree", "--name-only", "mine/login"]),
        "a\nb\nc\n"
    );
    assert_eq!(read(project.folder.join("a")), "one\n");
}

#[test]
fn pr_stops_at_a_change_to_ci_and_at_the_persons_unpushed_commits() {
    let project = Project::new();
    project.work(&["--task", "ci"], "Checks", "echo x >.gitlab-ci.yml");
    project.shell("git commit -q --allow-empty -m private");
    project.work(&["--task", "later"], "Later", "echo two >a");
    project
        .run(&["pr"])
        .fails_with(&["name one: mine --task ci, mine --task later"]);
    project
        .run(&["pr", "ci"])
        .fails_with(&["changes CI", ".gitlab-ci.yml", "--yes"]);
    project
        .run(&["pr", "later"])
        .fails_with(&["commits of yours", "`private`"]);
    assert_eq!(project.branches(), "main");
    project.run(&["pr", "ci", "--yes"]).ok();
    assert_eq!(project.subjects("mine/ci"), ["Checks:", "first"]);
}
