//! `review [NAME]`

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use super::task_list::{self, TaskInfo, TaskState};
use super::{apply, branch, diff, output, place, pr};
use crate::base::failure::{Context, Failure, Result};
use crate::base::home::Home;
use crate::base::progress::{self, Progress};
use crate::base::{task, text};
use crate::folders::Task;
use crate::fronts::review::{Action, Review, Screen, TaskReview};
use crate::fronts::tty;
use crate::session::offer;
use crate::session::store::{Front, Record, Store};
use crate::volumes::Handle;
use crate::workspace::ops::Applying;
use crate::workspace::review::Changes;

#[derive(clap::Args)]
pub struct Args {
    /// The task or agent to begin with
    name: Option<String>,
    /// The folder that the tasks are in, or one inside it [default: the current one]
    #[arg(long, value_name = "DIR")]
    folder: Option<PathBuf>,
}

/// Feeds the review screen, and carries out its actions.
struct Reviewer<'a> {
    home: &'a Home,
    here: PathBuf,
    /// The task and the copy behind each of the screen's works, in the same order.
    tasks: Vec<(TaskInfo, Handle)>,
}

impl Args {
    pub async fn run(self, home: &Home) -> Result<()> {
        if !tty::is_present() {
            return Err(Failure::new("a review needs a terminal")
                .with_hint("`acp-runner tasks` and `acp-runner diff` print the same"));
        }
        let mut reviewer = Reviewer {
            home,
            here: place::resolve_or_current(self.folder.as_deref())?,
            tasks: Vec::new(),
        };
        let mut works = Vec::new();
        let reading = Progress::start("reading the tasks");
        reviewer.refresh(&mut works, false).await?;
        drop(reading);

        let is_first = |(task, _): &(TaskInfo, Handle)| match &self.name {
            Some(name) => task.name == *name || task.agent == *name,
            None => task.files > 0,
        };
        let first = reviewer.tasks.iter().position(is_first);
        if works.is_empty() || self.name.is_some() && first.is_none() {
            return Err(
                Failure::new(format!("{} has no such task", reviewer.here.display()))
                    .with_hint("`acp-runner run AGENT PROMPT --task NAME` makes one"),
            );
        }
        Box::pin(reviewer.run_until_quit(Review::new(works, first.unwrap_or(0)))).await
    }
}

impl Reviewer<'_> {
    /// Shows the screen and carries out each action, until the person quits.
    async fn run_until_quit(&mut self, mut review: Review) -> Result<()> {
        loop {
            let action;
            (review, action) =
                Box::pin(progress::with_output_paused(self.next_action(review))).await?;
            if action == Action::Quit {
                return Ok(());
            }
            // The outcome stays in the terminal's history, and its questions are asked there.
            let outcome = Box::pin(self.act(&action, &mut review)).await;
            match (&action, outcome) {
                (Action::Apply | Action::SendComments, Ok(message)) => {
                    review.message = Some(message)
                }
                (_, outcome) => {
                    match outcome {
                        Ok(message) => output::print(message),
                        Err(failure) => output::print_failure(&failure),
                    }
                    output::ask("Press Enter to go back.");
                }
            }
            self.refresh(&mut review.works, true).await?;
            review.load_rows();
        }
    }

    /// Shows the screen until the person asks for something to be done.
    async fn next_action(&mut self, mut review: Review) -> Result<(Review, Action)> {
        let mut screen = Screen::enter().context(|| "cannot use the terminal")?;
        loop {
            let action;
            (screen, review, action) = task::blocking(move || {
                let action = screen.next_action(&mut review);
                (screen, review, action)
            })
            .await;
            match action.context(|| "cannot use the terminal")? {
                Action::Refresh if review.is_asking() => {}
                Action::Refresh => match self.refresh(&mut review.works, false).await {
                    Ok(true) => review.load_rows(),
                    Ok(false) => {}
                    Err(failure) => review.message = Some(failure.to_string()),
                },
                action => return Ok((review, action)),
            }
        }
    }

    /// Reads the tasks that have news, or `all` of them, and says whether there were any.
    async fn refresh(&mut self, works: &mut Vec<TaskReview>, all: bool) -> Result<bool> {
        let mut has_news = false;
        for task in task_list::find(self.home, |folder| self.here.starts_with(folder)).await? {
            let Some(copy) = task.copy.clone().filter(|copy| !copy.is_stray()) else {
                continue;
            };
            let known = self
                .tasks
                .iter()
                .position(|(known, _)| known.key() == task.key());
            let is_current = |position: usize| {
                let (known, _) = &self.tasks[position];
                let is_idle_still = known.last_activity == task.last_activity;
                known.state == task.state && (task.state.is_at_work() || is_idle_still)
            };
            if known.is_some_and(is_current) && !all {
                continue;
            }

            has_news = true;
            let changes = Box::pin(copy.changes(None)).await?;
            let position = known.unwrap_or(works.len());
            match works.get_mut(position) {
                Some(work) => work.update(changes),
                None => works.push(TaskReview::new(
                    format!("{} ({})", task.name, task.agent),
                    changes,
                )),
            }
            let work = &mut works[position];
            work.state = task.state.to_string();
            task.prompt().clone_into(&mut work.prompt);
            work.answer = match task.state {
                TaskState::Waiting => {
                    format!("`acp-runner attach {}` has a question.", task.arguments())
                }
                _ => task.outcome().to_owned(),
            };
            match self.tasks.get_mut(position) {
                Some(known) => *known = (task, copy),
                None => self.tasks.push((task, copy)),
            }
        }
        Ok(has_news)
    }

    /// Carries out an action on the current task, and returns a line on what was done.
    async fn act(&self, action: &Action, review: &mut Review) -> Result<String> {
        let (task, copy) = &self.tasks[review.current];
        let work = &mut review.works[review.current];
        if task.state.is_at_work() {
            return Err(Failure::new(format!("{} is still at work", work.title)));
        } else if *action == Action::SendComments {
            send(copy, &work.comments_as_prompt()).context(|| "cannot send the comments")?;
            let count = text::counted(work.comment_count(), "comment");
            work.forget_comments();
            return Ok(format!("Sent {count}. {} is at work again.", task.agent));
        }

        let turn = copy.take_turn().await?;
        let mut changes = copy.changes(None).await?;
        if changes.versions() != work.changes().versions() {
            return Err(Failure::new(
                "the task has changed since it was shown, so nothing was done",
            ));
        }
        copy.note_shown(&changes).await?;
        work.narrow(&mut changes)
            .context(|| "cannot pick the hunks")?;
        if *action == Action::Apply {
            return apply_taken(copy, &changes).await;
        }

        if work.has_dropped() {
            let all = copy.changes(None).await?;
            discard_dropped(copy, all, &changes).await?;
        }
        if let Action::Branch(name) = action {
            let made = branch::make(copy, name, None, &copy.changes(None).await?).await?;
            return Ok(branch::describe(name, &made));
        }
        drop(turn);
        Box::pin(pr::Options::default().publish(copy)).await?;
        Ok(String::new())
    }
}

