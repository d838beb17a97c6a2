//! Puts what the operations report into words for the person, and for the agent.

use super::Handle;
use crate::base::failure::Failure;
use crate::base::progress::size;
use crate::base::text::{self, counted, quoted, some_of};
use crate::workspace::fs::RelPath;
use crate::workspace::git::refs;
use crate::workspace::history::{News, Side, Status};
use crate::workspace::ops::{Applied, Notice, Recovered, Undone};
use crate::workspace::review::{Changes, OtherBranch};
use crate::workspace::worktree::IgnoredFiles;

fn listed<'a>(paths: impl IntoIterator<Item = &'a RelPath>) -> String {
    some_of(paths.into_iter().map(quoted).collect())
}

impl Handle {
    /// Returns a sentence for each notice, as Markdown.
    pub fn describe_all(&self, notices: &[Notice]) -> Vec<String> {
        notices.iter().map(|notice| self.describe(notice)).collect()
    }

    fn describe(&self, notice: &Notice) -> String {
        let update = format!("`/update` or `acp-runner update {}`", self.arguments());
        match notice {
            Notice::Withheld(paths) => format!(
                "What was ignored once stays out of the copy: {}. `acp-runner include PATH` lets \
                 it in.",
                listed(paths)
            ),
            Notice::ComparedAfresh => format!(
                "The state of the copy of {} is missing, so the copy is compared with the folder \
                 afresh. Nothing is deleted on either side, and a file that differs is a conflict.",
                quoted(self.top().display())
            ),
            Notice::StaysOnBranch(OtherBranch { work, folder }) => format!(
                "The copy holds work for {}, so it stays there while you are on {}. {update} \
                 takes the work along.",
                quoted(work.title()),
                quoted(folder.title())
            ),
            Notice::MovedOn { files: 0 } => {
                format!("You have another commit or branch than this task has. {update} follows.")
            }
            Notice::MovedOn { files } => format!(
                "Your folder has moved on since this task's base, in {}. {update} merges that in.",
                counted(*files, "file")
            ),
            Notice::Dropped { paths, operation } => format!(
                "Your folder no longer has the work that was applied to {}, so the copy drops it \
                 too. `acp-runner undo {} --to {operation}` brings it back.",
                listed(paths),
                self.arguments()
            ),
            Notice::Git(sentence) => sentence.clone(),
        }
    }

    /// Says, as plain text, that files have been written for an earlier command.
    pub(super) fn describe_recovery(&self, Recovered { operation, left }: &Recovered) -> String {
        let paths: Vec<_> = left.iter().map(|(path, _)| path.to_string()).collect();
        let rest = if paths.is_empty() {
            String::new()
        } else {
            format!(", but for {}", some_of(paths))
        };
        text::one_line(&format!(
            "{} was cut short, and has now been finished{rest}; `acp-runner undo {} --to {}` takes \
             it back",
            operation.title(),
            self.arguments(),
            operation.number
        ))
    }

    /// Returns the refusal to apply work on another branch than its own.
    pub fn refuse_on(&self, OtherBranch { work, folder }: &OtherBranch) -> Failure {
        let named = self.arguments();
        let message = format!(
            "this work was done on {}, and you are on {}, so nothing was applied",
            work.title(),
            folder.title()
        );
        Failure::new(text::one_line(&message)).with_hint(format!(
            "switch back, or make a branch of it with `acp-runner apply {named} --branch NAME`, or \
             move it to this one with `acp-runner update {named}`"
        ))
    }
}

impl Applied {
    /// Warns, in Markdown, if the changes have taken ignore rules off files of the person's.
    pub fn warning(&self) -> Option<String> {
        (!self.uncovered.is_empty()).then(|| {
            let paths = listed(&self.uncovered);
            format!("Git no longer ignores {paths}. Copies leave that out, but `git add` takes it.")
        })
    }
}

impl News {
    /// Returns what is added to the agent's next prompt.
    pub fn for_agent(&self) -> Option<String> {
        let mut said = Vec::new();
        if !self.undone.is_empty() {
            said.push(format!(
                "Since your last turn the person has used undo, which put these files back to an \
                 earlier state: {}. Read a file again before you rely on it, and do not redo that \
                 work unless you are asked to.",
                listed(&self.undone)
            ));
        }
        if self.has_undone_commits {
            said.push(
                "The person has taken back commits of yours, so look at `git log` again.".into(),
            );
        }
        if !self.updated.is_empty() {
            let paths = listed(&self.updated);
            said.push(format!(
                "The person has merged their latest changes into these files: {paths}."
            ));
        }
        if !self.marked.is_empty() {
            let paths = listed(&self.marked);
            said.push(format!(
                "These now have git's conflict markers, for you to resolve: {paths}."
            ));
        }
        (!said.is_empty()).then(|| format!("[acp-runner: {}]", said.join(" ")))
    }
}

/// Sums up the agent's ignored files in a phrase, if it has made any.
pub fn describe_ignored(changes: &Changes) -> Option<String> {
    let describe = |(path, files): (&RelPath, &IgnoredFiles)| {
        let more = if files.has_more { "over " } else { "" };
        format!(
            "{path} ({more}{}, {})",
            counted(files.count, "file"),
            size(files.bytes)
        )
    };
    let paths: Vec<_> = changes.ignored.iter().map(describe).collect();
    (!paths.is_empty()).then(|| format!("ignored files in {}", some_of(paths)))
}

/// Returns a line for each thing that an undo has put back.
pub fn describe_undo(undone: &Undone) -> Vec<String> {
    let mut lines = Vec::new();
    for (side, edit) in &undone.done {
        let verb = if edit.new.is_some() {
            "restored"
        } else {
            "removed"
        };
        let line = format!("{verb} {}", edit.path);
        // A file that went back on both sides is named once.
        if *side == Side::Folder || lines.last() != Some(&line) {
            lines.push(line);
        }
    }
    for (name, delta) in &undone.moved_refs {
        let (kind, name) = refs::kind_and_name(name);
        let verb = match (&delta.before, &delta.after) {
            (_, None) => "removed",
            (None, _) => "restored",
            _ => "moved back",
        };
        lines.push(format!("{verb} {kind} {name}"));
    }
    if let Some(staging) = &undone.staging {
        // The index of a commit that is taken back needs no mention.
        if !staging.entries.is_empty() && undone.moved_refs.is_empty() {
            lines.push("restored what was staged".into());
        }
        lines.extend(staging.operation.iter().map(|[_, after]| {
            let verb = if after.is_empty() {
                "ended"
            } else {
                "restored"
            };
            format!("{verb} the unfinished merge or rebase")
        }));
    }
    lines.extend(undone.status.map(|status| {
        if status == Status::Active {
            "restored the copy"
        } else {
            "discarded the copy"
        }
        .to_owned()
    }));
    lines
}
