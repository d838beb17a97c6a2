//! Whose copy a volume is: of which computer, and of which folder.

use std::path::Path;

use super::Stranger;
use crate::support::{Ran, Run, assert_holds, read, write};

impl Stranger {
    /// A copy in which the agent has changed `a` and added `new`.
    fn with_work() -> Self {
        let it = Self::new(&[("a", "one\n"), ("b", "one\n")]);
        it.sh("echo agent > a; echo agent > new");
        it
    }

    fn run_in(&self, folder: &Path, args: &[&str]) -> Ran {
        self.host.runner(args).current_dir(folder).run()
    }

    /// Moves the folder as a move to another disk does, and returns its old path.
    fn move_by_copying(&mut self, name: &str) -> String {
        let new = self.host.root.join(name);
        self.host
            .program("cp")
            .arg("-a")
            .args([&self.folder, &new])
            .run()
            .ok();
        std::fs::remove_dir_all(&self.folder).unwrap();
        std::mem::replace(&mut self.folder, new)
            .to_str()
            .unwrap()
            .to_owned()
    }

    fn rename(&mut self, name: &str) -> String {
        let new = self.host.root.join(name);
        std::fs::create_dir_all(new.parent().unwrap()).unwrap();
        std::fs::rename(&self.folder, &new).unwrap();
        std::mem::replace(&mut self.folder, new)
            .to_str()
            .unwrap()
            .to_owned()
    }
}

const WORK: [&str; 2] = ["modified a", "added new"];

#[test]
fn two_computers_with_the_same_user_and_paths_leave_each_other_alone() {
    let it = Stranger::with_work();
    let (mut editor, session) = it.session(&[]);
    editor.sh(&session, "echo first > /ahpd/mine/token");

    let first = it.host.become_another_computer("first");
    assert_eq!(it.run(&["ps", "--json"]).json(), serde_json::json!([]));
    assert_eq!(it.run(&["down"]).ok(), "");
    it.host.swap_home(&first);
    editor.close().ok();
    it.host.swap_home(&first);
    assert_eq!(
        it.sh("cat a; ls /ahpd/mine/token new 2>/dev/null; echo second > other"),
        "one"
    );
    let pruned = it.run(&["prune", "--state", "--work", "--json"]).json();
    assert_holds(&pruned["kept"], &["may be another computer's"]);

    it.host.swap_home(&first);
    assert_eq!(it.changes(), WORK);
    assert_eq!(it.sh("cat /ahpd/mine/token"), "first");
}

#[test]
fn a_copy_whose_history_is_lost_is_kept() {
    let it = Stranger::with_work();
    std::fs::remove_dir_all(it.host.home.join("histories")).unwrap();
    assert_holds(
        &it.run(&["prune", "--json"]).json()["kept"],
        &["mine's copy of", "--work"],
    );
    assert_eq!(it.sh("cat a new"), "agent\nagent");
    assert_holds(it.changes().join("\n"), &WORK);
}

#[test]
fn a_lost_identity_loses_no_copy_and_prune_says_how_to_regain_the_state() {
    let it = Stranger::with_work();
    it.sh("echo signed-in > /ahpd/mine/token");
    let file = it.host.home.join("identity.json");
    let identity: serde_json::Value = read(&file).parse().unwrap();
    std::fs::remove_file(&file).unwrap();

    assert_eq!(it.changes(), WORK);
    let kept = it.run(&["prune", "--state", "--json"]).json()["kept"].take();
    assert_holds(
        kept,
        &["lost identity.json", identity["id"].as_str().unwrap()],
    );
    write(&file, r#"{ "id": "no/name" }"#);
    it.run(&["ps"])
        .fails_with(&["identity.json", "letters, digits"]);
    write(&file, identity.to_string());
    assert_eq!(it.sh("cat /ahpd/mine/token"), "signed-in");
}

#[test]
fn a_copy_follows_its_renamed_folder() {
    let mut it = Stranger::with_work();
    let old = it.rename("renamed");
    let new = it.folder.to_str().unwrap().to_owned();
    let elsewhere = |args| it.run_in(&it.host.project, args);
    assert_holds(
        elsewhere(&["prune"]).stderr,
        &[&format!("copy of {new}, which holds 2 unapplied")],
    );
    elsewhere(&["diff", "mine", "--folder", &old]).fails_with(&["hint", &new]);
    assert_eq!(it.changes(), WORK);

    let linked = it.rename("behind/link");
    std::os::unix::fs::symlink(&it.folder, linked).unwrap();
    assert_holds(
        it.run(&["prune"]).stderr,
        &["behind/link, which holds 2 unapplied"],
    );

    it.rename("below/another");
    write(it.path("b"), "person\n");
    let (mut editor, session) = it.session(&[]);
    assert_eq!(editor.sh(&session, "cat a b"), "agent\nperson");
    it.rename("below/last");
    assert_holds(
        it.run(&["down"]).stderr,
        &["below/last, which holds 2 unapplied"],
    );
    drop(editor);

    it.run(&["apply", "mine"]).ok();
    assert_eq!(it.status(), " M a\n M b\n?? new\n");
    it.run(&["discard", "mine"]).ok();
    assert_eq!(it.copies(), [""; 0]);
}

#[test]
fn work_is_handed_to_a_folder_that_moved_across_disks() {
    let mut it = Stranger::with_work();
    let old = it.move_by_copying("moved");
    let way = format!("acp-runner diff mine --from {old}");
    it.run(&["diff", "mine", "--folder", &old])
        .fails_with(&["the folder is gone", &way]);
    it.run(&["apply", "mine"]).fails_with(&[&way]);
    assert_holds(it.run(&["prune"]).stderr, &[&way]);
    it.run(&["diff", "mine", "--from", "/no/such"])
        .fails_with(&["no copy of /no/such", &way]);

    // The person has gone on in the new place before noticing.
    it.sh("echo later > b");
    it.run(&["diff", "mine", "--from", &old])
        .fails_with(&["already has", "1 unapplied"]);
    it.run(&["apply", "mine"]).ok();
    assert_holds(
        it.run(&["diff", "mine", "--from", &old]).ok(),
        &["modified a", "added new"],
    );
    it.run(&["apply", "mine", "--from", &old]).ok();
    assert_eq!(
        ["a", "b", "new"].map(|name| read(it.path(name))),
        ["agent\n", "later\n", "agent\n"]
    );
}

#[test]
fn another_folder_at_the_old_path_gets_none_of_the_work() {
    let it = Stranger::with_work();
    let (mut editor, session) = it.session(&[]);
    // On most disks the new folder gets the old one's inode too.
    std::fs::remove_dir_all(&it.folder).unwrap();
    write(it.path("a"), "one\n");
    write(it.path("unrelated"), "secret\n");
    let id = editor.send_prompt(&session, "return sh('cat unrelated')");
    assert!(!format!("{:?}", editor.answer(id)).contains("secret"));
    editor.close();

    it.run(&["apply", "mine"])
        .fails_with(&["has no copy", "--from"]);
    let ran = it.run(&["run", "mine", "await say(sh('ls'))", "--apply"]);
    assert_holds(&ran.stderr, &["kept apart", "--from"]);
    assert_eq!(
        (ran.ok().trim(), read(it.path("a")).as_str()),
        ("a\nunrelated", "one\n")
    );
    assert!(!it.path("new").exists());
    it.run(&["prune"]).ok();
    assert_holds(
        it.run(&["diff", "mine", "--from", "."]).ok(),
        &["added new"],
    );
}
