//! `parts bump`, and npm parts from a registry of the test's own.

use serde_json::{Value, json};

use super::site::{pinned, release, sha256};
use super::{OwnPart, Site, tool_says};
use crate::support::{Host, Ran, Run, assert_holds, read, write};

/// The manifest of a part that is the npm package `tool`.
pub const NPM: &str =
    "[[source]]\nkind = 'npm'\npackage = 'tool'\nbin = { tool = 'node_modules/.bin/tool' }\n";

/// Runs the runner with `site` as its npm registry.
fn with_registry(host: &Host, site: &Site, args: &[&str]) -> Ran {
    host.runner(args)
        .env("npm_config_registry", site.url(""))
        .run()
}

#[test]
#[ignore = "heavy: builds a part"]
fn an_npm_part_gets_a_lock_that_names_no_registry_and_then_builds() {
    let host = Host::new();
    let site = Site::start();
    let part = OwnPart::new();
    let hostile = json!({ "scripts": { "postinstall": "exit 1" } });
    site.publish("helper", "3.0.0", &hostile);
    site.publish("tool", "1.0.0", &json!({}));
    let optional = json!({ "tool-linux-arm64": "1.2.0" });
    let needs = json!({ "dependencies": { "helper": "^3" }, "optionalDependencies": optional });
    site.publish("tool", "1.2.0", &needs);
    part.describe(&host, NPM);
    let package = part.folder(&host).join("package.json");
    let lock = part.folder(&host).join("package-lock.json");
    write(
        &package,
        r#"{ "name": "mine", "dependencies": { "tool": "1.0.0" } }"#,
    );
    let unlocked = with_registry(&host, &site, &["parts", "build", &part.name]);
    assert_holds(&unlocked.stderr, &["no checksums are known", "locks/"]);
    assert_eq!(tool_says(&host), "1.0.0");

    let ran = with_registry(&host, &site, &["parts", "bump", "--all"]);
    assert_holds(&ran.stderr, &["the registry has no tool-linux-arm64"]);
    assert_holds(ran.ok(), &["1.0.0 -> 1.2.0"]);
    let locked: Value = serde_json::from_str(&read(&lock)).unwrap();
    assert_holds(
        &locked["packages"]["node_modules/helper"],
        &["3.0.0", "sha512-"],
    );
    assert!(!read(&lock).contains("resolved"));
    assert!(!read(&lock).contains("127.0.0.1"));
    with_registry(&host, &site, &["parts", "build", &part.name]).ok();
    assert_eq!(tool_says(&host), "1.2.0");

    let before = (read(&package), read(&lock));
    with_registry(
        &host,
        &site,
        &["parts", "bump", &part.name, "--to", "9.9.9"],
    )
    .fails_with(&["9.9.9"]);
    // A mirror that lags behind must not move the pin back.
    site.publish("tool", "1.0.0", &json!({}));
    assert_holds(
        with_registry(&host, &site, &["parts", "bump", &part.name]).ok(),
        &["stays at 1.2.0"],
    );
    assert_eq!((read(&package), read(&lock)), before);

    site.put(
        "helper/-/helper-3.0.0.tgz",
        &super::site::gzip(&release("tampered")),
    );
    part.describe(&host, &format!("# Another pin, to be built anew.\n{NPM}"));
    with_registry(&host, &site, &["parts", "build", &part.name]).fails_with(&["checksum"]);
}

#[test]
fn an_archive_in_a_checkout_gets_each_architectures_checksum_and_keeps_its_comments() {
    let host = Host::new();
    let site = Site::start();
    let url = site.url("v{version}/{arch}.tar");
    let source = |arch: &str, version: &str, sum: &str| {
        format!(
            "# For {arch}.\n[[source]]\nkind = 'archive'\narch = '{arch}'\n\
             version = {version} # why\nurl = '{url}'\n{sum}"
        )
    };
    let manifest = host.project.join("parts/tool/part.toml");
    let before =
        source("x64", "'1.0'", &format!("{}\n", pinned(b"old"))) + &source("arm64", "'1.0'", "");
    write(&manifest, &before);
    let bump =
        |more: &[&str]| host.run(&[&["parts", "bump", "tool", "--dir", "parts"], more].concat());

    bump(&[]).fails_with(&["--to"]);
    bump(&["--to", "^2"]).fails_with(&["expected one version"]);
    site.put("v2.0/x64.tar", &release("x64"));
    bump(&["--to", "2.0"]).fails_with(&["v2.0/arm64.tar", "404"]);
    assert_eq!(read(&manifest), before);

    site.put("v2.0/arm64.tar", &release("arm64"));
    assert_eq!(
        bump(&["--to", "2.0"]).ok(),
        "tool 1.0 -> 2.0 in parts/tool\n"
    );
    let moved = |arch| {
        source(
            arch,
            "\"2.0\"",
            &format!("sha256 = \"{}\"\n", sha256(&release(arch))),
        )
    };
    assert_eq!(read(&manifest), moved("x64") + &moved("arm64"));
}

#[test]
fn a_shipped_part_becomes_ones_own() {
    let host = Host::new();
    let site = Site::start();
    let shipped = read(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/parts/gemini/package.json"
    ));
    let shipped: Value = serde_json::from_str(&shipped).unwrap();
    for name in shipped["dependencies"].as_object().unwrap().keys() {
        site.publish(name, "999.0.0", &json!({}));
    }
    with_registry(&host, &site, &["parts", "bump", "gemini"]).ok();
    let parts = host.run(&["parts", "list", "--json"]).json();
    let own = json!({ "name": "gemini", "version": "999.0.0", "state": "missing" });
    assert!(parts.as_array().unwrap().contains(&own), "{parts}");
}
