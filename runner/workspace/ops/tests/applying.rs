//! How work meets the person's edits, commits and branches.

use super::spaced;
use super::world::{COPY, World};
use crate::workspace::ops::{Applying, Notice};
use crate::workspace::worktree::memory::path;

const TASK: &str = "task";
const NONE: [&str; 0] = [];

fn three_lines() -> World {
    World::new(&[("a", &spaced(&["one", "two", "three"]))])
}

#[test]
fn edits_to_different_lines_are_merged_in_both_directions() {
    let mut world = three_lines();
    world.turn(COPY, |copy| {
        copy.save("a", &spaced(&["agent", "two", "three"]))
    });
    world.folder.save("a", &spaced(&["one", "person", "three"]));
    world.turn(COPY, |copy| {
        assert_eq!(
            copy.text("a").unwrap(),
            spaced(&["agent", "person", "three"])
        );
    });

    world.folder.save("a", &spaced(&["one", "person", "again"]));
    world.apply(COPY, Applying::WhatFits);
    let merged = spaced(&["agent", "person", "again"]);
    assert_eq!(world.folder.text("a").unwrap(), merged);
    assert_eq!(world.diff(COPY), NONE);
    world.turn(COPY, |copy| assert_eq!(copy.text("a").unwrap(), merged));
}

#[test]
fn markers_are_written_where_the_person_has_changed_another_line_too() {
    let mut world = three_lines();
    world.turn(COPY, |copy| {
        copy.save("a", &spaced(&["agent", "two", "three"]))
    });
    let own = spaced(&["person", "two", "also"]);
    world.folder.save("a", &own);
    world.turn(COPY, |_| ());
    assert_eq!(world.apply(COPY, Applying::WhatFits).left.len(), 1);
    assert_eq!(world.folder.text("a").unwrap(), own);

    assert!(world.apply(COPY, Applying::WithMarkers).left.is_empty());
    let marked = "<<<<<<< yours\nperson\n=======\nagent\n>>>>>>> agent";
    assert_eq!(
        world.folder.text("a").unwrap(),
        spaced(&[marked, "two", "also"])
    );
}

#[test]
fn markers_are_not_written_where_the_rest_would_undo_the_persons_work() {
    let mut world = three_lines();
    world
        .folder
        .save("a", &spaced(&["uncommitted", "two", "three"]));
    world.turn(COPY, |copy| {
        copy.save("a", &spaced(&["one", "two", "agent"]))
    });
    let own = spaced(&["uncommitted", "two", "person"]);
    world.folder.save("a", &own);
    assert_eq!(world.diff(COPY), ["a: it undoes work of yours"]);
    world.apply(COPY, Applying::WithMarkers);
    assert_eq!(world.folder.text("a").unwrap(), own);
}

#[test]
fn on_another_branch_nothing_is_written_and_both_are_named() {
    let mut world = World::new(&[("shared", "old\n")]);
    world.check_out("release");
    world.check_out("feature");
    world.folder.save("own", "feature\n");
    world.commit();
    world.turn(TASK, |task| {
        task.save("shared", "agent\n");
        task.save("own", "agent\n");
    });

    world.check_out("release");
    let before = world.folder.texts();
    let other = world
        .apply(TASK, Applying::Overwriting)
        .other_branch
        .unwrap();
    assert_eq!(other.work.title(), "branch feature");
    assert_eq!(other.folder.title(), "branch release");
    assert_eq!(world.folder.texts(), before);

    world.check_out("feature");
    assert_eq!(world.apply(TASK, Applying::WhatFits).done.len(), 2);
}

#[test]
fn a_copy_follows_the_person_to_another_branch_only_if_it_holds_no_work() {
    let mut world = World::new(&[("a", "main\n")]);
    world.check_out("experiment");
    world.folder.save("a", "experiment\n");
    world.commit();
    world.check_out("main");
    world.turn(COPY, |copy| copy.save("b", "agent\n"));

    world.check_out("experiment");
    let notices = world.sync(COPY).unwrap();
    assert!(
        matches!(notices[..], [Notice::StaysOnBranch(_)]),
        "{notices:?}"
    );
    assert_eq!(world.files(COPY).text("a").unwrap(), "main\n");
    world.discard(COPY, "b").unwrap();
    world.sync(COPY).unwrap();
    assert_eq!(world.files(COPY).text("a").unwrap(), "experiment\n");
}

#[test]
fn applied_work_that_the_person_has_dropped_is_applied_again() {
    for name in [COPY, TASK] {
        let mut world = World::new(&[("a", "old\n")]);
        world.turn(name, |files| files.save("a", "agent\n"));
        world.apply(name, Applying::WhatFits);
        assert_eq!(world.diff(name), NONE);

        world.check_out("main");
        assert_eq!(world.diff(name), ["modified a"]);
        world.apply(name, Applying::WhatFits);
        assert_eq!(world.folder.text("a").unwrap(), "agent\n");
    }
}

