//! What a plain `prune` leaves, and what the host keeps of a copy.

use std::fs::File;
use std::time::{Duration, SystemTime};

use super::{Stranger, saying};
use crate::support::{assert_holds, read, write};

const MONTH: Duration = Duration::from_hours(30 * 24);

impl Stranger {
    /// Makes every workspace look as if it was last used a month ago.
    pub(super) fn age(&self) {
        for used in self.stored("used") {
            let file = File::open(used).unwrap();
            file.set_modified(SystemTime::now() - MONTH).unwrap();
        }
    }

    fn kilobytes_on_host(&self) -> u64 {
        let usage = self.as_person(&format!("du -sk '{}' | cut -f1", self.history().display()));
        usage.parse().unwrap()
    }
}

#[test]
fn an_old_copy_goes_only_once_it_holds_no_report_and_nothing_staged() {
    let stranger = Stranger::new(&[(".gitignore", "out/\n"), ("a", "old\n")]);
    let prune_after = |command| {
        stranger.turn(&[], command);
        stranger.age();
        stranger.run(&["prune"]).stderr
    };
    assert_holds(
        prune_after("mkdir out; echo findings > out/report"),
        &["holds ignored files in out"],
    );
    assert_eq!(
        stranger.run(&["apply", "mine", "out"]).ok(),
        "added out/report\n"
    );
    assert_eq!(read(stranger.path("out/report")), "findings\n");

    assert_holds(
        prune_after("echo staged > a; git add a; echo old > a"),
        &["which holds", "staged"],
    );
    prune_after("git reset -q");
    assert_eq!(stranger.copies(), [""; 0]);
}

#[test]
fn an_undone_turn_and_an_unread_review_outlive_a_prune() {
    let stranger = Stranger::new(&[]);
    let review = saying("echo looks wrong");
    stranger
        .run(&["run", "mine", "--task", "review", "--detach", &review])
        .ok();
    stranger.run(&["apply", "mine", "--task", "review"]).ok();
    stranger.age();
    stranger.turn(&[], "touch made");
    stranger.run(&["undo", "mine"]).ok();
    stranger.run(&["prune"]).ok();

    assert_eq!(stranger.run(&["undo", "mine"]).ok(), "restored made\n");
    let attached = stranger.run(&["attach", "mine", "--task", "review"]).ok();
    assert_holds(attached, &["looks wrong"]);
}

#[test]
fn what_an_apply_emptied_comes_back_after_its_copy_is_pruned() {
    let stranger = Stranger::new(&[]);
    write(stranger.path("notes"), "only here\n");
    stranger.turn(&[], ": > notes");
    stranger.run(&["apply", "mine", "--force"]).ok();
    stranger.age();
    assert_holds(stranger.run(&["prune"]).stderr, &["kept the history of"]);
    assert_eq!(stranger.copies(), [""; 0]);

    assert_eq!(stranger.run(&["undo", "mine"]).ok(), "restored notes\n");
    assert_eq!(read(stranger.path("notes")), "only here\n");
    let history = stranger.history();
    stranger.run(&["prune", "--work"]).ok();
    assert!(!history.exists());
}

#[test]
#[ignore = "heavy: starts many machines"]
fn a_sparse_file_and_further_tasks_take_next_to_no_room_on_the_host() {
    let stranger = Stranger::new(&[]);
    stranger.as_person("head -c 8M /dev/urandom > bulk");
    stranger.turn(&["--task", "one"], "true");
    let alone = stranger.kilobytes_on_host();
    stranger.turn(&["--task", "two"], "true");
    stranger.turn(&["--task", "three"], "truncate -s 400M sparse");
    let diff = stranger.run(&["diff", "mine", "--task", "three", "--stat"]);
    assert_holds(diff.ok(), &["sparse"]);
    let added = stranger.kilobytes_on_host() - alone;
    assert!(added < 1024, "{added} kB more than {alone}");
}

#[test]
fn a_purge_frees_the_discarded_copy_and_spares_the_one_after_it() {
    let stranger = Stranger::new(&[]);
    stranger.turn(&[], "touch first");
    stranger.run(&["discard", "mine"]).ok();
    stranger.turn(&[], "touch second");
    assert_eq!(stranger.copies().len(), 2);

    stranger.run(&["discard", "mine", "--purge"]).ok();
    assert_eq!(stranger.copies().len(), 1);
    assert_eq!(stranger.changes(), ["added second"]);
    let purged = stranger.run(&["discard", "mine", "--purge"]);
    assert_holds(purged.stderr, &["(second)"]);
    assert_eq!(stranger.copies(), [""; 0]);
}
