//! What is known of one operation: a turn, an apply, an update, a discard or an undo.

use std::collections::BTreeMap;
use std::io;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::origin::Rebase;
use crate::base::document::Version1;
use crate::workspace::fs::RelPath;
use crate::workspace::git::Staging;
use crate::workspace::git::refs::{Checkout, RefDeltas};
use crate::workspace::merge::{self, Texts};
use crate::workspace::store::{BlobId, Delta, Deltas, Entry, FolderModes};

/// The exit codes of a run that Ctrl-C or SIGTERM has ended.
pub const EXITS_BY_SIGNAL: [u8; 2] = [130, 143];

/// An operation as `log --json` shows it.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Operation {
    pub version: Version1,
    /// A folder's operations count from 1.
    #[serde(rename = "turn")]
    pub number: u64,
    pub kind: OperationKind,
    pub agent: String,
    pub task: Option<String>,
    /// The name under which its workspace is stored.
    pub workspace: String,
    pub session: Option<String>,
    pub started_at: String,
    /// `None` while it runs, and if its runner was killed.
    pub ended_at: Option<String>,
    pub prompt: String,
    /// For an undo, the operation that it went back to the start of.
    pub undoes: Option<u64>,
    /// `None` if the agent gave none.
    pub stop_reason: Option<String>,
    /// That of the `run` whose turn it was.
    pub exit_code: Option<u8>,
    /// Whether the folder was not trusted, so that the agent has the session in a state apart.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_untrusted: bool,
    #[serde(flatten)]
    pub activity: Activity,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum OperationKind {
    #[default]
    Turn,
    /// A shell in a live folder.
    Shell,
    /// What a live workspace's processes changed while no turn or shell was open.
    Background,
    Apply,
    Branch,
    Update,
    Discard,
    Undo,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Side {
    Folder,
    Volume,
}

/// Whether a workspace is in use.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Status {
    #[default]
    Active,
    /// Its volume is kept for an undo.
    Discarded,
    /// Its volume is gone. What it wrote into the folder can still be undone.
    Removed,
}

/// All that an operation changed. Each part is undone by the same merge.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Effects {
    pub folder: SideEffects,
    pub volume: SideEffects,
    /// The changes to the workspace's bases.
    pub base: Deltas,
    pub common: Deltas,
    pub status: Option<Delta<Status>>,
    pub rebase: Option<Rebase>,
    /// What the person had checked out when it wrote into the folder.
    pub checkout: Option<Checkout>,
}

