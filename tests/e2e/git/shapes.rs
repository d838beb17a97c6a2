//! Each shape that a repository can have works, or the first message says what does not.

use std::path::Path;

use serde_json::json;

use super::{as_person, commits_in, plain_project, project, repository};
use crate::support::{Host, assert_holds, write};

/// Checks that a copy's git agrees with the person's before and after a commit of theirs. Returns
/// what the editor was told.
fn follows_in_a_copy(host: &Host, folder: &Path) -> String {
    let mut editor = host.up(&["mine", "--workspace", "copy"]);
    let session = editor.open(folder);
    let state = "git status -sb; git for-each-ref refs/heads refs/tags
        git -c advice.sparseIndexExpanded=false ls-files -t";
    for round in ["a", "b"] {
        let theirs = as_person(host, &format!("cd {}; {state}", folder.display()));
        assert_eq!(editor.sh(&session, state), theirs, "{}", editor.said());
        write(folder.join(round), round);
        host.git(folder, &["add", round]);
        host.git(folder, &["commit", "--quiet", "--message=more"]);
    }
    editor.said()
}

/// Checks git in a copy of `folder`, and then in the live folder.
fn works(host: &Host, folder: &Path) {
    follows_in_a_copy(host, folder);
    commits_in(host, folder);
}

#[test]
fn git_works_in_a_repository_in_its_subfolder_and_in_a_linked_worktree() {
    for place in ["project", "project/sub", "linked"] {
        let host = plain_project();
        host.git(&host.project, &["worktree", "add", "--quiet", "../linked"]);
        commits_in(&host, &host.trusted_folder(place));
    }
}

#[test]
fn a_subfolders_commit_never_reverts_what_the_person_committed_outside_it() {
    let host = plain_project();
    let mut editor = host.up(&["mine"]);
    let session = editor.open(&host.project.join("sub"));
    as_person(&host, "echo newer > top.txt; git commit -qam newer");
    editor.sh(&session, "echo agent > inner.txt; git commit -qam agent");
    assert_eq!(
        as_person(
            &host,
            "git show --format=%s --name-only; git status --short"
        ),
        "agent\n\nsub/inner.txt"
    );
}

#[test]
fn a_subfolders_commit_changes_nothing_outside_what_the_agent_touched() {
    let host = plain_project();
    repository(&host, &host.folder("library"), &[]);
    as_person(
        &host,
        r"git -c protocol.file.allow=always submodule -q add ../library deps/module
        git config submodule.deps/module.ignore all
        printf 'a\r\n' > crlf.txt; touch dropped.txt; git add .
        echo '*.txt text' > .gitattributes; git add .gitattributes; git commit -qm more
        echo draft > announced; git add -N announced",
    );
    let mut editor = host.up(&["mine"]);
    let session = editor.open(&host.project.join("sub"));
    let last = "git show --format= --name-status --ignore-submodules=none";
    assert_eq!(
        editor.sh(&session, "echo one > inner.txt; git commit -qam one"),
        ""
    );
    assert_eq!(as_person(&host, last), "M\tsub/inner.txt");

    as_person(&host, "git rm -q dropped.txt; git commit -qm dropped");
    assert_eq!(
        editor.sh(
            &session,
            "echo two > inner.txt; git add -A; git commit -qm two"
        ),
        ""
    );
    assert_eq!(as_person(&host, last), "M\tsub/inner.txt");
    assert_eq!(
        as_person(&host, "git status --short -- announced deps"),
        " A announced"
    );
    assert!(!editor.said().contains("out of step"), "{}", editor.said());
}

#[test]
fn a_subfolder_sees_a_conflict_elsewhere_as_the_persons_git_does() {
    let host = plain_project();
    as_person(
        &host,
        "git switch -qc side; echo side > top.txt; git commit -qam side; git switch -q main
        echo main > top.txt; git commit -qam main; git merge -q side || true",
    );
    let mut editor = host.up(&["mine"]);
    let session = editor.open(&host.project.join("sub"));
    let seen = editor.sh(&session, "git status --short; grep -v '^[<=>]' ../top.txt");
    assert_eq!(seen, "UU ../top.txt\nmain\nside");
}

#[test]
fn a_copys_commit_keeps_a_submodule_that_is_not_checked_out() {
    let host = plain_project();
    as_person(
        &host,
        "mkdir module; git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),module
        git commit -qm module",
    );
    let (mut editor, session) = host.session(&["--workspace", "copy"]);
    let commit = "echo agent > top.txt; git commit -qam agent; git show --format= --name-status";
    assert_eq!(editor.sh(&session, commit), "M\ttop.txt");
}

#[test]
#[ignore = "heavy: makes many refs"]
fn a_reftable_repository_works_with_many_refs_and_in_a_linked_worktree() {
    let host = project(&json!({}), &["--ref-format=reftable"]);
    as_person(
        &host,
        "seq 2000 | sed 's|.*|create refs/tags/t& HEAD|' | git update-ref --stdin
        git tag -am note annotated; git tag -d t7; git worktree add -q ../linked",
    );
    follows_in_a_copy(&host, &host.trusted_folder("linked"));
    works(&host, &host.project);
}

