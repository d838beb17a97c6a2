//! Several writers in one folder, and what a killed one leaves.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::{Stranger, saying, spaced};
use crate::support::{read, write};

impl Stranger {
    /// Holds a folder's lock, as another runner that writes there does.
    fn lock_folder(&self, folder: &Path) -> File {
        let about = folder.metadata().unwrap();
        let path = self
            .host
            .home
            .join(format!("locks/{}-{}.lock", about.dev(), about.ino()));
        write(&path, "");
        let lock = File::open(path).unwrap();
        lock.lock().unwrap();
        lock
    }
}

#[test]
fn two_tasks_that_are_applied_at_once_give_each_file_its_own_bytes() {
    let stranger = Stranger::new(&[("shared", &spaced(&["left", "right"]))]);
    let tasks = ["left", "right"];
    for task in tasks {
        let work = format!(
            "for n in $(seq 300); do echo {task}-$n > {task}-$n; done; sed -i s/{task}/done/ shared"
        );
        stranger.turn(&["--task", task], &work);
    }
    let applies = tasks.map(|task| stranger.start(&["apply", "mine", "--task", task]));
    for mut apply in applies {
        apply.ends_with(0);
    }

    for task in tasks {
        for number in 1..=300 {
            let name = format!("{task}-{number}");
            assert_eq!(read(stranger.path(&name)).trim(), name);
        }
    }
    assert_eq!(read(stranger.path("shared")), spaced(&["done", "done"]));
    assert_eq!(stranger.status().lines().count(), 601);
}

#[test]
fn apply_a_branch_a_live_commit_and_undo_each_wait_for_a_writer_in_the_folder_above() {
    let stranger = Stranger::new(&[("a", "old\n")]);
    stranger.turn(&["--task", "one"], "touch new");
    stranger.run(&["trust"]).ok();
    let state = || stranger.status() + &stranger.git(&["show-ref"]);
    let commit = saying("git commit -qm live --allow-empty");
    let waits = |command: &[&str]| {
        let before = state();
        let lock = stranger.lock_folder(&stranger.host.root);
        let mut writer = stranger.start(command);
        writer.wait_for("waiting for the folder");
        assert_eq!(state(), before, "{command:?}");
        drop(lock);
        writer.ends_with(0);
        assert_ne!(state(), before, "{command:?}");
    };

    waits(&["apply", "mine", "--task", "one", "--branch", "work"]);
    waits(&["apply", "mine", "--task", "one"]);
    waits(&["run", "mine", &commit]);
    stranger.turn(&[], "echo agent > a");
    waits(&["undo", "mine"]);
}

#[test]
fn what_a_killed_writer_left_goes_and_what_a_running_one_is_writing_stays() {
    let stranger = Stranger::new(&[("sub/a", "old\n")]);
    let partial = stranger.path("sub/.acp-runner-partial-0123456789abcdef");
    write(&partial, "half");
    let lock = stranger.lock_folder(&stranger.folder);
    assert_eq!(stranger.turn(&[], "ls -A sub; echo agent > sub/a"), "a\n");
    assert!(partial.exists());
    drop(lock);

    for command in [&["apply", "mine"][..], &["run", "mine", "0"]] {
        write(&partial, "half");
        stranger.run(command).ok();
        assert_eq!(stranger.status(), " M sub/a\n", "{command:?}");
    }
}
