//! Brings back the files that git-lfs has stored in a machine's git directory.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::base::digest;
use crate::link;
use crate::workspace::fs::{DirHandle, Shape};
use crate::workspace::git::lfs::OBJECTS;

/// A file's name is the SHA-256 of its content, and one whose name lies is left behind.
pub fn bring_back(mut from: DirHandle, mut to: DirHandle) -> io::Result<()> {
    let mut folders = vec![PathBuf::from(OBJECTS)];
    while let Some(folder) = folders.pop() {
        for (name, about) in from.list(&folder)? {
            let Some(name) = String::from_utf8(name).ok().filter(|it| it.is_ascii()) else {
                continue;
            };
            let path = folder.join(&name);
            let is_object =
                name.len() == 64 && folder == Path::new(OBJECTS).join(&name[..2]).join(&name[2..4]);
            if about.shape == Shape::Folder && name.len() == 2 && path.iter().count() <= 4 {
                folders.push(path);
            } else if is_object
                && to.stat(&path)?.is_none()
                && let Some((_, _, content)) = from.read(&path)?
            {
                // It is checked under a name that git-lfs never reads, where the machine cannot
                // change it.
                let partial = Path::new("lfs/tmp/acp-runner").join(link::partial_name());
                to.write_file(&partial, &mut content.take(about.size))?;
                let checked = to
                    .read(&partial)?
                    .map(|(.., it)| digest::sha256_of(it))
                    .transpose()?;
                if checked == Some(name)
                    && let Some((.., mut content)) = to.read(&partial)?
                {
                    to.write_file(&path, &mut content)?;
                }
                to.remove(&partial)?;
            }
        }
    }
    Ok(())
}
