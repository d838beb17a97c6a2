//! `guest files`: reads and writes the machine's files for the host.

use std::fs::{self, File, Permissions};
use std::io::{self, BufRead, BufReader, BufWriter, ErrorKind, Read, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::sync::Once;

use crate::copy;
use crate::file_op::{ABSENT, FileOp, UNREADABLE, is_conditional, stamp};
use crate::paths::{as_path, is_absent, is_out_of_reach, make_parents, make_room, remove};
use crate::sys;
use crate::wire::CHUNK;

/// Carries out the operations on the standard input, until that ends or one fails.
pub fn serve() -> io::Result<()> {
    let mut input = BufReader::with_capacity(CHUNK, io::stdin());
    let mut output = BufWriter::with_capacity(CHUNK, crate::stdout()?);
    let mut locks = Vec::new();
    let mut stamps = Vec::new();
    while !input.fill_buf()?.is_empty() {
        let mut size = [0; 4];
        input.read_exact(&mut size)?;
        let mut encoded = vec![0; u32::from_be_bytes(size) as usize];
        input.read_exact(&mut encoded)?;
        match FileOp::decode(&encoded)? {
            FileOp::Lock(path) => locks.push(at_path(path, lock)?),
            FileOp::Read(path) => at_path(path, |path| read(path, &mut output))?,
            FileOp::Write { path, mode, size } => {
                defer_termination();
                at_path(path, |path| write(path, mode, size, &mut input))?;
            }
            FileOp::Folder(path) => at_path(path, |path| fs::create_dir_all(path))?,
            FileOp::Symlink { path, target } => {
                at_path(path, |path| link(path, as_path(target)))?;
            }
            FileOp::HardLink { path, target } => {
                at_path(path, |path| {
                    make_room(path).and_then(|()| fs::hard_link(as_path(target), path))
                })?;
            }
            FileOp::Remove(path) => at_path(path, remove)?,
            FileOp::Flush => answer(&mut output, &[])?,
            FileOp::List(path) => at_path(path, |path| list(path, &mut output))?,
            FileOp::Put {
                path,
                mode,
                size,
                over,
            } => {
                defer_termination();
                let put = at_path(path, |path| copy::put(path, mode, size, over, &mut input))?;
                stamps.extend(put.to_be_bytes());
            }
            FileOp::Stamps => output.write_all(&std::mem::take(&mut stamps))?,
            FileOp::Discard { path, over, prunes } => {
                defer_termination();
                let is_removed = at_path(path, |path| copy::discard(path, over, prunes))?;
                if is_conditional(over) {
                    let outcome = if is_removed { stamp(&[]) } else { ABSENT };
                    stamps.extend(outcome.to_be_bytes());
                }
            }
            FileOp::RemoveFolder(path) => drop(fs::remove_dir(as_path(path))),
            FileOp::IsOpen(path) => {
                defer_termination();
                let is_open = copy::is_open_for_writing(as_path(path));
                answer(&mut output, &[is_open.into()])?;
            }
            FileOp::Purge(path) => at_path(path, copy::purge)?,
            FileOp::PutFolder { path, mode } => {
                at_path(path, |path| copy::make_folder(path, mode))?
            }
        }
        if input.buffer().is_empty() {
            output.flush()?;
        }
    }
    Ok(())
}

/// Ignores the signal that stops the machine from now on.
///
/// A machine that stops closes our input too, and ending on that leaves no partial file behind.
fn defer_termination() {
    static ONCE: Once = Once::new();
    ONCE.call_once(sys::ignore_interruptions);
}

/// Runs `action` on the path, and names the path in its error.
fn at_path<T>(path: &[u8], action: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let path = as_path(path);
    action(path).map_err(|error| io::Error::other(format!("{}: {error}", path.display())))
}

fn lock(path: &Path) -> io::Result<File> {
    let file = File::open(path)?;
    file.lock()?;
    Ok(file)
}

/// Writes an answer: its size, and then its bytes.
fn answer(output: &mut impl Write, content: &[u8]) -> io::Result<()> {
    output.write_all(&(content.len() as u64).to_be_bytes())?;
    output.write_all(content)
}

fn list(path: &Path, output: &mut impl Write) -> io::Result<()> {
    match copy::list(path) {
        Ok(entries) => answer(output, &entries),
        Err(error) if is_out_of_reach(&error) => output.write_all(&UNREADABLE.to_be_bytes()),
        Err(error) => Err(error),
    }
}

fn read(path: &Path, output: &mut impl Write) -> io::Result<()> {
    let file = match sys::open_without_blocking(path) {
        Ok(file) if file.metadata()?.is_file() => file,
        Err(error) if is_out_of_reach(&error) => {
            return output.write_all(&UNREADABLE.to_be_bytes());
        }
        Err(error) if !is_absent(&error) => return Err(error),
        _ => return output.write_all(&ABSENT.to_be_bytes()),
    };

    let size = file.metadata()?.len();
    // Files under /proc have no size.
    if size == 0 {
        let mut content = Vec::new();
        (&file).read_to_end(&mut content)?;
        return answer(output, &content);
    }
    output.write_all(&size.to_be_bytes())?;
    // The size is promised, even if the file shrinks meanwhile.
    let mut padded = file.chain(io::repeat(0)).take(size);
    io::copy(&mut padded, output)?;
    Ok(())
}

/// Replaces whatever is at `path`, in one step, with the next `size` bytes of `input`.
fn write(path: &Path, mode: u32, size: u64, input: &mut impl Read) -> io::Result<()> {
    let partial = copy::Partial::beside(path);
    make_room(&partial.0)?;
    let mut file = File::create_new(&partial.0)?;
    if io::copy(&mut input.take(size), &mut file)? < size {
        return Err(ErrorKind::UnexpectedEof.into());
    }
    file.set_permissions(Permissions::from_mode(mode))?;
    put_in_place(&partial, path)
}

/// Replaces whatever is at `path`, in one step, with a symbolic link. Another machine that shares
/// the volume may be following the link, or making it too.
fn link(path: &Path, target: &Path) -> io::Result<()> {
    let partial = copy::Partial::beside(path);
    make_parents(&partial.0)?;
    symlink(target, &partial.0)?;
    put_in_place(&partial, path)
}

/// Gives a partial file its name, even if a folder has that.
fn put_in_place(partial: &copy::Partial, path: &Path) -> io::Result<()> {
    match fs::rename(&partial.0, path) {
        Err(error) if error.kind() == ErrorKind::IsADirectory => {
            remove(path).and_then(|()| fs::rename(&partial.0, path))
        }
        renamed => renamed,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs `work` on one path many times, from several threads at once.
    fn race(work: impl Fn(&Path) -> io::Result<()> + Sync) {
        let scratch = tempfile::tempdir().expect("there is a temporary folder");
        let path = scratch.path().join("folder/link");
        let repeat = || (0..500).try_for_each(|_| work(&path));
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| repeat().expect("no helper is in another's way"));
            }
        });
    }

    #[test]
    fn a_link_that_several_machines_make_at_once_is_never_missing() {
        race(|path| {
            link(path, Path::new("target"))?;
            assert_eq!(path.read_link()?, Path::new("target"));
            Ok(())
        });
    }

    #[test]
    fn what_another_machine_has_just_removed_counts_as_removed() {
        race(|path| link(path, Path::new("target")).and_then(|()| remove(path)));
    }
}
