//! A client's own tools, which the agent calls over MCP.

use serde_json::{Value, json};

use super::ServedSession;
use super::client::{SESSION, said};
use crate::mcp::host_with;
use crate::support::{assert_holds, write};

/// Connects to the runner's MCP server as `mcp`, and defines `show`, which says an answer as JSON.
const PRELUDE: &str =
    "const mcp = await require('/opt/mine/mcp-client.mjs').connect(session.mcpServers[0]);
    const show = async (answer) => say(JSON.stringify((await answer).result));";

/// Returns an active client that offers one tool.
fn editor_with(tool: &str) -> Value {
    json!({ "clientId": "editor", "tools": [{ "name": tool }] })
}

/// Starts a turn that runs `script` after [`PRELUDE`], for a client that offers `openFile`.
fn calling(config: &Value, script: &str) -> ServedSession {
    let mut served = ServedSession::on(
        host_with(config),
        &json!({ "activeClient": editor_with("openFile") }),
    );
    served
        .client
        .start_turn("turn", &json!({ "text": format!("{PRELUDE}{script}") }));
    served
}

/// Returns the result of a call of `openFile` that has succeeded.
fn opened(content: &Value) -> Value {
    json!({ "result": { "success": true, "pastTenseMessage": "Opened", "content": content } })
}

#[test]
fn a_reported_call_is_run_by_its_client_alone_and_its_result_arrives_whole() {
    let mut served = calling(
        &json!({}),
        "await update({ sessionUpdate: 'tool_call', toolCallId: 't', \
            title: 'mcp__host__editor__openFile' });
        await show(mcp.call('editor__openFile', { path: 'a' }))",
    );
    let needed = served.client.needed();
    let call = &needed["toolCall"];
    assert_eq!(call["toolCallId"], "t");
    assert_eq!(call["toolName"], "openFile");
    assert_eq!(call["contributor"]["clientId"], "editor");

    let image = json!({ "type": "embeddedResource", "data": "AAEC", "contentType": "image/png" });
    let result = opened(&json!([{ "type": "text", "text": "text" }, image]));
    let mut other = served.serve.client("other");
    other.watch(SESSION);
    other
        .answer(&needed, "chat/toolCallComplete", &result)
        .unwrap_err();
    served
        .client
        .answer(&needed, "chat/toolCallComplete", &result)
        .unwrap();
    assert_holds(
        said(&served.client.end_of_turn()),
        &[r#""text":"text""#, r#""type":"image","data":"AAEC""#],
    );
    served.client.verify();
}

#[test]
fn an_unreported_call_gets_a_row_of_its_own_or_an_error() {
    let script = "await show(mcp.call('editor__openFile'))";
    let mut served = calling(&json!({}), script);
    let needed = served.client.needed();
    served
        .client
        .answer(&needed, "chat/toolCallComplete", &opened(&json!([])))
        .unwrap();
    assert_holds(said(&served.client.end_of_turn()), &[r#""isError":false"#]);
    served.client.verify();

    let mut served = calling(&json!({ "unreportedClientCalls": "error" }), script);
    assert_holds(
        said(&served.client.end_of_turn()),
        &["no reported tool call", r#""isError":true"#],
    );
}

#[test]
fn a_client_that_leaves_fails_its_calls() {
    let mut served = calling(&json!({}), "await show(mcp.call('editor__openFile'))");
    served.client.needed();
    served
        .client
        .dispatch(&json!({ "type": "session/activeClientRemoved", "clientId": "editor" }))
        .unwrap();
    assert_holds(said(&served.client.end_of_turn()), &["has left"]);
    served.client.verify();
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
        let mut served = calling(&json!({ "toolsChanged": tools_changed }), &script);
        served.client.next("chat/delta");
        served
            .client
            .dispatch(
                &json!({ "type": "session/activeClientSet", "activeClient": editor_with("later") }),
            )
            .unwrap();
        write(served.host.project.join("go"), "");
        assert_eq!(
            said(&served.client.end_of_turn()),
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
    let mut served = ServedSession::on(host, &json!({ "activeClient": tools }));
    let turn = served.client.turn(&format!(
        "{PRELUDE} await \
         say(`${{await mcp.names()}} ${{(await mcp.call('editor__other')).error.message}}`)"
    ));
    assert_eq!(
        said(&turn),
        "machine_info,request_tool,request_port,editor__named there is no tool editor__other"
    );
}
