//! The `folders` of `config.json`, and the flags for ports.

use std::net::TcpStream;

use serde_json::json;

use crate::support::{Host, free_port, serve_text, write};

#[test]
fn each_session_of_one_process_has_the_settings_of_its_own_folder() {
    let host = Host::with_agent(&json!({ "env": { "B": "record", "C": "record" } }));
    let shop = host.folder("shop");
    let web = host.folder("shop/web");
    let blog = host.folder("blog");
    write(web.join("secret"), "hidden");
    std::os::unix::fs::symlink(&shop, host.user.join("shop")).unwrap();
    let folders = json!({
        "~/shop/": { "machine": { "env": { "B": "shop", "C": "shop" }, "hide": ["web/secret"] } },
        web.to_str().unwrap(): { "machine": { "env": { "C": "web" } } },
    });
    let config = json!({ "machine": { "env": { "A": "all" } }, "folders": folders });
    host.write_config(&config);

    let mut editor = host.up(&["mine"]);
    let seen = [&blog, &shop, &web].map(|folder| {
        let session = editor.open(folder);
        editor.sh(
            &session,
            "echo $A $B $C $(cat secret web/secret 2>/dev/null)",
        )
    });
    assert_eq!(seen, ["all record record", "all shop shop", "all shop web"]);
    editor.close().ok();
    // The hidden file is not in the copy, which must not look like its deletion.
    let mut diff = host.runner(["diff", "mine"]);
    let output = diff.current_dir(&web).output().unwrap();
    assert_eq!(output.stdout, b"");
}

#[test]
fn ports_that_a_flag_or_the_folders_own_entry_names_need_no_trust() {
    let by_flag = serve_text("reached");
    let by_entry = serve_text("reached");
    let by_parent = serve_text("reached");
    let host = Host::with_agent(&json!({}));
    let outside = free_port();
    let stranger = host.folder("code/stranger");
    let folders = json!({
        host.root.join("code").to_str().unwrap(): { "machine": { "ports": [by_parent] } },
        stranger.to_str().unwrap(): { "machine": { "ports": [by_entry] } },
    });
    host.write_config(&json!({ "folders": folders }));
    let port = by_flag.to_string();
    let publish = format!("{outside}:3000");
    let mut editor = host.up(&["mine", "--port", &port, "--publish", &publish]);

    let call = |port| format!("curl -s 127.0.0.1:{port} || printf closed; echo");
    let calls = [by_flag, by_entry, by_parent].map(call).join("; ");
    let session = editor.open(&stranger);
    assert_eq!(editor.sh(&session, &calls), "reached\nreached\nclosed");
    let listen = "await new Promise((up) => \
        require('net').createServer((it) => it.end('inside')).listen(3000, up))";
    editor.eval(&session, listen);
    let socket = TcpStream::connect(("127.0.0.1", outside)).unwrap();
    assert_eq!(std::io::read_to_string(socket).unwrap(), "inside");
    let session = editor.open(&host.folder("code/other"));
    assert_eq!(editor.sh(&session, &calls), "reached\nclosed\nclosed");
}

#[test]
fn a_bad_entry_or_port_is_named() {
    let host = Host::with_agent(&json!({}));
    host.run(&["up", "mine", "--publish", "80:http"])
        .fails_with(&["LOCAL_PORT:PORT"]);
    for (folder, machine, cause) in [
        ("shop", json!({}), "`folders.shop` must be an absolute path"),
        ("~/shop", json!({ "part": "bun" }), "cannot set `part`"),
        ("~/shop", json!({ "publish": [0] }), "from 1 to 65535"),
    ] {
        let config = json!({ "folders": { folder: { "machine": machine } } });
        host.write_config(&config);
        host.run(&["shell", "mine", "--", "true"])
            .fails_with(&["config.json", cause]);
    }
}
