//! The main job on other engines, and on Docker reached in other ways.

mod newer;
mod qemu;

use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use serde_json::json;

use crate::support::{
    Daemon, Editor, Host, OwnEngine, RealAgent, Run, Step, assert_holds, free_port, model,
    outside_cargo, read, registry, wait_for_port, wait_until, write,
};

/// Checks the main job: the real goose writes a file and calls a tool of the host's. `runner`
/// starts the runner, and has no arguments for it yet.
fn main_job(host: &Host, mut runner: Command) {
    let model = model();
    let goose = RealAgent::GOOSE;
    goose.install(host, &model, &json!({}));
    let steps = vec![
        goose.shell("ls /sys/class/net > a"),
        goose.mcp("host", "machine_info", json!({})),
        Step::Say("done".into()),
    ];
    model.script("work", steps);
    let owner = host.project.metadata().unwrap().uid();
    Command::new("chown")
        .args(["-R", &owner.to_string()])
        .arg(&host.home)
        .run()
        .ok();
    let mut editor = Editor::launch(runner.args(["up", "goose", "--network", "none"]));
    editor.allow_everything();
    editor.initialize().unwrap();
    let session = editor.open(&host.project);
    editor.prompt(&session, "work").unwrap();

    let made = host.project.join("a");
    assert!(
        made.exists(),
        "{:?} {}",
        model.results("work"),
        editor.said()
    );
    assert_eq!(read(&made), "lo\n");
    assert_eq!(made.metadata().unwrap().uid(), owner);
    assert_holds(&model.results("work").unwrap()[1], &["allowedHosts"]);
    editor.close().ok();
}

/// Runs a command of the checkout's `x`, and returns the last line that it printed.
fn run_x(command: &str) -> String {
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("x");
    let printed = outside_cargo(script).arg(command).run().ok();
    printed.lines().last().unwrap_or_default().to_owned()
}

/// The root of a tree of Debian's unstable suite.
static SID: LazyLock<String> = LazyLock::new(|| run_x("sid"));

#[test]
#[ignore = "heavy: checks every library twice more"]
fn all_the_code_compiles_for_macos_and_for_linux_on_arm64() {
    assert_eq!(
        run_x("cross"),
        "aarch64-apple-darwin aarch64-unknown-linux-gnu"
    );
}

/// Has the scripted agent edit and commit in a live folder whose objects cannot be mounted.
pub fn mirrors_with_no_mount(host: &Host) {
    let folder = host.trusted_folder("mirrored");
    let person = |script: &str| {
        let mut shell = host.program("sh");
        shell.args(["-ec", script]).current_dir(&folder).run().ok()
    };
    person(
        "git init -qb main; git config user.name Name; git config user.email name@example.test
         echo one > a; git add a; git commit -qm first; echo KEY > .env",
    );
    let mut editor = host.up(&["mine"]);
    let session = editor.open(&folder);
    let commit = "git log --format=%s; cat .env; echo two >> a; git commit -qam agent";
    assert_eq!(editor.sh(&session, commit), "first\nKEY");
    assert_eq!(
        person("git show HEAD:a; git status --short"),
        "one\ntwo\n?? .env\n"
    );
    person("echo three > a; git commit -qam person; echo four > a; git stash -q");
    let inspect = "git log -1 --format=%s; git stash pop -q; cat a";
    assert_eq!(editor.sh(&session, inspect), "person\nfour");
    editor.close().ok();
    assert_eq!(
        person("cat a; git stash list; git fsck --no-dangling"),
        "four\n"
    );
}

/// Checks the main job, a live folder and tasks on an engine that shares no files with the host.
fn runs_remotely(host: &Host) {
    main_job(host, host.program(&host.binary));
    host.scripted_agent(&json!({}));
    mirrors_with_no_mount(host);
    assert_eq!(host.run(&["ps", "--json"]).json(), json!([]));
    host.run(&["discard", "goose"]).ok();
    crate::copies::tasks::take_tasks(host, &[RealAgent::GOOSE; 3]);
}

