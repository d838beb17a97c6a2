//! What a push would do to a remote, in the terms in which the person is asked.

use std::collections::BTreeSet;
use std::fmt::Write;

use crate::base::text::{self, counted, quoted};
use crate::workspace::git::refs::{self, BRANCHES};

pub const TAGS: &str = "refs/tags/";
/// A question lists this many commits of a ref, and this many refs.
const MAX_LISTED: usize = 20;
/// A remote that names no default branch is taken to have one of these.
const USUAL_DEFAULTS: [&str; 2] = ["refs/heads/main", "refs/heads/master"];

/// One ref that is to be set or deleted.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Update {
    /// The ref's full name at the remote.
    pub name: String,
    /// There is none for a deletion.
    pub new: Option<String>,
    pub force: Force,
}

/// Whether an update may drop the remote's commits.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Force {
    Never,
    /// Only while the ref is at this id.
    Over(String),
    Always,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    New,
    FastForward,
    Forced,
    Deletion,
    UpToDate,
    /// The remote has commits that this would drop, and it may not force.
    Behind,
}

#[derive(Debug, Clone)]
pub struct Planned {
    pub update: Update,
    /// What the remote has now.
    pub old: Option<String>,
    pub kind: Kind,
    pub is_default: bool,
    /// The commits that the remote lacks, the newest first, each as its id and its subject.
    pub commits: Vec<(String, String)>,
    /// How many of the remote's commits it drops, if they have been fetched.
    pub dropped: Option<usize>,
    pub ci_files: BTreeSet<String>,
}

#[derive(Debug, Clone)]
pub struct Plan {
    /// Where it goes, with no credential.
    pub address: String,
    pub refs: Vec<Planned>,
}

impl Update {
    /// Says why the ref cannot be pushed. A forge takes other refs for commands.
    pub fn obstacle(&self) -> Option<&'static str> {
        let is_usual = self.name.starts_with(BRANCHES) || self.name.starts_with(TAGS);
        let is_valid = gix_validate::reference::name(self.name.as_str().into()).is_ok();
        (!is_usual || !is_valid).then_some("only branches and tags can be pushed")
    }
}

pub(super) fn is_default(name: &str, default: Option<&str>) -> bool {
    default.map_or(USUAL_DEFAULTS.contains(&name), |default| default == name)
}

impl Planned {
    pub fn changes_remote(&self) -> bool {
        !matches!(self.kind, Kind::UpToDate | Kind::Behind)
    }

    /// Returns the branch's name, if a yes for good may cover this.
    pub fn routine_branch(&self) -> Option<&str> {
        let only_adds = matches!(self.kind, Kind::New | Kind::FastForward);
        let is_routine = only_adds && !self.is_default && self.ci_files.is_empty();
        self.update
            .name
            .strip_prefix(BRANCHES)
            .filter(|_| is_routine)
    }

    /// Says whether a yes to this is one to `other` too.
    fn covers(&self, other: &Self) -> bool {
        let loses_no_more = match other.kind {
            Kind::Forced | Kind::Deletion => other.kind == self.kind && other.old == self.old,
            _ => true,
        };
        let known: BTreeSet<_> = self.commits.iter().collect();
        self.update == other.update
            && loses_no_more
            && (self.is_default || !other.is_default)
            && other.commits.iter().all(|commit| known.contains(commit))
            && other.ci_files.is_subset(&self.ci_files)
    }

    /// Returns words such as "branch `login`".
    pub fn title(&self) -> String {
        refs::describe(&self.update.name)
    }

