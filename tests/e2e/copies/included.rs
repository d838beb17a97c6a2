//! The ignored files that a trusted folder gives its tasks.

use super::{Stranger, saying};
use crate::support::{assert_holds, read, write};

const TASK: [&str; 2] = ["--task", "job"];

fn with_env() -> Stranger {
    let it = Stranger::new(&[(".gitignore", ".env\nlocal/\n")]);
    write(it.path(".env"), "secret\n");
    write(it.path("local/settings"), "local\n");
    it
}

#[test]
fn what_worktreeinclude_names_goes_in_only_if_trusted_and_is_no_change() {
    let it = with_env();
    it.own("printf '.env\r\nlocal/\r\n' > .worktreeinclude; git add .; git commit -qm include");
    assert_eq!(it.turn(&[], "ls -A | grep -c '^.env$\\|^local$'"), "0\n");

    it.run(&["trust"]).ok();
    let work = "cat .env local/settings; echo more >> .env; touch made";
    assert_eq!(it.turn(&TASK, work), "secret\nlocal\n");
    let of_task = |words: &[&str]| it.run(&[words, &TASK].concat()).ok();
    assert!(!of_task(&["diff", "mine", "--patch"]).contains("secret"));
    of_task(&["apply", "mine", "--branch", "work"]);
    assert_eq!(it.git(&["diff", "--name-only", "main", "work"]), "made\n");
    assert_eq!(of_task(&["apply", "mine"]), "added made\n");
    it.run(&["apply", "mine", "--task", "job", "."])
        .fails_with(&["no change"]);
    assert_holds(of_task(&["apply", "mine", ".env"]), &["modified .env"]);
    assert_eq!(read(it.path(".env")), "secret\nmore\n");
}

#[test]
fn the_person_is_asked_once_whether_tasks_get_the_env_file() {
    let it = with_env();
    it.run(&["trust"]).ok();
    let unasked = it.run(&["run", "mine", "--task", "early", &saying("cat .env")]);
    assert_holds(&unasked.stderr, &["lacks `.env`"]);
    assert_holds(unasked.ok(), &["No such file"]);

    for (task, questions) in [("first", 1), ("second", 0)] {
        let mut editor = it.host.up(&["mine", "--task", task]);
        editor.allow_everything();
        let session = editor.open(&it.folder);
        assert_eq!(editor.sh(&session, "cat .env; ls"), "secret");
        assert_eq!(editor.calls("session/request_permission").len(), questions);
    }
}
