//! Starts, lists and removes pods.

use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::Pod;
use kube::api::{AttachParams, AttachedProcess, DeleteParams, ListParams, PostParams};
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;

use super::overlay::Overlay;
use super::{Cluster, Error, Result, age_of, call, carries, found, labels_of, ours, spec};
use crate::engine::objects::{label_with_maker, purpose_of, random_name};
use crate::engine::plan::Plan;
use crate::engine::{Container, Engine, Running};
use crate::link::{self, GUEST, Link, Transport};

const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// A pod waits in these states for ever, unless someone mends the cause.
const FATAL_WAIT_REASONS: [&str; 6] = [
    "ErrImagePull",
    "ImagePullBackOff",
    "InvalidImageName",
    "ErrImageNeverPull",
    "CreateContainerConfigError",
    "CreateContainerError",
];
/// How long a pod's removal is waited for. The pods of a node that does not answer stay listed.
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(30);
const BUFFER_BYTES: usize = 256 << 10;
/// A new claim is unbound for a moment, so a wait is reported only once it has lasted this long.
const QUIET_WAIT: Duration = Duration::from_secs(5);
/// How much of a failed guest's standard error is read, and how long it is waited for.
const MAX_COMPLAINT_BYTES: u64 = 1024;
const COMPLAINT_TIMEOUT: Duration = Duration::from_secs(1);
/// How many times the status of a pod whose guest has gone is read for a reason.
const ENDING_POLLS: u32 = 15;
/// With no grace at all, the cluster would forget a pod that still runs.
const MIN_GRACE: Duration = Duration::from_secs(1);
/// How much of a record's id is put into a pod's name.
const MAX_PURPOSE_LENGTH: usize = 40;

pub fn has_ended(pod: &Pod) -> bool {
    matches!(
        json!(pod.status)["phase"].as_str(),
        Some("Succeeded" | "Failed")
    )
}

/// Returns what the cluster says is wrong with a pod, if anything.
fn trouble(status: &Value) -> Option<String> {
    let mut conditions = status["conditions"].as_array().into_iter().flatten();
    let bad_condition = conditions.find(|condition| is_bad_condition(condition));
    let state = &status["containerStatuses"][0]["state"];
    let places = [
        status,
        bad_condition.unwrap_or(&Value::Null),
        &state["waiting"],
        &state["terminated"],
    ];
    places.into_iter().find_map(reason_in)
}

fn is_bad_condition(condition: &Value) -> bool {
    let is_unscheduled = condition["type"] == "PodScheduled" && condition["status"] == "False";
    is_unscheduled || condition["type"] == "DisruptionTarget"
}

