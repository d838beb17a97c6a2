//! The form of every question of the runner's own, and how one is put to a front.
//!
//! It is an ordinary permission request, so every editor shows it.

use serde_json::{Value, json};

use crate::base::secret;
use crate::gate::{Channel, OWN_META};

/// The id of the option that agrees for now.
pub const YES: &str = "yes";
/// The id of the option that refuses.
pub const NO: &str = "no";
/// The subject of a question whether changes may be written into the person's folder.
pub const ABOUT_APPLY: &str = "apply";

/// The id of each option that is remembered for the folder begins with this.
pub const ALWAYS: &str = "always";

/// A yes or a no for the person, shown as a tool call.
pub struct OwnQuestion {
    /// Its subject, in one word. Fronts get it in `_meta`.
    pub about: &'static str,
    pub title: String,
    /// The ACP tool kind under which it is shown.
    pub kind: &'static str,
    /// The tool call's content: diffs, or blocks from [`text_block`].
    pub content: Vec<Value>,
    /// The id and the words of each way to agree.
    pub yes: Vec<(&'static str, &'static str)>,
    /// The words of the option that refuses.
    pub no: &'static str,
}

/// Returns text as an item of a tool call's content.
pub fn text_block(text: &str) -> Value {
    json!({ "type": "content", "content": { "type": "text", "text": text } })
}

/// Returns an id for a tool call of the runner's own. It is random, since an agent that could guess
/// it could rewrite what the person is shown.
pub fn new_tool_call_id() -> String {
    format!("acp-runner-{}", secret::random_hex::<16>())
}

fn option(id: &str, name: &str) -> Value {
    let kind = match id {
        NO => "reject_once",
        _ if id.starts_with(ALWAYS) => "allow_always",
        _ => "allow_once",
    };
    json!({ "optionId": id, "name": name, "kind": kind })
}

impl OwnQuestion {
    /// Lists the sentences of its content.
    pub fn details(&self) -> impl Iterator<Item = &str> {
        self.content
            .iter()
            .filter_map(|item| item["content"]["text"].as_str())
    }

    /// Asks it in `session`. Returns the id of the chosen option, or `None` if the question was
    /// withdrawn.
    pub async fn ask(self, channel: &Channel, session: &str) -> Option<String> {
        let title = self.title_in(channel);
        let id = new_tool_call_id();
        let meta = json!({ OWN_META: { "question": self.about } });
        let begun = json!({
            "sessionUpdate": "tool_call",
            "toolCallId": id,
            "title": title,
            "kind": self.kind,
            "_meta": meta,
        });
        channel.update(session, &begun);

        let params = json!({
            "sessionId": session,
            "toolCall": {
                "toolCallId": id,
                "title": title,
                "kind": self.kind,
                "content": self.content,
            },
            "options": self.options_in(channel),
            "_meta": meta,
        });
        let answer = channel.ask(session, params).await.unwrap_or_default();

        let ended = json!({
            "sessionUpdate": "tool_call_update",
            "toolCallId": id,
            "status": "completed",
            "_meta": meta,
        });
        channel.update(session, &ended);

        let outcome = &answer["outcome"];
        if outcome["outcome"] != "selected" {
            return None;
        }
        Some(outcome["optionId"].as_str().unwrap_or_default().to_owned())
    }

    /// Returns the title in a form that the channel's editor shows whole.
    fn title_in(&self, channel: &Channel) -> String {
        // CodeCompanion cuts a title at its first colon.
        if channel.editor_name().starts_with("CodeCompanion") {
            self.title.replace(": ", " · ").replace(':', "∶")
        } else {
            self.title.clone()
        }
    }

    /// Returns the options in the order that suits the channel's front.
    fn options_in(&self, channel: &Channel) -> Vec<Value> {
        let mut options: Vec<_> = self.yes.iter().map(|(id, name)| option(id, name)).collect();
        let no = option(NO, self.no);
        // An editor draws the first option where the person has just allowed the agent's last step.
        if self.about == ABOUT_APPLY && !channel.is_own_front() {
            options.insert(0, no);
        } else {
            options.push(no);
        }
        options
    }
}
