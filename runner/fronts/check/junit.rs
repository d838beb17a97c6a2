//! Reports as `JUnit` XML: a suite for each agent, and a case for each step.

use super::{Report, Verdict};
use crate::base::text;

pub fn to_junit(reports: &[Report], allows_unavailable: bool) -> String {
    let suites: String = reports
        .iter()
        .map(|report| suite(report, allows_unavailable))
        .collect();
    let declaration = r#"<?xml version="1.0" encoding="UTF-8"?>"#;
    format!("{declaration}\n<testsuites name=\"acp-runner check\">\n{suites}</testsuites>\n")
}

fn suite(report: &Report, allows_unavailable: bool) -> String {
    let id = escape(&report.id);
    let mut cases = Vec::new();
    let mut kinds = Vec::new();
    for (step, verdict) in &report.steps {
        let kind = match verdict {
            Verdict::Pass => None,
            Verdict::Fail(_) => Some("failure"),
            Verdict::Unavailable(_) if !allows_unavailable => Some("error"),
            _ => Some("skipped"),
        };
        let detail = kind.map_or_else(String::new, |kind| {
            let reason = verdict.reason().unwrap_or_default();
            let message = escape(reason.lines().next().unwrap_or_default());
            format!(
                r#"<{kind} message="{message}">{}</{kind}>"#,
                escape(&reason)
            )
        });
        let time = report
            .times
            .get(step)
            .copied()
            .unwrap_or_default()
            .as_secs_f64();
        let about = format!(
            r#"classname="{id}" name="{}" time="{time:.3}""#,
            step.name()
        );
        cases.push(format!("    <testcase {about}>{detail}</testcase>\n"));
        kinds.extend(kind);
    }
    let [failures, errors, skipped] = ["failure", "error", "skipped"]
        .map(|wanted| kinds.iter().filter(|kind| **kind == wanted).count());
    let tests = cases.len();
    let time = report.time().as_secs_f64();
    let counts =
        format!(r#"tests="{tests}" failures="{failures}" errors="{errors}" skipped="{skipped}""#);
    let cases = cases.concat();
    format!("  <testsuite name=\"{id}\" {counts} time=\"{time:.3}\">\n{cases}  </testsuite>\n")
}

/// XML has no way to write control characters or the last two of the basic plane.
fn escape(words: &str) -> String {
    text::for_display(words)
        .replace(['\u{FFFE}', '\u{FFFF}'], "\u{FFFD}")
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}
