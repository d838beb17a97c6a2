//! `agents search` and `agents add`, with an index and downloads of the test's own.

use serde_json::{Value, json};
use tar::EntryType::Regular;

use super::site::{gzip, sha256, tar, zip};
use super::{OwnPart, Site};
use crate::support::{Host, Ran, Run, assert_holds, fixture, merged, read, serve, write};

/// One agent of a registry. The part is held so that it is removed from the shared engine.
struct Listed {
    id: String,
    part: OwnPart,
    host: Host,
    site: Site,
}

impl Listed {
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

    fn entry(&self, more: &Value) -> Value {
        merged(
            json!({ "id": self.id, "name": "Acme", "version": "1.0.0", "icon": "a.svg" }),
            more,
        )
    }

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

    fn sh(&self, command: &str) -> String {
        self.host
            .run(&["shell", &self.id, "--", "sh", "-c", command])
            .ok()
            .trim()
            .to_owned()
    }

    fn record(&self) -> std::path::PathBuf {
        self.host.home.join(format!("agents/{}.json", self.id))
    }
}

fn binary(way: &Value) -> Value {
    json!({ "distribution": { "binary": { "linux-x86_64": way, "linux-aarch64": way } } })
}

#[test]
#[ignore = "heavy: builds two parts"]
fn an_npm_agent_opens_a_session_keeps_its_home_and_moves_to_a_new_version() {
    let mut listed = Listed::new();
    let entry = listed.on_npm("1.0.0");
    let added = listed.add(&entry, &[]);
    assert_holds(
        &added.stderr,
        &[
            "recording those of this first download",
            "--key VARIABLE=HOST",
        ],
    );
    assert_eq!(added.ok(), format!("{} is ready\n", listed.id));

    let run = |listed: &Listed, script: &str| listed.host.run(&["run", &listed.id, script]).ok();
    let report = "await say(`${process.argv.slice(2)} ${process.env.ACME_QUIET}`)";
    assert_eq!(run(&listed, report), "--acp,1.0.0 1\n");

    // A sign-in, wherever it is in the home, serves every trusted folder and no other.
    listed.sh("echo token > ~/.acme");
    let seen_in = |folder| {
        let look = [
            "shell",
            &listed.id,
            "--",
            "sh",
            "-c",
            "cat ~/.acme 2>/dev/null || echo none",
        ];
        listed.host.runner(look).current_dir(folder).run().ok()
    };
    assert_eq!(seen_in(listed.host.trusted_folder("other")), "token\n");
    assert_eq!(seen_in(listed.host.folder("stranger")), "none\n");

    let edited = read(listed.record())
        .replacen('{', "{ // Mine.\n", 1)
        .replace("Acme", "Renamed");
    write(listed.record(), edited);
    let entry = listed.on_npm("1.1.0");
    listed.add(&entry, &[]).ok();
    assert_eq!(run(&listed, report), "--acp,1.1.0 1\n");
    assert_holds(read(listed.record()), &["// Mine.", "Renamed"]);
    assert_eq!(listed.sh("cat ~/.acme"), "token");

    listed.host.run(&["agents", "rm", &listed.id]).ok();
    assert!(!listed.part.folder(&listed.host).exists());
}

#[test]
fn a_key_goes_to_its_host_and_stays_out_of_the_machine() {
    let mut listed = Listed::new();
    let entry = listed.on_npm("1.0.0");
    let mistaken = listed.add(&entry, &["--key", "ACME_KEY=sk-real-7f3a"]);
    assert!(
        !mistaken
            .fails_with(&["VARIABLE=HOST"])
            .stderr
            .contains("7f3a")
    );
    let added = listed.add(&entry, &["--key", "ACME_KEY=vendor.test"]);
    assert_holds(&added.stderr, &["set ACME_KEY", "vault set"]);

    let judge = async |headers: axum::http::HeaderMap| {
        if headers["authorization"] == "Bearer sk-real-7f3a" {
            "welcome"
        } else {
            "stranger"
        }
    };
    let vendor = serve(axum::Router::new().fallback(judge));
    listed.host.behind_proxy("node", &[("vendor.test", vendor)]);
    listed.host.env.insert("ACME_KEY", "sk-real-7f3a".into());
    let mut editor = listed.host.up(&[&listed.id, "--no-ask"]);
    let session = editor.open(&listed.host.folder("stranger"));
    let call = r#"curl -s -H "authorization: Bearer $ACME_KEY" https://vendor.test/v1/a; env"#;
    let printed = editor.sh(&session, call);
    assert!(
        printed.starts_with("welcome") && !printed.contains("7f3a"),
        "{printed}"
    );
    editor.close().ok();
}

