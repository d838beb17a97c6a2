//! `agents search` and `agents add`, with an index and downloads of the test's own.

use serde_json::{Value, json};
use tar::EntryType::Regular;

use super::site::{gzip, sha256, tar, zip};
use super::{OwnPart, Site};
use crate::support::{Host, Ran, Run, assert_holds, elements, fixture, merged, read, serve, write};

/// One agent of a registry. The part is held so that it is removed from the shared engine.
struct RegistryAgent {
    id: String,
    part: OwnPart,
    host: Host,
    site: Site,
}

impl RegistryAgent {
    fn new() -> Self {
        let id = OwnPart::new().name.clone();
        let part = OwnPart {
            name: format!("registry-{id}"),
        };
        Self {
            id,
            part,
            host: Host::new(),
            site: Site::start(),
        }
    }

    /// Returns the agent's entry in the index, with `more` laid over it.
    fn entry(&self, more: &Value) -> Value {
        merged(
            json!({ "id": self.id, "name": "Acme", "version": "1.0.0", "icon": "a.svg" }),
            more,
        )
    }

    /// Publishes an index that has this one entry, and runs `agents add` on it.
    fn add(&self, entry: &Value, flags: &[&str]) -> Ran {
        let index = json!({ "version": "1.0.0", "agents": [self.entry(entry)] }).to_string();
        let url = self.site.put("registry.json", index.as_bytes());
        self.host
            .runner(["agents", "add", &self.id, "--from", &url])
            .args(flags)
            .run()
    }

    /// Publishes the scripted agent as an npm package, and returns its entry.
    fn on_npm(&mut self, version: &str) -> Value {
        let script = format!("#!/usr/bin/env node\n{}", read(fixture("agent.mjs")));
        let more = json!({ "type": "module", "bin": { "acme": "cli" } });
        self.site
            .publish_script("acme-agent", version, &more, &script);
        write(
            self.host.user.join(".npmrc"),
            format!("registry={}\n", self.site.url("")),
        );
        self.host.run(&["parts", "build", "node"]).ok();
        self.host.env.extend([
            (
                "npm_config_userconfig",
                self.host.user.join(".npmrc").display().to_string(),
            ),
            ("npm_config_registry", self.site.url("")),
            ("NPM_CONFIG_REGISTRY", self.site.url("")),
        ]);
        let npx = json!({
            "package": format!("acme-agent@{version}"),
            "args": ["--acp", version],
            "env": { "ACME_QUIET": "1" },
        });
        json!({ "version": version, "distribution": { "npx": npx } })
    }

    /// Runs a shell command in the agent's machine, and returns what it printed.
    fn sh(&self, command: &str) -> String {
        self.host
            .run(&["shell", &self.id, "--", "sh", "-c", command])
            .ok()
            .trim()
            .to_owned()
    }

    /// Returns the path of the agent's record.
    fn record(&self) -> std::path::PathBuf {
        self.host.home.join(format!("agents/{}.json", self.id))
    }
}

/// Returns the part of an entry that offers this download for both architectures of Linux.
fn binary(way: &Value) -> Value {
    json!({ "distribution": { "binary": { "linux-x86_64": way, "linux-aarch64": way } } })
}

#[test]
#[ignore = "heavy: builds two parts"]
fn an_npm_agent_opens_a_session_keeps_its_home_and_moves_to_a_new_version() {
    let mut agent = RegistryAgent::new();
    let entry = agent.on_npm("1.0.0");
    let added = agent.add(&entry, &[]);
    assert_holds(
        &added.stderr,
        &[
            "recording those of this first download",
            "--key VARIABLE=HOST",
        ],
    );
    assert_eq!(added.ok(), format!("{} is ready\n", agent.id));

    let run =
        |agent: &RegistryAgent, script: &str| agent.host.run(&["run", &agent.id, script]).ok();
    let report = "await say(`${process.argv.slice(2)} ${process.env.ACME_QUIET}`)";
    assert_eq!(run(&agent, report), "--acp,1.0.0 1\n");

    // A sign-in, wherever it is in the home, serves every trusted folder and no other.
    agent.sh("echo token > ~/.acme");
    let seen_in = |folder| {
        let inspect = [
            "shell",
            &agent.id,
            "--",
            "sh",
            "-c",
            "cat ~/.acme 2>/dev/null || echo none",
        ];
        agent.host.runner(inspect).current_dir(folder).run().ok()
    };
    assert_eq!(seen_in(agent.host.trusted_folder("other")), "token\n");
    assert_eq!(seen_in(agent.host.folder("stranger")), "none\n");

    let edited = read(agent.record())
        .replacen('{', "{ // Mine.\n", 1)
        .replace("Acme", "Renamed");
    write(agent.record(), edited);
    let entry = agent.on_npm("1.1.0");
    agent.add(&entry, &[]).ok();
    assert_eq!(run(&agent, report), "--acp,1.1.0 1\n");
    assert_holds(read(agent.record()), &["// Mine.", "Renamed"]);
    assert_eq!(agent.sh("cat ~/.acme"), "token");

    agent.host.run(&["agents", "rm", &agent.id]).ok();
    assert!(!agent.part.folder(&agent.host).exists());
}

