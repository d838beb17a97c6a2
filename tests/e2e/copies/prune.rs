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
        let usage = self.own(&format!("du -sk '{}' | cut -f1", self.history().display()));
        usage.parse().unwrap()
    }
}

#[test]
fn an_old_copy_goes_only_once_it_holds_no_report_and_nothing_staged() {
    let it = Stranger::new(&[(".gitignore", "out/\n"), ("a", "old\n")]);
    let prune_after = |command| {
        it.turn(&[], command);
        it.age();
        it.run(&["prune"]).stderr
    };
    assert_holds(
        prune_after("mkdir out; echo findings > out/report"),
        &["holds ignored files in out"],
    );
    assert_eq!(it.run(&["apply", "mine", "out"]).ok(), "added out/report\n");
    assert_eq!(read(it.path("out/report")), "findings\n");

    assert_holds(
        prune_after("echo staged > a; git add a; echo old > a"),
        &["which holds", "staged"],
    );
    prune_after("git reset -q");
    assert_eq!(it.copies(), [""; 0]);
}

#[test]
fn an_undone_turn_and_an_unread_review_outlive_a_prune() {
    let it = Stranger::new(&[]);
    let review = saying("echo looks wrong");
    it.run(&["run", "mine", "--task", "review", "--detach", &review])
        .ok();
    it.run(&["apply", "mine", "--task", "review"]).ok();
    it.age();
    it.turn(&[], "touch made");
    it.run(&["undo", "mine"]).ok();
    it.run(&["prune"]).ok();

    assert_eq!(it.run(&["undo", "mine"]).ok(), "restored made\n");
    let attached = it.run(&["attach", "mine", "--task", "review"]).ok();
    assert_holds(attached, &["looks wrong"]);
}

#[test]
fn what_an_apply_emptied_comes_back_after_its_copy_is_pruned() {
    let it = Stranger::new(&[]);
    write(it.path("notes"), "only here\n");
    it.turn(&[], ": > notes");
    it.run(&["apply", "mine", "--force"]).ok();
    it.age();
    assert_holds(it.run(&["prune"]).stderr, &["kept the history of"]);
    assert_eq!(it.copies(), [""; 0]);

    assert_eq!(it.run(&["undo", "mine"]).ok(), "restored notes\n");
    assert_eq!(read(it.path("notes")), "only here\n");
    let history = it.history();
    it.run(&["prune", "--work"]).ok();
    assert!(!history.exists());
}

#[test]
#[ignore = "heavy: starts many machines"]
fn a_sparse_file_and_further_tasks_take_next_to_no_room_on_the_host() {
    let it = Stranger::new(&[]);
    it.own("head -c 8M /dev/urandom > bulk");
    it.turn(&["--task", "one"], "true");
    let alone = it.kilobytes_on_host();
    it.turn(&["--task", "two"], "true");
    it.turn(&["--task", "three"], "truncate -s 400M sparse");
    let diff = it.run(&["diff", "mine", "--task", "three", "--stat"]);
    assert_holds(diff.ok(), &["sparse"]);
    let added = it.kilobytes_on_host() - alone;
    assert!(added < 1024, "{added} kB more than {alone}");
}

#[test]
fn a_purge_frees_the_discarded_copy_and_spares_the_one_after_it() {
    let it = Stranger::new(&[]);
    it.turn(&[], "touch first");
    it.run(&["discard", "mine"]).ok();
    it.turn(&[], "touch second");
    assert_eq!(it.copies().len(), 2);

    it.run(&["discard", "mine", "--purge"]).ok();
    assert_eq!(it.copies().len(), 1);
    assert_eq!(it.changes(), ["added second"]);
    let purged = it.run(&["discard", "mine", "--purge"]);
    assert_holds(purged.stderr, &["(second)"]);
    assert_eq!(it.copies(), [""; 0]);
}
