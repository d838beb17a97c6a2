//! All that a release has stored, as one small archive: its folders, its home and its volumes.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::UNIX_EPOCH;

use serde_json::{Value, json};

use crate::support::{Host, Run, digest, docker, read, write};

/// What an archive holds, in order. The home follows the folders, since the first release's copies
/// are only for older folders.
const MEMBERS: [&str; 6] = [
    "user",
    "project",
    "stranger",
    "runner",
    "volumes",
    "volumes.json",
];
/// What an archive leaves out: the runner's cache, and the one that micromamba fills on an engine
/// that lacks a part.
const CACHES: [&str; 2] = ["runner/cache", "user/.local/share/mamba"];
/// The label that has a volume's owner.
const OWNER: &str = "acp-runner.home";
const MAX_ARCHIVE_BYTES: u64 = 100 << 10;

/// A host at the one path that a release's archive is for. Names of volumes and files are
/// digests of paths, so an archive opens nowhere else.
pub struct ReleaseHost {
    pub host: Host,
    _lock: File,
}

impl ReleaseHost {
    /// Waits until no other test uses this release's path, and makes an empty host there.
    pub fn take(commit: &str, binary: &Path) -> Self {
        let name = format!("acp-runner-release-{commit:.7}");
        let root = Path::new("/tmp").join(&name);
        let lock = File::create(root.with_extension("lock")).unwrap();
        lock.lock().unwrap();
        let host = || {
            let _ = std::fs::remove_dir_all(&root);
            let scratch = tempfile::Builder::new()
                .prefix(&name)
                .rand_bytes(0)
                .tempdir_in("/tmp");
            Host::within(scratch.unwrap(), binary.to_owned())
        };
        // This removes the volumes of a test that was killed.
        drop(host());
        Self {
            host: host(),
            _lock: lock,
        }
    }

    /// Makes the archive, which holds no secret and nothing of this computer's. Returns its path.
    pub fn pack(&self) -> PathBuf {
        let host = &self.host;
        let names = host.volumes();
        let describe = |name: &String| {
            let labels = docker(["volume", "inspect", name]).json()[0]["Labels"].take();
            (name.clone(), labels)
        };
        let labels = Value::Object(names.iter().map(describe).collect());
        write(host.root.join("volumes.json"), format!("{labels:#}"));
        with_volumes(host, &names, r#"docker cp "$0:/volumes" ."#);

        let token = blank_token(host);
        let plain = host.root.join("stored.tar");
        let mut tar = Command::new("tar");
        tar.args([
            "--create",
            "--sort=name",
            "--owner=0",
            "--group=0",
            "--numeric-owner",
        ]);
        tar.args(CACHES.map(|cache| format!("--exclude={cache}")));
        tar.arg("--file").arg(&plain).args(MEMBERS);
        tar.current_dir(&host.root).run().ok();
        assert_nothing_private(&plain, &token);

        Command::new("gzip")
            .args(["--best", "--no-name"])
            .arg(&plain)
            .run()
            .ok();
        let archive = plain.with_added_extension("gz");
        assert!(archive.metadata().unwrap().len() < MAX_ARCHIVE_BYTES);
        archive
    }

    /// Puts all back as the release would have left it here, for this user and on this disk.
    pub fn unpack(&self, archive: &Path) {
        let host = &self.host;
        std::fs::remove_dir_all(&host.home).unwrap();
        let mut tar = Command::new("tar");
        tar.args(["--extract", "--touch", "--no-same-owner", "--file"])
            .arg(archive);
        tar.current_dir(&host.root).run().ok();
        for file in host.home.join("copies").read_dir().unwrap() {
            let path = file.unwrap().path();
            if path.extension().is_some_and(|ending| ending == "folder") {
                renew_anchor(&path);
            }
        }

        let described: Value = read(host.root.join("volumes.json")).parse().unwrap();
        let create = |(name, labels): (&String, &Value)| create_volume(host, name, labels.clone());
        let names: Vec<_> = described.as_object().unwrap().iter().map(create).collect();
        with_volumes(
            host,
            &names,
            r#"tar --create --numeric-owner volumes | docker cp - "$0:/""#,
        );
    }
}

/// Replaces the token of `serve` with zeros, and returns what it was.
fn blank_token(host: &Host) -> String {
    let file = host.home.join("serve/token.json");
    let text = read(&file);
    let stored: Value = text.parse().unwrap();
    let token = stored["token"].as_str().unwrap();
    write(&file, text.replace(token, &"0".repeat(token.len())));
    token.to_owned()
}

/// Asserts that a tar holds no secret, and nothing that tells of this computer.
fn assert_nothing_private(tar: &Path, token: &str) {
    let bytes = std::fs::read(tar).unwrap();
    let text = String::from_utf8_lossy(&bytes);
    let own_home = format!("{}/", std::env::home_dir().unwrap().display());
    for unwanted in [
        env!("CARGO_MANIFEST_DIR"),
        &own_home,
        token,
        "PRIVATE KEY",
        "https://",
    ] {
        assert!(
            !text.contains(unwanted),
            "the archive would hold {unwanted}, in {:?}",
            members_holding(&bytes, unwanted)
        );
    }
}

/// Returns the paths of the tar's files that hold `text`.
fn members_holding(tar: &[u8], text: &str) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for member in tar::Archive::new(tar).entries().unwrap() {
        let mut member = member.unwrap();
        let mut content = Vec::new();
        member.read_to_end(&mut content).unwrap();
        if String::from_utf8_lossy(&content).contains(text) {
            paths.push(member.path().unwrap().into_owned());
        }
    }
    paths
}

