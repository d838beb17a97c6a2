//! How the person's own settings get into the state volume.

use serde_json::{Value, json};

use crate::support::{Host, read, write};

const SETTINGS: &str = "/ahpd/mine/settings.json";

/// Makes a host whose scripted agent has this one seed.
fn seeded(seed: &Value) -> Host {
    Host::with_agent(&json!({ "machine": { "seed": [seed] } }))
}

/// Reads a JSON file in a new machine.
fn settings_in(host: &Host, path: &str) -> Value {
    host.sh(&format!("cat {path}")).parse().unwrap()
}

#[test]
fn every_key_but_the_dropped_one_survives_comments_and_trailing_commas() {
    let host = seeded(&json!({ "source": "~/settings.json", "drop": ["security.auth"] }));
    let text = "\u{feff}{\r\n // mine\r\n \"url\": \"https://a.test//b\", /* é */\r\n \
                \"security\": { \"auth\": { \"key\": 1 }, \"other\": [1,], },\r\n}";
    write(host.user.join("settings.json"), text);
    let expected = json!({ "url": "https://a.test//b", "security": { "other": [1] } });
    assert_eq!(settings_in(&host, SETTINGS), expected);

    write(
        host.user.join("settings.json"),
        "{\n \"a\": 1\n \"b\": 2\n}",
    );
    host.run(&["run", "mine", "hello"])
        .fails_with(&["settings.json: line "]);
    assert_eq!(host.containers(), [""; 0]);
}

#[test]
fn keep_takes_only_its_keys_and_the_agents_own_outlast_a_reseed() {
    let host = seeded(&json!({ "source": "~/settings.json", "keep": ["servers"] }));
    write(
        host.user.join("settings.json"),
        r#"{ "servers": 1, "token": "the host's" }"#,
    );
    assert_eq!(settings_in(&host, SETTINGS), json!({ "servers": 1 }));
    host.sh(&format!(
        r#"echo '{{ "servers": 1, "token": "own" }}' > {SETTINGS}"#
    ));
    write(
        host.user.join("settings.json"),
        r#"{ "servers": 2, "token": "the host's" }"#,
    );
    assert_eq!(
        settings_in(&host, SETTINGS),
        json!({ "servers": 2, "token": "own" })
    );
}

#[test]
fn only_what_changed_on_the_host_is_seeded_again() {
    let host = seeded(&json!({ "source": "~/notes" }));
    for name in ["edited", "updated", "removed"] {
        write(host.user.join("notes").join(name), "first\n");
    }
    host.sh("cd /ahpd/mine/notes; echo agent > edited; echo agent > updated");
    write(host.user.join("notes/updated"), "second\n");
    std::fs::remove_file(host.user.join("notes/removed")).unwrap();
    assert_eq!(
        host.sh("cd /ahpd/mine/notes; grep . *"),
        "edited:agent\nupdated:second"
    );
}

#[test]
fn a_linked_file_is_seeded_by_content_and_its_source_is_untouched() {
    let host = seeded(&json!({ "source": "~/settings.json" }));
    let source = host.user.join("dotfiles/settings.json");
    write(&source, "{}");
    std::fs::set_permissions(&source, std::os::unix::fs::PermissionsExt::from_mode(0o444)).unwrap();
    std::os::unix::fs::symlink(&source, host.user.join("settings.json")).unwrap();
    assert_eq!(
        host.sh(&format!("echo 1 >> {SETTINGS}; cat {SETTINGS}")),
        "{}1"
    );
    assert_eq!(read(source), "{}");
}

#[test]
fn a_login_file_is_never_seeded_and_the_rows_settings_win() {
    let seed = json!([{ "source": "~/.gemini", "target": ".gemini" }]);
    let host = Host::with_agent(&json!({ "base": "gemini", "machine": { "seed": seed } }));
    write(host.user.join(".gemini/oauth_creds.json"), "{}");
    write(
        host.user.join(".gemini/settings.json"),
        r#"{ "tools": { "sandbox": true, "a": 1 } }"#,
    );
    assert_eq!(host.sh("ls $GEMINI_CLI_HOME/.gemini"), "settings.json");
    let settings = settings_in(&host, "$GEMINI_CLI_HOME/.gemini/settings.json");
    assert_eq!(settings["tools"]["sandbox"], false);
    assert_eq!(settings["tools"]["a"], 1);
}

#[test]
fn runners_that_start_at_once_see_whole_seeds_and_closing_one_spares_the_rest() {
    let host = seeded(&json!({ "source": "~/skills" }));
    for number in 0..300 {
        write(host.user.join(format!("skills/{number}.md")), "a skill");
    }
    let count = "ls /ahpd/mine/skills | wc -l";
    let mut sessions: Vec<_> = std::thread::scope(|scope| {
        let start = || {
            let (mut editor, session) = host.session(&[]);
            assert_eq!(editor.sh(&session, count), "300");
            (editor, session)
        };
        let starting: Vec<_> = (0..20).map(|_| scope.spawn(start)).collect();
        starting
            .into_iter()
            .map(|thread| thread.join().unwrap())
            .collect()
    });
    sessions.pop().unwrap().0.close().ok();
    for (editor, session) in &mut sessions {
        assert_eq!(editor.sh(session, count), "300");
    }
}
