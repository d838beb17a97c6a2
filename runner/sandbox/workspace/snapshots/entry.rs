//! What is known of one turn, apart from its files.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::base::document::Version1;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    pub version: Version1,
    /// Turns count from 1, and an undo counts as one.
    pub turn: u64,
    pub started_at: String,
    /// `None` while it runs, and if its runner was killed.
    pub ended_at: Option<String>,
    pub prompt: String,
    /// For an undo, the turn that it went back to the start of.
    pub undoes: Option<u64>,
    /// `None` if the agent gave none.
    pub stop_reason: Option<String>,
    #[serde(flatten)]
    pub activity: Activity,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Activity {
    pub commands: Vec<String>,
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

impl Entry {
    /// Times sort as their texts do.
    pub fn now() -> String {
        humantime::format_rfc3339_millis(SystemTime::now()).to_string()
    }

    pub fn new(prompt: String) -> Self {
        Self {
            prompt,
            started_at: Self::now(),
            ..Self::default()
        }
    }

    pub fn age(&self) -> Option<Duration> {
        Some(
            humantime::parse_rfc3339(&self.started_at)
                .ok()?
                .elapsed()
                .unwrap_or_default(),
        )
    }

    pub fn seconds(&self) -> Option<f64> {
        let [start, end] =
            [&self.started_at, self.ended_at.as_ref()?].map(|it| humantime::parse_rfc3339(it).ok());
        Some(end?.duration_since(start?).ok()?.as_secs_f64())
    }
}

impl Activity {
    /// The tokens and the cost, where the agent reported them.
    pub fn spending(&self) -> Vec<String> {
        let tokens = self
            .tokens
            .map(|it| format!("{} tokens", indicatif::HumanCount(it.total)));
        let cost = self
            .cost
            .as_ref()
            .map(|it| format!("{:.4} {}", it.amount, it.currency));
        tokens.into_iter().chain(cost).collect()
    }
}