#[test]
#[ignore = "heavy: starts many machines"]
fn sha256_split_and_sparse_repositories_work() {
    let shapes: [(&[&str], &str); 4] = [
        (&["--object-format=sha256"], "true"),
        (&["--object-format=sha256", "--ref-format=reftable"], "true"),
        (
            &[],
            "git config core.splitIndex true; git update-index --split-index --index-version 4",
        ),
        (&[], "git sparse-checkout set --cone --sparse-index none"),
    ];
    for (flags, shape) in shapes {
        let host = project(&json!({}), flags);
        as_person(&host, shape);
        works(&host, &host.project);
    }
}

#[test]
#[ignore = "heavy: starts many machines"]
fn shallow_partial_and_borrowing_clones_work_or_say_what_does_not() {
    let host = plain_project();
    as_person(
        &host,
        "git config uploadpack.allowFilter true; echo two > top.txt; git commit -qam two",
    );
    let clone = |name: &str, flag: &str, from: &str| {
        as_person(&host, &format!("git clone -q {flag} {from}$PWD ../{name}"));
        host.trusted_folder(name)
    };
    works(&host, &clone("shallow", "--depth=1", "file://"));
    let partial = clone("partial", "--filter=blob:none", "file://");
    assert_holds(follows_in_a_copy(&host, &partial), &["partial clone"]);
    assert_holds(commits_in(&host, &partial).said(), &["partial clone"]);
    commits_in(&host, &clone("borrowing", "--shared", ""));
}

#[test]
fn a_repository_with_no_commit_takes_the_agents_first() {
    let host = Host::with_agent(&json!({}));
    write(host.user.join(".gitconfig"), super::IDENTITY);
    as_person(&host, "git init -qb trunk");
    assert_eq!(host.sh("touch a; git add a; git commit -qm root"), "");
    assert_eq!(
        as_person(&host, "git log --format=%s%d; git status --short"),
        "root (HEAD -> trunk)"
    );
}

#[test]
fn submodules_nested_clones_and_nested_worktrees_each_take_commits() {
    let host = plain_project();
    repository(&host, &host.folder("library"), &[]);
    as_person(
        &host,
        "git -c protocol.file.allow=always submodule -q add ../library deps/module; \
            echo /tools > .gitignore
        git add .; git commit -qm module; git clone -q ../library tools/clone; \
            git worktree add -q tools/trees/one",
    );
    let inner = "deps/module tools/clone tools/trees/one";
    let commit = format!(
        "for it in {inner}; do git -C $it commit -qm agent --allow-empty; done; \
         git commit -qam bump; git gc -q"
    );
    assert_eq!(host.sh(&commit), "");
    let seen = as_person(
        &host,
        &format!("for it in . {inner}; do git -C $it log -1 --format=%s; done; git status --short"),
    );
    assert_eq!(seen, "bump\nagent\nagent\nagent");
    follows_in_a_copy(&host, &host.project);
}

#[test]
fn a_bare_repository_is_not_written_and_its_worktrees_take_commits() {
    let host = plain_project();
    as_person(
        &host,
        "git clone -q --bare . ../all/.bare; cd ../all; echo 'gitdir: .bare' > .git; \
         git worktree add -q main",
    );
    let mut editor = host.up(&["mine"]);
    let session = editor.open(&host.trusted_folder("all"));
    let config = as_person(&host, "cat ../all/.bare/config");
    editor.sh(
        &session,
        "mkdir -p .bare; echo x >> .bare/config; git -C main commit -qm agent --allow-empty",
    );
    assert_eq!(as_person(&host, "cat ../all/.bare/config"), config);
    assert_eq!(
        as_person(&host, "git -C ../all log -1 --format=%s main --"),
        "agent"
    );
}

#[test]
fn a_git_pointer_that_its_target_does_not_confirm_mounts_nothing() {
    let host = Host::with_agent(&json!({}));
    let private = host.folder("private");
    repository(&host, &private, &[]);
    write(
        host.project.join(".git"),
        format!("gitdir: {}/.git\n", private.display()),
    );
    let (mut editor, session) = host.session(&[]);
    assert_eq!(editor.sh(&session, "ls .."), "project");
    assert_holds(editor.said(), &["cannot use git", "does not point back"]);
}

#[test]
fn a_damaged_repository_costs_the_session_only_its_git() {
    for workspace in ["live", "copy"] {
        let host = plain_project();
        write(host.project.join(".git/config"), "[core\n");
        let (mut editor, session) = host.session(&["--workspace", workspace]);
        assert_holds(
            editor.sh(&session, "echo x >> .git/config; cat top.txt"),
            &["top"],
        );
        let notice = if workspace == "live" {
            "cannot use git"
        } else {
            "no history"
        };
        assert_holds(editor.said(), &[notice]);
        assert_eq!(as_person(&host, "cat .git/config"), "[core");
    }
}
