//! What crosses in a live folder, what waits, and whose each change is.

use super::spaced;
use super::world::{LIVE, World, boundary};
use crate::workspace::history::{OperationKind, Side};
use crate::workspace::ops::Applying;
use crate::workspace::ops::mirror::{Cycled, Mirror, Round, Wait};
use crate::workspace::worktree::memory::path;

fn cycle(world: &mut World) -> Cycled {
    world.cycle(LIVE, Round::default()).unwrap()
}

fn waiting(world: &mut World) -> Vec<(String, Wait)> {
    let all = world.mirror(LIVE).waiting().into_iter();
    all.map(|(path, wait)| (path.to_string(), wait)).collect()
}

#[test]
fn ignored_files_that_the_agent_cleans_away_come_back_with_undo() {
    let mut world = World::new(&[(".gitignore", ".env\n")]);
    world.folder.save(".env", "KEY=1\n");
    world.turn(LIVE, |files| files.delete(".env"));
    assert_eq!(world.folder.text(".env"), None);
    world.undo();
    cycle(&mut world);
    assert_eq!(world.files(LIVE).text(".env").unwrap(), "KEY=1\n");
}

#[test]
fn a_folder_that_an_undo_removes_is_missed_before_any_event_tells_of_it() {
    let mut world = World::new(&[("a", "")]);
    world.turn(LIVE, |files| files.save("new/deep/file", ""));
    cycle(&mut world);
    let knows_folder = |world: &mut World| {
        let walker = world.mirror(LIVE).walker(Side::Folder);
        walker.has_entered(&path("new"))
    };
    assert!(knows_folder(&mut world));
    let heard = world.folder.events.len();
    world.undo();
    world.folder.events.truncate(heard);
    cycle(&mut world);
    assert!(!knows_folder(&mut world));
}

#[test]
fn what_the_person_saves_in_mid_turn_outlasts_its_undo_even_in_the_same_file() {
    let mut world = World::new(&[("a", &spaced(&["one", "two", "three"]))]);
    world.sync(LIVE).unwrap();
    let turn = world.begin_turn(LIVE).unwrap();
    let edit = |world: &mut World, is_agent: bool, old: &str, new: &str| {
        let files = if is_agent {
            world.files(LIVE)
        } else {
            &mut world.folder
        };
        files.save("a", &files.text("a").unwrap().replace(old, new));
        cycle(world);
    };
    edit(&mut world, true, "one", "agent");
    edit(&mut world, false, "two", "person");
    edit(&mut world, true, "three", "again");
    world.end_turn(LIVE, turn).unwrap();
    world.undo();
    let expected = spaced(&["one", "person", "three"]);
    assert_eq!(world.folder.text("a").unwrap(), expected);
}

#[test]
fn the_persons_correction_of_the_agents_line_comes_back_when_the_agent_overwrites_it() {
    for overwritten in [Some("old\n"), Some("agent\n"), None] {
        let mut world = World::new(&[("a", "old\n"), ("b", "")]);
        world.sync(LIVE).unwrap();
        let turn = world.begin_turn(LIVE).unwrap();
        world.files(LIVE).save("a", "agent\n");
        cycle(&mut world);
        world.folder.save("a", "person\n");
        cycle(&mut world);
        match overwritten {
            Some(text) => world.files(LIVE).save("a", text),
            None => world.files(LIVE).delete("a"),
        }
        world.end_turn(LIVE, turn).unwrap();
        world.undo();
        assert_eq!(world.folder.text("a").unwrap(), "person\n");
    }
}

#[test]
fn what_waits_in_a_bare_repository_goes_on_waiting_at_a_start_that_looks_only_at_the_top() {
    let bare = ["data/HEAD", "data/objects/a", "data/refs/a", "data/config"];
    let mut world = World::new(&bare.map(|name| (name, "old")));
    world.turn(LIVE, |files| files.save("data/config", "planted"));
    *world.mirror(LIVE) = Mirror::default();
    let shallow = Round {
        is_shallow: true,
        ..boundary(None)
    };
    world.cycle(LIVE, shallow).unwrap();
    cycle(&mut world);
    assert_eq!(world.folder.text("data/config").unwrap(), "old");
    assert!(matches!(waiting(&mut world)[..], [(_, Wait::Held(_))]));
}

