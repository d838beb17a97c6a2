//! The snapshots around one turn, and what sums it up.

use std::time::Instant;

use serde_json::{Value, json};

use crate::base::text::{counted, quoted};
use crate::sandbox::machine::Machine;
use crate::sandbox::workspace::copy::Sight;
use crate::sandbox::workspace::snapshots::{Activity, Entry, Log, Open, Timeline};

/// One turn in each of a machine's folders. A snapshot that fails costs the undo, and not the turn.
pub struct Snapshots {
    entry: Entry,
    began: Instant,
    folders: Vec<(Timeline, Option<Open>)>,
    /// What the agent has to be told.
    pub news: Option<String>,
}

#[derive(Clone)]
pub struct Summary {
    pub entry: Entry,
    /// Each changed path, with its status.
    pub files: Vec<(String, &'static str)>,
}

impl Snapshots {
    /// Adds sentences for the person to `notices`.
    pub async fn begin(machine: &Machine, prompt: String, notices: &mut Vec<String>) -> Self {
        let (entry, mut folders, mut news) = (Entry::new(prompt), Vec::new(), Vec::new());
        for timeline in machine.timelines() {
            news.extend(timeline.log().news_for_agent());
            let mut open = None;
            if !machine.folders.is_read_only {
                match timeline.begin(entry.clone(), machine.link()).await {
                    Ok(begun) => open = Some(begun),
                    Err(failure) => {
                        notices.push(format!("Turns here cannot be undone: {}.", quoted(failure)))
                    }
                }
            }
            folders.push((timeline, open));
        }
        let news = (!news.is_empty()).then(|| news.join("\n"));
        Self {
            entry,
            began: Instant::now(),
            folders,
            news,
        }
    }

    /// From now on the turn stays in the log, whatever happens to it.
    pub fn commit(&mut self) {
        self.folders
            .iter_mut()
            .flat_map(|(_, open)| open)
            .for_each(|open| open.has_begun = true);
    }

    /// Returns what was seen of each copy too.
    pub async fn end(
        self,
        machine: &Machine,
        stop_reason: Option<String>,
        mut activity: Activity,
        notices: &mut Vec<String>,
    ) -> (Summary, Vec<Option<Sight>>) {
        [activity.hosts_reached, activity.hosts_refused] = machine.hosts().since(self.began);
        let entry = Entry {
            stop_reason,
            activity,
            ended_at: Some(Entry::now()),
            ..self.entry
        };
        let (mut summary, mut sights) = (
            Summary {
                entry: entry.clone(),
                files: Vec::new(),
            },
            Vec::new(),
        );
        for (timeline, open) in self.folders {
            let ended = match open {
                Some(mut open) => {
                    open.entry = Entry {
                        turn: open.entry.turn,
                        ..entry.clone()
                    };
                    let ended = timeline.end(&mut open, machine.link()).await;
                    summary.entry.turn = open.entry.turn;
                    summary
                        .files
                        .extend(Summary::of(open.entry.clone(), &timeline.log()).files);
                    ended
                }
                None => timeline.note(entry.clone()).await.map(|turn| {
                    summary.entry.turn = turn;
                    None
                }),
            };
            // A machine that is gone has said so already.
            let failure = ended.as_ref().err().filter(|_| entry.stop_reason.is_some());
            notices.extend(failure.map(quoted));
            sights.push(ended.unwrap_or_default());
        }
        (summary, sights)
    }
}

impl Summary {
    pub fn of(entry: Entry, log: &Log) -> Self {
        let files = log
            .changed(entry.turn)
            .into_iter()
            .map(|(path, it)| (path.to_string(), it));
        Self {
            files: files.collect(),
            entry,
        }
    }

    pub fn line(&self) -> String {
        let Entry { turn, activity, .. } = &self.entry;
        let some = |count, noun, verb| (count > 0).then(|| counted(count, noun) + verb);
        let parts = [
            Some(counted(self.files.len(), "file") + " changed"),
            some(activity.commands.len(), "command", ""),
            some(activity.hosts_reached.len(), "host", " reached"),
            some(activity.hosts_refused.len(), "host", " refused"),
            some(activity.permissions_denied.len(), "permission", " denied"),
        ];
        let time = self
            .entry
            .seconds()
            .map(|seconds| format!("{seconds:.1} s"));
        let parts = parts
            .into_iter()
            .flatten()
            .chain(activity.spending())
            .chain(time);
        format!("turn {turn}: {}", parts.collect::<Vec<_>>().join(", "))
    }

    pub fn to_json(&self) -> Value {
        let mut all = json!(self.entry);
        all["files"] = self
            .files
            .iter()
            .map(|(path, status)| json!({ "path": path, "status": status }))
            .collect();
        all["text"] = self.line().into();
        all
    }
}
