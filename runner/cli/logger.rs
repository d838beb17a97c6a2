//! The log on stderr. Every line is masked and made printable here, whoever wrote it.

use std::fmt::{Debug, Write};

use console::style;
use tracing::field::Field;
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use crate::base::{progress, text};

/// Prints each event up to this level.
struct StderrLayer(Level);

/// Starts the log. `verbosity` is the number of `-v` flags.
pub fn start(verbosity: u8) {
    let level = match verbosity {
        0 => Level::INFO,
        1 => Level::DEBUG,
        _ => Level::TRACE,
    };
    let subscriber = tracing_subscriber::registry().with(StderrLayer(level));
    drop(tracing::subscriber::set_global_default(subscriber));
}

impl<S: Subscriber> Layer<S> for StderrLayer {
    /// Accepts only our own events, since libraries log whole requests with their headers.
    fn enabled(&self, metadata: &Metadata, _: Context<S>) -> bool {
        *metadata.level() <= self.0 && metadata.target().starts_with(env!("CARGO_CRATE_NAME"))
    }

    fn on_event(&self, event: &Event, _: Context<S>) {
        let mut message = String::new();
        event.record(&mut |_: &Field, value: &dyn Debug| {
            let _ = write!(message, "{value:?}");
        });
        let label = match *event.metadata().level() {
            Level::ERROR => style("error: ").red().bold(),
            Level::WARN => style("warning: ").yellow().bold(),
            Level::INFO => style(""),
            _ => style("debug: ").dim(),
        };
        progress::print_above(&format!(
            "{}{}",
            label.for_stderr(),
            text::for_display(&message)
        ));
    }
}
