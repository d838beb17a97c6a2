//! The files of `images/machine`, which make a machine's system act as a laptop's does.

use std::io;

use include_dir::{Dir, DirEntry, File, include_dir};

use crate::base::digest;
use crate::base::machine_paths::DOCKER_SET;
use crate::engine::archive::Archive;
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

/// A word in the paths of some of the files, a program, and whether an image must have that
/// program or lack it in order to get them.
pub const CONDITIONS: [(&str, &str, bool); 3] = [
    ("/apt", "/usr/bin/apt-get", true),
    ("/git-lfs", "/usr/bin/git-lfs", true),
    ("/gh", "/usr/local/bin/gh", false),
];

pub fn digest() -> String {
    let contents = files(&TREE).into_iter().map(File::contents);
    digest::short(contents.chain([format!("{LINKS:?}").as_bytes()]))
}

/// Adds the files, but for those whose paths hold one of the words `left_out`.
pub fn add(archive: &mut Archive, left_out: &[&str]) -> io::Result<()> {
    let system_owner = archive.owner;
    let wanted = |archive: &mut Archive, path: &str| {
        // The runner's own folder stays root's.
        archive.owner = if path.starts_with("/opt") {
            User::ROOT
        } else {
            system_owner
        };
        let is_wanted = !left_out.iter().any(|word| path.contains(word));
        is_wanted
            .then(|| archive.folders_above(path))
            .transpose()
            .map(|_| is_wanted)
    };
    for file in files(&TREE) {
        let path = format!("/{}", file.path().display());
        if wanted(archive, &path)? {
            let is_script = file.contents().starts_with(b"#!");
            archive.file(
                &path,
                if is_script { 0o755 } else { 0o644 },
                file.contents(),
            )?;
        }
    }
    let plugins = format!("{DOCKER_SET}/usr/libexec/docker/cli-plugins");
    for (link, target) in LINKS.into_iter().chain([(DOCKER_PLUGINS, &*plugins)]) {
        if wanted(archive, link)? {
            archive.symlink(link, target)?;
        }
    }
    archive.owner = system_owner;
    Ok(())
}

fn files(folder: &'static Dir) -> Vec<&'static File<'static>> {
    let of_entry = |entry: &'static DirEntry| match entry {
        DirEntry::Dir(inner) => files(inner),
        DirEntry::File(file) => vec![file],
    };
    folder.entries().iter().flat_map(of_entry).collect()
}
