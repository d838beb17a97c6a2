//! What an agent does in a turn, as far as its messages say.

use std::collections::HashMap;

use serde_json::Value;

use super::jsonrpc::Answer;
use crate::base::secret;
use crate::workspace::history::{Activity, Cost, Tokens};

/// A turn lists this many commands and as many denials, each cut to this many characters.
const MAX_LISTED: usize = 1000;
const MAX_TEXT: usize = 2000;
/// The log has this many characters of an answer.
const MAX_ANSWER: usize = 20_000;

/// One machine's sessions, by the ids that the editor knows.
#[derive(Default)]
pub struct Activities {
    turns: HashMap<String, Watched>,
    /// An agent reports what a session has cost so far, and this is the figure after its last turn.
    spent: HashMap<String, f64>,
}

#[derive(Default)]
struct Watched {
    activity: Activity,
    /// The place of each tool call among the commands, and whether only its title is known.
    places: HashMap<String, (usize, bool)>,
    /// Whether a tool has been called since the agent's last words.
    has_acted: bool,
}

/// What has to be remembered of a permission request until its answer.
pub struct Asked {
    session: String,
    title: String,
    allowing: Vec<Value>,
}

/// Masks the secrets in a text that is to be stored, and cuts it.
pub fn for_log(text: &str, limit: usize) -> String {
    let mut text = secret::mask(text);
    if let Some((cut, _)) = text.char_indices().nth(limit) {
        text.replace_range(cut.., "…");
    }
    text
}

impl Asked {
    pub fn of(session: &str, request: &Value) -> Self {
        let options = request["options"].as_array().into_iter().flatten();
        let allows = |option: &&Value| {
            option["kind"]
                .as_str()
                .is_some_and(|it| it.starts_with("allow"))
        };
        Self {
            session: session.to_owned(),
            title: for_log(
                request["toolCall"]["title"].as_str().unwrap_or("a tool"),
                MAX_TEXT,
            ),
            allowing: options
                .filter(allows)
                .map(|option| option["optionId"].clone())
                .collect(),
        }
    }
}

impl Activities {
    pub fn begin(&mut self, session: &str) {
        self.turns.insert(session.to_owned(), Watched::default());
    }

    /// A subagent has a session of its own, which belongs to the turn if there is only one.
    fn of(&mut self, session: &str) -> Option<&mut Watched> {
        if self.turns.len() == 1 {
            self.turns.values_mut().next()
        } else {
            self.turns.get_mut(session)
        }
    }

    /// Takes a `session/update`, or the tool call of a permission request.
    pub fn hear(&mut self, session: &str, update: &Value) {
        if let Some(id) = update["toolCallId"].as_str() {
            self.of(session)
                .into_iter()
                .for_each(|watched| watched.note_call(id, update));
        } else if let Some(amount) = update["cost"]["amount"].as_f64()
            && let Some(watched) = self.turns.get_mut(session)
        {
            let currency = for_log(update["cost"]["currency"].as_str().unwrap_or_default(), 8);
            watched.activity.cost = Some(Cost { amount, currency });
        }
    }

    /// Takes a chunk of the agent's message.
    pub fn hear_words(&mut self, session: &str, words: &str) {
        let Some(watched) = self.turns.get_mut(session) else {
            return;
        };
        let answer = &mut watched.activity.answer;
        if watched.has_acted && !words.trim().is_empty() {
            watched.has_acted = false;
            answer.clear();
        }
        if answer.len() <= MAX_ANSWER * char::MAX.len_utf8() {
            answer.push_str(words);
        }
    }

    pub fn answered(&mut self, asked: Asked, result: Option<&Value>) {
        let is_allowed =
            result.is_some_and(|it| asked.allowing.contains(&it["outcome"]["optionId"]));
        if let Some(watched) = self.of(&asked.session).filter(|_| !is_allowed) {
            let denied = &mut watched.activity.permissions_denied;
            denied.extend((denied.len() < MAX_LISTED).then_some(asked.title));
        }
    }

    /// `response` is the agent's result or error for the prompt, unless it ended first.
    pub fn end(&mut self, session: &str, response: Option<&Answer>) -> Activity {
        let mut activity = self.turns.remove(session).unwrap_or_default().activity;
        activity.answer = for_log(activity.answer.trim(), MAX_ANSWER);
        let result = response.and_then(|response| response.as_ref().ok());
        activity.error = match response {
            Some(Ok(_)) => None,
            Some(Err(error)) => Some(for_log(&describe_error(error), MAX_TEXT)),
            None => Some("the agent ended before it had answered".into()),
        };
        if let Some(cost) = &mut activity.cost {
            let before = self.spent.insert(session.to_owned(), cost.amount);
            cost.amount -= before
                .filter(|before| *before <= cost.amount)
                .unwrap_or_default();
        }
        activity.tokens = result.and_then(|result| {
            let [input, output, total] = ["inputTokens", "outputTokens", "totalTokens"]
                .map(|name| result["usage"][name].as_u64());
            Some(Tokens {
                input,
                output,
                total: total.or_else(|| input?.checked_add(output?))?,
            })
        });
        activity
    }
}