#[test]
fn a_folder_that_looks_generated_crosses_once_the_agents_git_tracks_it() {
    let mut world = World::new(&[("fixtures/node_modules/a", "text")]);
    world.turn(LIVE, |files| {
        files.delete("fixtures");
        files.save("cases/node_modules/a", "text");
    });
    world.files(LIVE).tracked = vec![path("cases/node_modules/a")];
    world.mirror(LIVE).walker(Side::Volume).touch_index();
    cycle(&mut world);
    assert_eq!(world.files(LIVE).texts(), world.folder.texts());
}

#[test]
fn a_conflict_keeps_both_versions_and_ends_once_they_fit() {
    let mut world = World::new(&[("a", "old\n")]);
    world.sync(LIVE).unwrap();
    world.folder.save("a", "person\n");
    world.files(LIVE).save("a", "agent\n");
    cycle(&mut world);
    assert_eq!(waiting(&mut world), [("a".into(), Wait::Conflict)]);
    assert_eq!(world.folder.text("a").unwrap(), "person\n");
    assert_eq!(world.files(LIVE).text("a").unwrap(), "agent\n");

    world.folder.save("a", "old\n");
    cycle(&mut world);
    assert_eq!(world.folder.text("a").unwrap(), "agent\n");
    assert_eq!(waiting(&mut world), []);
}

#[test]
fn a_file_that_the_agent_deletes_while_the_person_edits_it_stays() {
    let mut world = World::new(&[("a", "old\n"), ("b", "")]);
    world.sync(LIVE).unwrap();
    world.folder.save("a", "person\n");
    world.files(LIVE).delete("a");
    cycle(&mut world);
    assert_eq!(world.files(LIVE).text("a").unwrap(), "person\n");
    assert_eq!(world.mirror(LIVE).take_kept(), [path("a")].into());
}

#[test]
fn what_runs_unasked_waits_for_an_apply_and_its_turn_can_still_be_undone() {
    let mut world = World::new(&[("a", "old\n")]);
    world.turn(LIVE, |files| files.save("a", "first\n"));
    let held = [".envrc", ".mcp.json", ".vscode/tasks.json", "bare/HEAD"];
    world.turn(LIVE, |files| {
        for name in &held {
            files.save(name, "x");
        }
    });
    assert_eq!(world.folder.texts().len(), 1);
    assert_eq!(waiting(&mut world).len(), held.len());

    world.undo();
    assert_eq!(world.files(LIVE).texts(), world.folder.texts());
    assert_eq!(world.folder.text("a").unwrap(), "first\n");
    world.undo();
    world.apply(LIVE, Applying::WhatFits);
    cycle(&mut world);
    assert_eq!(world.folder.text(".envrc").unwrap(), "x");
    assert_eq!(waiting(&mut world), []);
}

#[test]
fn a_database_crosses_only_whole_and_while_nobody_has_it_open() {
    let mut world = World::new(&[("db", "\0one")]);
    world.sync(LIVE).unwrap();
    world.folder.open.insert(path("db"));
    world.files(LIVE).save("db-journal", "\0hot");
    cycle(&mut world);
    assert_eq!(world.folder.text("db-journal"), None);

    // A journal of the agent's would be played back onto the person's newer database.
    world.folder.open.clear();
    world.folder.save("db", "\0two");
    cycle(&mut world);
    assert_eq!(world.folder.text("db-journal"), None);
    assert_eq!(world.files(LIVE).text("db").unwrap(), "\0one");

    world.files(LIVE).delete("db-journal");
    cycle(&mut world);
    assert_eq!(world.files(LIVE).texts(), world.folder.texts());
    assert_eq!(waiting(&mut world), []);
}

#[test]
fn dependency_folders_stay_apart_unless_git_tracks_files_in_them() {
    let mut world = World::new(&[("vendor/node_modules/kept.js", "old")]);
    world.folder.save("target/CACHEDIR.TAG", "");
    world.turn(LIVE, |files| {
        assert_eq!(files.text("target/CACHEDIR.TAG"), None);
        files.save("target/debug/program", "");
        files.save("node_modules/new.js", "");
        files.save("vendor/node_modules/kept.js", "new");
    });
    let names: Vec<_> = world.folder.texts().into_keys().collect();
    assert_eq!(
        names,
        ["target/CACHEDIR.TAG", "vendor/node_modules/kept.js"]
    );
    assert_eq!(world.folder.text(&names[1]).unwrap(), "new");
}

#[test]
fn a_mark_does_not_stop_the_mirror_of_a_folder_with_work_in_it() {
    let mut world = World::new(&[]);
    world.turn(LIVE, |files| files.save("source/a", "one"));
    world.turn(LIVE, |files| {
        files.save("source/CMakeCache.txt", "");
        files.save("source/a", "two");
    });
    assert_eq!(world.folder.text("source/a").unwrap(), "two");
}

