//! The command line: a file for each command, which parses, calls the library and prints.

mod agents;
mod allow;
mod answers;
mod apply;
mod attach;
mod branch;
mod check;
mod completions;
mod copy;
mod detach;
mod diff;
mod discard;
mod doctor;
mod down;
mod guess;
mod image;
mod include;
mod launch;
mod log;
mod logger;
mod login;
mod output;
mod parts;
mod pick;
mod place;
mod pr;
mod prune;
mod ps;
mod registry;
mod run;
mod run_record;
mod serve;
mod setup;
mod shell;
mod stdio;
mod tasks;
mod tidy;
mod tools;
mod trust;
mod tui;
mod undo;
mod up;
mod update;
mod vault;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::base::failure::{Context, Result};
use crate::base::home::Home;
use crate::config::record::EngineKind;

/// Run any ACP coding agent in a container that sees one folder and reaches only the
/// hosts it was given
#[derive(Parser)]
#[command(name = "acp-runner", version, max_term_width = 100)]
struct Cli {
    /// Say more on stderr
    #[arg(short, long, global = true, action = clap::ArgAction::Count)]
    verbose: u8,
    /// Where machines run [default: docker, or what config.json says]
    #[arg(long, global = true, value_enum)]
    engine: Option<EngineKind>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Speak ACP on stdio for an editor, or chat on a terminal
    Up(up::Args),
    /// Run the agent's own terminal interface in its machine
    Tui(tui::Args),
    /// Run one turn and print the answer
    Run(run::Args),
    /// List the tasks in this folder
    Tasks(tasks::Args),
    /// Follow a detached run, answer its questions, and go on as a chat
    Attach(attach::Args),
    /// Serve the agents to VS Code and other Agent Host Protocol clients
    Serve(serve::Args),
    /// Show the changes that an agent's copy of a folder holds
    Diff(diff::Args),
    /// Write those changes into the folder
    Apply(apply::Args),
    /// Push a task as a branch, and open or update its pull request
    Pr(pr::Args),
    /// Merge the folder as it is now into a task
    Update(update::Args),
    /// Give up the copy, or some of its changes
    Discard(discard::Args),
    /// Let copies have a path that they leave out because it was once ignored
    Include(include::Args),
    /// List an agent's turns and applies in a folder
    Log(log::Args),
    /// Take back a turn, an apply or a discard
    Undo(undo::Args),
    /// Run the agent's own sign-in in its machine
    Login(login::Args),
    /// Open a shell in the agent's machine, with no secrets
    Shell(shell::Args),
    /// Print the entries for an editor's settings, or add them
    Setup(setup::Args),
    /// Take agents through a whole turn against a scripted model, with no key
    Check(check::Args),
    /// List the agents, add one from the registry, or store a record
    #[command(subcommand)]
    Agents(agents::Command),
    /// Keep keys and other secrets
    #[command(subcommand)]
    Vault(vault::Command),
    /// List, build, import and bump the agents' programs
    #[command(subcommand)]
    Parts(parts::Command),
    /// Show the toolchains that a folder calls for, or install them
    Tools(tools::Args),
    /// Make an agent's machine as one image, for Kubernetes
    Image(image::Args),
    /// Trust a folder, so that agents work in it directly
    Trust(trust::Args),
    /// Let every machine reach a host
    Allow(allow::Args),
    /// List or forget what you have agreed to "always in this folder"
    Answers(answers::Args),
    /// List the running machines
    Ps(ps::Args),
    /// Stop machines and detached runs
    Down(down::Args),
    /// Free the space of what is no longer needed
    Prune(prune::Args),
    /// Check that machines can run here
    Doctor(doctor::Args),
    /// Print a shell's completion script
    Completions(completions::Args),
    /// Hold a spare machine for `--keep`
    #[command(hide = true)]
    Spare,
}

