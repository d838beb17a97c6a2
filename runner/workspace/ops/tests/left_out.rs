//! What is no change, and what never goes into a copy.

use super::world::{COPY, World};
use crate::workspace::ops::{self, Applying};
use crate::workspace::worktree::memory::path;

#[test]
fn a_dependency_folder_is_no_change_although_git_does_not_ignore_it() {
    let mut world = World::new(&[]);
    world.turn(COPY, |copy| {
        for name in [
            "any-name/pyvenv.cfg",
            "any-name/lib/site.py",
            "web/node_modules/a/index.js",
            "out/CACHEDIR.TAG",
            "main.py",
        ] {
            copy.save(name, "made\n");
        }
    });
    assert_eq!(world.diff(COPY), ["added main.py"]);
}

#[test]
fn a_dependency_folder_that_the_person_tracks_is_source() {
    let mut world = World::new(&[("node_modules/a/index.js", "old\n")]);
    world.turn(COPY, |copy| copy.save("node_modules/a/index.js", "agent\n"));
    assert_eq!(world.diff(COPY), ["modified node_modules/a/index.js"]);
}

#[test]
fn ignored_output_is_summed_up_and_applied_by_name() {
    let mut world = World::new(&[(".gitignore", "reports/\n")]);
    world.turn(COPY, |copy| {
        copy.save("reports/a", "12345");
        copy.save("reports/b", "678");
    });
    let changes = world.changes(COPY).unwrap();
    let output = changes.ignored[&path("reports")];
    assert_eq!((changes.count(), output.count, output.bytes), (0, 2, 8));

    let named = [path("reports/a")];
    let changes = world.run(COPY, |workspace, sides| {
        ops::refresh_with(&named, workspace, sides)?;
        ops::changes(workspace, sides, &named)
    });
    let approved = changes.unwrap().list;
    world
        .apply_these(COPY, &approved, Applying::WhatFits, None)
        .unwrap();
    assert_eq!(world.folder.text("reports/a").unwrap(), "12345");
    assert_eq!(world.folder.text("reports/b"), None);
    world.turn(COPY, |copy| assert!(copy.text("reports/a").is_some()));
}

#[test]
fn the_persons_ignored_file_is_in_no_diff_of_an_agents_file_of_that_name() {
    let mut world = World::new(&[(".gitignore", "key\n")]);
    world.folder.save("key", "secret\n");
    world.turn(COPY, |copy| {
        copy.save(".gitignore", "");
        copy.save("key", "agent\n");
    });
    let changes = world.changes(COPY).unwrap();
    let mut patch = Vec::new();
    changes.write_patch(&mut patch).unwrap();
    assert!(!String::from_utf8(patch).unwrap().contains("secret"));

    world.apply(COPY, Applying::WithMarkers);
    world.update(COPY).unwrap();
    let texts = world.files(COPY).texts();
    assert!(
        texts.values().all(|text| !text.contains("secret")),
        "{texts:?}"
    );
    assert!(world.folder.text("key").unwrap().contains("secret"));
}
