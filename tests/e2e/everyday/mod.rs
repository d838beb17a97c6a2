//! A newcomer's first minutes, and the commands of every day.

mod chat;
mod editors;
mod first_use;
mod real_editors;
mod review;
mod tasks;

use serde_json::json;

use crate::support::{Host, Ran, write};

/// Returns the scripted agent, in a repository that is not trusted.
fn stranger(files: &[(&str, &str)]) -> Host {
    let mut host = Host::with_agent(&json!({}));
    host.project = host.folder("shop");
    for (name, text) in files {
        write(host.project.join(name), text);
    }
    for command in [
        "init -q -b main",
        "add .",
        "commit -q --allow-empty -m first",
    ] {
        host.git(&host.project, &command.split(' ').collect::<Vec<_>>());
    }
    host
}

/// Runs one turn of a task, which runs a command and gives an answer.
fn work(host: &Host, task: &str, command: &str, answer: &str) -> Ran {
    let prompt = format!("sh({}); await say({})", json!(command), json!(answer));
    host.run(&["run", "mine", &prompt, "--task", task])
}