/// Checks `sudo` and Docker in a machine on `engine`, for root or for another person.
fn has_sudo_and_docker(engine: &OwnEngine, is_for_root: bool) {
    let mut host = Host::with_agent(&json!({}));
    if !is_for_root {
        host.become_ordinary_user();
        let _ = std::fs::set_permissions(
            engine.folder.path().join("socket"),
            PermissionsExt::from_mode(0o666),
        );
    }
    host.run(&["tools", "--install", "--tool", "docker"]).ok();
    engine.serve(&mut host, &["node"]);
    let findings = host.run(&["doctor"]).ok();
    assert_eq!(
        findings.matches("machines can have it").count(),
        2,
        "{findings}"
    );
    crate::linux::sudo::is_root_of_the_machine_alone(&host);
    assert_eq!(host.sh("sudo -u tester ls /srv/own"), "a");
    crate::linux::docker::runs_containers_that_reach_nothing_else(&host);
}

/// Serves Podman's API with its own storage. `wrapper` chooses who runs it.
fn podman(folder: tempfile::TempDir, wrapper: &[&str]) -> OwnEngine {
    let root = folder.path();
    // The limits must be under the host's, and crun refuses some layouts of cgroup v1.
    let settings = "[containers]\ndefault_ulimits = ['nofile=8192:8192', 'nproc=8192:8192']\n\
        [engine]\nruntime = 'runc'\ncgroup_manager = 'cgroupfs'\nevents_logger = 'file'\n";
    write(root.join("containers.conf"), settings);
    let mut command = Command::new("env");
    command
        .args(wrapper)
        .arg("podman")
        .current_dir("/")
        .env("CONTAINERS_CONF", root.join("containers.conf"));
    command.env("HOME", root).env("XDG_RUNTIME_DIR", root);
    command.args(
        ["root", "runroot", "tmpdir"].map(|name| format!("--{name}={}", root.join(name).display())),
    );
    command.args([
        "--storage-driver=overlay",
        "system",
        "service",
        "--time=0",
        &format!("unix://{}/socket", root.display()),
    ]);
    OwnEngine::launch(folder, command)
}

#[test]
#[ignore = "heavy: starts an engine"]
fn podman_runs_the_main_job_builds_a_part_and_outlives_no_runner() {
    let engine = podman(tempfile::tempdir().unwrap(), &[]);
    let mut host = Host::with_agent(&json!({}));
    engine.serve(&mut host, &["node"]);
    main_job(&host, host.program(&host.binary));
    host.run(&["doctor"]).ok();

    let (mut editor, session) = host.session(&["--workspace", "copy"]);
    editor.sh(&session, "touch b");
    editor.kill();
    wait_until("the machine is gone", || host.containers().is_empty());
    assert_eq!(host.run(&["apply", "mine"]).ok(), "added b\n");
}

/// A wrapper that runs a command as the user `nobody`.
const AS_NOBODY: [&str; 6] = [
    "setpriv",
    "--reuid",
    "nobody",
    "--regid",
    "nogroup",
    "--clear-groups",
];

/// Returns the wrapper of a rootless engine. It has a mount namespace, so that the host's own list
/// of subordinate ids is left alone.
fn rootless() -> Vec<&'static str> {
    let script = r#"echo nobody:200000:65536 >"$HOME/subordinate"; chown nobody "$HOME"
        for list in /etc/subuid /etc/subgid; do mount --bind "$HOME/subordinate" $list; done
        exec "$@""#;
    [
        &["unshare", "--mount", "sh", "-ec", script, "sh"][..],
        &AS_NOBODY,
    ]
    .concat()
}

/// Checks the main job and private volumes for the user `nobody`.
fn main_job_as_nobody(engine: &OwnEngine) {
    let mut host = Host::new();
    engine.serve(&mut host, &["goose"]);
    let runner = host.root.join("acp-runner");
    std::fs::copy(&host.binary, &runner).unwrap();
    Command::new("chown")
        .args(["-R", "nobody"])
        .arg(&host.root)
        .run()
        .ok();

    let as_nobody = || {
        let mut command = host.program("env");
        command
            .args(AS_NOBODY)
            .arg(&runner)
            .env_remove("npm_config_userconfig");
        command
    };
    main_job(&host, as_nobody());

    // A private volume is theirs when it is new, when it is reused, and when it is made again.
    // A `pyproject.toml` would make one too, but also start an install that outlasts the engine.
    let private = json!({ "machine": { "private": [".venv"] } });
    RealAgent::GOOSE.install(&host, &model(), &private);
    let fill = || {
        as_nobody()
            .args(["shell", "goose", "--", "touch", ".venv/a"])
            .run()
            .ok()
    };
    fill();
    fill();
    let private = host.volume_with("-private-");
    host.docker(&["volume", "rm", &private]).ok();
    fill();
}

