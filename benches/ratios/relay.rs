//! What the gate, the link and the proxy cost once a machine runs.

use std::process::{Command, Stdio};

use axum::body::{Body, Bytes};
use serde_json::json;

use crate::pipe::{Pipe, baseline};
use crate::support::{Authority, Host, fixture, serve};
use crate::{guest_pid, median, millis, report, resident_megabytes, side_by_side};

const SETUP: &str = "handlers['_mine/echo'] = (params) => params";
const PROMPTS: usize = 20;
const UPDATES: u32 = 100_000;
const DOWNLOAD_MIB: usize = 512;

pub fn run() {
    let host = Host::with_agent(&json!({ "env": { "SETUP": SETUP } }));
    let download = async || {
        let chunk = Bytes::from(vec![0; 1 << 20]);
        Body::from_stream(futures_util::stream::iter(vec![
            Ok::<_, String>(chunk);
            DOWNLOAD_MIB
        ]))
    };
    let port = serve(axum::Router::new().fallback(download));
    let server = format!("127.0.0.1:{port}");
    let up = || {
        Pipe::open(
            &mut host.runner(["up", "mine", "--allow", &server]),
            &host.project,
        )
    };
    drop(up());
    let mut ours = up();
    ours.turn("");
    let container = host.containers().remove(0);
    for (name, pid) in [
        ("runner", ours.child.id()),
        ("guest", guest_pid(&container)),
    ] {
        let resident = resident_megabytes(pid);
        println!("| Resident memory, idle: {name} | {resident:.1} MB | | |");
    }

    let flags = [
        format!("--env=SETUP={SETUP}"),
        format!("--volume={}:/agent.mjs", fixture("agent.mjs").display()),
    ];
    let mut plain = Pipe::open(
        &mut baseline(&host)(&flags, &["node", "/agent.mjs"]),
        &host.project,
    );
    let params = json!({ "text": "x".repeat(150) });
    let echo = |pipe: &mut Pipe| {
        median(
            (0..1000)
                .map(|_| millis(|| drop(pipe.call("_mine/echo", &params))))
                .collect(),
        ) * 1000.0
    };
    let medians = side_by_side(9, || [echo(&mut ours), echo(&mut plain)]);
    report("A small request there and back", "µs", medians);

    let prompt = |pipe: &mut Pipe| {
        let times = (0..PROMPTS).map(|_| millis(|| drop(pipe.turn(""))));
        median(times.collect()) * 1000.0
    };
    let medians = side_by_side(9, || [prompt(&mut ours), prompt(&mut plain)]);
    report("A whole prompt there and back", "µs", medians);

    let script = format!("for (let n = 0; n < {UPDATES}; n++) await say('a few words ')");
    let stream = |pipe: &mut Pipe| millis(|| drop(pipe.turn(&script)));
    let medians = side_by_side(7, || [stream(&mut ours), stream(&mut plain)]);
    report("100,000 streamed updates", "ms", medians);

    let bytes = (DOWNLOAD_MIB << 20).to_string();
    let curl = format!(
        "return sh('curl -s --noproxy \"\" --proxytunnel -o /dev/null \
         -w %{{size_download}} http://{server}')"
    );
    let exec = || {
        let mut exec = Command::new("docker");
        let mut exec = exec
            .args(["exec", &container, "head", "-c", &bytes, "/dev/zero"])
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut output = std::io::BufReader::with_capacity(1 << 16, exec.stdout.take().unwrap());
        assert_eq!(
            std::io::copy(&mut output, &mut std::io::sink())
                .unwrap()
                .to_string(),
            bytes
        );
        exec.wait().unwrap();
    };
    let medians = side_by_side(5, || {
        [
            rate(millis(|| assert_eq!(ours.turn(&curl), bytes))),
            rate(millis(exec)),
        ]
    });
    report("A download through the proxy", "MB/s", medians);
    inspected_download(port);
}

/// Measures the same download by HTTPS, from a `read:` host and through a blind tunnel.
fn inspected_download(plain: u16) {
    let mut host = Host::with_agent(&json!({}));
    let authority = Authority::new(&host);
    host.env.insert("SSL_CERT_FILE", authority.file.clone());
    let [inspected, blind] =
        [(); 2].map(|()| format!("localhost:{}", authority.serve("localhost", plain)));
    let flags = [
        "up",
        "mine",
        "--allow",
        &format!("read:{inspected}"),
        "--allow",
        &blind,
    ];
    let mut ours = Pipe::open(&mut host.runner(flags), &host.project);
    let mut download = |server: &str| {
        let curl =
            format!("curl -s --noproxy \"\" -o /dev/null -w %{{size_download}} https://{server}");
        let size = DOWNLOAD_MIB << 20;
        rate(millis(|| {
            assert_eq!(ours.turn(&format!("return sh('{curl}')")), size.to_string())
        }))
    };
    let medians = side_by_side(5, || [download(&inspected), download(&blind)]);
    report(
        "An inspected download, against a blind tunnel",
        "MB/s",
        medians,
    );
}

fn rate(millis: f64) -> f64 {
    (DOWNLOAD_MIB << 20) as f64 / 1000.0 / millis
}
