//! `--keep`: a spare machine for the next launch.

use serde_json::{Value, json};

use crate::serve::Serve;
use crate::support::{
    Host, RealAgent, Step, assert_holds, elements, merged, mode_of, model, wait_until, write,
};

const KEEP: [&str; 2] = ["--keep", "10m"];

/// Lists the ids of the spare machines that have a folder.
fn spares(host: &Host) -> Vec<Value> {
    machines(host, true)
}

/// Lists the ids of the machines that have a folder and are not spare.
fn in_use(host: &Host) -> Vec<Value> {
    machines(host, false)
}

fn machines(host: &Host, is_spare: bool) -> Vec<Value> {
    let listed = host.run(&["ps", "--json"]).json();
    elements(&listed)
        .filter(|machine| machine["spare"] == is_spare && machine["folder"].is_string())
        .map(|machine| machine["id"].clone())
        .collect()
}

/// Waits until there is one spare, and returns its id.
fn await_spare(host: &Host) -> Value {
    wait_until("a spare is ready", || spares(host).len() == 1);
    spares(host).remove(0)
}

#[test]
#[ignore = "heavy: starts Gemini several times"]
fn the_real_gemini_takes_a_turn_in_a_spare_which_is_never_used_again() {
    let host = Host::new();
    let model = model();
    let gemini = RealAgent::GEMINI;
    gemini.install(&host, &model, &json!({}));
    let flags = [
        "gemini",
        "--keep",
        "10m",
        "--network",
        "none",
        "--mode",
        "unrestricted",
    ];
    let mut first = host.up(&flags);
    first.open(&host.project);
    let spare = await_spare(&host);
    first.kill();
    wait_until("only the spare is left", || host.containers().len() == 1);
    assert_eq!(mode_of(host.home.join("cache/spares")), 0o700);

    let mut second = host.up(&flags);
    let session = second.open(&host.project);
    assert!(in_use(&host).contains(&spare));
    model.script(
        "go",
        vec![
            gemini.mcp("host", "machine_info", json!({})),
            Step::Say("from the spare".into()),
        ],
    );
    second.prompt(&session, "go").unwrap();
    assert_holds(second.said(), &["from the spare"]);
    assert_holds(&model.results("go").unwrap()[0], &["allowedHosts"]);
    assert_eq!(
        model.latest("go").unwrap().headers["x-goog-api-key"],
        RealAgent::KEY
    );
    assert_ne!(await_spare(&host), spare);
    second.kill();
    wait_until("the used one is gone", || in_use(&host).is_empty());
}

#[test]
fn a_change_to_the_record_a_secret_a_seed_or_the_trust_discards_it() {
    let config = json!({
        "exposeToUntrusted": true,
        "env": { "A_KEY": { "$secret": "host:a" } },
        "machine": { "seed": [{ "source": "~/seed" }] },
    });
    let host = Host::with_agent(&config);
    host.secret("host:a", "first-value");
    let changes: [&dyn Fn(); 4] = [
        &|| host.scripted_agent(&merged(config.clone(), &json!({ "stderrBytes": 9 }))),
        &|| host.secret("host:a", "second-value"),
        &|| write(host.user.join("seed"), "new"),
        &|| drop(host.run(&["trust", "--remove"]).ok()),
    ];
    host.session(&KEEP).0.close().ok();
    for change in changes {
        let spare = await_spare(&host);
        change();
        let (editor, _) = host.session(&KEEP);
        wait_until("it is gone", || {
            !in_use(&host).contains(&spare) && !spares(&host).contains(&spare)
        });
        editor.close().ok();
    }
}

#[test]
fn a_spare_copy_is_up_to_date_has_its_proxy_and_ends_by_itself() {
    let host = Host::with_agent(&json!({}));
    host.run(&["trust", "--remove"]).ok();
    let (first, _) = host.session(&KEEP);
    let spare = await_spare(&host);
    first.close().ok();
    write(host.project.join("a"), "written meanwhile");

    let (mut editor, session) = host.session(&["--keep", "1s", "--no-ask"]);
    assert!(in_use(&host).contains(&spare));
    assert_holds(
        editor.sh(&session, "cat a; curl -s a.example.test"),
        &["written meanwhile", "not an allowed host"],
    );
    await_spare(&host);
    editor.close().ok();
    wait_until("the spare has ended", || host.containers().is_empty());
}

#[test]
fn serve_keeps_a_spare_for_its_next_session() {
    let host = Host::with_agent(&json!({}));
    let serve = Serve::start(&host, &KEEP);
    let mut client = serve.client("editor");
    client.create("mine", &json!({}));
    let spare = await_spare(&host);
    client
        .request("disposeSession", &json!({ "channel": client.session }))
        .unwrap();
    wait_until("its machine is gone", || in_use(&host).is_empty());

    client.create("mine", &json!({ "channel": "ahp-session:/two" }));
    assert!(in_use(&host).contains(&spare));
    assert_eq!(client.turn("return 1")["state"], "complete");
    await_spare(&host);
}
