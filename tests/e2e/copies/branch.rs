//! `apply --branch`.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::{Stranger, spaced};
use crate::support::{Run, assert_holds, read, write};

/// Returns the path and the content of each file in the person's `.git`.
fn files_of_git(stranger: &Stranger) -> BTreeSet<(PathBuf, Vec<u8>)> {
    let mut files = BTreeSet::new();
    for entry in walkdir::WalkDir::new(stranger.path(".git"))
        .into_iter()
        .flatten()
    {
        if entry.path().is_file() {
            let name = entry.path().strip_prefix(&stranger.folder).unwrap();
            files.insert((name.into(), std::fs::read(entry.path()).unwrap()));
        }
    }
    files
}

#[test]
fn the_agents_commits_and_the_rest_become_a_branch_and_nothing_else_is_written() {
    let stranger = Stranger::new(&[("a", "a"), ("gone", "gone"), ("mine", "mine")]);
    write(stranger.path("mine"), "not committed");
    stranger.turn(
        &[],
        "echo one > a; git commit -qm first-of-the-agent a; rm gone; mkdir d; echo two > d/b",
    );
    let before = files_of_git(&stranger);

    // With no git on the PATH, the host cannot be running one.
    let mut apply = stranger
        .host
        .runner(["apply", "mine", "--branch", "agent/work"]);
    let made = apply
        .current_dir(&stranger.folder)
        .env("PATH", "")
        .run()
        .ok();
    assert_eq!(made, "branch agent/work has 2 new commits\n");
    let after = files_of_git(&stranger);
    let new: Vec<_> = after
        .difference(&before)
        .map(|(path, _)| path.extension().unwrap_or(path.as_os_str()))
        .collect();
    assert_eq!(new, ["idx", "pack", ".git/refs/heads/agent/work"]);
    assert!(after.is_superset(&before));
    stranger.git(&["fsck", "--strict", "--full"]);
    assert_eq!(stranger.status(), " M mine\n");
    assert_eq!(
        stranger.git(&["log", "--format=%an|%b", "-1", "agent/work"]),
        "Host User|Work of mine.\n\n"
    );
    assert_eq!(
        stranger.git(&["log", "--format=%s|%an", "main..agent/work^"]),
        "first-of-the-agent|Host User\n"
    );
    assert_eq!(
        stranger.git(&["diff", "--name-status", "main", "agent/work"]),
        "M\ta\nA\td/b\nD\tgone\n"
    );

    for (name, why) in [
        ("main", "a branch main already"),
        ("agent", "agent/work already"),
        ("../x", "no branch named"),
        ("a..b", "no branch named"),
    ] {
        stranger
            .run(&["apply", "mine", "--branch", name])
            .fails_with(&[why]);
    }
}

#[test]
fn a_commit_that_git_would_refuse_to_fetch_is_not_written() {
    let stranger = Stranger::new(&[("a", "a")]);
    stranger.turn(&[], "true");
    stranger
        .run(&["apply", "mine", "--branch", "x"])
        .fails_with(&["holds no work"]);
    let printed = stranger.turn(
        &[],
        r"blob=$(git rev-parse HEAD:a)
        inner=$(printf '100644 blob %s\tconfig\n' $blob | git mktree)
        bad=$(git commit-tree -p HEAD -m bad $(printf '40000 tree %s\t.git\n' $inner | git mktree))
        git update-ref HEAD $(git commit-tree -p $bad -m fine HEAD^{tree}); git log --format=%s",
    );
    assert_holds(printed, &["fine\nbad\n"]);
    let before = files_of_git(&stranger);
    stranger
        .run(&["apply", "mine", "--branch", "x"])
        .fails_with(&["hasDotgit"]);
    assert!(files_of_git(&stranger) == before);
}

#[test]
#[ignore = "heavy: starts many machines"]
fn other_shapes_of_repository_get_a_branch() {
    let mut stranger = Stranger::new(&[("a", "a")]);
    stranger.git(&["commit", "--quiet", "--allow-empty", "--message=second"]);
    let origin = format!("file://{}", stranger.folder.display());
    let root = stranger.host.root.clone();
    let shapes: [(_, &[_]); 4] = [
        ("shallow", &["clone", "--depth=1", &origin]),
        ("sha256", &["init", "--object-format=sha256"]),
        ("reftable", &["init", "--ref-format=reftable"]),
        ("linked", &["-C", "stranger", "worktree", "add", "--detach"]),
    ];
    for (name, command) in shapes {
        stranger.folder = root.join(name);
        stranger.host.git(
            &root,
            &[command, &[stranger.folder.to_str().unwrap()]].concat(),
        );
        stranger.turn(&[], "echo new > b");
        stranger.run(&["apply", "mine", "--branch", "work"]).ok();
        assert_eq!(stranger.git(&["show", "work:b"]), "new\n");
        stranger.git(&["fsck", "--strict"]);
    }
}

