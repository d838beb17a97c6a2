//! A session's modes, options and models.

use serde_json::{Value, json};

use super::ServedSession;
use super::client::said;
use crate::support::{assert_holds, fixture, merged, read};

/// Serves the scripted agent with the options of `options.js`.
fn with_options(config: &Value) -> ServedSession {
    ServedSession::new(&merged(
        json!({ "env": { "SETUP": read(fixture("options.js")) } }),
        config,
    ))
}

/// Says the value of each option, joined by commas.
const REPORT: &str = "await say(Object.values(values).join())";

#[test]
fn the_first_state_has_the_modes_the_options_and_the_models() {
    let mut served = with_options(&json!({}));
    let expected = json!({
        "model": "small",
        "permissionMode": "ask",
        "mine.effort": "low",
        "mine.fast": false,
        "availableApprovalModes": ["ask", "auto"],
    });
    assert_eq!(served.client.state()["config"]["values"], expected);
    let properties = &served.client.state()["config"]["schema"]["properties"];
    assert_eq!(properties["availableApprovalModes"]["readOnly"], true);
    served.client.verify();
    assert_eq!(served.client.agent("mine")["models"][1]["id"], "large");
}

#[test]
fn a_value_moves_from_either_side_and_one_that_is_not_offered_is_rejected() {
    let mut served = with_options(&json!({}));
    let change = |config| json!({ "type": "session/configChanged", "config": config });
    served
        .client
        .dispatch(&change(
            json!({ "permissionMode": "auto", "mine.fast": true }),
        ))
        .unwrap();
    assert_holds(
        served
            .client
            .dispatch(&change(json!({ "permissionMode": "x" })))
            .unwrap_err(),
        &["offers ask, auto"],
    );
    assert_eq!(said(&served.client.turn(REPORT)), "small,auto,low,true");

    served.client.turn(
        "values.fast = false; \
         await update({ sessionUpdate: 'config_option_update', configOptions: configOptions() })",
    );
    assert_eq!(
        served.client.state()["config"]["values"]["mine.fast"],
        false
    );
    served.client.verify();
}

#[test]
fn a_turn_runs_at_its_own_thinking_level_and_the_levels_are_kept() {
    let mut served = with_options(&json!({}));
    let high = json!({ "id": "large", "config": { "thinkingLevel": "high" } });
    served
        .client
        .start_turn("first", &json!({ "text": REPORT, "model": high }));
    assert_eq!(said(&served.client.end_of_turn()), "large,ask,high,false");
    assert_eq!(said(&served.client.turn(REPORT)), "large,ask,low,false");
    served.client.verify();

    let served = served.restart();
    let level =
        &served.client.agent("mine")["models"][1]["configSchema"]["properties"]["thinkingLevel"];
    assert_eq!(level["enum"], json!(["low", "high"]));
}

#[test]
fn a_new_session_is_offered_the_modes_last_heard_unless_they_are_preset() {
    for (modes, first) in [("refreshed", "ask"), ("preset", "default")] {
        let served = with_options(&json!({ "base": "gemini", "modes": modes }));
        let form = served
            .client
            .request("resolveSessionConfig", &json!({ "provider": "mine" }))
            .unwrap();
        assert_eq!(
            form["schema"]["properties"]["permissionMode"]["enum"][0],
            first
        );
    }
}
