//! Edits that the person and the agent make to one file.

use super::{Stranger, spaced};
use crate::support::{Tmux, assert_holds, read, write};

fn three_lines() -> Stranger {
    Stranger::new(&[("a", &spaced(&["one", "two", "three"]))])
}

#[test]
fn a_true_conflict_changes_nothing_unless_markers_are_asked_for() {
    let stranger = three_lines();
    stranger.turn(&[], "sed -i 's/one/agent/; s/three/end/' a");
    let own = spaced(&["person", "two", "three"]);
    write(stranger.path("a"), &own);
    stranger
        .run(&["apply", "mine"])
        .fails_with(&["a: you changed it too", "--markers"]);
    assert_eq!(read(stranger.path("a")), own);

    stranger
        .run(&["apply", "mine", "--markers"])
        .fails_with(&["conflict markers to resolve:\n  a"]);
    let marked = "<<<<<<< yours\nperson\n=======\nagent\n>>>>>>> agent";
    assert_eq!(read(stranger.path("a")), spaced(&[marked, "two", "end"]));
    write(stranger.path("a"), "resolved\n");
    assert_eq!(stranger.turn(&[], "cat a"), "resolved\n");
    assert_eq!(stranger.changes(), [""; 0]);
}

#[test]
fn a_change_that_was_declined_stays_declined_through_a_merge() {
    let stranger = three_lines();
    stranger.sh("sed -i s/one/agent/ a");
    write(stranger.path("a"), spaced(&["one", "two", "person"]));
    assert_holds(
        stranger.run(&["run", "mine", "--apply", "0"]).stderr,
        &["held back a"],
    );
    assert_eq!(read(stranger.path("a")), spaced(&["one", "two", "person"]));
}

#[test]
fn the_hunks_that_are_not_picked_stay_in_the_copy() {
    let mut stranger = three_lines();
    stranger.turn(
        &[],
        "sed -i 's/one/first/; s/two/second/; s/three/third/' a; touch b c",
    );
    stranger
        .run(&["apply", "mine", "--patch"])
        .fails_with(&["needs a terminal"]);
    stranger.host.project = stranger.folder.clone();
    let terminal = Tmux::start(&stranger.host, &["apply", "mine", "--patch"]);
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
    assert_eq!(
        read(stranger.path("a")),
        spaced(&["one", "second", "three"])
    );
    assert_eq!(
        stranger.turn(&[], "cat a"),
        spaced(&["first", "second", "third"])
    );
    assert_eq!(
        stranger.run(&["apply", "mine"]).ok(),
        "modified a\nadded c\n"
    );
    assert_eq!(
        read(stranger.path("a")),
        spaced(&["first", "second", "third"])
    );
}
