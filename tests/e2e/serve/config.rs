use serde_json::{Value, json};

use super::Stage;
use super::client::said;
use crate::support::{assert_holds, fixture, merged, read};

fn with_options(config: &Value) -> Stage {
    Stage::new(&merged(
        json!({ "env": { "SETUP": read(fixture("options.js")) } }),
        config,
    ))
}

const REPORT: &str = "await say(Object.values(values).join())";

#[test]
fn the_first_state_has_the_modes_the_options_and_the_models() {
    let mut it = with_options(&json!({}));
    let expected = json!({
        "model": "small",
        "permissionMode": "ask",
        "mine.effort": "low",
        "mine.fast": false,
        "availableApprovalModes": ["ask", "auto"],
    });
    assert_eq!(it.client.state()["config"]["values"], expected);
    assert_eq!(
        it.client.state()["config"]["schema"]["properties"]["availableApprovalModes"]["readOnly"],
        true
    );
    it.client.verify();
    assert_eq!(it.client.agent("mine")["models"][1]["id"], "large");
}

#[test]
fn a_value_moves_from_either_side_and_one_that_is_not_offered_is_rejected() {
    let mut it = with_options(&json!({}));
    let change = |config| json!({ "type": "session/configChanged", "config": config });
    it.client
        .dispatch(&change(
            json!({ "permissionMode": "auto", "mine.fast": true }),
        ))
        .unwrap();
    assert_holds(
        it.client
            .dispatch(&change(json!({ "permissionMode": "x" })))
            .unwrap_err(),
        &["offers ask, auto"],
    );
    assert_eq!(said(&it.client.turn(REPORT)), "small,auto,low,true");

    it.client.turn(
        "values.fast = false; \
         await update({ sessionUpdate: 'config_option_update', configOptions: configOptions() })",
    );
    assert_eq!(it.client.state()["config"]["values"]["mine.fast"], false);
    it.client.verify();
}

#[test]
fn a_turn_runs_at_its_own_thinking_level_and_the_levels_are_kept() {
    let mut it = with_options(&json!({}));
    let high = json!({ "id": "large", "config": { "thinkingLevel": "high" } });
    it.client
        .start_turn("first", &json!({ "text": REPORT, "model": high }));
    assert_eq!(said(&it.client.end_of_turn()), "large,ask,high,false");
    assert_eq!(said(&it.client.turn(REPORT)), "large,ask,low,false");
    it.client.verify();

    let it = it.restart();
    let level =
        &it.client.agent("mine")["models"][1]["configSchema"]["properties"]["thinkingLevel"];
    assert_eq!(level["enum"], json!(["low", "high"]));
}

#[test]
fn a_new_session_is_offered_the_modes_last_heard_unless_they_are_preset() {
    for (modes, first) in [("refreshed", "ask"), ("preset", "default")] {
        let it = with_options(&json!({ "base": "gemini", "modes": modes }));
        let form = it
            .client
            .request("resolveSessionConfig", &json!({ "provider": "mine" }))
            .unwrap();
        assert_eq!(
            form["schema"]["properties"]["permissionMode"]["enum"][0],
            first
        );
    }
}
