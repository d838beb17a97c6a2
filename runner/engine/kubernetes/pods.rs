//! Starts, lists and removes pods.

use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::Pod;
use kube::api::{AttachParams, AttachedProcess, DeleteParams, ListParams, PostParams};
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;

use super::overlay::Overlay;
use super::{Cluster, Error, Result, age_of, call, carries, found, labels_of, ours, spec};
use crate::base::secret;
use crate::engine::plan::{Plan, label};
use crate::engine::{Container, Engine, Running, this_process};
use crate::link::{self, GUEST, Link, Transport};

const POLL: Duration = Duration::from_millis(200);
/// A pod waits in these states for ever, unless someone mends the cause.
const HOPELESS: [&str; 6] = [
    "ErrImagePull",
    "ImagePullBackOff",
    "InvalidImageName",
    "ErrImageNeverPull",
    "CreateContainerConfigError",
    "CreateContainerError",
];
/// How long a pod's removal is waited for. The pods of a node that does not answer stay listed.
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(30);
const BUFFER: usize = 256 << 10;

pub fn has_ended(pod: &Pod) -> bool {
    matches!(
        json!(pod.status)["phase"].as_str(),
        Some("Succeeded" | "Failed")
    )
}

/// What the cluster says is wrong with a pod, if anything.
fn trouble(status: &Value) -> Option<String> {
    let conditions = status["conditions"].as_array().into_iter().flatten();
    let mut conditions = conditions.filter(|it| {
        it["type"] == "DisruptionTarget" || it["type"] == "PodScheduled" && it["status"] == "False"
    });
    let state = &status["containerStatuses"][0]["state"];
    let places = [
        status,
        conditions.next().unwrap_or(&Value::Null),
        &state["waiting"],
        &state["terminated"],
    ];
    places.into_iter().find_map(|place| {
        match (place["reason"].as_str()?, place["message"].as_str()) {
            ("ContainerCreating" | "Completed", _) => None,
            (reason @ "OOMKilled", _) => Some(format!(
                "{reason}: it ran out of memory; {}",
                link::MORE_MEMORY
            )),
            (reason, Some(message)) => Some(format!("{reason}: {message}")),
            (reason, None) => Some(reason.to_owned()),
        }
    })
}

fn describe(pod: &Pod) -> Container {
    let name = pod.metadata.name.clone().unwrap_or_default();
    Container {
        id: name.clone(),
        name,
        labels: labels_of(&pod.metadata),
        age: age_of(&pod.metadata),
    }
}

impl Cluster {
    pub async fn start(&self, plan: &Plan) -> Result<Running> {
        let overlay = Overlay::of(plan)?;
        self.create_claims(plan).await?;
        let id = self
            .create(
                plan,
                &overlay.scratch,
                &link::guest_arguments("hold", plan.grace, true),
            )
            .await?;
        match self.join(&id, overlay).await {
            Ok(link) => {
                link.guard_disks(&plan.guarded_disks);
                let engine = Engine::Kubernetes(self.clone().into());
                Ok(Running {
                    link,
                    id,
                    engine,
                    grace: plan.grace,
                })
            }
            Err(error) => {
                let _ = self.remove(&id).await;
                Err(error)
            }
        }
    }

    pub(super) async fn create(
        &self,
        plan: &Plan,
        scratch: &[String],
        arguments: &[String],
    ) -> Result<String> {
        let mut plan = plan.clone();
        plan.labels.insert(label::OWNER.into(), this_process());
        let purpose = [label::RECORD, label::ROLE]
            .iter()
            .find_map(|name| plan.labels.get(*name));
        let name = spec::name_for(&format!(
            "acp-runner-{:.40}-{}",
            purpose.map_or("probe", String::as_str),
            secret::random_hex::<4>()
        ));
        let pod = serde_json::from_value(spec::pod(&name, &plan, scratch, arguments))
            .expect("it has the shape of a pod");
        call(
            "create a pod",
            self.pods.create(&PostParams::default(), &pod),
        )
        .await?;
        Ok(name)
    }

    /// Returns its status.
    pub(super) async fn until_running(&self, id: &str) -> Result<Value> {
        let began = Instant::now();
        let mut told = None;
        loop {
            let status = json!(call("read a pod", self.pods.get(id)).await?.status);
            if status["phase"] == "Running" {
                return Ok(status);
            }
            let waiting = status["containerStatuses"][0]["state"]["waiting"]["reason"].as_str();
            let is_hopeless =
                status["phase"] != "Pending" || waiting.is_some_and(|it| HOPELESS.contains(&it));
            let said = trouble(&status);
            if is_hopeless || began.elapsed().as_secs() >= self.settings.start_timeout_seconds {
                let reason = match said {
                    Some(said) => said,
                    None => self
                        .last_event(id)
                        .await
                        .unwrap_or_else(|| "it is still pending".into()),
                };
                return Err(Error::Cluster {
                    action: format!("start pod {id}"),
                    status: 0,
                    reason,
                });
            }
            // A new claim is unbound for a moment, which is no news.
            if let Some(said) =
                said.filter(|said| began.elapsed() > POLL * 25 && told.as_ref() != Some(said))
            {
                tracing::info!("waiting for pod {id}: {said}");
                told = Some(said);
            }
            tokio::time::sleep(POLL).await;
        }
    }

