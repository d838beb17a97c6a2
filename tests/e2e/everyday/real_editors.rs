//! The real Zed and Neovim, with the entries that `setup` writes and no network.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::json;

use super::stranger;
use crate::support::{Host, Run, Tmux, assert_holds, read, tool, wait_until, write};

const PROMPT: &str = "sh('echo two >a; rm b; echo new >c')";
/// Has the scripted agent keep its last session in its state, and list that.
const LISTING: &str = "const file = '/ahpd/mine/threads';
    const { initialize, 'session/prompt': prompt } = handlers;
    handlers.initialize = () => {
        const hello = initialize();
        hello.agentCapabilities.sessionCapabilities.list = {};
        return hello;
    };
    handlers['session/prompt'] = (params) => {
        const { sessionId, cwd } = sessions.get(params.sessionId);
        fs.writeFileSync(file, JSON.stringify([{ sessionId, cwd, title: 'The first thread' }]));
        return prompt(params);
    };
    handlers['session/list'] = () =>
        ({ sessions: fs.existsSync(file) ? JSON.parse(fs.readFileSync(file)) : [] })";

/// Returns a host on which `setup` has written the editor's entry, with a trace added to it.
fn set_up(editor: &str, file: &str) -> Host {
    let host = stranger(&[("a", "one\n"), ("b", "old\n")]);
    host.scripted_agent(&json!({ "env": { "SETUP": LISTING } }));
    host.run(&["setup", editor, "mine", "--write"]).ok();
    let file = host.user.join(file);
    let traced = format!(r#""up", "--trace", {},"#, json!(host.root.join("trace")));
    write(&file, read(&file).replace(r#""up","#, &traced));
    host
}

fn has_traced(host: &Host, text: &str) -> bool {
    std::fs::read_to_string(host.root.join("trace")).is_ok_and(|trace| trace.contains(text))
}

fn wait_until_applied(host: &Host, is_applied: bool) {
    wait_until("the folder has changed", || {
        host.project.join("c").exists() == is_applied
            && host.project.join("b").exists() != is_applied
    });
}

/// Zed on a screen of its own. All of it ends when this is dropped.
struct Zed<'a> {
    host: &'a Host,
    display: String,
    group: Child,
}

impl<'a> Zed<'a> {
    fn start(host: &'a Host) -> Self {
        let display = format!(":{}", fastrand::u16(100..10_000));
        let script = r#"ip link set lo up
            Xvfb "$DISPLAY" -screen 0 1400x900x24 -extension Composite &
            until xdotool getmouselocation; do sleep 1; done
            openbox &
            "$0" ."#;
        let mut command = host.program("unshare");
        command
            .args(["--net", "sh", "-c", script])
            .arg(tool("zed/lib/zed/zed-editor"));
        command.envs([
            ("DISPLAY", &*display),
            ("ZED_ALLOW_EMULATED_GPU", "1"),
            ("ZED_ALLOW_ROOT", "true"),
        ]);
        command
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0);
        let group = command.start();
        Self {
            host,
            display,
            group,
        }
    }

    fn xdotool(&self, arguments: &[&str]) {
        self.host
            .program("xdotool")
            .env("DISPLAY", &self.display)
            .args(arguments)
            .run();
    }

    /// Presses a key until that has had its effect, since nothing says when Zed is ready for it.
    fn press_until(&self, key: &str, has_worked: impl Fn() -> bool) {
        wait_until(key, || {
            std::thread::sleep(Duration::from_secs(3));
            has_worked() || {
                self.xdotool(&["key", key]);
                false
            }
        });
    }
}

impl Drop for Zed<'_> {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.group), Signal::TERM);
        let _ = self.group.wait();
    }
}

#[test]
#[ignore = "heavy: runs Zed"]
fn zed_takes_a_turn_applies_it_undoes_it_and_lists_its_thread() {
    let settings = ".config/zed/settings.json";
    let host = set_up("zed", settings);
    let settings = host.user.join(settings);
    let trusting = r#"{ "session": { "trust_all_worktrees": true },"#;
    write(&settings, read(&settings).replacen('{', trusting, 1));
    let agent = json!({ "agent": { "custom": { "name": "mine (acp-runner)" } } });
    let keys = json!({ "f5": ["agent::NewExternalAgentThread", agent], "f6": "agent::AllowOnce" });
    write(
        settings.with_file_name("keymap.json"),
        json!([{ "bindings": keys }]).to_string(),
    );

    let zed = Zed::start(&host);
    zed.press_until("F5", || has_traced(&host, "initialize"));
    wait_until("it has a session", || {
        has_traced(&host, "available_commands_update")
    });
    std::thread::sleep(Duration::from_secs(5));
    zed.xdotool(&["type", PROMPT]);
    zed.press_until("Return", || has_traced(&host, "session/prompt"));
    wait_until("it is asked", || has_traced(&host, "━━━ deleted b"));
    zed.press_until("F6", || has_traced(&host, r#""outcome":"selected""#));
    wait_until_applied(&host, true);
    zed.xdotool(&["type", "/undo "]);
    zed.press_until("Return", || has_traced(&host, "Back to before"));
    wait_until_applied(&host, false);
    drop(zed);

    wait_until("its machine has ended", || host.containers().is_empty());
    std::fs::remove_file(host.root.join("trace")).unwrap();
    let zed = Zed::start(&host);
    zed.press_until("F5", || has_traced(&host, "initialize"));
    wait_until("it has its history", || {
        has_traced(&host, "The first thread")
    });
}

#[test]
#[ignore = "heavy: runs Neovim"]
fn codecompanion_shows_every_file_applies_undoes_and_lists_its_thread() {
    let mut host = set_up("neovim", ".config/nvim/lua/acp-runner.lua");
    let plugins = tool("neovim-plugins");
    write(
        host.user.join(".config/nvim/init.lua"),
        format!(
            "vim.opt.rtp:append(vim.fn.glob({}, true, true))
             require('codecompanion').setup({{ adapters = {{ acp = require('acp-runner') }} }})",
            json!(plugins.join("*"))
        ),
    );
    let editor = host.root.join("editor");
    write(
        &editor,
        format!(
            "#!/bin/sh\nexec unshare --net {}\n",
            tool("nvim/bin/nvim").display()
        ),
    );
    std::fs::set_permissions(&editor, PermissionsExt::from_mode(0o755)).unwrap();
    let runner = std::mem::replace(&mut host.binary, editor);
    let terminal = Tmux::start(&host, &[]);
    host.binary = runner;

    terminal.shows("[No Name]");
    terminal.enter(":CodeCompanionChat adapter=mine_acp_runner");
    wait_until("it has a session", || {
        has_traced(&host, "available_commands_update")
    });
    let send = |words: &str| {
        terminal.press(&["Escape"]);
        terminal.enter(&format!("Go{words}"));
        terminal.press(&["C-s"]);
    };
    send(PROMPT);
    let screen = terminal.shows("━━━ added c");
    assert_holds(screen, &["━━━ modified a", "━━━ deleted b"]);
    terminal.press(&["Escape", "g", "2"]);
    wait_until_applied(&host, true);
    std::thread::sleep(Duration::from_secs(2));
    send("/undo");
    wait_until_applied(&host, false);

    let connection = "require('codecompanion').last_chat().acp_connection";
    terminal.press(&["Escape"]);
    terminal.enter(&format!(":lua print({connection}:session_list()[1].title)"));
    terminal.shows("The first thread");
}
