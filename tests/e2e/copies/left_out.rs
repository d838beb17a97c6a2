//! What git ignores stays out of a copy, and so does what it ignored once.

use serde_json::json;

use super::{Stranger, saying};
use crate::support::{assert_holds, write};

#[test]
fn each_repository_in_a_copy_decides_what_it_ignores_and_tracks() {
    let stranger = Stranger::new(&[("sub/tracked.log", "")]);
    stranger.as_person(
        r"git config core.ignorecase true; printf '*.LOG\n\\{key\\}\n' > .gitignore
        git init -q ../library; cd ../library; touch kept.log; git add .; git commit -qm first; cd -
        git -c protocol.file.allow=always submodule -q add ../library module
        echo local > .git/modules/module/info/exclude
        touch '{key}' sub/other.log module/other.log module/local",
    );
    let listed = stranger.turn(&[], "ls . module sub");
    assert_eq!(
        listed,
        ".:\nmodule\nsub\n\nmodule:\nkept.log\n\nsub:\ntracked.log\n"
    );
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
    stranger
        .run(&["include", ".env"])
        .fails_with(&["git ignores .env", "git add --force"]);
    // No copy has met this one yet when the rules change.
    write(stranger.path(".env.later"), "secret\n");
    let applied = stranger.run(&["apply", "mine"]);
    assert_holds(
        &applied.stderr,
        &["no longer ignores `.env`, `.env.later`", "`keys`"],
    );

    let later = stranger.run(&["run", "mine", &saying(search)]);
    assert_holds(
        &later.stderr,
        &["stays out of the copy: `.env`", "acp-runner include"],
    );
    assert_eq!(later.ok(), "");
    assert_eq!(stranger.changes(), [""; 0]);
    stranger.run(&["discard", "mine"]).ok();
    assert_eq!(stranger.turn(&["--task", "new-one"], search), "");

    stranger
        .run(&["include", "keys/a"])
        .fails_with(&["all of keys is left out"]);
    stranger
        .run(&["include", "typo"])
        .fails_with(&["there is no"]);
    stranger.run(&["include", "keys", ".env.later"]).ok();
    stranger.run(&["update", "mine", "--task", "new-one"]).ok();
    assert_eq!(
        stranger.turn(&["--task", "new-one"], search),
        "./.env.later\n./keys/a\n"
    );
}

#[test]
fn run_with_apply_is_no_way_to_an_ignored_file() {
    let stranger = Stranger::new(&[(".gitignore", ".env\nhidden\n")]);
    stranger
        .host
        .scripted_agent(&json!({ "machine": { "hide": ["hidden"] } }));
    write(stranger.path(".env"), "secret\n");
    write(stranger.path("hidden"), "secret\n");
    stranger.turn(&["--apply"], "echo target > .gitignore");
    assert_eq!(stranger.status(), " M .gitignore\n?? .env\n?? hidden\n");
    stranger.host.scripted_agent(&json!({}));
    let printed = stranger.turn(&["--apply"], "cat .env hidden");
    assert_holds(printed, &[".env: No such file", "hidden: No such file"]);
}

#[test]
fn no_object_that_the_person_has_put_away_enters_a_copy() {
    let stranger = Stranger::new(&[(".gitignore", ".env\n")]);
    let put_away = |round: &str| {
        stranger.as_person(&format!(
            "echo secret-staged-{round} > .env; git add -f .env; git reset -q
            echo secret-stashed-{round} > .env; git stash -qa
            echo secret-amended-{round} > .env; git add -f .env; git commit -qm slip
            git update-ref refs/original/{round} HEAD
            git rm -q --cached .env; git commit -q --amend --allow-empty -m {round}
            echo shown-{round} > {round}; git add {round}"
        ))
    };
    let search = "git cat-file --batch-all-objects --batch | grep -aE '^(secret|shown)-' | sort
        git fsck --no-progress --no-dangling";
    put_away("one");
    stranger.as_person("git gc -q");
    assert_eq!(stranger.turn(&[], search), "shown-one\n");
    put_away("two");
    assert_eq!(
        stranger.turn(&[], &format!("git gc -q; {search}")),
        "shown-one\nshown-two\n"
    );
}

#[test]
fn a_new_task_shares_a_history_only_while_the_person_still_has_all_of_it() {
    let stranger = Stranger::new(&[("a", "a\n")]);
    let histories = || {
        stranger
            .host
            .volumes()
            .join(" ")
            .matches("-history-")
            .count()
    };
    let search = "git cat-file --batch-all-objects --batch | grep -ac ^secret";
    stranger.as_person("echo secret > key; git add key; git commit -qm slip");
    assert_eq!(stranger.turn(&["--task", "first"], search), "1\n");
    stranger.as_person("git commit -qm more --allow-empty");
    assert_eq!(
        stranger.turn(&["--task", "second"], "git log --format=%s"),
        "more\nslip\nfirst\n"
    );
    assert_eq!(histories(), 1);

    stranger.as_person("git reset -q --hard HEAD~2");
    assert_eq!(stranger.turn(&["--task", "third"], search), "0\n");
    assert_eq!(histories(), 2);
}

#[test]
fn a_git_directory_under_another_name_stays_out_unless_git_tracks_it() {
    let stranger = Stranger::new(&[]);
    stranger.as_person(
        "git init -q --bare fixture.git; touch fixture.git/objects/a fixture.git/refs/a
        git add fixture.git/HEAD; git remote add origin https://user:secret@a.test/r
        cp -r .git backup",
    );
    assert_eq!(stranger.turn(&[], "find * -type f"), "fixture.git/HEAD\n");
}
