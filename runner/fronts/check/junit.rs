//! Reports as `JUnit` XML: a suite for each agent, and a case for each step.

use super::{Report, Verdict};
use crate::base::text;

/// Returns the reports as one document. With `allows_unavailable`, a step that lacked a download is
/// skipped, and not an error.
pub fn to_junit(reports: &[Report], allows_unavailable: bool) -> String {
    let suites: String = reports
        .iter()
        .map(|report| suite(report, allows_unavailable))
        .collect();
    let declaration = r#"<?xml version="1.0" encoding="UTF-8"?>"#;
    format!("{declaration}\n<testsuites name=\"acp-runner check\">\n{suites}</testsuites>\n")
}

/// Returns one agent's `<testsuite>`.
fn suite(report: &Report, allows_unavailable: bool) -> String {
    let id = escape(&report.id);
    let mut cases = Vec::new();
    for (step, verdict) in &report.steps {
        let name = step.name();
        let time = report.times.get(step).copied().unwrap_or_default();
        let seconds = time.as_secs_f64();
        let attributes = format!(r#"classname="{id}" name="{name}" time="{seconds:.3}""#);
        let detail = detail(verdict, allows_unavailable);
        cases.push(format!("    <testcase {attributes}>{detail}</testcase>\n"));
    }

    let count = |tag: &str| {
        let verdicts = report.steps.values();
        verdicts
            .filter(|verdict| tag_of(verdict, allows_unavailable) == Some(tag))
            .count()
    };
    let tests = cases.len();
    let failures = count("failure");
    let errors = count("error");
    let skipped = count("skipped");
    let counts =
        format!(r#"tests="{tests}" failures="{failures}" errors="{errors}" skipped="{skipped}""#);
    let time = report.time().as_secs_f64();
    let cases = cases.concat();
    format!("  <testsuite name=\"{id}\" {counts} time=\"{time:.3}\">\n{cases}  </testsuite>\n")
}

/// Returns the name of the element that says why a step did not pass.
fn tag_of(verdict: &Verdict, allows_unavailable: bool) -> Option<&'static str> {
    match verdict {
        Verdict::Pass => None,
        Verdict::Fail(_) => Some("failure"),
        Verdict::Unavailable(_) if !allows_unavailable => Some("error"),
        _ => Some("skipped"),
    }
}

/// Returns the content of a step's `<testcase>`, which is empty if it passed.
fn detail(verdict: &Verdict, allows_unavailable: bool) -> String {
    let Some(tag) = tag_of(verdict, allows_unavailable) else {
        return String::new();
    };
    let reason = verdict.reason().unwrap_or_default();
    let message = escape(reason.lines().next().unwrap_or_default());
    format!(r#"<{tag} message="{message}">{}</{tag}>"#, escape(&reason))
}

/// Escapes text for XML, which has no way to write control characters or the last two of the basic
/// plane.
fn escape(raw: &str) -> String {
    text::for_display(raw)
        .replace(['\u{FFFE}', '\u{FFFF}'], "\u{FFFD}")
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}
