//! The steps that follow the session. Each is judged by what it left behind, in the volumes or at
//! the model, and never by what the agent says: several end a failed turn with `end_turn`.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::model::{self, Model};
use super::stage::{self, KEY};
use super::work;
use crate::base::failure::{Context, Failure, Result};
use crate::base::machine_paths::{HOME, SCRATCH};
use crate::base::task::lock;
use crate::config::record::{Agent, ToolCall, fill};
use crate::link::Status;
use crate::machine::Machine;
use crate::session::acp::{ContentBlock, StopReason};
use crate::session::{Approver, Client, Ending, Event, Listener, Opening, Session, Turn, text_of};

/// The prompts, by which the model finds its scripts.
const TURN: &str = "Write the two files.";
const MCP: &str = "Ask the host about this machine.";
const CANCEL: &str = "Talk until you are stopped.";
const LOAD: &str = "Carry on where you left off.";
const WORK: &str = "Install, test and commit.";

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
    pub session_id: String,
}

/// A session that allows whatever the agent asks.
pub struct Scripted {
    pub session: Session,
    /// The last that the agent has said in this turn.
    said: Arc<Mutex<String>>,
}

impl Scripted {
    pub async fn open(client: &Arc<Client>, how: Opening<'_>, folder: &str) -> Result<Self> {
        let said = Arc::<Mutex<String>>::default();
        let kept = said.clone();
        let listener: Listener = Arc::new(move |heard| {
            if let Event::Message(chunk) = heard.event {
                let mut kept = lock(&kept);
                let all = format!("{kept}{}", text_of(&chunk.content));
                tail(&all).clone_into(&mut kept);
            }
            Box::pin(async {})
        });
        let (session, _) = Session::open(client, how, &[folder.into()], &[], listener).await?;
        session.set_approver(Approver {
            allows_all: true,
            has_person: false,
        });
        Ok(Self { session, said })
    }

    fn prompt(&self, text: &str) -> Turn {
        lock(&self.said).clear();
        self.session.prompt(&[ContentBlock::from(text)])
    }

    fn said(&self) -> String {
        lock(&self.said).clone()
    }
}

