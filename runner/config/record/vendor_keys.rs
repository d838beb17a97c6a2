//! The variables in which vendors' keys are given.

use std::collections::BTreeSet;

use super::row::Row;

/// The vendors' own key variables, which any owner may set, beside those of the shipped rows.
const VENDOR_KEYS: [&str; 13] = [
    "AMP_API_KEY",
    "CLINE_API_KEY",
    "CODEX_API_KEY",
    "COPILOT_GITHUB_TOKEN",
    "CURSOR_API_KEY",
    "DEEPSEEK_API_KEY",
    "GEMINI_API_KEY",
    "GOOGLE_API_KEY",
    "GOOSE_PROVIDER__API_KEY",
    "KILO_API_KEY",
    "OMP_AUTH_BROKER_TOKEN",
    "OPENAI_API_KEY",
    "WINDSURF_API_KEY",
];

/// Returns whether a vendor or a shipped row takes its key in this variable.
pub fn is_key_variable(name: &str) -> bool {
    VENDOR_KEYS.contains(&name) || Row::all().any(|row| row.keys.iter().any(|key| key == name))
}

/// Lists the variables in which a vendor or a shipped row takes its key.
pub fn key_variables() -> BTreeSet<&'static str> {
    Row::all()
        .flat_map(|row| row.keys.iter().map(String::as_str))
        .chain(VENDOR_KEYS)
        .collect()
}