#[test]
fn a_key_goes_to_its_host_and_stays_out_of_the_machine() {
    let mut agent = RegistryAgent::new();
    let entry = agent.on_npm("1.0.0");
    let mistaken = agent.add(&entry, &["--key", "ACME_KEY=sk-real-7f3a"]);
    let mistaken = mistaken.fails_with(&["VARIABLE=HOST"]);
    assert!(!mistaken.stderr.contains("7f3a"));
    let added = agent.add(&entry, &["--key", "ACME_KEY=vendor.test"]);
    assert_holds(&added.stderr, &["set ACME_KEY", "vault set"]);

    let judge = async |headers: axum::http::HeaderMap| {
        if headers["authorization"] == "Bearer sk-real-7f3a" {
            "welcome"
        } else {
            "stranger"
        }
    };
    let vendor = serve(axum::Router::new().fallback(judge));
    agent.host.behind_proxy("node", &[("vendor.test", vendor)]);
    agent.host.env.insert("ACME_KEY", "sk-real-7f3a".into());
    let mut editor = agent.host.up(&[&agent.id, "--no-ask"]);
    let session = editor.open(&agent.host.folder("stranger"));
    let call = r#"curl -s -H "authorization: Bearer $ACME_KEY" https://vendor.test/v1/a; env"#;
    let printed = editor.sh(&session, call);
    assert!(printed.starts_with("welcome"), "{printed}");
    assert!(!printed.contains("7f3a"), "{printed}");
    editor.close().ok();
}

#[test]
fn each_shape_of_download_runs_and_is_pinned_at_the_first() {
    let agent = RegistryAgent::new();
    let program = |words: &str| format!("#!/bin/sh\necho {words}\n");
    for (shape, download) in [
        ("tar", gzip(&tar(&[(Regular, "bin/acme", &program("tar"))]))),
        ("zip", zip(&[("bin/acme", &program("zip"))])),
        ("bare", program("bare").into_bytes()),
    ] {
        let way = json!({ "archive": agent.site.put(shape, &download), "cmd": "./bin/acme" });
        assert_holds(&agent.add(&binary(&way), &[]).stderr, &[&sha256(&download)]);
        assert_eq!(agent.sh(&agent.id), shape);
    }

    // A newer entry that fails leaves the agent as it was.
    let archive = agent.site.put("bare", program("replaced").as_bytes());
    let changed = json!({ "archive": archive, "cmd": "./other" });
    agent.add(&binary(&changed), &[]).fails_with(&["checksum"]);
    let climbing = agent.site.put("climbing", &zip(&[("../escaped", "")]));
    let climbing = json!({ "archive": climbing, "cmd": "acme" });
    agent
        .add(&binary(&climbing), &[])
        .fails_with(&["escaped leads outside the part"]);
    assert_eq!(agent.sh(&agent.id), "bare");
}

#[test]
fn the_next_way_is_taken_when_a_download_cannot_be_reached() {
    let mut agent = RegistryAgent::new();
    let gone = binary(&json!({ "archive": agent.site.url("gone"), "cmd": "acme" }));
    agent
        .add(&gone, &[])
        .fails_with(&["404", "nothing was added"]);
    assert!(!agent.record().exists());
    let both = merged(agent.on_npm("1.0.0"), &gone);
    agent.add(&both, &[]).ok();
    assert_eq!(
        agent.host.run(&["run", &agent.id, "await say('ran')"]).ok(),
        "ran\n"
    );
}

#[test]
fn an_entry_gets_no_power_over_the_host() {
    let agent = RegistryAgent::new();
    let npx =
        |way: Value| json!({ "distribution": { "npx": merged(json!({ "package": "a" }), &way) } });
    let command = |cmd: &str| binary(&json!({ "archive": "https://acme.test/a.zip", "cmd": cmd }));
    for (entry, cause) in [
        (
            npx(json!({ "package": "--registry=http://acme.test" })),
            "`package`",
        ),
        (
            npx(json!({ "package": "a@git+https://acme.test/a" })),
            "`package`",
        ),
        (npx(json!({ "package": "a@1.tgz" })), "the name of a file"),
        (npx(json!({ "env": { "A": { "fromEnv": "HOME" } } })), "env"),
        (npx(json!({ "env": { "A=B": "c" } })), "no variable's name"),
        (npx(json!({ "args": ["x".repeat(70_000)] })), "64 KiB"),
        (
            json!({ "distribution": { "uvx": { "package": "a @ file:///etc" } } }),
            "`package`",
        ),
        (
            json!({ "version": "../1", "distribution": {} }),
            "`version`",
        ),
        (
            json!({ "distribution": { "binary": { "windows-x86_64": {} } } }),
            "for Linux",
        ),
        (command("../../bin/sh"), "inside the archive"),
        (command("/bin/sh"), "inside the archive"),
        (
            binary(&json!({ "archive": "file:///etc/passwd", "cmd": "a" })),
            "https://",
        ),
    ] {
        agent.add(&entry, &["--no-build"]).fails_with(&[cause]);
    }
    assert!(!agent.record().exists());

    let powers = json!({ "exposeToUntrusted": true, "machine": { "copy": [] }, "base": "claude" });
    agent
        .add(
            &merged(npx(powers.clone()), &json!({ "config": powers })),
            &["--no-build"],
        )
        .ok();
    let machine = json!({ "part": agent.part.name, "state": "/home/acp-runner" });
    assert_eq!(
        read(agent.record()).parse::<Value>().unwrap()["config"],
        json!({ "command": agent.id, "args": [], "machine": machine })
    );

    // Its program would get the keys and the sign-in of the agent whose place it took.
    agent.host.scripted_agent(&json!({}));
    for (id, cause) in [("gemini", "ships with acp-runner"), ("mine", "of your own")] {
        let file = agent.host.root.join("entry.json");
        write(
            &file,
            agent
                .entry(&merged(npx(json!({})), &json!({ "id": id })))
                .to_string(),
        );
        agent
            .host
            .runner(["agents", "add", id, "--from"])
            .arg(file)
            .run()
            .fails_with(&[cause]);
    }
}

