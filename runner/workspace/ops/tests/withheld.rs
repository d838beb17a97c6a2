//! What was ignored once stays out, in folders on a real disk.

use std::io;
use std::path::PathBuf;
use std::rc::Rc;

use crate::base::home::Home;
use crate::workspace::history::Withheld;
use crate::workspace::ops;
use crate::workspace::worktree::{FolderInfo, HostWorktree, Scan};

struct Fixture {
    root: PathBuf,
    home: Home,
    _scratch: tempfile::TempDir,
}

impl Fixture {
    /// Makes a folder `top` with three ignored files, and lets a copy leave them out.
    fn new() -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path().canonicalize().unwrap();
        let home = Home::under(&root.join("home"), root.join("user"));
        let fixture = Self {
            root,
            home,
            _scratch: scratch,
        };
        fixture.sh(
            "mkdir -p top/sub top/keys; cd top; touch plain .env keys/a sub/token
            printf '.env\nkeys/\n' > .gitignore; echo token > sub/.gitignore",
        );
        assert_eq!(fixture.copied("top"), "plain");
        fixture
    }

    fn sh(&self, script: &str) {
        let mut shell = std::process::Command::new("sh");
        assert!(
            shell
                .args(["-ec", script])
                .current_dir(&self.root)
                .status()
                .unwrap()
                .success()
        );
    }

    fn scan_folder(&self, folder: &str) -> io::Result<Scan> {
        let folder_info = Rc::new(FolderInfo::read(&self.root.join(folder), None, &self.home)?);
        let mut folder = HostWorktree::open(folder_info.clone(), &self.home, None)?;
        ops::scan_folder(&mut folder, &folder_info, &self.home)
    }

    /// Names the files that a copy of the folder gets, but for its ignore files.
    fn copied(&self, folder: &str) -> String {
        let scan = self.scan_folder(folder).unwrap();
        let names = scan.files.iter().map(|(path, _)| path.to_string());
        names
            .filter(|name| !name.ends_with(".gitignore"))
            .collect::<Vec<_>>()
            .join(" ")
    }
}

#[test]
fn no_change_to_the_rules_lets_in_what_was_left_out() {
    for change in [
        "echo target > .gitignore",
        "rm .gitignore sub/.gitignore",
        "printf '!*\n' | tee -a .gitignore sub/.gitignore >/dev/null",
        "rm .gitignore; ln -s plain .gitignore",
        "rm .gitignore; touch keys/later new; mv new .env",
    ] {
        let fixture = Fixture::new();
        fixture.sh(&format!("cd top; {change}"));
        assert_eq!(fixture.copied("top"), "plain", "{change}");
    }
}

#[test]
fn it_stays_out_of_a_folder_above_or_below_and_after_a_move() {
    let fixture = Fixture::new();
    fixture.sh("rm top/.gitignore top/sub/.gitignore");
    assert_eq!(fixture.copied("top/sub"), "");
    assert!(fixture.copied("").ends_with("top/plain"));
    assert!(!fixture.copied("").contains(".env"));
    fixture.sh("cp -a top other; mv top renamed");
    Withheld::carry_over(
        &fixture.home,
        &fixture.root.join("top"),
        &fixture.root.join("other"),
    )
    .unwrap();
    assert_eq!(fixture.copied("other"), "plain");
    if fixture.root.metadata().unwrap().created().is_ok() {
        assert_eq!(fixture.copied("renamed"), "plain");
    }
}

#[test]
fn the_person_lets_a_path_in_by_name_or_by_tracking_it() {
    let fixture = Fixture::new();
    fixture
        .sh("cd top; rm .gitignore sub/.gitignore; touch keys/b; git init -q; git add -f keys/a");
    assert!(Withheld::forget(&fixture.home, &fixture.root.join("top/sub")).unwrap());
    assert_eq!(fixture.copied("top"), "keys/a plain sub/token");
    let scan = fixture.scan_folder("top").unwrap();
    let named: Vec<_> = scan
        .left_out
        .withheld
        .iter()
        .map(ToString::to_string)
        .collect();
    assert_eq!(named, [".env", "keys/b"]);
}

#[test]
fn a_note_of_a_later_format_is_refused_and_left_alone() {
    let fixture = Fixture::new();
    fixture.sh("echo 'acp-runner withheld 2' > home/withheld/later.paths");
    let failure = fixture.scan_folder("top").err().unwrap();
    assert!(
        failure.to_string().contains("needs a newer acp-runner"),
        "{failure}"
    );
    fixture.sh("grep -q 'withheld 2' home/withheld/later.paths");
}
