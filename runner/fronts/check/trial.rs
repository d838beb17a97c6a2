//! One agent's way through the steps.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::model::Model;
use super::steps::{ScriptedSession, Steps};
use super::{Matrix, Report, Step, Verdict, stage, work};
use crate::base::arch::Arch;
use crate::base::failure::{Context, Failure, Result};
use crate::base::machine_paths::SCRATCH;
use crate::base::progress::Progress;
use crate::base::text;
use crate::config::part::Part;
use crate::config::toolchain::Tools;
use crate::folders::{Folder, Folders};
use crate::gate;
use crate::link::Status;
use crate::machine::{self, Launcher, Machine, Purpose};
use crate::network::Network;
use crate::part;
use crate::session::{self, Client, EngineMachines, Opening};

/// How long a client may take to close, which includes its agent's time to exit.
const CLOSE_TIMEOUT: Duration = stage::EXIT_TIMEOUT.saturating_mul(2);

struct Trial<'a> {
    matrix: &'a Matrix,
    report: Report,
    progress: Progress,
    /// How the agent ended in each of its machines so far.
    exits: Vec<Option<Status>>,
    /// The folder that stands for the person's home.
    home: Option<tempfile::TempDir>,
}

/// Takes one agent through the steps, and returns its report.
pub async fn run(matrix: &Matrix, id: &str) -> Report {
    let mut trial = Trial {
        matrix,
        report: Report {
            id: text::one_line(id),
            ..Report::default()
        },
        progress: Progress::start(&format!("checking {id}")),
        exits: Vec::new(),
        home: None,
    };
    trial.take_steps(id).await;
    let mut report = trial.report;
    let failed = report
        .steps
        .iter()
        .find(|(_, verdict)| matches!(verdict, Verdict::Fail(_)));
    if let Some((&step, _)) = failed {
        report.fill_remaining(&Verdict::Blocked(step));
    }
    report
}

