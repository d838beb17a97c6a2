//! `shell --join`: a shell in the machine of a running session.

use serde_json::json;

use crate::support::{Host, Run, Tmux, wait_until, write};

#[test]
fn a_joined_shell_is_in_the_agents_machine_without_its_secrets() {
    let host =
        Host::with_agent(&json!({ "env": { "MINE_KEY": "a-real-secret", "PLAIN": "seen" } }));
    let join = ["shell", "mine", "--join", "--"];
    host.runner(join)
        .arg("true")
        .run()
        .fails_with(&["mine has no session in"]);
    write(host.project.join("web/file"), "");
    let (mut editor, session) = host.session(&[]);
    let listen = "await new Promise((up) => \
        require('http').createServer((_, it) => it.end('served')).listen(3000, up))";
    editor.eval(&session, listen);

    let script = concat!(
        "cat; curl -s 127.0.0.1:3000; ",
        r#"echo " $PLAIN $MINE_KEY$(ls) $(command -v node)"; touch /tmp/mark; exit 3"#,
    );
    let mut joined = host.runner(join);
    let ran = joined
        .args(["sh", "-c", script])
        .current_dir(host.project.join("web"))
        .run_with("in ");
    assert_eq!(ran.code, Some(3));
    assert_eq!(ran.stdout, "in served seen file /opt/ahpd/node/bin/node\n");
    assert_eq!(editor.sh(&session, "ls /tmp/mark"), "/tmp/mark");
    assert_eq!(host.containers().len(), 1);
    host.run(&["shell", "mine", "--join", "--network", "none"])
        .fails_with(&["cannot be used with"]);
    editor.close().ok();
    assert_eq!(host.home.join("cache/join").read_dir().unwrap().count(), 0);
}

#[test]
fn closing_a_joined_terminal_ends_its_shell_and_not_the_machine() {
    let host = Host::with_agent(&json!({}));
    let (mut editor, session) = host.session(&[]);
    let terminal = Tmux::start(&host, &["shell", "mine", "--join"]);
    terminal.shows("@localhost");
    terminal.enter("sleep 4321");
    let mut sleepers = || editor.sh(&session, "pgrep -cf '^sleep 4321|guest serve$'");
    wait_until("it sleeps", || sleepers() == "2");
    drop(terminal);
    wait_until("the shell has ended", || sleepers() == "0");
}
