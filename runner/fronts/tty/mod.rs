//! Joins the person's terminal to a process in a machine, as `ssh` does.

mod dialog;
mod dropped;
mod filter;
mod keys;
mod questions;

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::signal::unix::{SignalKind, signal};

pub(super) use dropped::picture_type;
use filter::Filter;
pub use keys::Keys;
pub use questions::{Overlays, Terminal};

use crate::base::failure::{Context, Result};
use crate::link::{Process, Spawn, Status, terminal_size};

/// The kind of terminal that programs are told of. The person's own may have no description in the
/// image, and this one always has.
const TERM: &str = "TERM=xterm-256color";
/// The variables by which programs choose their colours and keys.
const TERMINAL_VARIABLES: [&str; 5] = [
    "COLORTERM",
    "COLORFGBG",
    "NO_COLOR",
    "TERM_PROGRAM",
    "TERM_PROGRAM_VERSION",
];
/// How long output is awaited after the process has ended. A process left in the background can
/// hold the terminal open for ever.
const LAST_OUTPUT_TIMEOUT: Duration = Duration::from_secs(2);
/// The pause between two changes of size. A program that sees both at once sees none.
const RESIZE_PAUSE: Duration = Duration::from_millis(100);
/// Enter, as kitty's keyboard protocol spells it.
const KITTY_ENTER: &[u8] = b"\x1b[13u";
const COPY_BUFFER_BYTES: usize = 64 << 10;

/// Returns whether input comes from a terminal and output goes to one.
pub fn is_present() -> bool {
    io::stdin().is_terminal() && io::stdout().is_terminal()
}

/// Runs `command` on our own input and output. It gets a terminal if we have one.
pub async fn attach<F: Future<Output = Result<Process>>>(
    command: Spawn,
    spawn: impl FnOnce(Spawn) -> F,
) -> Result<Status> {
    attach_with(
        command,
        spawn,
        async || {},
        async |_: &Path| None,
        Overlays::none(),
    )
    .await
}

/// Runs `command` as [`attach`] does. On a terminal, each Enter waits for `before_enter`, and the
/// runner can interject. `bring_in` returns the path that the machine has for a picture which is
/// dropped on the terminal.
pub async fn attach_with<F: Future<Output = Result<Process>>>(
    mut command: Spawn,
    spawn: impl FnOnce(Spawn) -> F,
    before_enter: impl AsyncFn(),
    bring_in: impl AsyncFn(&Path) -> Option<PathBuf>,
    interjections: Overlays,
) -> Result<Status> {
    let attached = if is_present() {
        command.terminal = size();
        // The command's own variables stay last.
        command.env.splice(0..0, terminal_variables());
        let process = spawn(command).await?;
        let mut filter = Filter::default();
        let ended = on_terminal(process, &mut filter, before_enter, bring_in, interjections).await;
        questions::write_now(&filter.finish());
        ended
    } else {
        drop(interjections);
        on_pipes(spawn(command).await?).await
    };
    attached.context(|| "lost the process in the machine")
}

/// Returns the `NAME=value` entries that describe the person's terminal to a program.
fn terminal_variables() -> Vec<String> {
    let mut entries = Vec::new();
    for name in TERMINAL_VARIABLES {
        if let Ok(value) = std::env::var(name) {
            entries.push(format!("{name}={value}"));
        }
    }
    entries.push(TERM.to_owned());
    entries
}

/// Returns the terminal's size, as the link encodes it.
fn size() -> u32 {
    let (rows, columns) = console::Term::stdout().size();
    terminal_size(rows, columns)
}

