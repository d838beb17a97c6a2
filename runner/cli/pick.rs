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

pub fn hunks(changes: &mut Changes) -> Result<()> {
    let mut file = None;
    let mut for_the_file = None;
    let mut has_quit = false;
    let picked = changes.pick(|changes, change, hunk| {
        let is_first = file.replace(change.path.clone()).as_ref() != Some(&change.path);
        for_the_file.take_if(|_| is_first);
        if let Some(answer) = for_the_file.or(has_quit.then_some(false)) {
            return answer;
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
                Some(key @ ("a" | "d")) => return *for_the_file.insert(key == "a"),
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
