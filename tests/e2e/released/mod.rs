//! What a released runner stored, today's opens whole.

mod archive;

use std::path::{Path, PathBuf};

use archive::ReleaseHost;
use serde_json::{Value, json};

use crate::git::IDENTITY;
use crate::parts::site;
use crate::serve::{SESSION, Serve, said};
use crate::support::{
    Host, Ran, Run, Tmux, assert_holds, binary, digest, elements, fixture, read, released, serve,
    serve_text, wait_until, write,
};

/// The release whose volumes have an id that two computers may share.
pub const FIRST: &str = "daaf59073fac11758bade10e49b3c9ce214db637";
/// Each release's commit, the oldest first. Add a new one here.
const RELEASES: [&str; 3] = [
    FIRST,
    "7e8d58e7f9cf33e8a12d18b71d6507bfe3d775be",
    "bf4cc04dfaa5125d3d2208ebc1540d6a6186f192",
];
/// The number of the first release that has tasks, undo and toolchains.
const WITH_TASKS: usize = 2;
/// With this variable set, each release's archive among the fixtures is made again.
const RENEW: &str = "ACP_RUNNER_RENEW_FIXTURES";
const ALLOWED: &str = "allowed.example.test";

/// Makes the scripted agent keep each session's turns in its state, and replay them.
const KEEPS_SESSIONS: &str = "
    const file = (id) => `/ahpd/mine/session-${id}`;
    const { 'session/prompt': prompt, 'session/load': load } = handlers;
    handlers['session/new'] = async (params) => {
      const sessionId = require('crypto').randomUUID();
      fs.writeFileSync(file(sessionId), '');
      await load({ ...params, sessionId });
      return { sessionId };
    };
    handlers['session/prompt'] = (params) => {
      fs.appendFileSync(file(params.sessionId), params.prompt[0].text + '\\n');
      return prompt(params);
    };
    handlers['session/load'] = async (params) => {
      const prompts = fs.readFileSync(file(params.sessionId), 'utf8').split('\\n').filter(Boolean);
      for (const text of prompts)
        for (const who of ['user', 'agent']) {
          const content = { type: 'text', text: `${who}: ${text}` };
          const update = { sessionUpdate: `${who}_message_chunk`, messageId: who, content };
          await notify('session/update', { sessionId: params.sessionId, update });
        }
      return load(params);
    };";

/// Sends these requests on Autohand's wire, and returns the last line of output.
fn autohand(host: &Host, requests: &[(&str, Value)]) -> Value {
    let line = |(method, params): &(&str, Value)| {
        json!({ "method": method, "params": params }).to_string() + "\n"
    };
    let mut input = line(&("initialize", json!({})));
    input.extend(requests.iter().map(line));
    let output = host
        .runner(["up", "mine", "--wire", "autohand"])
        .run_with(input)
        .ok();
    output.lines().last().unwrap().parse().unwrap()
}

fn commit_all(host: &Host, folder: &Path) {
    host.git(
        folder,
        &["init", "--quiet", "--initial-branch=main", "--template="],
    );
    host.git(folder, &["add", "."]);
    host.git(folder, &["commit", "--quiet", "--message=first"]);
}

/// Makes a repository that is not trusted.
fn repository(host: &Host) -> PathBuf {
    let folder = host.folder("stranger");
    write(folder.join("a"), "one\n");
    write(folder.join("b"), "one\n");
    commit_all(host, &folder);
    write(host.user.join(".gitconfig"), IDENTITY);
    folder
}

fn store_settings(host: &Host) {
    write(host.user.join("agent.mjs"), read(fixture("agent.mjs")));
    let copy = json!({ "source": "~/agent.mjs", "target": "/opt/mine/agent.mjs" });
    let config = json!({
        "command": "node",
        "args": ["/opt/mine/agent.mjs"],
        "exposeToUntrusted": true,
        "env": { "SETUP": KEEPS_SESSIONS, "WORD": { "$secret": "host:word" } },
        "machine": { "part": "node", "copy": [copy], "private": ["deps"] },
    });
    let file = host.root.join("mine.json");
    write(
        &file,
        json!({ "id": "mine", "engine": "acp", "owner": "host", "config": config }).to_string(),
    );
    host.secret("host:word", "open-sesame");
    host.runner(["agents", "put"]).arg(file).run().ok();
    host.run(&["allow", ALLOWED]).ok();
    let settings = json!({ "machine": { "env": { "SETTING": "from config.json" } } });
    host.write_config(&settings);
}

