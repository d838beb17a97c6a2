//! The editor's unsaved text, for a record that sets `editorFiles`.

use serde_json::{Value, json};

use crate::support::{Editor, Host, RealAgent, assert_holds, call, model, read, write};

/// Starts an editor whose every file holds `unsaved text`, and that allows everything.
fn editor_of(host: &Host, args: &[&str]) -> Editor {
    let mut editor = host.up(args);
    editor.respond = Box::new(|request| {
        Some(match request["method"].as_str() {
            Some("session/request_permission") => Editor::choose(request, "allow_once"),
            _ => json!({ "content": "unsaved text" }),
        })
    });
    editor
}

/// Has the agent ask the editor to `read` or `write` a file. Returns the content, the error's code
/// or `done`.
fn request_file(editor: &mut Editor, session: &str, verb: &str, path: &str) -> Value {
    let params = format!(
        "{{ sessionId: session.sessionId, path: session.cwd + '/{path}', \
         content: 'new', Path: '/etc/passwd' }}"
    );
    editor.eval(
        session,
        &format!(
            "const it = await call('fs/{verb}_text_file', {params}); \
             return it.result?.content ?? it.error?.code ?? 'done'"
        ),
    )
}

#[test]
fn the_editor_is_asked_only_about_files_that_cross_at_once() {
    let machine = json!({ "hide": ["hidden", "absent"], "private": ["private"] });
    let host = Host::with_agent(&json!({ "editorFiles": true, "machine": machine }));
    host.git(&host.project, &["init", "-q"]);
    host.git(&host.project, &["config", "core.hooksPath", "hooks"]);
    for name in [
        "a",
        "hidden",
        "private/a",
        "hooks/pre-commit",
        "../outside/a",
    ] {
        write(host.project.join(name), "saved");
    }
    std::os::unix::fs::symlink("../outside", host.project.join("way")).unwrap();
    std::os::unix::fs::symlink("a", host.project.join("link")).unwrap();
    let mut editor = editor_of(&host, &["mine"]);
    let session = editor.open(&host.project);

    let closed = "hidden HIDDEN absent private/a hooks/pre-commit .git/config .GIT/config way/a \
        link ../outside/a d/../hidden";
    for path in closed.split(' ') {
        assert_ne!(
            request_file(&mut editor, &session, "read", path),
            "unsaved text",
            "{path}"
        );
    }
    assert_eq!(request_file(&mut editor, &session, "read", "link"), "saved");
    editor.respond = Box::new(|request| Some(Editor::choose(request, "reject_once")));
    request_file(&mut editor, &session, "write", "hooks/pre-commit");
    assert_eq!(read(host.project.join("hooks/pre-commit")), "saved");
    editor.respond = Box::new(|_| Some(json!({ "content": "unsaved text" })));
    assert_eq!(
        request_file(&mut editor, &session, "write", "private/b"),
        "done"
    );
    assert_eq!(editor.sh(&session, "cat private/*"), "new");
    assert_eq!(editor.calls("fs/read_text_file").len(), 0);
    assert_eq!(editor.calls("fs/write_text_file").len(), 0);

    assert_eq!(
        request_file(&mut editor, &session, "read", "a"),
        "unsaved text"
    );
    request_file(&mut editor, &session, "write", "new/b");
    let sent =
        json!({ "sessionId": session, "path": host.project.join("new/b"), "content": "new" });
    assert_eq!(editor.calls("fs/write_text_file"), [&sent]);
    assert_eq!(
        editor.eval(
            &session,
            "return (await call('terminal/create', {})).error.code"
        ),
        -32601
    );

    let mut editor = editor_of(&host, &["mine", "--workspace", "copy", "--no-ask"]);
    let session = editor.open(&host.project);
    assert_eq!(request_file(&mut editor, &session, "write", "a"), "done");
    assert_eq!(request_file(&mut editor, &session, "read", "a"), "new");
    assert_eq!(read(host.project.join("a")), "saved");
}

#[test]
fn what_the_editor_writes_for_the_agent_is_in_the_machine_at_once_and_undone_with_its_turn() {
    let host = Host::with_agent(&json!({ "editorFiles": true }));
    write(host.project.join("a"), "old");
    let (mut editor, session) = host.session(&[]);
    editor.respond = Box::new(|request| {
        let params = &request["params"];
        write(params["path"].as_str()?, params["content"].as_str()?);
        Some(json!({}))
    });
    let script = "await call('fs/write_text_file', \
        { sessionId: session.sessionId, path: session.cwd + '/a', content: 'new' }); \
        return fs.readFileSync(session.cwd + '/a', 'utf8')";
    assert_eq!(editor.eval(&session, script), "new");
    assert_eq!(editor.calls("fs/write_text_file").len(), 1);
    assert_eq!(host.run(&["undo", "mine"]).ok(), "restored a\n");
}

#[test]
#[ignore = "heavy: starts Gemini several times"]
fn the_real_gemini_edits_unsaved_text_and_in_a_copy_makes_a_new_file() {
    let host = Host::new();
    let model = model();
    let gemini = RealAgent::GEMINI;
    gemini.install(&host, &model, &json!({ "editorFiles": true }));
    write(host.project.join("a.txt"), "saved");
    let file = host.project.join("a.txt");
    let edit = json!({
        "file_path": file,
        "instruction": "Edit",
        "old_string": "unsaved",
        "new_string": "edited",
    });
    model.script("read-it", vec![call("replace", edit)]);
    let mut editor = editor_of(&host, &["gemini", "--network", "none"]);
    let session = editor.open(&host.project);
    editor.prompt(&session, "read-it").unwrap();
    assert_holds(json!(editor.calls("fs/write_text_file")), &["edited text"]);
    assert_eq!(read(file), "saved");

    let stranger = host.folder("stranger");
    model.script(
        "make-it",
        vec![gemini.write(&stranger.join("new.txt"), "made")],
    );
    let session = editor.open(&stranger);
    editor.prompt(&session, "make-it").unwrap();
    assert!(
        stranger.join("new.txt").exists(),
        "{:?}",
        model.results("make-it")
    );
}
