//! `run AGENT [PROMPT]`

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use serde_json::json;

use super::apply::Unreviewed;
use super::launch::{SessionArgs, duration};
use super::{first_use, input, output, resume, run_record, signals};
use crate::base::document::Version1;
use crate::base::failure::{Context, Failure, Kind, Result};
use crate::base::home::Home;
use crate::base::{task, text};
use crate::folders::{Folders, Task};
use crate::fronts::terminal::{
    CancelReason, Conversation, Ending, JsonPrinter, LAST_OUTPUT_TIMEOUT, Person, Prompt, Recorder,
    Resume, TurnObserver, View,
};
use crate::machine::{Launcher, Mode};
use crate::session::acp::StopReason;
use crate::session::detached::{Detached, RunInfo};
use crate::session::{Client, EngineMachines, Summary};
use crate::volumes;
use crate::workspace::history;

const EXIT_CODES: &str = "\
Exit codes:
    0  the agent finished its turn      5  it reached its limit of requests
    1  an error                         6  it cut the turn short itself
    2  a wrong command line           124  the time ran out
    3  the agent refused              130  Ctrl-C
    4  it reached its limit of tokens 143  SIGTERM";

#[derive(clap::Args)]
#[command(after_help = EXIT_CODES)]
pub struct Args {
    /// An agent, as `agents list` names it
    agent: String,
    /// Its words are joined, and a - among them stands for standard input [default: -]
    prompt: Vec<String>,
    /// Give the agent this file too; an image goes as one
    #[arg(long, value_name = "FILE")]
    attach: Vec<PathBuf>,
    /// Print the turn's events, one JSON object to a line
    #[arg(long)]
    json: bool,
    /// Add the prompt, the answer, the files and any failure to this file, as Markdown
    #[arg(long, value_name = "FILE")]
    summary: Option<PathBuf>,
    /// Cancel after this long, as in 90s or 10m, counting the machine's start
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    timeout: Option<Duration>,
    /// When the turn finishes in a copy, apply all of its changes or none
    #[arg(long)]
    apply: bool,
    /// Go on with the latest session of this folder or task, or with the one named
    #[arg(long, value_name = "SESSION", num_args = 0..=1, require_equals = true)]
    #[expect(
        clippy::option_option,
        reason = "how clap spells a flag whose value is optional"
    )]
    resume: Option<Option<String>>,
    /// Return at once and leave the turn running; its questions wait for `attach`
    #[arg(long)]
    detach: bool,
    /// This is the process that --detach leaves behind, for this task if it has one
    #[arg(long, hide = true, num_args = 0..=1, require_equals = true)]
    #[expect(
        clippy::option_option,
        reason = "how clap spells a flag whose value is optional"
    )]
    detached: Option<Option<Task>>,
    #[command(flatten)]
    session: SessionArgs,
}

impl Args {
    pub async fn run(mut self, home: &Home) -> Result<ExitCode> {
        if let Some(task) = self.detached.clone() {
            // The prompt comes on standard input, and the events go to the run's file.
            self.session.machine.task = task;
            self.prompt.clear();
            self.json = true;
        } else if self.detach {
            self.start_detached(home).await?;
            return Ok(ExitCode::SUCCESS);
        } else if self.json || self.apply || !output::is_interactive() {
            self.session.machine.policy.no_ask = true;
        }

        // This may ask about trust, so it comes before signals are caught and the clock starts.
        let prepared = self.prepare(home);
        let folders = prepared.as_ref().ok().map(|(folders, _)| folders.clone());
        let run = match &folders {
            Some(folders) if self.detached.is_some() => {
                Some(Detached::in_folders(home, &self.agent, folders))
            }
            _ => None,
        };
        let mut halted = std::pin::pin!(halt(self.timeout, run.clone())?.fuse());

        // With `--apply`, this keeps the turn in the copy until the work is applied.
        let machines = EngineMachines::for_run(self.apply, run.is_some());
        let taken = async {
            let (folders, launcher) = prepared?;
            self.take_turn(launcher, folders, &machines, run.as_ref(), halted.as_mut())
                .await
        };
        let ending = taken.await.unwrap_or_else(Ending::Failed);
        let mut summary = machines.last_turn();
        let has_tried = machines.has_tried();
        drop(machines);

        let (_, code) = outcome(&ending);
        let cause = cause_of(&ending);
        if has_tried && let Some(folders) = &folders {
            let turn = summary.as_mut().map(|summary| &mut summary.operation);
            let logged =
                run_record::log_ending(home, &self.agent, folders, turn, code, cause.as_deref());
            if let Err(error) = logged {
                tracing::debug!("the log lacks the cause: {error}");
            }
        }
        if let Some(file) = &self.summary
            && let Err(failure) = run_record::add_summary(file, summary.as_ref(), cause.as_deref())
        {
            output::print_failure(&failure);
        }

        self.report_unless_halted(ending, summary, halted).await;
        if let Some(run) = run {
            run.set_end(code)?;
        }
        Ok(code.into())
    }

