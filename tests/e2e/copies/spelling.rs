//! A folder whose path is typed otherwise than its disk spells it.

use super::shapes::CaselessDisk;
use super::{Stranger, saying};
use crate::support::{Run, assert_holds, read, write};

#[test]
#[ignore = "heavy: mounts a disk that ignores case"]
fn a_folder_typed_in_another_case_is_the_same_folder() {
    let mut stranger = Stranger::new(&[]);
    let disk = CaselessDisk::at(stranger.host.folder("caseless"));
    let stored = disk.0.join("Projects/Caf\u{e9}");
    let typed = disk.0.join("projects/CAF\u{c9}");
    write(stored.join("Src/a"), "old\n");
    stranger.folder.clone_from(&stored);
    stranger.as_person("git init -q; git add .; git commit -qm first");
    let as_typed = |arguments: &[&str]| {
        let mut runner = stranger.host.runner(arguments);
        runner.current_dir(&typed).env("PWD", &typed).run().ok()
    };

    let work = format!("cd {}; echo new > Src/a; pwd -P", typed.display());
    let printed = as_typed(&["run", "mine", "--task", "fix", &saying(&work)]);
    assert_eq!(printed.trim_end(), stored.to_str().unwrap());
    assert_holds(stranger.run(&["tasks"]).ok(), &["fix"]);
    assert_eq!(stranger.turn(&["--task", "fix"], "cat Src/a"), "new\n");
    let apply = ["apply", "mine", "--task", "fix", "--folder"];
    as_typed(&[&apply[..], &[typed.to_str().unwrap()]].concat());
    assert_eq!(read(stored.join("Src/a")), "new\n");

    let mut editor = stranger
        .host
        .up(&["mine", "--folder", typed.to_str().unwrap()]);
    let session = editor.open(&typed.join("SRC"));
    assert_eq!(editor.sh(&session, "git status --short"), "M a");
    editor.close().ok();

    as_typed(&["trust", typed.to_str().unwrap()]);
    let trusted = stranger.run(&["trust", "--list"]).ok();
    assert_holds(trusted, &[stored.to_str().unwrap()]);
    as_typed(&["run", "mine", &saying("echo live > Src/a")]);
    assert_eq!(read(stored.join("Src/a")), "live\n");
    stranger.run(&["undo", "mine"]).ok();
    assert_eq!(read(stored.join("Src/a")), "new\n");
}
