//! Docker in a machine.

use std::process::Command;

use serde_json::{Value, json};

use super::{subjects, untrusted_session};
use crate::support::{
    Daemon, Editor, Host, Run, assert_holds, fixture, free_port, read, serve_text, wait_until,
    write,
};

const COMPOSE: &str = r#"
services:
  api:
    build: .
    command: serve
    environment: [SAY]
    ports: ["8080:80"]
    networks: { default: { aliases: [backend] } }
    healthcheck: { test: [CMD, curl, -s, 127.0.0.1], interval: 200ms }
    restart: always
  client:
    image: small
    command: curl -s http://backend/ -o /work/heard
    volumes: [".:/work"]
    depends_on: { api: { condition: service_healthy } }
"#;

/// Makes the image `small` in the machine's Docker.
fn make_image(editor: &mut Editor, session: &str) {
    let printed = editor.sh(session, &read(fixture("small-image.sh")));
    assert_eq!(printed, "", "{}", editor.said());
}

fn write_compose_project(host: &Host) {
    write(host.project.join("compose.yaml"), COMPOSE);
    write(
        host.project.join("Dockerfile"),
        "FROM small\nRUN touch /built",
    );
}

/// Lists the ids of the project's sidecars, running or not.
fn sidecars(host: &Host) -> Vec<String> {
    let folder = format!(
        "--filter=label=acp-runner.folder={}",
        host.project.display()
    );
    let listed = host.docker(&[
        "ps",
        "--all",
        "--quiet",
        "--filter=label=acp-runner.role=docker",
        &folder,
    ]);
    listed.ok().lines().map(str::to_owned).collect()
}

