//! `prune`. On the shared engine a test home has nothing to remove but its own volumes and parts,
//! and a second home keeps the images out of reach. The rest is tried on a private engine.

use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use super::site::release;
use super::{OwnPart, Site, tool_says};
use crate::support::{Host, Run, assert_holds, docker, elements, wait_until, write};

/// Lists what a report of `prune` says was removed, each as `kind name`.
fn removed(report: &Value) -> Vec<String> {
    let items = elements(&report["removed"]);
    items
        .map(|item| format!("{} {}", item["kind"], item["name"]).replace('"', ""))
        .collect()
}

#[test]
#[ignore = "heavy: builds parts"]
fn an_old_part_goes_only_when_no_home_or_machine_needs_it() {
    let host = Host::new();
    let other = Host::new();
    let site = Site::start();
    let part = OwnPart::new();
    let old = site.put("old.tar", &release("old"));
    for home in [&host, &other] {
        part.pin(home, &old, "");
        part.build(home).ok();
    }
    let still_needed = OwnPart::new();
    still_needed.pin(&host, &old, "");
    still_needed.build(&host).ok();
    let prune = |home: &Host| home.run(&["prune", "--json"]).json();
    assert_eq!(removed(&prune(&host)), [""; 0]);

    std::fs::remove_dir_all(part.folder(&host)).unwrap();
    assert_holds(&prune(&host)["kept"], &["another runner home uses it"]);

    let mut shell = other.runner(["shell", "tool", "--", "sh", "-c", "touch ready; cat"]);
    let mut shell = shell.stdin(Stdio::piped()).start();
    wait_until("the machine runs", || other.project.join("ready").exists());
    part.pin(&other, &site.put("new.tar", &release("new")), "");
    assert_holds(
        &prune(&other)["kept"],
        &[&format!("part {} 1.0: a machine is using it", part.name)],
    );
    drop(shell.stdin.take());
    shell.wait().unwrap();

    assert_holds(
        other.run(&["prune", "--dry-run"]).ok(),
        &[&part.name, "would free", "KiB"],
    );
    assert_eq!(part.volumes().len(), 2);
    assert_eq!(site.requests(), 2);
    assert_eq!(removed(&prune(&other)), [format!("part {} 1.0", part.name)]);
    assert_eq!(part.volumes().len(), 0);
    assert_eq!(still_needed.volumes().len(), 2);
    assert_eq!(tool_says(&other), "new");
}

#[test]
fn volumes_of_folders_that_are_gone_go_and_state_stays_unless_asked_for() {
    let host = Host::with_agent(&json!({}));
    let other = Host::with_agent(&json!({}));
    let shell = |home: &Host, folder: &str, script: &str| {
        home.run(&[
            "shell", "mine", "--folder", folder, "--", "sh", "-c", script,
        ])
        .ok()
    };
    let fill = "head -c 3000000 /dev/zero > ~/cache; echo me > /ahpd/mine/token";
    for home in [&host, &other] {
        let gone = home.trusted_folder("gone");
        shell(home, gone.to_str().unwrap(), fill);
        std::fs::remove_dir(gone).unwrap();
    }
    shell(&host, ".", "echo warm > ~/cache");

    let report = host.run(&["prune", "--json"]).json();
    let gone = host.root.join("gone");
    let kinds = ["home mine in", "live mine in", "history"];
    let expected = kinds.map(|kind| format!("{kind} {}", gone.display()));
    assert_eq!(removed(&report), expected);
    assert!(
        (3_000_000..3_500_000).contains(&report["bytes"].as_u64().unwrap()),
        "{report}"
    );
    assert_holds(&report["kept"], &["the state of mine"]);
    assert_eq!(
        shell(&host, ".", "cat ~/cache /ahpd/mine/token"),
        "warm\nme\n"
    );

    assert_eq!(
        removed(&host.run(&["prune", "--state", "--json"]).json()),
        ["state mine"]
    );
    assert_eq!(host.volumes().len(), 2);
    assert_eq!(other.volumes().len(), 3);
}

