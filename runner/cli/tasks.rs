//! `tasks`

use std::collections::HashMap;
use std::path::Path;
use std::time::{Duration, SystemTime};

use console::{Term, style};
use serde_json::{Value, json};

use super::output;
use super::place::resolve;
use super::task_list::{self, LineCounts, TaskInfo, TaskKey, TaskState};
use crate::base::failure::Result;
use crate::base::home::Home;
use crate::base::text;

const WATCH_INTERVAL: Duration = Duration::from_secs(1);
const BELL: &str = "\x07";
/// The width of a prompt's or an answer's line where there is no terminal.
const DEFAULT_WIDTH: usize = 100;

#[derive(clap::Args)]
pub struct Args {
    /// Those of every folder, and not only of the current one
    #[arg(long)]
    all: bool,
    /// Keep the list up to date, and ring when a task ends or has a question
    #[arg(long, conflicts_with = "json")]
    watch: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// What is known of a task from the last listing.
struct CachedTask {
    state: TaskState,
    last_activity: Option<SystemTime>,
    lines: Option<LineCounts>,
}

type Cache = HashMap<TaskKey, CachedTask>;

impl Args {
    pub async fn run(self, home: &Home) -> Result<()> {
        let here = resolve(Path::new("."))?;
        let mut cache = Cache::new();
        let mut shown = Vec::new();
        loop {
            let tasks =
                task_list::find(home, |folder| self.all || here.starts_with(folder)).await?;
            let needs_person = update_cache(&tasks, &mut cache).await;
            if self.json {
                let all = tasks
                    .iter()
                    .map(|task| to_json(task, cache[&task.key()].lines));
                output::print_json(&all.collect::<Vec<_>>());
                return Ok(());
            } else if tasks.is_empty() && !self.watch {
                let elsewhere = if self.all {
                    ""
                } else {
                    " here; --all lists those of other folders"
                };
                output::note(&format!("no tasks{elsewhere}"));
                return Ok(());
            }

            let lines = self.describe(&tasks, &cache);
            let terminal = Term::stdout();
            if lines != shown {
                if self.watch && terminal.is_term() {
                    let _ = terminal.clear_screen();
                }
                lines.iter().for_each(output::print);
                shown = lines;
            }
            if needs_person {
                let _ = terminal.write_str(BELL);
            }
            if !self.watch || !output::has_reader() {
                return Ok(());
            }
            tokio::time::sleep(WATCH_INTERVAL).await;
        }
    }

    /// Returns the table's lines, with each task's prompt and outcome below its row.
    fn describe(&self, tasks: &[TaskInfo], cache: &Cache) -> Vec<String> {
        let row = |task: &TaskInfo| {
            let age = task.last_activity.and_then(|time| time.elapsed().ok());
            let lines = cache[&task.key()].lines;
            [
                task.name.clone(),
                task.agent.clone(),
                task.state.to_string(),
                task.files.to_string(),
                lines.map_or("-".into(), |LineCounts { added, removed }| {
                    format!("+{added} -{removed}")
                }),
                age.map_or("-".into(), describe_age),
                if self.all {
                    task.folder.display().to_string()
                } else {
                    String::new()
                },
            ]
        };

        let last = if self.all { "FOLDER" } else { "" };
        let header = ["NAME", "AGENT", "STATE", "FILES", "LINES", "ACTIVE", last];
        let mut table = output::table(header, tasks.iter().map(row)).into_iter();
        let mut lines = Vec::from_iter(table.next());
        let width = Term::stdout()
            .size_checked()
            .map_or(DEFAULT_WIDTH, |(_, width)| width.into());

        for (task, row) in tasks.iter().zip(table) {
            lines.push(row);
            let outcome = match task.state {
                TaskState::Waiting => {
                    &format!("`acp-runner attach {}` has its question", task.arguments())
                }
                _ => task.outcome(),
            };
            for (mark, words) in [(">", task.prompt()), ("<", outcome)] {
                let words: Vec<_> = words.split_whitespace().take(width).collect();
                let line = text::one_line(&format!("  {mark} {}", words.join(" ")));
                let line = console::truncate_str(&line, width, "…");
                if !words.is_empty() {
                    lines.push(style(line).dim().to_string());
                }
            }
        }
        lines
    }
}

/// Brings `cache` up to date, and says whether a task has come to need the person.
async fn update_cache(tasks: &[TaskInfo], cache: &mut Cache) -> bool {
    let mut needs_person = false;
    for task in tasks {
        let before = cache.get(&task.key());
        let was_running = before.is_some_and(|cached| cached.state == TaskState::Running);
        needs_person |= was_running && task.state != TaskState::Running;
        let is_current = |cached: &CachedTask| {
            cached.state == task.state && cached.last_activity == task.last_activity
        };
        if !before.is_some_and(is_current) {
            let cached = CachedTask {
                state: task.state,
                last_activity: task.last_activity,
                lines: task.lines().await,
            };
            cache.insert(task.key(), cached);
        }
    }
    needs_person
}

/// Says how long ago something was. It changes once a minute at most, so that a list which is
/// watched stays still.
fn describe_age(age: Duration) -> String {
    if age < Duration::from_mins(1) {
        return "just now".into();
    }
    let whole_minutes = Duration::from_mins(age.as_secs() / 60);
    format!("{:#} ago", indicatif::HumanDuration(whole_minutes))
}

fn to_json(task: &TaskInfo, lines: Option<LineCounts>) -> Value {
    let time = task
        .last_activity
        .map(|time| humantime::format_rfc3339_seconds(time).to_string());
    let turn = task.last_turn.as_ref();
    json!({
        "name": task.name,
        "agent": task.agent,
        "folder": task.folder,
        "state": task.state.to_string(),
        "files": task.files,
        "additions": lines.map(|lines| lines.added),
        "deletions": lines.map(|lines| lines.removed),
        "lastActivity": time,
        "prompt": turn.map(|turn| &turn.prompt),
        "answer": turn.map(|turn| &turn.activity.answer),
        "error": turn.and_then(|turn| turn.activity.error.as_ref()),
    })
}
