//! Builds behind a company's proxy and its private certificate authority.

use std::sync::{Arc, Mutex};

use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use super::site::{pinned, release};
use super::{OwnPart, Site, tool_says};
use crate::support::{Authority, Host, Run, assert_holds, listen, read_request_head, write};

/// Puts TLS in front of the site. Returns the port, and the file of an authority that is not yet
/// trusted.
fn behind_tls(host: &Host, site: &Site, name: &'static str) -> (u16, String) {
    let authority = Authority::new(host);
    (authority.serve(name, site.port), authority.file.clone())
}

/// Tunnels every request to one port, and keeps what it was asked.
fn proxy_to(port: u16, asked: Arc<Mutex<String>>) -> u16 {
    listen(move |mut socket| {
        let asked = asked.clone();
        async move {
            let head = read_request_head(&mut socket).await?;
            asked.lock().unwrap().push_str(&head);
            socket.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
            let mut site = TcpStream::connect(("127.0.0.1", port)).await?;
            tokio::io::copy_bidirectional(&mut socket, &mut site)
                .await
                .map(drop)
        }
    })
}

#[test]
fn an_archive_comes_through_the_hosts_proxy_under_its_private_authority() {
    let host = Host::new();
    let site = Site::start();
    let part = OwnPart::new();
    host.run(&["parts", "build", "node"]).ok();
    let archive = release("tunnelled");
    let asked = Arc::default();
    site.put("tool.tar", &archive);
    let (port, authority) = behind_tls(&host, &site, "vendor.test");
    let proxy = format!(
        "http://me:s3cret-word@127.0.0.1:{}",
        proxy_to(port, Arc::clone(&asked))
    );
    part.pin(&host, "https://vendor.test/tool.tar", &pinned(&archive));

    let mut build = host.runner(["parts", "build", &part.name]);
    for name in [
        "ALL_PROXY",
        "all_proxy",
        "NO_PROXY",
        "no_proxy",
        "https_proxy",
    ] {
        build.env_remove(name);
    }
    let refused = build
        .env("HTTPS_PROXY", proxy)
        .run()
        .fails_with(&["certificate"]);
    assert!(!refused.stderr.contains("s3cret-word"));
    build.env("SSL_CERT_FILE", authority).run().ok();
    assert_holds(
        asked.lock().unwrap(),
        &["CONNECT vendor.test:443", "bWU6czNjcmV0LXdvcmQ="],
    );
    assert_eq!(tool_says(&host), "tunnelled");
}

#[test]
fn npm_uses_the_registry_and_the_authority_of_the_persons_npmrc() {
    let host = Host::new();
    let site = Site::start();
    let part = OwnPart::new();
    site.publish("tool", "1.0.0", &json!({}));
    let (port, authority) = behind_tls(&host, &site, "localhost");
    part.describe(&host, super::bump::NPM);
    write(
        part.folder(&host).join("package.json"),
        r#"{ "dependencies": { "tool": "latest" } }"#,
    );
    let npmrc = host.user.join(".npmrc");
    let run = |verb| {
        let mut command = host.runner(["parts", verb, &part.name]);
        command
            .env_remove("npm_config_userconfig")
            .env_remove("npm_config_registry")
            .run()
    };

    site.move_package("tool", &format!("https://localhost:{port}/"));
    let registry = format!("registry=https://localhost:{port}/\n");
    write(&npmrc, &registry);
    run("bump").fails_with(&["certificate"]);
    write(&npmrc, format!("{registry}cafile={authority}\n"));
    run("bump").ok();
    run("build").ok();
}
