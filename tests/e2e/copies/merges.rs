//! Edits that the person and the agent make to one file.

use super::{Stranger, spaced};
use crate::support::{Tmux, assert_holds, read, write};

fn three_lines() -> Stranger {
    Stranger::new(&[("a", &spaced(&["one", "two", "three"]))])
}

#[test]
fn a_true_conflict_changes_nothing_unless_markers_are_asked_for() {
    let it = three_lines();
    it.turn(&[], "sed -i 's/one/agent/; s/three/end/' a");
    let own = spaced(&["person", "two", "three"]);
    write(it.path("a"), &own);
    it.run(&["apply", "mine"])
        .fails_with(&["a: you changed it too", "--markers"]);
    assert_eq!(read(it.path("a")), own);

    it.run(&["apply", "mine", "--markers"])
        .fails_with(&["conflict markers to resolve:\n  a"]);
    let marked = "<<<<<<< yours\nperson\n=======\nagent\n>>>>>>> agent";
    assert_eq!(read(it.path("a")), spaced(&[marked, "two", "end"]));
    write(it.path("a"), "resolved\n");
    assert_eq!(
        (it.turn(&[], "cat a"), it.changes()),
        ("resolved\n".into(), vec![])
    );
}

#[test]
fn a_change_that_was_declined_stays_declined_through_a_merge() {
    let it = three_lines();
    it.sh("sed -i s/one/agent/ a");
    write(it.path("a"), spaced(&["one", "two", "person"]));
    assert_holds(
        it.run(&["run", "mine", "--apply", "0"]).stderr,
        &["held back a"],
    );
    assert_eq!(read(it.path("a")), spaced(&["one", "two", "person"]));
}

#[test]
fn the_hunks_that_are_not_picked_stay_in_the_copy() {
    let mut it = three_lines();
    it.turn(
        &[],
        "sed -i 's/one/first/; s/two/second/; s/three/third/' a; touch b c",
    );
    it.run(&["apply", "mine", "--patch"])
        .fails_with(&["needs a terminal"]);
    it.host.project = it.folder.clone();
    let terminal = Tmux::start(&it.host, &["apply", "mine", "--patch"]);
    for (shown, key) in [
        ("+first", "n"),
        ("+second", "y"),
        ("+third", "n"),
        ("added b", "y"),
        ("added c", "q"),
    ] {
        terminal.shows(shown);
        terminal.enter(key);
    }
    terminal.shows("[exit 0]");
    assert_eq!(read(it.path("a")), spaced(&["one", "second", "three"]));
    assert_eq!(it.turn(&[], "cat a"), spaced(&["first", "second", "third"]));
    assert_eq!(it.run(&["apply", "mine"]).ok(), "modified a\nadded c\n");
    assert_eq!(read(it.path("a")), spaced(&["first", "second", "third"]));
}
