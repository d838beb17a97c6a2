//! The agent's questions, from the request to its one answer.
//!
//! The chat says which are still open. One that it no longer shows is dropped, which cancels it.

use ahp_types::actions::{
    ChatInputCompletedAction, ChatToolCallConfirmedAction, SessionInputNeededRemovedAction,
    SessionInputNeededSetAction, StateAction,
};
use ahp_types::state::{
    ChatInputResponseKind, InputRequestResponsePart, SessionChatInputRequest, SessionInputRequest,
    SessionToolClientExecutionRequest, SessionToolConfirmationRequest, ToolCallConfirmationReason,
    ToolCallConfirmationState, ToolCallState,
};
use serde_json::Value;

use super::chat::Chat;
use super::ongoing::{Asked, Kind};
use super::session::Live;
use super::translate::elicitation;
use crate::base::secret;
use crate::session::acp::ToolKind;
use crate::session::{Permission, Question};

impl Live<'_> {
    pub fn ask_permission(&mut self, permission: Permission) {
        let call = &permission.call;
        let is_ours = permission.runners_own().is_some();
        // A plain yes must never become "always".
        let has_buttons =
            is_ours || call.kind == Some(ToolKind::SwitchMode) || permission.once(true).is_none();
        let buttons = if has_buttons {
            &permission.options[..]
        } else {
            &[]
        };
        let id = self.translate(|turn, tools| turn.ask_permission(call, buttons, is_ours, tools));
        let kind = Kind::Permission {
            permission: permission.into(),
            has_buttons,
        };
        self.session.asked.extend(id.map(|id| Asked { id, kind }));
    }

    pub fn ask_input(&mut self, question: Question) {
        let id = format!("input-{}", secret::random_hex::<8>());
        if self
            .translate(|turn, _| ((), vec![turn.ask_input(&id, &question.params)]))
            .is_some()
        {
            self.session.asked.push(Asked {
                id,
                kind: Kind::Input(question),
            });
        }
    }

    /// Takes a question out of the chat, since its asker no longer waits for it.
    pub fn withdraw(&mut self, request: &Value) {
        let found = self
            .session
            .asked
            .iter()
            .find_map(|Asked { id, kind }| match kind {
                Kind::Permission { permission, .. } => {
                    (permission.question.id() == request).then(|| (id.clone(), true))
                }
                Kind::Input(question) => (question.id() == request).then(|| (id.clone(), false)),
            });
        match found {
            Some((id, true)) => drop(self.translate(|turn, _| ((), turn.withdraw(&id)))),
            Some((id, false)) => self.end_input(id, ChatInputResponseKind::Cancel),
            None => {}
        }
    }

    pub fn complete_input(&mut self, elicitation: &Value) {
        let is_meant = |asked: &&Asked| match &asked.kind {
            Kind::Input(question) => question.params.get("elicitationId") == Some(elicitation),
            Kind::Permission { .. } => false,
        };
        if let Some(asked) = self.session.asked.iter().find(is_meant) {
            self.end_input(asked.id.clone(), ChatInputResponseKind::Accept);
        }
    }

    fn end_input(&mut self, request_id: String, response: ChatInputResponseKind) {
        self.emit(&StateAction::ChatInputCompleted(ChatInputCompletedAction {
            request_id,
            response,
            answers: None,
        }));
    }

    /// The question and the option that a client's confirmation picks, or why it cannot be taken.
    pub fn option_for(
        &self,
        answer: &ChatToolCallConfirmedAction,
    ) -> Result<(&Permission, Option<usize>), String> {
        let asked = self
            .session
            .asked
            .iter()
            .find(|it| it.id == answer.tool_call_id);
        let Some(Kind::Permission {
            permission,
            has_buttons,
        }) = asked.map(|it| &it.kind)
        else {
            return Err("that tool call is not waiting to be confirmed".into());
        };
        if answer.edited_tool_input.is_some() {
            return Err("an agent cannot be given an edited input".into());
        }
        let is_by_hand = answer.confirmed == Some(ToolCallConfirmationReason::UserAction);
        if permission.runners_own().is_some() && answer.approved && !is_by_hand {
            return Err("only a person can say yes to a question of the runner's own".into());
        }
        let Some(id) = answer
            .selected_option_id
            .as_deref()
            .filter(|_| *has_buttons)
        else {
            return match permission.once(answer.approved) {
                None if answer.approved => Err("choose one of the options".into()),
                option => Ok((permission, option)),
            };
        };
        let index = permission.options.iter().position(|option| {
            &*option.option_id.0 == id && Permission::allows(option) == answer.approved
        });
        index
            .map(|index| (&**permission, Some(index)))
            .ok_or_else(|| format!("`{id}` is not such an option"))
    }

    /// Follows a confirmation that [`Self::option_for`] took.
    pub fn confirm(&mut self, answer: &ChatToolCallConfirmedAction) {
        if let Ok((permission, option)) = self.option_for(answer) {
            permission.select(option);
        }
        self.translate(|turn, _| ((), turn.confirmed(&answer.tool_call_id, answer.approved)));
    }

    pub fn settle_questions(&mut self) {
        let chat = &self.session.chat;
        let is_open = |asked: &Asked| {
            matches!(
                chat.tool_call(&asked.id),
                Some(ToolCallState::PendingConfirmation(_))
            ) || chat
                .input(&asked.id)
                .is_some_and(|input| input.response.is_none())
        };
        for Asked { id, kind } in self.session.asked.extract_if(.., |it| !is_open(it)) {
            if let (
                Kind::Input(question),
                Some(InputRequestResponsePart {
                    request,
                    response: Some(response),
                }),
            ) = (kind, chat.input(&id))
            {
                let answers = request.answers.clone().unwrap_or_default();
                question.answer(elicitation::answer(&question.params, *response, &answers));
            }
        }
    }

    /// Lists on the session all that its chat is waiting for.
    pub fn settle_input_needed(&mut self) {
        let session = &*self.session;
        let asked = session.asked.iter().map(|asked| (&asked.id, ""));
        let calls = session
            .tools
            .pending_calls
            .iter()
            .map(|it| (&it.id, it.client.as_str()));
        let needed: Vec<_> = asked
            .chain(calls)
            .filter_map(|(id, client)| needed(&session.chat, id, client))
            .collect();
        let listed: Vec<_> = session
            .state
            .input_needed
            .iter()
            .flatten()
            .map(|it| id_of(it).to_owned())
            .collect();
        for id in listed
            .iter()
            .filter(|id| needed.iter().all(|request| id_of(request) != *id))
        {
            self.emit(&StateAction::SessionInputNeededRemoved(
                SessionInputNeededRemovedAction { id: id.clone() },
            ));
        }
        for request in needed
            .into_iter()
            .filter(|request| listed.iter().all(|id| id != id_of(request)))
        {
            self.emit(&StateAction::SessionInputNeededSet(
                SessionInputNeededSetAction { request }.into(),
            ));
        }
    }
}