/// Has the runner record the checksum of a part's first download. The base image must be there
/// already, since the proxy would get that download too.
fn store_checksum(host: &Host) {
    let source = "kind = 'archive'\nversion = '1'\nurl = 'http://parts.example.test/own.tar'";
    write(
        host.home.join("parts/own/part.toml"),
        format!("[[source]]\n{source}\n"),
    );
    assert_holds(
        download_own_part(host, "first").stderr,
        &["recording sha256"],
    );
}

/// Returns an archive that cannot be unpacked, so that only its checksum stays.
fn unusable_archive(name: &str) -> Vec<u8> {
    site::tar(&[(tar::EntryType::Fifo, name, "")])
}

/// Builds the part `own`, through a proxy that answers with the [`unusable_archive`] of `name`.
fn download_own_part(host: &Host, name: &str) -> Ran {
    let content = unusable_archive(name);
    let port = serve(axum::Router::new().fallback(move || std::future::ready(content.clone())));
    let mut build = host.runner(["parts", "build", "own"]);
    for name in ["http_proxy", "HTTP_PROXY"] {
        build.env(name, format!("http://127.0.0.1:{port}"));
    }
    build.run()
}

fn open_settings(host: &Host) {
    assert_eq!(
        host.run(&["allow", "--list"]).ok().lines().next(),
        Some(ALLOWED)
    );
    let inspect =
        "echo $WORD $SETTING; cat /ahpd/mine/token ~/cache deps/out; git log --format=%s -1";
    let printed = host.sh(&format!("{inspect}; touch live"));
    assert_eq!(
        printed,
        "open-sesame from config.json\nsigned-in\nwarm\nbuilt\nin the project"
    );
    assert!(
        host.project.join("live").exists(),
        "the folder is still trusted"
    );
    let recorded = digest::sha256(&unusable_archive("first"));
    download_own_part(host, "second").fails_with(&["checksum", &recorded]);
}

fn store_tasks(host: &Host, folder: &Path) {
    let chat = Tmux::start(host, &["up", "mine", "--folder", folder.to_str().unwrap()]);
    chat.shows("Do you trust");
    chat.enter("n");
    chat.at_prompt();
    chat.press(&["C-d"]);
    chat.shows("[exit 0]");

    let work = "sh('echo task > result'); await say('finished')";
    host.run_in(folder, &["run", "mine", "--task", "job", "--detach", work])
        .ok();
    wait_until("the task is done", || state_of_job(host, folder) == "done");
    host.sh("echo spoiled > notes");
    host.run(&["tools", "--install", "--tool", "tree"]).ok();
}

fn state_of_job(host: &Host, folder: &Path) -> Value {
    let tasks = host.run_in(folder, &["tasks", "--json"]).json();
    match elements(&tasks).find(|task| task["name"] == "job") {
        Some(job) => job["state"].clone(),
        None => Value::Null,
    }
}

fn open_tasks(host: &Host, folder: &Path) {
    assert_holds(
        host.run(&["log", "mine", "--json"]).ok(),
        &["echo spoiled > notes"],
    );
    host.run(&["undo", "mine"]).ok();
    assert_eq!(read(host.project.join("notes")), "the person's\n");

    assert_eq!(state_of_job(host, folder), "done");
    let of_job = |command| {
        host.run_in(folder, &[command, "mine", "--task", "job"])
            .ok()
    };
    assert_holds(of_job("attach"), &["finished"]);
    of_job("undo");
    assert!(!of_job("diff").contains("result"));
    of_job("undo");
    assert_holds(of_job("diff"), &["added result", "+task"]);
    of_job("discard");

    let chat = Tmux::start(host, &["up", "mine", "--folder", folder.to_str().unwrap()]);
    assert!(!chat.at_prompt().contains("Do you trust"));
    chat.press(&["C-d"]);
    chat.shows("[exit 0]");
}

