//! The ignored files that a trusted folder gives its tasks.

use super::{Stranger, saying};
use crate::support::{assert_holds, read, write};

const TASK: [&str; 2] = ["--task", "job"];

/// Makes a repository with the ignored files `.env` and `local/settings`.
fn with_env() -> Stranger {
    let stranger = Stranger::new(&[(".gitignore", ".env\nlocal/\n")]);
    write(stranger.path(".env"), "secret\n");
    write(stranger.path("local/settings"), "local\n");
    stranger
}

#[test]
fn what_worktreeinclude_names_goes_in_only_if_trusted_and_is_no_change() {
    let stranger = with_env();
    stranger.as_person(
        "printf '.env\r\nlocal/\r\n' > .worktreeinclude; git add .; git commit -qm include",
    );
    assert_eq!(
        stranger.turn(&[], "ls -A | grep -c '^.env$\\|^local$'"),
        "0\n"
    );

    stranger.run(&["trust"]).ok();
    let work = "cat .env local/settings; echo more >> .env; touch made";
    assert_eq!(stranger.turn(&TASK, work), "secret\nlocal\n");
    let of_task = |words: &[&str]| stranger.run(&[words, &TASK].concat()).ok();
    assert!(!of_task(&["diff", "mine", "--patch"]).contains("secret"));
    of_task(&["apply", "mine", "--branch", "work"]);
    assert_eq!(
        stranger.git(&["diff", "--name-only", "main", "work"]),
        "made\n"
    );
    assert_eq!(of_task(&["apply", "mine"]), "added made\n");
    stranger
        .run(&["apply", "mine", "--task", "job", "."])
        .fails_with(&["no change"]);
    assert_holds(of_task(&["apply", "mine", ".env"]), &["modified .env"]);
    assert_eq!(read(stranger.path(".env")), "secret\nmore\n");
}

#[test]
fn the_person_is_asked_once_whether_tasks_get_the_env_file() {
    let stranger = with_env();
    stranger.run(&["trust"]).ok();
    let unasked = stranger.run(&["run", "mine", "--task", "early", &saying("cat .env")]);
    assert_holds(&unasked.stderr, &["lacks `.env`"]);
    assert_holds(unasked.ok(), &["No such file"]);

    for (task, questions) in [("first", 1), ("second", 0)] {
        let mut editor = stranger.host.up(&["mine", "--task", task]);
        editor.allow_everything();
        let session = editor.open(&stranger.folder);
        assert_eq!(editor.sh(&session, "cat .env; ls"), "secret");
        assert_eq!(editor.questions().len(), questions);
    }
}
