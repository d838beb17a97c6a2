//! The agent's questions, from the request to its one answer.
//!
//! The chat says which are still open. One that it no longer shows is dropped, which cancels it.

use ahp_types::actions::ChatToolCallConfirmedAction;
use ahp_types::state::{
    ChatState, InputRequestResponsePart, ResponsePart, ToolCallConfirmationReason, ToolCallState,
};
use serde_json::{Value, json};

use super::session::Live;
use super::translate::elicitation;
use crate::base::secret;
use crate::session::Question;

pub struct Asked {
    /// Of its row, or of its input request.
    id: String,
    question: Question,
    /// Whether the person sees the asker's own options.
    has_buttons: bool,
}

fn parts(chat: &ChatState) -> impl Iterator<Item = &ResponsePart> {
    chat.active_turn.iter().flat_map(|turn| turn.response_parts.iter().rev())
}

/// A tool call of the running turn, once it is past being announced.
pub fn row<'a>(chat: &'a ChatState, id: &str) -> Option<&'a ToolCallState> {
    parts(chat).find_map(|part| {
        let ResponsePart::ToolCall(part) = part else { return None };
        let own = match &part.tool_call {
            ToolCallState::PendingConfirmation(call) => &call.tool_call_id,
            ToolCallState::Running(call) => &call.tool_call_id,
            ToolCallState::PendingResultConfirmation(call) => &call.tool_call_id,
            ToolCallState::Completed(call) => &call.tool_call_id,
            ToolCallState::Cancelled(call) => &call.tool_call_id,
            _ => return None,
        };
        (own == id).then_some(&part.tool_call)
    })
}

pub fn input<'a>(chat: &'a ChatState, id: &str) -> Option<&'a InputRequestResponsePart> {
    parts(chat).find_map(|part| match part {
        ResponsePart::InputRequest(input) if input.request.id == id => Some(input),
        _ => None,
    })
}