fn store_sessions(host: &Host) {
    let chat = Tmux::start(host, &["up", "mine"]);
    chat.say("await say('in a chat')");
    chat.at_prompt();
    chat.press(&["C-d"]);
    chat.shows("[exit 0]");
    let prompt = json!({ "message": "await say('from the wire')" });
    autohand(host, &[("newSession", json!({})), ("prompt", prompt)]);
    let served = Serve::start(host, &[]);
    let mut client = served.client("editor");
    client.create("mine", &json!({}));
    // A turn is known again by the id of the agent's message.
    let text = "await update({ sessionUpdate: 'agent_message_chunk', messageId: 'agent', \
        content: { type: 'text', text: 'served' } })";
    client.start_turn("first-turn", &json!({ "text": text }));
    client.end_of_turn();
    client
        .dispatch(&json!({ "type": "session/titleChanged", "title": "Kept" }))
        .unwrap();
    served.stop();
}

fn open_sessions(host: &Host) {
    let chat = Tmux::start(host, &["up", "mine", "--resume"]);
    assert_holds(chat.at_prompt(), &["agent: await say('in a chat')"]);
    drop(chat);

    let listed = autohand(host, &[("listSessions", json!({}))])["result"]["sessions"].take();
    let id = &listed[0]["id"];
    let resumed = autohand(host, &[("resumeSession", json!({ "sessionId": id }))])["result"].take();
    assert_eq!(
        resumed,
        json!({ "sessionId": id, "restored": true, "messageCount": 2 })
    );

    let served = Serve::start(host, &[]);
    let mut client = served.client("editor");
    client.watch(SESSION);
    let turn = &client.chat()["turns"][0];
    assert_eq!(turn["id"], "first-turn");
    assert_eq!(client.state()["title"], "Kept");
    assert_holds(said(turn), &["served"]);
    assert_eq!(said(&client.turn("await say('again')")), "again");
    served.stop();
}

fn open_copy(host: &Host, folder: &Path) {
    let run = |args: &[&str]| host.run_in(folder, args);
    let changes = || {
        let patches = run(&["diff", "mine", "--json"]).json();
        elements(&patches)
            .map(|patch| patch["path"].clone())
            .collect::<Vec<_>>()
    };
    assert_eq!(changes(), ["a", "loose"]);
    assert_holds(
        &run(&["prune", "--json"]).json()["kept"],
        &["mine's copy of", "unapplied"],
    );

    write(folder.join("b"), "person\n");
    let turn = "git log --format=%s -2; cat b loose /ahpd/mine/token; echo more > further";
    assert_eq!(
        host.sh_in(folder, turn),
        "by the agent\nfirst\nperson\nloose\nits own"
    );
    assert_eq!(changes(), ["a", "further", "loose"]);

    let bundle = host.root.join("work.bundle");
    run(&["diff", "mine", "--bundle", bundle.to_str().unwrap()]).ok();
    host.git(
        folder,
        &["fetch", "--quiet", bundle.to_str().unwrap(), "HEAD"],
    );
    assert_eq!(host.git(folder, &["show", "FETCH_HEAD:a"]), "agent\n");
    run(&["apply", "mine"]).ok();
    let applied = ["a", "b", "further", "loose"].map(|name| read(folder.join(name)));
    assert_eq!(applied, ["agent\n", "person\n", "more\n", "loose\n"]);
}

/// Has the host's runner, the release of this number, store one of everything.
fn store_all(host: &Host, release: usize) {
    store_settings(host);
    let folder = repository(host);
    write(host.project.join("notes"), "the person's\n");
    commit_all(host, &host.project);
    let work = "echo warm > ~/cache; echo built > deps/out; git commit -q --allow-empty";
    host.sh(&format!(
        "echo signed-in > /ahpd/mine/token; {work} -m 'in the project'"
    ));
    let work = "echo agent > a; git commit -qam 'by the agent'; echo loose > loose";
    host.sh_in(&folder, &format!("{work}; echo its own > /ahpd/mine/token"));
    store_sessions(host);
    store_checksum(host);
    if release >= WITH_TASKS {
        store_tasks(host, &folder);
    }
    wait_until("the machines are gone", || host.containers().is_empty());
}

/// Checks that all which [`store_all`] stored for this release still works.
fn open_all(host: &Host, release: usize) {
    let folder = host.root.join("stranger");
    if release >= WITH_TASKS {
        open_tasks(host, &folder);
    }
    open_sessions(host);
    open_settings(host);
    open_copy(host, &folder);
}

