//! Tells the person, before a turn, that a folder is a copy and what that copy lacks.

use super::questions::{OwnQuestion, YES, text_block};
use super::review::Review;
use crate::base::data_file::DataFile;
use crate::base::failure::Result;
use crate::base::text::{quoted, shell_word, some_of};
use crate::config::trust::Trust;
use crate::volumes::Handle;
use crate::workspace::worktree::LeftOut;

impl Review<'_> {
    /// Asks, once for a folder, whether its tasks get the `.env` files that git ignores.
    pub async fn ask_about_env(&self) -> Result<()> {
        for (copy, left_out) in self.machine.copies() {
            let lacking = copy.env_to_ask_about(left_out);
            if lacking.is_empty() {
                continue;
            }
            let names = some_of(lacking.iter().map(quoted).collect());
            let advice = "A `.worktreeinclude` can name the ignored files that tasks get.";
            if !self.asks {
                self.notifier
                    .notify_once(self.session, [format!("This task lacks {names}. {advice}")]);
                continue;
            }

            let question = OwnQuestion {
                about: "include",
                title: format!("acp-runner: give this folder's tasks {names}?"),
                kind: "read",
                content: vec![text_block(&format!(
                    "Git ignores that, so tasks lack it. {advice}"
                ))],
                yes: vec![(YES, "Yes, always in this folder")],
                no: "No, never",
            };
            if let Some(includes) = self.confirm(question).await {
                copy.answer_about_env(includes)?;
            }
        }
        Ok(())
    }

    /// Says, once in each session, which folders are copies and what is left out of them.
    pub fn introduce_copies(&self) {
        let folders = &self.machine.folders;
        let agent = &self.notifier.channel.launcher().agent.id;
        let task = match &folders.task {
            Some(task) => format!(", as task {}", quoted(task)),
            None => String::new(),
        };
        for (copy, left_out) in self.machine.copies() {
            let top = quoted(copy.top().to_string_lossy());
            let mut sentences = vec![format!("{agent} has a private copy of {top}{task}.")];
            if folders.is_read_only {
                sentences.push("It is read-only.".into());
            } else {
                sentences.push("Your folder changes only when you apply its work.".into());
            }
            sentences.push(describe_left_out(left_out));
            if let Some(why) = left_out.no_history {
                sentences.push(format!("Git has no history there: {why}."));
            }
            if !folders.trusted {
                sentences.push(self.advice_on_trust(copy));
            }
            self.notifier
                .notify_once(self.session, [sentences.join(" ")]);
        }
    }

    fn advice_on_trust(&self, copy: &Handle) -> String {
        if Trust::read(copy.home()).is_ok_and(|trust| trust.covers(copy.top())) {
            return "This conversation began before you trusted the folder, and a new one works in \
                the folder itself."
                .into();
        }
        let command = if self.has_command("trust") {
            "/trust".to_owned()
        } else {
            format!(
                "acp-runner trust {}",
                shell_word(&copy.top().to_string_lossy())
            )
        };
        format!(
            "If you trust what is in the folder, run {}.",
            quoted(command)
        )
    }
}

/// Returns a sentence on what a copy lacks of its folder.
fn describe_left_out(left_out: &LeftOut) -> String {
    let mut parts = vec!["git's hooks and credentials".to_owned()];
    for (what, paths) in [
        ("ignored files", &left_out.ignored),
        ("hidden and private paths", &left_out.hidden),
        ("what cannot be read", &left_out.special),
    ] {
        if !paths.is_empty() {
            let names = some_of(paths.iter().map(quoted).collect());
            parts.push(format!("{what} ({names})"));
        }
    }
    format!("Left out: {}.", parts.join("; "))
}
