//! Git inside the submodules of a copy.

use super::Stranger;
use crate::support::assert_holds;

/// Returns a repository with the submodule `deps/lib`, which has the submodule `deep`.
fn with_submodules() -> Stranger {
    let stranger = Stranger::new(&[("top", "top\n")]);
    stranger.as_person(
        "git config --global protocol.file.allow always
        for name in deep library; do
            git init -qb main ../$name; cd ../$name; echo $name > file; git add .
            git commit -qm $name; cd -
        done
        git -C ../library submodule -q add ../deep; git -C ../library commit -qm nested
        git submodule -q add ../library deps/lib; git commit -qm module
        git submodule -q update --init --recursive",
    );
    stranger
}

#[test]
#[ignore = "heavy: starts many machines"]
fn git_in_a_submodule_follows_the_persons_and_has_none_of_their_secrets() {
    let stranger = with_submodules();
    let stashed = stranger.as_person(
        "cd deps/lib; git remote set-url origin https://me:token@forge.test/library
        echo secret > file; git stash -q; git rev-parse stash:file",
    );
    let (mut editor, session) = stranger.session(&[]);
    let leaks = format!("git -C deps/lib cat-file -e {stashed} && echo sent; grep -rl :token .git");
    assert_eq!(editor.sh(&session, &format!("{leaks}; true")), "");

    let inspect = "echo start; git status --short; git submodule status --recursive | cut -d'(' -f1
        git submodule foreach --recursive 'git status --short; git log --format=%s; git diff'
        find . -name .git | sort";
    let steps = [
        "true",
        "cd deps/lib/deep; echo more >> file; git commit -qam more; echo staged > new; git add new",
        "cd deps/lib; git -C deep commit -qm new; git commit -qam bump; cd -; git commit -qam bump",
        "git mv deps/lib moved",
        "git commit -qm moved; git submodule -q deinit moved",
        "git submodule -q update --init --recursive",
    ];
    for step in steps {
        stranger.assert_copy_follows(&mut editor, &session, step, inspect);
    }
    assert!(!editor.said().contains("ubmodule `"), "{}", editor.said());
    editor.close().ok();
    assert_holds(stranger.run(&["prune"]).stderr, &["which was used in"]);
}

#[test]
fn what_the_agent_does_in_a_submodules_git_is_work_even_once_the_submodule_is_gone() {
    let stranger = with_submodules();
    let printed = stranger.sh(
        "cd deps/lib; echo agent > file; git commit -qam agent; git log -1 --format='%an %s'
        git rm -q --cached file; cd deep; echo staged > file; git add file; echo deep > file",
    );
    assert_eq!(printed, "Host User agent");
    assert_eq!(
        stranger.run(&["apply", "mine"]).ok(),
        "modified deps/lib/file\n"
    );
    let work = [
        "kept mine's copy of",
        "commits of its own on branch main in the submodule deps/lib",
        "staged changes in the submodule deps/lib",
        "content that is only staged in the submodule deps/lib/deep",
    ];
    let said = stranger.run(&["prune"]).stderr;
    assert_holds(&said, &work);
    assert!(!said.contains("nested repository"), "{said}");

    stranger.as_person("git rm -qf deps/lib; git commit -qm gone");
    assert_eq!(stranger.sh("git status --short; ls"), "top");
    assert_holds(stranger.run(&["prune"]).stderr, &work);
}
