//! `apply --branch`.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::Stranger;
use crate::support::{Run, assert_holds, write};

fn files_of_git(it: &Stranger) -> BTreeSet<(PathBuf, Vec<u8>)> {
    let files = walkdir::WalkDir::new(it.path(".git"))
        .into_iter()
        .flatten()
        .filter(|it| it.path().is_file());
    files
        .map(|file| {
            (
                file.path().strip_prefix(&it.folder).unwrap().into(),
                std::fs::read(file.path()).unwrap(),
            )
        })
        .collect()
}

#[test]
fn the_agents_commits_and_the_rest_become_a_branch_and_nothing_else_is_written() {
    let it = Stranger::new(&[("a", "a"), ("gone", "gone"), ("mine", "mine")]);
    write(it.path("mine"), "not committed");
    it.turn(
        &[],
        "echo one > a; git commit -qm first-of-the-agent a; rm gone; mkdir d; echo two > d/b",
    );
    let before = files_of_git(&it);

    // With no git on the PATH, the host cannot be running one.
    let mut apply = it.host.runner(["apply", "mine", "--branch", "agent/work"]);
    let made = apply.current_dir(&it.folder).env("PATH", "").run().ok();
    assert_eq!(made, "branch agent/work has 2 new commits\n");
    let after = files_of_git(&it);
    let new: Vec<_> = after
        .difference(&before)
        .map(|(path, _)| path.extension().unwrap_or(path.as_os_str()))
        .collect();
    assert_eq!(new, ["idx", "pack", ".git/refs/heads/agent/work"]);
    assert!(after.is_superset(&before));
    it.git(&["fsck", "--strict", "--full"]);
    assert_eq!(it.status(), " M mine\n");
    assert_eq!(
        it.git(&["log", "--format=%s|%an", "main..agent/work"]),
        "Work of mine|Host User\nfirst-of-the-agent|Host User\n"
    );
    assert_eq!(
        it.git(&["diff", "--name-status", "main", "agent/work"]),
        "M\ta\nA\td/b\nD\tgone\n"
    );

    for (name, why) in [
        ("main", "a branch main already"),
        ("agent", "agent/work already"),
        ("../x", "no branch named"),
        ("a..b", "no such name"),
    ] {
        it.run(&["apply", "mine", "--branch", name])
            .fails_with(&[why]);
    }
}

#[test]
fn a_commit_that_git_would_refuse_to_fetch_is_not_written() {
    let it = Stranger::new(&[("a", "a")]);
    it.turn(&[], "true");
    it.run(&["apply", "mine", "--branch", "x"])
        .fails_with(&["holds no work"]);
    let printed = it.turn(&[], r"blob=$(git rev-parse HEAD:a); inner=$(printf '100644 blob %s\tconfig\n' $blob | git mktree)
        bad=$(git commit-tree -p HEAD -m bad $(printf '40000 tree %s\t.git\n' $inner | git mktree))
        git update-ref HEAD $(git commit-tree -p $bad -m fine HEAD^{tree}); git log --format=%s");
    assert_holds(printed, &["fine\nbad\n"]);
    let before = files_of_git(&it);
    it.run(&["apply", "mine", "--branch", "x"])
        .fails_with(&["hasDotgit"]);
    assert!(files_of_git(&it) == before);
}

#[test]
fn other_shapes_of_repository_get_a_branch_or_the_reason() {
    let mut it = Stranger::new(&[("a", "a")]);
    it.git(&["commit", "--quiet", "--allow-empty", "--message=second"]);
    let (origin, root) = (
        format!("file://{}", it.folder.display()),
        it.host.root.clone(),
    );
    let shapes: [(_, &[_]); 4] = [
        ("shallow", &["clone", "--depth=1", &origin]),
        ("sha256", &["init", "--object-format=sha256"]),
        ("reftable", &["init", "--ref-format=reftable"]),
        ("linked", &["-C", "stranger", "worktree", "add", "--detach"]),
    ];
    for (name, command) in shapes {
        it.folder = root.join(name);
        it.host
            .git(&root, &[command, &[it.folder.to_str().unwrap()]].concat());
        it.turn(&[], "echo new > b");
        let made = it.run(&["apply", "mine", "--branch", "work"]);
        if name == "reftable" {
            made.fails_with(&["reftable", "--bundle"]);
        } else {
            made.ok();
            assert_eq!(it.git(&["show", "work:b"]), "new\n");
            it.git(&["fsck", "--strict"]);
        }
    }
}

#[test]
fn a_branch_has_what_another_task_did_too_and_names_what_it_lacks() {
    let it = Stranger::new(&[("a", "a")]);
    it.turn(&["--task", "first"], "echo same > a");
    it.turn(
        &[],
        "git commit -q --allow-empty -m aside; git branch aside; git reset -q HEAD~; echo same > a",
    );
    it.run(&["apply", "mine", "--task", "first"]).ok();
    let made = it.run(&["apply", "mine", "--branch", "work"]);
    assert_holds(&made.stderr, &["on branch aside", "--bundle"]);
    assert_eq!(it.git(&["show", "work:a"]), "same\n");
}
