//! The history in the copy of a folder that is below its repository's top.

use super::Stranger;
use crate::support::assert_holds;

/// Returns `apps/web`, in a repository whose other files all say "secret".
fn subfolder() -> Stranger {
    let mut stranger = Stranger::new(&[
        (".gitignore", "*.log\n"),
        (".gitattributes", "*.txt text\n"),
        ("key", "secret at the top\n"),
        ("apps/api/key", "secret beside\n"),
        ("apps/web/page", "one\n"),
    ]);
    stranger.as_person(
        "echo two >> apps/web/page; echo secret too >> key; git commit -qam second
        git notes add -m 'secret note'",
    );
    stranger.folder.push("apps/web");
    stranger
}

/// Prints each content that the copy's git has, and that is from outside.
const LEAKS: &str = "git cat-file --batch-all-objects --batch 2>&1 | grep -a secret; true";

#[test]
fn git_works_in_a_subfolder_and_has_no_content_from_outside_it() {
    let stranger = subfolder();
    let (mut editor, session) = stranger.session(&[]);
    let inspect = "git log --format=%s; git blame -s page; git log -p --format=%s --relative -- .
        git status --short -- .; git diff --relative; git rev-parse --show-prefix";
    let steps = [
        "echo three >> page",
        "echo secret staged > ../api/new; git add -A ..; git commit -qm third",
        "git rm -q ../../key; echo four >> page; git commit -qam fourth",
    ];
    for step in steps {
        stranger.assert_copy_follows(&mut editor, &session, step, inspect);
        assert_eq!(editor.sh(&session, LEAKS), "");
    }
    assert_holds(editor.said(), &["below its repository's top"]);

    let everyday = "set -e; touch out.log; git log -p > /dev/null; echo draft > page; git stash -q
        git stash drop -q; git checkout -q HEAD~2; git checkout -q main; git reset -q --hard
        git gc -q; rm out.log; cd ../..; git status --short; ls . apps";
    assert_eq!(editor.sh(&session, everyday), ".:\napps\n\napps:\nweb");
    editor.close().ok();
    assert_holds(stranger.run(&["prune"]).stderr, &["which was used in"]);
}

#[test]
fn a_commit_in_a_subfolders_copy_changes_nothing_outside_and_becomes_a_branch() {
    let stranger = subfolder();
    stranger.as_person("echo secret staged > ../../key; git add ../../key");
    let (mut editor, session) = stranger.session(&[]);
    let commit = |name: &str| {
        format!(
            "printf 'a\\r\\n' > {name}.txt; git -c core.safecrlf=false add -A
            git -c core.safecrlf=false commit -qam {name}
            git show --format= --name-status --no-relative"
        )
    };
    assert_eq!(editor.sh(&session, &commit("a")), "A\tapps/web/a.txt");
    stranger.as_person("git commit -qm outside; git rm -q ../api/key");
    assert_eq!(editor.sh(&session, &commit("b")), "A\tapps/web/b.txt");
    assert_eq!(editor.sh(&session, LEAKS), "");
    assert_eq!(editor.sh(&session, "git cat-file -s HEAD:./a.txt"), "2");
    let tip = editor.sh(
        &session,
        "touch f.log; git add -f f.log; git rev-parse HEAD",
    );
    editor.close().ok();

    assert_eq!(
        stranger.changes(),
        ["added a.txt", "added b.txt", "added f.log"]
    );
    stranger
        .run(&["diff", "mine", "--bundle", "../bundle"])
        .ok();
    stranger.as_person("git bundle verify -q ../bundle");
    stranger.run(&["apply", "mine", "--branch", "work"]).ok();
    assert_eq!(stranger.as_person("git rev-parse work~"), tip);
    assert_eq!(
        stranger.as_person("git fsck --no-dangling; git diff --name-only main...work"),
        "apps/web/a.txt\napps/web/b.txt\napps/web/f.log"
    );
}

#[test]
fn a_subfolders_copy_merges_undoes_and_follows_commits_that_change_files_outside() {
    let stranger = subfolder();
    stranger.as_person("git -C ../.. sparse-checkout set --cone --sparse-index apps/web");
    stranger.turn(&[], "touch new; git add new; git commit -qm agent");
    stranger.as_person("echo secret later >> ../../key; git commit -qam outside");
    let merge = "git merge --no-edit refs/acp-runner/host; git status --short";
    assert_eq!(
        stranger.turn(&[], merge),
        "Merge made by the 'ort' strategy.\n"
    );
    stranger.run(&["undo", "mine"]).ok();
    let inspect = "git status --short; git log -1 --format=%s";
    assert_eq!(stranger.turn(&[], inspect), "agent\n");

    stranger.run(&["apply", "mine"]).ok();
    stranger.as_person("git add new; echo secret last >> ../../key; git commit -qam taken");
    assert_eq!(stranger.turn(&[], inspect), "taken\n");
}

#[test]
fn a_folder_that_the_repository_does_not_track_gets_none_of_its_history() {
    let mut stranger = subfolder();
    stranger.as_person("mkdir ../download; touch ../download/a");
    stranger.folder.set_file_name("download");
    let (mut editor, session) = stranger.session(&[]);
    let own = "ls -A; git init -q; git add a; git commit -qm own";
    assert_eq!(editor.sh(&session, own), "a");
    assert_holds(editor.said(), &["no history", "tracks nothing in it"]);

    stranger.as_person("git add a; git commit -qm tracked");
    let inspect = "git status --short; git log --format=%s";
    assert_eq!(editor.sh(&session, inspect), "own");
}
