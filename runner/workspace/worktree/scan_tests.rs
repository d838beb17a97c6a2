//! Holds the scan against git itself.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;
use std::rc::Rc;

use super::*;
use crate::base::home::Home;
use crate::workspace::worktree::HostWorktree;

const NAMES: [&[u8]; 14] = [
    b"a",
    b"B",
    b"a.log",
    b"b.LOG",
    b"{a}",
    b"{a,B}",
    b"caf\xe9",
    b"caf\xc3\xa9",
    b"a ",
    b"#a",
    b"!a",
    b"$a",
    b"[a]",
    b"a*",
];
const GLOBS: [&[u8]; 20] = [
    b"*",
    b"**",
    b"?",
    b"A",
    b"b",
    b"*.log",
    b"*.LOG",
    b"\\{a\\}",
    b"\\{*",
    b"caf?",
    b"*\xe9",
    b"a\\ ",
    b"\\#a",
    b"\\!a",
    b"[a-c]",
    b"[!a]",
    b"[[:upper:]]",
    b"\\[a]",
    b"[a",
    b"a\\",
];

fn pick<'a>(random: &mut fastrand::Rng, choices: &[&'a [u8]]) -> &'a [u8] {
    choices[random.usize(..choices.len())]
}

fn some_rules(random: &mut fastrand::Rng) -> Vec<u8> {
    let words = [&NAMES[..], &GLOBS].concat();
    let mut text = pick(random, &[b"", b"", b"\xef\xbb\xbf"]).to_vec();
    for _ in 0..random.usize(..5) {
        text.extend(pick(
            random,
            &[b"", b"", b"", b"!", b"/", b"!/", b"sub/", b"**/"],
        ));
        text.extend(pick(random, &words));
        text.extend(pick(
            random,
            &[b"", b"", b"", b"/", b"  ", b"/a", b"/*", b"/**"],
        ));
        text.extend(pick(random, &[b"\n", b"\r\n"]));
    }
    if random.bool() {
        text.pop();
    }
    text
}

fn git(folder: &Path, arguments: &[&str], input: &[u8]) -> Vec<u8> {
    let file = folder.with_file_name("input");
    std::fs::write(&file, input).unwrap();
    let mut git = Command::new("git");
    git.current_dir(folder)
        .args(arguments)
        .stdin(std::fs::File::open(file).unwrap());
    let output = git.env("GIT_CONFIG_GLOBAL", "/dev/null").output().unwrap();
    assert!(matches!(output.status.code(), Some(0 | 1)), "{output:?}");
    output.stdout
}

fn scan_afresh(top: &Path, home: &Home) -> Scan {
    let folder_info = Rc::new(FolderInfo::read(top, None, home).unwrap());
    let mut folder = HostWorktree::open(folder_info.clone(), home, None).unwrap();
    let withheld = &BTreeSet::new();
    scan(&mut folder, &folder_info, Purpose::Source { withheld }).unwrap()
}

#[test]
fn a_copy_leaves_out_just_what_git_check_ignore_names() {
    let root = tempfile::tempdir().unwrap();
    let at = |path: &str| root.path().canonicalize().unwrap().join(path);
    let top = at("top");
    let mut files = Vec::new();
    for folder in ["", "sub/", "sub/A.log/", "other/sub/"] {
        std::fs::create_dir_all(top.join(folder)).unwrap();
        for path in NAMES.map(|name| [folder.as_bytes(), name].concat()) {
            // A Mac's disk takes only names in UTF-8.
            if std::fs::write(top.join(OsStr::from_bytes(&path)), "").is_ok() {
                files.push(path);
            }
        }
    }
    git(&top, &["init", "--quiet"], b"");
    git(
        &top,
        &[
            "config",
            "core.excludesFile",
            at("personal").to_str().unwrap(),
        ],
        b"",
    );
    std::fs::create_dir_all(at("top/.git/info")).unwrap();
    let _ = std::fs::remove_file(at("top/.git/info/exclude"));
    std::os::unix::fs::symlink(at("linked"), at("top/.git/info/exclude")).unwrap();
    let home = Home::under(&at("home"), at("user"));

    for seed in 0..200 {
        if seed % 100 == 0 {
            git(
                &top,
                &["config", "core.ignorecase", &(seed > 0).to_string()],
                b"",
            );
        }
        let mut random = fastrand::Rng::with_seed(seed);
        let texts = ["personal", "linked", "top/.gitignore", "top/sub/.gitignore"].map(|file| {
            let text = some_rules(&mut random);
            std::fs::write(at(file), &text).unwrap();
            format!("{file}: {}", text.escape_ascii())
        });
        let named = git(&top, &["check-ignore", "-z", "--stdin"], &files.join(&0));
        let named: BTreeSet<_> = named.split(|byte| *byte == 0).collect();
        let copied = scan_afresh(&top, &home).files;
        for file in &files {
            let is_copied = copied.iter().any(|(path, _)| path.bytes() == file);
            let shown = file.escape_ascii();
            assert_ne!(
                is_copied,
                named.contains(&file[..]),
                "{seed}: {shown} by {texts:#?}"
            );
        }
    }
}
