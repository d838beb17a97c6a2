//! Whose copy a volume is: of which computer, and of which folder.

use super::Stranger;
use crate::support::{Run, assert_holds, read, write};

impl Stranger {
    /// Makes a folder in whose copy the agent has changed `a` and added `new`.
    fn with_work() -> Self {
        let stranger = Self::new(&[("a", "one\n"), ("b", "one\n")]);
        stranger.sh("echo agent > a; echo agent > new");
        stranger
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
        let old = std::mem::replace(&mut self.folder, new);
        old.to_str().unwrap().to_owned()
    }

    /// Renames the folder, and returns its old path.
    fn rename(&mut self, name: &str) -> String {
        let new = self.host.root.join(name);
        std::fs::create_dir_all(new.parent().unwrap()).unwrap();
        std::fs::rename(&self.folder, &new).unwrap();
        let old = std::mem::replace(&mut self.folder, new);
        old.to_str().unwrap().to_owned()
    }
}

/// The changes of [`Stranger::with_work`].
const WORK: [&str; 2] = ["modified a", "added new"];

#[test]
fn two_computers_with_the_same_user_and_paths_leave_each_other_alone() {
    let stranger = Stranger::with_work();
    let (mut editor, session) = stranger.session(&[]);
    editor.sh(&session, "echo first > /ahpd/mine/token");

    let first = stranger.host.become_another_computer("first");
    assert_eq!(
        stranger.run(&["ps", "--json"]).json(),
        serde_json::json!([])
    );
    assert_eq!(stranger.run(&["down"]).ok(), "");
    stranger.host.swap_home(&first);
    editor.close().ok();
    stranger.host.swap_home(&first);
    assert_eq!(
        stranger.sh("cat a; ls /ahpd/mine/token new 2>/dev/null; echo second > other"),
        "one"
    );
    let pruned = stranger
        .run(&["prune", "--state", "--work", "--json"])
        .json();
    assert_holds(&pruned["kept"], &["may be another computer's"]);

    stranger.host.swap_home(&first);
    assert_eq!(stranger.changes(), WORK);
    assert_eq!(stranger.sh("cat /ahpd/mine/token"), "first");
}

#[test]
fn a_copy_whose_history_is_lost_is_kept() {
    let stranger = Stranger::with_work();
    std::fs::remove_dir_all(stranger.host.home.join("histories")).unwrap();
    assert_holds(
        &stranger.run(&["prune", "--json"]).json()["kept"],
        &["mine's copy of", "--work"],
    );
    assert_eq!(stranger.sh("cat a new"), "agent\nagent");
    assert_holds(stranger.changes().join("\n"), &WORK);
}

#[test]
fn a_lost_identity_loses_no_copy_and_prune_says_how_to_regain_the_state() {
    let stranger = Stranger::with_work();
    stranger.sh("echo signed-in > /ahpd/mine/token");
    let file = stranger.host.home.join("identity.json");
    let identity: serde_json::Value = read(&file).parse().unwrap();
    std::fs::remove_file(&file).unwrap();

    assert_eq!(stranger.changes(), WORK);
    let kept = stranger.run(&["prune", "--state", "--json"]).json()["kept"].take();
    assert_holds(
        kept,
        &["lost identity.json", identity["id"].as_str().unwrap()],
    );
    write(&file, r#"{ "id": "no/name" }"#);
    stranger
        .run(&["ps"])
        .fails_with(&["identity.json", "letters, digits"]);
    write(&file, identity.to_string());
    assert_eq!(stranger.sh("cat /ahpd/mine/token"), "signed-in");
}

#[test]
fn a_copy_follows_its_renamed_folder() {
    let mut stranger = Stranger::with_work();
    let old = stranger.rename("renamed");
    let new = stranger.folder.to_str().unwrap().to_owned();
    let elsewhere = |args| stranger.host.run_in(&stranger.host.project, args);
    assert_holds(
        elsewhere(&["prune"]).stderr,
        &[&format!("copy of {new}, which holds 2 unapplied")],
    );
    elsewhere(&["diff", "mine", "--folder", &old]).fails_with(&["hint", &new]);
    assert_eq!(stranger.changes(), WORK);

    let linked = stranger.rename("behind/link");
    std::os::unix::fs::symlink(&stranger.folder, linked).unwrap();
    assert_holds(
        stranger.run(&["prune"]).stderr,
        &["behind/link, which holds 2 unapplied"],
    );

    stranger.rename("below/another");
    write(stranger.path("b"), "person\n");
    let (mut editor, session) = stranger.session(&[]);
    assert_eq!(editor.sh(&session, "cat a b"), "agent\nperson");
    stranger.rename("below/last");
    assert_holds(
        stranger.run(&["down"]).stderr,
        &["below/last, which holds 2 unapplied"],
    );
    drop(editor);

    stranger.run(&["apply", "mine"]).ok();
    assert_eq!(stranger.status(), " M a\n M b\n?? new\n");
    stranger.run(&["discard", "mine"]).ok();
    assert_eq!(stranger.copies(), [""; 0]);
}

#[test]
fn work_is_handed_to_a_folder_that_moved_across_disks() {
    let mut stranger = Stranger::with_work();
    let old = stranger.move_by_copying("moved");
    let way = format!("acp-runner diff mine --from {old}");
    stranger
        .run(&["diff", "mine", "--folder", &old])
        .fails_with(&["the folder is gone", &way]);
    stranger.run(&["apply", "mine"]).fails_with(&[&way]);
    assert_holds(stranger.run(&["prune"]).stderr, &[&way]);
    stranger
        .run(&["diff", "mine", "--from", "/no/such"])
        .fails_with(&["no copy of /no/such", &way]);

    // The person has gone on in the new place before noticing.
    stranger.sh("echo later > b");
    stranger
        .run(&["diff", "mine", "--from", &old])
        .fails_with(&["already has", "1 unapplied"]);
    stranger.run(&["apply", "mine"]).ok();
    assert_holds(
        stranger.run(&["diff", "mine", "--from", &old]).ok(),
        &["modified a", "added new"],
    );
    stranger.run(&["apply", "mine", "--from", &old]).ok();
    assert_eq!(
        ["a", "b", "new"].map(|name| read(stranger.path(name))),
        ["agent\n", "later\n", "agent\n"]
    );
}

#[test]
fn another_folder_at_the_old_path_gets_none_of_the_work() {
    let stranger = Stranger::with_work();
    let (mut editor, session) = stranger.session(&[]);
    // On most disks the new folder gets the old one's inode too.
    std::fs::remove_dir_all(&stranger.folder).unwrap();
    write(stranger.path("a"), "one\n");
    write(stranger.path("unrelated"), "secret\n");
    let id = editor.send_prompt(&session, "return sh('cat unrelated')");
    assert!(!format!("{:?}", editor.answer(id)).contains("secret"));
    editor.close();

    stranger
        .run(&["apply", "mine"])
        .fails_with(&["has no copy", "--from"]);
    let ran = stranger.run(&["run", "mine", "await say(sh('ls'))", "--apply"]);
    assert_holds(&ran.stderr, &["kept apart", "--from"]);
    assert_eq!(ran.ok().trim(), "a\nunrelated");
    assert_eq!(read(stranger.path("a")), "one\n");
    assert!(!stranger.path("new").exists());
    stranger.run(&["prune"]).ok();
    assert_holds(
        stranger.run(&["diff", "mine", "--from", "."]).ok(),
        &["added new"],
    );
}