    fn describe(&self) -> String {
        let title = self.title();
        let commits = counted(self.commits.len(), "commit");
        let dropped = self
            .dropped
            .map_or("commits that you have not fetched".into(), |count| {
                counted(count, "commit")
            });
        let mut words = match self.kind {
            Kind::New => format!("New {title}, with {commits}."),
            Kind::Forced => {
                format!("FORCED push to {title}: it drops {dropped}, and adds {commits}.")
            }
            Kind::Deletion => format!("DELETES {title}."),
            _ => format!("Adds {commits} to {title}."),
        };
        if self.is_default {
            words.push_str(" That is the default branch.");
        }
        if !self.ci_files.is_empty() {
            let files = text::some_of(self.ci_files.iter().map(quoted).collect());
            let _ = write!(
                words,
                " It changes CI, which runs with the forge's secrets: {files}."
            );
        }
        let lines = self
            .commits
            .iter()
            .map(|(id, subject)| format!("- {id:.8} {}", quoted(text::shortened(subject, 100))));
        [words]
            .into_iter()
            .chain(limited(lines.collect()))
            .collect::<Vec<_>>()
            .join("\n")
    }
}

impl Plan {
    pub fn changes(&self) -> impl Iterator<Item = &Planned> {
        self.refs.iter().filter(|planned| planned.changes_remote())
    }

    pub fn is_covered_by(&self, agreed: &Self) -> bool {
        let is_covered = |own| agreed.changes().any(|other| other.covers(own));
        self.changes().all(is_covered)
    }

    /// Says what it does, as Markdown. What is no routine comes first, and is never left out.
    pub fn describe(&self) -> String {
        let (plain, grave): (Vec<_>, Vec<_>) = self.changes().partition(|planned| {
            planned.kind == Kind::New && !planned.is_default && planned.ci_files.is_empty()
        });
        let plain = limited(plain.into_iter().map(Planned::describe).collect());
        let all: Vec<_> = grave
            .into_iter()
            .map(Planned::describe)
            .chain(plain)
            .collect();
        format!("To {}:\n\n{}", quoted(&self.address), all.join("\n\n"))
    }
}

fn limited(mut lines: Vec<String>) -> Vec<String> {
    let more = lines.len().saturating_sub(MAX_LISTED);
    lines.truncate(MAX_LISTED);
    lines.extend((more > 0).then(|| format!("- and {more} more")));
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    fn planned(name: &str, kind: Kind) -> Planned {
        Planned {
            update: Update {
                name: name.into(),
                new: Some("b".repeat(40)),
                force: Force::Always,
            },
            old: Some("a".repeat(40)),
            kind,
            is_default: is_default(name, None),
            commits: vec![("b".repeat(40), "Add `it`\x1b[2J".into())],
            dropped: Some(2),
            ci_files: BTreeSet::new(),
        }
    }

    #[test]
    fn a_yes_for_good_covers_only_additions_to_a_side_branch() {
        let branch = "refs/heads/login";
        for kind in [Kind::New, Kind::FastForward] {
            assert_eq!(planned(branch, kind).routine_branch(), Some("login"));
        }
        let mut with_ci = planned(branch, Kind::New);
        with_ci.ci_files.insert(".gitlab-ci.yml".into());
        for grave in [
            planned(branch, Kind::Forced),
            planned(branch, Kind::Deletion),
            planned("refs/heads/main", Kind::FastForward),
            planned("refs/tags/v1", Kind::New),
            with_ci,
        ] {
            assert_eq!(grave.routine_branch(), None, "{grave:?}");
        }
    }

    #[test]
    fn a_yes_does_not_cover_what_turns_out_to_be_more() {
        let shown = planned("refs/heads/login", Kind::New);
        assert!(shown.covers(&planned("refs/heads/login", Kind::FastForward)));
        let changes: [fn(&mut Planned); 4] = [
            |real| real.kind = Kind::Forced,
            |real| real.is_default = true,
            |real| real.commits.push(("c".repeat(40), "hidden".into())),
            |real| real.ci_files.extend([".github/a.yml".into()]),
        ];
        for change in changes {
            let mut real = shown.clone();
            change(&mut real);
            assert!(!shown.covers(&real), "{real:?}");
        }
    }

    #[test]
    fn a_subject_stays_text() {
        let described = planned("refs/heads/main", Kind::Forced).describe();
        assert_eq!(
            described,
            "FORCED push to branch `main`: it drops 2 commits, and adds 1 commit. That is the \
             default branch.\n- bbbbbbbb `Add \\x60it\\x60\\x1b[2J`"
        );
    }
}