/// Runs `script` in the host's root. `$0` is a container with these volumes under `/volumes`.
fn with_volumes(host: &Host, names: &[String], script: &str) {
    const EMPTY_TAR: [u8; 1024] = [0; 1024];
    let image = Command::new("docker")
        .args(["import", "-"])
        .run_with(EMPTY_TAR)
        .ok();
    let mounts = names
        .iter()
        .map(|name| format!("--volume={name}:/volumes/{name}"));
    let mut create = Command::new("docker");
    let container = create
        .arg("create")
        .args(mounts)
        .args([image.trim(), "none"])
        .run()
        .ok();
    let ran = Command::new("sh")
        .args(["-c", script, container.trim()])
        .current_dir(&host.root)
        .run();
    docker(["rm", container.trim()]).ok();
    docker(["rmi", image.trim()]).ok();
    ran.ok();
}

/// Gives an anchor its folder's present device, inode and birth time, which no archive can bring
/// back.
fn renew_anchor(path: &Path) {
    let mut anchor: Value = read(path).parse().unwrap();
    let folder = Path::new(anchor["path"].as_str().unwrap())
        .metadata()
        .unwrap();
    let birth = folder
        .created()
        .ok()
        .and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    anchor["mark"] = json!({ "device": folder.dev(), "inode": folder.ino(), "birth": birth });
    write(path, anchor.to_string());
}

/// Creates the volume for this user, whose uid is in the owner's id. Returns its name.
fn create_volume(host: &Host, stored_name: &str, mut labels: Value) -> String {
    let uid = rustix::process::getuid().as_raw().to_be_bytes();
    let start = digest::short([host.home.as_os_str().as_encoded_bytes(), &uid]);
    let stored_owner = labels[OWNER].as_str().unwrap_or_default();
    let owner = format!("{start}{}", &stored_owner[start.len()..]);

    let name = name_for_owner(stored_name, &labels, &owner);
    let contents = host.root.join("volumes");
    std::fs::rename(contents.join(stored_name), contents.join(&name)).unwrap();

    labels[OWNER] = owner.into();
    let flag =
        |(name, value): (&String, &Value)| format!("--label={name}={}", value.as_str().unwrap());
    let flags = labels.as_object().unwrap().iter().map(flag);
    Command::new("docker")
        .args(["volume", "create", &name])
        .args(flags)
        .run()
        .ok();
    name
}

/// Returns the name that a stored volume has for another owner. A copy keeps its name, since it is
/// found by its labels. The name of any other ends in a digest of its owner.
fn name_for_owner(stored_name: &str, labels: &Value, owner: &str) -> String {
    let label = |name: &str| labels[name].as_str().unwrap_or_default();
    let folder = label("acp-runner.folder");
    let private = format!("{folder}/deps");
    let untrusted_private = match labels.get("acp-runner.task") {
        Some(_) => format!("unvouched{private}\0{}", label("acp-runner.task")),
        None => format!("unvouched{private}"),
    };

    for detail in ["", "unvouched", &private, &untrusted_private] {
        let ending = |owner: &str| digest::short([owner, "mine", folder, detail]);
        if let Some(start) = stored_name.strip_suffix(&ending(label(OWNER))) {
            return format!("{start}{}", ending(owner));
        }
    }
    stored_name.to_owned()
}