impl Steps<'_> {
    pub async fn turn(&self, session: &Scripted) -> Result<()> {
        let check = &self.agent.row.check;
        let mut command = format!("echo {CONTENT} > {SCRATCH}/shell.txt");
        if check.hides_key {
            let key = stage::key_variable(self.agent).unwrap_or_default();
            command = format!("{command}; echo ${{{key}:+visible}} > {SCRATCH}/key.txt");
        }
        let mut script = vec![self.shell(&command)?];
        let path = format!("{SCRATCH}/write.txt");
        script.extend(
            check
                .write
                .iter()
                .map(|tool| call(tool, &[("{path}", &path), ("{content}", CONTENT)])),
        );
        let said = self.converse(session, TURN, script).await?;
        self.expect_file("shell.txt", TURN, &said).await?;
        if check.write.is_some() {
            self.expect_file("write.txt", TURN, &said).await?;
        }
        let request = self.model.latest(TURN).unwrap_or_default();
        if !request
            .headers
            .values()
            .any(|value| value.as_bytes().ends_with(KEY.as_bytes()))
        {
            return Err(Failure::new("the model was asked without the key"));
        }
        // An agent may name its provider first, as in `openai/gpt-5`.
        match check.model.as_ref().filter(|asked| {
            **asked != request.model
                && asked
                    .split_once('/')
                    .is_none_or(|(_, own)| own != request.model)
        }) {
            Some(asked) => Err(Failure::new(format!(
                "{asked} was asked for, and `{}` was requested",
                request.model
            ))),
            None => Ok(()),
        }
    }

    pub fn setup(&self) -> Result<()> {
        let check = &self.agent.row.check;
        let sent = self.model.latest(TURN).unwrap_or_default().body;
        let seeded = [
            (&check.instructions, stage::INSTRUCTION),
            (&check.skills, stage::SKILL),
        ];
        let is_missing =
            |(_, words): &(_, &str)| memchr::memmem::find(&sent, words.as_bytes()).is_none();
        let missing: Vec<_> = seeded
            .into_iter()
            .filter(is_missing)
            .filter_map(|(path, _)| path.clone())
            .collect();
        missing.is_empty().then_some(()).ok_or_else(|| {
            Failure::new(format!(
                "the model was told nothing of ~/{}",
                missing.join(" or ~/")
            ))
        })
    }

    /// Takes the calls that the agent's own list of hosts and paths has refused.
    pub fn refusals(&self, calls: &BTreeSet<String>) -> Result<()> {
        let is_expected = |call: &String| {
            self.agent
                .row
                .check
                .refused
                .iter()
                .any(|it| call.starts_with(it))
        };
        let calls: Vec<_> = calls
            .iter()
            .filter(|call| !is_expected(call))
            .cloned()
            .collect();
        calls.is_empty().then_some(()).ok_or_else(|| {
            Failure::new(format!(
                "the row refuses its own agent's calls to {}",
                calls.join(", ")
            ))
            .with_hint("allow them, or list them in the row's `quiet_hosts` or `quiet_paths`")
        })
    }

    pub async fn mcp(&self, session: &Scripted) -> Result<()> {
        let tool = self
            .agent
            .row
            .check
            .mcp
            .as_ref()
            .ok_or_else(|| lacking("mcp"))?;
        let said = self.converse(session, MCP, vec![call(tool, &[])]).await?;
        let results = self.model.results(MCP).unwrap_or_default();
        if results.iter().any(|result| result.contains(MCP_PROOF)) {
            return Ok(());
        }
        Err(self.explain("the host's tool gave the model no answer", MCP, &said))
    }

    pub async fn cancel(&self, session: &Scripted) -> Result<()> {
        // Some agents notice a cancel only when the model next says something.
        self.model.script(CANCEL, vec![model::Step::Ramble]);
        let mut turn = Box::pin(session.prompt(CANCEL).ending());
        let begun = async {
            while self.model.latest(CANCEL).is_none() {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        tokio::select! {
            // The step has a time limit of its own.
            () = begun => session.session.cancel(Duration::MAX),
            ended = &mut turn => {
                ended.into_result()?;
                let problem = "the turn ended before it was cancelled";
                return Err(self.explain(problem, CANCEL, &session.said()));
            }
        }
        expect_stop(turn.await, StopReason::Cancelled)
    }

    /// Takes a client whose machines have not run the session.
    pub async fn load(&self, client: &Arc<Client>) -> Result<()> {
        client.initialize().await?;
        let session = &Scripted::open(client, Opening::Load(&self.session_id), SCRATCH).await?;
        let script = vec![self.shell(&format!("echo {CONTENT} > {SCRATCH}/load.txt"))?];
        let said = self.converse(session, LOAD, script).await?;
        self.expect_file("load.txt", LOAD, &said).await?;
        let history = self
            .model
            .latest(LOAD)
            .map(|request| request.history)
            .unwrap_or_default();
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
            return Err(Failure::new(format!(
                "the key is on disk: {}",
                tail(&files.join(", "))
            )));
        }
        if self.agent.row.check.hides_key && self.read("key.txt").await?.contains("visible") {
            return Err(Failure::new(
                "the agent's shell sees the key, which its row hides",
            ));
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

    /// Takes a client that may open the project, of which `project` is another machine.
    pub async fn work(&self, client: &Arc<Client>, project: &Machine) -> Result<()> {
        client.initialize().await?;
        let session = Scripted::open(client, Opening::New, project.folders.cwd()).await?;
        let commands = work::commands();
        let script = commands
            .iter()
            .map(|command| self.shell(command))
            .collect::<Result<_>>()?;
        let said = self.converse(&session, WORK, script).await?;
        if project.run(&work::PROOF).await.is_ok() {
            return Ok(());
        }
        Err(self.explain(
            "the turn ended, and no commit shows that the test passed",
            WORK,
            &said,
        ))
    }

    fn shell(&self, command: &str) -> Result<model::Step> {
        let tool = self
            .agent
            .row
            .check
            .shell
            .as_ref()
            .ok_or_else(|| lacking("shell"))?;
        Ok(call(tool, &[("{command}", command)]))
    }

    /// Runs a scripted turn to its end, and returns the agent's words.
    async fn converse(
        &self,
        session: &Scripted,
        prompt: &str,
        script: Vec<model::Step>,
    ) -> Result<String> {
        self.model.script(prompt, script);
        expect_stop(session.prompt(prompt).ending().await, StopReason::EndTurn)?;
        Ok(session.said())
    }

    /// A file in the scratch volume. One that is missing is empty.
    async fn read(&self, name: &str) -> Result<String> {
        let path = Path::new(SCRATCH).join(name);
        let read = async {
            self.witness
                .link()
                .files()
                .await?
                .read(&path, MAX_FILE)
                .await
        };
        let content = read
            .await
            .context(|| format!("cannot read {}", path.display()))?;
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
                lines.extend(
                    results
                        .iter()
                        .map(|text| format!("a tool answered: {}", tail(text))),
                );
            }
        }
        if !said.trim().is_empty() {
            lines.push(format!("the agent said: {}", said.trim()));
        }
        Failure::new(lines.join("\n"))
    }
}

fn call(tool: &ToolCall, blanks: &[(&str, &str)]) -> model::Step {
    let mut arguments = tool.arguments.clone();
    fill(&mut arguments, blanks);
    model::Step::Call {
        tool: tool.tool.clone(),
        arguments,
    }
}

fn tail(text: &str) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(MAX_QUOTE))..]
}

fn lacking(field: &str) -> Failure {
    Failure::new(format!(
        "the row has no `check.{field}`, and does not call the step unsupported"
    ))
}

fn expect_stop(ending: Ending, expected: StopReason) -> Result<()> {
    let stop = ending.into_result()?;
    let name = serde_json::json!(expected);
    (stop.reason == Some(expected))
        .then_some(())
        .ok_or_else(|| {
            let expected = name.as_str().unwrap_or_default();
            Failure::new(format!(
                "the turn ended with `{}`, and not with `{expected}`",
                stop.name
            ))
        })
}
