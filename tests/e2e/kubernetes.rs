//! Machines as pods, on the real cluster of `./x cluster`, under the shipped Role.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::support::{
    Editor, Host, Ran, RealAgent, Run, Step, assert_holds, elements, merged, model, read,
    wait_until, write,
};

/// The runner's kubeconfig. Its first use starts the cluster, with Gemini's image, which has Node
/// for the scripted agent.
static KUBECONFIG: LazyLock<PathBuf> = LazyLock::new(|| {
    let mut cluster = Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("x"));
    cluster.env("ACP_RUNNER_BINARY", env!("CARGO_BIN_EXE_acp-runner"));
    let printed = cluster.args(["cluster", "gemini"]).run().ok();
    printed.lines().last().unwrap().into()
});

/// Runs `kubectl` as the cluster's administrator.
fn admin(args: &[&str]) -> Ran {
    let folder = KUBECONFIG.parent().unwrap();
    let mut kubectl = Command::new(folder.with_file_name("cluster-tools/bin/kubectl"));
    kubectl
        .arg("--kubeconfig")
        .arg(KUBECONFIG.with_file_name("admin.yaml"))
        .args(args)
        .run()
}

/// Points `host` at the cluster, with `settings` laid over the usual ones.
fn configure(host: &mut Host, settings: &Value) {
    host.env
        .insert("KUBECONFIG", KUBECONFIG.display().to_string());
    // The cluster enforces no policy.
    let usual = json!({ "image": "acp-runner.test/{agent}", "acceptOpenNetwork": true });
    let kubernetes = merged(usual, settings);
    host.write_config(&json!({ "engine": "kubernetes", "kubernetes": kubernetes }));
}

/// Makes a host on the cluster, with the scripted agent.
fn scripted(config: &Value, settings: &Value) -> Host {
    let mut host = Host::with_agent(config);
    configure(
        &mut host,
        &merged(json!({ "image": "acp-runner.test/gemini" }), settings),
    );
    host
}

/// Lists the names of the pods that have a folder.
fn pods(host: &Host) -> Vec<String> {
    let listed = host.run(&["ps", "--json"]).json();
    let working = elements(&listed).filter(|pod| pod["folder"].is_string());
    working
        .map(|pod| pod["name"].as_str().unwrap().to_owned())
        .collect()
}

#[test]
#[ignore = "heavy: starts a cluster"]
fn a_pod_has_the_tools_of_its_image_and_says_how_to_add_others() {
    let mut host = Host::with_agent(&json!({}));
    write(host.project.join(".nvmrc"), "20");
    let tag = "acp-runner.test/with-tools";
    let file = host.root.join("image.tar");
    host.runner(["image", "mine", "--folder", ".", "--tag", tag, "--output"])
        .arg(&file)
        .run()
        .ok();
    let mut import = Command::new("ctr");
    import
        .arg("--address")
        .arg(KUBECONFIG.with_file_name("containerd.sock"));
    import
        .args(["--namespace", "k8s.io", "images", "import"])
        .arg(file)
        .run()
        .ok();
    configure(&mut host, &json!({ "image": tag }));

    let printed = host.sh("node -v; head -c 200000000 /dev/zero >/dev/shm/big && python3 -V");
    assert_holds(
        printed,
        &["v20.", "the image has no python 3.13", "--tool python=3.13"],
    );
}

