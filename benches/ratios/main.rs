//! `./x bench [NAME…]`: each figure of the performance page, beside its baseline in one run.

#![allow(
    clippy::unwrap_used,
    clippy::print_stdout,
    reason = "it panics or prints, as a test does"
)]
#![allow(clippy::cast_precision_loss, reason = "counts here are far below 2^52")]

mod copy;
mod first;
mod launch;
mod linux;
mod live;
mod pipe;
mod relay;
mod scale;
mod serve;
mod soak;
#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../../tests/e2e/support/mod.rs"]
mod support;
mod tasks;
mod tools;

use std::time::Instant;

const BENCHMARKS: [(&str, fn()); 10] = [
    ("launch", launch::run),
    ("relay", relay::run),
    ("scale", scale::run),
    ("serve", serve::run),
    ("copy", copy::run),
    ("live", live::run),
    ("tasks", tasks::run),
    ("tools", tools::run),
    ("linux", linux::run),
    ("first", first::run),
];

fn main() {
    let names: Vec<_> = std::env::args()
        .skip(1)
        .filter(|word| !word.starts_with('-'))
        .collect();
    if names == ["soak"] {
        return soak::run();
    }
    let is_known = |name: &String| BENCHMARKS.iter().any(|(known, _)| known == name);
    assert!(
        names.iter().all(is_known),
        "the names are {:?}, or soak alone",
        BENCHMARKS.map(|(name, _)| name)
    );
    println!("| Measure | Ours | Baseline | Ratio |\n|---|---|---|---|");
    for (name, run) in BENCHMARKS {
        if names.is_empty() || names.iter().any(|wanted| wanted == name) {
            run();
        }
    }
}

/// Prints one row of the table.
fn report(measure: &str, unit: &str, [ours, baseline]: [f64; 2]) {
    let ratio = ours / baseline;
    let shown = |value: f64| format!("{value:.*} {unit}", usize::from(value < 100.0));
    println!(
        "| {measure} | {} | {} | {ratio:.2}× |",
        shown(ours),
        shown(baseline)
    );
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Returns the median of each side. They take turns, after one round that warms the caches.
fn side_by_side<const N: usize>(rounds: usize, mut round: impl FnMut() -> [f64; N]) -> [f64; N] {
    let measured: Vec<_> = (0..=rounds).map(|_| round()).skip(1).collect();
    std::array::from_fn(|side| median(measured.iter().map(|round| round[side]).collect()))
}

fn millis(work: impl FnOnce()) -> f64 {
    let began = Instant::now();
    work();
    began.elapsed().as_secs_f64() * 1000.0
}

fn resident_megabytes(pid: u32) -> f64 {
    support::memory_of(pid, "VmRSS") as f64 / 1e6
}

fn guest_pid(container: &str) -> u32 {
    support::docker(["inspect", "--format", "{{.State.Pid}}", container])
        .ok()
        .trim()
        .parse()
        .unwrap()
}
