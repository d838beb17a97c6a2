//! `fs/read_text_file` and `fs/write_text_file`, for a record that sets `editorFiles`.
//!
//! An agent that has been offered them uses them for every file. So one that the editor may not be
//! asked about is read or written in the machine, as the agent could have done itself.

use std::io;
use std::path::PathBuf;

use futures_util::future::BoxFuture;
use serde_json::{Value, json};

use super::channel::Channel;
use super::jsonrpc::{Call, code, error};
use super::machine::Machine;
use super::policy::Verdict;
use crate::volumes::Access;

const WRITE: &str = "fs/write_text_file";

/// Returns what has to follow the editor's answer to this call, if it writes a file that was lent.
pub fn follow_up(call: &Call, machine: &dyn Machine) -> Option<BoxFuture<'static, ()>> {
    let path = call.params["path"]
        .as_str()
        .filter(|_| call.method == WRITE)?;
    Some(machine.take_back_file(path.into()))
}

/// There is no verdict on any other call, or on one that the agent was not offered.
pub async fn judge(call: &mut Call, channel: &Channel, machine: &dyn Machine) -> Option<Verdict> {
    let (capability, content) = match call.method.as_str() {
        "fs/read_text_file" => ("readTextFile", None),
        WRITE => (
            "writeTextFile",
            Some(call.params["content"].as_str()?.to_owned()),
        ),
        _ => return None,
    };
    let is_offered = channel.init_request()["clientCapabilities"]["fs"][capability] == true;
    let path = PathBuf::from(
        call.params["path"]
            .as_str()
            .filter(|_| is_offered && call.id.is_some())?,
    );
    let [line, limit] = ["line", "limit"].map(|name| call.params[name].as_u64());
    if content.is_none() && channel.launcher().agent.row.reads_before_creating {
        let found = machine.own_file(path.clone(), None).await;
        if found.is_err_and(|failure| failure.kind() == io::ErrorKind::NotFound) {
            return Some(Verdict::Answer(Ok(json!({ "content": "" }))));
        }
    }
    let access = if content.is_some() {
        Access::Write
    } else {
        Access::Read
    };
    if call.params["sessionId"].is_string() && machine.lend_file(path.clone(), access).await {
        // Only what has been checked goes on.
        let mut params = json!({ "sessionId": call.params["sessionId"].as_str()?, "path": path });
        let more = [
            ("content", content.map(Value::from)),
            ("line", line.map(Value::from)),
            ("limit", limit.map(Value::from)),
        ];
        for (name, value) in more {
            if let Some(value) = value {
                params[name] = value;
            }
        }
        call.params = params;
        return Some(Verdict::Pass);
    }

    let count = |number: u64| usize::try_from(number).unwrap_or(usize::MAX);
    let result = |text: Option<String>| {
        let Some(text) = text else { return json!({}) };
        let lines = text
            .split_inclusive('\n')
            .skip(count(line.unwrap_or(1).saturating_sub(1)));
        json!({ "content": lines.take(limit.map_or(usize::MAX, count)).collect::<String>() })
    };
    let answer = machine
        .own_file(path.clone(), content)
        .await
        .map(result)
        .map_err(|failure| {
            let path = path.display();
            match failure.kind() {
                io::ErrorKind::NotFound => error(
                    code::NOT_FOUND,
                    format!("Resource not found: ENOENT: {path}"),
                ),
                _ => error(code::INTERNAL, format!("{path}: {failure}")),
            }
        });
    Some(Verdict::Answer(answer))
}
