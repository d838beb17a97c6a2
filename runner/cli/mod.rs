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
mod first_use;
mod guess;
mod help;
mod image;
mod include;
mod input;
mod launch;
mod log;
mod logger;
mod login;
mod output;
mod overview;
mod pager;
mod parts;
mod pick;
mod place;
mod pr;
mod prune;
mod ps;
mod registry;
mod resume;
mod review;
mod run;
mod run_record;
mod serve;
mod setup;
mod shell;
mod signals;
mod start;
mod stdio;
mod task_list;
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

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::base::failure::{Context, Result};
use crate::base::home::Home;
use crate::base::text;
use crate::config::record::{Catalog, EngineKind};

/// The most open files that are asked for, since macOS refuses more.
const MAX_OPEN_FILES: u64 = 10_240;

/// Run a coding agent in a container that sees one folder, and reaches only the servers that you
/// allow
#[derive(Parser)]
#[command(name = "acp-runner", version, max_term_width = 100)]
struct Cli {
    /// Say more on stderr
    #[arg(short, long, global = true, action = clap::ArgAction::Count)]
    verbose: u8,
    /// Where the containers run [default: docker, or what config.json says]
    #[arg(long, global = true, value_enum)]
    engine: Option<EngineKind>,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Chat with an agent, or serve it to an editor over ACP
    Up(up::Args),
    /// Open an agent's own terminal interface
    Tui(tui::Args),
    /// Give an agent one prompt, and print its answer
    Run(run::Args),
    /// List the tasks in this folder, and how each went
    Tasks(tasks::Args),
    /// Follow a background task, and answer its questions
    Attach(attach::Args),
    /// Serve the agents to VS Code and other Agent Host Protocol clients
    Serve(serve::Args),
    /// Show what an agent has changed in its copy of your folder
    Diff(diff::Args),
    /// Write those changes into your folder
    Apply(apply::Args),
    /// Read the tasks' work full-screen, comment on it, and take what is good
    Review(review::Args),
    /// Push a task as a branch, and open or update its pull request
    Pr(pr::Args),
    /// Merge your own latest changes into a task
    Update(update::Args),
    /// Throw away a task, or some of its changes
    Discard(discard::Args),
    /// Let agents see a path that git once ignored
    Include(include::Args),
    /// List what was asked, run, changed and answered here
    Log(log::Args),
    /// Take back an agent's last step, an apply or a discard
    Undo(undo::Args),
    /// Sign an agent in to your account
    Login(login::Args),
    /// Open a shell in an agent's container
    Shell(shell::Args),
    /// Add agents to Zed, JetBrains, VS Code, Neovim or Emacs
    Setup(setup::Args),
    /// Test that agents work here, with no key
    Check(check::Args),
    /// List the agents, or add one
    #[command(subcommand)]
    Agents(agents::Command),
    /// Keep keys and other secrets
    #[command(subcommand)]
    Vault(vault::Command),
    /// Download, export, import or update the agents' programs
    #[command(subcommand)]
    Parts(parts::Command),
    /// Show or install the compilers that a project needs
    Tools(tools::Args),
    /// Make an agent's image for Kubernetes
    Image(image::Args),
    /// Trust a folder, so that agents work in it directly
    Trust(trust::Args),
    /// Let every agent reach a server
    Allow(allow::Args),
    /// List or forget what you have agreed to "always in this folder"
    Answers(answers::Args),
    /// List the running containers
    Ps(ps::Args),
    /// Stop containers and background tasks
    Down(down::Args),
    /// Free the space of what is no longer needed
    Prune(prune::Args),
    /// Check that this computer can run agents
    Doctor(doctor::Args),
    /// Print a shell's completion script
    Completions(completions::Args),
    /// Hold a spare machine for `--keep`
    #[command(hide = true)]
    Spare,
    /// An agent's name, with its flags.
    #[command(external_subcommand)]
    Start(Vec<OsString>),
}