/// Applies the changes that the person has not dropped, and returns a line on that.
async fn apply_taken(copy: &Handle, taken: &Changes) -> Result<String> {
    let applied = copy.apply(taken, Applying::WhatFits, None, None).await?;
    apply::report(&applied, |line| output::print(line));
    if !applied.left.is_empty() {
        let left = diff::list_left(&applied.left);
        return Err(Failure::new(format!(
            "these were not applied, and both versions are kept:\n{left}"
        ))
        .with_hint(format!(
            "`acp-runner apply {} --markers` writes both",
            copy.arguments()
        )));
    }
    let count = offer::applied_changes(&applied).count();
    let count = text::counted(count, "file");
    Ok(format!(
        "Applied {count}. `acp-runner undo {}` takes that back.",
        copy.arguments()
    ))
}

/// Discards those of `all` changes that are not `taken`. A branch has all of a copy's work, so what
/// is dropped has to leave the copy first.
async fn discard_dropped(copy: &Handle, mut all: Changes, taken: &Changes) -> Result<()> {
    let kept = taken.versions();
    all.list
        .retain(|change| kept.get(&change.path) != Some(&change.new));
    all.unread.clear();
    let left = copy.discard(all, kept).await?;
    if !left.is_empty() {
        return Err(Failure::new(format!(
            "these cannot be dropped:\n{}",
            diff::list_left(&left)
        )));
    }
    let named = copy.arguments();
    output::note(&format!(
        "discarded what you dropped; `acp-runner log {named}` lists that for `undo`"
    ));
    copy.note_shown(taken).await
}

/// Starts the copy's next turn in the background, in the same conversation if it has one.
fn send(copy: &Handle, prompt: &str) -> std::io::Result<()> {
    let latest = Record::latest_in(&copy.top().to_string_lossy(), copy.task());
    let conversation = Store::open(copy.home(), Front::Terminal).read(copy.record(), &latest)?;
    let mut run = Command::new(std::env::current_exe()?);
    run.args(["run", copy.record(), "--detach", "--workspace=copy"]);
    run.args(["--task", copy.task().unwrap_or(Task::DEFAULT)]);
    if conversation.is_some() {
        run.arg("--resume");
    }
    run.arg("--folder").arg(copy.top());
    run.stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped());

    let mut child = run.spawn()?;
    if let Some(mut stdin) = child.stdin.take() {
        stdin.write_all(prompt.as_bytes())?;
    }
    let ended = child.wait_with_output()?;
    if ended.status.success() {
        return Ok(());
    }
    Err(std::io::Error::other(
        String::from_utf8_lossy(&ended.stderr).trim(),
    ))
}
