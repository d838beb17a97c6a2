//! What an agent may send to the editor. The machine stops it acting on the host directly, and
//! this stops it acting through the editor.

pub mod handshake;
mod images;
mod links;
pub mod permission;

pub use images::{ImageGuard, break_images};
use serde_json::Value;

use super::jsonrpc::{Answer, Call, OWN_META, code, error};
use crate::config::record::Row;
use crate::folders::Folders;
use crate::machine::Mode;

/// Families of methods that act on the editor's computer. Some editors run a notification too.
const HOST_POWERS: [&str; 3] = ["fs/", "terminal/", "mcp/"];
/// The requests that any agent may make. Its row can list more.
const REQUESTS: [&str; 2] = [permission::METHOD, "elicitation/create"];
/// The only notifications that pass in ACP's own families.
const NOTIFICATIONS: [&str; 3] = ["session/update", "elicitation/complete", "$/cancel_request"];
const ACP_FAMILIES: [&str; 3] = ["session/", "elicitation/", "$/"];

/// What becomes of a call of an agent's.
#[derive(Debug, PartialEq)]
pub enum Verdict {
    /// It goes to the editor.
    Pass,
    /// The gate answers, if it is a request, and the editor is sent nothing.
    Answer(Answer),
}

/// The policy for one machine.
pub struct Policy {
    folders: Folders,
    row: &'static Row,
    mode: Mode,
}

impl Policy {
    pub fn new(folders: Folders, row: &'static Row, mode: Mode) -> Self {
        Self { folders, row, mode }
    }

    /// Decides on a call, and takes out of it what may not pass.
    pub fn judge(&self, call: &mut Call) -> Verdict {
        let method = call.method.as_str();
        if !self.allows(method, call.id.is_some()) {
            return Verdict::Answer(Err(error(code::NO_METHOD, "Method not found")));
        }
        if !links::confine(&mut call.params, &self.folders) {
            return Verdict::Answer(Err(error(
                code::INVALID_PARAMS,
                "the message does not have the shape that ACP gives it",
            )));
        }
        if method == "elicitation/create" && !normalise_web_url(&mut call.params) {
            return Verdict::Answer(Err(error(
                code::INVALID_PARAMS,
                "only http and https addresses can be opened",
            )));
        }
        if method == permission::METHOD
            && let Some(answer) = permission::by_mode(self.mode, &call.params)
        {
            return Verdict::Answer(Ok(answer));
        }
        Verdict::Pass
    }

    /// Returns whether an agent may call `method`, as a request or as a notification.
    fn allows(&self, method: &str, is_request: bool) -> bool {
        let plain = method.trim_start_matches('_').to_lowercase();
        let is_in = |families: &[&str]| families.iter().any(|family| plain.starts_with(family));
        if is_in(&HOST_POWERS) {
            return false;
        }
        if is_request {
            return REQUESTS.contains(&method)
                || self.row.requests.iter().any(|listed| listed == method);
        }
        let is_extension = method.starts_with('_') && !plain.starts_with("elicitation/");
        NOTIFICATIONS.contains(&method) || is_extension || !is_in(&ACP_FAMILIES)
    }

    /// Cleans the answer to one of the editor's requests.
    pub fn clean(&self, method: &str, answer: &mut Answer) {
        // That answer is the gate's own, and reaches an editor only through
        // `handshake::for_editor`.
        if method == "initialize" {
            return;
        }
        let (Ok(value) | Err(value)) = answer;
        // Agents repeat their sign-in methods in errors, where some editors take them from.
        handshake::strip_commands(value);
        if let Some(Value::Object(meta)) = value.get_mut("_meta") {
            meta.shift_remove(OWN_META);
        }
        // A list names other folders by design, and opening one of them is checked in its turn.
        if method != "session/list" && !links::confine(value, &self.folders) {
            *answer = Err(error(
                code::INTERNAL,
                "the agent's answer does not have the shape that ACP gives it",
            ));
        }
    }
}

/// Returns whether an elicitation has no address or a web one. That is rewritten as it was parsed,
/// since the editor's parser might read the original otherwise.
fn normalise_web_url(params: &mut Value) -> bool {
    let given = match params.get_mut("url") {
        None | Some(Value::Null) => return true,
        Some(Value::String(given)) => given,
        Some(_) => return false,
    };
    match url::Url::parse(given) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => {
            *given = url.into();
            true
        }
        _ => false,
    }
}
