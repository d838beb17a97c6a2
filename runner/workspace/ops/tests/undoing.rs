//! What an undo takes back, and what it leaves.

use std::time::Duration;

use super::spaced;
use super::world::{COPY, LIVE, World};
use crate::workspace::fs::crash::WRITES_LEFT;
use crate::workspace::history::{Operation, OperationKind, RETENTION, Status};
use crate::workspace::ops::{self, Applying, Notice};
use crate::workspace::worktree::memory::path;

const TASK: &str = "task";

#[test]
fn the_text_of_an_untracked_file_that_was_emptied_outlives_its_copy() {
    let mut world = World::new(&[]);
    world.folder.save("notes", "the only copy\n");
    world.turn(COPY, |copy| copy.save("notes", ""));
    world.apply(COPY, Applying::Overwriting);
    assert_eq!(world.folder.text("notes").unwrap(), "");

    world.stored(COPY).unwrap().forget_volume().unwrap();
    world.history.trim().unwrap();
    world.undo();
    assert_eq!(world.folder.text("notes").unwrap(), "the only copy\n");
}

#[test]
fn the_latest_operation_goes_whichever_workspace_it_is_of() {
    let mut world = World::new(&[]);
    world.turn(LIVE, |folder| folder.save("live", "kept\n"));
    world.turn_and_apply(TASK, |task| task.save("task", "undone\n"));
    assert_eq!(world.undo().first.task.as_deref(), Some(TASK));
    assert_eq!(
        world.folder.texts(),
        [("live".into(), "kept\n".into())].into()
    );
    assert_eq!(world.files(TASK).texts(), world.folder.texts());
}

#[test]
fn a_private_file_and_a_private_folder_come_back_private() {
    for name in [LIVE, COPY] {
        let mut world = World::new(&[("keys/key", "secret\n")]);
        world.folder.set_mode("keys/key", 0o600);
        world.folder.set_mode("keys", 0o700);
        world.turn(name, |files| files.delete("keys"));
        if name == COPY {
            world.apply(name, Applying::WhatFits);
        }
        assert_eq!(world.folder.mode("keys"), None);
        world.undo();
        assert_eq!(world.folder.mode("keys/key"), Some(0o600));
        assert_eq!(world.folder.mode("keys"), Some(0o700));
    }
}

#[test]
fn turns_that_change_nothing_end_no_undo() {
    let mut world = World::new(&[("a", "old\n")]);
    world.turn(LIVE, |folder| folder.save("a", "new\n"));
    for _ in 0..120 {
        world.turn(LIVE, |_| ());
    }
    world.history.trim().unwrap();
    assert_eq!(world.undo().first.number, 1);
    assert_eq!(world.folder.text("a").unwrap(), "old\n");
}

#[test]
fn time_and_size_end_an_undo_and_free_its_contents() {
    let numbers = |world: &World| -> Vec<u64> {
        let operations = world.history.log().operations().unwrap();
        operations
            .iter()
            .map(|operation| operation.number)
            .collect()
    };
    let mut world = World::new(&[]);
    for digit in ["1", "2", "3", "4"] {
        world.turn(LIVE, |folder| folder.save("a", &digit.repeat(1000)));
    }
    let first = world.history.log().effects(1).unwrap();
    let first = first.blob_ids().next().unwrap();

    world.history.trim_to(RETENTION, 2500).unwrap();
    assert_eq!(numbers(&world), [3, 4]);
    assert!(!world.history.blobs().unwrap().has(&first));
    std::thread::sleep(Duration::from_millis(2));
    world.history.trim_to(Duration::ZERO, u64::MAX).unwrap();
    assert_eq!(numbers(&world), [4]);
    world.undo();
    assert_eq!(world.folder.text("a").unwrap(), "3".repeat(1000));
}

#[test]
fn the_persons_later_edits_are_kept_and_one_in_the_same_place_is_named() {
    let text = spaced(&["one", "two"]);
    let mut world = World::new(&[("a", &text), ("b", &text)]);
    world.turn(LIVE, |folder| {
        folder.save("a", &spaced(&["agent", "two"]));
        folder.save("b", &spaced(&["agent", "two"]));
    });
    world.folder.save("a", &spaced(&["agent", "person"]));
    world.folder.save("b", &spaced(&["person", "two"]));

    assert_eq!(world.undo().left[0].0, path("b"));
    assert_eq!(world.folder.text("a").unwrap(), spaced(&["one", "person"]));
    assert_eq!(world.folder.text("b").unwrap(), spaced(&["person", "two"]));
}

