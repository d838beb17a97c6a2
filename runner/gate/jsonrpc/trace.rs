//! `--trace FILE`: every message, one JSON object to a line, with secrets masked.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use serde_json::{Value, json};

use crate::base::failure::{Context, Result};
use crate::base::task::lock;
use crate::base::{disk, secret};
use crate::config::record;

const VERSION: u32 = 1;

/// Which way a message goes, as the runner sees it.
#[derive(Debug, Clone, Copy)]
pub enum Hop {
    FromClient,
    ToClient,
    FromAgent,
    ToAgent,
}

/// The file to which messages are traced. The default traces nothing.
#[derive(Clone, Default)]
pub struct Trace(Option<Arc<Mutex<File>>>);

impl Trace {
    pub fn to_file(path: &Path) -> Result<Self> {
        let file = disk::create(path).context(|| format!("cannot write {}", path.display()))?;
        Ok(Self(Some(Arc::new(Mutex::new(file)))))
    }

    /// Writes a message to the trace. `message` is called only if there is one.
    pub fn record(&self, hop: Hop, message: impl FnOnce() -> Value) {
        let Some(file) = &self.0 else { return };
        let (from, to) = match hop {
            Hop::FromClient => ("client", "runner"),
            Hop::ToClient => ("runner", "client"),
            Hop::FromAgent => ("agent", "runner"),
            Hop::ToAgent => ("runner", "agent"),
        };
        let mut message = message();
        mask(&mut message, false);
        let time = humantime::format_rfc3339_micros(SystemTime::now()).to_string();
        let line =
            json!({ "version": VERSION, "time": time, "from": from, "to": to, "message": message });
        if let Err(error) = lock(file).write_all(format!("{line}\n").as_bytes()) {
            tracing::warn!("cannot write the trace: {error}");
        }
    }
}

/// Masks the secrets in `value`, or all of its strings if it `is_hidden`. The editor's own tokens
/// are not in the vault, so they are known by where they stand.
fn mask(value: &mut Value, is_hidden: bool) {
    match value {
        Value::String(text) if is_hidden => *text = "****".into(),
        Value::String(text) => *text = secret::mask(text),
        Value::Array(items) => items.iter_mut().for_each(|item| mask(item, is_hidden)),
        Value::Object(fields) => {
            let is_server = fields.contains_key("name")
                && (fields.contains_key("command") || fields.contains_key("url"));
            for (name, inner) in fields {
                let hides = matches!(name.as_str(), "env" | "headers")
                    || (is_server && matches!(name.as_str(), "args" | "url"))
                    || record::holds_secret(name, "?");
                mask(inner, (is_hidden || hides) && name != "name");
            }
        }
        _ => {}
    }
}
