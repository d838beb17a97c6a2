//! Progress of slow work, on stderr: a bar on a terminal, and a line now and then elsewhere.

use std::io::{IsTerminal, Write};
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use indicatif::{HumanBytes, MultiProgress, ProgressBar, ProgressDrawTarget, ProgressStyle};

use crate::base::task::{self, Task};
use crate::base::text;

const LINE_INTERVAL: Duration = Duration::from_secs(15);
const SPINNER_INTERVAL: Duration = Duration::from_millis(100);

/// The bars that are on the screen. Everything that draws on stderr goes through this, so that
/// lines and bars do not collide.
pub static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// The lines that wait while another program has the screen.
static HELD: Mutex<Option<Vec<String>>> = Mutex::new(None);
const MAX_HELD: usize = 1000;

/// Keeps all of ours off the screen until `work` is done.
pub async fn with_output_paused<T>(work: impl Future<Output = T>) -> T {
    *task::lock(&HELD) = Some(Vec::new());
    BARS.set_draw_target(ProgressDrawTarget::hidden());
    let done = work.await;
    BARS.set_draw_target(ProgressDrawTarget::stderr());
    let held = task::lock(&HELD).take();
    for line in held.unwrap_or_default() {
        print_above(&line);
    }
    done
}

/// Prints a line on stderr above the bars, or holds it while another program has the screen.
pub fn print_above(line: &str) {
    if let Some(held) = &mut *task::lock(&HELD) {
        if held.len() < MAX_HELD {
            held.push(line.to_owned());
        }
        return;
    }
    BARS.suspend(|| drop(writeln!(std::io::stderr(), "{line}")));
}

/// The progress of one piece of work, which is shown until this is dropped.
pub struct Progress {
    bar: ProgressBar,
    _lines: Option<Task>,
}

impl Progress {
    pub fn start(title: &str) -> Self {
        let title = text::one_line(title);
        let bar = BARS.add(ProgressBar::no_length().with_prefix(title.clone()));
        let lines = if std::io::stderr().is_terminal() {
            bar.enable_steady_tick(SPINNER_INTERVAL);
            None
        } else {
            print_above(&title);
            Some(task::spawn(report_in_lines(bar.clone())))
        };
        let progress = Self { bar, _lines: lines };
        progress.stage("");
        progress
    }

    /// Begins a stage whose size is unknown.
    pub fn stage(&self, name: &str) {
        self.begin(name, "{spinner} {prefix} {elapsed} {wide_msg:.dim}");
    }

    /// Begins a stage of `total` bytes, and returns the bar to advance.
    pub fn transfer(&self, name: &str, total: u64) -> ProgressBar {
        self.bar.set_length(total);
        self.begin(
            name,
            "{spinner} {prefix} {elapsed} {msg:.dim} {wide_bar} {bytes}/{total_bytes}",
        );
        self.bar.clone()
    }

    /// Begins a stage of `total` items, and returns the bar to advance.
    pub fn count(&self, name: &str, total: u64) -> ProgressBar {
        self.bar.set_length(total);
        self.begin(
            name,
            "{spinner} {prefix} {elapsed} {msg:.dim} {wide_bar} {pos}/{len}",
        );
        self.bar.clone()
    }

    fn begin(&self, name: &str, template: &str) {
        self.bar
            .set_style(ProgressStyle::with_template(template).expect("the templates are valid"));
        self.bar.set_position(0);
        self.bar.set_message(text::one_line(name));
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

/// Prints the bar's state now and then, for a stderr that is no terminal.
async fn report_in_lines(bar: ProgressBar) {
    loop {
        tokio::time::sleep(LINE_INTERVAL).await;
        let share = match (bar.position(), bar.length()) {
            (done @ 1.., Some(total @ 1..)) => format!(" {}%", (done * 100 / total).min(100)),
            _ => String::new(),
        };
        let line = format!("{}: {}{share}", bar.prefix(), bar.message());
        let line = line.trim_end_matches(": ");
        print_above(&format!("{line} ({} s)", bar.elapsed().as_secs()));
    }
}

/// Returns a number of bytes in a unit that suits it.
pub fn size(bytes: u64) -> String {
    HumanBytes(bytes).to_string()
}