impl Live<'_> {
    /// Outside a turn there is nowhere to ask, and the question is cancelled.
    pub fn ask(&mut self, question: Question) {
        let (call, is_ours) = (&question.params["toolCall"], question.runners_own().is_some());
        // A plain yes must never become "always".
        let has_buttons = is_ours || call["kind"] == "switch_mode" || question.once(true).is_none();
        let id = match question.method.as_str() {
            Question::PERMISSION => {
                let buttons = if has_buttons { question.options() } else { &[] };
                self.translate(|turn, tools| turn.ask_permission(call, buttons, is_ours, tools))
            }
            Question::ELICITATION => self.translate(|turn, _| {
                let id = format!("input-{}", secret::random_hex::<8>());
                let requested = turn.ask_input(&id, &question.params);
                (id, vec![requested])
            }),
            _ => None,
        };
        self.session.asked.extend(id.map(|id| Asked { id, question, has_buttons }));
    }

    pub fn hear_notice(&mut self, method: &str, params: &Value) {
        let is_meant = |question: &Question| match method {
            "$/cancel_request" => question.id == params["requestId"],
            "elicitation/complete" => {
                question.params.get("elicitationId") == Some(&params["elicitationId"])
            }
            _ => false,
        };
        let Some(asked) = self.session.asked.iter().find(|it| is_meant(&it.question)) else {
            return;
        };
        let id = asked.id.clone();
        if asked.question.method == Question::PERMISSION {
            self.translate(|turn, _| ((), turn.withdraw(&id)));
        } else {
            let response = if method == "elicitation/complete" { "accept" } else { "cancel" };
            self.emit(
                &json!({ "type": "chat/inputCompleted", "requestId": id, "response": response }),
            );
        }
    }

    /// The option that a client's confirmation picks, or why it cannot be taken.
    pub fn option_for(
        &self,
        answer: &ChatToolCallConfirmedAction,
    ) -> Result<Option<Value>, String> {
        let Asked { question, has_buttons, .. } = (self.session.asked.iter())
            .find(|it| it.id == answer.tool_call_id && it.question.method == Question::PERMISSION)
            .ok_or("that tool call is not waiting to be confirmed")?;
        if answer.edited_tool_input.is_some() {
            return Err("an agent cannot be given an edited input".into());
        }
        let is_by_hand = answer.confirmed == Some(ToolCallConfirmationReason::UserAction);
        if question.runners_own().is_some() && answer.approved && !is_by_hand {
            return Err("only a person can say yes to a question of the runner's own".into());
        }
        let Some(id) = answer.selected_option_id.as_deref().filter(|_| *has_buttons) else {
            return match question.once(answer.approved) {
                None if answer.approved => Err("choose one of the options".into()),
                option => Ok(option),
            };
        };
        let fits = |option: &Value| {
            let allows = option["kind"].as_str().is_some_and(|kind| kind.starts_with("allow"));
            option["optionId"] == id && allows == answer.approved
        };
        let is_offered = question.options().iter().any(fits);
        is_offered.then(|| Some(id.into())).ok_or_else(|| format!("`{id}` is not such an option"))
    }

    /// Follows a confirmation that [`Self::option_for`] took.
    pub fn confirm(&mut self, answer: &ChatToolCallConfirmedAction) {
        let (id, option) = (&answer.tool_call_id, self.option_for(answer).unwrap_or_default());
        if let Some(asked) = self.session.asked.extract_if(.., |asked| asked.id == *id).next() {
            asked.question.select(option);
        }
        self.translate(|turn, _| ((), turn.confirmed(id, answer.approved)));
    }

    pub fn settle_questions(&mut self) {
        let chat = &self.session.chat;
        let is_open = |asked: &Asked| {
            matches!(row(chat, &asked.id), Some(ToolCallState::PendingConfirmation(_)))
                || input(chat, &asked.id).is_some_and(|input| input.response.is_none())
        };
        for Asked { id, question, .. } in self.session.asked.extract_if(.., |it| !is_open(it)) {
            if let Some(InputRequestResponsePart { request, response: Some(kind) }) =
                input(chat, &id)
            {
                let answers = request.answers.clone().unwrap_or_default();
                let result = elicitation::answer(&question.params, *kind, &answers);
                question.answer(result);
            }
        }
    }

    /// Lists on the session all that its chat is waiting for.
    pub fn settle_input_needed(&mut self) {
        let session = &*self.session;
        let (chat, mut needed) = (&session.chat, Vec::new());
        let turn_id = chat.active_turn.as_ref().map(|turn| &turn.id);
        let asked = session.asked.iter().map(|asked| (&asked.id, None));
        let pending_calls = session.tools.pending_calls.iter().map(|it| (&it.id, Some(&it.client)));
        for (id, client) in asked.chain(pending_calls) {
            let mut entry = match (input(chat, id), row(chat, id)) {
                (Some(input), _) => json!({ "kind": "chatInput", "request": input.request }),
                (_, Some(call @ ToolCallState::Running(_))) => json!({
                    "kind": "toolClientExecution", "turnId": turn_id, "clientId": client, "toolCall": call,
                }),
                (_, call) => {
                    json!({ "kind": "toolConfirmation", "turnId": turn_id, "toolCall": call })
                }
            };
            entry["id"] = format!("{}:{id}", entry["kind"].as_str().unwrap_or_default()).into();
            entry["chat"] = chat.resource.as_str().into();
            needed.push(entry);
        }

        let listed = session.state.input_needed.iter().flatten();
        let listed: Vec<_> = listed.map(|entry| json!(entry)["id"].take()).collect();
        for id in listed.iter().filter(|id| needed.iter().all(|entry| entry["id"] != **id)) {
            self.emit(&json!({ "type": "session/inputNeededRemoved", "id": id }));
        }
        for entry in needed.iter().filter(|entry| !listed.contains(&entry["id"])) {
            self.emit(&json!({ "type": "session/inputNeededSet", "request": entry }));
        }
    }
}
