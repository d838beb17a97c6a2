//! Work of unusual shapes: ignored, private, too deep, too large, or new only in its case.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use super::Stranger;
use crate::support::{Run, assert_holds, read, write};

#[test]
fn a_file_that_was_added_by_force_is_work_like_any_other() {
    let it = Stranger::new(&[(".gitignore", "*.log\nbuild/\n")]);
    it.sh(
        "mkdir -p build/deep; echo 1 | tee a.log b.log build/c build/deep/d
        git add -f a.log build/deep/d",
    );
    assert_holds(
        it.run(&["prune"]).stderr,
        &["kept mine's copy of", "2 unapplied changes"],
    );
    assert_eq!(it.changes(), ["added a.log", "added build/deep/d"]);

    it.run(&["apply", "mine"]).ok();
    assert_eq!(it.sh("cat a.log; echo 2 > build/deep/d"), "1");
    assert_eq!(it.run(&["apply", "mine"]).ok(), "modified build/deep/d\n");
}

#[test]
fn what_cannot_be_compared_is_named_and_the_rest_works() {
    let it = Stranger::new(&["locked/a", "blind/b", "secret"].map(|name| (name, "old\n")));
    it.sh(
        r"echo agent > plain; truncate -s 17G huge; chmod 0 locked secret; chmod 600 blind
        deep=$(printf 'd/%.0s' $(seq 130)); mkdir -p $deep; touch $deep/file d/shallow
        mkdir long; cd long; name=$(printf 'n%.0s' $(seq 250))
        for n in $(seq 18); do mkdir $name; cd -P $name; done; touch file",
    );
    let named = [
        "huge: with it",
        "locked: its perm",
        "blind: its perm",
        "secret: its perm",
    ];
    let named = [
        &named[..],
        &[
            "d/d: what it holds is more than 128",
            "n: it holds a path of",
        ],
    ]
    .concat();

    assert_eq!(it.changes(), ["added d/shallow", "added plain"]);
    assert_holds(it.run(&["diff", "mine"]).stderr, &named);
    it.run(&["apply", "mine"]).fails_with(&named);
    assert_eq!(it.status(), "?? d/\n?? plain\n");
    assert_holds(
        it.run(&["prune"]).stderr,
        &["kept mine's copy of", "6 unapplied changes"],
    );

    write(it.path("locked/a"), "own\n");
    assert_holds(
        it.run(&["run", "mine", "0"]).stderr,
        &["Nothing can apply", "`huge`"],
    );
    it.run(&[
        "discard", "mine", "huge", "locked", "blind", "secret", "d", "long",
    ])
    .ok();
    assert_holds(it.run(&["diff", "mine"]).stderr, &["no changes"]);
    assert_eq!(
        it.sh("cat locked/a blind/b secret; ls d"),
        "own\nold\nold\nshallow"
    );
}

#[test]
fn nothing_comes_back_with_wider_permissions_than_it_had() {
    let it = Stranger::new(&[("own/key", "key\n")]);
    for (path, mode) in [("own", 0o700), ("own/key", 0o600)] {
        std::fs::set_permissions(it.path(path), PermissionsExt::from_mode(mode)).unwrap();
    }
    let seen = it.sh("stat -c %a own own/key; mv own moved; echo a > plain
        umask 077; mkdir new; echo b > new/key");
    it.run(&["apply", "mine"]).ok();

    let mode = |path| it.path(path).metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(
        ["new", "new/key", "moved", "moved/key"].map(mode),
        [0o700, 0o600, 0o700, 0o600]
    );
    write(it.path("usual"), "");
    assert_eq!((seen.as_str(), mode("plain")), ("700\n600", mode("usual")));
}

/// An exFAT disk, which ignores case as those of macOS do.
pub struct CaselessDisk(pub std::path::PathBuf);

impl CaselessDisk {
    pub fn at(path: std::path::PathBuf) -> Self {
        let script = r#"truncate -s 32M "$0.img" && mkfs.exfat "$0.img" &&
            mount -t exfat-fuse -o loop "$0.img" "$0""#;
        Command::new("sh")
            .args(["-c", script])
            .arg(&path)
            .run()
            .ok();
        Self(path)
    }
}

impl Drop for CaselessDisk {
    fn drop(&mut self) {
        Command::new("umount").arg("--lazy").arg(&self.0).run();
    }
}

#[test]
#[ignore = "heavy: mounts a disk that ignores case"]
fn a_change_of_case_alone_is_a_rename_on_a_disk_that_ignores_case() {
    let mut it = Stranger::new(&[]);
    let disk = CaselessDisk::at(it.host.folder("caseless"));
    it.folder = disk.0.join("project");
    for name in ["readme", "docs/guide", "edited", "other"] {
        write(it.path(name), name);
    }
    it.sh(
        "mv readme README; mv docs Docs; mv edited Edited; echo more >> Edited; cp -p other OTHER",
    );

    let changes = [
        "renamed Docs/guide",
        "added Edited",
        "added OTHER",
        "renamed README",
        "deleted edited",
    ];
    assert_eq!(it.changes(), changes);
    it.run(&["apply", "mine", "Edited"])
        .fails_with(&["something of yours is in its way"]);
    it.run(&["apply", "mine", "--force"])
        .fails_with(&["OTHER: something of yours is in its way"]);
    let listed = it
        .host
        .program("ls")
        .env("LC_ALL", "C")
        .arg(&it.folder)
        .run()
        .ok();
    assert_eq!(listed, "Docs\nEdited\nREADME\nother\n");
    assert_eq!(
        read(it.path("README")) + &read(it.path("Edited")),
        "readmeeditedmore\n"
    );
    assert_eq!(it.sh("cat README Docs/guide"), "readmedocs/guide");
    assert_eq!(it.changes(), ["added OTHER"]);
}
