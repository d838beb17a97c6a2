//! Joins the person's terminal to a process in a machine, as `ssh` does.

mod dropped;
mod filter;
mod keys;
mod questions;

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::signal::unix::{SignalKind, signal};

use filter::Filter;
pub use keys::Keys;
pub use questions::{Interjections, Terminal};

use crate::base::failure::{Context, Result};
use crate::link::{Process, Spawn, Status, terminal_size};

/// The person's own kind of terminal may have no description in the image. This one always has.
const TERM: &str = "TERM=xterm-256color";
/// Programs choose their colours and keys by these.
const ABOUT_TERMINAL: [&str; 5] = [
    "COLORTERM",
    "COLORFGBG",
    "NO_COLOR",
    "TERM_PROGRAM",
    "TERM_PROGRAM_VERSION",
];
/// A process left in the background can hold the terminal open for ever.
const LAST_OUTPUT_TIMEOUT: Duration = Duration::from_secs(2);
/// A program that sees two changes of size at once sees none.
const RESIZE_PAUSE: Duration = Duration::from_millis(100);

/// Whether input comes from a terminal and output goes to one.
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
        Interjections::none(),
    )
    .await
}

/// As [`attach`]. On a terminal, each Enter waits for `before_enter`, and the runner can interject.
/// `bring_in` returns the path that the machine has for a picture which is dropped on the terminal.
pub async fn attach_with<F: Future<Output = Result<Process>>>(
    mut command: Spawn,
    spawn: impl FnOnce(Spawn) -> F,
    before_enter: impl AsyncFn(),
    bring_in: impl AsyncFn(&Path) -> Option<PathBuf>,
    interjections: Interjections,
) -> Result<Status> {
    let attached = if is_present() {
        command.terminal = size();
        let described = ABOUT_TERMINAL
            .iter()
            .filter_map(|name| Some(format!("{name}={}", std::env::var(name).ok()?)));
        command.env.splice(0..0, described.chain([TERM.into()]));
        let mut filter = Filter::default();
        let ended = on_terminal(
            spawn(command).await?,
            &mut filter,
            before_enter,
            bring_in,
            interjections,
        )
        .await;
        let _ = io::Write::write_all(&mut io::stdout(), &filter.finish())
            .and_then(|()| io::Write::flush(&mut io::stdout()));
        ended
    } else {
        drop(interjections);
        on_pipes(spawn(command).await?).await
    };
    attached.context(|| "lost the process in the machine")
}

fn size() -> u32 {
    let (rows, columns) = console::Term::stdout().size();
    terminal_size(rows, columns)
}

async fn on_terminal(
    process: Process,
    filter: &mut Filter,
    before_enter: impl AsyncFn(),
    bring_in: impl AsyncFn(&Path) -> Option<PathBuf>,
    mut interjections: Interjections,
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
            // The second is Enter as kitty's keyboard protocol spells it.
            if typed.ends_with(b"\r") || typed.ends_with(b"\x1b[13u") {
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
        let mut output = std::pin::pin!(pass(
            process.stdio.clone(),
            tokio::io::stdout(),
            Some(filter),
            &screen
        ));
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

async fn on_pipes(process: Process) -> io::Result<Status> {
    let mut input = process.stdio.clone();
    let _feed = crate::base::task::spawn(async move {
        let _ = tokio::io::copy(&mut tokio::io::stdin(), &mut input).await;
        input.shutdown().await
    });
    let [mut out, mut errors] =
        [io::stdout().is_terminal(), io::stderr().is_terminal()].map(|it| it.then(Filter::default));
    let screens: [tokio::sync::Mutex<()>; 2] = Default::default();
    let ended = tokio::try_join!(
        pass(
            process.stdio,
            tokio::io::stdout(),
            out.as_mut(),
            &screens[0]
        ),
        pass(
            process.stderr,
            tokio::io::stderr(),
            errors.as_mut(),
            &screens[1]
        ),
        process.exit.wait()
    );
    match ended {
        // A reader that has gone, such as `head`, is no error.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(Status::Code(0)),
        ended => ended.map(|((), (), status)| status),
    }
}

async fn pass(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    mut filter: Option<&mut Filter>,
    screen: &tokio::sync::Mutex<()>,
) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    while let count @ 1.. = from.read(&mut buffer).await? {
        let _screen = screen.lock().await;
        let filtered = filter.as_mut().map(|filter| filter.pass(&buffer[..count]));
        to.write_all(filtered.as_deref().unwrap_or(&buffer[..count]))
            .await?;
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