/// Checks that containers run, and that not even a privileged one reaches beyond its machine.
pub fn runs_containers_that_reach_nothing_else(host: &Host) {
    write_compose_project(host);
    write(host.user.join("private"), "the person's");
    let hosts_own = serve_text("the host's");
    let (mut editor, session) = host.session(&["--docker", "--no-ask"]);
    assert_eq!(editor.sh(&session, "echo idle"), "idle");
    assert_eq!(sidecars(host), [""; 0], "it starts at first use");
    let ping = "curl -s --unix-socket /var/run/docker.sock http://docker/_ping";
    assert_eq!(editor.sh(&session, ping), "OK", "{}", editor.said());
    make_image(&mut editor, &session);
    let mut run = |script: &str| editor.sh(&session, script);

    let composed = run(
        "SAY=hello docker compose run --rm client >/tmp/log 2>&1 || cat /tmp/log
        curl -s localhost:8080",
    );
    assert_eq!(composed, "hello");
    assert_eq!(read(host.project.join("heard")), "hello");
    assert_eq!(
        run(r#"docker run --rm -u "$(id -u):$(id -g)" -v "$PWD:/w" small touch /w/own"#),
        ""
    );

    let privileged =
        "docker run --rm --privileged --network host --pid host -v /:/outer small sh -c";
    for refused in [
        &format!("cat /outer{}/private", host.user.display()),
        "ls /outer/ahpd/mine",
        "ls /outer/opt/mine",
        "touch /outer/opt/acp-runner/tools/planted",
        "echo core >/proc/sys/kernel/core_pattern",
        "echo core >/outer/proc/sys/kernel/core_pattern",
        &format!("curl -sf http://127.0.0.1:{hosts_own}"),
        &format!("curl -sf http://host.docker.internal:{hosts_own}"),
        "curl -sf http://unlisted.test",
    ] {
        let printed = run(&format!(
            "{privileged} '{{ {refused}; }} >/dev/null 2>&1 || echo refused'"
        ));
        assert_eq!(printed, "refused", "{refused}");
    }
    assert_eq!(
        run("docker ps --format '{{.Image}}'"),
        "project-api",
        "the engine's own are not seen"
    );

    editor.kill();
    wait_until("the sidecar is gone", || sidecars(host).is_empty());
}

#[test]
fn containers_run_and_reach_nothing_else_and_their_images_last() {
    let host = Host::with_agent(&json!({}));
    runs_containers_that_reach_nothing_else(&host);

    host.scripted_agent(&json!({ "machine": { "memory": "2g", "cpus": 2 } }));
    let (mut editor, session) = host.session(&[]);
    editor.answer_with("always");
    let script = "docker ps --quiet; docker run --rm small id -u";
    assert_eq!(
        editor.sh(&session, script),
        "0",
        "no container starts again by itself"
    );
    assert_eq!(subjects(&editor), ["docker"]);
    let limits = |container: &str| -> Value {
        let format =
            "[{{.HostConfig.Memory}}, {{.HostConfig.PidsLimit}}, {{.HostConfig.NanoCpus}}]";
        host.docker(&["inspect", "--format", format, container])
            .json()
    };
    let both = [limits(&host.containers()[0]), limits(&sidecars(&host)[0])];
    let sum = |kind: usize| both[0][kind].as_u64().unwrap() + both[1][kind].as_u64().unwrap();
    assert_eq!(sum(0), 2 << 30);
    assert_eq!(sum(1), 4096);
    assert_eq!(sum(2), 2_000_000_000);

    host.docker(&["kill", &sidecars(&host)[0]]).ok();
    assert_eq!(editor.sh(&session, script), "0");
    assert_holds(editor.said(), &["starts again"]);
    host.run(&["down"]).ok();
    wait_until("the sidecar is gone", || sidecars(&host).is_empty());
    assert_holds(host.run(&["answers"]).ok(), &["--docker"]);
}

#[test]
fn docker_is_off_until_asked_for_and_an_untrusted_folder_cannot_ask() {
    let host = Host::with_agent(&json!({}));
    let script = "docker ps; ls /run/docker.sock";
    let (mut editor, session) = untrusted_session(&host, "stranger", &["--mode", "unrestricted"]);
    editor.allow_everything();
    assert_holds(
        editor.sh(&session, script),
        &["Docker is off", "--docker", "No such file"],
    );
    assert!(subjects(&editor).is_empty());

    let (mut editor, session) = host.session(&["--mode", "unrestricted"]);
    for _ in 0..2 {
        assert_holds(
            editor.sh(&session, script),
            &["Docker is off", "No such file"],
        );
    }
    assert_eq!(subjects(&editor), ["docker"]);
}

#[test]
#[ignore = "heavy: installs Docker"]
fn two_tasks_of_a_person_who_is_not_root_run_one_compose_file_at_once() {
    let mut host = Host::with_agent(&json!({}));
    host.become_ordinary_user();
    runs_containers_that_reach_nothing_else(&host);
    let mut tasks = ["one", "two"].map(|task| (task, host.session(&["--docker", "--task", task])));
    for (task, (editor, session)) in &mut tasks {
        make_image(editor, session);
        editor.sh(
            session,
            &format!("SAY={task} docker compose run --rm client"),
        );
    }
    for (task, (editor, session)) in &mut tasks {
        assert_eq!(
            editor.sh(session, "cat heard; curl -s localhost:8080"),
            task.repeat(2)
        );
    }
    assert_eq!(sidecars(&host).len(), 2);
}

#[test]
#[ignore = "heavy: installs Docker"]
fn a_registry_that_is_open_for_downloads_serves_pulls_and_takes_no_push() {
    let mut host = Host::with_agent(&json!({}));
    host.run(&["tools", "--install", "--tool", "docker"]).ok();
    let port = free_port();
    let settings = json!({
        "version": "0.1",
        "log": { "level": "error", "accesslog": { "disabled": true } },
        "storage": { "filesystem": { "rootdirectory": host.root.join("registry") } },
        "http": { "addr": format!("127.0.0.1:{port}"), "relativeurls": true },
    });
    write(host.root.join("registry.yml"), settings.to_string());
    let mut command = Command::new("docker-registry");
    let _registry = Daemon(
        command
            .arg("serve")
            .arg(host.root.join("registry.yml"))
            .start(),
    );
    host.behind_proxy("node", &[("registry.test", port)]);
    let name = "registry.test/team/small";

    let (mut editor, session) = host.session(&["--docker", "--allow", "registry.test"]);
    make_image(&mut editor, &session);
    let pushed = editor.sh(
        &session,
        &format!("docker tag small {name}; docker push {name}"),
    );
    assert_holds(pushed, &["latest: digest"]);

    let (mut editor, session) = untrusted_session(&host, "stranger", &["--docker"]);
    editor.answer_with("downloads");
    assert_eq!(
        editor.sh(&session, "docker images --quiet"),
        "",
        "each folder has its own"
    );
    assert_eq!(
        editor.sh(&session, &format!("docker run --rm --quiet {name} id -u")),
        "0"
    );
    let from_inside = format!("docker run --rm {name} curl -sS https://registry.test/v2/_catalog");
    assert_holds(editor.sh(&session, &from_inside), &["team/small"]);
    let pushed = editor.sh(
        &session,
        &format!("docker tag {name} {name}-2; docker push {name}-2"),
    );
    assert_holds(pushed, &["downloads only"]);
    assert_eq!(subjects(&editor), ["host"]);
}