impl Command {
    async fn run(self, home: &Home) -> Result<ExitCode> {
        if !matches!(self, Self::Completions(_)) {
            // A command that needs the answer asks again, and reports the failure.
            drop(crate::sandbox::engine::Owner::settle_origin(home));
        }
        let done = match self {
            Self::Up(args) => return args.run(home).await,
            Self::Run(args) => return args.run(home).await,
            Self::Tui(args) => return args.run(home).await,
            Self::Check(args) => return args.run(home).await,
            Self::Doctor(args) => return args.run(home).await,
            Self::Shell(args) => return Box::pin(args.run(home)).await,
            Self::Diff(args) => return args.run(home).await,
            Self::Attach(args) => return args.run(home).await,
            Self::Tasks(args) => args.run(home).await,
            Self::Login(args) => args.run(home).await,
            Self::Image(args) => Box::pin(args.run(home)).await,
            Self::Spare => crate::sandbox::machine::hold_spare(home).await,
            Self::Serve(args) => args.run(home).await,
            Self::Apply(args) => args.run(home).await,
            Self::Pr(args) => Box::pin(args.run(home)).await,
            Self::Update(args) => Box::pin(args.run(home)).await,
            Self::Discard(args) => Box::pin(args.run(home)).await,
            Self::Include(args) => args.run(home),
            Self::Log(args) => args.run(home).await,
            Self::Undo(args) => args.run(home).await,
            Self::Setup(args) => args.run(home).await,
            Self::Completions(args) => {
                args.run();
                Ok(())
            }
            Self::Agents(command) => command.run(home).await,
            Self::Vault(command) => command.run(home),
            Self::Parts(command) => command.run(home).await,
            Self::Tools(args) => args.run(home).await,
            Self::Trust(args) => args.run(home),
            Self::Allow(args) => args.run(home),
            Self::Answers(args) => args.run(home),
            Self::Prune(args) => args.run(home).await,
            Self::Ps(args) => args.run(home).await,
            Self::Down(args) => args.run(home).await,
        };
        done.map(|()| ExitCode::SUCCESS)
    }
}

/// An editor signs in by appending `login HANDLE` to its `up AGENT [FLAGS]`. What is appended is
/// never parsed, so nothing in it can become a flag.
fn parse(words: &[OsString]) -> Cli {
    for at in (0..words.len()).filter(|at| words[*at] == crate::gate::LOGIN_WORD) {
        // Where the word is a flag's value or an agent's name, what comes before it is incomplete.
        if let Ok(Cli {
            verbose,
            engine,
            command: Command::Up(up),
        }) = Cli::try_parse_from(&words[..at])
        {
            let handle = words
                .get(at + 1)
                .map(|handle| handle.to_string_lossy().into_owned());
            return Cli {
                verbose,
                engine,
                command: Command::Login(up.into_login(handle)),
            };
        }
    }
    Cli::parse_from(words)
}

/// Each bridged connection takes a descriptor, and the usual soft limit is 256 or 1024.
fn raise_file_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let limit = getrlimit(Resource::Nofile);
    // macOS refuses more than this.
    let wanted = limit
        .maximum
        .unwrap_or(u64::MAX)
        .min(10_240)
        .max(limit.current.unwrap_or(u64::MAX));
    let _ = setrlimit(
        Resource::Nofile,
        Rlimit {
            current: Some(wanted),
            ..limit
        },
    );
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let cli = parse(&std::env::args_os().collect::<Vec<_>>());
    logger::start(cli.verbose);
    raise_file_limit();
    // Docker builds every image, from the record's own and not from the one that a cluster is told.
    let builder = matches!(cli.command, Command::Image(_)).then_some(EngineKind::Docker);
    builder
        .or(cli.engine)
        .into_iter()
        .for_each(EngineKind::choose);
    let run = || {
        // An IDE starts twenty of us, and a message that stays on one thread wakes no other.
        crate::fronts::tty::restore_on_panic();
        let workers = if matches!(cli.command, Command::Serve(_) | Command::Check(_)) {
            2
        } else {
            1
        };
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(workers)
            .enable_all()
            .build()
            .context(|| "cannot start")?;
        let code = runtime.block_on(Box::pin(cli.command.run(&Home::find()?)));
        runtime.block_on(crate::base::task::finish());
        // A read of stdin cannot be cancelled, and must not hold up the exit.
        runtime.shutdown_background();
        code
    };
    run().unwrap_or_else(|failure| {
        output::print_failure(&failure);
        ExitCode::FAILURE
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_two_flags_of_a_command_collide() {
        <super::Cli as clap::CommandFactory>::command().debug_assert();
    }
}
