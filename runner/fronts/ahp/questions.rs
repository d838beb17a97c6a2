//! The agent's questions, from the request to its one answer.
//!
//! The chat says which are still open. One that it no longer shows is dropped, which cancels it.

use ahp_types::actions::{
    ChatInputCompletedAction, ChatToolCallConfirmedAction, SessionInputNeededRemovedAction,
    SessionInputNeededSetAction, StateAction,
};
use ahp_types::state::{
    ChatInputResponseKind, SessionChatInputRequest, SessionInputRequest,
    SessionToolClientExecutionRequest, SessionToolConfirmationRequest, ToolCallConfirmationReason,
    ToolCallConfirmationState, ToolCallState,
};
use serde_json::Value;

use super::chat::Chat;
use super::ongoing::{OpenQuestion, QuestionKind};
use super::session::LockedSession;
use super::translate::elicitation;
use crate::base::secret;
use crate::session::acp::ToolKind;
use crate::session::{Permission, Question};

impl LockedSession<'_> {
    /// Shows a permission request in the running turn. With no turn, the request is cancelled.
    pub fn ask_permission(&mut self, permission: Permission) {
        let call = &permission.call;
        let is_runners_own = permission.own_subject().is_some();
        // A plain yes must never become "always".
        let has_buttons = is_runners_own
            || call.kind == Some(ToolKind::SwitchMode)
            || permission.once(true).is_none();
        let buttons = if has_buttons {
            &permission.options[..]
        } else {
            &[]
        };
        let id =
            self.translate(|turn, tools| turn.ask_permission(call, buttons, is_runners_own, tools));
        if let Some(id) = id {
            let kind = QuestionKind::Permission {
                permission: permission.into(),
                has_buttons,
            };
            self.session.questions.push(OpenQuestion { id, kind });
        }
    }

    /// Shows an elicitation in the running turn. With no turn, it is cancelled.
    pub fn ask_input(&mut self, question: Question) {
        let id = format!("input-{}", secret::random_hex::<8>());
        let is_shown = self.emit_in_turn(|turn| vec![turn.ask_input(&id, &question.params)]);
        if is_shown {
            self.session.questions.push(OpenQuestion {
                id,
                kind: QuestionKind::Input(question),
            });
        }
    }

    /// Takes a question out of the chat, since its asker no longer waits for it.
    pub fn withdraw(&mut self, request: &Value) {
        let is_meant = |asked: &&OpenQuestion| match &asked.kind {
            QuestionKind::Permission { permission, .. } => permission.question.id() == request,
            QuestionKind::Input(question) => question.id() == request,
        };
        let Some(asked) = self.session.questions.iter().find(is_meant) else {
            return;
        };
        let id = asked.id.clone();
        match asked.kind {
            QuestionKind::Permission { .. } => {
                self.emit_in_turn(|turn| turn.withdraw(&id));
            }
            QuestionKind::Input(_) => self.end_input(id, ChatInputResponseKind::Cancel),
        }
    }

    /// Accepts the input request of an elicitation that the agent reports as complete.
    pub fn complete_input(&mut self, elicitation: &Value) {
        let is_meant = |asked: &&OpenQuestion| match &asked.kind {
            QuestionKind::Input(question) => {
                question.params.get("elicitationId") == Some(elicitation)
            }
            QuestionKind::Permission { .. } => false,
        };
        if let Some(asked) = self.session.questions.iter().find(is_meant) {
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

    /// Returns the question and the option that a client's confirmation picks, or why it cannot be
    /// taken.
    pub fn option_for(
        &self,
        answer: &ChatToolCallConfirmedAction,
    ) -> Result<(&Permission, Option<usize>), String> {
        let asked = self
            .session
            .questions
            .iter()
            .find(|asked| asked.id == answer.tool_call_id);
        let Some(QuestionKind::Permission {
            permission,
            has_buttons,
        }) = asked.map(|asked| &asked.kind)
        else {
            return Err("that tool call is not waiting to be confirmed".into());
        };
        if answer.edited_tool_input.is_some() {
            return Err("an agent cannot be given an edited input".into());
        }
        let is_by_hand = answer.confirmed == Some(ToolCallConfirmationReason::UserAction);
        if permission.own_subject().is_some() && answer.approved && !is_by_hand {
            return Err("only a person can say yes to a question of the runner's own".into());
        }

        if *has_buttons && let Some(id) = answer.selected_option_id.as_deref() {
            let index = permission.options.iter().position(|option| {
                &*option.option_id.0 == id && Permission::allows(option) == answer.approved
            });
            return match index {
                Some(index) => Ok((permission, Some(index))),
                None => Err(format!("`{id}` is not such an option")),
            };
        }
        match permission.once(answer.approved) {
            None if answer.approved => Err("choose one of the options".into()),
            option => Ok((permission, option)),
        }
    }

    /// Gives the agent the answer in a confirmation that [`Self::option_for`] has accepted.
    pub fn confirm(&mut self, answer: &ChatToolCallConfirmedAction) {
        if let Ok((permission, option)) = self.option_for(answer) {
            permission.select(option);
        }
        self.emit_in_turn(|turn| turn.confirmed(&answer.tool_call_id, answer.approved));
    }

    /// Drops the questions that the chat no longer shows as open, after answering each input
    /// request that has a response.
    pub fn reconcile_questions(&mut self) {
        let chat = &self.session.chat;
        let is_open = |asked: &OpenQuestion| {
            let call = chat.tool_call(&asked.id);
            let input = chat.input(&asked.id);
            matches!(call, Some(ToolCallState::PendingConfirmation(_)))
                || input.is_some_and(|input| input.response.is_none())
        };
        for closed in self
            .session
            .questions
            .extract_if(.., |asked| !is_open(asked))
        {
            if let QuestionKind::Input(question) = closed.kind
                && let Some(input) = chat.input(&closed.id)
                && let Some(response) = &input.response
            {
                let answers = input.request.answers.clone().unwrap_or_default();
                question.answer(elicitation::answer(&question.params, *response, &answers));
            }
        }
    }

    /// Lists on the session all that its chat is waiting for.
    pub fn reconcile_input_needed(&mut self) {
        let session = &*self.session;
        let questions = session
            .questions
            .iter()
            .filter_map(|asked| input_needed(&session.chat, &asked.id, ""));
        let pending_calls = session.tools.pending_calls.iter();
        let calls =
            pending_calls.filter_map(|call| input_needed(&session.chat, &call.id, &call.client));
        let needed: Vec<_> = questions.chain(calls).collect();
        let listed = session.state.input_needed.iter().flatten();
        let listed: Vec<_> = listed.map(|request| id_of(request).to_owned()).collect();

        for id in &listed {
            if needed.iter().all(|request| id_of(request) != id) {
                let removed = SessionInputNeededRemovedAction { id: id.clone() };
                self.emit(&StateAction::SessionInputNeededRemoved(removed));
            }
        }
        for request in needed {
            if listed.iter().all(|id| id != id_of(&request)) {
                let set = SessionInputNeededSetAction { request };
                self.emit(&StateAction::SessionInputNeededSet(set.into()));
            }
        }
    }
}

/// Returns what the chat's input request or tool call with this id waits for.
fn input_needed(state: &Chat, id: &str, client: &str) -> Option<SessionInputRequest> {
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
        SessionInputRequest::ChatInput(request) => &request.id,
        SessionInputRequest::ToolConfirmation(request) => &request.id,
        SessionInputRequest::ToolClientExecution(request) => &request.id,
        _ => "",
    }
}
