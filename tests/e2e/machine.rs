//! What a machine is, what it keeps, and how it ends.

use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::Command;

use serde_json::json;

use crate::support::{
    Editor, Host, Run, assert_holds, docker, engine_socket, fixture, read, wait_until, write,
};

#[test]
fn a_machine_has_no_network_no_privileges_and_read_only_parts() {
    let host = Host::with_agent(&json!({ "machine": { "memory": "512m", "cpus": 1 } }));
    let (mut editor, session) = host.session(&[]);
    assert_eq!(editor.sh(&session, "ls /sys/class/net"), "lo");
    assert_holds(
        editor.sh(&session, "getent ahosts localhost"),
        &["127.0.0.1"],
    );
    let status = editor.sh(&session, "cat /proc/self/status");
    assert_holds(status, &["CapBnd:\t0000000000000000", "NoNewPrivs:\t1"]);
    assert_holds(
        editor.sh(&session, "cat /proc/1/cmdline"),
        &["/opt/acp-runner/guest"],
    );
    assert_holds(
        editor.sh(&session, "touch /opt/ahpd/node/x"),
        &["Read-only"],
    );
    assert_eq!(editor.sh(&session, "ls .."), "project");

    let about = docker(["inspect", &host.containers()[0]]).json();
    let limits = &about[0]["HostConfig"];
    assert_eq!(limits["Memory"], json!(512 << 20));
    assert_eq!(limits["PidsLimit"], 4096);
    assert_eq!(limits["NanoCpus"], 1_000_000_000);
    assert_eq!(about[0]["Config"]["Labels"]["acp-runner.record"], "mine");
}

/// Returns the arguments of every process on the host and in a container. An engine in a virtual
/// machine has processes that the host does not list.
fn argument_lists(container: &str) -> String {
    let on_host = Command::new("ps").args(["-Aww", "-oargs="]).run().ok();
    on_host + &docker(["top", container]).ok()
}

/// Reads the environment of a machine's pid 1 from a container beside it, since it hides from the
/// agent.
fn environment_of_pid_1(container: &str) -> String {
    let image = docker(["inspect", "--format", "{{.Config.Image}}", container]).ok();
    docker([
        "run",
        "--rm",
        "--network=none",
        "--cap-add=SYS_PTRACE",
        "--user=0",
        "--entrypoint=/bin/cat",
        &format!("--pid=container:{container}"),
        image.trim(),
        "/proc/1/environ",
    ])
    .ok()
}

#[test]
fn a_secret_reaches_the_agent_and_nothing_else() {
    const CANARY: &str = "canary-5d1c9e77";
    let host = Host::with_agent(&json!({ "env": { "MINE_KEY": { "$secret": "host:mine" } } }));
    host.secret("host:mine", CANARY);
    let trace = host.root.join("trace.jsonl");
    let mut command = host.runner(["-vv", "up", "mine", "--trace", trace.to_str().unwrap()]);
    let mut editor = Editor::launch(command.env("UNRELATED", "stays-outside"));
    editor.initialize().unwrap();
    let session = editor.open(&host.project);
    let script = "console.error(process.env.MINE_KEY); console.log(process.env.MINE_KEY);
        return [[...process.env.MINE_KEY].reverse().join(''), process.env.UNRELATED ?? 'unset']";
    let reversed: String = CANARY.chars().rev().collect();
    assert_eq!(editor.eval(&session, script), json!([reversed, "unset"]));

    let id = &host.containers()[0];
    let logs = docker(["logs", id]);
    let argument_lists = argument_lists(id);
    assert_holds(&argument_lists, &["/opt/mine/agent.mjs"]);
    let pid_1 = environment_of_pid_1(id);
    assert_holds(&pid_1, &["HOSTNAME="]);
    let inspected = docker(["inspect", id]).ok();
    let shown = host.run(&["agents", "show", "mine"]).ok();
    let ran = editor.close();
    assert_holds(&ran.stderr, &["mine: ****"]);
    let places = [
        inspected,
        logs.stdout,
        logs.stderr,
        argument_lists,
        pid_1,
        shown,
        ran.stdout,
        ran.stderr,
        read(trace),
    ];
    for text in places {
        assert!(!text.contains(CANARY), "{text}");
    }
}

