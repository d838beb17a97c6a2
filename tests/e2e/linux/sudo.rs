//! `sudo` and apt.

use serde_json::json;

use super::{subjects, untrusted_session};
use crate::support::{Host, Run, assert_holds, read, wait_until, write};

/// Checks that `sudo` gives root over the machine's system, and nothing beyond it.
pub fn is_root_of_the_machine_alone(host: &Host) {
    write(host.user.join("private"), "the person's");
    let (mut editor, session) = host.session(&["--network", "none"]);
    let mut run = |script: &str| editor.sh(&session, script);
    assert_eq!(
        run("sudo id -u; sudo -u daemon id -un; sudo sudo -u nobody id -u"),
        "0\ndaemon\n65534"
    );
    let system = "sudo useradd tester && sudo install -d -o tester /srv/own \
        && sudo su tester -c 'touch /srv/own/a' && sudo stat -c %U /srv/own/a";
    assert_eq!(run(system), "tester");
    let given_back =
        r#"sudo sh -c "echo by-root >made; chown $(id -un):$(id -g) made"; echo more >>made"#;
    assert_eq!(run(given_back), "");

    for refused in [
        "unshare --user true",
        "sudo unshare --user true",
        "sudo unshare --mount true",
        "sudo unshare --net true",
        "sudo mount -t tmpfs none /mnt",
        "sudo mknod /tmp/disk b 8 0",
        "sudo sh -c 'echo core >/proc/sys/kernel/core_pattern'",
        "sudo cat /proc/1/environ",
        "sudo touch /opt/ahpd/node/planted",
    ] {
        assert_eq!(
            run(&format!("{refused} >/dev/null 2>&1 || echo refused")),
            "refused",
            "{refused}"
        );
    }
    assert_eq!(
        run("sudo grep -c : /proc/net/dev"),
        run("grep -c : /proc/net/dev")
    );
    assert_holds(
        run(&format!("sudo cat {}/private", host.user.display())),
        &["No such file"],
    );
    assert_eq!(
        run("sudo find /run /var/run/ -type s; grep CapEff /proc/self/status"),
        "CapEff:\t0000000000000000"
    );
    editor.close().ok();
    assert_eq!(read(host.project.join("made")), "by-root\nmore\n");
}

#[test]
fn sudo_gives_a_person_who_is_not_root_the_machines_system_and_nothing_else() {
    let mut host = Host::with_agent(&json!({}));
    host.become_ordinary_user();
    is_root_of_the_machine_alone(&host);
    let again = "sudo -u tester ls /srv/own
        sudo sh -c 'echo >>/opt/acp-runner/guest' 2>/dev/null || echo refused";
    assert_eq!(host.sh(again), "a\nrefused");
}

#[test]
fn what_apt_installed_is_in_that_folders_next_machine_and_in_no_other() {
    let host = Host::with_agent(&json!({}));
    let (mut editor, session) = untrusted_session(&host, "stranger", &["--task", "first"]);
    editor.answer_with("packages");
    assert_holds(
        editor.sh(&session, "bash -c tree"),
        &["`sudo apt-get install -y tree` adds it"],
    );
    // The runner is killed while the turn is still running.
    let install = "await say(sh('sudo apt-get install -y tree; echo installed-$?'))
        await new Promise(() => {})";
    editor.send_prompt(&session, install);
    editor.wait_for(|message| message.to_string().contains("installed-0"));
    assert_eq!(subjects(&editor), ["host"]);
    editor.kill();
    wait_until("the machine is gone", || host.containers().is_empty());

    let has_tree = |folder: &str, flags: &[&str]| {
        let (mut editor, session) =
            untrusted_session(&host, folder, &[flags, &["--network", "none"]].concat());
        let found = editor.sh(&session, "command -v tree") == "/usr/bin/tree";
        assert_eq!(host.run(&["ps", "--json"]).json()[0]["task"], json!(null));
        let said = editor.said();
        editor.close().ok();
        (found, said)
    };
    assert!(has_tree("stranger", &[]).0);
    assert!(!has_tree("another", &[]).0);
    let folder = host.trusted_folder("stranger");
    let (once_trusted, said) = has_tree("stranger", &[]);
    assert!(!once_trusted, "what an untrusted machine wrote stays out");
    assert_holds(
        said,
        &["`tree` could not be installed", "--allow @packages"],
    );
    assert_holds(
        host.runner(["tools"]).arg(&folder).run().ok(),
        &["from apt: tree"],
    );

    host.runner(["tools", "--reset-system"])
        .arg(&folder)
        .run()
        .ok();
    assert!(!has_tree("stranger", &[]).1.contains("tree"));
    assert_eq!(host.systems(), [""; 0]);
}

#[test]
#[ignore = "heavy: installs PostgreSQL"]
fn a_service_runs_and_another_agent_gets_the_folders_packages_by_name() {
    let mut host = Host::with_agent(&json!({}));
    host.become_ordinary_user();
    let query =
        "sudo service postgresql start >/dev/null; sudo -u postgres psql -Atc 'select 6 * 7'";
    let (mut editor, session) = host.session(&["--allow", "@apt"]);
    editor.sh(
        &session,
        "sudo apt-get update && sudo apt-get install -y --no-install-recommends postgresql",
    );
    assert_eq!(editor.sh(&session, query), "42");
    editor.sh(
        &session,
        "echo 'echo own' | sudo tee /usr/local/bin/own; sudo chmod +x /usr/local/bin/own",
    );
    editor.kill();
    let (mut editor, session) = host.session(&["--network", "none"]);
    assert_eq!(editor.sh(&session, &format!("own; {query}")), "own\n42");
    editor.close().ok();

    let mut record: serde_json::Value =
        serde_json::from_str(&read(host.home.join("agents/mine.json"))).unwrap();
    host.record("other", &record["config"].take());
    let shell = ["shell", "other", "--allow", "@packages", "--", "sh", "-c"];
    let printed = host
        .runner(shell)
        .arg(format!("command -v own; {query}"))
        .run();
    assert_holds(&printed.stderr, &["Installing `postgresql`"]);
    assert_eq!(printed.ok(), "42\n");

    std::fs::remove_dir_all(&host.project).unwrap();
    host.project = host.folder("elsewhere");
    assert_holds(host.run(&["prune"]).ok(), &["system"]);
    assert_eq!(host.systems(), [""; 0]);
}

#[test]
#[ignore = "heavy: copies an image"]
fn an_image_of_ones_own_is_handed_over_once_sudo_has_been_called_in_it() {
    let mut host = Host::with_agent(&json!({}));
    host.become_ordinary_user();
    let base = host.base_images();
    let context = host.folder("image");
    write(
        context.join("Dockerfile"),
        format!(
            "FROM {}\nENV OWN='a \"b\" $c'",
            base.lines().next().unwrap()
        ),
    );
    let mut build = host.program("docker");
    build
        .env("DOCKER_BUILDKIT", "0")
        .args(["build", "-q", "-t", "test-own-sudo"])
        .arg(context)
        .run()
        .ok();

    let script = r#"sudo touch /etc/made && echo "$OWN""#;
    let shell = [
        "shell",
        "mine",
        "--image",
        "test-own-sudo",
        "--",
        "sh",
        "-c",
        script,
    ];
    host.run(&shell)
        .fails_with(&["From its next start on, it can"]);
    assert_eq!(host.run(&shell).ok(), "a \"b\" $c\n");
}