#[test]
#[ignore = "heavy: starts an engine"]
fn rootless_podman_runs_the_main_job() {
    main_job_as_nobody(&podman(tempfile::tempdir().unwrap(), &rootless()));
}

#[test]
#[ignore = "heavy: starts an engine"]
fn a_folder_that_the_engine_does_not_share_is_mirrored_or_copied() {
    let mut host = Host::with_agent(&json!({}));
    let folders = ["far", "far/below"].map(|name| host.trusted_folder(name));
    // To such an engine the first folder is empty, and the second is missing with the runner's own.
    let script = r#"mount -t tmpfs tmpfs "$0"; mkdir "$0/far"; exec "$@""#;
    let wrapper = [
        "unshare",
        "--mount",
        "sh",
        "-ec",
        script,
        host.root.to_str().unwrap(),
    ];
    let engine = OwnEngine::docker_under(tempfile::tempdir().unwrap(), &wrapper, &json!({}));
    engine.serve(&mut host, &["node"]);
    for folder in folders {
        write(folder.join("a"), "text");
        let run = |flags: &[&str]| {
            let mut run = host.runner([
                "run",
                "mine",
                "await say(sh('grep -q localhost /etc/hosts && cat a'))",
            ]);
            run.args(flags).current_dir(&folder).run()
        };
        assert_eq!(run(&[]).ok(), "text\n");
        assert_eq!(run(&["--workspace", "copy"]).ok(), "text\n");
    }
    mirrors_with_no_mount(&host);
    host.env.clear();
}

/// Starts an ssh server on loopback, and has `host` reach the shared engine through it.
fn reach_engine_over_ssh(host: &mut Host) -> Daemon {
    let keys = host.folder("keys");
    for name in ["server", "client"] {
        Command::new("ssh-keygen")
            .args(["-q", "-N", "", "-f"])
            .arg(keys.join(name))
            .run()
            .ok();
    }
    let keys = keys.display();
    let path = std::env::var("PATH").unwrap();
    let server = format!(
        "HostKey {keys}/server\nAuthorizedKeysFile {keys}/client.pub\nStrictModes no\n\
         SetEnv DOCKER_HOST={}\n",
        std::env::var("DOCKER_HOST").unwrap()
    );
    write(
        format!("{keys}/sshd_config"),
        server + &format!("ListenAddress 127.0.0.1\nPidFile {keys}/pid\n"),
    );

    std::fs::create_dir_all("/run/sshd").unwrap();
    let port = free_port();
    let mut sshd = Command::new("/usr/sbin/sshd");
    let sshd = Daemon(
        sshd.args([
            "-D",
            "-p",
            &port.to_string(),
            "-f",
            &format!("{keys}/sshd_config"),
        ])
        .start(),
    );
    wait_for_port(port);

    // ssh reads its settings from the account's own home, whatever HOME says.
    let client = format!(
        "#!/bin/sh\nexec /usr/bin/ssh -F none -i {keys}/client -o StrictHostKeyChecking=no \
         -o UserKnownHostsFile={keys}/known \"$@\"\n"
    );
    write(format!("{keys}/ssh"), client);
    Command::new("chmod")
        .args(["+x", &format!("{keys}/ssh")])
        .run()
        .ok();
    host.env.extend([
        ("PATH", format!("{keys}:{path}")),
        ("DOCKER_HOST", format!("ssh://root@127.0.0.1:{port}")),
    ]);
    sshd
}

#[test]
#[ignore = "heavy: starts an ssh server"]
fn docker_over_ssh_mirrors_a_live_folder() {
    let mut host = Host::new();
    let sshd = reach_engine_over_ssh(&mut host);

    runs_remotely(&host);
    drop(sshd);
    host.run(&["ps"]).fails_with(&[
        "Connection refused",
        "no container engine answers at ssh://",
    ]);
    host.env.clear();
}

/// Writes an authority, and one certificate that serves both the engine and its client.
fn make_certificates(folder: &Path) {
    let script = "new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
        $new -subj /CN=ca -keyout ca.key -out ca.pem
        $new -subj /CN=both -CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 \
            -addext basicConstraints=CA:FALSE -keyout key.pem -out cert.pem";
    Command::new("sh")
        .args(["-ec", script])
        .current_dir(folder)
        .run()
        .ok();
}