#[test]
fn a_hidden_path_never_crosses_in_any_spelling_and_leaves_once_it_is_hidden() {
    let mut world = World::new(&[("keys/a", "secret"), ("b", "")]);
    world.sync(LIVE).unwrap();
    world.hidden.insert(path("keys"));
    *world.mirror(LIVE) = Mirror::default();
    world.turn(LIVE, |files| {
        assert_eq!(files.text("keys/a"), None);
        files.save("keys/planted", "");
        files.save("KEYS/planted", "");
    });
    assert_eq!(
        world.folder.texts().keys().collect::<Vec<_>>(),
        ["b", "keys/a"]
    );
}

#[test]
fn empty_folders_cross_and_a_file_can_take_a_folders_place() {
    let mut world = World::new(&[("was/a/folder", "")]);
    world.folder.made_folders.insert(path("logs"));
    world.turn(LIVE, |files| {
        assert!(files.made_folders.contains(&path("logs")));
        files.delete("logs");
        files.made_folders.insert(path("tmp/cache"));
        files.events.push(path("tmp/cache"));
        files.delete("was");
        files.save("was", "a file");
    });
    assert_eq!(world.folder.made_folders, [path("tmp/cache")].into());
    assert_eq!(world.folder.text("was").unwrap(), "a file");
}

#[test]
fn a_side_that_has_been_emptied_is_not_taken_for_deletions() {
    let names: Vec<_> = (0..20).map(|number| format!("file{number}")).collect();
    let files: Vec<_> = names.iter().map(|name| (name.as_str(), "text")).collect();
    let mut world = World::new(&files);
    world.sync(LIVE).unwrap();
    for name in &names {
        world.files(LIVE).delete(name);
    }
    *world.mirror(LIVE) = Mirror::default();
    cycle(&mut world);
    assert_eq!(world.folder.texts().len(), names.len());
    assert_eq!(world.files(LIVE).texts(), world.folder.texts());

    for name in &names {
        world.folder.delete(name);
    }
    assert!(matches!(cycle(&mut world), Cycled::FolderIsEmpty));
    assert_eq!(world.files(LIVE).texts().len(), names.len());
}

#[test]
fn what_is_written_between_turns_has_an_entry_of_its_own_that_a_plain_undo_passes_over() {
    let mut world = World::new(&[]);
    let turn = world.turn(LIVE, |files| files.save("a", "turn"));
    for text in ["one", "two"] {
        world.files(LIVE).save("server.log", text);
        cycle(&mut world);
    }
    let operations = world.history.log().operations().unwrap();
    let kinds: Vec<_> = operations.iter().map(|operation| operation.kind).collect();
    assert_eq!(kinds, [OperationKind::Turn, OperationKind::Background]);
    assert_eq!(world.undo().first.number, turn);
    assert_eq!(
        world.folder.texts().keys().collect::<Vec<_>>(),
        ["server.log"]
    );
}

#[test]
fn of_two_open_turns_the_one_in_a_tool_call_gets_a_change() {
    let mut world = World::new(&[]);
    world.sync(LIVE).unwrap();
    let turns = [(); 2].map(|()| world.begin_turn(LIVE).unwrap());
    let numbers = turns.each_ref().map(|turn| turn.operation.number);
    let log = world.history.log();
    log.set_busy(numbers[0], true).unwrap();
    world.files(LIVE).save("first", "");
    world.cycle(LIVE, boundary(Some(numbers[1]))).unwrap();
    assert_eq!(numbers.map(|number| log.has_effects(number)), [true, false]);
}

#[test]
fn nothing_crosses_while_the_person_is_on_another_branch_than_a_turn() {
    let mut world = World::new(&[("a", "main\n")]);
    world.check_out("other");
    world.folder.save("a", "other\n");
    world.commit();
    world.check_out("main");
    world.sync(LIVE).unwrap();
    let _turn = world.begin_turn(LIVE).unwrap();
    world.check_out("other");
    world.files(LIVE).save("b", "agent\n");
    assert!(matches!(cycle(&mut world), Cycled::Paused(_)));
    assert_eq!(world.files(LIVE).text("a").unwrap(), "main\n");
    assert_eq!(world.folder.text("b"), None);

    world.check_out("main");
    cycle(&mut world);
    assert_eq!(world.folder.text("b").unwrap(), "agent\n");
}
