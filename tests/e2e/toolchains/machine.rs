//! How a machine gets its tools.

use serde_json::json;

use super::{project, stored};
use crate::mcp::{host_with, with_client};
use crate::support::{Editor, Host, Run, assert_holds, read, write, write_files};

#[test]
#[ignore = "heavy: installs several versions of Node"]
fn each_folder_gets_its_own_node_and_the_agent_keeps_its_own() {
    let host = Host::with_agent(&json!({}));
    let files = [
        (".nvmrc", "v20.11.99\r\n"),
        ("old/package.json", r#"{"engines": {"node": "^18"}}"#),
    ];
    let mut editor = host.up(&["mine", "--network", "none"]);
    let session = editor.open(&project(&host, "stranger", &files));
    assert_eq!(
        stored(&host),
        "",
        "the session opens before anything is installed"
    );

    assert_holds(editor.eval(&session, "return process.version"), &["v24."]);
    let first = editor.sh(&session, "node --version");
    assert_holds(first.lines().last().unwrap(), &["v20."]);
    assert_holds(editor.said(), &["conda-forge has no node 20.11.99, so 20."]);
    let script = "cd old && node --version 2>/dev/null && bash -lc 'npx -c \"node --version\"'";
    assert_eq!(editor.sh(&session, script).matches("v18.").count(), 2);
    let own = "echo '{\"id\":1,\"method\":\"session/new\",\"params\":{}}' \
        | SETUP='console.log(process.version)' node /opt/mine/agent.mjs";
    assert_holds(editor.sh(&session, own), &["v24."]);
    assert_holds(
        editor.sh(&session, "touch /opt/acp-runner/tools/node-18*/bin/node"),
        &["Read-only"],
    );
    let missing = editor.sh(&session, "bash -c 'go version; echo $?'");
    assert_holds(
        missing,
        &["go: command not found", "--tool go", "request_tool", "127"],
    );
}

#[test]
#[ignore = "heavy: installs toolchains"]
fn a_shell_says_once_that_a_command_waits_for_its_install() {
    let host = Host::with_agent(&json!({}));
    let ran = host.run(&["shell", "mine", "--", "sh", "-c", "python3 -V"]);
    let notices = ran.stderr.matches("Installing python").count();
    assert_eq!(notices, 1, "{}", ran.stderr);
    assert_holds(ran.ok(), &["Python 3."]);
}

#[test]
#[ignore = "heavy: installs toolchains"]
fn a_live_folders_environment_is_the_machines_own_and_no_cache_lands_in_it() {
    let host = Host::with_agent(&json!({}));
    let files = [
        (".venv/pyvenv.cfg", "the host's"),
        ("api/env/pyvenv.cfg", "the host's"),
        ("a.py", ""),
    ];
    write_files(&host.project, &files);
    let (mut editor, session) = host.session(&[]);

    let script = "python3 -m venv --without-pip .venv \
        && .venv/bin/python -c 'import a; print(6 * 7)'; test -e api/env || echo apart";
    assert_holds(
        editor.sh(&session, script),
        &["Installing python 3.13", "42\napart"],
    );
    assert_eq!(read(host.project.join(".venv/pyvenv.cfg")), "the host's");
    assert!(!host.project.join("__pycache__").exists());
    // The person makes theirs anew.
    std::fs::remove_dir_all(host.project.join(".venv")).unwrap();
    write_files(&host.project, &files);
    editor.close();
    assert_eq!(host.sh(".venv/bin/python -c 'print(1)'"), "1");
}

#[test]
#[ignore = "heavy: installs a package"]
fn a_named_package_is_there_by_the_first_turn_and_tools_can_be_turned_off() {
    let host = Host::with_agent(&json!({ "machine": { "tools": ["tree"] } }));
    let (mut editor, session) = host.session(&["--tool", "no-such-package-at-all"]);
    assert_holds(editor.sh(&session, "tree --version"), &["tree v"]);
    assert_holds(
        editor.said(),
        &[
            "Waiting for tree",
            "conda-forge has no package no-such-package",
        ],
    );

    let absent = "command -v tree python3 cc || ls /opt/acp-runner/tools";
    let no_store = "ls: cannot access '/opt/acp-runner/tools': No such file or directory";
    let (mut editor, session) = host.session(&["--no-tools"]);
    assert_eq!(editor.sh(&session, absent), no_store);
    host.scripted_agent(&json!({ "machine": { "tools": false } }));
    assert_eq!(host.sh(absent), no_store);
    host.run(&["up", "mine", "--tool", "other::tree"])
        .fails_with(&["expected a package"]);
}

#[test]
#[ignore = "heavy: installs a package"]
fn the_agent_gets_a_tool_only_if_the_person_agrees() {
    let host = host_with(&json!({}));
    write(host.project.join("api/go.mod"), "go 1.22");
    let (mut editor, session) = host.session(&["--mode", "unrestricted"]);
    let request = |editor: &mut Editor, name: &str| {
        let script = format!(
            "const host = await open('host');
            return [(await host.call('request_tool', {{ name: '{name}' }})).result, \
                value(await host.call('machine_info')).tools]"
        );
        with_client(editor, &session, &script).to_string()
    };

    for _ in 0..2 {
        assert_holds(
            request(&mut editor, "bc"),
            &["has not agreed", "--tool bc", "api/go.mod"],
        );
    }
    assert_holds(
        request(&mut editor, "evil::tree"),
        &["expected a package of conda-forge"],
    );
    assert_eq!(editor.questions().len(), 1);
    editor.allow_everything();
    assert_holds(
        request(&mut editor, "tree"),
        &["is installed", r#""commands":["tree"]"#],
    );
    assert_holds(editor.sh(&session, "tree --version"), &["tree v"]);
    assert!(stored(&host).starts_with("tree-"));
    assert_eq!(stored(&host).lines().count(), 1);
}

#[test]
#[ignore = "heavy: makes an image"]
fn the_tools_of_a_persons_own_image_win() {
    let host = Host::with_agent(&json!({}));
    write(host.project.join(".python-version"), "3.9");
    let base = host.base_images();
    let context = host.folder("image");
    write(context.join("python3"), "#!/bin/sh\necho theirs");
    let recipe =
        "COPY python3 /usr/local/bin/\nRUN chmod +x /usr/local/bin/python3 && rm -f /usr/bin/jq";
    write(
        context.join("Dockerfile"),
        format!("FROM {}\n{recipe}", base.lines().next().unwrap()),
    );
    let mut build = host.program("docker");
    build.env("DOCKER_BUILDKIT", "0").args([
        "build",
        "-q",
        "--network=none",
        "-t",
        "test-own-tools",
    ]);
    build.arg(context).run().ok();

    let (mut editor, session) = host.session(&["--image", "test-own-tools"]);
    assert_eq!(
        editor.sh(&session, "python3; jq -n 1+1 2>/dev/null"),
        "theirs\n2"
    );
    assert!(stored(&host).starts_with("jq-"));
    assert_eq!(stored(&host).lines().count(), 1);
}

#[test]
#[ignore = "heavy: installs PostgreSQL and Firefox"]
fn a_database_and_a_headless_browser_run() {
    let host = Host::with_agent(&json!({}));
    let mut editor = host.up(&["mine", "--tool", "postgresql=17", "--tool", "firefox"]);
    let page = "<script>fetch('/seen-' + 6 * 7)</script>";
    let session = editor.open(&project(&host, "stranger", &[("index.html", page)]));

    let script =
        "initdb /tmp/db >/dev/null && pg_ctl -D /tmp/db -l /tmp/db.log -w start && createdb
        psql -h 127.0.0.1 -Atc \"select 'answer ' \
            || 6 * 7, current_user = '$(id -un)', version()\"";
    assert_holds(editor.sh(&session, script), &["answer 42|t|PostgreSQL 17."]);
    let script = "python3 -V; python3 -m http.server 8000 2>/tmp/served >/dev/null &
        until curl -s 127.0.0.1:8000 >/dev/null; do sleep 0.1; done
        firefox --screenshot /tmp/page.png http://127.0.0.1:8000/; \
            file /tmp/page.png; cat /tmp/served";
    assert_holds(editor.sh(&session, script), &["PNG image", "/seen-42"]);
    let script = r#"geckodriver >/tmp/driver.log 2>&1 &
        until curl -s 127.0.0.1:4444/status >/dev/null; do sleep 0.1; done
        curl -s 127.0.0.1:4444/session --json '{"capabilities": {}}'; cat /tmp/driver.log"#;
    assert_holds(editor.sh(&session, script), &["sessionId"]);
}

#[test]
#[ignore = "heavy: installs two Nodes, Python and a compiler"]
fn node_22_warns_of_nothing_and_an_addon_builds_with_no_network() {
    let host = Host::with_agent(&json!({}));
    let addon = "#include <node_api.h>\n#include <uv.h>\n\
                 NAPI_MODULE_INIT() { napi_create_uint32(env, 42, &exports); return exports; }";
    let gyp = json!({ "targets": [{ "target_name": "a", "sources": ["a.c"] }] }).to_string();
    let files = [
        ("package.json", "{}"),
        ("binding.gyp", &gyp),
        ("a.c", addon),
    ];
    let folder = project(
        &host,
        "stranger",
        &[("new/.nvmrc", "22"), ("old/.nvmrc", "18")],
    );
    write_files(&folder.join("new"), &files);
    write_files(&folder.join("agents"), &files);
    let mut editor = host.up(&["mine", "--network", "none"]);
    let session = editor.open(&folder);

    let build = "npm install >log 2>&1 || cat log; node -p \"require('./build/Release/a')\"";
    for place in ["new", "agents"] {
        assert_eq!(editor.sh(&session, &format!("cd {place}; {build}")), "42");
    }
    let nested = "child_process.execSync(process.execPath + ' -e 0', { stdio: 'inherit' }); \
                  child_process.execSync('cd ../old && node -v', { stdio: 'pipe' }).toString()";
    let printed = editor.sh(&session, &format!("cd new; node -p \"{nested}\""));
    assert!(printed.starts_with("v18."), "{printed}");
}
