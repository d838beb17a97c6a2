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
const MAX_FILE_BYTES: u64 = 1 << 20;
/// How much of an agent's words a failure quotes, in bytes.
const MAX_QUOTE: usize = 600;
/// How often the model is asked whether a turn has reached it.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// What the steps of one trial share.
pub struct Steps<'a> {
    pub agent: &'a Agent,
    pub model: &'a Model,
    /// A machine with no agent, through which the agent's volumes are read.
    pub inspector: &'a Machine,
    pub session_id: String,
}

/// A session that allows whatever the agent asks.
pub struct ScriptedSession {
    pub session: Session,
    /// The end of what the agent has said in this turn.
    answer: Arc<Mutex<String>>,
}

impl ScriptedSession {
    pub async fn open(client: &Arc<Client>, how: Opening<'_>, folder: &str) -> Result<Self> {
        let answer = Arc::<Mutex<String>>::default();
        let kept = answer.clone();
        let listener: Listener = Arc::new(move |received| {
            if let Event::Message(chunk) = received.event {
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
        Ok(Self { session, answer })
    }

    fn prompt(&self, text: &str) -> Turn {
        lock(&self.answer).clear();
        self.session.prompt(&[ContentBlock::from(text)])
    }

    fn answer(&self) -> String {
        lock(&self.answer).clone()
    }
}

impl Steps<'_> {
    /// Checks that the agent runs a command, and writes a file if its row names a tool for that.
    pub async fn turn(&self, session: &ScriptedSession) -> Result<()> {
        let check = &self.agent.row.check;
        let mut command = format!("echo {CONTENT} > {SCRATCH}/shell.txt");
        if check.hides_key {
            let key = stage::key_variable(self.agent).unwrap_or_default();
            command = format!("{command}; echo ${{{key}:+visible}} > {SCRATCH}/key.txt");
        }
        let mut script = vec![self.shell(&command)?];
        let path = format!("{SCRATCH}/write.txt");
        if let Some(tool) = &check.write {
            script.push(call(tool, &[("{path}", &path), ("{content}", CONTENT)]));
        }

        let answer = self.run_script(session, TURN, script).await?;
        self.expect_file("shell.txt", TURN, &answer).await?;
        if check.write.is_some() {
            self.expect_file("write.txt", TURN, &answer).await?;
        }
        self.expect_key_and_model()
    }

    /// Checks that the turn's last request had the key, and named the model that the row asks for.
    fn expect_key_and_model(&self) -> Result<()> {
        let request = self.model.latest(TURN).unwrap_or_default();
        let mut headers = request.headers.values();
        if !headers.any(|value| value.as_bytes().ends_with(KEY.as_bytes())) {
            return Err(Failure::new("the model was asked without the key"));
        }

        let Some(asked) = &self.agent.row.check.model else {
            return Ok(());
        };
        let requested = &request.model;
        // An agent may name its provider first, as in `openai/gpt-5`.
        let without_provider = asked.split_once('/').map(|(_, name)| name);
        if asked == requested || without_provider == Some(requested) {
            return Ok(());
        }
        let message = format!("{asked} was asked for, and `{requested}` was requested");
        Err(Failure::new(message))
    }

    /// Checks that the turn told the model of the instruction and the skill in the trial's home.
    pub fn setup(&self) -> Result<()> {
        let check = &self.agent.row.check;
        let sent = self.model.latest(TURN).unwrap_or_default().body;
        let seeded = [
            (&check.instructions, stage::INSTRUCTION),
            (&check.skills, stage::SKILL),
        ];
        let mut missing = Vec::new();
        for (path, text) in seeded {
            if let Some(path) = path
                && memchr::memmem::find(&sent, text.as_bytes()).is_none()
            {
                missing.push(path.as_str());
            }
        }
        if missing.is_empty() {
            return Ok(());
        }
        let paths = missing.join(" or ~/");
        Err(Failure::new(format!(
            "the model was told nothing of ~/{paths}"
        )))
    }

    /// Checks that the row expects each call that its own list of hosts and paths has refused.
    pub fn refusals(&self, calls: &BTreeSet<String>) -> Result<()> {
        let expected = &self.agent.row.check.refused;
        let is_expected = |call: &String| expected.iter().any(|prefix| call.starts_with(prefix));
        let unexpected: Vec<_> = calls
            .iter()
            .filter(|call| !is_expected(call))
            .cloned()
            .collect();
        if unexpected.is_empty() {
            return Ok(());
        }
        let calls = unexpected.join(", ");
        let message = format!("the row refuses its own agent's calls to {calls}");
        let hint = "allow them, or list them in the row's `quiet_hosts` or `quiet_paths`";
        Err(Failure::new(message).with_hint(hint))
    }

    /// Checks that the agent calls a tool of the host's, and gives the model its answer.
    pub async fn mcp(&self, session: &ScriptedSession) -> Result<()> {
        let check = &self.agent.row.check;
        let tool = check.mcp.as_ref().ok_or_else(|| missing_field("mcp"))?;
        let answer = self.run_script(session, MCP, vec![call(tool, &[])]).await?;
        let results = self.model.results(MCP).unwrap_or_default();
        if results.iter().any(|result| result.contains(MCP_PROOF)) {
            return Ok(());
        }
        Err(self.explain("the host's tool gave the model no answer", MCP, &answer))
    }

    /// Checks that a turn without end stops when it is cancelled.
    pub async fn cancel(&self, session: &ScriptedSession) -> Result<()> {
        // Some agents notice a cancel only when the model next says something.
        self.model.script(CANCEL, vec![model::Step::Ramble]);
        let mut turn = Box::pin(session.prompt(CANCEL).ending());
        let begun = async {
            while self.model.latest(CANCEL).is_none() {
                tokio::time::sleep(POLL_INTERVAL).await;
            }
        };
        tokio::select! {
            // The step has a time limit of its own.
            () = begun => session.session.cancel(Duration::MAX),
            ended = &mut turn => {
                ended.into_result()?;
                let problem = "the turn ended before it was cancelled";
                return Err(self.explain(problem, CANCEL, &session.answer()));
            }
        }
        expect_stop(turn.await, StopReason::Cancelled)
    }

    /// Checks that the session comes back with its first turn. `client` is one whose machines have
    /// not run the session.
    pub async fn load(&self, client: &Arc<Client>) -> Result<()> {
        client.initialize().await?;
        let session =
            &ScriptedSession::open(client, Opening::Load(&self.session_id), SCRATCH).await?;
        let script = vec![self.shell(&format!("echo {CONTENT} > {SCRATCH}/load.txt"))?];
        let answer = self.run_script(session, LOAD, script).await?;
        self.expect_file("load.txt", LOAD, &answer).await?;
        let request = self.model.latest(LOAD).unwrap_or_default();
        if !request.history.iter().any(|prompt| prompt == TURN) {
            return Err(Failure::new("the session came back without its first turn"));
        }
        Ok(())
    }

    /// Checks that the key is not on the disk, nor in the agent's shell if its row hides it there.
    pub async fn secrets(&self) -> Result<()> {
        // grep exits with 1 when it finds nothing.
        let search = r#"grep --recursive --files-with-matches --fixed-strings "$@"; [ $? -le 1 ]"#;
        let state = &self.agent.machine.state;
        let mut command = vec!["sh", "-c", search, "sh"];
        command.extend(stage::KEY_FORMS.iter().flat_map(|form| ["-e", form]));
        command.extend(["--", state, HOME, SCRATCH]);
        let found = self.inspector.run(&command).await?;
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

    /// Checks that the agent exited with 0 each time that its input closed.
    pub fn exit(&self, exits: &[Option<Status>]) -> Result<()> {
        let id = &self.agent.id;
        match exits.iter().find(|exit| **exit != Some(Status::Code(0))) {
            None => Ok(()),
            Some(Some(status)) => Err(Failure::new(format!("{id} {status} when its input closed"))),
            Some(None) => Err(Failure::new(format!(
                "{id} was still running {} s after its input closed",
                stage::EXIT_TIMEOUT.as_secs()
            ))),
        }
    }

    /// Checks that the agent installs, tests and commits in the project. `client` may open the
    /// project, of which `project` is another machine.
    pub async fn work(&self, client: &Arc<Client>, project: &Machine) -> Result<()> {
        client.initialize().await?;
        let session = ScriptedSession::open(client, Opening::New, project.folders.cwd()).await?;
        let commands = work::commands();
        let script = commands
            .iter()
            .map(|command| self.shell(command))
            .collect::<Result<_>>()?;
        let answer = self.run_script(&session, WORK, script).await?;
        if project.run(&work::PROOF).await.is_ok() {
            return Ok(());
        }
        Err(self.explain(
            "the turn ended, and no commit shows that the test passed",
            WORK,
            &answer,
        ))
    }

    /// Returns the step of a script that runs `command` in the agent's shell.
    fn shell(&self, command: &str) -> Result<model::Step> {
        let check = &self.agent.row.check;
        let tool = check.shell.as_ref().ok_or_else(|| missing_field("shell"))?;
        Ok(call(tool, &[("{command}", command)]))
    }

    /// Runs a scripted turn to its end, and returns the agent's words.
    async fn run_script(
        &self,
        session: &ScriptedSession,
        prompt: &str,
        script: Vec<model::Step>,
    ) -> Result<String> {
        self.model.script(prompt, script);
        expect_stop(session.prompt(prompt).ending().await, StopReason::EndTurn)?;
        Ok(session.answer())
    }

    /// Reads a file in the scratch volume. One that is missing is empty.
    async fn read(&self, name: &str) -> Result<String> {
        let path = Path::new(SCRATCH).join(name);
        let read = async {
            let mut files = self.inspector.link().files().await?;
            files.read(&path, MAX_FILE_BYTES).await
        };
        let content = read
            .await
            .context(|| format!("cannot read {}", path.display()))?;
        Ok(String::from_utf8_lossy(&content.unwrap_or_default()).into())
    }

    async fn expect_file(&self, name: &str, prompt: &str, answer: &str) -> Result<()> {
        if self.read(name).await?.trim() == CONTENT {
            return Ok(());
        }
        let problem = format!("the turn ended with `end_turn`, and had not written {name}");
        Err(self.explain(&problem, prompt, answer))
    }

    /// Returns a failure that has the problem, and what the model and the person saw of the turn.
    fn explain(&self, problem: &str, prompt: &str, answer: &str) -> Failure {
        let mut lines = vec![problem.to_owned()];
        match self.model.results(prompt) {
            None => lines.push("the scripted model was never asked".into()),
            Some(results) => {
                for result in results {
                    lines.push(format!("a tool answered: {}", tail(&result)));
                }
            }
        }
        if !answer.trim().is_empty() {
            lines.push(format!("the agent said: {}", answer.trim()));
        }
        Failure::new(lines.join("\n"))
    }
}

/// Returns the step of a script that calls `tool`, with the blanks in its arguments filled.
fn call(tool: &ToolCall, blanks: &[(&str, &str)]) -> model::Step {
    let mut arguments = tool.arguments.clone();
    fill(&mut arguments, blanks);
    model::Step::Call {
        tool: tool.tool.clone(),
        arguments,
    }
}

/// Returns as much of a text's end as a failure quotes.
fn tail(text: &str) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(MAX_QUOTE))..]
}

fn missing_field(field: &str) -> Failure {
    Failure::new(format!(
        "the row has no `check.{field}`, and does not call the step unsupported"
    ))
}

fn expect_stop(ending: Ending, expected: StopReason) -> Result<()> {
    let stop = ending.into_result()?;
    if stop.reason == Some(expected) {
        return Ok(());
    }
    let expected = serde_json::json!(expected);
    let expected = expected.as_str().unwrap_or_default();
    let actual = stop.name;
    let message = format!("the turn ended with `{actual}`, and not with `{expected}`");
    Err(Failure::new(message))
}