/// Agents often put the cause into an error's data, and leave its message general.
fn describe_error(error: &Value) -> String {
    let message = error["message"].as_str().unwrap_or("an error");
    match &error["data"] {
        Value::Null => message.to_owned(),
        Value::String(details) => format!("{message}: {details}"),
        data => format!("{message}: {data}"),
    }
}

impl Watched {
    fn note_call(&mut self, id: &str, call: &Value) {
        self.has_acted |= call["sessionUpdate"] == "tool_call";
        self.note_command(id, call);
        let reported = [
            "/rawOutput/exit_code",
            "/rawOutput/exitCode",
            "/_meta/terminal_exit/exit_code",
        ];
        let code = reported
            .iter()
            .find_map(|pointer| call.pointer(pointer)?.as_i64());
        if let Some((place, _)) = self.places.get(id)
            && code.map_or(call["status"] == "failed", |code| code != 0)
        {
            let known = self
                .activity
                .failed_commands
                .entry(place.to_string())
                .or_default();
            *known = code.or(*known);
        }
    }

    /// A call is often announced first, and its command follows in an update.
    fn note_command(&mut self, id: &str, call: &Value) {
        let commands = &mut self.activity.commands;
        let known = self.places.get(id).copied();
        let is_other = known.is_none()
            && call["kind"]
                .as_str()
                .is_some_and(|it| !matches!(it, "execute" | "other"));
        let command = match &call["rawInput"]["command"] {
            _ if is_other => return,
            Value::String(line) => Some(line.clone()),
            Value::Array(words) => Some(
                words
                    .iter()
                    .filter_map(Value::as_str)
                    .collect::<Vec<_>>()
                    .join(" "),
            ),
            _ => None,
        };
        let wants_title = known.map_or(call["kind"] == "execute", |(_, is_title)| is_title);
        let title = call["title"].as_str().filter(|_| wants_title);
        let Some(text) = command.as_deref().or(title).map(|it| for_log(it, MAX_TEXT)) else {
            return;
        };
        let place = known.map_or(commands.len(), |(place, _)| place);
        if place < MAX_LISTED && id.len() <= MAX_TEXT {
            commands.resize(commands.len().max(place + 1), String::new());
            commands[place] = text;
            self.places
                .insert(id.to_owned(), (place, command.is_none()));
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_answer_is_what_follows_the_last_tool_call_and_an_error_keeps_its_cause() {
        let mut all = Activities::default();
        all.begin("s");
        all.hear_words("s", "I will look.");
        all.hear(
            "s",
            &json!({ "sessionUpdate": "tool_call", "toolCallId": "a" }),
        );
        for words in ["\n", "It is ", "mended."] {
            all.hear_words("s", words);
        }
        let error = json!({ "message": "Internal error", "data": "401" });
        let activity = all.end("s", Some(&Err(error)));
        assert_eq!(activity.answer, "It is mended.");
        assert_eq!(activity.error.unwrap(), "Internal error: 401");
    }

    #[test]
    fn a_command_is_listed_once_by_its_best_name_and_a_cost_is_the_turns_own() {
        let mut all = Activities::default();
        for (so_far, own) in [(0.25, 0.25), (1.0, 0.75)] {
            all.begin("s");
            for update in [
                json!({ "toolCallId": "a", "kind": "execute", "title": "Terminal" }),
                json!({ "toolCallId": "b", "kind": "read", "title": "Read x" }),
                json!({ "toolCallId": "a", "rawInput": { "command": ["ls", "-l"] } }),
                json!({ "toolCallId": "a", "title": "Listed" }),
                json!({ "toolCallId": "c", "kind": "execute", "title": "make" }),
                json!({ "toolCallId": "c", "rawOutput": { "exit_code": 2 } }),
                json!({ "cost": { "amount": so_far, "currency": "USD" } }),
            ] {
                all.hear("s", &update);
            }
            let result = json!({ "usage": { "inputTokens": 3, "outputTokens": 4 } });
            let activity = all.end("s", Some(&Ok(result)));
            assert_eq!(activity.commands, ["ls -l", "make"]);
            assert_eq!(json!(activity.failed_commands), json!({ "1": 2 }));
            assert_eq!(
                activity.spending(),
                ["7 tokens".to_owned(), format!("{own:.4} USD")]
            );
        }
    }
}