/// What an operation did to one path of the folder, as a part of the agent's work.
#[derive(Debug, Clone, Copy)]
pub struct Application {
    /// The agent's change that it took.
    pub change: Delta<Entry>,
    /// What it made of that in the folder.
    pub written: Delta<Entry>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct SideEffects {
    pub files: Deltas,
    pub refs: RefDeltas,
    /// Only a live folder has any. A copy's index follows its refs.
    pub staging: Option<Staging>,
    /// The permissions that the folders around those files had.
    pub folder_modes: FolderModes,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Activity {
    /// What the agent said after its last tool call.
    #[serde(default)]
    pub answer: String,
    /// Why the turn failed.
    pub error: Option<String>,
    pub commands: Vec<String>,
    /// The exit code of each command that has failed, by its position, where the agent gave one.
    #[serde(default)]
    pub failed_commands: BTreeMap<String, Option<i64>>,
    /// What the machine asked the person for and did not get, such as a tool or a push.
    #[serde(default)]
    pub requests_refused: Vec<String>,
    pub hosts_reached: Vec<String>,
    pub hosts_refused: Vec<String>,
    /// The title of each call that was not allowed.
    pub permissions_denied: Vec<String>,
    pub tokens: Option<Tokens>,
    pub cost: Option<Cost>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Tokens {
    pub input: Option<u64>,
    pub output: Option<u64>,
    pub total: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Cost {
    pub amount: f64,
    pub currency: String,
}

/// Returns the present time, in a form that sorts as times do.
pub fn now() -> String {
    humantime::format_rfc3339_millis(SystemTime::now()).to_string()
}

impl Side {
    #[must_use]
    pub fn other(self) -> Self {
        match self {
            Self::Folder => Self::Volume,
            Self::Volume => Self::Folder,
        }
    }
}

impl Operation {
    pub fn new(kind: OperationKind, session: Option<&str>) -> Self {
        Self {
            kind,
            session: session.map(str::to_owned),
            started_at: now(),
            ..Self::default()
        }
    }

    /// Returns when it ended, or else when it began.
    pub fn time(&self) -> Option<SystemTime> {
        humantime::parse_rfc3339(self.ended_at.as_ref().unwrap_or(&self.started_at)).ok()
    }

    pub fn age(&self) -> Duration {
        self.time()
            .and_then(|time| time.elapsed().ok())
            .unwrap_or_default()
    }

    pub fn seconds(&self) -> Option<f64> {
        let start = humantime::parse_rfc3339(&self.started_at).ok()?;
        let end = humantime::parse_rfc3339(self.ended_at.as_ref()?).ok()?;
        Some(end.duration_since(start).ok()?.as_secs_f64())
    }

    /// Says whether the person stopped it.
    pub fn is_cancelled(&self) -> bool {
        match self.exit_code {
            Some(code) => EXITS_BY_SIGNAL.contains(&code),
            None => self.stop_reason.as_deref() == Some("cancelled"),
        }
    }

    pub fn has_finished(&self) -> bool {
        self.stop_reason.as_deref() == Some("end_turn") && self.activity.error.is_none()
    }

    /// Returns words such as "turn 3" or "apply 4".
    pub fn title(&self) -> String {
        let kind = match self.kind {
            OperationKind::Turn => "turn",
            OperationKind::Shell => "shell",
            OperationKind::Background => "background",
            OperationKind::Apply => "apply",
            OperationKind::Branch => "branch",
            OperationKind::Update => "update",
            OperationKind::Discard => "discard",
            OperationKind::Undo => "undo",
        };
        format!("{kind} {}", self.number)
    }
}

impl Effects {
    pub fn side(&self, side: Side) -> &SideEffects {
        match side {
            Side::Folder => &self.folder,
            Side::Volume => &self.volume,
        }
    }

    pub fn side_mut(&mut self, side: Side) -> &mut SideEffects {
        match side {
            Side::Folder => &mut self.folder,
            Side::Volume => &mut self.volume,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.folder.is_empty()
            && self.volume.is_empty()
            && self.base.is_empty()
            && self.common.is_empty()
            && self.status.is_none()
            && self.rebase.is_none()
    }

    /// Adds what followed. Adding the same twice changes nothing, but for the folder's files.
    pub fn extend(&mut self, later: &Self, texts: &dyn Texts) -> io::Result<()> {
        for side in [Side::Folder, Side::Volume] {
            let own = self.side_mut(side);
            let later = later.side(side);
            extend_files(&mut own.files, &later.files, side == Side::Folder, texts)?;
            extend_refs(&mut own.refs, &later.refs, side == Side::Folder);
            if let Some(staging) = &later.staging {
                own.staging.get_or_insert_default().extend(staging);
            }
            for (folder, mode) in &later.folder_modes {
                own.folder_modes.entry(folder.clone()).or_insert(*mode);
            }
        }
        extend_files(&mut self.base, &later.base, false, texts)?;
        extend_files(&mut self.common, &later.common, false, texts)?;
        self.rebase = later.rebase.clone().or(self.rebase.take());
        self.status = later.status.or(self.status);
        self.checkout = later.checkout.clone().or(self.checkout.take());
        Ok(())
    }

    /// Lists the paths at which it moved the agent's work into the folder, or out of it.
    pub fn applications(&self) -> impl Iterator<Item = (&RelPath, Application)> {
        self.common.iter().filter_map(|(path, &change)| {
            let &written = self.folder.files.get(path)?;
            Some((path, Application { change, written }))
        })
    }

    pub fn blob_ids(&self) -> impl Iterator<Item = BlobId> {
        let all = [
            &self.folder.files,
            &self.volume.files,
            &self.base,
            &self.common,
        ];
        let versions = all
            .into_iter()
            .flatten()
            .flat_map(|(_, delta)| [delta.before, delta.after]);
        versions.flatten().map(|entry| entry.blob)
    }
}

impl SideEffects {
    pub fn is_empty(&self) -> bool {
        self.files.is_empty() && self.refs.is_empty() && self.staging.iter().all(Staging::is_empty)
    }
}

/// Adds later moves of refs to the earlier ones. The person may have committed between two moves of
/// their ref. An undo stops at that commit.
fn extend_refs(own: &mut RefDeltas, later: &RefDeltas, is_folder: bool) {
    for (name, next) in later {
        let delta = own.entry(name.clone()).or_insert_with(|| next.clone());
        if is_folder && delta.after != next.before && delta.after != next.after {
            delta.before.clone_from(&next.before);
        }
        delta.after.clone_from(&next.after);
    }
    own.retain(|_, delta| delta.before != delta.after);
}

/// Adds later changes of files to the earlier ones. The person's edits may have come between two
/// changes, and are no part of either. In the folder they are nowhere else, so there an undo goes
/// back no further than to an edit that it cannot keep.
fn extend_files(
    own: &mut Deltas,
    later: &Deltas,
    is_folder: bool,
    texts: &dyn Texts,
) -> io::Result<()> {
    for (path, next) in later {
        let Some(delta) = own.get_mut(path) else {
            own.insert(path.clone(), *next);
            continue;
        };
        if delta.after != next.after || is_folder {
            let with_theirs = merge::try_merge(delta.after, delta.before, next.before, texts)?;
            let otherwise = if is_folder { next.before } else { delta.before };
            *delta = Delta {
                before: with_theirs.unwrap_or(otherwise),
                after: next.after,
            };
        }
    }
    own.retain(|_, delta| delta.before != delta.after);
    Ok(())
}

impl Activity {
    /// Returns the tokens and the cost, where the agent reported them.
    pub fn spending(&self) -> Vec<String> {
        let tokens = self
            .tokens
            .map(|tokens| format!("{} tokens", indicatif::HumanCount(tokens.total)));
        let cost = self
            .cost
            .as_ref()
            .map(|cost| format!("{:.4} {}", cost.amount, cost.currency));
        tokens.into_iter().chain(cost).collect()
    }
}
