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
const MAX_CURRENCY: usize = 8;
/// The places in a tool call at which agents report a command's exit code.
const EXIT_CODE_POINTERS: [&str; 3] = [
    "/rawOutput/exit_code",
    "/rawOutput/exitCode",
    "/_meta/terminal_exit/exit_code",
];

/// What one machine's agent does in each of its sessions, by the ids that the editor knows.
#[derive(Default)]
pub struct Activities {
    turns: HashMap<String, OpenTurn>,
    /// What each session had cost after its last turn. An agent reports only the sum so far.
    spent: HashMap<String, f64>,
}

/// What is known so far of a turn that is running.
#[derive(Default)]
struct OpenTurn {
    activity: Activity,
    /// The tool calls that are listed as commands, by their ids.
    listed: HashMap<String, ListedCommand>,
    /// Whether a tool has been called since the agent's last words.
    has_acted: bool,
}

#[derive(Clone, Copy)]
struct ListedCommand {
    /// Its place among the activity's commands.
    index: usize,
    /// Whether only the tool call's title is known, and not its command line.
    is_title: bool,
}

/// What has to be remembered of a permission request until its answer.
pub struct PermissionRequest {
    session: String,
    title: String,
    /// The ids of the options that allow the call.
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

impl PermissionRequest {
    pub fn of(session: &str, request: &Value) -> Self {
        let options = request["options"].as_array().into_iter().flatten();
        let allows = |option: &&Value| {
            option["kind"]
                .as_str()
                .is_some_and(|kind| kind.starts_with("allow"))
        };
        let title = request["toolCall"]["title"].as_str().unwrap_or("a tool");
        Self {
            session: session.to_owned(),
            title: for_log(title, MAX_TEXT),
            allowing: options
                .filter(allows)
                .map(|option| option["optionId"].clone())
                .collect(),
        }
    }
}

impl Activities {
    /// Starts recording a turn.
    pub fn begin(&mut self, session: &str) {
        self.turns.insert(session.to_owned(), OpenTurn::default());
    }

    /// Returns a session's turn. A subagent has a session of its own, which belongs to the turn if
    /// there is only one.
    fn turn_of(&mut self, session: &str) -> Option<&mut OpenTurn> {
        if self.turns.len() == 1 {
            self.turns.values_mut().next()
        } else {
            self.turns.get_mut(session)
        }
    }

    /// Takes a `session/update`, or the tool call of a permission request.
    pub fn on_update(&mut self, session: &str, update: &Value) {
        if let Some(id) = update["toolCallId"].as_str() {
            if let Some(turn) = self.turn_of(session) {
                turn.note_call(id, update);
            }
        } else if let Some(amount) = update["cost"]["amount"].as_f64()
            && let Some(turn) = self.turns.get_mut(session)
        {
            let currency = update["cost"]["currency"].as_str().unwrap_or_default();
            let currency = for_log(currency, MAX_CURRENCY);
            turn.activity.cost = Some(Cost { amount, currency });
        }
    }

    /// Takes a chunk of the agent's message. Only what follows the last tool call is kept.
    pub fn on_message_chunk(&mut self, session: &str, words: &str) {
        let Some(turn) = self.turns.get_mut(session) else {
            return;
        };
        let answer = &mut turn.activity.answer;
        if turn.has_acted && !words.trim().is_empty() {
            turn.has_acted = false;
            answer.clear();
        }
        if answer.len() <= MAX_ANSWER * char::MAX.len_utf8() {
            answer.push_str(words);
        }
    }

    /// Lists a permission request as denied, unless `result` picks an option that allows it.
    pub fn on_permission_answer(&mut self, request: PermissionRequest, result: Option<&Value>) {
        let chosen = result.map(|result| &result["outcome"]["optionId"]);
        if chosen.is_some_and(|option| request.allowing.contains(option)) {
            return;
        }
        if let Some(turn) = self.turn_of(&request.session)
            && turn.activity.permissions_denied.len() < MAX_LISTED
        {
            turn.activity.permissions_denied.push(request.title);
        }
    }