impl Trial<'_> {
    /// Takes the steps in order, up to one whose failure leaves the rest nothing to work with.
    async fn take_steps(&mut self, id: &str) -> Option<()> {
        let (launcher, model) = self.part(id).await?;
        self.report
            .steps
            .extend(stage::unsupported(&launcher.agent));

        let client = self.connect(&launcher);
        let session = self.open(&client).await;
        let session = match session {
            Some(session) if self.is_due(Step::Turn) => session,
            unused => {
                drop(unused);
                self.close(&client).await;
                return None;
            }
        };
        // No agent runs in this machine, which shares the volumes of those where one does.
        let inspector = launcher.start(Folders::NONE, Purpose::Shell).await;
        let inspector = self.or_fail(Step::Turn, inspector)?;
        let session_id = session.session.id.clone();
        let steps = Steps {
            agent: &launcher.agent,
            model: &model,
            inspector: &inspector,
            session_id,
        };

        let has_turn_passed = self.take(Step::Turn, steps.turn(&session)).await.is_some();
        if has_turn_passed {
            self.take(Step::Setup, async { steps.setup() }).await;
            self.take(Step::Mcp, steps.mcp(&session)).await;
            self.take(Step::Cancel, steps.cancel(&session)).await;
        }
        self.close(&client).await;
        if has_turn_passed {
            let client = self.connect(&launcher);
            self.take(Step::Load, steps.load(&client)).await;
            self.close(&client).await;
            self.take(Step::Secrets, steps.secrets()).await;
            let exited = steps.exit(&self.exits);
            self.take(Step::Exit, async { exited }).await;
            Box::pin(self.work(&launcher, &steps)).await;
        }
        inspector.stop().await;
        // Any step's calls may be among them, so they are judged last.
        let refusals = steps.refusals(&launcher.hosts.surprises());
        if has_turn_passed {
            self.or_fail(Step::Turn, refusals);
        }
        Some(())
    }

    /// Takes the step `work`, in machines of its own.
    async fn work(&mut self, trial_launcher: &Launcher, steps: &Steps<'_>) -> Option<()> {
        if !self.is_due(Step::Work) {
            return None;
        }
        if self.matrix.engine.builder().is_none() {
            let reason = "a cluster cannot install the toolchains that it needs";
            self.report
                .steps
                .insert(Step::Work, Verdict::Unsupported(reason.into()));
            return None;
        }
        self.progress.stage(&Step::Work.name());
        let started = Box::pin(self.start_project(trial_launcher)).await;
        let (launcher, project) = self.or_fail(Step::Work, started)?;
        match project.run(&work::FETCH_TOOLS).await {
            Ok(_) => {
                let client = self.connect(&launcher);
                self.take(Step::Work, steps.work(&client, &project)).await;
                self.close(&client).await;
            }
            Err(failure) => {
                let reason = text::for_display(&failure.to_string());
                self.report
                    .steps
                    .insert(Step::Work, Verdict::Unavailable(reason));
            }
        }
        project.stop().await;
        Some(())
    }

    /// Makes the project, and starts a machine for it in which no agent runs.
    async fn start_project(&self, trial_launcher: &Launcher) -> Result<(Arc<Launcher>, Machine)> {
        let path = self.matrix.projects.path().join(&*trial_launcher.agent.id);
        work::write_project(&path).context(|| "cannot make the project")?;
        let launcher = work::launcher(trial_launcher, Folder::open(&path)?);
        let folders = launcher.folders(None, &[])?;
        // The person may trust a folder above it.
        if folders.trusted {
            return Err(Failure::new(format!("{} is trusted", folders.main()))
                .with_hint("set TMPDIR to a folder that is not"));
        }
        let machine = launcher.start(folders, Purpose::Shell).await?;
        Ok((launcher, machine))
    }

    /// Takes the step `part`. If a download cannot be reached, every step is unavailable.
    async fn part(&mut self, id: &str) -> Option<(Arc<Launcher>, Model)> {
        self.progress.stage(&Step::Part.name());
        let began = Instant::now();
        let built = self.build(id).await;
        self.report.times.insert(Step::Part, began.elapsed());
        if let Err(failure) = &built
            && matches!(failure.downcast(), Some(part::Error::Unreachable { .. }))
        {
            let reason = text::for_display(&failure.to_string());
            self.report.fill_remaining(&Verdict::Unavailable(reason));
            return None;
        }
        self.report.steps.insert(Step::Part, Verdict::Pass);
        self.or_fail(Step::Part, built)
    }

    /// Starts the scripted model, and builds the agent's parts for a launcher that uses it.
    async fn build(&mut self, id: &str) -> Result<(Arc<Launcher>, Model)> {
        let Matrix {
            catalog,
            engine,
            scratch,
            ..
        } = self.matrix;
        let mut agent = catalog.describe(id)?;
        catalog.check_machine(&agent)?;
        if let Some(part) = &agent.machine.part {
            let part = Part::named(&catalog.home, part)?;
            let arch = engine.builder().map_or(Arch::X64, |builder| builder.arch);
            self.report.version = part.version(arch);
        }

        let started = async { Model::start(work::servers()?).await }.await;
        let model = started.context(|| "cannot start the scripted model")?;
        agent.folders.clear();
        stage::prepare(&mut agent, &model);
        let home = stage::home_for(&agent).context(|| "cannot make the trial's home")?;
        let options = machine::Options {
            seed_home: Some(self.home.insert(home).path().to_owned()),
            network: Network::None,
            tools: Some(Tools::Off),
            scratch: Some(scratch.clone()),
            scripted_model: Some(model.port),
            ..machine::Options::default()
        };
        let launcher = Launcher::new(catalog.home.clone(), catalog.vault.clone(), agent, options);
        let (_, parts) = launcher.build().await?;
        // The source that answered may not be the first.
        self.report.version = parts.first().map(|part| part.version.clone());
        Ok((launcher, model))
    }

    fn connect(&self, launcher: &Arc<Launcher>) -> Arc<Client> {
        let gate = gate::Options {
            trace: self.matrix.options.trace.clone(),
            ..gate::Options::default()
        };
        let options = session::Options {
            gate,
            has_forms: false,
        };
        Client::start(launcher.clone(), EngineMachines::new(), options)
    }

    /// Takes the steps `handshake` and `session`.
    async fn open(&mut self, client: &Arc<Client>) -> Option<ScriptedSession> {
        let init_response = self.take(Step::Handshake, client.initialize()).await?;
        if self.report.version.is_none() {
            let own_version = init_response["agentInfo"]["version"].as_str();
            self.report.version = own_version.map(text::one_line);
        }
        self.take(
            Step::Session,
            ScriptedSession::open(client, Opening::New, SCRATCH),
        )
        .await
    }

    /// Closes a client, and notes how its agents ended.
    async fn close(&mut self, client: &Client) {
        match tokio::time::timeout(CLOSE_TIMEOUT, client.close()).await {
            Ok(outcome) => self.exits.extend(&outcome.exits),
            Err(_) => self.exits.push(None),
        }
    }

    /// Returns whether a step has no verdict yet.
    fn is_due(&self, step: Step) -> bool {
        !self.report.steps.contains_key(&step)
    }

    /// Takes a step that is due, and notes its verdict. Returns `None` unless it passed.
    async fn take<T>(&mut self, step: Step, work: impl Future<Output = Result<T>>) -> Option<T> {
        if !self.is_due(step) {
            return None;
        }
        self.progress.stage(&step.name());
        let began = Instant::now();
        let timeout = self.matrix.options.timeout;
        let done = tokio::time::timeout(timeout, work)
            .await
            .unwrap_or_else(|_| {
                let late = format!("it did not end in {}", humantime::format_duration(timeout));
                Err(Failure::new(late)
                    .with_hint("on a slow computer, raise --timeout or lower --jobs"))
            });
        self.report.times.insert(step, began.elapsed());
        self.report.steps.insert(step, Verdict::Pass);
        self.or_fail(step, done)
    }

    /// Returns the value, or notes the failure as the step's verdict.
    fn or_fail<T>(&mut self, step: Step, done: Result<T>) -> Option<T> {
        if let Err(failure) = &done {
            self.report
                .steps
                .insert(step, Verdict::Fail(failure.report()));
        }
        done.ok()
    }
}
