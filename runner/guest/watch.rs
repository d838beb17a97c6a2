//! `guest watch`: tells the host what has changed in a workspace.
//!
//! A request is a verb and a list of paths. `folders` and `git` add watches, and are answered with
//! nothing. `report` is answered with all that has changed since the last one.

use std::fs::File;
use std::io::{self, Read, Write};

use crate::sys::{self, PollFd, READABLE};
use crate::watches::{ANSWER, BELL, Watches, split_paths};
use crate::wire::{Malformed, push_field, split_fields};

/// Answers requests on stdio, until the host has gone.
pub fn serve() -> io::Result<()> {
    let mut input = crate::stdin()?;
    let mut output = crate::stdout()?;
    let mut watches = Watches::new(sys::open_inotify().ok(), sys::add_watch);
    let mut has_rung = false;
    loop {
        let mut waits = vec![PollFd::new(&input, READABLE)];
        if let Some(inotify) = watches.inotify() {
            waits.push(PollFd::new(inotify, READABLE));
        }
        sys::wait(&mut waits, None)?;
        if watches.read_events() && !has_rung {
            output.write_all(&[BELL])?;
            has_rung = true;
        }
        if !waits[0].is_ready() {
            continue;
        }

        let Some(request) = read_request(&mut input)? else {
            return Ok(());
        };
        let mut answer = Vec::new();
        match split_fields(&request)?[..] {
            [b"folders", paths] => {
                for folder in split_paths(paths)? {
                    watches.watch_folder(&folder);
                }
            }
            [b"git", paths] => {
                for directory in split_paths(paths)? {
                    watches.watch_git_directory(&directory);
                }
            }
            [b"report", _] => {
                answer = watches.take_report().encode();
                has_rung = false;
            }
            _ => return Err(Malformed.into()),
        }
        let mut message = vec![ANSWER];
        push_field(&mut message, &answer);
        output.write_all(&message)?;
    }
}

/// Reads the next request, or returns `None` once the host has gone.
fn read_request(input: &mut File) -> io::Result<Option<Vec<u8>>> {
    let mut size = [0; 4];
    if input.read_exact(&mut size).is_err() {
        return Ok(None);
    }
    let mut request = vec![0; u32::from_be_bytes(size) as usize];
    input.read_exact(&mut request)?;
    Ok(Some(request))
}