/// What the chat's input request or tool call with this id waits for.
fn needed(state: &Chat, id: &str, client: &str) -> Option<SessionInputRequest> {
    let chat = state.resource.clone();
    let turn_id = state.active_turn.as_ref()?.id.clone();
    if let Some(input) = state.input(id) {
        let id = format!("chatInput:{id}");
        let request = input.request.clone();
        return Some(SessionInputRequest::ChatInput(SessionChatInputRequest {
            id,
            chat,
            request,
        }));
    }
    let tool_call = match state.tool_call(id)?.clone() {
        ToolCallState::Running(tool_call) => {
            let id = format!("toolClientExecution:{id}");
            let client_id = client.to_owned();
            let request = SessionToolClientExecutionRequest {
                id,
                chat,
                turn_id,
                client_id,
                tool_call,
            };
            return Some(SessionInputRequest::ToolClientExecution(request));
        }
        ToolCallState::PendingConfirmation(call) => {
            ToolCallConfirmationState::PendingConfirmation(call)
        }
        ToolCallState::PendingResultConfirmation(call) => {
            ToolCallConfirmationState::PendingResultConfirmation(call)
        }
        _ => return None,
    };
    let id = format!("toolConfirmation:{id}");
    Some(SessionInputRequest::ToolConfirmation(
        SessionToolConfirmationRequest {
            id,
            chat,
            turn_id,
            tool_call,
        },
    ))
}

fn id_of(request: &SessionInputRequest) -> &str {
    match request {
        SessionInputRequest::ChatInput(it) => &it.id,
        SessionInputRequest::ToolConfirmation(it) => &it.id,
        SessionInputRequest::ToolClientExecution(it) => &it.id,
        _ => "",
    }
}