#[test]
fn each_shape_of_download_runs_and_is_pinned_at_the_first() {
    let listed = Listed::new();
    let program = |words: &str| format!("#!/bin/sh\necho {words}\n");
    for (shape, download) in [
        ("tar", gzip(&tar(&[(Regular, "bin/acme", &program("tar"))]))),
        ("zip", zip(&[("bin/acme", &program("zip"))])),
        ("bare", program("bare").into_bytes()),
    ] {
        let way = json!({ "archive": listed.site.put(shape, &download), "cmd": "./bin/acme" });
        assert_holds(
            &listed.add(&binary(&way), &[]).stderr,
            &[&sha256(&download)],
        );
        assert_eq!(listed.sh(&listed.id), shape);
    }

    // A newer entry that fails leaves the agent as it was.
    let archive = listed.site.put("bare", program("replaced").as_bytes());
    let changed = json!({ "archive": archive, "cmd": "./other" });
    listed.add(&binary(&changed), &[]).fails_with(&["checksum"]);
    let climbing = listed.site.put("climbing", &zip(&[("../escaped", "")]));
    let climbing = json!({ "archive": climbing, "cmd": "acme" });
    listed
        .add(&binary(&climbing), &[])
        .fails_with(&["escaped leads outside the part"]);
    assert_eq!(listed.sh(&listed.id), "bare");
}

#[test]
fn the_next_way_is_taken_when_a_download_cannot_be_reached() {
    let mut listed = Listed::new();
    let gone = binary(&json!({ "archive": listed.site.url("gone"), "cmd": "acme" }));
    listed
        .add(&gone, &[])
        .fails_with(&["404", "nothing was added"]);
    assert!(!listed.record().exists());
    let both = merged(listed.on_npm("1.0.0"), &gone);
    listed.add(&both, &[]).ok();
    assert_eq!(
        listed
            .host
            .run(&["run", &listed.id, "await say('ran')"])
            .ok(),
        "ran\n"
    );
}

#[test]
fn an_entry_gets_no_power_over_the_host() {
    let listed = Listed::new();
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
        listed.add(&entry, &["--no-build"]).fails_with(&[cause]);
    }
    assert!(!listed.record().exists());

    let powers = json!({ "exposeToUntrusted": true, "machine": { "copy": [] }, "base": "claude" });
    listed
        .add(
            &merged(npx(powers.clone()), &json!({ "config": powers })),
            &["--no-build"],
        )
        .ok();
    let machine = json!({ "part": listed.part.name, "state": "/home/acp-runner" });
    assert_eq!(
        read(listed.record()).parse::<Value>().unwrap()["config"],
        json!({ "command": listed.id, "args": [], "machine": machine })
    );

    // Its program would get the keys and the sign-in of the agent whose place it took.
    listed.host.scripted_agent(&json!({}));
    for (id, cause) in [("gemini", "ships with acp-runner"), ("mine", "of your own")] {
        let file = listed.host.root.join("entry.json");
        write(
            &file,
            listed
                .entry(&merged(npx(json!({})), &json!({ "id": id })))
                .to_string(),
        );
        listed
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
    assert!(
        !listed.contains(['\u{1b}', '\u{7}']) && !listed.contains("broken"),
        "{listed}"
    );
    agents(&["add", "acmee"]).fails_with(&["did you mean acme?"]);
    agents(&["add", "acme", "--no-build"]).ok();
    let all = agents(&["search", "--json"]).json();
    let states: Vec<_> = all
        .as_array()
        .unwrap()
        .iter()
        .map(|it| &it["state"])
        .collect();
    assert_eq!(states, ["added", "shipped", "unusable"]);
}

#[test]
#[ignore = "heavy: installs Python"]
fn a_python_alias_runs_the_command_of_the_package_behind_it_and_stays_pinned() {
    let listed = Listed::new();
    let Listed { id, site, host, .. } = &listed;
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
    listed.add(&entry, &[]).ok();
    assert_eq!(listed.sh(id), "behind");

    listed.part.remove_volumes();
    site.publish_wheel("acme", "Requires-Dist: behind\n", &[]);
    host.run(&["parts", "build", &listed.part.name])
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