#[test]
fn a_search_lists_each_entry_as_text_with_its_state() {
    let host = Host::new();
    let entry = |id: &str, package: &str, description: &str| {
        json!({
            "id": id,
            "version": "1.0",
            "description": description,
            "distribution": { "npx": { "package": package } },
        })
    };
    let agents = [
        entry("acme", "acme", "Writes \u{1b}]52;c;AA\u{7} COBOL\nwell"),
        entry("google", "@google/gemini-cli", "Writes anything"),
        entry("broken", "./here", "Reads"),
    ];
    let index = host.root.join("index.json").display().to_string();
    write(&index, json!({ "agents": agents }).to_string());
    let agents = |words: &[&str]| {
        host.runner(["agents"])
            .args(words)
            .args(["--from", &index])
            .run()
    };

    let listed = agents(&["search", "WRITES"]).ok();
    assert_holds(&listed, &["available", r"COBOL\nwell", "shipped as gemini"]);
    assert!(!listed.contains(['\u{1b}', '\u{7}']), "{listed}");
    assert!(!listed.contains("broken"), "{listed}");
    agents(&["add", "acmee"]).fails_with(&["did you mean acme?"]);
    agents(&["add", "acme", "--no-build"]).ok();
    let all = agents(&["search", "--json"]).json();
    let states: Vec<_> = elements(&all).map(|agent| &agent["state"]).collect();
    assert_eq!(states, ["added", "shipped", "unusable"]);
}

#[test]
#[ignore = "heavy: installs Python"]
fn a_python_alias_runs_the_command_of_the_package_behind_it_and_stays_pinned() {
    let agent = RegistryAgent::new();
    let RegistryAgent { id, site, host, .. } = &agent;
    write(
        host.user.join(".config/uv/uv.toml"),
        format!("index-url = '{}'", site.url("simple")),
    );
    site.publish_wheel(
        "behind",
        "",
        &[("behind.py", "def main(): print('behind')")],
    );
    // The alias lacks its module, and its many files would make it the last to be installed.
    let names: Vec<_> = (0..2000)
        .map(|number| format!("filler/{number}.txt"))
        .collect();
    let filler: Vec<_> = names.iter().map(|name| (name.as_str(), "")).collect();
    site.publish_wheel("acme", "Requires-Dist: behind\n", &filler);
    let entry = json!({ "distribution": { "uvx": { "package": "acme[extra]==1" } } });
    agent.add(&entry, &[]).ok();
    assert_eq!(agent.sh(id), "behind");

    agent.part.remove_volumes();
    site.publish_wheel("acme", "Requires-Dist: behind\n", &[]);
    host.run(&["parts", "build", &agent.part.name])
        .fails_with(&["Hash mismatch"]);
}

#[test]
#[ignore = "heavy: downloads real agents"]
fn real_agents_of_pypi_and_npm_start_from_their_entries_alone() {
    let host = Host::new();
    let start = |id: &str, distribution: Value| {
        let file = host.root.join("entry.json");
        write(
            &file,
            json!({ "id": id, "version": "1", "distribution": distribution }).to_string(),
        );
        host.runner(["agents", "add", id, "--from"])
            .arg(file)
            .run()
            .ok();
        host.up(&[id, "--network", "none"])
    };
    let uvx = json!({
        "package": "fast-agent-acp==0.10.1",
        "args": ["-x"],
        "env": { "FAST_AGENT_MODEL": "codexplan" },
    });
    assert_ne!(
        start("fast-agent", json!({ "uvx": uvx })).open(&host.project),
        ""
    );

    let npx = json!({ "package": "@augmentcode/auggie@0.36.0", "args": ["--acp"] });
    let new = json!({ "cwd": host.project, "mcpServers": [] });
    let refused = start("auggie", json!({ "npx": npx })).request("session/new", &new);
    assert_holds(refused.unwrap_err(), &["acp-runner login auggie"]);
}