#[test]
fn a_task_shows_its_own_change_when_another_was_applied_at_the_same_place() {
    let mut world = World::new(&[("a", "class\nend\n")]);
    world.turn("first", |task| task.save("a", "class\nfirst\nend\n"));
    world.turn("second", |task| task.save("a", "class\nsecond\nend\n"));
    world.apply("first", Applying::WhatFits);
    world.turn("second", |_| ());

    let changes = world.changes("second").unwrap();
    let patch = changes.patch(&changes.list[0]);
    assert_eq!(patch.hunks, "@@ -1,2 +1,3 @@\n class\n+second\n end\n");
    assert_eq!(patch.conflict, Some("you changed it too"));
}

#[test]
fn a_task_keeps_its_base_until_an_update_which_marks_a_conflict() {
    let mut world = three_lines();
    let work = spaced(&["agent", "two", "three"]);
    world.turn(TASK, |task| task.save("a", &work));
    world.folder.save("a", &spaced(&["person", "two", "also"]));
    world.folder.save("b", "new\n");
    let notices = world.sync(TASK).unwrap();
    assert!(
        matches!(notices[..], [Notice::MovedOn { files: 2 }]),
        "{notices:?}"
    );
    assert_eq!(world.files(TASK).texts(), [("a".into(), work)].into());

    assert_eq!(world.update(TASK).unwrap().marked, [path("a")]);
    let marked = "<<<<<<< agent\nagent\n=======\nperson\n>>>>>>> person";
    assert_eq!(
        world.files(TASK).text("a").unwrap(),
        spaced(&[marked, "two", "also"])
    );
    assert!(world.sync(TASK).unwrap().is_empty());
    assert_eq!(
        world.diff(TASK),
        ["a: it still has conflict markers from an update"]
    );
    assert!(world.apply(TASK, Applying::WhatFits).done.is_empty());
    world.turn(TASK, |task| {
        task.save("a", &spaced(&["both", "two", "also"]))
    });
    assert_eq!(world.diff(TASK), ["modified a"]);
}

#[test]
fn the_persons_edit_to_applied_work_is_theirs() {
    let mut world = World::new(&[]);
    world.turn_and_apply(COPY, |copy| copy.save("a", &spaced(&["one", "two"])));
    world.folder.save("a", &spaced(&["person", "two"]));
    world.turn(COPY, |copy| copy.save("a", &spaced(&["one", "agent"])));
    assert_eq!(world.diff(COPY), ["a: it undoes work of yours"]);
}

#[test]
fn a_file_that_is_saved_during_an_apply_keeps_what_was_saved() {
    let mut world = World::new(&[("a", "old\n"), ("b", "old\n")]);
    world.turn(COPY, |copy| {
        copy.save("a", "agent\n");
        copy.save("b", "agent\n");
    });
    world.folder.racing_words = Some("saved".into());
    assert_eq!(world.apply(COPY, Applying::AllOrNothing).left.len(), 1);
    assert_eq!(world.folder.text("a").unwrap(), "old\na saved\n");
    assert_eq!(world.folder.text("b").unwrap(), "old\n");
}

#[test]
fn what_is_applied_is_what_was_shown_although_the_agent_has_gone_on() {
    let mut world = World::new(&[]);
    world.turn(COPY, |copy| copy.save("a", "shown\n"));
    let shown = world.changes(COPY).unwrap().list;
    world.turn(COPY, |copy| copy.save("a", "later\n"));
    world
        .apply_these(COPY, &shown, Applying::WhatFits, None)
        .unwrap();
    assert_eq!(world.folder.text("a").unwrap(), "shown\n");
    assert_eq!(world.diff(COPY), ["modified a"]);
}

#[test]
fn work_that_is_dropped_back_to_an_earlier_round_is_applied_again() {
    let mut world = three_lines();
    let second = spaced(&["second", "two", "also"]);
    world.turn_and_apply(TASK, |task| {
        task.save("a", &spaced(&["first", "two", "three"]))
    });
    world.commit();
    world.turn_and_apply(TASK, |task| task.save("a", &second));
    world.check_out("main");

    assert_eq!(world.diff(TASK), ["modified a"]);
    assert!(world.changes(TASK).unwrap().list[0].is_declined);
    world.update(TASK).unwrap();
    assert!(world.changes(TASK).unwrap().list[0].is_declined);
    world.apply(TASK, Applying::WhatFits);
    assert_eq!(world.folder.text("a").unwrap(), second);
}

#[test]
fn a_conflict_that_the_person_backs_out_of_is_a_conflict_again() {
    for how in [Applying::WithMarkers, Applying::Overwriting] {
        let mut world = World::new(&[("a", "old\n")]);
        world.turn(TASK, |task| task.save("a", "agent\n"));
        world.folder.save("a", "person\n");
        world.commit();
        world.apply(TASK, how);
        world.check_out("main");
        assert_eq!(world.diff(TASK), ["a: you changed it too"]);

        world.apply(TASK, how);
        world.folder.save("a", "resolved\n");
        let changes = world.changes(TASK).unwrap();
        assert!(changes.is_empty());
        assert_eq!(changes.reworked, [path("a")]);
    }
}
