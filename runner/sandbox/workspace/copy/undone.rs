//! Holds back a change that undoes work of the person's, as `git stash` or `git checkout` does.
//!
//! The person's work in a file is the hunks by which it differs from a commit, less those that came
//! from the agent. A hunk is undone when the agent's file has the committed text there again.

use std::collections::BTreeSet;
use std::io;
use std::ops::Range;
use std::time::Instant;

use sha2::{Digest, Sha256};
use similar::{Algorithm, DiffTag, capture_diff_slices_deadline};

use super::changes::{Change, Changes};
use super::committed::Committed;
use super::ledger::{AppliedWork, Kind, Ledger, Version};
use super::spool::{Content, MAX_TEXT, Spool};
use crate::base::diff::TIME_LIMIT;

pub const UNDOES: &str = "it undoes work of yours";

/// A hunk's place is a range of lines, or one of these.
const WHOLE: Range<usize> = 0..usize::MAX - 2;
const MODE: Range<usize> = usize::MAX - 1..usize::MAX;

/// One version of a file. The default is no file.
#[derive(Default)]
struct Text {
    version: Option<Version>,
    /// `None` if it can be compared only as a whole.
    bytes: Option<Vec<u8>>,
}

struct Hunk {
    old: Range<usize>,
    new: Range<usize>,
    /// The same for the same edit, wherever in the file it is.
    id: u64,
}

/// The two sides of a change.
struct Sides<'a> {
    own: Text,
    agents: Text,
    /// The hunks that lead from the person's file to the agent's.
    changed: Vec<Hunk>,
    /// The hunks in the person's file that were the agent's to begin with.
    applied: &'a [u64],
}

/// Marks the changes that undo the person's work, and notes the agent's own hunks in each.
pub fn hold_back(changes: &mut Changes, committed: &Committed, ledger: &Ledger) -> io::Result<()> {
    let mut held = BTreeSet::new();
    for change in &mut changes.list {
        let applied = ledger.applied.get(&change.path);
        // The old name of a renamed file takes nothing with it.
        if judge(change, applied, committed, &changes.spool)? && !change.is_old_name() {
            held.extend(
                [Some(change.path.clone()), change.twin.clone()]
                    .into_iter()
                    .flatten(),
            );
        }
    }
    for change in changes
        .list
        .iter_mut()
        .filter(|change| held.contains(&change.path))
    {
        // A file with markers would undo that work outside them.
        change.conflict = change
            .marked
            .take()
            .map_or(change.conflict, |_| None)
            .or(Some(UNDOES));
    }
    Ok(())
}

fn judge(
    change: &mut Change,
    applied: Option<&AppliedWork>,
    committed: &Committed,
    spool: &Spool,
) -> io::Result<bool> {
    let read = |tree| Text::read(committed.file(tree, &change.path, spool)?, spool);
    let (own, agents) = (
        Text::read(change.old, spool)?,
        Text::read(change.new, spool)?,
    );
    let sides = Sides::new(own, agents, applied.map_or(&[], |applied| &applied.hunks));
    let (host, last_applied) = (
        read(&committed.host)?,
        applied.map(|applied| applied.version),
    );

    let uncommitted = sides.own_work(&host);
    let is_stashed = || {
        let is_there = committed.stash.contains_key(&change.path);
        io::Result::Ok(is_there && hunks(&read(&committed.stash)?, &sides.own).is_empty())
    };
    // In these cases any change to such a hunk is a loss, whatever takes its place.
    let mut undoes = uncommitted.iter().any(|hunk| sides.alters(hunk))
        && (change.new.is_none() || last_applied == Some(change.version()) || is_stashed()?);

    change.has_own_work = !uncommitted.is_empty();
    let mut commits = vec![host];
    commits.extend(committed.shared.as_ref().map(read).transpose()?);
    // The agent may have committed what was applied, and the person have gone on from there.
    if last_applied.flatten().is_some() {
        commits.extend(Some(read(&committed.head)?).filter(|it| Some(it.version) == last_applied));
    }
    for commit in &commits {
        let (is_undone, own_hunks) = sides.against(commit);
        undoes |= is_undone;
        change.own_hunks.extend(own_hunks);
    }
    Ok(undoes)
}

impl<'a> Sides<'a> {
    fn new(own: Text, agents: Text, applied: &'a [u64]) -> Self {
        Self {
            changed: hunks(&own, &agents),
            own,
            agents,
            applied,
        }
    }

    fn own_work(&self, commit: &Text) -> Vec<Hunk> {
        hunks(commit, &self.own)
            .into_iter()
            .filter(|it| !self.applied.contains(&it.id))
            .collect()
    }

    fn alters(&self, own: &Hunk) -> bool {
        self.changed
            .iter()
            .any(|changed| overlap(&changed.old, &own.new))
    }

    /// Whether any of the person's work since `commit` is undone, and the agent's own hunks.
    fn against(&self, commit: &Text) -> (bool, Vec<u64>) {
        let (own, mut agents) = (self.own_work(commit), hunks(commit, &self.agents));
        let is_gone = |own: &Hunk| !agents.iter().any(|agents| overlap(&agents.old, &own.old));
        let is_undone = own.iter().any(|own| is_gone(own) && self.alters(own));
        agents.retain(|agents| !own.iter().any(|own| overlap(&agents.old, &own.old)));
        (is_undone, agents.iter().map(|hunk| hunk.id).collect())
    }
}