#[test]
#[ignore = "heavy: starts an engine"]
fn docker_over_tls_mirrors_a_live_folder_by_variables_and_by_context() {
    let mut host = Host::new();
    let address = format!("tcp://127.0.0.1:{}", free_port());
    let keys = host.folder("keys");
    make_certificates(&keys);
    let path_of = |name: &str| keys.join(name).display().to_string();
    let authority = path_of("ca.pem");
    let certificate = path_of("cert.pem");
    let key = path_of("key.pem");
    let engine = OwnEngine::docker(&json!({
        "hosts": [address],
        "tlsverify": true,
        "tlscacert": authority,
        "tlscert": certificate,
        "tlskey": key,
    }));
    engine.serve(&mut host, &["goose"]);
    let endpoint = format!("host={address},ca={authority},cert={certificate},key={key}");
    host.program("docker")
        .args(["context", "create", "far", "--docker", &endpoint])
        .run()
        .ok();
    let by_context = host
        .runner(["doctor"])
        .env_remove("DOCKER_HOST")
        .env("DOCKER_CONTEXT", "far")
        .run();
    assert_holds(by_context.ok(), &[&address, "no large data can be mounted"]);

    host.env.extend([
        ("DOCKER_HOST", address),
        ("DOCKER_TLS_VERIFY", "1".into()),
        ("DOCKER_CERT_PATH", keys.display().to_string()),
    ]);
    runs_remotely(&host);
}

#[test]
#[ignore = "heavy: pushes an image"]
fn a_private_image_is_pushed_and_pulled_with_the_persons_credentials() {
    let host = Host::with_agent(&json!({}));
    let address = registry::start();
    let image = format!("{address}/mine:1");
    let config = host.user.join(".docker/config.json");
    let logged_in = json!({ "auths": { address: { "auth": registry::CREDENTIALS } } }).to_string();
    write(&config, &logged_in);
    host.run(&["image", "mine", "--tag", &image, "--push"]).ok();
    host.docker(&["rmi", &image]).ok();

    let run = || host.run(&["run", "mine", "await say('pulled')", "--image", &image]);
    write(&config, "{}");
    run().fails_with(&["cannot pull image"]);
    write(&config, &logged_in);
    assert_eq!(run().ok(), "pulled\n");
    host.docker(&["rmi", &image]);
}

#[test]
#[ignore = "heavy: makes an image of the toolchain"]
fn the_guest_is_compiled_in_a_container_where_it_cannot_be_embedded() {
    let mut host = Host::with_agent(&json!({}));
    host.run(&["parts", "build", "node"]).ok();
    let image = format!("acp-runner-test/rust:{}", fastrand::u32(..));
    let script = r#"mkdir -p root/tmp; sysroot=$(rustc --print sysroot)
        programs="$sysroot/bin/rustc $(command -v cc ld) $(cc -print-prog-name=collect2)"
        needed="$programs $(ldd $programs | grep -o '\s/[^ :]*') $sysroot/lib/rustlib/*-linux-gnu"
        libc=$(dirname "$(realpath "$(cc -print-file-name=libc.a)")")
        cp -RL --parents $needed "$(dirname "$(cc -print-libgcc-file-name)")" \
            $libc/*.o $libc/lib[cdmpru]*.a root 2>&1
        tar -C root -c . | docker import --change "ENV PATH=$sysroot/bin:/usr/bin" - "$0""#;
    Command::new("sh")
        .args(["-ec", script, &image])
        .current_dir(&host.root)
        .run()
        .ok();

    host.env.insert("ACP_RUNNER_RUST_IMAGE", image.clone());
    let ran = host.run(&["run", "mine", "await say('ran')"]);
    host.docker(&["rmi", &image]);
    assert_holds(&ran.stderr, &["compiling the guest"]);
    assert_eq!(ran.ok(), "ran\n");

    // A bundle takes it to a computer that has no compiler's image.
    let mut offline = Host::with_agent(&json!({}));
    let engine = OwnEngine::docker(&json!({}));
    let bundle = host.root.join("parts.tar").display().to_string();
    host.run(&["parts", "build", "node", "--output", &bundle])
        .ok();
    offline.env.extend([
        ("ACP_RUNNER_RUST_IMAGE", image),
        ("DOCKER_HOST", engine.address()),
    ]);
    offline.run(&["parts", "import", &bundle]).ok();
    assert_eq!(
        offline.run(&["run", "mine", "await say('ran')"]).ok(),
        "ran\n"
    );
}
