//! The steps that follow the session. Each is judged by what it left behind, in the volumes or at
//! the model, and never by what the agent says: several end a failed turn with `end_turn`.

use std::path::Path;
use std::time::Duration;

use super::model::{self, Model};
use super::stage::{self, KEY};
use crate::base::failure::{Context, Failure, Result};
use crate::base::machine_paths::{HOME, SCRATCH};
use crate::config::record::{Agent, ToolCall};
use crate::sandbox::link::Status;
use crate::sandbox::machine::Machine;
use crate::session::schema::{
    ContentBlock, LoadSessionRequest, PermissionOptionKind, SessionId, SessionUpdate, StopReason,
};
use crate::session::{Client, Event, Turn};

/// The prompts, by which the model finds its scripts.
const TURN: &str = "Write the two files.";
const MCP: &str = "Ask the host about this machine.";
const CANCEL: &str = "Talk until you are stopped.";
const LOAD: &str = "Carry on where you left off.";

const CONTENT: &str = "written-by-the-agent";
/// Only the answer of `machine_info` has this.
const MCP_PROOF: &str = "allowedHosts";
const MAX_FILE: u64 = 1 << 20;
/// How much of an agent's words a failure quotes, in bytes.
const MAX_QUOTE: usize = 600;

pub struct Steps<'a> {
    pub agent: &'a Agent,
    pub model: &'a Model,
    pub witness: &'a Machine,
    pub session: SessionId,
}

