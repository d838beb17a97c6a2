//! A host whose person is not root, and one that reaches package registries but no vendor.

use std::os::unix::fs::{MetadataExt, PermissionsExt};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::{Host, listen, write};

/// No image has a user of this id, and no part's cache is made for it.
const ORDINARY_UID: u32 = 1500;

impl Host {
    /// From now on the runner is not run by root, and its user owns all of the host's files.
    pub fn become_ordinary_user(&mut self) {
        if !rustix::process::getuid().is_root() {
            return;
        }
        // Where no image registry answers, only root can make the base image.
        self.run(&["parts", "build", "node"]).ok();
        let runner = self.root.join("acp-runner");
        std::fs::copy(&self.binary, &runner).unwrap();
        let npmrc = self.root.join("npmrc");
        let own = std::fs::read(std::env::home_dir().unwrap().join(".npmrc"));
        write(&npmrc, own.unwrap_or_default());
        self.env
            .insert("npm_config_userconfig", npmrc.display().to_string());
        self.env
            .insert("CARGO_HOME", self.user.join(".cargo").display().to_string());

        let socket = std::env::var("DOCKER_HOST").unwrap().replace("unix://", "");
        let engine_group = std::fs::metadata(socket).unwrap().gid();
        let script = format!(
            "#!/bin/sh\n\
             chown -R {ORDINARY_UID}:{ORDINARY_UID} '{}' 2>/dev/null\n\
             exec setpriv --reuid={ORDINARY_UID} --regid={ORDINARY_UID} --groups={engine_group} \
             '{}' \"$@\"\n",
            self.root.display(),
            runner.display()
        );
        self.binary = self.root.join("as-ordinary-user");
        write(&self.binary, script);
        std::fs::set_permissions(&self.binary, PermissionsExt::from_mode(0o755)).unwrap();
    }

    /// From now on the hosts that an agent's row allows lead nowhere, and are never looked up.
    pub fn cut_off_vendor(&mut self, agent: &str) {
        let shown = self.run(&["agents", "show", agent, "--json"]).json();
        let vendors: Vec<String> =
            serde_json::from_value(shown["machine"]["allow"].clone()).unwrap();
        let proxy = listen(move |socket| tunnel_unless(vendors.clone(), socket));
        for name in ["HTTPS_PROXY", "https_proxy"] {
            self.env.insert(name, format!("http://127.0.0.1:{proxy}"));
        }
    }
}

async fn tunnel_unless(refused: Vec<String>, mut near: TcpStream) -> std::io::Result<()> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        head.push(near.read_u8().await?.into());
    }
    let target = head.split(' ').nth(1).unwrap_or_default();
    if refused
        .iter()
        .any(|host| target.contains(host.trim_start_matches('*')))
    {
        return near.write_all(b"HTTP/1.1 403 Forbidden\r\n\r\n").await;
    }
    let mut far = TcpStream::connect(target).await?;
    near.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    tokio::io::copy_bidirectional(&mut near, &mut far)
        .await
        .map(drop)
}