/// Passes keys and changes of size to a process, and its output to the screen, until it ends.
async fn on_terminal(
    process: Process,
    filter: &mut Filter,
    before_enter: impl AsyncFn(),
    bring_in: impl AsyncFn(&Path) -> Option<PathBuf>,
    mut interjections: Overlays,
) -> io::Result<Status> {
    let mut keys = Keys::raw()?;
    let mut resizes = signal(SignalKind::window_change())?;
    // The process's output waits while a question has the screen.
    let screen = tokio::sync::Mutex::new(());
    let type_keys = async {
        loop {
            let typed = tokio::select! {
                typed = keys.next() => typed,
                interjection = interjections.next() => {
                    let _screen = screen.lock().await;
                    if interjection.show(&mut keys).await {
                        redraw(&process).await;
                    }
                    continue;
                }
            };
            let Some(typed) = typed else {
                break;
            };
            let typed = dropped::with_pictures(typed, &bring_in).await;
            if typed.ends_with(b"\r") || typed.ends_with(KITTY_ENTER) {
                before_enter().await;
            }
            // The process may have ended, which the other branches report.
            let _ = process.stdio.clone().write_all(&typed).await;
        }
        io::Error::other("the terminal was closed")
    };
    let follow_size = async {
        loop {
            resizes.recv().await;
            process.resize(size());
        }
    };
    let show = async {
        let stdout = tokio::io::stdout();
        let output = copy_output(process.stdio.clone(), stdout, Some(filter), &screen);
        let mut output = std::pin::pin!(output);
        tokio::select! {
            shown = &mut output => shown.and(process.exit.wait().await),
            status = process.exit.wait() => {
                let _ = tokio::time::timeout(LAST_OUTPUT_TIMEOUT, output).await;
                status
            }
        }
    };
    tokio::select! {
        status = show => status,
        error = type_keys => Err(error),
        never = follow_size => never,
    }
}

/// Has a program draw its screen again, which it does when that changes its size.
async fn redraw(process: &Process) {
    process.resize(size() - 1);
    tokio::time::sleep(RESIZE_PAUSE).await;
    process.resize(size());
}

/// Joins a process to our input, output and errors, until it ends.
async fn on_pipes(process: Process) -> io::Result<Status> {
    let mut input = process.stdio.clone();
    let _feed = crate::base::task::spawn(async move {
        let _ = tokio::io::copy(&mut tokio::io::stdin(), &mut input).await;
        input.shutdown().await
    });

    let mut stdout_filter = filter_for(&io::stdout());
    let mut stderr_filter = filter_for(&io::stderr());
    // Nothing interjects here, and neither stream is to wait for the other.
    let stdout_lock = tokio::sync::Mutex::new(());
    let stderr_lock = tokio::sync::Mutex::new(());
    let stdout = copy_output(
        process.stdio,
        tokio::io::stdout(),
        stdout_filter.as_mut(),
        &stdout_lock,
    );
    let stderr = copy_output(
        process.stderr,
        tokio::io::stderr(),
        stderr_filter.as_mut(),
        &stderr_lock,
    );
    let ended = tokio::try_join!(stdout, stderr, process.exit.wait());
    match ended {
        // A reader that has gone, such as `head`, is no error.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(Status::Code(0)),
        ended => ended.map(|((), (), status)| status),
    }
}

/// Returns a filter for an output that is a terminal. Any other gets the bytes as they are.
fn filter_for(output: &impl IsTerminal) -> Option<Filter> {
    if output.is_terminal() {
        Some(Filter::default())
    } else {
        None
    }
}

/// Copies a stream to its end, and holds `screen` for each write.
async fn copy_output(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    mut filter: Option<&mut Filter>,
    screen: &tokio::sync::Mutex<()>,
) -> io::Result<()> {
    let mut buffer = vec![0; COPY_BUFFER_BYTES];
    while let count @ 1.. = from.read(&mut buffer).await? {
        let _screen = screen.lock().await;
        let bytes = &buffer[..count];
        match &mut filter {
            Some(filter) => to.write_all(&filter.pass(bytes)).await?,
            None => to.write_all(bytes).await?,
        }
        to.flush().await?;
    }
    Ok(())
}

/// Puts the terminal back before a panic is printed, which is before any destructor runs.
pub fn restore_on_panic() {
    let Ok(modes) = rustix::termios::tcgetattr(std::io::stdin()) else {
        return;
    };
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        let now = rustix::termios::OptionalActions::Now;
        let _ = rustix::termios::tcsetattr(std::io::stdin(), now, &modes);
        report(panic);
    }));
}
