//! The workflow of docs/ci.md, as it is written there.

use serde_json::{Value, json};

use crate::support::{Host, RealAgent, Run, Step, model, read, write};

const PAGE: &str = include_str!("../../docs/ci.md");

#[test]
fn the_workflows_step_leaves_a_patch_and_a_summary_and_the_checkout_as_it_was() {
    let text = PAGE
        .split("```yaml")
        .nth(1)
        .unwrap()
        .split("```")
        .next()
        .unwrap();
    let workflow: Value = yaml_serde::from_str(text).unwrap();
    let step = workflow["jobs"]["agent"]["steps"][2]["run"]
        .as_str()
        .unwrap();

    let (mut host, model, gemini) = (Host::new(), model(), RealAgent::GEMINI);
    host.record(
        "gemini",
        &json!({ "env": { "GEMINI_MODEL": "gemini-2.5-flash" } }),
    );
    host.behind_proxy(
        "gemini",
        &[("generativelanguage.googleapis.com", model.port)],
    );
    let (checkout, temp) = (host.folder("checkout"), host.folder("temp"));
    write(checkout.join("a"), "old\n");
    for command in [&["init"][..], &["add", "."], &["commit", "-m", "first"]] {
        host.git(&checkout, command);
    }
    let prompt = "--mend $(it)";
    model.script(
        prompt,
        vec![gemini.shell("echo new > a"), Step::Say("Mended.".into())],
    );

    let path = format!(
        "{}:{}",
        host.binary.parent().unwrap().display(),
        std::env::var("PATH").unwrap()
    );
    let mut bash = host.program("bash");
    bash.args(["-ec", step])
        .current_dir(&checkout)
        .env("RUNNER_TEMP", &temp);
    bash.envs([
        ("PATH", &*path),
        ("PROMPT", prompt),
        ("GEMINI_API_KEY", RealAgent::KEY),
    ])
    .run()
    .ok();

    assert_eq!(read(temp.join("agent/answer.md")).trim(), "Mended.");
    let summary: Value = read(temp.join("agent/summary.json")).parse().unwrap();
    assert_eq!(
        summary[0]["files"],
        json!([{ "path": "a", "status": "modified" }])
    );
    assert_eq!(host.git(&checkout, &["status", "--short"]), "");
    host.git(&checkout, &["apply", "../temp/agent/agent.patch"]);
    assert_eq!(read(checkout.join("a")), "new\n");
}
