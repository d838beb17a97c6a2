//! `guest files`: reads and writes the machine's files for the host.

use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, BufRead, BufReader, BufWriter, ErrorKind, Read, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, symlink};
use std::path::Path;
use std::sync::Once;

use crate::copy;
use crate::file_op::{ABSENT, FileOp, UNREADABLE, is_conditional, stamp};
use crate::paths::{as_path, is_absent, make_room, remove};
use crate::sys::{self, O_NONBLOCK};
use crate::wire::CHUNK;

pub fn serve() -> io::Result<()> {
    let mut input = BufReader::with_capacity(CHUNK, io::stdin());
    let mut output = BufWriter::with_capacity(CHUNK, crate::own(&io::stdout())?);
    let mut locks = Vec::new();
    let mut stamps = Vec::new();
    while !input.fill_buf()?.is_empty() {
        let mut size = [0; 4];
        input.read_exact(&mut size)?;
        let mut encoded = vec![0; u32::from_be_bytes(size) as usize];
        input.read_exact(&mut encoded)?;
        match FileOp::decode(&encoded)? {
            FileOp::Lock(path) => locks.push(at(path, lock)?),
            FileOp::Read(path) => at(path, |path| read(path, &mut output))?,
            FileOp::Write { path, mode, size } => {
                finish_writes();
                at(path, |path| write(path, mode, size, &mut input))?;
            }
            FileOp::Folder(path) => at(path, |path| fs::create_dir_all(path))?,
            FileOp::Symlink { path, target } => {
                at(path, |path| {
                    make_room(path).and_then(|()| symlink(as_path(target), path))
                })?;
            }
            FileOp::HardLink { path, target } => {
                at(path, |path| {
                    make_room(path).and_then(|()| fs::hard_link(as_path(target), path))
                })?;
            }
            FileOp::Remove(path) => at(path, remove)?,
            FileOp::Flush => output.write_all(&[0; 8])?,
            FileOp::List(path) => at(path, |path| list(path, &mut output))?,
            FileOp::Put {
                path,
                mode,
                size,
                over,
            } => {
                finish_writes();
                let put = at(path, |path| copy::put(path, mode, size, over, &mut input))?;
                stamps.extend(put.to_be_bytes());
            }
            FileOp::Stamps => output.write_all(&std::mem::take(&mut stamps))?,
            FileOp::Discard { path, over, prunes } => {
                finish_writes();
                let is_removed = at(path, |path| copy::discard(path, over, prunes))?;
                if is_conditional(over) {
                    stamps.extend(if is_removed { stamp(&[]) } else { ABSENT }.to_be_bytes());
                }
            }
            FileOp::RemoveFolder(path) => drop(fs::remove_dir(as_path(path))),
            FileOp::IsOpen(path) => {
                finish_writes();
                output.write_all(&1_u64.to_be_bytes())?;
                output.write_all(&[copy::is_open_for_writing(as_path(path)).into()])?;
            }
            FileOp::Purge(path) => at(path, copy::purge)?,
            FileOp::PutFolder { path, mode } => at(path, |path| copy::make_folder(path, mode))?,
        }
        if input.buffer().is_empty() {
            output.flush()?;
        }
    }
    Ok(())
}

/// A machine that stops closes our input too, and ending on that leaves no partial file behind.
fn finish_writes() {
    static ONCE: Once = Once::new();
    ONCE.call_once(sys::ignore_interruptions);
}

/// Names the path in whatever `action` fails with.
fn at<T>(path: &[u8], action: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let path = as_path(path);
    action(path).map_err(|error| io::Error::other(format!("{}: {error}", path.display())))
}

fn lock(path: &Path) -> io::Result<File> {
    let file = File::open(path)?;
    file.lock()?;
    Ok(file)
}

fn list(path: &Path, output: &mut impl Write) -> io::Result<()> {
    let entries = match copy::list(path) {
        Err(error) if copy::is_out_of_reach(&error) => {
            return output.write_all(&UNREADABLE.to_be_bytes());
        }
        entries => entries?,
    };
    output.write_all(&(entries.len() as u64).to_be_bytes())?;
    output.write_all(&entries)
}

fn read(path: &Path, output: &mut impl Write) -> io::Result<()> {
    // Without the flag, a named pipe left at the path would block for ever.
    let file = match OpenOptions::new()
        .read(true)
        .custom_flags(O_NONBLOCK)
        .open(path)
    {
        Ok(file) if file.metadata()?.is_file() => file,
        Err(error) if copy::is_out_of_reach(&error) => {
            return output.write_all(&UNREADABLE.to_be_bytes());
        }
        Err(error) if !is_absent(&error) => return Err(error),
        _ => return output.write_all(&ABSENT.to_be_bytes()),
    };
    if let size @ 1.. = file.metadata()?.len() {
        output.write_all(&size.to_be_bytes())?;
        // The size is promised, even if the file shrinks meanwhile.
        return io::copy(&mut file.chain(io::repeat(0)).take(size), output).map(drop);
    }
    // Files under /proc have no size.
    let mut content = Vec::new();
    (&file).read_to_end(&mut content)?;
    output.write_all(&(content.len() as u64).to_be_bytes())?;
    output.write_all(&content)
}

fn write(path: &Path, mode: u32, size: u64, input: &mut impl Read) -> io::Result<()> {
    let partial = copy::Partial::beside(path);
    make_room(&partial.0)?;
    let mut file = File::create_new(&partial.0)?;
    if io::copy(&mut input.take(size), &mut file)? < size {
        return Err(ErrorKind::UnexpectedEof.into());
    }
    file.set_permissions(Permissions::from_mode(mode))?;
    match fs::rename(&partial.0, path) {
        Err(error) if error.kind() == ErrorKind::IsADirectory => {
            remove(path).and_then(|()| fs::rename(&partial.0, path))
        }
        renamed => renamed,
    }
}