#[test]
fn an_apply_is_undone_by_itself_and_its_changes_then_count_as_declined() {
    let mut world = World::new(&[("a", "old\n")]);
    world.turn(COPY, |copy| copy.save("a", "agent\n"));
    world.apply(COPY, Applying::WhatFits);
    assert_eq!(world.undo().first.kind, OperationKind::Apply);
    assert_eq!(world.folder.text("a").unwrap(), "old\n");
    world.turn(COPY, |copy| assert_eq!(copy.text("a").unwrap(), "agent\n"));
    assert!(world.changes(COPY).unwrap().list[0].is_declined);
}

#[test]
fn a_turn_that_was_applied_from_outside_its_session_leaves_the_folder_too() {
    let mut world = World::new(&[("a", &spaced(&["one", "two"]))]);
    world.turn(COPY, |copy| copy.save("a", &spaced(&["first", "two"])));
    world.turn(COPY, |copy| copy.save("a", &spaced(&["first", "second"])));
    world.apply(COPY, Applying::WhatFits);
    world.undo_in_session();
    assert_eq!(world.folder.text("a").unwrap(), spaced(&["first", "two"]));
    assert_eq!(world.files(COPY).texts(), world.folder.texts());
    assert_eq!(world.diff(COPY).len(), 0);
}

#[test]
fn the_undo_of_a_turn_that_was_applied_by_force_brings_the_persons_line_back() {
    let mut world = World::new(&[("a", "old\n")]);
    world.turn(COPY, |copy| copy.save("a", "agent\n"));
    world.folder.save("a", "person\n");
    world.apply(COPY, Applying::Overwriting);
    world.undo_in_session();
    assert_eq!(world.folder.text("a").unwrap(), "person\n");
    assert_eq!(world.diff(COPY), [""; 0]);
}

#[test]
fn the_undo_of_a_turn_leaves_and_names_a_file_that_a_second_apply_has_forced() {
    let mut world = World::new(&[("a", &spaced(&["one", "two"]))]);
    let turn = world.turn(COPY, |copy| copy.save("a", &spaced(&["agent", "two"])));
    world.apply(COPY, Applying::WhatFits);
    let forced = spaced(&["agent", "later"]);
    world.turn(COPY, |copy| copy.save("a", &forced));
    world.folder.save("a", &spaced(&["person", "person"]));
    world.apply(COPY, Applying::Overwriting);

    let is_in_session = |operation: &Operation| operation.session.is_some();
    let undone = world.undo_among(&is_in_session, Some(turn)).unwrap();
    assert_eq!(undone.unwrap().left[0].0, path("a"));
    assert_eq!(world.folder.text("a").unwrap(), forced);
}

#[test]
fn the_undo_of_a_deletion_leaves_the_persons_own_deletion() {
    let mut world = World::new(&[("a", "old\n")]);
    world.sync(COPY).unwrap();
    let turn = world.begin_turn(COPY).unwrap();
    world.files(COPY).save("a", "agent\n");
    world.apply(COPY, Applying::WhatFits);
    world.files(COPY).delete("a");
    world.end_turn(COPY, turn).unwrap();
    world.folder.delete("a");
    world.sync(COPY).unwrap();

    world.undo_in_session();
    assert_eq!(world.folder.text("a"), None);
}

#[test]
fn no_undo_puts_into_the_folder_what_was_never_applied() {
    for is_applied in [false, true] {
        let mut world = World::new(&[("a", &spaced(&["one", "two"]))]);
        world.turn(COPY, |copy| {
            copy.save("a", &spaced(&["unseen", "two"]));
            copy.save(".envrc", "unseen\n");
        });
        world.turn(COPY, |copy| {
            copy.save("a", &spaced(&["one", "seen"]));
            copy.delete(".envrc");
        });
        if is_applied {
            world.apply(COPY, Applying::WhatFits);
        }
        world.undo_in_session();
        let texts = world.folder.texts();
        assert!(
            texts.values().all(|text| !text.contains("unseen")),
            "{texts:?}"
        );
        assert_eq!(world.diff(COPY), ["added .envrc", "modified a"]);
    }
}

#[test]
fn a_turns_commits_are_undone_with_its_files() {
    let mut world = World::new(&[]);
    world.sync(TASK).unwrap();
    let turn = world.begin_turn(TASK).unwrap();
    let task = world.copies.get_mut(TASK).unwrap();
    task.volume.save("a", "agent\n");
    task.git
        .refs
        .insert("refs/heads/main".into(), "a".repeat(40));
    world.end_turn(TASK, turn).unwrap();

    assert!(world.undo().moved_refs.keys().eq(["refs/heads/main"]));
    assert_eq!(world.copies[TASK].git.refs, world.repository.refs);
    world.undo();
    assert_eq!(
        world.copies[TASK].git.refs["refs/heads/main"],
        "a".repeat(40)
    );
}

