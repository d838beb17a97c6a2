//! Pushes to a real forge and through a real `sshd`.

use std::process::{Command, Stdio};

use super::{Project, commit};

use crate::support::{Daemon, Run, assert_holds, free_port, tool, wait_for_port, write};

const PASSWORD: &str = "forge-password-0123456789";

/// Starts Gitea as `https://forge.test`, with the user `me`. It refuses to run as root.
fn start_gitea(project: &mut Project) -> Daemon {
    let folder = project.host.folder("gitea");
    let port = free_port();
    let data = folder.display();
    write(
        folder.join("app.ini"),
        format!(
            "WORK_PATH = {data}\n[server]\nHTTP_ADDR = 127.0.0.1\nHTTP_PORT = {port}\n\
             ROOT_URL = https://forge.test/\nDISABLE_SSH = true\nLFS_START_SERVER = true\n\
             OFFLINE_MODE = true\n[database]\nDB_TYPE = sqlite3\n[security]\nINSTALL_LOCK = true\n\
             [repository]\nENABLE_PUSH_CREATE_USER = true\n[cron.update_checker]\nENABLED = false\n"
        ),
    );
    std::fs::copy(tool("forge/bin/gitea"), folder.join("gitea")).unwrap();
    let own = format!("chmod o+x {data}/..; chown -R nobody {data}");
    Command::new("sh").args(["-ec", &own]).run().ok();
    let gitea = |words: &str| {
        let mut command = Command::new("setpriv");
        command.args([
            "--reuid=nobody",
            "--regid=nogroup",
            "--clear-groups",
            "./gitea",
        ]);
        command
            .args(words.split(' '))
            .arg(format!("--config={data}/app.ini"));
        command
            .current_dir(&folder)
            .env("HOME", &folder)
            .env("USER", "nobody");
        command
    };
    gitea("migrate").run().ok();
    gitea(&format!(
        "admin user create --username me --password {PASSWORD} --email me@example.test \
         --must-change-password=false"
    ))
    .run()
    .ok();
    let server = Daemon(
        gitea("web")
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .start(),
    );
    wait_for_port(port);
    project.host.behind_proxy("node", &[("forge.test", port)]);
    let authority = project.host.env["SSL_CERT_FILE"].clone();
    project.host.env.insert("GIT_SSL_CAINFO", authority);
    server
}

#[test]
#[ignore = "heavy: starts Gitea"]
fn a_private_repository_gets_commits_and_lfs_files_by_https_and_pr_prints_its_link() {
    let mut project = Project::new();
    let _gitea = start_gitea(&mut project);
    project.shell(&format!(
        "echo https://me:{PASSWORD}@forge.test >~/.git-credentials
         git config --global credential.helper store; git lfs track '*.bin'
         git add .; git commit -qm lfs; git remote set-url origin https://forge.test/me/shop.git
         git push -q --no-verify origin main; git lfs install"
    ));
    let in_fresh_clone = |branch: &str| {
        project.shell(&format!(
            "cd $(mktemp -dp ..)
             git clone -qb {branch} https://forge.test/me/shop.git .; cat *.bin"
        ))
    };
    let push = |branch: &str| {
        let work = commit("big.bin", branch);
        let search =
            "echo found in $(grep -rlsa 'forge-[p]assword' /proc/*/environ ~ .git | wc -l)";
        let command =
            format!("git switch -qc {branch}; {work}; git push origin {branch}; {search}");
        let printed = [
            "[new branch]",
            "remote: Create a new pull request",
            "found in 0",
        ];
        project
            .session(&[])
            .sh("yes", &command)
            .asked(&["forge.test/me/shop.git"], &printed);
        assert_eq!(in_fresh_clone(branch).trim(), branch);
    };
    push("copy");

    project.work(&["--task", "task"], "Add", "echo task >big.bin");
    assert_holds(
        project.run(&["pr", "task"]).ok(),
        &["https://forge.test/me/shop/", "mine/task"],
    );
    assert_eq!(in_fresh_clone("mine/task"), "task\n");

    // A live folder has the person's hooks, of which one is LFS's own.
    project.run(&["trust", "."]).ok();
    push("live");

    project.shell("echo https://me:wrong@forge.test >~/.git-credentials");
    let refused = project.session(&[]).sh("yes", "git push origin HEAD:other");
    refused.unasked(&["Authentication failed"]);
}

#[test]
#[ignore = "heavy: starts an ssh server"]
fn a_real_sshd_is_pushed_to_and_fetched_from_with_a_key_that_stays_on_the_host() {
    let project = Project::trusted();
    let keys = project.host.folder("keys");
    let keys = keys.display();
    let port = free_port();
    write(
        format!("{keys}/sshd_config"),
        format!(
            "HostKey {keys}/server\nAuthorizedKeysFile {keys}/client.pub\nStrictModes no\n\
             ListenAddress 127.0.0.1:{port}\nPidFile {keys}/pid\n"
        ),
    );
    project.shell(&format!(
        "mkdir -p /run/sshd; for key in server client; do ssh-keygen -qN '' -f {keys}/$key; done
         git config core.sshCommand 'ssh -F none -i {keys}/client -oUserKnownHostsFile={keys}/known'
         git remote set-url origin ssh://root@127.0.0.1:{port}{}",
        project.remote.display()
    ));
    let mut sshd = Command::new("/usr/sbin/sshd");
    let _sshd = Daemon(sshd.args(["-Df", &format!("{keys}/sshd_config")]).start());
    wait_for_port(port);

    let mut session = project.session(&[]);
    let push = format!(
        "git switch -qc login; {}; git push origin login",
        commit("a", "second")
    );
    session
        .sh("yes", &push)
        .unasked(&["Host key verification failed"]);
    project.shell(&format!("ssh-keyscan -p {port} 127.0.0.1 >{keys}/known"));
    session
        .sh("yes", "git push origin login")
        .asked(&[], &["[new branch]"]);
    assert_eq!(project.subjects("login"), ["second", "first"]);

    project.shell(&format!(
        "git clone -q {} ../other; cd ../other; head -c 20000000 /dev/urandom >big; git add big
         git commit -qm big; git push -q origin HEAD:theirs",
        project.remote.display()
    ));
    let fetched = session.sh("no", "git fetch -q; git cat-file -s origin/theirs:big");
    fetched.unasked(&["20000000"]);
}
