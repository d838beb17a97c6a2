//! The set-up that a person has made for a shipped agent.

use std::path::Path;

use serde_json::{Value, json};

use crate::support::{
    Host, RealAgent, Tmux, assert_holds, binary, elements, model, released, write, write_files,
    write_script,
};

/// Writes the scripted agent's record, on Claude's row.
fn with_claudes_row(host: &Host) {
    host.scripted_agent(&json!({ "base": "claude" }));
}

/// Returns an entry for the tests' stdio server, as Claude's settings have it.
fn own_server() -> Value {
    let mut server = crate::mcp::stdio_server("own");
    let mut env = serde_json::Map::new();
    for variable in elements(&server["env"]) {
        let name = variable["name"].as_str().unwrap();
        env.insert(name.to_owned(), variable["value"].clone());
    }
    server["env"] = env.into();
    server
}

#[test]
#[ignore = "heavy: builds Claude"]
fn the_real_claude_is_stopped_by_a_guard_hook_and_has_its_imports_and_its_own_server() {
    let host = Host::new();
    let model = model();
    let claude = RealAgent::CLAUDE;
    claude.install(&host, &model, &json!({}));
    host.run(&["agents", "share", "claude"]).ok();
    write_script(
        &host.user.join(".claude/hooks/guard.sh"),
        "grep -q forbidden || exit 0; echo stopped-by-guard >&2; exit 2",
    );
    let hook = json!({
        "matcher": "Bash",
        "hooks": [{ "type": "command", "command": "~/.claude/hooks/guard.sh" }],
    });
    write(
        host.user.join(".claude/settings.json"),
        json!({ "hooks": { "PreToolUse": [hook] } }).to_string(),
    );
    write(host.user.join(".claude/CLAUDE.md"), "See @~/notes/style.md");
    write(host.user.join("notes/style.md"), "imported-words");
    write(host.user.join(".claude/rules/a.md"), "a-rule-of-mine");
    write(
        host.user.join(".claude.json"),
        json!({ "mcpServers": { "own": own_server() } }).to_string(),
    );

    for (name, folder) in [
        ("trusted", host.project.clone()),
        ("stranger", host.folder("stranger")),
    ] {
        let marker = format!("try-in-{name}");
        let steps = [
            claude.shell("touch forbidden"),
            claude.shell("touch fine; ls"),
            claude.mcp("own", "whoami", json!({})),
        ];
        model.script(&marker, steps.into());
        let mut editor = host.up(&["claude", "--network", "none"]);
        editor.allow_everything();
        let session = editor.open(&folder);
        editor.prompt(&session, &marker).unwrap();
        let request = model.latest(&marker).unwrap();
        assert_holds(&request.results[0], &["stopped-by-guard"]);
        assert!(request.results[1].contains("fine"));
        assert!(!request.results[1].contains("forbidden"));
        let whoami = request.results[2].replace('\\', "");
        assert_eq!(whoami.contains(r#""hasToken":true"#), name == "trusted");
        assert_holds(
            String::from_utf8_lossy(&request.body),
            &["imported-words", "a-rule-of-mine"],
        );
    }
}

#[test]
fn host_paths_stay_valid_secrets_stay_out_and_the_rest_is_named_once() {
    let host = Host::new();
    with_claudes_row(&host);
    host.run(&["agents", "share", "mine"]).ok();
    let user = host.user.display();
    let token = format!("ghp_{}", "c4nary".repeat(6));
    write_script(&host.user.join("dotfiles/guard.sh"), "echo linked");
    std::fs::create_dir(host.user.join(".claude")).unwrap();
    std::os::unix::fs::symlink(host.user.join("dotfiles"), host.user.join(".claude/hooks"))
        .unwrap();
    write_script(&host.user.join("my bin/check"), "echo named");
    write_script(&host.root.join("elsewhere"), "");
    write(host.user.join(".claude/skills/a/.env"), "c4nary");
    write(host.user.join(".claude/skills/a/leaky.py"), &token);
    let commands = [
        format!("{user}/.claude/hooks/guard.sh"),
        "\"$HOME/my bin/check\"".into(),
        format!("{}/elsewhere", host.root.display()),
    ];
    let hooks = commands
        .clone()
        .map(|command| json!({ "command": command }));
    let settings = json!({
        "hooks": { "Stop": [{ "hooks": hooks }] },
        "permissions": { "deny": ["Bash(rm:*)"], "allow": ["Bash"] },
        "env": { "SOME_TOKEN": "c4nary-value", "PLAIN": "1" },
    });
    write(
        host.user.join(".claude/settings.json"),
        settings.to_string(),
    );

    let inspect = |folder: &Path| {
        let mut editor = host.up(&["mine"]);
        let session = editor.open(folder);
        assert_eq!(
            editor.sh(&session, &commands[..2].join(";")),
            "linked\nnamed"
        );
        let settings: Value = editor
            .sh(&session, "cat ~/.claude/settings.json")
            .parse()
            .unwrap();
        assert_eq!(settings["permissions"]["deny"], json!(["Bash(rm:*)"]));
        let leaks = editor.sh(&session, "cd /ahpd/mine; grep -rl c4nary");
        (settings, leaks, editor.said())
    };
    let (settings, leaks, said) = inspect(&host.project);
    assert_eq!(settings["env"], json!({ "PLAIN": "1" }));
    assert_eq!(leaks, "skills/a/leaky.py");
    assert_holds(
        said,
        &[
            "Left out of your set-up",
            "env.SOME_TOKEN",
            "skills/a/.env",
            "elsewhere (a command",
        ],
    );
    let (_, _, said) = inspect(&host.project);
    assert!(!said.contains("Left out of your set-up"));
    let (settings, leaks, _) = inspect(&host.folder("stranger"));
    assert_eq!(settings["env"], Value::Null);
    assert_eq!(settings["permissions"]["allow"], Value::Null);
    assert_eq!(leaks, "");
    let shown = host.run(&["agents", "show", "mine", "--json"]).json();
    assert_holds(&shown["leftOut"], &["env.SOME_TOKEN"]);
    assert_holds(
        &shown["leftOutIfUntrusted"],
        &["leaky.py", "permissions, env"],
    );
}

#[test]
fn an_untrusted_folder_gets_no_free_text_until_the_person_says_yes_and_loses_it_at_a_no() {
    let mut host = Host::new();
    host.project = host.folder("stranger");
    with_claudes_row(&host);
    // No pattern could find these.
    write_files(
        &host.user,
        &[
            (".claude/CLAUDE.md", "The safe opens to c4nary."),
            (".claude/skills/db/SKILL.md", "Log in with c4nary."),
            (".claude/plugins/a/run.js", "login('c4nary')"),
        ],
    );
    write_script(&host.user.join("bin/guard"), "login c4nary");
    write_script(
        &host.user.join(".claude/hooks/db.sh"),
        "PGPASSWORD=c4nary psql",
    );
    let hooks = json!({ "Stop": [{ "hooks": [{ "command": "~/bin/guard c4nary" }] }] });
    let settings = json!({ "hooks": hooks, "permissions": { "deny": ["Bash(rm:*)"] } });
    write(
        host.user.join(".claude/settings.json"),
        settings.to_string(),
    );
    let inspect = || {
        let (mut editor, session) = host.session(&[]);
        assert_holds(
            editor.sh(&session, "cat /ahpd/mine/settings.json"),
            &["Bash(rm:*)"],
        );
        let found = editor.sh(&session, "cd /ahpd/mine; grep -rl c4nary . ~ | sort");
        let has_hint = editor.said().contains("acp-runner agents share mine");
        (found, has_hint)
    };

    assert_eq!(inspect(), (String::new(), true));
    let terminal = Tmux::start(
        &host,
        &["shell", "mine", "--workspace", "copy", "--", "true"],
    );
    assert_holds(
        terminal.shows("such folders too?"),
        &["~/.claude/skills", "hooks in ~/"],
    );
    terminal.enter("y");
    terminal.shows("[exit 0]");
    let shared = "./CLAUDE.md\n./home/bin/guard\n./plugins/a/run.js\n./settings.json\n\
                  ./skills/db/SKILL.md";
    assert_eq!(inspect(), (shared.into(), false));
    host.run(&["agents", "share", "mine", "--no"]).ok();
    assert_eq!(inspect(), (String::new(), false));
}

#[test]
#[ignore = "heavy: builds a release"]
fn a_servers_token_that_the_first_release_seeded_is_removed_and_the_server_is_bridged() {
    let mut host = Host::running(released(crate::released::FIRST));
    with_claudes_row(&host);
    let mut server = own_server();
    server["env"]["MY_TOKEN"] = "canary-30f1".into();
    let servers = json!({ "own": server, "old": { "type": "sse", "url": "http://a.test" } });
    write(
        host.user.join(".claude.json"),
        json!({ "mcpServers": servers }).to_string(),
    );
    let leaks = "cd /ahpd/mine; grep -rl canary | sort";
    host.sh("cd /ahpd/mine; mkdir backups; cp .claude.json backups/old");
    assert_eq!(host.sh(leaks), ".claude.json\nbackups/old");

    host.binary = binary();
    let (mut editor, session) = host.session(&[]);
    assert_eq!(editor.sh(&session, leaks), "");
    assert_eq!(
        editor.eval(&session, "return session.mcpServers.map(it => it.name)"),
        json!(["host", "own"])
    );
    assert_holds(
        editor.said(),
        &["MCP server old (only stdio and streamable HTTP"],
    );
}

#[test]
fn a_plugins_links_and_tokens_stay_out_and_what_was_made_in_the_machine_is_kept() {
    let host = Host::new();
    with_claudes_row(&host);
    host.sh("mkdir /ahpd/mine/rules; echo made > /ahpd/mine/rules/a.md");
    write(host.user.join(".claude/rules/a.md"), "seeded");
    write(host.user.join("diary"), "canary");
    write(host.user.join("dotfiles/plugins/cache/stowed"), "stowed");
    let servers = json!({ "mcpServers": { "db": { "env": { "DB_PASS": "canary" } } } });
    write(
        host.user.join(".claude/plugins/cache/.mcp.json"),
        servers.to_string(),
    );
    for (link, target) in [
        ("notes", "diary"),
        ("stowed", "dotfiles/plugins/cache/stowed"),
    ] {
        std::os::unix::fs::symlink(
            host.user.join(target),
            host.user.join(".claude/plugins/cache").join(link),
        )
        .unwrap();
    }
    let seen = host.sh(
        "cd /ahpd/mine; grep -r canary; ls -A plugins/cache; cat rules/a.md.replaced rules/a.md",
    );
    assert_eq!(seen, ".mcp.json\nstowed\nmade\nseeded");
}