#[test]
fn a_second_machine_finds_the_state_and_builds_nothing() {
    let host = Host::with_agent(&json!({}));
    host.sh("echo state > /ahpd/mine/kept; echo home > ~/kept; echo gone > /tmp/kept");
    let (mut editor, session) = host.session(&[]);
    assert_eq!(
        editor.sh(&session, "cat /ahpd/mine/kept ~/kept /tmp/kept 2>&-"),
        "state\nhome"
    );
    let elsewhere = editor.open(&host.trusted_folder("other"));
    assert_eq!(
        editor.sh(&elsewhere, "cat /ahpd/mine/kept ~/kept 2>&-"),
        "state"
    );
    let ran = editor.close();
    assert_eq!(ran.code, Some(0));
    assert_eq!(ran.stderr, "");
    assert_eq!(host.containers(), [""; 0]);

    let stranger = Host::with_agent(&json!({}));
    assert_eq!(stranger.sh("ls /ahpd/mine"), "");
}

#[test]
#[ignore = "heavy: hands the image to another user"]
fn files_belong_to_the_caller_whoever_that_is() {
    let me = rustix::process::getuid().as_raw();
    // Only root can be someone else.
    let uids = if me == 0 {
        vec![0, 1000, 1001]
    } else {
        vec![me]
    };
    for uid in uids {
        let host = Host::with_agent(&json!({ "machine": { "private": ["node_modules"] } }));
        host.sh("true");
        let runner = host.root.join("acp-runner");
        let agent = host.root.join("agent.mjs");
        std::fs::copy(env!("CARGO_BIN_EXE_acp-runner"), &runner).unwrap();
        std::fs::copy(fixture("agent.mjs"), &agent).unwrap();
        let copy = json!([{ "source": agent, "target": "/opt/mine/agent.mjs" }]);
        host.scripted_agent(&json!({ "machine": { "copy": copy, "private": ["a/modules"] } }));
        let mut command = host.program(&runner);
        if uid != me {
            Command::new("chown")
                .arg("-R")
                .arg(format!("{uid}:{uid}"))
                .arg(&host.root)
                .run()
                .ok();

            let group = std::fs::metadata(engine_socket()).unwrap().gid();
            command = host.program("setpriv");
            command.args([format!("--reuid={uid}"), format!("--regid={uid}")]);
            command
                .arg(format!("--groups={group}"))
                .arg(&runner)
                .env_remove("npm_config_userconfig");
        }
        let mut editor = Editor::launch(command.args(["up", "mine"]));
        editor.initialize().unwrap();
        let session = editor.open(&host.project);
        let script = "touch made a/beside ~/x /ahpd/mine/x a/modules/x /opt/mine/agent.mjs \
            && whoami >/dev/null && id -u";
        assert_eq!(editor.sh(&session, script), uid.to_string());
        for path in ["made", "a/beside"] {
            assert_eq!(
                host.project.join(path).metadata().unwrap().uid(),
                uid,
                "{path}"
            );
        }
        editor.close().ok();
    }
}

#[test]
fn sigkill_leaves_no_container_even_of_an_agent_that_will_not_stop() {
    let setup = "globalThis.outlivesInput = true; process.on('SIGTERM', () => {});
        process.stdout.on('error', () => {}); setInterval(() => {}, 1000)";
    let host = Host::with_agent(&json!({ "env": { "SETUP": setup }, "killGraceMs": 500 }));
    let (mut editor, session) = host.session(&[]);
    editor.send_prompt(
        &session,
        "await say('working'); await new Promise(() => {})",
    );
    editor.wait_for(|message| message["method"] == "session/update");
    editor.kill();
    wait_until("the machine is gone", || host.containers().is_empty());
}

#[test]
fn runners_that_only_initialize_leave_no_machine_up() {
    let host = Host::with_agent(&json!({}));
    let launch = |_| Editor::launch(host.runner(["up", "mine"]).current_dir("/"));
    let mut editors: Vec<_> = (0..20).map(launch).collect();
    for editor in &mut editors {
        editor.send("initialize", &json!({ "protocolVersion": 1 }));
    }
    for editor in &mut editors {
        assert_eq!(editor.answer(1).unwrap()["protocolVersion"], 1);
    }
    wait_until("no machine is up", || host.containers().is_empty());

    let mut editor = Editor::launch(
        host.runner(["up", "mine"])
            .env("DOCKER_HOST", "unix:///none"),
    );
    let answered = editor.request("initialize", &json!({ "protocolVersion": 1 }));
    assert!(answered.is_ok(), "the cache needs no engine: {answered:?}");
}

#[test]
fn the_engine_is_found_through_a_docker_context_with_a_bare_path() {
    let host = Host::with_agent(&json!({}));
    let link = host.root.join("engine.sock");

    std::os::unix::fs::symlink(engine_socket(), &link).unwrap();
    let endpoint = format!("host=unix://{}", link.display());
    let context = |args: &[&str]| {
        host.program("docker")
            .env_remove("DOCKER_HOST")
            .arg("context")
            .args(args)
            .run()
            .ok()
    };
    context(&["create", "other", "--docker", &endpoint]);
    context(&["use", "other"]);
    let doctor = host
        .runner(["doctor"])
        .env_remove("DOCKER_HOST")
        .env("PATH", "/none")
        .run();
    assert_holds(
        doctor.ok(),
        &[link.to_str().unwrap(), "answered over its link"],
    );
}