#[test]
fn nothing_is_undone_in_the_folder_on_another_branch() {
    let mut world = World::new(&[("a", "old\n")]);
    world.check_out("other");
    world.check_out("main");
    world.turn_and_apply(COPY, |copy| copy.save("a", "agent\n"));
    world.commit();
    world.check_out("other");
    world.folder.save("a", "agent\n");
    world.commit();

    let refusal = world.undo_among(&|_| true, None).err().unwrap().to_string();
    assert!(
        refusal.contains("branch main, and you are on branch other"),
        "{refusal}"
    );
    assert_eq!(world.folder.text("a").unwrap(), "agent\n");
}

#[test]
fn a_discard_of_a_path_or_of_the_whole_copy_is_undone() {
    let mut world = World::new(&[]);
    world.turn(TASK, |task| task.save("a", "agent\n"));
    world.discard(TASK, "a").unwrap();
    assert_eq!(world.files(TASK).text("a"), None);
    world.undo();

    ops::discard_whole(&mut world.stored(TASK).unwrap()).unwrap();
    assert_eq!(world.undo().status, Some(Status::Active));
    assert_eq!(world.diff(TASK), ["added a"]);
}

#[test]
fn an_apply_that_is_killed_at_any_write_is_finished_or_never_began_and_can_be_undone() {
    for writes in 0.. {
        let mut world = World::new(&[("a", "old\n"), ("b", "gone\n")]);
        let before = world.folder.texts();
        world.turn(COPY, |copy| {
            copy.save("a", "agent\n");
            copy.delete("b");
            copy.save("c", "new\n");
        });
        let approved = world.changes(COPY).unwrap().list;
        WRITES_LEFT.set(Some(writes));
        let applied = world.apply_these(COPY, &approved, Applying::WhatFits, None);
        WRITES_LEFT.set(None);

        if world.diff(COPY).is_empty() {
            assert_eq!(world.files(COPY).texts(), world.folder.texts(), "{writes}");
            assert_eq!(world.undo().first.kind, OperationKind::Apply, "{writes}");
        }
        assert_eq!(world.folder.texts(), before, "{writes}");
        assert_eq!(world.diff(COPY).len(), 3, "{writes}");
        if applied.is_ok() {
            assert!(writes > 3);
            return;
        }
    }
}

#[test]
fn the_default_copy_drops_what_the_person_has_dropped_and_that_can_be_undone() {
    let mut world = World::new(&[("a", "old\n")]);
    world.turn_and_apply(COPY, |copy| copy.save("a", "agent\n"));
    world.check_out("main");
    let notices = world.sync(COPY).unwrap();
    assert!(
        matches!(notices[..], [Notice::Dropped { .. }]),
        "{notices:?}"
    );
    assert_eq!(world.files(COPY).text("a").unwrap(), "old\n");

    world.undo();
    world.apply(COPY, Applying::WhatFits);
    assert_eq!(world.folder.text("a").unwrap(), "agent\n");
}

#[test]
fn the_undo_of_an_update_takes_the_work_back_to_its_branch() {
    let mut world = World::new(&[("a", "old\n")]);
    world.turn("task", |task| task.save("a", "agent\n"));
    let refs = world.copies["task"].git.refs.clone();
    world.check_out("release");
    world.commit();
    world.update("task").unwrap();
    world.undo();
    assert_eq!(world.copies["task"].git.refs, refs);

    world.check_out("main");
    assert_eq!(world.apply("task", Applying::WhatFits).done.len(), 1);
}

#[test]
fn an_apply_that_is_killed_and_finished_on_another_branch_is_undone_on_its_own() {
    for writes in 0.. {
        let mut world = World::new(&[("a", "old\n"), ("b", "old\n")]);
        let before = world.folder.texts();
        world.turn(COPY, |copy| {
            copy.save("a", "agent\n");
            copy.save("b", "agent\n");
        });
        let approved = world.changes(COPY).unwrap().list;
        WRITES_LEFT.set(Some(writes));
        let applied = world.apply_these(COPY, &approved, Applying::WhatFits, None);
        WRITES_LEFT.set(None);

        let stashed = world.folder.texts();
        world.check_out("other");
        world.commit();
        world.changes(COPY).unwrap();
        world.check_out("main");
        for (name, text) in &stashed {
            world.folder.save(name, text);
        }
        world.undo();
        assert_eq!(world.folder.texts(), before, "after {writes} writes");
        if applied.is_ok() {
            return;
        }
    }
}