/// An empty engine with no network, as on a host that is cut off.
struct PrivateEngine {
    daemon: Child,
    folder: tempfile::TempDir,
    address: String,
}

/// Returns a command that runs as root, by way of `sudo` if need be.
fn as_root(program: &str) -> Command {
    if rustix::process::geteuid().is_root() {
        return Command::new(program);
    }
    let mut command = Command::new("sudo");
    command.args(["--non-interactive", program]);
    command
}

impl PrivateEngine {
    fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let at = folder.path().display();
        write(folder.path().join("daemon.json"), "{}");
        let address = format!("unix://{at}/docker.sock");
        let name = fastrand::u32(..);
        let flags = format!(
            "--net dockerd --config-file {at}/daemon.json --data-root {at}/data --exec-root {at}/x \
             --pidfile {at}/pid --host {address} --group {} --containerd-namespace test-{name} \
             --bridge=none --iptables=false --ip-forward=false",
            rustix::process::getgid().as_raw()
        );
        let mut daemon = as_root("unshare");
        daemon
            .args(flags.split(' '))
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let mut engine = Self {
            daemon: daemon.start(),
            folder,
            address,
        };
        wait_until("the engine answers", || {
            assert_eq!(
                engine.daemon.try_wait().unwrap(),
                None,
                "dockerd did not start"
            );
            docker(["--host", &engine.address, "version"]).code == Some(0)
        });
        engine
    }

    fn docker(&self, args: &[&str]) -> String {
        docker([&["--host", &self.address], args].concat()).ok()
    }
}

impl Drop for PrivateEngine {
    fn drop(&mut self) {
        as_root("kill").arg(self.daemon.id().to_string()).run();
        drop(self.daemon.wait());
        as_root("rm")
            .args(["-rf", "--one-file-system"])
            .arg(self.folder.path())
            .run();
    }
}

#[test]
#[ignore = "heavy: starts a second engine, which needs root"]
fn a_bundle_serves_an_engine_with_no_network_and_prune_empties_it_again() {
    let host = Host::new();
    let other = Host::new();
    let site = Site::start();
    let part = OwnPart::new();
    let url = site.put("tool.tar", &release("carried"));
    part.pin(&host, &url, "");
    part.pin(&other, &url, "");
    let bundle = host.root.join("bundle.tar");
    let bundle = bundle.to_str().unwrap();
    host.run(&["parts", "build", &part.name, "--output", bundle])
        .ok();

    let engine = PrivateEngine::start();
    let there = |home: &Host, args: &[&str]| {
        home.runner(args)
            .env("DOCKER_HOST", &engine.address)
            .env("PATH", &home.root)
            .run()
    };
    there(&host, &["parts", "build", &part.name]).fails_with(&["mmdebstrap", "is not installed"]);
    there(&host, &["parts", "import", bundle]).ok();
    for home in [&host, &other] {
        assert_eq!(
            there(home, &["shell", "tool", "--", "tool"]).ok(),
            "carried\n"
        );
    }
    assert_eq!(site.requests(), 1);

    let base = engine.docker(&[
        "images",
        "--format",
        "{{.Repository}}:{{.Tag}}",
        "acp-runner/base",
    ]);
    engine.docker(&["tag", base.trim(), "acp-runner/base:older"]);
    let report = there(&other, &["prune", "--all", "--state", "--json"]).json();
    assert_holds(
        &report["kept"],
        &[
            "the images: another runner home",
            "1.0: another runner home",
        ],
    );
    let report = there(&host, &["prune", "--json"]).json();
    assert!(
        removed(&report).contains(&"image acp-runner/base:older".into()),
        "{report}"
    );
    assert_eq!(
        there(&host, &["shell", "tool", "--", "tool"]).ok(),
        "carried\n"
    );

    there(&host, &["prune", "--all", "--state"]).ok();
    assert_eq!(engine.docker(&["volume", "ls", "--quiet"]), "");
    assert_eq!(engine.docker(&["images", "--all", "--quiet"]), "");

    part.pin(&host, &url, "# Another pin.");
    there(&host, &["parts", "import", bundle]).fails_with(&["other pins"]);
}