#[test]
fn parts_run_on_another_glibc_image_and_musl_is_refused() {
    let host = Host::with_agent(&json!({}));
    let (mut editor, session) = host.session(&[]);
    editor.sh(&session, "true");
    let inspected = docker(["inspect", &host.containers()[0]]).json();
    editor.close().ok();
    let name = host.root.file_name().unwrap();
    let name = name.to_str().unwrap().to_lowercase();
    let glibc = format!("acp-runner-test/glibc:x{name}");
    let musl = format!("acp-runner-test/musl:x{name}");
    let parent = inspected[0]["Config"]["Image"].as_str().unwrap();
    let container = docker(["create", "--network", "none", parent]).ok();
    docker([
        "commit",
        "--change",
        "ENV FLAVOUR=mine",
        container.trim(),
        &glibc,
    ])
    .ok();
    docker(["rm", container.trim()]).ok();
    for arch in ["x86_64", "aarch64"] {
        write(
            host.root.join(format!("alpine/lib/ld-musl-{arch}.so.1")),
            "",
        );
    }
    let import = format!("tar -C ../alpine -c . | docker import - {musl}");
    host.program("sh").args(["-c", &import]).run().ok();

    let (mut editor, session) = host.session(&["--image", &glibc]);
    assert_eq!(editor.sh(&session, "echo $FLAVOUR"), "mine");
    editor.close().ok();
    let refused = host.run(&["run", "mine", "hello", "--image", &musl]);
    docker(["rmi", &glibc, &musl]);
    refused.fails_with(&["built on musl", "hint: use an image based on Debian"]);
}

#[test]
fn machine_copy_brings_files_and_folders_with_their_modes() {
    let host = Host::new();
    write(host.user.join("tools/bin/hello"), "#!/bin/sh\necho hello");
    let executable = std::fs::Permissions::from_mode(0o755);
    std::fs::set_permissions(host.user.join("tools/bin/hello"), executable).unwrap();
    let copy = json!([
        { "source": fixture("agent.mjs"), "target": "/opt/mine/agent.mjs" },
        { "source": "~/tools", "target": "/opt/tools" },
    ]);
    host.scripted_agent(&json!({ "cwd": "/opt/tools", "machine": { "copy": copy } }));
    let (mut editor, session) = host.session(&[]);
    let script = "return require('node:child_process').execSync('bin/hello').toString()";
    assert_eq!(editor.eval(&session, script), "hello\n");
}

#[test]
fn ps_lists_machines_and_down_ends_them_with_an_error_for_the_turn() {
    let host = Host::with_agent(&json!({}));
    let (mut editor, session) = host.session(&[]);
    let turn = editor.send_prompt(&session, "await new Promise(() => {})");
    let listed = || host.run(&["ps", "--json"]).json();
    wait_until("only the session's machine is left", || {
        listed().as_array().unwrap().len() == 1
    });
    assert_eq!(listed()[0]["agent"], "mine");
    assert_eq!(listed()[0]["folder"], json!(host.project));
    host.run(&["down", "mien"])
        .fails_with(&["there is no agent or machine mien"]);
    host.run(&["down", "mine"]).ok();
    assert_holds(editor.answer(turn).unwrap_err(), &["stopped from outside"]);
    assert_eq!(listed(), json!([]));
}

#[test]
fn a_users_own_container_is_left_alone_though_its_image_was_made_from_a_machine() {
    let host = Host::with_agent(&json!({}));
    let (mut editor, session) = host.session(&[]);
    editor.sh(&session, "true");
    let image = docker(["commit", &host.containers()[0]]).ok();
    editor.close().ok();
    wait_until("the machine is gone", || host.containers().is_empty());
    let make_container = |verb: &[&str]| {
        let rest = [
            "--network",
            "none",
            "--entrypoint",
            "sleep",
            image.trim(),
            "600",
        ];
        docker([verb, &rest].concat()).ok().trim().to_owned()
    };
    let waiting = make_container(&["create"]);
    let running = make_container(&["run", "--detach"]);

    let listed = host.run(&["ps", "--json"]).json();
    host.run(&["down"]).ok();
    let states = docker([
        "inspect",
        "--format",
        "{{.State.Status}}",
        &waiting,
        &running,
    ])
    .stdout;
    docker(["rm", "--force", &waiting, &running]);
    docker(["rmi", image.trim()]);
    assert_eq!(listed, json!([]));
    assert_eq!(states, "created\nrunning\n");
}
