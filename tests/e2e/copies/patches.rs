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
    let stranger = Stranger::new(&[&names.map(|name| (name, name))[..], &odd].concat());
    stranger.turn(&[], "true");
    assert_eq!(
        stranger
            .run(&["diff", "mine", "--patch", "--exit-code"])
            .ok(),
        ""
    );
    let tree = stranger.turn(&[], &format!("{WORK}; git add --all; git write-tree"));

    let mut diff = stranger
        .host
        .runner(["diff", "mine", "--patch", "--exit-code"]);
    let printed = diff.current_dir(&stranger.folder).output().unwrap();
    assert_eq!(printed.status.code(), Some(1));
    let patch = stranger.host.root.join("work.patch");
    write(&patch, &printed.stdout);
    assert!(String::from_utf8_lossy(&printed.stdout).contains("rename from moved\n"));
    let apply = |flags: &[&str]| {
        stranger
            .host
            .program("git")
            .current_dir(&stranger.folder)
            .arg("apply")
            .args(flags)
            .arg(&patch)
            .run()
            .ok();
        stranger.git(&["add", "--all"]);
        stranger.git(&["write-tree"])
    };
    assert_eq!(apply(&[]), tree);
    assert_eq!(stranger.changes(), [""; 0]);
    assert_eq!(
        apply(&["--reverse"]),
        stranger.git(&["rev-parse", "HEAD^{tree}"])
    );
}

#[test]
fn the_patch_of_a_subfolder_applies_there() {
    let mut stranger = Stranger::new(&[("part/a", "old\n")]);
    stranger.folder.push("part");
    stranger.turn(&[], "echo new > a");
    let patch = stranger.run(&["diff", "mine", "--patch"]).ok();
    stranger
        .host
        .program("git")
        .current_dir(&stranger.folder)
        .arg("apply")
        .run_with(patch)
        .ok();
    assert_eq!(stranger.status(), " M a\n");
}
