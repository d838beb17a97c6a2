//! Finds out whether the cluster enforces the policy that takes a machine's network away.
//!
//! Three pods: a listener, a control that no policy of ours covers, and one labelled as a machine.
//! Without the control, a listener that nobody can reach would pass for enforcement.

use std::collections::HashMap;
use std::time::Duration;

use tokio::io::AsyncReadExt;

use super::{Cluster, POD_USER};
use crate::base::failure::{Failure, Result};
use crate::base::progress::Progress;
use crate::base::{digest, disk};
use crate::engine::file_age;
use crate::engine::plan::{Plan, Role};

const PORT: &str = "8080";
/// How long a good result is relied on.
const PROOF_LIFETIME: Duration = Duration::from_hours(1);
/// Some network plug-ins take a moment to cover a new pod.
const POLICY_DELAY: Duration = Duration::from_secs(3);
const MAX_ANSWER_BYTES: u64 = 64;

impl Cluster {
    pub fn accepts_open_network(&self) -> bool {
        self.settings.accept_open_network
    }

    /// Returns the path of the file whose age says when the cluster last passed the check.
    fn proof(&self) -> std::path::PathBuf {
        self.cache
            .join(format!("isolated-{}", digest::short([&self.address])))
    }

    /// Fails unless machines are known to have no network, or the person accepts that they do.
    pub async fn require_isolation(&self, image: &str) -> Result<()> {
        let is_proven = file_age(&self.proof()).is_some_and(|age| age < PROOF_LIFETIME);
        if self.accepts_open_network() || is_proven {
            return Ok(());
        }
        let Some(gap) = self.gap(image).await? else {
            return Ok(());
        };
        let message = format!("a machine must have no network of its own, and {gap}");
        Err(Failure::new(message).with_hint(Self::GAP_HINT))
    }

    pub const GAP_HINT: &str = "apply images/kubernetes/network-policy.yaml on a cluster that \
        enforces it, or set `kubernetes.acceptOpenNetwork` in config.json";

    /// Runs the check. Returns why machines are not known to be without a network, if they are not.
    pub async fn gap(&self, image: &str) -> Result<Option<&'static str>> {
        let _progress = Progress::start("checking the cluster's network policy");
        let machine = Plan::new(Role::Builder, image.to_owned(), POD_USER);
        let uncovered = Plan {
            labels: HashMap::new(),
            ..machine.clone()
        };
        let mut pods = Vec::new();
        let probed = async {
            let listen = ["listen".into(), PORT.into()];
            // These are the listener, the control and the machine.
            for plan in [&uncovered, &uncovered, &machine] {
                pods.push(self.create(plan, &[], &listen).await?);
            }
            self.probe(&pods[0], &pods[1], &pods[2]).await
        }
        .await;
        futures_util::future::join_all(pods.iter().map(|pod| self.remove(pod))).await;
        if probed.as_ref().is_ok_and(Option::is_none) {
            disk::write(&self.proof(), b"")?;
        } else {
            let _ = std::fs::remove_file(self.proof());
        }
        probed
    }

    async fn probe(
        &self,
        listener: &str,
        control: &str,
        machine: &str,
    ) -> Result<Option<&'static str>> {
        let (status, ..) = tokio::try_join!(
            self.until_running(listener),
            self.until_running(control),
            self.until_running(machine)
        )?;
        let address = status["podIP"].as_str().unwrap_or_default();
        tokio::time::sleep(POLICY_DELAY).await;
        let (control_reaches, machine_reaches) = tokio::try_join!(
            self.reaches(control, address),
            self.reaches(machine, address)
        )?;
        let gap = if machine_reaches {
            Some("a machine's pod can reach other pods on this cluster")
        } else if control_reaches {
            None
        } else {
            Some("no pod could reach the listener, so the network policy cannot be checked")
        };
        Ok(gap)
    }

    /// Returns whether a pod can connect to the listener at `address`.
    async fn reaches(&self, pod: &str, address: &str) -> Result<bool> {
        let mut process = self.exec(pod, &["dial", address, PORT]).await?;
        let mut answer = String::new();
        if let Some(stdout) = process.stdout() {
            let _ = stdout
                .take(MAX_ANSWER_BYTES)
                .read_to_string(&mut answer)
                .await;
        }
        answer
            .trim()
            .parse()
            .map_err(|_| Failure::new(format!("the guest in pod {pod} could not try the network")))
    }
}
