//! `fs/read_text_file` and `fs/write_text_file`, for a record that sets `editorFiles`.
//!
//! An agent that has been offered them uses them for every file. So one that the editor may not be
//! asked about is read or written in the machine, as the agent could have done itself.

use std::io;
use std::path::{Path, PathBuf};

use futures_util::future::BoxFuture;
use serde_json::{Value, json};

use super::channel::Channel;
use super::jsonrpc::{Answer, Call, code, error};
use super::machine::Machine;
use super::policy::Verdict;
use crate::volumes::Access;

const READ: &str = "fs/read_text_file";
const WRITE: &str = "fs/write_text_file";

/// Returns what has to follow the editor's answer to this call, if it writes a file that was lent.
pub fn follow_up(call: &Call, machine: &dyn Machine) -> Option<BoxFuture<'static, ()>> {
    if call.method != WRITE {
        return None;
    }
    let path = call.params["path"].as_str()?;
    Some(machine.take_back_file(path.into()))
}

/// Passes a request for a file on to the editor, or carries it out in the machine. Returns `None`
/// for any other call, and for one that the agent was not offered.
pub async fn judge(call: &mut Call, channel: &Channel, machine: &dyn Machine) -> Option<Verdict> {
    let request = FileRequest::parse(call, channel.init_request())?;
    let access = match request.content {
        Some(_) => Access::Write,
        None => Access::Read,
    };

    if request.content.is_none() && channel.launcher().agent.row.reads_before_creating {
        let found = machine.read_or_write_file(request.path.clone(), None).await;
        if found.is_err_and(|failure| failure.kind() == io::ErrorKind::NotFound) {
            return Some(Verdict::Answer(Ok(json!({ "content": "" }))));
        }
    }

    if let Some(session) = call.params["sessionId"].as_str()
        && machine.lend_file(request.path.clone(), access).await
    {
        // Only what has been checked goes on.
        call.params = request.into_params(session);
        return Some(Verdict::Pass);
    }
    Some(Verdict::Answer(request.run_in(machine).await))
}

/// An agent's request to read or write a file.
struct FileRequest {
    path: PathBuf,
    /// The text to write. A read has none.
    content: Option<String>,
    /// The first line to read, counted from 1.
    line: Option<u64>,
    /// The most lines to read.
    limit: Option<u64>,
}

impl FileRequest {
    /// Returns the request that `call` makes, if it is one that `init_request` has offered.
    fn parse(call: &Call, init_request: &Value) -> Option<Self> {
        let params = &call.params;
        let (capability, content) = match call.method.as_str() {
            READ => ("readTextFile", None),
            WRITE => ("writeTextFile", Some(params["content"].as_str()?)),
            _ => return None,
        };
        let is_offered = init_request["clientCapabilities"]["fs"][capability] == true;
        if !is_offered || call.id.is_none() {
            return None;
        }
        Some(Self {
            path: params["path"].as_str()?.into(),
            content: content.map(str::to_owned),
            line: params["line"].as_u64(),
            limit: params["limit"].as_u64(),
        })
    }

    fn into_params(self, session: &str) -> Value {
        let mut params = json!({ "sessionId": session, "path": self.path });
        if let Some(content) = self.content {
            params["content"] = content.into();
        }
        if let Some(line) = self.line {
            params["line"] = line.into();
        }
        if let Some(limit) = self.limit {
            params["limit"] = limit.into();
        }
        params
    }

    /// Reads or writes the file in the machine, and returns the agent's answer.
    async fn run_in(self, machine: &dyn Machine) -> Answer {
        match machine
            .read_or_write_file(self.path.clone(), self.content)
            .await
        {
            Ok(Some(text)) => Ok(json!({ "content": select_lines(&text, self.line, self.limit) })),
            Ok(None) => Ok(json!({})),
            Err(failure) => Err(file_error(&self.path, &failure)),
        }
    }
}

fn select_lines(text: &str, first: Option<u64>, limit: Option<u64>) -> String {
    let to_count = |number: u64| usize::try_from(number).unwrap_or(usize::MAX);
    let skipped = to_count(first.unwrap_or(1).saturating_sub(1));
    let taken = to_count(limit.unwrap_or(u64::MAX));
    text.split_inclusive('\n')
        .skip(skipped)
        .take(taken)
        .collect()
}

fn file_error(path: &Path, failure: &io::Error) -> Value {
    let path = path.display();
    if failure.kind() == io::ErrorKind::NotFound {
        error(
            code::NOT_FOUND,
            format!("Resource not found: ENOENT: {path}"),
        )
    } else {
        error(code::INTERNAL, format!("{path}: {failure}"))
    }
}
