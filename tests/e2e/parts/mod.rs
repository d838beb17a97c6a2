//! Parts of a test's own, from servers that it starts. Each has a name that nobody else uses, since
//! the engine is shared.

mod archives;
mod base;
mod builds;
mod bump;
mod network;
mod prune;
mod registry;
pub mod site;

use std::path::PathBuf;

use serde_json::json;

use crate::support::{Host, Ran, docker, elements, write};
use site::Site;

/// A part with a random name. Dropping it removes its volumes from the shared engine.
struct OwnPart {
    name: String,
}

impl OwnPart {
    fn new() -> Self {
        Self {
            name: format!("test-{:016x}", fastrand::u64(..)),
        }
    }

    fn folder(&self, host: &Host) -> PathBuf {
        host.home.join("parts").join(&self.name)
    }

    /// Writes its manifest, and the record `tool` that has it.
    fn describe(&self, host: &Host, manifest: &str) {
        write(self.folder(host).join("part.toml"), manifest);
        host.record(
            "tool",
            &json!({ "command": "tool", "machine": { "part": self.name } }),
        );
    }

    /// Describes it as an archive at version 1.0, with `more` lines in its source.
    fn pin(&self, host: &Host, url: &str, more: &str) {
        let source = format!("kind = 'archive'\nversion = '1.0'\nurl = '{url}'\nstrip = 1\n{more}");
        self.describe(host, &format!("[[source]]\n{source}\n"));
    }

    fn build(&self, host: &Host) -> Ran {
        host.run(&["parts", "build", &self.name])
    }

    /// Returns its state as `parts list` gives it.
    fn state(&self, host: &Host) -> String {
        let parts = host.run(&["parts", "list", "--json"]).json();
        let part = elements(&parts).find(|part| part["name"] == self.name);
        part.unwrap()["state"].as_str().unwrap().to_owned()
    }

    /// Lists its trees and seals, of every pin.
    fn volumes(&self) -> Vec<String> {
        let label = format!("label=acp-runner.part={}", self.name);
        let names = docker(["volume", "ls", "--quiet", "--filter", &label]).stdout;
        names
            .lines()
            .filter(|name| name.starts_with("acp-runner-part-"))
            .map(str::to_owned)
            .collect()
    }

    fn remove_volumes(&self) {
        let mut args = vec!["volume".to_owned(), "rm".to_owned()];
        args.extend(self.volumes());
        docker(args);
    }
}

impl Drop for OwnPart {
    fn drop(&mut self) {
        self.remove_volumes();
    }
}

/// Runs the part's command in a machine, and returns what it printed.
fn tool_says(host: &Host) -> String {
    host.run(&["shell", "tool", "--", "tool"])
        .ok()
        .trim()
        .to_owned()
}
