//! Reads a repository's refs from its files, and sets one, with no git.

use std::io;
use std::path::{Path, PathBuf};

use super::refs::{HEAD, MAX_COUNT, MAX_FILE, Refs, is_name, is_shared, is_value};
use super::reftable;
use crate::base::secret;
use crate::workspace::fs::{DirHandle, Shape};

const MAX_DEPTH: usize = 32;
const TABLES: &str = "reftable/tables.list";

/// Returns the refs of the worktree whose git directory is `own`. No link in the directories is
/// followed.
pub fn read(common: &Path, own: &Path) -> io::Result<Refs> {
    let mut refs = Refs::new();
    let mut directory = DirHandle::open(common)?;
    if !read_tables(&mut directory, &mut refs)? {
        // Loose refs first: `git pack-refs` writes the packed file before it removes them.
        read_loose(&mut directory, &mut refs)?;
        let packed = directory.read_file(Path::new("packed-refs"), MAX_FILE)?;
        let lines = packed
            .split(|byte| *byte == b'\n')
            .filter_map(|line| str::from_utf8(line).ok());
        for (id, name) in lines
            .filter_map(|line| line.split_once(' '))
            .take(MAX_COUNT + 1)
        {
            refs.entry(name.trim_end().to_owned())
                .or_insert_with(|| id.to_owned());
        }
    }
    if refs.len() > MAX_COUNT {
        return Err(io::Error::other(format!(
            "it has more than {MAX_COUNT} refs"
        )));
    }
    refs.retain(|name, value| is_shared(name) && is_value(value));
    refs.extend(head(own)?.map(|value| (HEAD.to_owned(), value)));
    Ok(refs)
}

/// Returns the value of `HEAD` in one git directory.
pub fn head(own: &Path) -> io::Result<Option<String>> {
    let mut refs = Refs::new();
    let mut directory = DirHandle::open(own)?;
    let value = if read_tables(&mut directory, &mut refs)? {
        refs.remove(HEAD)
    } else {
        Some(read_value(&mut directory, Path::new(HEAD))?)
    };
    Ok(value.filter(|value| is_value(value)))
}

fn read_value(directory: &mut DirHandle, path: &Path) -> io::Result<String> {
    Ok(
        String::from_utf8_lossy(&directory.read_file(path, 1 << 20)?)
            .trim_end()
            .to_owned(),
    )
}

fn read_loose(directory: &mut DirHandle, refs: &mut Refs) -> io::Result<()> {
    let mut folders = vec![PathBuf::from("refs")];
    while let Some(folder) = folders.pop().filter(|_| refs.len() <= MAX_COUNT) {
        for (name, about) in directory.list(&folder)? {
            let Ok(name) = String::from_utf8(name) else {
                continue;
            };
            let path = folder.join(name);
            if about.shape != Shape::Folder {
                let value = Some(read_value(directory, &path)?).filter(|value| is_value(value));
                refs.extend(value.map(|value| (path.to_string_lossy().into_owned(), value)));
            } else if path.iter().count() < MAX_DEPTH {
                folders.push(path);
            }
        }
    }
    Ok(())
}

/// Adds a reftable's refs. Returns false if the directory keeps its refs in files.
fn read_tables(directory: &mut DirHandle, refs: &mut Refs) -> io::Result<bool> {
    let folder = Path::new("reftable");
    // Git merges tables as it goes, so one that was just listed may be gone.
    for _ in 0..5 {
        refs.clear();
        let names = read_value(directory, &folder.join("tables.list"))?;
        let mut is_whole = true;
        for name in names.lines().filter(|name| is_name(name)) {
            let table = directory.read_file(&folder.join(name), MAX_FILE)?;
            is_whole &= reftable::read(&table, refs).is_some();
        }
        if is_whole {
            return Ok(!names.is_empty());
        }
    }
    Err(io::Error::other("its reftable is damaged"))
}

/// Moves the ref `name` from `old` to `id`, under the lock that git would take for that. With no
/// `old` it must not exist yet.
pub fn set(common: &Path, name: &str, old: Option<&str>, id: &str) -> io::Result<()> {
    let require_old = || {
        // A disk that ignores case finds a loose ref under other names too.
        let is_taken = old.is_none() && common.join(name).symlink_metadata().is_ok();
        if is_taken || read(common, common)?.get(name).map(String::as_str) != old {
            Err(io::Error::from(io::ErrorKind::AlreadyExists))
        } else {
            Ok(())
        }
    };
    let mut directory = DirHandle::open(common)?;
    if directory.stat(Path::new(TABLES))?.is_none() {
        let line = || require_old().map(|()| format!("{id}\n").into_bytes());
        return directory.write_locked(Path::new(name), line);
    }

    DirHandle::open(common)?.write_locked(Path::new(TABLES), || {
        require_old()?;
        let listed = read_value(&mut directory, Path::new(TABLES))?;
        let mut tables: Vec<_> = listed.lines().map(str::to_owned).collect();
        let mut update = 1;
        if let Some(newest) = tables.last().filter(|table| is_name(table)) {
            let newest = directory.read_file(&Path::new("reftable").join(newest), MAX_FILE)?;
            update += reftable::last_update(&newest).ok_or(io::ErrorKind::InvalidData)?;
        }
        let table =
            reftable::with_one_ref(name, &hex::decode(id).map_err(io::Error::other)?, update);
        let file = format!(
            "0x{update:012x}-0x{update:012x}-{}.ref",
            secret::random_hex::<4>()
        );
        directory.write_file(&Path::new("reftable").join(&file), &mut &table[..])?;
        tables.push(file);
        Ok((tables.join("\n") + "\n").into_bytes())
    })
}