#[test]
fn a_branch_has_what_another_task_did_too_and_names_what_it_lacks() {
    let stranger = Stranger::new(&[("a", "a")]);
    stranger.turn(&["--task", "first"], "echo same > a");
    stranger.turn(
        &[],
        "git commit -q --allow-empty -m aside; git branch aside; git reset -q HEAD~; echo same > a",
    );
    stranger.run(&["apply", "mine", "--task", "first"]).ok();
    let made = stranger.run(&["apply", "mine", "--branch", "work"]);
    assert_holds(&made.stderr, &["on branch aside", "--bundle"]);
    assert_eq!(stranger.git(&["show", "work:a"]), "same\n");
}

#[test]
fn a_branch_conflicts_with_the_persons_later_commit_and_reverts_none_of_it() {
    let stranger = Stranger::new(&[("a", &spaced(&["five", "fifty"]))]);
    stranger.turn(&[], "sed -i s/five/agent/ a");
    stranger.as_person("sed -i 's/five/person/; s/fifty/also/' a; git commit -qam both");
    stranger.turn(&[], "true");
    stranger.run(&["apply", "mine", "--branch", "work"]).ok();

    assert_holds(stranger.as_person("git merge work || true"), &["CONFLICT"]);
    let marked = "<<<<<<< HEAD\nperson\n=======\nagent\n>>>>>>> work";
    assert_eq!(read(stranger.path("a")), spaced(&[marked, "also"]));
}

#[test]
fn a_branch_has_none_of_the_persons_uncommitted_work_although_the_agent_committed_it() {
    let stranger = Stranger::new(&[("settings", &spaced(&["token", "size"]))]);
    write(stranger.path("settings"), spaced(&["canary", "size"]));
    write(stranger.path("notes"), "canary\n");
    stranger.turn(
        &[],
        "sed -i s/size/agent/ settings; git add -A; git commit -qm all",
    );
    let made = stranger.run(&["apply", "mine", "--branch", "work"]);
    assert_holds(&made.stderr, &["were made again"]);

    assert_eq!(stranger.git(&["log", "--format=%s", "main..work"]), "all\n");
    assert_eq!(
        stranger.git(&["show", "work:settings"]),
        spaced(&["token", "agent"])
    );
    let objects =
        stranger.as_person("git cat-file --batch-all-objects --batch | grep -ac canary || true");
    assert_eq!(objects, "0");
}

#[test]
fn a_branch_has_nothing_that_was_discarded_although_the_agent_committed_it() {
    let stranger = Stranger::new(&[("a", "a"), ("b", "b")]);
    stranger.turn(
        &[],
        "echo canary > keys; git add -A; git commit -qm keys
        echo canary first > draft; git add -A; git commit -qm draft
        echo wanted > a; echo canary > b; git commit -qam both
        rm draft; echo canary second > renamed",
    );
    stranger
        .run(&["discard", "mine", "keys", "b", "renamed"])
        .ok();
    stranger.turn(&[], "echo later > c");
    stranger.run(&["apply", "mine", "--branch", "work"]).ok();

    let subjects = stranger.git(&["log", "--format=%s", "main..work^"]);
    assert_eq!(subjects, "both\n");
    let changed = stranger.git(&["diff", "--name-only", "main", "work"]);
    assert_eq!(changed, "a\nc\n");
    let objects =
        stranger.as_person("git cat-file --batch-all-objects --batch | grep -ac ^canary || true");
    assert_eq!(objects, "0");
}

#[test]
fn a_change_that_rests_on_uncommitted_work_makes_no_branch_until_that_is_committed() {
    let stranger = Stranger::new(&[]);
    write(stranger.path("draft"), "person\n");
    stranger.turn(&[], "echo agent >> draft");
    let branch = || stranger.run(&["apply", "mine", "--branch", "work"]);
    branch().fails_with(&["have not committed, in draft"]);
    stranger.as_person("git add draft; git commit -qm draft");
    branch().ok();
    assert_eq!(stranger.git(&["show", "work:draft"]), "person\nagent\n");
}

