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
use crate::engine::plan::{Plan, Role};

const PORT: &str = "8080";
/// How long a good result is relied on.
const FRESH: Duration = Duration::from_hours(1);
/// Some network plug-ins take a moment to cover a new pod.
const SETTLE: Duration = Duration::from_secs(3);

impl Cluster {
    pub fn accepts_open_network(&self) -> bool {
        self.settings.accept_open_network
    }

    fn proof(&self) -> std::path::PathBuf {
        self.cache
            .join(format!("isolated-{}", digest::short([&self.address])))
    }

    pub async fn require_isolation(&self, image: &str) -> Result<()> {
        let age = self
            .proof()
            .metadata()
            .and_then(|proof| proof.modified())
            .ok()
            .and_then(|at| at.elapsed().ok());
        if self.accepts_open_network() || age.is_some_and(|age| age < FRESH) {
            return Ok(());
        }
        self.gap(image).await?.map_or(Ok(()), |gap| {
            Err(Failure::new(format!(
                "a machine must have no network of its own, and {gap}"
            ))
            .with_hint(Self::GAP_HINT))
        })
    }

    pub const GAP_HINT: &str = "apply images/kubernetes/network-policy.yaml on a cluster that \
        enforces it, or set `kubernetes.acceptOpenNetwork` in config.json";

    /// Why machines are not known to be without a network. `None` if they are.
    pub async fn gap(&self, image: &str) -> Result<Option<&'static str>> {
        let _progress = Progress::start("checking the cluster's network policy");
        let machine = Plan::new(Role::Builder, image.to_owned(), POD_USER);
        let uncovered = Plan {
            labels: HashMap::new(),
            ..machine.clone()
        };
        let mut pods = Vec::new();
        let probed = async {
            for plan in [&uncovered, &uncovered, &machine] {
                pods.push(
                    self.create(plan, &[], &["listen".into(), PORT.into()])
                        .await?,
                );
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
        tokio::time::sleep(SETTLE).await;
        Ok(
            match tokio::try_join!(
                self.reaches(control, address),
                self.reaches(machine, address)
            )? {
                (_, true) => Some("a machine's pod can reach other pods on this cluster"),
                (false, _) => {
                    Some("no pod could reach the listener, so the network policy cannot be checked")
                }
                (true, false) => None,
            },
        )
    }

    async fn reaches(&self, pod: &str, address: &str) -> Result<bool> {
        let mut process = self.exec(pod, &["dial", address, PORT]).await?;
        let mut said = String::new();
        if let Some(stdout) = process.stdout() {
            let _ = stdout.take(64).read_to_string(&mut said).await;
        }
        said.trim()
            .parse()
            .map_err(|_| Failure::new(format!("the guest in pod {pod} could not try the network")))
    }
}
