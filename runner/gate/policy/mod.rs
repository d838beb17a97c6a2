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
const NOTIFICATIONS: [&str; 3] = ["session/update", "elicitation/complete", "$/cancel_request"];
const ACP_FAMILIES: [&str; 3] = ["session/", "elicitation/", "$/"];

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Pass,
    /// The gate answers, if it is a request, and the editor hears nothing.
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
        let plain = method.trim_start_matches('_').to_lowercase();
        let is_in = |families: &[&str]| families.iter().any(|family| plain.starts_with(family));
        let is_known = match call.id {
            _ if is_in(&HOST_POWERS) => false,
            Some(_) => {
                matches!(method, "session/request_permission" | "elicitation/create")
                    || self.row.requests.iter().any(|listed| listed == method)
            }
            None => {
                NOTIFICATIONS.contains(&method)
                    || method.starts_with('_') && !plain.starts_with("elicitation/")
                    || !is_in(&ACP_FAMILIES)
            }
        };
        if !is_known {
            return Verdict::Answer(Err(error(code::NO_METHOD, "Method not found")));
        }
        if !links::confine(&mut call.params, &self.folders) {
            return Verdict::Answer(Err(error(
                code::INVALID_PARAMS,
                "the message does not have the shape that ACP gives it",
            )));
        }
        if method == "elicitation/create" && !has_only_web_url(&mut call.params) {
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

/// Passes the address as it was parsed, since the editor's parser might read the original
/// otherwise.
fn has_only_web_url(params: &mut Value) -> bool {
    let Some(given) = params.get_mut("url").filter(|url| !url.is_null()) else {
        return true;
    };
    let parsed = given.as_str().and_then(|url| url::Url::parse(url).ok());
    let web = parsed.filter(|url| matches!(url.scheme(), "http" | "https"));
    web.map(|url| *given = url.as_str().into()).is_some()
}