#[test]
#[ignore = "heavy: starts a cluster"]
fn goose_takes_a_turn_in_a_restricted_pod_and_a_second_pod_finds_its_state() {
    let mut host = Host::new();
    let model = model();
    let goose = RealAgent::GOOSE;
    configure(&mut host, &json!({}));
    goose.install(
        &host,
        &model,
        &json!({ "machine": { "memory": "1g", "cpus": 0.5 } }),
    );
    let command = "echo $OPENAI_API_KEY > made.txt; ls /var/run/secrets >> made.txt 2>&1";
    model.script(
        "private-words",
        vec![
            goose.shell(command),
            goose.mcp("host", "machine_info", json!({})),
            Step::Say("done".into()),
        ],
    );
    let mut editor = host.up(&["goose", "--network", "none", "--workspace", "copy"]);
    let session = editor.open(&host.project);
    editor.prompt(&session, "private-words").unwrap();
    assert_holds(
        &model.results("private-words").unwrap()[1],
        &["allowedHosts"],
    );
    assert_eq!(
        model.latest("private-words").unwrap().headers["authorization"],
        format!("Bearer {}", RealAgent::KEY)
    );

    let name = pods(&host).remove(0);
    let pod = admin(&["get", "pod", &name, "--output=json"]).json();
    assert_eq!(
        pod["spec"]["containers"][0]["resources"]["limits"],
        json!({ "cpu": "500m", "memory": "1073741824" })
    );
    assert!(!pod.to_string().contains(RealAgent::KEY));
    assert!(!pod.to_string().contains("stand-in"));
    assert_eq!(admin(&["logs", &name]).ok(), "");
    assert_eq!(admin(&["get", "secrets", "--output=name"]).ok(), "");
    editor.close().ok();
    assert_eq!(admin(&["get", "pod", &name]).code, Some(1));

    assert_holds(
        host.run(&["prune", "--all"]).stderr,
        &["1 unapplied change"],
    );
    assert_eq!(host.run(&["apply", "goose"]).ok(), "added made.txt\n");
    assert_holds(
        read(host.project.join("made.txt")),
        &["acp-runner-stand-in-", "No such file"],
    );
    let mut editor = host.up(&["goose", "--network", "none"]);
    editor.load(&session, &host.project);
    assert_holds(json!(editor.heard), &["private-words"]);
    host.run(&["down"]).ok();
    assert_eq!(pods(&host), [""; 0]);
    assert_holds(
        host.run(&["prune", "--all", "--state"]).ok(),
        &["state", "live", "home"],
    );
    assert_holds(
        host.run(&["prune", "--all", "--state"]).ok(),
        &["nothing to free"],
    );
}

#[test]
#[ignore = "heavy: starts a cluster"]
fn a_pod_has_the_namespaces_memory_limit_and_a_guarded_disk() {
    let host = scripted(&json!({}), &json!({}));
    let (mut editor, session) = host.session(&[]);
    let pod = admin(&["get", "pod", &pods(&host)[0], "--output=json"]).json();
    assert_eq!(
        pod["spec"]["containers"][0]["resources"]["limits"]["memory"],
        "8Gi"
    );
    let printed = editor.sh(&session, "cat /proc/self/oom_score_adj; fallocate -l 2M a");
    assert_holds(printed, &["1000\n", "not supported"]);
    editor.close().ok();
}

#[test]
#[ignore = "heavy: starts a cluster"]
fn a_live_folder_is_mirrored_with_a_pod() {
    crate::engines::mirrors_with_no_mount(&scripted(&json!({}), &json!({})));
}

#[test]
#[ignore = "heavy: starts a cluster"]
fn a_detached_task_in_a_pod_is_undone_made_a_branch_and_merged() {
    let mut host = Host::new();
    configure(&mut host, &json!({}));
    crate::copies::tasks::take_tasks(&host, &[RealAgent::GOOSE]);
}

#[test]
#[ignore = "heavy: starts a cluster"]
fn a_pod_ends_when_its_runner_is_killed_or_falls_silent() {
    let host = scripted(&json!({ "killGraceMs": 500 }), &json!({}));
    for signal in [Signal::KILL, Signal::STOP] {
        let (mut editor, session) = host.session(&[]);
        editor.eval(
            &session,
            "globalThis.outlivesInput = true; process.on('SIGTERM', () => {}); \
             setInterval(() => {}, 1000)",
        );
        let name = pods(&host).remove(0);
        kill_process(Pid::from_raw(editor.pid().cast_signed()).unwrap(), signal).unwrap();
        wait_until("its pod has ended", || pods(&host).is_empty());
        editor.kill();
        host.run(&["down"]).ok();
        wait_until("it is swept", || {
            admin(&["get", "pod", &name]).code == Some(1)
        });
    }
}

#[test]
#[ignore = "heavy: starts a cluster"]
fn ten_machines_run_at_once() {
    let host = scripted(&json!({}), &json!({}));
    let mut sessions: Vec<(Editor, String)> = std::thread::scope(|scope| {
        let starting: Vec<_> = (0..10)
            .map(|_| scope.spawn(|| host.session(&["--no-ask"])))
            .collect();
        starting
            .into_iter()
            .map(|thread| thread.join().unwrap())
            .collect()
    });
    assert_eq!(pods(&host).len(), 10);
    for (count, (editor, session)) in (1..).zip(&mut sessions) {
        assert_eq!(
            editor.sh(session, "echo >> /ahpd/mine/a; wc -l < /ahpd/mine/a"),
            format!("{count}")
        );
    }
}