    /// Ends a turn, and returns what the agent did in it. `response` is the agent's result or error
    /// for the prompt, unless it ended first.
    pub fn end(&mut self, session: &str, response: Option<&Answer>) -> Activity {
        let mut activity = self.turns.remove(session).unwrap_or_default().activity;
        activity.answer = for_log(activity.answer.trim(), MAX_ANSWER);
        match response {
            Some(Ok(result)) => activity.tokens = tokens_of(&result["usage"]),
            Some(Err(error)) => activity.error = Some(for_log(&describe_error(error), MAX_TEXT)),
            None => activity.error = Some("the agent ended before it had answered".into()),
        }
        if let Some(cost) = &mut activity.cost
            && let Some(before) = self.spent.insert(session.to_owned(), cost.amount)
            && before <= cost.amount
        {
            cost.amount -= before;
        }
        activity
    }
}

/// Returns the token counts in a prompt's `usage`, if it has a total or both of its parts.
fn tokens_of(usage: &Value) -> Option<Tokens> {
    let input = usage["inputTokens"].as_u64();
    let output = usage["outputTokens"].as_u64();
    let total = match usage["totalTokens"].as_u64() {
        Some(total) => total,
        None => input?.checked_add(output?)?,
    };
    Some(Tokens {
        input,
        output,
        total,
    })
}

/// Returns an error's message with all of its data. Agents often put the cause there.
fn describe_error(error: &Value) -> String {
    let message = error["message"].as_str().unwrap_or("an error");
    match &error["data"] {
        Value::Null => message.to_owned(),
        Value::String(details) => format!("{message}: {details}"),
        data => format!("{message}: {data}"),
    }
}

impl OpenTurn {
    fn note_call(&mut self, id: &str, call: &Value) {
        self.has_acted |= call["sessionUpdate"] == "tool_call";
        self.note_command(id, call);
        self.note_failure(id, call);
    }

    /// Lists a tool call as a command, or improves its entry. A call is often announced first, and
    /// its command line follows in an update.
    fn note_command(&mut self, id: &str, call: &Value) {
        let listed = self.listed.get(id).copied();
        let kind = call["kind"].as_str();
        if listed.is_none() && !matches!(kind, None | Some("execute" | "other")) {
            return;
        }

        let command = command_line(&call["rawInput"]["command"]);
        let takes_title = match listed {
            Some(listed) => listed.is_title,
            None => kind == Some("execute"),
        };
        let text = match (&command, call["title"].as_str()) {
            (Some(command), _) => for_log(command, MAX_TEXT),
            (None, Some(title)) if takes_title => for_log(title, MAX_TEXT),
            _ => return,
        };

        let commands = &mut self.activity.commands;
        let index = listed.map_or(commands.len(), |listed| listed.index);
        if index >= MAX_LISTED || id.len() > MAX_TEXT {
            return;
        }
        match commands.get_mut(index) {
            Some(earlier) => *earlier = text,
            None => commands.push(text),
        }
        let is_title = command.is_none();
        self.listed
            .insert(id.to_owned(), ListedCommand { index, is_title });
    }

    /// Marks a listed command as failed, if its exit code or else its status says so.
    fn note_failure(&mut self, id: &str, call: &Value) {
        let exit_code = EXIT_CODE_POINTERS
            .iter()
            .find_map(|pointer| call.pointer(pointer)?.as_i64());
        let has_failed = match exit_code {
            Some(exit_code) => exit_code != 0,
            None => call["status"] == "failed",
        };
        if has_failed && let Some(listed) = self.listed.get(id) {
            let failed = &mut self.activity.failed_commands;
            let known_code = failed.entry(listed.index.to_string()).or_default();
            if exit_code.is_some() {
                *known_code = exit_code;
            }
        }
    }
}

/// Returns a command as one line, whether it is given as that or as a list of words.
fn command_line(command: &Value) -> Option<String> {
    match command {
        Value::String(line) => Some(line.clone()),
        Value::Array(words) => {
            let words: Vec<_> = words.iter().filter_map(Value::as_str).collect();
            Some(words.join(" "))
        }
        _ => None,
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
        all.on_message_chunk("s", "I will look.");
        all.on_update(
            "s",
            &json!({ "sessionUpdate": "tool_call", "toolCallId": "a" }),
        );
        for words in ["\n", "It is ", "mended."] {
            all.on_message_chunk("s", words);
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
                all.on_update("s", &update);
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
