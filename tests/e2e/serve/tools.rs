use serde_json::{Value, json};

use super::Stage;
use super::client::{SESSION, said};
use crate::mcp::host_with;
use crate::support::{assert_holds, write};

const PRELUDE: &str =
    "const mcp = await require('/opt/mine/mcp-client.mjs').connect(session.mcpServers[0]);
    const show = async (answer) => say(JSON.stringify((await answer).result));";

fn editor_with(tool: &str) -> Value {
    json!({ "clientId": "editor", "tools": [{ "name": tool }] })
}

fn calling(config: &Value, script: &str) -> Stage {
    let mut it = Stage::on(
        host_with(config),
        &json!({ "activeClient": editor_with("openFile") }),
    );
    it.client
        .start_turn("turn", &json!({ "text": format!("{PRELUDE}{script}") }));
    it
}

fn opened(content: &Value) -> Value {
    json!({ "result": { "success": true, "pastTenseMessage": "Opened", "content": content } })
}

#[test]
fn a_reported_call_is_run_by_its_client_alone_and_its_result_arrives_whole() {
    let mut it = calling(
        &json!({}),
        "await update({ sessionUpdate: 'tool_call', toolCallId: 't', \
            title: 'mcp__host__editor__openFile' });
        await show(mcp.call('editor__openFile', { path: 'a' }))",
    );
    let needed = it.client.needed();
    let call = &needed["toolCall"];
    assert_eq!(
        (
            &call["toolCallId"],
            &call["toolName"],
            &call["contributor"]["clientId"]
        ),
        (&json!("t"), &json!("openFile"), &json!("editor"))
    );

    let image = json!({ "type": "embeddedResource", "data": "AAEC", "contentType": "image/png" });
    let result = opened(&json!([{ "type": "text", "text": "text" }, image]));
    let mut other = it.serve.client("other");
    other.watch(SESSION);
    other
        .answer(&needed, "chat/toolCallComplete", &result)
        .unwrap_err();
    it.client
        .answer(&needed, "chat/toolCallComplete", &result)
        .unwrap();
    assert_holds(
        said(&it.client.end_of_turn()),
        &[r#""text":"text""#, r#""type":"image","data":"AAEC""#],
    );
    it.client.verify();
}

#[test]
fn an_unreported_call_gets_a_row_of_its_own_or_an_error() {
    let script = "await show(mcp.call('editor__openFile'))";
    let mut it = calling(&json!({}), script);
    let needed = it.client.needed();
    it.client
        .answer(&needed, "chat/toolCallComplete", &opened(&json!([])))
        .unwrap();
    assert_holds(said(&it.client.end_of_turn()), &[r#""isError":false"#]);
    it.client.verify();

    let mut it = calling(&json!({ "unreportedClientCalls": "error" }), script);
    assert_holds(
        said(&it.client.end_of_turn()),
        &["no reported tool call", r#""isError":true"#],
    );
}

#[test]
fn a_client_that_leaves_fails_its_calls() {
    let mut it = calling(&json!({}), "await show(mcp.call('editor__openFile'))");
    it.client.needed();
    it.client
        .dispatch(&json!({ "type": "session/activeClientRemoved", "clientId": "editor" }))
        .unwrap();
    assert_holds(said(&it.client.end_of_turn()), &["has left"]);
    it.client.verify();
}

#[test]
fn a_later_tool_is_announced_under_notify_and_listed_either_way() {
    let waits = [
        (
            "notify",
            "await mcp.hears('notifications/tools/list_changed')",
        ),
        (
            "list",
            "while (!fs.existsSync('go')) await new Promise((go) => setTimeout(go, 20))",
        ),
    ];
    for (tools_changed, wait) in waits {
        let script = format!(
            "await mcp.listen(); await say(`${{mcp.capabilities.tools.listChanged}} `); {wait}; \
             await say(`${{await mcp.names()}}`)"
        );
        let mut it = calling(&json!({ "toolsChanged": tools_changed }), &script);
        it.client.next("chat/delta");
        it.client
            .dispatch(
                &json!({ "type": "session/activeClientSet", "activeClient": editor_with("later") }),
            )
            .unwrap();
        write(it.host.project.join("go"), "");
        assert_eq!(
            said(&it.client.end_of_turn()),
            format!(
                "{} machine_info,request_tool,request_port,editor__later",
                tools_changed == "notify"
            )
        );
    }
}

#[test]
fn an_untrusted_folder_gets_only_the_tools_that_the_record_names() {
    let host = host_with(&json!({ "mcpAllow": ["named"] }));
    host.run(&["trust", "--remove"]).ok();
    let tools =
        json!({ "clientId": "editor", "tools": [{ "name": "named" }, { "name": "other" }] });
    let mut it = Stage::on(host, &json!({ "activeClient": tools }));
    let turn = it.client.turn(&format!(
        "{PRELUDE} await \
         say(`${{await mcp.names()}} ${{(await mcp.call('editor__other')).error.message}}`)"
    ));
    assert_eq!(
        said(&turn),
        "machine_info,request_tool,request_port,editor__named there is no tool editor__other"
    );
}