impl Steps<'_> {
    pub async fn turn(&self, client: &mut Client) -> Result<()> {
        let check = &self.agent.row.check;
        let mut command = format!("echo {CONTENT} > {SCRATCH}/shell.txt");
        if check.hides_key {
            let key = stage::key_variable(self.agent).unwrap_or_default();
            command = format!("{command}; echo ${{{key}:+visible}} > {SCRATCH}/key.txt");
        }
        let mut script = vec![self.shell(&command)?];
        let path = format!("{SCRATCH}/write.txt");
        script.extend(
            check.write.iter().map(|tool| call(tool, &[("{path}", &path), ("{content}", CONTENT)])),
        );
        let said = self.converse(client, TURN, script).await?;
        self.expect_file("shell.txt", TURN, &said).await?;
        if check.write.is_some() {
            self.expect_file("write.txt", TURN, &said).await?;
        }
        let headers = self.model.latest(TURN).map(|request| request.headers).unwrap_or_default();
        if !headers.values().any(|value| value.as_bytes().ends_with(KEY.as_bytes())) {
            return Err(Failure::new("the model was asked without the key"));
        }
        Ok(())
    }

    pub async fn mcp(&self, client: &mut Client) -> Result<()> {
        let tool = self.agent.row.check.mcp.as_ref().ok_or_else(|| lacking("mcp"))?;
        let said = self.converse(client, MCP, vec![call(tool, &[])]).await?;
        let results = self.model.results(MCP).unwrap_or_default();
        if results.iter().any(|result| result.contains(MCP_PROOF)) {
            return Ok(());
        }
        Err(self.explain("the host's tool gave the model no answer", MCP, &said))
    }

    pub async fn cancel(&self, client: &mut Client) -> Result<()> {
        // Some agents notice a cancel only when the model next says something.
        self.model.script(CANCEL, vec![model::Step::Ramble]);
        let mut turn = client.prompt(&self.session, CANCEL);
        let begun = async {
            while self.model.latest(CANCEL).is_none() {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        tokio::select! {
            () = begun => client.cancel(&self.session),
            ended = follow(client, &mut turn) => {
                return Err(self.explain("the turn ended before it was cancelled", CANCEL, &ended?.1));
            }
        }
        match follow(client, &mut turn).await?.0 {
            StopReason::Cancelled => Ok(()),
            other => Err(ended_with(other, "cancelled")),
        }
    }

    /// Takes a client whose machines have not run the session.
    pub async fn load(&self, client: &mut Client) -> Result<()> {
        client.initialize().await?;
        client.request(LoadSessionRequest::new(self.session.clone(), SCRATCH)).await?;
        while client.waiting().is_some() {}
        let script = vec![self.shell(&format!("echo {CONTENT} > {SCRATCH}/load.txt"))?];
        let said = self.converse(client, LOAD, script).await?;
        self.expect_file("load.txt", LOAD, &said).await?;
        let history = self.model.latest(LOAD).map(|request| request.history).unwrap_or_default();
        if !history.iter().any(|prompt| prompt == TURN) {
            return Err(Failure::new("the session came back without its first turn"));
        }
        Ok(())
    }

    pub async fn secrets(&self) -> Result<()> {
        // grep exits with 1 when it finds nothing.
        let search = r#"grep --recursive --files-with-matches --fixed-strings "$@"; [ $? -le 1 ]"#;
        let state = &self.agent.machine.state;
        let mut command = vec!["sh", "-c", search, "sh"];
        command.extend(stage::KEY_FORMS.iter().flat_map(|form| ["-e", form]));
        command.extend(["--", state, HOME, SCRATCH]);
        let found = self.witness.run(&command).await?;
        if !found.is_empty() {
            let files: Vec<_> = found.lines().collect();
            return Err(Failure::new(format!("the key is on disk: {}", tail(&files.join(", ")))));
        }
        if self.agent.row.check.hides_key && self.read("key.txt").await?.contains("visible") {
            return Err(Failure::new("the agent's shell sees the key, which its row hides"));
        }
        Ok(())
    }

    pub fn exit(&self, exits: &[Option<Status>]) -> Result<()> {
        let id = &self.agent.id;
        match exits.iter().find(|exit| **exit != Some(Status::Code(0))) {
            None => Ok(()),
            Some(Some(status)) => Err(Failure::new(format!("{id} {status} when its input closed"))),
            Some(None) => Err(Failure::new(format!(
                "{id} was still running {} s after its input closed",
                stage::EXIT_PATIENCE.as_secs()
            ))),
        }
    }

    fn shell(&self, command: &str) -> Result<model::Step> {
        let tool = self.agent.row.check.shell.as_ref().ok_or_else(|| lacking("shell"))?;
        Ok(call(tool, &[("{command}", command)]))
    }

    /// Runs a scripted turn to its end, and returns the agent's words.
    async fn converse(
        &self,
        client: &mut Client,
        prompt: &str,
        script: Vec<model::Step>,
    ) -> Result<String> {
        self.model.script(prompt, script);
        let mut turn = client.prompt(&self.session, prompt);
        match follow(client, &mut turn).await? {
            (StopReason::EndTurn, said) => Ok(said),
            (other, _) => Err(ended_with(other, "end_turn")),
        }
    }

    /// A file in the scratch volume. One that is missing is empty.
    async fn read(&self, name: &str) -> Result<String> {
        let path = Path::new(SCRATCH).join(name);
        let read = async { self.witness.link().files().await?.read(&path, MAX_FILE).await };
        let content = read.await.context(|| format!("cannot read {}", path.display()))?;
        Ok(String::from_utf8_lossy(&content.unwrap_or_default()).into())
    }

    async fn expect_file(&self, name: &str, prompt: &str, said: &str) -> Result<()> {
        if self.read(name).await?.trim() == CONTENT {
            return Ok(());
        }
        let problem = format!("the turn ended with `end_turn`, and had not written {name}");
        Err(self.explain(&problem, prompt, said))
    }

    /// The problem, with what the model and the person saw of the turn.
    fn explain(&self, problem: &str, prompt: &str, said: &str) -> Failure {
        let mut lines = vec![problem.to_owned()];
        match self.model.results(prompt) {
            None => lines.push("the scripted model was never asked".into()),
            Some(results) => {
                lines.extend(results.iter().map(|text| format!("a tool answered: {}", tail(text))));
            }
        }
        if !said.trim().is_empty() {
            lines.push(format!("the agent said: {}", said.trim()));
        }
        Failure::new(lines.join("\n"))
    }
}

/// Allows whatever the agent asks, and returns how the turn ended and the last that it said.
async fn follow(client: &mut Client, turn: &mut Turn) -> Result<(StopReason, String)> {
    let mut said = String::new();
    loop {
        match client.next(turn).await {
            Event::Update(update) => {
                if let SessionUpdate::AgentMessageChunk(chunk) = *update
                    && let ContentBlock::Text(words) = chunk.content
                {
                    said = String::from(tail(&(said + &words.text)));
                }
            }
            Event::Permission(permission) => permission
                .choose(&[PermissionOptionKind::AllowOnce, PermissionOptionKind::AllowAlways]),
            Event::Ended(ended) => return Ok((ended?, said)),
        }
    }
}

fn call(tool: &ToolCall, blanks: &[(&str, &str)]) -> model::Step {
    let mut arguments = tool.arguments.clone();
    stage::fill(&mut arguments, blanks);
    model::Step::Call { tool: tool.tool.clone(), arguments }
}

fn tail(text: &str) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(MAX_QUOTE))..]
}

fn lacking(field: &str) -> Failure {
    Failure::new(format!("the row has no `check.{field}`, and does not call the step unsupported"))
}

fn ended_with(found: StopReason, expected: &str) -> Failure {
    let found = serde_json::json!(found);
    let found = found.as_str().unwrap_or_default();
    Failure::new(format!("the turn ended with `{found}`, and not with `{expected}`"))
}