#[test]
fn a_tasks_branch_starts_from_its_own_base_whatever_the_person_has_checked_out() {
    let stranger = Stranger::new(&[("a", "old\n")]);
    let task = ["--task", "job"];
    stranger.turn(&task, "echo new > a; git commit -qam agent");
    stranger.as_person("git switch -qc experiment; touch b; git add b; git commit -qm experiment");
    stranger.turn(&task, "true");
    stranger
        .run(&["apply", "mine", "--task", "job"])
        .fails_with(&["done on branch main", "on branch experiment"]);
    assert_eq!(stranger.status(), "");

    stranger
        .run(&["apply", "mine", "--task", "job", "--branch", "work"])
        .ok();
    assert_eq!(
        stranger.git(&["log", "--format=%s", "work"]),
        "agent\nfirst\n"
    );
    assert_eq!(
        stranger.run(&["undo", "mine"]).ok(),
        "removed branch work\n"
    );
    assert_eq!(stranger.git(&["branch", "--list", "work"]), "");
}

#[test]
fn a_file_in_lfs_is_on_the_branch_and_in_the_patch_and_outlives_the_copy() {
    let stranger = Stranger::new(&[]);
    stranger.as_person(
        "git lfs install --local; git lfs track '*.bin'; echo old > a.bin
        git add .; git commit -qm lfs",
    );
    stranger.turn(
        &[],
        "echo changed > a.bin; git commit -qam agent; echo new > b.bin",
    );
    let patch = stranger.host.root.join("work.patch");
    write(&patch, stranger.run(&["diff", "mine", "--patch"]).ok());
    stranger.run(&["apply", "mine", "--branch", "work"]).ok();
    stranger.run(&["prune", "--work"]).ok();

    assert_holds(stranger.git(&["show", "work:b.bin"]), &["oid sha256:"]);
    let contents = stranger.as_person("git switch -q work; cat a.bin b.bin; git switch -q main");
    assert_eq!(contents, "changed\nnew");
    stranger.git(&["apply", patch.to_str().unwrap()]);
    assert_eq!(stranger.as_person("cat a.bin b.bin"), contents);
}

#[test]
fn a_subfolders_branch_leaves_the_rest_as_it_is_and_names_what_is_flagged() {
    let mut stranger = Stranger::new(&[("part/a", "old\n"), ("other/b", "old\n")]);
    stranger.folder.push("part");
    stranger.turn(
        &[],
        "echo new > a; mkdir .vscode; echo {} > .vscode/tasks.json",
    );
    let made = stranger.run(&["apply", "mine", "--branch", "work"]);
    assert_holds(&made.stderr, &[".vscode/tasks.json (flagged: "]);
    assert_eq!(
        stranger.git(&["diff", "--name-status", "main", "work"]),
        "A\tpart/.vscode/tasks.json\nM\tpart/a\n"
    );
}

#[test]
fn a_change_inside_a_submodule_makes_no_branch_and_is_applied() {
    let stranger = Stranger::new(&[]);
    stranger.as_person(
        "git init -q ../library; cd ../library; echo old > a; git add .; git commit -qm first; cd -
        git -c protocol.file.allow=always submodule -q add ../library module
        git commit -qm module",
    );
    stranger.turn(&[], "echo new > module/a");
    stranger
        .run(&["apply", "mine", "--branch", "work"])
        .fails_with(&["inside a submodule: module/a"]);
    assert_eq!(stranger.run(&["apply", "mine"]).ok(), "modified module/a\n");
}

#[test]
fn an_untracked_file_that_the_agent_renamed_is_on_no_branch_and_in_no_commit() {
    let stranger = Stranger::new(&[]);
    let branch = || stranger.run(&["apply", "mine", "--branch", "work"]);
    write(stranger.path("token"), "canary\n");
    stranger.turn(&[], "mv token moved; git add -A; git commit -qm move");
    branch().fails_with(&["have not committed, in token"]);

    stranger.turn(&[], "git rm -q moved; touch made; git commit -qm remove");
    branch().ok();
    assert!(!stranger.git(&["log", "--patch", "work"]).contains("canary"));
}
