//! The runner's own questions. They are ordinary permission requests, so every editor shows them.

use serde_json::{Value, json};

use crate::base::secret;
use crate::gate::{Channel, OWN_META};

/// The id of each option that is remembered for the folder begins with this.
pub const ALWAYS: &str = "always";

/// A yes or a no for the person, shown as a tool call.
pub struct OwnQuestion {
    pub about: &'static str,
    pub title: String,
    pub kind: &'static str,
    pub content: Vec<Value>,
    /// The id and the words of each way to agree.
    pub yes: Vec<(&'static str, &'static str)>,
    pub no: &'static str,
}

pub fn words(text: &str) -> Value {
    json!({ "type": "content", "content": { "type": "text", "text": text } })
}

fn option(id: &str, name: &str) -> Value {
    let kind = match id {
        "no" => "reject_once",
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

    /// The id of the option that was chosen. There is none if the question was withdrawn.
    pub async fn ask(self, channel: &Channel, session: &str) -> Option<String> {
        let Self {
            about,
            title,
            kind,
            content,
            yes,
            no,
        } = self;
        // CodeCompanion cuts a title at its first colon.
        let is_cut = channel.editor_name().starts_with("CodeCompanion");
        let title = if is_cut {
            title.replace(": ", " · ").replace(':', "∶")
        } else {
            title
        };
        // An agent that could guess the id could rewrite what the person is shown.
        let call = format!("acp-runner-{}", secret::random_hex::<16>());
        let meta = json!({ OWN_META: { "question": about } });
        let begun = json!({
            "sessionUpdate": "tool_call",
            "toolCallId": call,
            "title": title,
            "kind": kind,
            "_meta": meta,
        });
        channel.update(session, &begun);
        let mut options: Vec<_> = yes.into_iter().map(|(id, name)| option(id, name)).collect();
        // An editor draws this where the person has just allowed the agent's last step.
        let is_no_first = about == "apply" && !channel.is_own_front();
        options.insert(
            if is_no_first { 0 } else { options.len() },
            option("no", no),
        );
        let params = json!({
            "sessionId": session,
            "toolCall": { "toolCallId": call, "title": title, "kind": kind, "content": content },
            "options": options,
            "_meta": meta,
        });
        let outcome = &channel.ask(session, params).await.unwrap_or_default()["outcome"];
        let ended = json!({
            "sessionUpdate": "tool_call_update",
            "toolCallId": call,
            "status": "completed",
            "_meta": meta,
        });
        channel.update(session, &ended);
        (outcome["outcome"] == "selected")
            .then(|| outcome["optionId"].as_str().unwrap_or_default().to_owned())
    }
}
