//! Changes as the content of a tool call, in a form that the editor shows whole.
//!
//! Some editors draw only the first diff, and others draw each with no name. So an editor gets
//! several files as one diff, in which an added line names each.

use serde_json::{Value, json};

use super::questions::text_block;
use crate::base::text::{self, counted, quoted};
use crate::gate::Channel;
use crate::workspace::review::{Change, Changes};

/// The most files that are shown. More are left to the command line: nobody reads them in a dialog.
pub const MAX_FILES: usize = 200;
const MAX_TEXT_BYTES: usize = 4 << 20;

/// Returns the diffs and a summary, unless they are too many to show.
pub fn content_of(changes: &Changes, channel: &Channel) -> Option<Vec<Value>> {
    let mut summary = Vec::new();
    let mut diffs = Vec::new();
    let mut room = MAX_TEXT_BYTES;
    let mut is_plain = true;
    for change in changes.shown() {
        let texts = changes.texts(change);
        let remarks = remarks_on(changes, change, texts.is_none());
        is_plain &= remarks.is_empty() && texts.as_ref().is_some_and(|[old, new]| old != new);
        summary.push(format!(
            "- {} {}{remarks}",
            change.status(),
            quoted(change.title())
        ));
        if let Some([old, new]) = texts
            && change.twin.is_none()
        {
            room = room.checked_sub(old.len() + new.len())?;
            let path = format!("{}/{}", changes.top.display(), change.path);
            let old = if change.old.is_some() {
                Some(old)
            } else {
                None
            };
            diffs.push(json!({ "type": "diff", "path": path, "oldText": old, "newText": new }));
        }
        if summary.len() > MAX_FILES {
            return None;
        }
    }

    let is_one_plain_diff = is_plain && summary.len() == 1 && diffs.len() == 1;
    if !is_one_plain_diff && !channel.is_own_front() {
        diffs = vec![as_one_diff(changes)];
    }
    diffs.push(text_block(&summary.join("\n")));
    Some(diffs)
}

/// Joins the hunks of all files into one diff, with an added line that names each file.
fn as_one_diff(changes: &Changes) -> Value {
    let mut old = String::new();
    let mut new = String::new();
    for change in changes.shown() {
        let patch = changes.patch(change);
        let title = text::one_line(&change.title());
        let remarks = remarks_on(changes, change, patch.binary);
        new.extend(["━━━ ", patch.status, " ", &title, &remarks, " ━━━\n"]);
        for line in patch.hunks.split_inclusive('\n') {
            match line.split_at_checked(1) {
                Some(("-", rest)) => old.push_str(rest),
                Some(("+", rest)) => new.push_str(rest),
                Some(("\\", _)) => {}
                _ => {
                    let both = line.strip_prefix(' ').unwrap_or(line);
                    old.push_str(both);
                    new.push_str(both);
                }
            }
        }
    }

    let name = counted(changes.shown().count(), "changed file");
    let path = format!("{}/({name})", changes.top.display());
    json!({ "type": "diff", "path": path, "oldText": old, "newText": new })
}

/// Says what is changed that no line shows.
fn remarks_on(changes: &Changes, change: &Change, is_binary: bool) -> String {
    let mut remarks = Vec::new();
    if let Some(remark) = change.remark() {
        remarks.push(format!(" ({remark})"));
    }
    if is_binary && let Some(size) = changes.size(change) {
        remarks.push(format!(" (binary, {size} bytes)"));
    }
    remarks.concat()
}
