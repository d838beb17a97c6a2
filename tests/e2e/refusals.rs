//! A key that is missing, hidden or refused.

use serde_json::json;

use crate::support::{Host, RealAgent, Run, Step, assert_holds, model};

#[test]
fn a_vendors_refusal_is_told_while_the_real_agent_is_still_retrying() {
    let host = Host::new();
    let model = model();
    RealAgent::GOOSE.install(&host, &model, &json!({}));
    let mut editor = host.up(&["goose", "--network", "none"]);
    let session = editor.open(&host.folder("stranger"));
    let cases = [
        (401, "vault set host:scripted"),
        (403, "may use this model"),
        (429, "check its quota"),
    ];
    for (status, advice) in cases {
        model.script(&format!("fail-{status}"), vec![Step::Fail(status)]);
        let id = editor.send_prompt(&session, &format!("fail-{status}"));
        let refusal = format!("the vault ({status})");
        let told = editor.wait_for(|message| message.to_string().contains(&refusal));
        assert_holds(told, &["host:scripted", advice]);
        editor.cancel(&session);
        drop(editor.answer(id));
    }
    assert_eq!(
        editor.said().matches("host:scripted in the vault").count(),
        3
    );
}

#[test]
fn raw_json_becomes_its_message_and_an_untrusted_folder_is_offered_no_sign_in() {
    let host = Host::with_agent(&json!({}));
    let inner = json!({ "error": { "code": 429, "message": "Quota exceeded." } }).to_string();
    let message = format!(
        "[API] Error: {}",
        json!([{ "error": { "message": inner } }])
    );
    let failed = host.run(&[
        "run",
        "mine",
        &format!("throw {}", json!({ "code": 500, "message": message })),
    ]);
    failed.fails_with(&["[API] Error: Quota exceeded.\n"]);

    let mut editor = host.up(&["mine"]);
    for (folder, code) in [
        (host.project.clone(), -32000),
        (host.folder("stranger"), -32603),
    ] {
        let session = editor.open(&folder);
        let error = editor
            .prompt(&session, "throw { code: -32000, message: 'Sign in' }")
            .unwrap_err();
        assert_eq!(error["code"], code);
    }
}

#[test]
fn a_misspelled_a_missing_and_a_hidden_key_are_named() {
    let host = Host::new();
    let set = |name| {
        host.runner(["vault", "set", name])
            .run_with("some-key")
            .stderr
    };
    assert_holds(
        set("host:cluade"),
        &["no agent cluade", "claude's key is host:claude"],
    );
    let key = || host.run(&["agents", "show", "claude", "--json"]).json()["key"].take();
    assert_eq!(key(), "none");
    assert!(!set("host:claude").contains("hint"));
    assert_eq!(key(), "vault");
    assert_holds(
        host.run(&["agents", "list"]).ok(),
        &["KEY", "vault", "none"],
    );
    host.record(
        "claude",
        &json!({ "env": { "ANTHROPIC_API_KEY": { "$secret": "host:cluade" } } }),
    );
    assert_holds(
        set("host:claude"),
        &["uses the key from host:cluade in the vault, and not host:claude"],
    );
}
