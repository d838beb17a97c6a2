//! `tools`, and the tools of `prune`, of a bundle and of an image.

use serde_json::{Value, json};

use super::{project, stored};
use crate::support::{Host, Run, assert_holds, elements, write};

/// Returns the names of the tools that a report of `prune` says were removed, joined.
fn removed_tools(report: &Value) -> String {
    elements(&report["removed"])
        .filter(|item| item["kind"] == "tool")
        .map(|tool| tool["name"].as_str().unwrap())
        .collect()
}

#[test]
#[ignore = "heavy: installs toolchains"]
fn tools_shows_what_was_found_installs_it_and_prune_frees_what_is_outlived() {
    let host = Host::with_agent(&json!({}));
    let shop = project(
        &host,
        "shop",
        &[(".tool-versions", "jq 1.7.99\n"), (".nvmrc", "what")],
    );
    let tools = |flags: &[&str]| host.runner(["tools"]).args(flags).arg(&shop).run();
    let shown = tools(&[]);
    assert_holds(&shown.stderr, &[".nvmrc` names no version of node"]);
    assert_holds(shown.ok(), &["jq    1.7.99   .tool-versions  no"]);
    std::fs::remove_file(shop.join(".nvmrc")).unwrap();

    let failed = tools(&["--install", "--tool", "no-such-package", "--tool", "tree"]);
    failed.fails_with(&[
        "has no package no-such-package",
        "conda-forge has no jq 1.7.99, so 1.7.",
    ]);
    let jq = &tools(&["--json"]).json()[0];
    assert_eq!(jq["file"], ".tool-versions");
    assert_eq!(jq["installed"], true);
    assert_eq!(stored(&host).lines().count(), 2);

    let prune = || host.run(&["prune", "--json"]).json();
    assert_eq!(removed_tools(&prune()), "");
    let mut editor = host.up(&["mine"]);
    let session = editor.open(&shop);
    assert_holds(editor.sh(&session, "jq --version"), &["jq-1.7"]);
    write(shop.join(".tool-versions"), "");
    assert_holds(&prune()["kept"], &["tool jq 1.7", "a machine is using it"]);
    editor.close().ok();
    assert!(removed_tools(&prune()).starts_with("jq 1.7"));
    assert!(stored(&host).starts_with("tree-"));
    assert_eq!(stored(&host).lines().count(), 1);
}

#[test]
#[ignore = "heavy: installs and bundles a toolchain"]
fn a_bundle_carries_tools_to_a_host_with_no_network() {
    let online = Host::new();
    online.run(&["tools", "--install", "--tool", "tree"]).ok();
    let bundle = online.root.join("parts.tar");
    online
        .runner(["parts", "build", "node", "--output"])
        .arg(&bundle)
        .run()
        .ok();

    let mut offline = Host::with_agent(&json!({ "machine": { "tools": ["tree"] } }));
    offline.behind_proxy("node", &[]);
    for _ in 0..2 {
        assert_holds(
            offline.runner(["parts", "import"]).arg(&bundle).run().ok(),
            &["imported tree"],
        );
    }
    assert_holds(offline.sh("tree --version"), &["tree v"]);
    assert_eq!(stored(&offline).lines().count(), 1);
}
