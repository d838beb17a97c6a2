//! The log on stderr. Every line is masked and made printable here, whoever wrote it.

use std::fmt::{Debug, Write};

use console::style;
use tracing::field::Field;
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use crate::base::{progress, text};

struct Log(Level);

pub fn start(verbosity: u8) {
    let level = [Level::INFO, Level::DEBUG, Level::TRACE][usize::from(verbosity.min(2))];
    drop(tracing::subscriber::set_global_default(
        tracing_subscriber::registry().with(Log(level)),
    ));
}

impl<S: Subscriber> Layer<S> for Log {
    /// Only our own events are logged, since libraries log whole requests with their headers.
    fn enabled(&self, about: &Metadata, _: Context<S>) -> bool {
        *about.level() <= self.0 && about.target().starts_with(env!("CARGO_CRATE_NAME"))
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
