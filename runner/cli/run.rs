//! `run AGENT [PROMPT]`

use std::io::IsTerminal;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use futures_util::FutureExt;
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use super::apply::Unreviewed;
use super::launch::{SessionArgs, duration};
use super::output;
use crate::base::failure::{Context, Failure, Result};
use crate::base::home::Home;
use crate::base::{document, task};
use crate::fronts::terminal::{Ending, Events, Halt, View, take_turn};
use crate::gate;
use crate::session::Client;
use crate::session::schema::StopReason;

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
    agent: String,
    /// Its words are joined, and a - among them stands for standard input [default: -]
    prompt: Vec<String>,
    /// Print the turn's events, one JSON object to a line
    #[arg(long)]
    json: bool,
    /// Cancel after this long, as in 90s or 10m, counting the machine's start
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    timeout: Option<Duration>,
    /// When the turn finishes in a copy, apply all of its changes or none
    #[arg(long)]
    apply: bool,
    #[command(flatten)]
    session: SessionArgs,
}

impl Args {
    pub async fn run(mut self, home: &Home) -> Result<ExitCode> {
        self.session.machine.policy.no_ask |= self.json || self.apply || !output::is_interactive();
        let ending = self.take_turn(home).await.unwrap_or_else(Ending::Failed);
        let (reason, code) = outcome(&ending);
        let mut event = json!({ "reason": reason, "exitCode": code });
        if let Ending::Failed(failure) = &ending {
            output::print_failure(failure);
            event["error"] = json!({ "message": failure.to_string(), "hint": failure.hint() });
        } else if code != 0 {
            output::note(ending.words());
        }
        if self.json {
            Events::print("end", &event);
        }
        Ok(code.into())
    }

    async fn take_turn(&self, home: &Home) -> Result<Ending> {
        let launcher = self.session.launcher(home, &self.agent)?;
        let folders = self.session.machine.folders(&launcher)?;
        let mut halted = std::pin::pin!(halt(self.timeout)?.fuse());
        let options = gate::Options { will_apply: self.apply, ..self.session.gate_options()? };
        let mut client = Client::connect(launcher.clone(), options).await?;
        let open = async {
            let words = self.prompt.clone();
            let prompt = task::blocking(move || read_prompt(&words)).await?;
            client.initialize().await?;
            Result::<_>::Ok((prompt, client.new_session(folders.cwd().into()).await?))
        };
        let opened = tokio::select! {
            opened = open => opened,
            // Closing would wait for a build. Whatever has started ends with our links.
            halt = &mut halted => return Ok(Ending::Halted(halt)),
        };
        let taken = async {
            let ((prompt, session), halted) = (opened?, &mut halted);
            if self.json {
                let about =
                    json!({ "agent": self.agent, "sessionId": session, "cwd": folders.cwd() });
                Events::print("session", &about);
                return take_turn(&mut client, &session, &prompt, &mut Events, false, halted).await;
            }
            let (mut view, has_person) = (View::for_run(folders.cwd()), output::is_interactive());
            view.wait();
            let taken = take_turn(&mut client, &session, &prompt, &mut view, has_person, halted);
            let taken = taken.await;
            view.end_line();
            taken
        }
        .await;
        let _turns = client.close().await.turns;
        let ending = taken?.ending;
        if self.apply && folders.is_copy && matches!(ending, Ending::Stopped(StopReason::EndTurn)) {
            let found = tokio::select! {
                found = Box::pin(Unreviewed::find(&launcher, &folders)) => found?,
                halt = halted => return Ok(Ending::Halted(halt)),
            };
            // Once the writing has begun, a signal waits for its end.
            if let Some(found) = found {
                found.apply().await?;
            }
        }
        Ok(ending)
    }
}

fn outcome(ending: &Ending) -> (&'static str, u8) {
    match ending {
        Ending::Stopped(StopReason::EndTurn) => ("end_turn", 0),
        Ending::Failed(_) => ("error", 1),
        Ending::Stopped(StopReason::Refusal) => ("refusal", 3),
        Ending::Stopped(StopReason::MaxTokens) => ("max_tokens", 4),
        Ending::Stopped(StopReason::MaxTurnRequests) => ("max_turn_requests", 5),
        Ending::Stopped(_) => ("cancelled", 6),
        Ending::Halted(halt) | Ending::Abandoned(halt) => match halt {
            Halt::TimedOut => ("timeout", 124),
            Halt::Interrupted => ("interrupted", 130),
            Halt::Terminated => ("terminated", 143),
        },
    }
}

/// Catches the signals from now on.
fn halt(timeout: Option<Duration>) -> Result<impl Future<Output = Halt>> {
    let catch = |kind| signal(kind).context(|| "cannot catch signals");
    let (mut interrupt, mut terminate) =
        (catch(SignalKind::interrupt())?, catch(SignalKind::terminate())?);
    let deadline = tokio::time::sleep(timeout.unwrap_or(Duration::MAX));
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => Halt::Interrupted,
            _ = terminate.recv() => Halt::Terminated,
            () = deadline => Halt::TimedOut,
        }
    })
}

/// Standard input is read only when asked for: CI often leaves it open with nothing to come.
fn read_prompt(words: &[String]) -> Result<String> {
    let input = || {
        document::text_from(std::io::stdin())
            .map_err(|problem| problem.in_file(Path::new("standard input")))
    };
    let prompt = match words.iter().position(|word| word == "-") {
        Some(at) => {
            let pieces = [words[..at].join(" "), input()?, words[at + 1..].join(" ")];
            pieces.into_iter().filter(|piece| !piece.is_empty()).collect::<Vec<_>>().join("\n\n")
        }
        None if words.is_empty() && !std::io::stdin().is_terminal() => input()?,
        None => words.join(" "),
    };
    if prompt.trim().is_empty() {
        return Err(Failure::new("the prompt is empty")
            .with_hint("give it after the agent's name, or on standard input"));
    }
    Ok(prompt)
}