    /// Prints how the turn ended. Nobody may be reading the output, so this gives up soon after a
    /// signal or the deadline.
    async fn report_unless_halted(
        self,
        ending: Ending,
        summary: Option<Summary>,
        halted: impl Future<Output = CancelReason>,
    ) {
        let was_halted = matches!(ending, Ending::Cancelled(_) | Ending::Abandoned(_));
        let gave_up = async {
            if !was_halted {
                halted.await;
            }
            tokio::time::sleep(LAST_OUTPUT_TIMEOUT).await;
        };
        tokio::select! {
            biased;
            () = task::blocking(move || self.report(&ending, summary)) => {}
            () = gave_up => {}
        }
    }

    /// Settles the flags, the folders and their trust, and makes the launcher.
    fn prepare(&mut self, home: &Home) -> Result<(Folders, Arc<Launcher>)> {
        self.session.inherit(home, &self.agent)?;
        let launcher = self.session.launcher(home, &self.agent)?;
        let folders = self.session.machine.folders(&launcher)?;
        let folders = resume::folders(&launcher, folders, self.resume().as_ref());
        if self.resume.is_some() && self.detached.is_none() {
            resume::require_idle(&launcher, &folders)?;
        }
        Ok((folders, launcher))
    }

    fn resume(&self) -> Option<Resume> {
        Some(Resume {
            session: self.resume.clone()?,
            shows_history: false,
        })
    }

    /// Starts the run in the background. All that can fail quickly does so here, where the person
    /// still sees it.
    async fn start_detached(mut self, home: &Home) -> Result<()> {
        let (folders, launcher) = self.prepare(home)?;
        let prompt = read_prompt(&self.prompt)?;
        Prompt::new(String::new(), &self.attach, &folders)?;
        launcher.engine().await?;
        first_use::require_key(&launcher).await?;
        if let Some(task) = &folders.task
            && folders.trusted
            && output::is_interactive()
        {
            ask_about_env(&launcher, folders.main(), task)?;
        }

        let mut launch = self.session.spec(&self.agent)?;
        launch.options.folder = folders.list.first().cloned();
        let info = RunInfo {
            version: Version1,
            folder: folders.main().to_owned(),
            task: folders.task.clone(),
            started_at: history::now(),
            launch,
        };
        let run = Detached::in_folders(home, &self.agent, &folders);
        super::detach::start(home, &run, &info, &prompt, self.json)
    }

