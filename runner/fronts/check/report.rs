//! What became of each step of one agent's trial.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};

pub use crate::config::record::CheckStep as Step;

impl Step {
    /// Every step, in the order in which a trial takes them.
    pub const ALL: [Self; 11] = [
        Self::Part,
        Self::Handshake,
        Self::Session,
        Self::Turn,
        Self::Setup,
        Self::Mcp,
        Self::Cancel,
        Self::Load,
        Self::Secrets,
        Self::Exit,
        Self::Work,
    ];

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

/// What became of one step.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Verdict {
    Pass,
    Fail(String),
    /// The step was not taken, because this earlier one failed.
    Blocked(Step),
    /// The row says that the agent cannot do this.
    Unsupported(String),
    /// The agent, or a toolchain that the step needs, could not be downloaded.
    Unavailable(String),
}

impl Verdict {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Pass => "pass",
            Self::Fail(_) | Self::Blocked(_) => "fail",
            Self::Unsupported(_) => "unsupported",
            Self::Unavailable(_) => "unavailable",
        }
    }

    /// Returns why the step did not pass.
    pub fn reason(&self) -> Option<String> {
        match self {
            Self::Pass => None,
            Self::Blocked(step) => Some(format!("not reached, since `{}` failed", step.name())),
            Self::Fail(why) | Self::Unsupported(why) | Self::Unavailable(why) => Some(why.clone()),
        }
    }
}

/// The outcome of one agent's trial.
#[derive(Debug, Default)]
pub struct Report {
    pub id: String,
    pub version: Option<String>,
    pub steps: BTreeMap<Step, Verdict>,
    pub times: BTreeMap<Step, Duration>,
}

impl Report {
    pub fn has_failed(&self) -> bool {
        self.steps
            .values()
            .any(|verdict| matches!(verdict, Verdict::Fail(_)))
    }

    /// Returns whether a download kept it from some step, and no step failed.
    pub fn is_unavailable(&self) -> bool {
        let is_unavailable = |verdict| matches!(verdict, &Verdict::Unavailable(_));
        !self.has_failed() && self.steps.values().any(is_unavailable)
    }

    /// Returns how long the steps took in all.
    pub fn time(&self) -> Duration {
        self.times.values().sum()
    }

    /// Gives every step that has no verdict yet this one.
    pub(super) fn fill_remaining(&mut self, verdict: &Verdict) {
        for step in Step::ALL {
            self.steps.entry(step).or_insert_with(|| verdict.clone());
        }
    }

    pub fn to_json(&self) -> Value {
        let mut steps = json!({});
        let mut reasons = json!({});
        for (step, verdict) in &self.steps {
            steps[step.name()] = verdict.name().into();
            if let Some(reason) = verdict.reason() {
                reasons[step.name()] = reason.into();
            }
        }
        json!({ "id": self.id, "version": self.version, "steps": steps, "reasons": reasons })
    }
}