impl Command {
    async fn run(self, home: &Home) -> Result<ExitCode> {
        if !matches!(self, Self::Completions(_)) {
            // A command that needs the answer asks again, and reports the failure.
            drop(crate::engine::Owner::settle_origin(home));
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
            Self::Start(words) => return Box::pin(start(words, home)).await,
            Self::Review(args) => Box::pin(args.run(home)).await,
            Self::Tasks(args) => Box::pin(args.run(home)).await,
            Self::Login(args) => args.run(home).await,
            Self::Image(args) => Box::pin(args.run(home)).await,
            Self::Spare => crate::machine::hold_spare(home).await,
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

/// Parses the command line. An editor signs in by appending `login HANDLE` to its `up AGENT
/// [FLAGS]`. What is appended is never parsed, so nothing in it can become a flag.
fn parse(words: &[OsString]) -> Cli {
    for at in (0..words.len()).filter(|at| words[*at] == crate::gate::LOGIN_WORD) {
        // Where the word is a flag's value or an agent's name, what comes before it is incomplete.
        if let Ok(Cli {
            verbose,
            engine,
            command: Some(Command::Up(up)),
        }) = Cli::try_parse_from(&words[..at])
        {
            let handle = words
                .get(at + 1)
                .map(|handle| handle.to_string_lossy().into_owned());
            return Cli {
                verbose,
                engine,
                command: Some(Command::Login(up.into_login(handle))),
            };
        }
    }
    let matches = help::grouped(Cli::command()).get_matches_from(words);
    Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())
}

/// Starts the agent that the first word names, or else says what that word may have meant.
async fn start(words: Vec<OsString>, home: &Home) -> Result<ExitCode> {
    let name = words[0].to_string_lossy();
    let agents = Catalog::open(home)?.ids()?;
    if agents.contains(&*name) {
        return start::Args::from_words(words).run(home).await;
    }
    let mut command = Cli::command();
    let known = command.get_subcommands().map(clap::Command::get_name);
    let nearest = text::nearest(&name, known.chain(agents.iter().map(String::as_str)));
    let tip = match nearest {
        Some(word) => format!("; did you mean `{word}`?"),
        None => String::new(),
    };
    let message = format!(
        "{} is neither a command nor an agent{tip}",
        text::quoted(&name)
    );
    command
        .error(clap::error::ErrorKind::InvalidSubcommand, message)
        .exit()
}

/// Raises the limit on open files. Each bridged connection takes a descriptor, and the usual soft
/// limit is 256 or 1024.
fn raise_file_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let limit = getrlimit(Resource::Nofile);
    let allowed = limit.maximum.unwrap_or(u64::MAX).min(MAX_OPEN_FILES);
    let wanted = allowed.max(limit.current.unwrap_or(u64::MAX));
    let raised = Rlimit {
        current: Some(wanted),
        ..limit
    };
    let _ = setrlimit(Resource::Nofile, raised);
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let cli = parse(&std::env::args_os().collect::<Vec<_>>());
    logger::start(cli.verbose);
    raise_file_limit();
    // Docker builds every image, from the record's own and not from the one that a cluster is told.
    if matches!(cli.command, Some(Command::Image(_))) {
        EngineKind::choose(EngineKind::Docker);
    } else if let Some(engine) = cli.engine {
        EngineKind::choose(engine);
    }
    crate::fronts::tty::restore_on_panic();

    run_to_end(cli.command).unwrap_or_else(|failure| {
        output::print_failure(&failure);
        ExitCode::FAILURE
    })
}

/// Runs a command, or with none the overview, on a runtime of its own.
fn run_to_end(command: Option<Command>) -> Result<ExitCode> {
    // An IDE starts twenty of us, and a message that stays on one thread wakes no other.
    let has_many_agents = matches!(command, Some(Command::Serve(_) | Command::Check(_)));
    let workers = if has_many_agents { 2 } else { 1 };
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(workers)
        .enable_all()
        .build()
        .context(|| "cannot start")?;
    let home = Home::find()?;

    let code = match command {
        Some(command) => runtime.block_on(Box::pin(command.run(&home))),
        None => runtime
            .block_on(Box::pin(overview::run(&home)))
            .map(|()| ExitCode::SUCCESS),
    };
    runtime.block_on(crate::base::task::finish());
    // A read of stdin cannot be cancelled, and must not hold up the exit.
    runtime.shutdown_background();
    code
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_two_flags_of_a_command_collide() {
        <super::Cli as clap::CommandFactory>::command().debug_assert();
    }
}
