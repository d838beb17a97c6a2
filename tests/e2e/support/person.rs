//! A host whose person is not root, and one that reaches package registries but no vendor.

use std::os::unix::fs::MetadataExt;

use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use super::internet::{ACCEPTED, REFUSED, read_connect_target};
use super::{Host, engine_socket, listen, write, write_script};

/// The ordinary user's id. No image has a user of this id, and no part's cache is made for it.
const ORDINARY_UID: u32 = 1500;

impl Host {
    /// Has later commands run the runner as a user who is not root, and who owns all of the host's
    /// files. It does nothing unless the tests run as root.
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

        let engine_group = std::fs::metadata(engine_socket()).unwrap().gid();
        let script = format!(
            "chown -R {ORDINARY_UID}:{ORDINARY_UID} '{}' 2>/dev/null\n\
             exec setpriv --reuid={ORDINARY_UID} --regid={ORDINARY_UID} --groups={engine_group} \
             '{}' \"$@\"",
            self.root.display(),
            runner.display()
        );
        self.binary = self.root.join("as-ordinary-user");
        write_script(&self.binary, &script);
    }

    /// Puts this host behind a proxy that refuses the hosts which an agent's row allows, and never
    /// looks them up.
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

/// Serves one connection to a proxy that tunnels to any host but the `refused` ones.
async fn tunnel_unless(refused: Vec<String>, mut client: TcpStream) -> std::io::Result<()> {
    let target = read_connect_target(&mut client).await?;
    let matches_target = |pattern: &String| target.contains(pattern.trim_start_matches('*'));
    if refused.iter().any(matches_target) {
        return client.write_all(REFUSED).await;
    }

    let mut server = TcpStream::connect(target).await?;
    client.write_all(ACCEPTED).await?;
    tokio::io::copy_bidirectional(&mut client, &mut server).await?;
    Ok(())
}