    async fn last_event(&self, id: &str) -> Option<String> {
        let about_it = ListParams::default().fields(&format!("involvedObject.name={id}"));
        let events = call("list events", self.events.list(&about_it))
            .await
            .ok()?;
        let last = events.into_iter().max_by_key(|it| {
            (
                it.type_.as_deref() == Some("Warning"),
                it.last_timestamp.clone(),
            )
        })?;
        Some(format!("{}: {}", last.reason?, last.message?))
    }

    pub(super) async fn exec(&self, id: &str, arguments: &[&str]) -> Result<AttachedProcess> {
        let params = AttachParams::default()
            .stdin(true)
            .max_stdin_buf_size(BUFFER)
            .max_stdout_buf_size(BUFFER);
        let action = "run the guest in a pod (`pods/exec`)";
        call(
            action,
            self.pods.exec(id, [&[GUEST], arguments].concat(), &params),
        )
        .await
    }

    async fn join(&self, id: &str, overlay: Overlay) -> Result<Link> {
        self.until_running(id).await?;
        let mut process = self.exec(id, &["join", link::PROTOCOL]).await?;
        let pipes = process.stdout().zip(process.stdin()).zip(process.stderr());
        let ((stdout, stdin), stderr) = pipes.expect("all three were asked for");
        let link = Link::new(Transport::new(stdout, stdin), true);
        let said = tokio::spawn(async move {
            let mut said = String::new();
            let _ = stderr.take(1024).read_to_string(&mut said).await;
            drop(process);
            said
        });
        match overlay.send(&link).await {
            Ok(()) => Ok(link),
            Err(error) => {
                let said = tokio::time::timeout(POLL * 5, said)
                    .await
                    .ok()
                    .and_then(Result::ok);
                let reason = said
                    .filter(|said| !said.is_empty())
                    .unwrap_or_else(|| error.to_string());
                Err(Error::Cluster {
                    action: format!("set up pod {id}"),
                    status: 0,
                    reason: reason.trim().into(),
                })
            }
        }
    }

    /// The cluster's reason, if it ended the pod itself. Its status lags the exit a little.
    pub async fn why_ended(&self, id: &str) -> Option<String> {
        for _ in 0..15 {
            let pod = call("read a pod", self.pods.get(id)).await.ok()?;
            let said = trouble(&json!(pod.status));
            if said.is_some() || has_ended(&pod) {
                return said.map(|said| format!("the cluster ended its pod: {said}"));
            }
            tokio::time::sleep(POLL).await;
        }
        None
    }

    pub async fn stop(&self, id: &str, patience: Duration) -> Result<()> {
        let params =
            DeleteParams::default().grace_period(patience.as_secs().try_into().unwrap_or(u32::MAX));
        found(call("remove a pod", self.pods.delete(id, &params)).await)?;
        let deadline = Instant::now() + patience + REMOVAL_TIMEOUT;
        while found(call("read a pod", self.pods.get(id)).await)?.is_some()
            && Instant::now() < deadline
        {
            tokio::time::sleep(POLL).await;
        }
        Ok(())
    }

    /// With no grace at all, the cluster would forget a pod that still runs.
    pub async fn remove(&self, id: &str) -> Result<()> {
        self.stop(id, Duration::from_secs(1)).await
    }

    pub(super) async fn listed_pods(&self) -> Result<Vec<Pod>> {
        Ok(call("list pods", self.pods.list(&ours())).await?.items)
    }

    pub async fn containers(&self, label: &str) -> Result<Vec<Container>> {
        let pods = self.listed_pods().await?;
        let live = pods.iter().filter(|pod| !has_ended(pod)).map(describe);
        Ok(live
            .filter(|container| carries(&container.labels, label))
            .collect())
    }

    /// Removes the pods of runners that were killed, which have ended or never will start.
    pub async fn sweep(&self) -> Result<usize> {
        let mut pods = self.listed_pods().await?;
        pods.retain(|pod| json!(pod.status)["phase"] != "Running" && describe(pod).is_abandoned());
        for pod in &pods {
            found(
                call(
                    "remove a pod",
                    self.pods
                        .delete(&describe(pod).id, &DeleteParams::default()),
                )
                .await,
            )?;
        }
        Ok(pods.len())
    }
}
