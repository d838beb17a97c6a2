//! The transcripts of the manual, replayed with the real Gemini and a scripted model.
//!
//! In a `console` block, a line that starts with `$ ` is run, and the lines after it are what it
//! must print.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use regex::Regex;
use serde_json::json;

use crate::support::{Host, Model, RealAgent, Run, Step, Tmux, model, read, wait_until, write};

/// With this variable set, each page gets the output that its commands print.
const RENEW: &str = "ACP_RUNNER_RENEW_DOCS";
const GETTING_STARTED: &str = "docs/getting-started.md";

/// Each prompt of the manual, with the command that the model runs for it and its answer.
const SCRIPTS: [(&str, &str, &str); 6] = [
    (
        "make test.js pass",
        "sed -i 's/sum - price/sum + price/' total.js && node test.js",
        "The total subtracted each price. It now adds them, and the test passes.",
    ),
    (
        "explain this project",
        "",
        "total.js is meant to add up a list of prices, and test.js checks that.",
    ),
    (
        "fix the test, and add CI",
        "sed -i 's/sum - price/sum + price/' total.js && mkdir -p .github/workflows \
         && echo 'on: push' > .github/workflows/test.yml",
        "The test passes, and I have begun a workflow.",
    ),
    (
        "add an .envrc",
        "echo 'export NODE_ENV=development' > .envrc",
        "I added .envrc.",
    ),
    (
        "write a README",
        "echo '# Shop' > README.md",
        "I wrote README.md.",
    ),
    (
        "add an example",
        "echo 'total([1, 2]) is 3.' >> README.md",
        "README.md now has an example.",
    ),
];

/// Someone who follows a page, in the project of getting started and with a key for Gemini.
struct Reader {
    host: Host,
    _model: Model,
}

fn page_path(page: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(page)
}

impl Reader {
    fn new() -> Self {
        let model = model();
        for (prompt, command, answer) in SCRIPTS {
            let mut steps = Vec::new();
            if !command.is_empty() {
                steps.push(RealAgent::GEMINI.shell(command));
            }
            steps.push(Step::Say(answer.into()));
            model.script(prompt, steps);
        }

        let mut host = Host::new();
        // The pages do not show the first download.
        host.run(&["parts", "build", "gemini"]).ok();
        host.secret("gemini", RealAgent::KEY);
        host.record(
            "gemini",
            &json!({ "env": { "GEMINI_MODEL": "gemini-2.5-flash" } }),
        );
        host.behind_proxy(
            "gemini",
            &[("generativelanguage.googleapis.com", model.port)],
        );
        write(
            host.user.join(".gitconfig"),
            "[user]\nname = Me\nemail = me@example.test\n",
        );
        host.project = host.user.clone();

        let mut reader = Self {
            host,
            _model: model,
        };
        let page = read(page_path(GETTING_STARTED));
        let start = page.find("git init").unwrap();
        reader.run(page[start..].split("```").next().unwrap());
        reader.host.project.push("shop");
        reader
    }

    /// Runs a command that must succeed, and returns its output with the manual's paths.
    fn run(&self, command: &str) -> String {
        let binary = self.host.binary.display().to_string();
        let script = format!("acp-runner() {{ '{binary}' \"$@\"; }}; exec 2>&1; {command}");
        let printed = self.host.program("bash").args(["-ec", &script]).run().ok();
        if command.contains("--detach") {
            wait_until("the task has ended", || {
                !self.host.run(&["tasks", "--json"]).ok().contains("running")
            });
        }
        printed
            .replace(&binary, "/usr/local/bin/acp-runner")
            .replace(self.host.user.to_str().unwrap(), "/home/me")
    }

    /// Returns the page with the output that its commands have now.
    fn replay(&self, page: &str) -> String {
        let mut replayed = String::new();
        let mut is_in_transcript = false;
        for line in page.lines() {
            let is_fence = line.starts_with("```");
            if is_fence || !is_in_transcript {
                writeln!(replayed, "{line}").unwrap();
            } else if let Some(command) = line.strip_prefix("$ ") {
                write!(replayed, "{line}\n{}", self.run(command)).unwrap();
            }
            if is_fence {
                is_in_transcript = line == "```console";
            }
        }
        replayed
    }

    fn follow(&self, page: &str) {
        let written = read(page_path(page));
        assert!(written.contains("```console"), "{page} has no transcript");
        let replayed = self.replay(&written);
        if std::env::var_os(RENEW).is_some() {
            write(page_path(page), &replayed);
        } else {
            let is_same = masked(&written) == masked(&replayed);
            assert!(
                is_same,
                "{page} would now be this, which {RENEW}=1 writes:\n{replayed}"
            );
        }
    }
}

/// Takes out what differs between runs: times, hashes, and the padding that they cause.
fn masked(text: &str) -> String {
    let varying = r"\d{4}-\S+Z|\b[0-9a-f]{7,}\b|[\d.]+ s\b|just now|\w+ ago| +";
    Regex::new(varying)
        .unwrap()
        .replace_all(text, "")
        .into_owned()
}

#[test]
fn the_readme_can_be_followed() {
    Reader::new().follow("README.md");
}

#[test]
fn getting_started_can_be_followed() {
    Reader::new().follow(GETTING_STARTED);
}

#[test]
fn on_a_terminal_getting_starteds_run_asks_what_the_page_says() {
    let reader = Reader::new();
    let words = [
        "run",
        "gemini",
        "make test.js pass",
        "--mode",
        "unrestricted",
    ];
    let terminal = Tmux::start(&reader.host, &words);
    terminal.shows("Do you trust");
    terminal.enter("n");
    terminal.shows("Keep for later");
    terminal.enter("n");
    terminal.shows("[exit 0]");
    assert_eq!(reader.run("git status --short"), "");
    assert_eq!(reader.run("acp-runner apply"), "modified total.js\n");
}

#[test]
fn the_guide_to_your_own_project_can_be_followed() {
    Reader::new().follow("docs/guides/own-project.md");
}

#[test]
fn the_guide_to_a_strangers_project_can_be_followed() {
    Reader::new().follow("docs/guides/strangers-project.md");
}

#[test]
fn the_guide_to_tasks_can_be_followed() {
    Reader::new().follow("docs/guides/tasks.md");
}

#[test]
fn the_guide_to_editors_can_be_followed() {
    Reader::new().follow("docs/guides/editors.md");
}

#[test]
fn the_guide_to_pull_requests_can_be_followed() {
    let reader = Reader::new();
    // The reader's `ssh` runs the forge's side on this computer.
    reader.run(
        r#"git init -q --bare ~/forge/acme/shop.git
        git config --global core.sshCommand 'f() { cd ~/forge; eval "${2}"; }; f'
        git config --global ssh.variant simple
        git remote add origin git@forge.example:acme/shop.git
        git push -qu origin main
        hook=~/forge/acme/shop.git/hooks/post-receive
        printf '#!/bin/sh\necho https://forge.example/acme/shop/pulls/new/gemini/fix' >$hook
        chmod +x $hook"#,
    );
    reader.follow("docs/guides/pull-requests.md");
}