#[test]
#[ignore = "heavy: starts a cluster"]
fn each_failure_gives_the_clusters_own_reason() {
    let cases = [
        (
            json!({ "cpus": 999 }),
            json!({ "startTimeoutSeconds": 15 }),
            "Insufficient cpu",
        ),
        (
            json!({}),
            json!({ "image": "127.0.0.1:1/absent" }),
            "connection refused",
        ),
        (
            json!({ "runtime": "absent" }),
            json!({}),
            r#"RuntimeClass "absent" not found"#,
        ),
        (
            json!({}),
            json!({ "namespace": "default" }),
            r#"User "runner" cannot create resource"#,
        ),
    ];
    for (machine, settings, reason) in cases {
        let host = scripted(&json!({ "machine": machine }), &settings);
        host.run(&["run", "mine", "return 1"]).fails_with(&[reason]);
    }

    let host = scripted(&json!({}), &json!({}));
    let (mut editor, session) = host.session(&[]);
    let turn = editor.send_prompt(&session, "await say('working'); await cancelled");
    editor.wait_for_text("working");
    let name = pods(&host).remove(0);
    let file = host.root.join("eviction.json");
    write(
        &file,
        json!({ "apiVersion": "policy/v1", "kind": "Eviction", "metadata": { "name": name } })
            .to_string(),
    );
    admin(&[
        "create",
        "--raw",
        &format!("/api/v1/namespaces/acp-runner/pods/{name}/eviction"),
        "-f",
        file.to_str().unwrap(),
    ])
    .ok();
    assert_holds(editor.answer(turn).unwrap_err(), &["EvictionByEvictionAPI"]);
}

/// Does a network plug-in's part: routes nothing from the pods that the shipped policy selects.
fn enforce_policy() {
    let policy = admin(&[
        "get",
        "networkpolicy",
        "acp-runner-machines",
        "--output=jsonpath={..matchExpressions[0].key}",
    ])
    .ok();
    let node = read(KUBECONFIG.with_file_name("node.pid"));
    let field = "--output=jsonpath={..status.podIP}";
    let addresses = admin(&["get", "pods", "--selector", &policy, field]).ok();
    for address in addresses.split_whitespace() {
        Command::new("nsenter")
            .args(["--net", "--target", node.trim()])
            .args(["ip", "route", "add", "blackhole", address])
            .args(["table", "local"])
            .run();
    }
}

#[test]
#[ignore = "heavy: starts a cluster"]
fn any_folder_needs_an_enforced_policy_or_the_configurations_word() {
    let mut host = scripted(&json!({}), &json!({ "acceptOpenNetwork": false }));
    let doctor = host.run(&["doctor"]);
    assert_eq!(doctor.code, Some(1));
    assert_holds(
        doctor.stdout,
        &["answered over its link", "can reach other pods"],
    );
    let run = |host: &Host| host.run(&["run", "mine", "await say('ran')"]);
    run(&host).fails_with(&["can reach other pods", "acceptOpenNetwork"]);
    host.run(&["trust", "--remove"]).ok();
    run(&host).fails_with(&["can reach other pods", "acceptOpenNetwork"]);

    std::thread::scope(|scope| {
        let running = scope.spawn(|| run(&host));
        wait_until("the run is over", || {
            enforce_policy();
            running.is_finished()
        });
        assert_eq!(running.join().unwrap().ok(), "ran\n");
    });
    std::fs::remove_dir_all(host.home.join("cache")).unwrap();
    configure(
        &mut host,
        &json!({ "image": "acp-runner.test/gemini", "acceptOpenNetwork": true }),
    );
    assert_eq!(run(&host).ok(), "ran\n");
}

#[test]
#[ignore = "heavy: starts a cluster"]
fn the_matrix_is_spread_over_the_cluster() {
    let mut host = Host::new();
    host.env
        .insert("KUBECONFIG", KUBECONFIG.display().to_string());
    let settings = json!({ "kubernetes": { "acceptOpenNetwork": true } });
    host.write_config(&settings);
    let args = [
        "check",
        "goose",
        "gemini",
        "--engine",
        "kubernetes",
        "--jobs",
        "2",
        "--image",
        "acp-runner.test/{agent}",
    ];
    assert_holds(host.run(&args).ok(), &["2 passed, 0 failed"]);
}
