//! Today's Docker and Podman, from Debian's unstable suite.

use serde_json::json;

use super::{SID, has_sudo_and_docker, main_job, main_job_as_nobody, podman, rootless};
use crate::faults::serves_thousands_of_connections;
use crate::support::{Host, OwnEngine, assert_holds, read};

/// Returns a wrapper that puts sid's programs in the place of the host's, for the engine alone. It
/// still sees the folders.
fn in_sid() -> Vec<&'static str> {
    let script = r#"mount --bind "$0/etc" /etc; mount --bind "$0/usr" /usr
        PATH=/usr/sbin:/usr/bin exec "$@""#;
    vec!["unshare", "--mount", "sh", "-ec", script, &SID]
}

/// Returns the engine's major version.
fn version_of(host: &Host) -> u32 {
    let version = host
        .docker(&["version", "--format", "{{.Server.Version}}"])
        .ok();
    version.split('.').next().unwrap().parse().unwrap()
}

/// Checks a build, `check`, the main job and a task. Only the base image and Node are brought over,
/// so goose's part is built on this engine.
fn builds_checks_works_and_copies(engine: &OwnEngine) -> Host {
    let mut host = Host::with_agent(&json!({}));
    engine.serve(&mut host, &["node"]);
    assert_holds(
        host.run(&["parts", "build", "goose"]).stderr,
        &["building part goose"],
    );
    host.run(&["check", "goose", "--timeout", "5m"]).ok();
    main_job(&host, host.program(&host.binary));
    host.run(&["doctor"]).ok();

    host.run(&["run", "mine", "sh('echo new > b')", "--task", "one"])
        .ok();
    assert!(!host.project.join("b").exists());
    host.run(&["apply", "mine", "--task", "one"]).ok();
    assert_eq!(read(host.project.join("b")), "new\n");
    host.run(&["prune"]).ok();
    host
}

#[test]
#[ignore = "heavy: starts an engine"]
fn docker_28_with_the_containerd_store_does_it_all_for_root_and_for_another_user() {
    // The limit on open files is the one that Docker 29 gives.
    let settings = json!({
        "features": { "containerd-snapshotter": true },
        "default-ulimits": { "nofile": { "Name": "nofile", "Soft": 1024, "Hard": 16384 } },
        "group": "nogroup",
        "ip6tables": false,
    });
    let engine = OwnEngine::docker_under(tempfile::tempdir().unwrap(), &in_sid(), &settings);
    let host = builds_checks_works_and_copies(&engine);
    assert!(version_of(&host) >= 28);
    assert_holds(host.docker(&["info"]).ok(), &["io.containerd.snapshotter"]);

    let image = host.base_images();
    let limit = [
        "run",
        "--rm",
        "--network=none",
        image.trim(),
        "sh",
        "-c",
        "ulimit -n",
    ];
    assert_eq!(host.docker(&limit).ok(), "1024\n");
    serves_thousands_of_connections(&host);
    main_job_as_nobody(&engine);
}

#[test]
#[ignore = "heavy: starts an engine"]
fn podman_5_does_it_all() {
    let engine = podman(tempfile::tempdir().unwrap(), &in_sid());
    assert!(version_of(&builds_checks_works_and_copies(&engine)) >= 5);
}

#[test]
#[ignore = "heavy: starts an engine"]
fn rootless_docker_runs_the_main_job() {
    // Some hosts keep their own node for root, and slirp4netns needs one.
    let tun = r#"mount -t tmpfs tmpfs /dev/net; mknod -m 666 /dev/net/tun c 10 200; exec "$@""#;
    let rootlesskit = r#"exec rootlesskit --net=slirp4netns --disable-host-loopback \
        --copy-up=/etc --copy-up=/run \
        sh -ec 'rm -f /run/docker /run/containerd; exec "$@" --rootless' sh "$@""#;
    let shell = |script| vec!["sh", "-ec", script, "sh"];
    let wrapper = [in_sid(), shell(tun), rootless(), shell(rootlesskit)].concat();
    let settings = json!({ "ip6tables": false });
    main_job_as_nobody(&OwnEngine::docker_under(
        tempfile::tempdir().unwrap(),
        &wrapper,
        &settings,
    ));
}

#[test]
#[ignore = "heavy: starts an engine"]
fn docker_28_gives_machines_sudo_and_docker() {
    let settings = json!({ "features": { "containerd-snapshotter": true }, "ip6tables": false });
    let engine = OwnEngine::docker_under(tempfile::tempdir().unwrap(), &in_sid(), &settings);
    has_sudo_and_docker(&engine, false);
}

#[test]
#[ignore = "heavy: starts an engine"]
fn podman_5_gives_machines_sudo_and_docker() {
    has_sudo_and_docker(&podman(tempfile::tempdir().unwrap(), &in_sid()), true);
}
