//! The files of `images/machine`, which make a machine's system act as a laptop's does.

use std::io;

use include_dir::{Dir, DirEntry, File, include_dir};

use crate::base::digest;
use crate::base::machine_paths::DOCKER_SET;
use crate::engine::archive::{Archive, EXECUTABLE, READABLE};
use crate::engine::plan::User;
use crate::link::GUEST;

static TREE: Dir = include_dir!("$CARGO_MANIFEST_DIR/images/machine");

/// The second name of each command that has several, and its first.
const LINKS: [(&str, &str); 8] = [
    ("/usr/local/bin/gh", GUEST),
    ("/usr/local/bin/git-remote-acp-runner", GUEST),
    ("/usr/local/bin/sudo", GUEST),
    ("/usr/local/bin/apt", "apt-get"),
    ("/usr/local/sbin/su", "service"),
    ("/usr/local/sbin/runuser", "service"),
    ("/usr/local/bin/docker-compose", "docker"),
    ("/opt/acp-runner/sudo/chgrp", "chown"),
];
const DOCKER_PLUGINS: &str = "/usr/local/lib/docker/cli-plugins";

/// What an image must have, or lack, in order to get some of the files.
pub struct Condition {
    /// A word in the paths of those files.
    pub word: &'static str,
    pub program: &'static str,
    /// Whether the image must have the program, or else lack it.
    pub must_exist: bool,
}

pub const CONDITIONS: [Condition; 3] = [
    Condition {
        word: "/apt",
        program: "/usr/bin/apt-get",
        must_exist: true,
    },
    Condition {
        word: "/git-lfs",
        program: "/usr/bin/git-lfs",
        must_exist: true,
    },
    Condition {
        word: "/gh",
        program: "/usr/local/bin/gh",
        must_exist: false,
    },
];

/// Returns a digest of the files' contents and of the links.
pub fn digest() -> String {
    let contents = files(&TREE).into_iter().map(File::contents);
    digest::short(contents.chain([format!("{LINKS:?}").as_bytes()]))
}

/// Adds the files, but for those whose paths hold one of the words `left_out`.
pub fn add(archive: &mut Archive, left_out: &[&str]) -> io::Result<()> {
    let system_owner = archive.owner;
    let is_wanted = |path: &str| !left_out.iter().any(|word| path.contains(word));
    // The runner's own folder stays root's.
    let owner_of = |path: &str| {
        if path.starts_with("/opt") {
            User::ROOT
        } else {
            system_owner
        }
    };

    for file in files(&TREE) {
        let path = format!("/{}", file.path().display());
        if is_wanted(&path) {
            let is_script = file.contents().starts_with(b"#!");
            let mode = if is_script { EXECUTABLE } else { READABLE };
            archive.owner = owner_of(&path);
            archive.folders_above(&path)?;
            archive.file(&path, mode, file.contents())?;
        }
    }

    let plugins = format!("{DOCKER_SET}/usr/libexec/docker/cli-plugins");
    for (link, target) in LINKS.into_iter().chain([(DOCKER_PLUGINS, &*plugins)]) {
        if is_wanted(link) {
            archive.owner = owner_of(link);
            archive.folders_above(link)?;
            archive.symlink(link, target)?;
        }
    }
    archive.owner = system_owner;
    Ok(())
}

/// Lists the files below a folder, at any depth.
fn files(folder: &'static Dir) -> Vec<&'static File<'static>> {
    let of_entry = |entry: &'static DirEntry| match entry {
        DirEntry::Dir(inner) => files(inner),
        DirEntry::File(file) => vec![file],
    };
    folder.entries().iter().flat_map(of_entry).collect()
}
