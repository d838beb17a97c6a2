//! The operations, on a folder and volumes in memory. The history is on a disk.

mod applying;
mod git;
mod left_out;
mod mirroring;
mod model;
mod undoing;
mod withheld;
mod world;

/// Returns lines that are far enough apart for an edit to each to be merged by itself.
fn spaced(lines: &[&str]) -> String {
    lines.join("\n.\n.\n") + "\n"
}
