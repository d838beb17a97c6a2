//! Permissions, forms and pages that wait for a client.

use serde_json::json;

use super::client::said;
use super::{Serve, ServedSession};
use crate::support::{Host, assert_holds, elements};

/// Defines `permit` and `elicit`, which ask, and `show`, which says an answer as JSON.
const PRELUDE: &str = "const { sessionId } = session;
    const options = ['allow_always', 'allow_once', 'reject_once'].map((kind) => \
        ({ kind, name: kind, optionId: kind }));
    const permit = (toolCall) => call('session/request_permission', { sessionId, options, \
        toolCall: { toolCallId: `t${Math.random()}`, title: 'Do it', ...toolCall } });
    const elicit = (params) => \
        call('elicitation/create', { sessionId, message: 'Tell me', ...params });
    const show = async (answer) => say(JSON.stringify((await answer).result));";

/// Starts a turn that runs `script` after [`PRELUDE`].
fn asking(script: &str) -> ServedSession {
    let mut served = ServedSession::new(&json!({}));
    served
        .client
        .start_turn("turn", &json!({ "text": format!("{PRELUDE}{script}") }));
    served
}

#[test]
fn a_permission_says_what_is_asked_and_is_answered_once_never_always() {
    let mut served = asking(
        "const call_ = { kind: 'edit', \
            locations: [{ path: session.cwd + '/a' }], rawInput: { a: 1 } };
        await show(permit(call_)); await show(permit(call_)); \
            await show(permit({ kind: 'switch_mode' }))",
    );
    let needed = served.client.needed();
    let call = &needed["toolCall"];
    assert_eq!(
        call["confirmationTitle"],
        format!("Edit {}/a", served.host.project.display())
    );
    assert_eq!(call["toolInput"], r#"{"a":1}"#);
    assert!(call["options"].is_null());
    served.client.approve(&needed);
    served
        .client
        .answer(
            &needed,
            "chat/toolCallConfirmed",
            &json!({ "approved": false }),
        )
        .unwrap_err();
    let needed = served.client.needed();
    served
        .client
        .answer(
            &needed,
            "chat/toolCallConfirmed",
            &json!({ "approved": false, "reason": "denied" }),
        )
        .unwrap();
    let switch = served.client.needed();
    assert_eq!(switch["toolCall"]["options"].as_array().unwrap().len(), 3);
    let button =
        json!({ "approved": true, "confirmed": "user-action", "selectedOptionId": "allow_always" });
    served
        .client
        .answer(&switch, "chat/toolCallConfirmed", &button)
        .unwrap();

    let answer = |id| json!({ "outcome": { "outcome": "selected", "optionId": id } }).to_string();
    assert_eq!(
        said(&served.client.end_of_turn()),
        ["allow_once", "reject_once", "allow_always"]
            .map(answer)
            .concat()
    );
    served.client.verify();
}

#[test]
fn a_form_has_a_question_for_each_field_and_each_kind_of_answer_arrives_as_itself() {
    let mut served = asking(
        "const properties = { name: { type: 'string' }, count: { type: 'integer' }, \
            colour: { type: 'string', enum: ['red'] } };
        for (const _ of [1, 2, 3]) await show(elicit({ mode: 'form', \
            requestedSchema: { type: 'object', properties } }))",
    );
    let given =
        |kind, value| json!({ "state": "submitted", "value": { "kind": kind, "value": value } });
    let answers = json!({
        "name": given("text", json!("a")),
        "count": given("number", json!(3.0)),
        "colour": given("selected", json!("red")),
    });
    for response in ["accept", "decline", "cancel"] {
        let request = served.client.needed()["request"].take();
        let kinds: Vec<_> = elements(&request["questions"])
            .map(|question| &question["kind"])
            .collect();
        assert_eq!(kinds, ["text", "integer", "single-select"]);
        let completed = json!({
            "type": "chat/inputCompleted",
            "requestId": request["id"],
            "response": response,
            "answers": answers,
        });
        served.client.dispatch(&completed).unwrap();
    }
    let expected = concat!(
        r#"{"action":"accept","content":{"name":"a","count":3,"colour":"red"}}"#,
        r#"{"action":"decline"}"#,
        r#"{"action":"cancel"}"#,
    );
    assert_eq!(said(&served.client.end_of_turn()), expected);
    served.client.verify();
}

#[test]
fn a_page_carries_its_url_and_is_completed_by_the_agent() {
    let mut served = asking(
        "const answer = elicit({ mode: 'url', url: 'https://a.test/', elicitationId: 'e' });
        await notify('elicitation/complete', { elicitationId: 'e' }); await show(answer)",
    );
    assert_eq!(served.client.needed()["request"]["url"], "https://a.test/");
    assert_eq!(said(&served.client.end_of_turn()), r#"{"action":"accept"}"#);
    served.client.verify();
}

#[test]
fn a_cancel_comes_after_the_answers_to_all_that_waits() {
    let mut served =
        asking("permit({}); elicit({ mode: 'form', requestedSchema: {} }); await cancelled");
    served.client.needed();
    served.client.needed();
    served
        .client
        .dispatch(&json!({ "type": "chat/turnCancelled", "turnId": "turn", "duration": 1 }))
        .unwrap();
    let order = served.client.turn(
        "await say(JSON.stringify(received.slice(-4, -1).map((it) => it.result ?? it.method)))",
    );
    assert_eq!(
        said(&order),
        r#"[{"outcome":{"outcome":"cancelled"}},{"action":"cancel"},"session/cancel"]"#
    );
    served.client.verify();
}

#[test]
fn only_a_person_can_apply_a_copys_changes() {
    let host = Host::with_agent(&json!({}));
    let folder = host.folder("stranger");
    let serve = Serve::start(&host, &["--folder", folder.to_str().unwrap()]);
    let mut client = serve.client("editor");
    client.create("mine", &json!({}));
    client.start_turn("turn", &json!({ "text": "sh('echo new > a')" }));

    let needed = client.needed();
    assert_holds(&needed["toolCall"]["edits"], &["stranger/a"]);
    let by_rule = json!({ "approved": true, "confirmed": "setting" });
    assert_holds(
        client
            .answer(&needed, "chat/toolCallConfirmed", &by_rule)
            .unwrap_err(),
        &["only a person"],
    );
    client.approve(&needed);
    assert_eq!(
        client.end_of_turn()["responseParts"][0]["kind"],
        "systemNotification"
    );
    assert!(folder.join("a").exists());
    client.verify();
}
