use ahp::reducers::apply_action_to_chat;
use ahp_types::actions::StateAction;
use ahp_types::state::ChatState;
use fastrand::Rng;
use serde_json::{Value, json};

use super::chat::Chat;
use super::translate::{Replay, Translator};
use crate::config::record::CutTurns;
use crate::session::acp::StopReason;
use crate::session::{Event, Stop, ToolCall, ToolCalls};

/// One turn, applied to our chat and to one that the protocol's own reducer keeps.
struct Mirrored {
    translator: Translator,
    calls: ToolCalls,
    ours: Chat,
    theirs: ChatState,
}

impl Mirrored {
    fn new() -> Self {
        let mut turn = Self {
            translator: Translator::new("turn".into()),
            calls: ToolCalls::default(),
            ours: Chat::blank(),
            theirs: Chat::blank().into_state(),
        };
        let message = json!({ "text": "go", "origin": { "kind": "user" } });
        turn.dispatch(json!({
            "type": "chat/turnStarted",
            "startedAt": "2026-01-01T00:00:00Z",
            "message": message,
        }));
        turn
    }

    fn apply(&mut self, actions: impl IntoIterator<Item = StateAction>) {
        for action in actions {
            assert!(!matches!(action, StateAction::Unknown(_)), "{action:?}");
            self.ours.apply(&action);
            apply_action_to_chat(&mut self.theirs, &action);
            assert_eq!(json!(*self.ours), json!(self.theirs), "after {action:?}");
        }
    }

    fn dispatch(&mut self, mut action: Value) {
        action["turnId"] = "turn".into();
        self.apply([serde_json::from_value(action).unwrap()]);
    }

    fn on_event(&mut self, update: &Value) {
        let event = Event::of_update(update, 0, &mut self.calls).unwrap();
        let actions = self.translator.on_event(event, &[]);
        self.apply(actions);
    }

    /// Returns the finished turn.
    fn end(mut self, reason: StopReason) -> Value {
        let stop = Stop {
            reason: Some(reason),
            ..Stop::default()
        };
        self.apply(self.translator.end(&stop, CutTurns::Error, 0));
        json!(self.ours.turns[0])
    }
}

fn chunk(kind: &str, text: &str, message: Option<&str>) -> Value {
    let content = json!({ "type": "text", "text": text });
    json!({ "sessionUpdate": format!("{kind}_chunk"), "content": content, "messageId": message })
}

fn report(id: &str, status: &str) -> Value {
    json!({
        "sessionUpdate": "tool_call_update",
        "toolCallId": id,
        "title": "ls",
        "status": status,
    })
}

/// Returns the value at `pointer` in each item of a list.
fn column(list: &Value, pointer: &str) -> Value {
    list.as_array()
        .unwrap()
        .iter()
        .map(|item| item.pointer(pointer).cloned())
        .collect()
}

#[test]
fn text_joins_until_something_comes_between_and_a_cut_turn_is_an_error() {
    let mut mirrored = Mirrored::new();
    for update in [
        chunk("agent_thought", "hm", None),
        chunk("agent_message", "a", None),
        chunk("agent_message", "b", None),
        report("call", "in_progress"),
        chunk("agent_message", "c", None),
        report("call", "completed"),
    ] {
        mirrored.on_event(&update);
    }
    let turn = mirrored.end(StopReason::MaxTokens);
    let parts = &turn["responseParts"];
    assert_eq!(
        column(parts, "/kind"),
        json!(["reasoning", "markdown", "toolCall", "markdown", "error"])
    );
    assert_eq!(
        column(parts, "/content"),
        json!(["hm", "ab", null, "c", null])
    );
    assert_eq!(
        (&parts[2]["toolCall"]["success"], &turn["state"]),
        (&json!(true), &json!("error"))
    );
}

#[test]
fn the_indexed_chat_always_equals_the_protocols_own() {
    for seed in 0..100 {
        let mut random = Rng::with_seed(seed);
        let mut mirrored = Mirrored::new();
        let mut asking: Vec<String> = Vec::new();
        for step in 0..25 {
            let id = format!("call-{}", random.u8(..4));
            match random.u8(..8) {
                0 => mirrored.on_event(&chunk("agent_message", "a", random.choice(["m", "n"]))),
                1 => {
                    let call = ToolCall {
                        id,
                        ..ToolCall::default()
                    };
                    let (row, actions) = mirrored.translator.ask_permission(&call, &[], false, &[]);
                    asking.push(row);
                    mirrored.apply(actions);
                }
                2 if let Some(row) = asking.pop() => {
                    let approved = random.bool();
                    mirrored.dispatch(json!({
                        "type": "chat/toolCallConfirmed",
                        "toolCallId": row,
                        "approved": approved,
                    }));
                    let actions = mirrored.translator.confirmed(&row, approved);
                    mirrored.apply(actions);
                }
                3 => {
                    let form = json!({ "mode": "form", "message": "Which?" });
                    let action = mirrored.translator.ask_input(&step.to_string(), &form);
                    mirrored.apply([action]);
                }
                4 => {
                    let request = random.usize(..=step).to_string();
                    mirrored.dispatch(json!({
                        "type": "chat/inputCompleted",
                        "requestId": request,
                        "response": "cancel",
                    }));
                }
                _ => {
                    let status = random.choice(["pending", "in_progress", "completed", "failed"]);
                    mirrored.on_event(&report(&id, status.unwrap()));
                }
            }
        }
        assert_eq!(mirrored.end(StopReason::EndTurn)["state"], "complete");
    }
}

#[test]
fn a_replay_gives_turns_the_ids_that_their_clients_gave_them() {
    let mut replay = Replay::new([("m2".into(), "mine".into())].into(), "old".into());
    for update in [
        chunk("user_message", "one", Some("u1")),
        chunk("agent_message", "first", Some("m1")),
        chunk("user_message", "two", Some("u2")),
        chunk("agent_message", "second", Some("m2")),
        chunk("user_message", "unanswered", Some("u3")),
    ] {
        replay.on_event(Event::of_update(&update, 0, &mut ToolCalls::default()).unwrap());
    }
    let turns = json!(replay.finish().0);
    assert_eq!(column(&turns, "/id"), json!(["old-0", "mine", "old-2"]));
    assert_eq!(
        column(&turns, "/message/text"),
        json!(["one", "two", "unanswered"])
    );
}
