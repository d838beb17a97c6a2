//! What git ignores stays out of a copy, and so does what it ignored once.

use super::{Stranger, saying};
use crate::support::{assert_holds, write};

#[test]
fn each_repository_in_a_copy_decides_what_it_ignores_and_tracks() {
    let stranger = Stranger::new(&[("sub/tracked.log", "")]);
    stranger.own(
        r"git config core.ignorecase true; printf '*.LOG\n\\{key\\}\n' > .gitignore
        git init -q ../library; cd ../library; touch kept.log; git add .; git commit -qm first; cd -
        git -c protocol.file.allow=always submodule -q add ../library module
        echo local > .git/modules/module/info/exclude
        touch '{key}' sub/other.log module/other.log module/local",
    );
    let listed = stranger.turn(&[], "ls . module sub");
    assert_eq!(listed, ".:\nmodule\nsub\n\nmodule:\nkept.log\n\nsub:\ntracked.log\n");
    let (mut editor, _) = stranger.session(&[]);
    let session = editor.open(&stranger.path("sub"));
    assert_eq!(editor.sh(&session, "ls"), "tracked.log");
}

#[test]
fn a_file_that_was_left_out_stays_out_when_the_agent_rewrites_the_rules() {
    let stranger = Stranger::new(&[(".gitignore", ".env*\nkeys/\n")]);
    write(stranger.path(".env"), "secret\n");
    write(stranger.path("keys/a"), "secret\n");
    let search = "grep -rl secret --exclude-dir=.git . | sort";
    stranger.turn(&[], "echo target > .gitignore");
    stranger.run(&["include", ".env"]).fails_with(&["git ignores .env", "git add --force"]);
    // No copy has met this one yet when the rules change.
    write(stranger.path(".env.later"), "secret\n");
    let applied = stranger.run(&["apply", "mine"]);
    assert_holds(&applied.stderr, &["no longer ignores `.env`, `.env.later`", "`keys`"]);

    let later = stranger.run(&["run", "mine", &saying(search)]);
    assert_holds(&later.stderr, &["stays out of the copy: `.env`", "acp-runner include"]);
    assert_eq!(later.ok(), "");
    assert_eq!(stranger.changes(), [""; 0]);
    stranger.run(&["discard", "mine"]).ok();
    assert_eq!(stranger.turn(&["--task", "new-one"], search), "");

    stranger.run(&["include", "keys/a"]).fails_with(&["all of keys is left out"]);
    stranger.run(&["include", "typo"]).fails_with(&["there is no"]);
    stranger.run(&["include", "keys", ".env.later"]).ok();
    assert_eq!(stranger.turn(&["--task", "new-one"], search), "./.env.later\n./keys/a\n");
}

#[test]
fn run_with_apply_is_no_way_to_an_ignored_file() {
    let stranger = Stranger::new(&[(".gitignore", ".env\n")]);
    write(stranger.path(".env"), "secret\n");
    stranger.turn(&["--apply"], "echo target > .gitignore");
    assert_eq!(stranger.status(), " M .gitignore\n?? .env\n");
    assert_holds(stranger.turn(&["--apply"], "cat .env"), &["No such file"]);
}
