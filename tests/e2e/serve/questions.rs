use serde_json::json;

use super::client::said;
use super::{Serve, Stage};
use crate::support::{Host, assert_holds};

const PRELUDE: &str = "const { sessionId } = session;
    const options = ['allow_always', 'allow_once', 'reject_once'].map((kind) => \
        ({ kind, name: kind, optionId: kind }));
    const permit = (toolCall) => call('session/request_permission', { sessionId, options, \
        toolCall: { toolCallId: `t${Math.random()}`, title: 'Do it', ...toolCall } });
    const elicit = (params) => \
        call('elicitation/create', { sessionId, message: 'Tell me', ...params });
    const show = async (answer) => say(JSON.stringify((await answer).result));";

fn asking(script: &str) -> Stage {
    let mut it = Stage::new(&json!({}));
    it.client
        .start_turn("turn", &json!({ "text": format!("{PRELUDE}{script}") }));
    it
}

#[test]
fn a_permission_says_what_is_asked_and_is_answered_once_never_always() {
    let mut it = asking(
        "const call_ = { kind: 'edit', \
            locations: [{ path: session.cwd + '/a' }], rawInput: { a: 1 } };
        await show(permit(call_)); await show(permit(call_)); \
            await show(permit({ kind: 'switch_mode' }))",
    );
    let needed = it.client.needed();
    let call = &needed["toolCall"];
    assert_eq!(
        call["confirmationTitle"],
        format!("Edit {}/a", it.host.project.display())
    );
    assert_eq!(
        (&call["toolInput"], call["options"].is_null()),
        (&json!(r#"{"a":1}"#), true)
    );
    it.client.approve(&needed);
    it.client
        .answer(
            &needed,
            "chat/toolCallConfirmed",
            &json!({ "approved": false }),
        )
        .unwrap_err();
    let needed = it.client.needed();
    it.client
        .answer(
            &needed,
            "chat/toolCallConfirmed",
            &json!({ "approved": false, "reason": "denied" }),
        )
        .unwrap();
    let switch = it.client.needed();
    assert_eq!(switch["toolCall"]["options"].as_array().unwrap().len(), 3);
    let button =
        json!({ "approved": true, "confirmed": "user-action", "selectedOptionId": "allow_always" });
    it.client
        .answer(&switch, "chat/toolCallConfirmed", &button)
        .unwrap();

    let answer = |id| json!({ "outcome": { "outcome": "selected", "optionId": id } }).to_string();
    assert_eq!(
        said(&it.client.end_of_turn()),
        ["allow_once", "reject_once", "allow_always"]
            .map(answer)
            .concat()
    );
    it.client.verify();
}

#[test]
fn a_form_has_a_question_for_each_field_and_each_kind_of_answer_arrives_as_itself() {
    let mut it = asking(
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
        let request = it.client.needed()["request"].take();
        let kinds: Vec<_> = request["questions"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| &it["kind"])
            .collect();
        assert_eq!(kinds, ["text", "integer", "single-select"]);
        let completed = json!({
            "type": "chat/inputCompleted",
            "requestId": request["id"],
            "response": response,
            "answers": answers,
        });
        it.client.dispatch(&completed).unwrap();
    }
    let expected = concat!(
        r#"{"action":"accept","content":{"name":"a","count":3,"colour":"red"}}"#,
        r#"{"action":"decline"}"#,
        r#"{"action":"cancel"}"#,
    );
    assert_eq!(said(&it.client.end_of_turn()), expected);
    it.client.verify();
}

#[test]
fn a_page_carries_its_url_and_is_completed_by_the_agent() {
    let mut it = asking(
        "const answer = elicit({ mode: 'url', url: 'https://a.test/', elicitationId: 'e' });
        await notify('elicitation/complete', { elicitationId: 'e' }); await show(answer)",
    );
    assert_eq!(it.client.needed()["request"]["url"], "https://a.test/");
    assert_eq!(said(&it.client.end_of_turn()), r#"{"action":"accept"}"#);
    it.client.verify();
}

#[test]
fn a_cancel_comes_after_the_answers_to_all_that_waits() {
    let mut it =
        asking("permit({}); elicit({ mode: 'form', requestedSchema: {} }); await cancelled");
    it.client.needed();
    it.client.needed();
    it.client
        .dispatch(&json!({ "type": "chat/turnCancelled", "turnId": "turn", "duration": 1 }))
        .unwrap();
    let order = it.client.turn(
        "await say(JSON.stringify(received.slice(-4, -1).map((it) => it.result ?? it.method)))",
    );
    assert_eq!(
        said(&order),
        r#"[{"outcome":{"outcome":"cancelled"}},{"action":"cancel"},"session/cancel"]"#
    );
    it.client.verify();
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
