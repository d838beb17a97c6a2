//! `diff --patch`, against the real `git apply`.

use super::Stranger;
use crate::support::{Run, write};

const WORK: &str = r#"mv moved 'dir/new name'; chmod +x run; rm gone empty; touch fresh
printf 'a\r\nB\r\nc' > crlf; printf 'no end\r' > cr; printf '\351\n' > latin; : > emptied
head -c 5000 /dev/urandom > blob; printf '\0changed' > binary; rm binary-gone
rm to-link; ln -s run to-link; rm to-folder; mkdir to-folder; echo x > to-folder/inner
echo odd > "$(printf 'q"\\\t\377 \303\251')"; echo more >> tool; chmod +x tool"#;

#[test]
fn git_apply_makes_the_same_tree_and_takes_it_back() {
    let names = [
        "moved",
        "run",
        "gone",
        "cr",
        "latin",
        "emptied",
        "to-link",
        "to-folder",
        "tool",
        "dir/kept",
    ];
    let odd = [
        ("empty", ""),
        ("crlf", "a\r\nb\r\nc\r\n"),
        ("binary", "\0old"),
        ("binary-gone", "\0"),
    ];
    let it = Stranger::new(&[&names.map(|name| (name, name))[..], &odd].concat());
    it.turn(&[], "true");
    assert_eq!(it.run(&["diff", "mine", "--patch", "--exit-code"]).ok(), "");
    let tree = it.turn(&[], &format!("{WORK}; git add --all; git write-tree"));

    let mut diff = it.host.runner(["diff", "mine", "--patch", "--exit-code"]);
    let printed = diff.current_dir(&it.folder).output().unwrap();
    assert_eq!(printed.status.code(), Some(1));
    let patch = it.host.root.join("work.patch");
    write(&patch, &printed.stdout);
    assert!(String::from_utf8_lossy(&printed.stdout).contains("rename from moved\n"));
    let apply = |flags: &[&str]| {
        it.host
            .program("git")
            .current_dir(&it.folder)
            .arg("apply")
            .args(flags)
            .arg(&patch)
            .run()
            .ok();
        it.git(&["add", "--all"]);
        it.git(&["write-tree"])
    };
    assert_eq!(apply(&[]), tree);
    assert_eq!(it.changes(), [""; 0]);
    assert_eq!(apply(&["--reverse"]), it.git(&["rev-parse", "HEAD^{tree}"]));
}

#[test]
fn the_patch_of_a_subfolder_applies_there() {
    let mut it = Stranger::new(&[("part/a", "old\n")]);
    it.folder.push("part");
    it.turn(&[], "echo new > a");
    let patch = it.run(&["diff", "mine", "--patch"]).ok();
    it.host
        .program("git")
        .current_dir(&it.folder)
        .arg("apply")
        .run_with(patch)
        .ok();
    assert_eq!(it.status(), " M a\n");
}
