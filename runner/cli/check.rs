//! `check AGENT… | --all`

use std::io::Write;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use console::{Alignment, pad_str, style};
use futures_util::StreamExt;

use super::{launch, output, signals};
use crate::base::failure::{Context, Failure, Result};
use crate::base::home::Home;
use crate::base::{progress, text};
use crate::config::record::Catalog;
use crate::fronts::check::{self, Matrix, Report, Step, Verdict};

/// An agent can take a gigabyte of memory.
const MAX_DEFAULT_JOBS: usize = 4;

#[derive(clap::Args)]
pub struct Args {
    /// The agents to check
    #[arg(value_name = "AGENT", required_unless_present = "all")]
    agents: Vec<String>,
    /// Check every shipped agent, and your own
    #[arg(long, conflicts_with = "agents")]
    all: bool,
    /// How many agents to check at once [default: one for each core, up to 4]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// Pass even if an agent or a toolchain cannot be downloaded
    #[arg(long)]
    allow_unavailable: bool,
    /// Print the results as JSON, and the table on stderr
    #[arg(long)]
    json: bool,
    #[arg(
        long,
        value_name = "FILE",
        help = "Also write the results as JUnit XML"
    )]
    junit: Option<PathBuf>,
    /// How long a step may take, downloads aside
    #[arg(long, value_name = "DURATION", default_value = "2m")]
    timeout: humantime::Duration,
    /// Start from this glibc image
    #[arg(long)]
    image: Option<String>,
    /// Record the ACP traffic in this file
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
}

impl Args {
    pub async fn run(self, home: &Home) -> Result<ExitCode> {
        let mut catalog = Catalog::open(home)?;
        catalog.image.clone_from(&self.image);
        let ids = check::choose(&catalog, &self.agents)?;
        // This comes first, so that a bad path costs no run and a failed run leaves no old results.
        self.write_junit("")?;

        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let options = check::Options {
            jobs: self.jobs.map_or(cores.min(MAX_DEFAULT_JOBS), usize::from),
            timeout: self.timeout.into(),
            trace: launch::open_trace(self.trace.as_deref())?,
        };
        let matrix = Matrix::new(catalog, options).await?;
        let reports = self.watch(&matrix, &ids).await;
        if let Err(failure) = matrix.clean_up().await {
            tracing::warn!("{failure}");
        }
        let mut reports = reports?;
        reports.sort_by_key(|report| ids.iter().position(|id| *id == report.id));

        self.sum_up(&reports);
        if self.json {
            output::print_json(&reports.iter().map(Report::to_json).collect::<Vec<_>>());
        }
        self.write_junit(&check::to_junit(&reports, self.allow_unavailable))?;
        let is_bad = |report: &Report| {
            report.has_failed() || (report.is_unavailable() && !self.allow_unavailable)
        };
        Ok(if reports.iter().any(is_bad) {
            ExitCode::FAILURE
        } else {
            ExitCode::SUCCESS
        })
    }

    /// Shows a line of the table as each trial ends.
    async fn watch(&self, matrix: &Matrix, ids: &[String]) -> Result<Vec<Report>> {
        let signalled = signals::catch().context(|| "cannot listen for signals")?;
        let width = ids.iter().map(String::len).fold("AGENT".len(), usize::max);
        let names = Step::ALL.map(|step| step.name().to_uppercase());
        self.show(&line(width, "AGENT", &cells(&names), "TIME", "VERSION"));
        let trials = matrix
            .run(ids)
            .inspect(|report| self.show(&self.row(width, report)));
        tokio::select! {
            reports = trials.collect() => Ok(reports),
            _ = signalled => Err(Failure::new("the check was interrupted")),
        }
    }

    /// Returns an agent's line of the table, whose first column is `width` wide.
    fn row(&self, width: usize, report: &Report) -> String {
        let words = report.steps.values().map(|verdict| {
            let word = match verdict {
                Verdict::Pass => style("pass").green(),
                Verdict::Fail(_) => style("FAIL").red().bold(),
                Verdict::Unsupported(_) => style("n/a").dim(),
                Verdict::Blocked(_) | Verdict::Unavailable(_) => style("-").dim(),
            };
            if self.json { word.for_stderr() } else { word }.to_string()
        });
        let mut steps = cells(&words.collect::<Vec<_>>());
        if matches!(report.steps.get(&Step::Part), Some(Verdict::Unavailable(_))) {
            steps = format!("{:1$}", "unavailable", console::measure_text_width(&steps));
        }
        let time = format!("{:.0} s", report.time().as_secs_f64());
        line(
            width,
            &report.id,
            &steps,
            &time,
            report.version.as_deref().unwrap_or("-"),
        )
    }

    /// Shows why steps did not pass, and how many agents did.
    fn sum_up(&self, reports: &[Report]) {
        let mut notes = Vec::new();
        for report in reports {
            let mut shown = Vec::new();
            for (step, verdict) in &report.steps {
                if let Some(reason) = verdict.reason()
                    && !matches!(verdict, Verdict::Blocked(_))
                    && (matches!(verdict, Verdict::Fail(_)) || !shown.contains(&verdict))
                {
                    let step = step.name();
                    let reason = reason.replace('\n', "\n    ");
                    notes.push(format!(
                        "{} {step}: {}: {reason}",
                        report.id,
                        verdict.name()
                    ));
                    shown.push(verdict);
                }
            }
        }
        if !notes.is_empty() {
            self.show(&text::for_display(&format!("\n{}", notes.join("\n"))));
        }

        let failed = reports.iter().filter(|report| report.has_failed()).count();
        let unavailable = reports
            .iter()
            .filter(|report| report.is_unavailable())
            .count();
        let passed = reports.len() - failed - unavailable;
        self.show(&format!(
            "\n{passed} passed, {failed} failed, {unavailable} unavailable"
        ));
        if unavailable > 0 && !self.allow_unavailable {
            output::note("hint: --allow-unavailable overlooks what cannot be downloaded");
        }
    }

    /// Prints a line of the table, which with `--json` goes to stderr.
    fn show(&self, line: &str) {
        progress::BARS.suspend(|| {
            if self.json {
                drop(writeln!(std::io::stderr(), "{line}"));
            } else {
                output::print(line);
            }
        });
    }

    fn write_junit(&self, xml: &str) -> Result<()> {
        let Some(path) = &self.junit else {
            return Ok(());
        };
        let cannot = || format!("cannot write {}", path.display());
        if let Some(folder) = path.parent() {
            std::fs::create_dir_all(folder).context(cannot)?;
        }
        std::fs::write(path, xml).context(cannot)
    }
}

/// Joins a word for each step, each padded to its column's width.
fn cells(words: &[String]) -> String {
    let padded = Step::ALL.iter().zip(words).map(|(step, word)| {
        pad_str(
            word,
            step.name().len().max("pass".len()),
            Alignment::Left,
            None,
        )
    });
    padded.collect::<Vec<_>>().join("  ")
}

fn line(width: usize, agent: &str, steps: &str, time: &str, version: &str) -> String {
    format!(
        "{agent:width$}  {steps}  {time:>5}  {}",
        text::one_line(version)
    )
}