    /// Opens the session, takes the one turn, and with `--apply` applies its work.
    async fn take_turn(
        &self,
        launcher: Arc<Launcher>,
        folders: Folders,
        machines: &Arc<EngineMachines>,
        run: Option<&Detached>,
        mut halted: impl Future<Output = CancelReason> + Unpin,
    ) -> Result<Ending> {
        let mut options = self.session.terminal_options()?;
        options.gate.has_no_menu = true;
        let client = Client::start(launcher.clone(), machines.clone(), options);

        let open = async {
            let words = self.prompt.clone();
            let text = task::blocking(move || read_prompt(&words)).await?;
            let prompt = Prompt::new(text, &self.attach, &folders)?;
            first_use::require_key(&launcher).await?;
            let resume = self.resume();
            let conversation = Conversation::open(&client, &folders, resume.as_ref(), drop).await?;
            Result::<_>::Ok((prompt, conversation))
        };
        let opened = tokio::select! {
            opened = open => opened,
            // Closing would wait for a build. Whatever has started ends with our links.
            halt = &mut halted => return Ok(Ending::Cancelled(halt)),
        };

        let taken = async {
            let (prompt, mut conversation) = opened?;
            conversation.remember();
            let audience = self.audience(&conversation.session.id, &folders, run);
            let person = match run {
                Some(run) => Person::Attaching(run),
                None if self.has_person() => Person::AtTerminal,
                None => Person::Nobody,
            };
            let ending = conversation
                .take_turn(prompt, audience, person, &mut halted)
                .await?
                .ending;
            if matches!(&ending, Ending::Failed(failure) if failure.kind() != Kind::Other) {
                conversation.forget();
            }
            Result::<_>::Ok(ending)
        }
        .await;
        client.close().await;

        let ending = taken?;
        if !matches!(ending, Ending::Stopped(StopReason::EndTurn)) {
            return Ok(ending);
        }
        if let Some(failure) = machines.model_failure() {
            return Err(failure);
        }
        if self.apply && folders.is_copy {
            let found = tokio::select! {
                found = Box::pin(Unreviewed::find(&launcher, &folders)) => found?,
                halt = halted => return Ok(Ending::Cancelled(halt)),
            };
            // Once the writing has begun, a signal waits for its end.
            if let Some(found) = found {
                found
                    .apply(machines.last_turn().map(|turn| turn.operation.number))
                    .await?;
            }
        }
        Ok(ending)
    }

    /// Returns what shows the turn's events. With `--json`, it first prints the `session` event.
    fn audience(
        &self,
        session: &str,
        folders: &Folders,
        run: Option<&Detached>,
    ) -> Arc<Mutex<dyn TurnObserver>> {
        if !self.json {
            let mut view = View::for_run(folders.cwd());
            view.wait();
            return Arc::new(Mutex::new(view));
        }
        let event = json!({ "agent": self.agent, "sessionId": session, "cwd": folders.cwd() });
        JsonPrinter::print("session", &event);
        match run {
            Some(run) => Arc::new(Mutex::new(Recorder::new(run.clone()))),
            None => Arc::new(Mutex::new(JsonPrinter)),
        }
    }

    /// Returns whether somebody can answer a question, now or through `attach`.
    fn has_person(&self) -> bool {
        self.detached.is_some() || !self.json && output::is_interactive()
    }

    /// Prints how the turn ended, and its summary.
    fn report(&self, ending: &Ending, summary: Option<Summary>) {
        let (reason, code) = outcome(ending);
        let mut event = json!({ "reason": reason, "exitCode": code });
        if let Ending::Failed(failure) = ending {
            output::print_failure(failure);
            event["error"] = json!({ "message": failure.to_string(), "hint": failure.hint() });
        } else if code != 0 {
            output::note(ending.words());
        }
        if let Some(summary) = summary {
            event["summary"] = summary.to_json();
            if let Some(note) = self.note_on_denials(&summary) {
                output::note(&note);
                event["summary"]["note"] = note.into();
            }
            for request in &summary.operation.activity.requests_refused {
                output::note(&text::one_line(&format!("refused: {request}")));
            }
            output::note(&summary.line());
        }
        if self.json {
            JsonPrinter::print("end", &event);
        }
    }

