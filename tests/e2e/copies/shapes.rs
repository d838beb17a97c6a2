//! Work of unusual shapes: ignored, private, too deep, too large, or new only in its case.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use super::Stranger;
use crate::support::{Run, assert_holds, mode_of, read, write};

#[test]
fn a_file_that_was_added_by_force_is_work_like_any_other() {
    let stranger = Stranger::new(&[(".gitignore", "*.log\nbuild/\n")]);
    stranger.sh(
        "mkdir -p build/deep; echo 1 | tee a.log b.log build/c build/deep/d
        git add -f a.log build/deep/d",
    );
    assert_holds(
        stranger.run(&["prune"]).stderr,
        &["kept mine's copy of", "2 unapplied changes"],
    );
    assert_eq!(stranger.changes(), ["added a.log", "added build/deep/d"]);

    stranger.run(&["apply", "mine"]).ok();
    assert_eq!(stranger.sh("cat a.log; echo 2 > build/deep/d"), "1");
    assert_eq!(
        stranger.run(&["apply", "mine"]).ok(),
        "modified build/deep/d\n"
    );
}

#[test]
fn what_cannot_be_compared_is_named_and_the_rest_works() {
    let stranger = Stranger::new(&["locked/a", "blind/b", "secret"].map(|name| (name, "old\n")));
    stranger.sh(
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
        "d/d: what it holds is more than 128",
        "n: it holds a path of",
    ];

    assert_eq!(stranger.changes(), ["added d/shallow", "added plain"]);
    assert_holds(stranger.run(&["diff", "mine"]).stderr, &named);
    stranger.run(&["apply", "mine"]).fails_with(&named);
    assert_eq!(stranger.status(), "?? d/\n?? plain\n");
    assert_holds(
        stranger.run(&["prune"]).stderr,
        &["kept mine's copy of", "6 unapplied changes"],
    );

    write(stranger.path("locked/a"), "own\n");
    assert_holds(
        stranger.run(&["run", "mine", "0"]).stderr,
        &["Nothing can apply", "`huge`"],
    );
    stranger
        .run(&[
            "discard", "mine", "huge", "locked", "blind", "secret", "d", "long",
        ])
        .ok();
    assert_holds(stranger.run(&["diff", "mine"]).stderr, &["no changes"]);
    assert_eq!(
        stranger.sh("cat locked/a blind/b secret; ls d"),
        "own\nold\nold\nshallow"
    );
}

#[test]
fn nothing_comes_back_with_wider_permissions_than_it_had() {
    let stranger = Stranger::new(&[("own/key", "key\n")]);
    for (path, mode) in [("own", 0o700), ("own/key", 0o600)] {
        std::fs::set_permissions(stranger.path(path), PermissionsExt::from_mode(mode)).unwrap();
    }
    let seen = stranger.sh("stat -c %a own own/key; mv own moved; echo a > plain
        umask 077; mkdir new; echo b > new/key");
    stranger.run(&["apply", "mine"]).ok();

    let mode = |path| mode_of(stranger.path(path));
    assert_eq!(
        ["new", "new/key", "moved", "moved/key"].map(mode),
        [0o700, 0o600, 0o700, 0o600]
    );
    write(stranger.path("usual"), "");
    assert_eq!(seen, "700\n600");
    assert_eq!(mode("plain"), mode("usual"));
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
    let mut stranger = Stranger::new(&[]);
    let disk = CaselessDisk::at(stranger.host.folder("caseless"));
    stranger.folder = disk.0.join("project");
    for name in ["readme", "docs/guide", "edited", "other"] {
        write(stranger.path(name), name);
    }
    stranger.sh(
        "mv readme README; mv docs Docs; mv edited Edited; echo more >> Edited; cp -p other OTHER",
    );

    let changes = [
        "renamed Docs/guide",
        "added Edited",
        "added OTHER",
        "renamed README",
        "deleted edited",
    ];
    assert_eq!(stranger.changes(), changes);
    stranger
        .run(&["apply", "mine", "Edited"])
        .fails_with(&["something of yours is in its way"]);
    stranger
        .run(&["apply", "mine", "--force"])
        .fails_with(&["OTHER: something of yours is in its way"]);
    let listed = stranger
        .host
        .program("ls")
        .env("LC_ALL", "C")
        .arg(&stranger.folder)
        .run()
        .ok();
    assert_eq!(listed, "Docs\nEdited\nREADME\nother\n");
    assert_eq!(
        read(stranger.path("README")) + &read(stranger.path("Edited")),
        "readmeeditedmore\n"
    );
    assert_eq!(stranger.sh("cat README Docs/guide"), "readmedocs/guide");
    assert_eq!(stranger.changes(), ["added OTHER"]);
}
