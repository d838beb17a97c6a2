//! `login`, `shell` and `machine.publish`.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};

use crate::support::{
    Editor, Host, Run, Tmux, assert_holds, elements, free_port, text_between, wait_until,
};

/// Gives the scripted agent three sign-in methods. With `--oauth` it waits at `PORT` for a
/// browser, and keeps what that brings.
const OAUTH: &str = "const initialize = handlers.initialize;
    handlers.initialize = () => ({ ...initialize(), authMethods: [
      { id: 'web', name: 'Web', type: 'terminal', args: ['--oauth'], env: { REALM: 'work' } },
      { id: 'old', name: 'Old', _meta: { 'terminal-auth': { command: 'sh', args: ['-c', 'echo on \
          $(ls /sys/class/net) $0 $A; exit $B', '--network'], env: { A: 'a', B: '0' } } } },
      { id: 'bad', name: 'Bad', _meta: { 'terminal-auth': { command: 'false' } } },
    ] });
    if (process.argv.includes('--oauth')) await new Promise(() => {
      const server = require('http').createServer((request, response) => {
        fs.writeFileSync('/ahpd/mine/token', \
            `${request.url} ${process.env.REALM} ${process.env.MINE_KEY}`);
        response.end('welcome', () => process.exit(0));
      }).listen(process.env.PORT, '127.0.0.1', () => console.log(`tty ${process.stdin.isTTY} \
          in ${process.cwd()}, port ${server.address().port}.`));
    });";

fn host_with_sign_in() -> Host {
    // A port that the machine's kernel chose could be that of another test's server on the host.
    let port = free_port().to_string();
    let env = json!({ "SETUP": OAUTH, "PORT": port, "MINE_KEY": { "$secret": "host:mine" } });
    let host = Host::with_agent(&json!({ "env": env }));
    host.secret("host:mine", "canary-77c1");
    host
}

/// Returns the sign-in methods as an editor is given them.
fn methods(host: &Host) -> Value {
    let mut editor = Editor::launch(&mut host.runner(["up", "mine"]));
    editor.initialize().unwrap()["authMethods"].take()
}

/// Returns the strings of a JSON array.
fn words(list: &Value) -> Vec<&str> {
    elements(list).map(|word| word.as_str().unwrap()).collect()
}

/// Requests `path` from a port on loopback until it answers, and returns the whole response.
fn get(port: u16, path: &str) -> String {
    let mut answer = String::new();
    wait_until("the port answers", || {
        let Ok(mut socket) = TcpStream::connect(("127.0.0.1", port)) else {
            return false;
        };
        drop(socket.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()));
        socket
            .read_to_string(&mut answer)
            .is_ok_and(|count| count > 0)
    });
    answer
}

#[test]
fn a_callback_to_a_port_that_the_runner_was_not_told_finishes_a_sign_in_that_lasts() {
    let host = host_with_sign_in();
    let methods = methods(&host);
    let configured = ["up", "mine", "--network", "none"];
    let terminal = Tmux::start(
        &host,
        &[&configured[..], &words(&methods[0]["args"])].concat(),
    );
    let screen = terminal.shows("tty true in /scratch, port ");
    let port = text_between(&screen, "port ", ".").parse().unwrap();
    assert_holds(get(port, "/code=42"), &["200 OK", "welcome"]);
    terminal.shows("[exit 0]");
    assert_eq!(host.sh("cat /ahpd/mine/token"), "/code=42 work undefined");
}

#[test]
fn a_method_runs_in_the_machine_and_nothing_appended_becomes_a_flag() {
    let host = host_with_sign_in();
    let methods = methods(&host);
    let named = |method: usize| words(&methods[method]["_meta"]["terminal-auth"]["args"]);
    assert_eq!(host.run(&named(1)).ok(), "on lo --network a\n");
    host.run(&named(2))
        .fails_with(&["the sign-in of mine exited with code 1"]);

    // The first `login` is a flag's value.
    let configured = ["up", "mine", "--model", "login"];
    let trace = host.root.join("trace");
    let appended = [
        "--image",
        "absent",
        "--trace",
        trace.to_str().unwrap(),
        "--help",
    ];
    let ran = host.run(&[&configured[..], &words(&methods[1]["args"]), &appended].concat());
    assert_eq!(ran.ok(), "on lo --network a\n");
    assert!(!trace.exists());
    host.run(&["up", "mine", "login", "--help"])
        .fails_with(&["does not offer this sign-in"]);
}

#[test]
fn an_agent_with_no_sign_in_says_so() {
    let host = Host::with_agent(&json!({}));
    host.run(&["login", "mine"])
        .fails_with(&["mine has no sign-in that runs on a terminal"]);
    assert_eq!(host.containers(), [""; 0]);
}

#[test]
fn goose_opens_its_own_sign_in_for_the_method_that_the_runner_adds() {
    let host = Host::new();
    let mut editor = Editor::launch(&mut host.runner(["up", "goose", "--network", "none"]));
    let methods = editor.initialize().unwrap()["authMethods"].take();
    let added = elements(&methods).find(|method| method["id"] == "acp-runner-login");
    let configured = ["up", "goose", "--network", "none"];
    let terminal = Tmux::start(
        &host,
        &[&configured[..], &words(&added.unwrap()["args"])].concat(),
    );
    terminal.shows("goose");
    terminal.shows("◆");
    terminal.press(&["C-c"]);
    assert!(!terminal.shows("[exit ").contains("terminal changed"));
}

#[test]
fn a_shell_has_the_folder_a_terminal_and_no_secrets() {
    let env = json!({ "PLAIN": "seen", "MINE_KEY": { "$secret": "host:mine" } });
    let host = Host::with_agent(&json!({ "env": env }));
    let script = "cat; echo $PLAIN $PWD >&2; exit 9";
    let ran = host
        .runner(["shell", "mine", "--", "sh", "-c", script])
        .run_with("piped");
    assert_eq!(ran.code, Some(9));
    assert_eq!(ran.stdout, "piped");
    assert_holds(ran.stderr, &[&format!("seen {}", host.project.display())]);

    host.secret("host:mine", "canary-77c1");
    let terminal = Tmux::start(&host, &["shell", "mine"]);
    terminal.shows("@localhost");
    terminal.enter("echo key=${MINE_KEY-none} $(stty size) $(command -v node); sleep 600");
    terminal.shows("key=none 50 100 /opt/ahpd/node/bin/node");
    terminal.press(&["C-c"]);
    terminal.shows("^C");
    terminal.command(&["resize-window", "-x", "90", "-y", "40"]);
    terminal.enter(
        "until [ \"$(stty size)\" = '40 90' ]; do sleep 0.1; done; nohup sleep 600 & exit 3",
    );
    terminal.shows("[exit 3]");
    assert_eq!(host.containers(), [""; 0]);
}

#[test]
fn a_published_port_reaches_the_machine_for_as_long_as_it_runs() {
    let port = free_port();
    let host = Host::with_agent(&json!({ "machine": { "publish": [port] } }));
    let (mut editor, session) = host.session(&["--network", "none"]);
    let serve = format!(
        "const server = require('http').createServer((request, response) => \
             response.end(`got ${{request.url}}`));
         await new Promise((resolve) => server.listen({port}, 'localhost', resolve));"
    );
    editor.eval(&session, &serve);
    assert_holds(get(port, "/page"), &["got /page"]);

    // A second machine of the record opens all the same.
    let (second, _) = host.session(&[]);
    assert_holds(
        second.close().stderr,
        &[&format!("cannot publish port {port}")],
    );
    editor.close().ok();
    assert!(TcpStream::connect(("127.0.0.1", port)).is_err());
}