    /// Returns a note if permissions were denied because nobody could be asked.
    fn note_on_denials(&self, summary: &Summary) -> Option<String> {
        let (mode, way_out) = match self.session.machine.policy.mode.unwrap_or_default() {
            Mode::DryRun => return None,
            Mode::Restricted => ("restricted", "`--mode unrestricted` allows without asking"),
            Mode::Unrestricted => ("unrestricted", "no mode answers \"always\""),
            Mode::FullAccess => ("full-access", "no mode answers \"always\""),
        };
        let count = summary.operation.activity.permissions_denied.len();
        if count == 0 || self.has_person() {
            return None;
        }
        let denied = text::counted(count, "permission");
        Some(format!(
            "denied {denied}, as nobody was there to ask in mode {mode}; {way_out}"
        ))
    }
}

/// Asks here what a detached run cannot: whether the folder's tasks get its `.env` files.
fn ask_about_env(launcher: &Launcher, folder: &str, task: &str) -> Result<()> {
    let (copy, lacking) = volumes::lacking_env(launcher.home(), &launcher.agent, folder, task)?;
    if lacking.is_empty() || launcher.options.no_ask {
        return Ok(());
    }
    let names = text::some_of(lacking.iter().map(text::quoted).collect());
    let question =
        format!("Git ignores {names}, so tasks lack it. Give it to this folder's tasks?");
    match output::yes_or_no(&question) {
        Some(includes) => copy.answer_about_env(includes),
        None => Ok(()),
    }
}

/// Says why the turn did not finish, if it did not.
fn cause_of(ending: &Ending) -> Option<String> {
    match ending {
        Ending::Stopped(StopReason::EndTurn) => None,
        Ending::Failed(failure) => Some(text::for_display(&failure.report())),
        _ => Some(ending.words().to_owned()),
    }
}

/// Returns an ending's name in the `end` event, and its exit code as [`EXIT_CODES`] lists it.
fn outcome(ending: &Ending) -> (&'static str, u8) {
    match ending {
        Ending::Stopped(StopReason::EndTurn) => ("end_turn", 0),
        Ending::Failed(_) => ("error", 1),
        Ending::Stopped(StopReason::Refusal) => ("refusal", 3),
        Ending::Stopped(StopReason::MaxTokens) => ("max_tokens", 4),
        Ending::Stopped(StopReason::MaxTurnRequests) => ("max_turn_requests", 5),
        Ending::Stopped(_) => ("cancelled", 6),
        Ending::Cancelled(halt) | Ending::Abandoned(halt) => match halt {
            CancelReason::TimedOut => ("timeout", 124),
            CancelReason::Interrupted => ("interrupted", 130),
            CancelReason::Terminated => ("terminated", 143),
        },
    }
}

/// Catches the signals from now on. The returned future waits for one of them, for the timeout, or
/// until the detached run is asked to end.
fn halt(
    timeout: Option<Duration>,
    run: Option<Detached>,
) -> Result<impl Future<Output = CancelReason>> {
    let signalled = signals::catch().context(|| "cannot catch signals")?;
    let deadline = tokio::time::sleep(timeout.unwrap_or(Duration::MAX));
    Ok(async move {
        let stopped = OptionFuture::from(run.as_ref().map(Detached::stopped));
        tokio::select! {
            halt = signalled => halt,
            Some(()) = stopped => CancelReason::Terminated,
            () = deadline => CancelReason::TimedOut,
        }
    })
}

/// Joins the prompt's words, with standard input in the place of a `-`. Standard input is read only
/// when asked for: CI often leaves it open with nothing to come.
fn read_prompt(words: &[String]) -> Result<String> {
    let read_input = || input::read_text(std::io::stdin());
    let prompt = match words.iter().position(|word| word == "-") {
        Some(at) => {
            let mut pieces = vec![
                words[..at].join(" "),
                read_input()?,
                words[at + 1..].join(" "),
            ];
            pieces.retain(|piece| !piece.is_empty());
            pieces.join("\n\n")
        }
        None if words.is_empty() && !std::io::stdin().is_terminal() => read_input()?,
        None => words.join(" "),
    };
    if prompt.trim().is_empty() {
        return Err(Failure::new("the prompt is empty")
            .with_hint("give it after the agent's name, or on standard input"));
    }
    Ok(prompt)
}