/// Returns the reason and the message in a part of a pod's status, unless they are routine.
fn reason_in(place: &Value) -> Option<String> {
    match (place["reason"].as_str()?, place["message"].as_str()) {
        ("ContainerCreating" | "Completed", _) => None,
        (reason @ "OOMKilled", _) => Some(format!(
            "{reason}: it ran out of memory; {}",
            link::MORE_MEMORY
        )),
        (reason, Some(message)) => Some(format!("{reason}: {message}")),
        (reason, None) => Some(reason.to_owned()),
    }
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
    /// Creates a pod and its claims, and links to its guest.
    pub async fn start(&self, plan: &Plan) -> Result<Running> {
        let overlay = Overlay::of(plan)?;
        self.create_claims(plan).await?;
        let arguments = link::guest_arguments("hold", plan.grace, true);
        let id = self.create(plan, &overlay.scratch, &arguments).await?;

        let linked = self.join(&id, overlay).await;
        if let Ok(link) = &linked {
            link.guard_disks(&plan.guarded_disks);
        }
        let engine = Engine::Kubernetes(Box::new(self.clone()));
        Running::finish_start(engine, id, plan, linked).await
    }

    /// Creates a pod, and returns its name. `scratch` and `arguments` are as for [`spec::pod`].
    pub(super) async fn create(
        &self,
        plan: &Plan,
        scratch: &[String],
        arguments: &[String],
    ) -> Result<String> {
        let mut plan = plan.clone();
        label_with_maker(&mut plan.labels);
        let purpose = purpose_of(&plan.labels).unwrap_or("probe");
        let purpose: String = purpose.chars().take(MAX_PURPOSE_LENGTH).collect();
        let name = spec::name_for(&random_name(&purpose));
        let pod = serde_json::from_value(spec::pod(&name, &plan, scratch, arguments))
            .expect("it has the shape of a pod");
        call(
            "create a pod",
            self.pods.create(&PostParams::default(), &pod),
        )
        .await?;
        Ok(name)
    }

    /// Waits until a pod runs, and returns its status.
    pub(super) async fn until_running(&self, id: &str) -> Result<Value> {
        let began = Instant::now();
        let mut told = None;
        loop {
            let status = json!(call("read a pod", self.pods.get(id)).await?.status);
            if status["phase"] == "Running" {
                return Ok(status);
            }
            let waiting = status["containerStatuses"][0]["state"]["waiting"]["reason"].as_str();
            let is_stuck = waiting.is_some_and(|reason| FATAL_WAIT_REASONS.contains(&reason));
            let is_late = began.elapsed().as_secs() >= self.settings.start_timeout_seconds;
            let mut problem = trouble(&status);
            if status["phase"] != "Pending" || is_stuck || is_late {
                if problem.is_none() {
                    problem = self.last_event(id).await;
                }
                let reason = problem.unwrap_or_else(|| "it is still pending".into());
                return Err(Error::Cluster {
                    action: format!("start pod {id}"),
                    status: 0,
                    reason,
                });
            }
            if let Some(problem) = problem
                && began.elapsed() > QUIET_WAIT
                && told.as_ref() != Some(&problem)
            {
                tracing::info!("waiting for pod {id}: {problem}");
                told = Some(problem);
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    /// Describes a pod's latest warning, or its latest event if it has no warning.
    async fn last_event(&self, id: &str) -> Option<String> {
        let about_it = ListParams::default().fields(&format!("involvedObject.name={id}"));
        let events = call("list events", self.events.list(&about_it))
            .await
            .ok()?;
        let last = events.into_iter().max_by_key(|event| {
            let is_warning = event.type_.as_deref() == Some("Warning");
            (is_warning, event.last_timestamp.clone())
        })?;
        Some(format!("{}: {}", last.reason?, last.message?))
    }

    /// Runs the guest in a pod with these arguments.
    pub(super) async fn exec(&self, id: &str, arguments: &[&str]) -> Result<AttachedProcess> {
        let params = AttachParams::default()
            .stdin(true)
            .max_stdin_buf_size(BUFFER_BYTES)
            .max_stdout_buf_size(BUFFER_BYTES);
        let action = "run the guest in a pod (`pods/exec`)";
        call(
            action,
            self.pods.exec(id, [&[GUEST], arguments].concat(), &params),
        )
        .await
    }

    /// Waits until a pod runs, links to its guest, and sends the overlay.
    async fn join(&self, id: &str, overlay: Overlay) -> Result<Link> {
        self.until_running(id).await?;
        let mut process = self.exec(id, &["join", link::PROTOCOL]).await?;
        let pipes = process.stdout().zip(process.stdin()).zip(process.stderr());
        let ((stdout, stdin), stderr) = pipes.expect("all three were asked for");
        let link = Link::new(Transport::new(stdout, stdin), true);
        let complaint = tokio::spawn(async move {
            let mut complaint = String::new();
            let _ = stderr
                .take(MAX_COMPLAINT_BYTES)
                .read_to_string(&mut complaint)
                .await;
            drop(process);
            complaint
        });

        let Err(error) = overlay.send(&link).await else {
            return Ok(link);
        };
        let reason = match tokio::time::timeout(COMPLAINT_TIMEOUT, complaint).await {
            Ok(Ok(complaint)) if !complaint.is_empty() => complaint,
            _ => error.to_string(),
        };
        Err(Error::Cluster {
            action: format!("set up pod {id}"),
            status: 0,
            reason: reason.trim().into(),
        })
    }

    /// Returns the cluster's reason, if it ended the pod itself. Its status lags the exit a little.
    pub async fn why_ended(&self, id: &str) -> Option<String> {
        for _ in 0..ENDING_POLLS {
            let pod = call("read a pod", self.pods.get(id)).await.ok()?;
            let problem = trouble(&json!(pod.status));
            if problem.is_some() || has_ended(&pod) {
                return problem.map(|problem| format!("the cluster ended its pod: {problem}"));
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        None
    }

    /// Deletes a pod with `patience` as its grace, and waits until it is gone.
    pub async fn stop(&self, id: &str, patience: Duration) -> Result<()> {
        let params =
            DeleteParams::default().grace_period(patience.as_secs().try_into().unwrap_or(u32::MAX));
        found(call("remove a pod", self.pods.delete(id, &params)).await)?;
        let deadline = Instant::now() + patience + REMOVAL_TIMEOUT;
        while found(call("read a pod", self.pods.get(id)).await)?.is_some()
            && Instant::now() < deadline
        {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        Ok(())
    }

    /// Deletes a pod with the least grace, and waits until it is gone.
    pub async fn remove(&self, id: &str) -> Result<()> {
        self.stop(id, MIN_GRACE).await
    }

    pub(super) async fn listed_pods(&self) -> Result<Vec<Pod>> {
        Ok(call("list pods", self.pods.list(&ours())).await?.items)
    }

    /// Lists the pods that carry `label` and have not ended.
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
        let params = DeleteParams::default();
        for pod in &pods {
            let id = describe(pod).id;
            found(call("remove a pod", self.pods.delete(&id, &params)).await)?;
        }
        Ok(pods.len())
    }
}