fn archive_of(commit: &str) -> PathBuf {
    fixture(&format!("releases/{commit:.7}.tar.gz"))
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "the archives are for Linux's /tmp")]
fn each_releases_archive_opens_whole() {
    for (release, commit) in RELEASES.into_iter().enumerate() {
        let release_host = ReleaseHost::take(commit, &binary());
        release_host.unpack(&archive_of(commit));
        open_all(&release_host.host, release);
    }
}

#[test]
#[ignore = "heavy: builds each released runner"]
fn all_that_a_release_stored_opens_whole() {
    for (release, commit) in RELEASES.into_iter().enumerate() {
        let mut release_host = ReleaseHost::take(commit, &released(commit));
        // Any other locale would be compiled into each home volume.
        release_host.host.env.insert("LC_ALL", "C.UTF-8".into());
        store_all(&release_host.host, release);
        let archive = release_host.pack();
        if std::env::var_os(RENEW).is_some() {
            write(archive_of(commit), std::fs::read(archive).unwrap());
        }
        let host = &mut release_host.host;
        let allowed = format!("127.0.0.1:{}", serve_text("reached"));
        host.run(&["allow", &allowed]).ok();

        host.binary = binary();
        open_all(host, release);
        assert_eq!(
            host.sh(&format!("curl -s --noproxy '' http://{allowed}/")),
            "reached"
        );
        if release >= WITH_TASKS {
            let tools = host.run(&["tools", "--json", "--tool", "tree"]).json();
            assert_eq!(tools[0]["installed"], true);
        }
        wait_until("the machines are gone", || host.containers().is_empty());
        host.run(&["prune", "--state", "--work"]).ok();
        let left = host.volumes().concat();
        assert!(!left.contains("-state-"), "{left}");
        assert!(!left.contains("-copy-"), "{left}");
    }
}

/// Makes a host of the first release's, with a sign-in and a copy that holds work. Returns it and
/// the copy's folder.
fn first_release_with_work() -> (Host, PathBuf) {
    let host = Host::running(released(FIRST));
    host.scripted_agent(&json!({}));
    let folder = repository(&host);
    host.sh_in(
        &folder,
        "echo agent > new; echo signed-in > /ahpd/mine/token",
    );
    (host, folder)
}

#[test]
#[ignore = "heavy: builds the first release"]
fn the_first_releases_volumes_are_safe_from_another_computer() {
    let (mut host, folder) = first_release_with_work();
    let inspect = "cat new /ahpd/mine/token 2>/dev/null";
    host.binary = binary();
    let first = host.become_another_computer("first");
    assert_eq!(host.sh_in(&folder, inspect), "");
    host.run(&["prune", "--state", "--work"]).ok();

    // A computer that ran that release too has always shared the state, but not the copy.
    host.binary = released(FIRST);
    host.become_another_computer("fresh");
    host.binary = binary();
    assert_eq!(host.sh_in(&folder, inspect), "signed-in");
    let kept = host.run(&["prune", "--work", "--json"]).json()["kept"].take();
    assert_holds(&kept, &["may be another computer's"]);

    host.swap_home(&first);
    assert_eq!(host.sh_in(&folder, inspect), "agent\nsigned-in");

    // With its history lost the copy looks like another's, until it is named.
    std::fs::remove_dir_all(host.home.join("histories")).unwrap();
    let volume = host.volume_with("-copy-");
    assert_holds(
        host.run(&["prune", "--work"]).stderr,
        &[&format!("--from {volume}")],
    );
    assert_holds(
        host.run_in(&folder, &["diff", "mine", "--from", &volume])
            .ok(),
        &["added new"],
    );
}

#[test]
#[ignore = "heavy: builds the first release"]
fn the_first_releases_copy_is_handed_to_its_renamed_folder() {
    let (mut host, old) = first_release_with_work();
    host.binary = binary();
    let new = host.root.join("renamed");
    std::fs::rename(&old, &new).unwrap();
    write(old.join("unrelated"), "");
    let from = ["--from", old.to_str().unwrap()];
    host.run_in(&old, &["apply", "mine"])
        .fails_with(&[&from.join(" ")]);
    host.run_in(&new, &[&["apply", "mine"], &from[..]].concat())
        .ok();
    assert_eq!(read(new.join("new")), "agent\n");
}