impl Text {
    fn read(content: Option<Content>, spool: &Spool) -> io::Result<Self> {
        let Some(content) = content else {
            return Ok(Self::default());
        };
        if content.size > MAX_TEXT {
            return Ok(Self {
                version: Some(content.version),
                bytes: None,
            });
        }
        let bytes = spool.read(&content)?;
        Ok(match pointed_at(&bytes) {
            Some(sha256) => Self {
                version: Some(Version {
                    sha256,
                    ..content.version
                }),
                bytes: None,
            },
            None => Self {
                version: Some(content.version),
                bytes: Some(bytes),
            },
        })
    }

    /// The lines without their endings, which git may convert.
    fn lines(&self) -> Option<Vec<&[u8]>> {
        let lines = self.bytes.as_ref()?.split(|&byte| byte == b'\n');
        Some(
            lines
                .map(|line| line.strip_suffix(b"\r").unwrap_or(line))
                .collect(),
        )
    }
}

/// What a commit holds for a file under Git LFS is the hash of its content.
fn pointed_at(bytes: &[u8]) -> Option<[u8; 32]> {
    let mut lines = str::from_utf8(bytes.strip_prefix(b"version ")?)
        .ok()?
        .lines();
    hex::decode(lines.nth(1)?.strip_prefix("oid sha256:")?)
        .ok()?
        .try_into()
        .ok()
}

fn hunks(from: &Text, to: &Text) -> Vec<Hunk> {
    let mut hunks = Vec::new();
    let [old_hash, new_hash] = [from, to].map(|text| text.version.map(|it| it.sha256));
    if old_hash == new_hash {
    } else if let (Some(a), Some(b)) = (from.lines(), to.lines()) {
        let deadline = Some(Instant::now() + TIME_LIMIT);
        for op in capture_diff_slices_deadline(Algorithm::Myers, &a, &b, deadline) {
            let (tag, old, new) = op.as_tag_tuple();
            if tag != DiffTag::Equal {
                let id = id_of(&[&a[old.clone()], &b[new.clone()]]);
                hunks.push(Hunk { old, new, id });
            }
        }
    } else {
        let id = id_of(&[
            &[&old_hash.unwrap_or_default()],
            &[&new_hash.unwrap_or_default()],
        ]);
        hunks.push(Hunk {
            old: WHOLE,
            new: WHOLE,
            id,
        });
    }
    if let [Some(old), Some(new)] = [from, to].map(|text| text.version.map(|it| it.kind))
        && old != new
    {
        let place = if [old, new].contains(&Kind::Link) {
            WHOLE
        } else {
            MODE
        };
        hunks.push(Hunk {
            old: place.clone(),
            new: place,
            id: new as u64,
        });
    }
    hunks
}

fn id_of(sides: &[&[&[u8]]]) -> u64 {
    let mut hasher = Sha256::new();
    for side in sides {
        hasher.update((side.len() as u64).to_be_bytes());
        hasher.update(side.join(&b'\n'));
    }
    u64::from_be_bytes(hasher.finalize().as_chunks().0[0])
}

/// An empty range is the place between two lines, and meets what begins or ends there.
fn overlap(a: &Range<usize>, b: &Range<usize>) -> bool {
    if a.is_empty() || b.is_empty() {
        a.start <= b.end && b.start <= a.end
    } else {
        a.start < b.end && b.start < a.end
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One line for each letter. `-` is no file.
    fn text(letters: &str) -> Text {
        let bytes: Vec<_> = letters.bytes().flat_map(|letter| [letter, b'\n']).collect();
        let version = Version::of(Kind::File, &mut &bytes[..], &mut io::sink()).ok();
        if letters == "-" {
            Text::default()
        } else {
            Text {
                version,
                bytes: Some(bytes),
            }
        }
    }

    fn judge(commit: &str, own: &str, agents: &str, applied: &[u64]) -> (bool, Vec<u64>) {
        Sides::new(text(own), text(agents), applied).against(&text(commit))
    }

    #[test]
    fn only_a_return_to_the_committed_text_undoes_a_hunk() {
        let undone = [
            ["abcd", "aXcd", "abcd"],
            ["abcd", "aXcd", "abcY"],
            ["abcd", "XbcY", "Xbcd"],
            ["abcd", "acd", "abcd"],
            ["-", "ab", "-"],
            ["ab", "-", "ab"],
        ];
        for [commit, own, agents] in undone {
            assert!(judge(commit, own, agents, &[]).0, "{commit} {own} {agents}");
        }
        let kept = [
            ["abcd", "abcd", "-"],
            ["abcd", "aXcd", "aXcY"],
            ["abcd", "aXcd", "aZcd"],
            ["aab", "aaab", "Yaaab"],
            ["-", "ab", "aY"],
        ];
        for [commit, own, agents] in kept {
            assert!(
                !judge(commit, own, agents, &[]).0,
                "{commit} {own} {agents}"
            );
        }
    }

    #[test]
    fn the_agent_may_take_back_its_own_hunk_but_not_the_one_beside_it() {
        let (_, applied) = judge("abcd", "Xbcd", "XbcY", &[]);
        assert!(!judge("abcd", "XbcY", "Xbcd", &applied).0);
        assert!(judge("abcd", "XbcY", "abcd", &applied).0);
        let (_, applied) = judge("abcd", "Xbcd", "XYcd", &[]);
        assert!(!judge("abcd", "XYcd", "Xbcd", &applied).0);
        assert!(judge("abcd", "XYcd", "abcd", &applied).0);
    }
}
