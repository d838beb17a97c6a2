//! `apply --patch`, which asks about each hunk.

use super::{diff, output};
use crate::base::failure::{Context, Result};
use crate::workspace::review::Changes;

const KEYS: &str = "\
y  apply this
n  leave it in the copy
a  apply this and the rest of the file
d  leave this and the rest of the file
q  leave this and all that follows";

/// Asks about each hunk, and keeps in `changes` only those that the person takes.
pub fn hunks(changes: &mut Changes) -> Result<()> {
    let mut file = None;
    let mut answer_for_file = None;
    let mut has_quit = false;
    let picked = changes.pick(|changes, change, hunk| {
        let is_first = file.as_ref() != Some(&change.path);
        if is_first {
            file = Some(change.path.clone());
            answer_for_file = None;
        }
        if let Some(answer) = answer_for_file {
            return answer;
        }
        if has_quit {
            return false;
        }
        match hunk {
            Some(hunk) if is_first => {
                diff::print_title(change);
                diff::print_lines(hunk);
            }
            Some(hunk) => diff::print_lines(hunk),
            None => diff::print_patch(change, &changes.patch(change)),
        }
        loop {
            match output::ask("Apply this? [y,n,a,d,q,?]").as_deref() {
                Some("y") => return true,
                Some("n") => return false,
                Some(key @ ("a" | "d")) => {
                    let answer = key == "a";
                    answer_for_file = Some(answer);
                    return answer;
                }
                Some("q") | None => {
                    has_quit = true;
                    return false;
                }
                Some(_) => output::note(KEYS),
            }
        }
    });
    picked.context(|| "cannot pick hunks")
}
