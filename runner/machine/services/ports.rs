//! The ports that a machine gains while it runs, in both directions.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Notify;

use super::context::MachineContext;
use crate::base::failure::{Context, Failure, Result};
use crate::base::machine_paths::PARTS;
use crate::base::task::{self, Task, lock};
use crate::config::answers::Permit;
use crate::config::toolchain::TABLE;
use crate::link::Listeners;
use crate::network::ports;

/// The first port that Linux gives out by itself. Those serve one test, and nobody types them.
const FIRST_EPHEMERAL: u16 = 32_768;
/// Further ports of one machine are not offered while it has this many.
const MAX_OFFERED: usize = 32;
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// How often a question is tried again, that could not be put because no turn was running.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// The ports that a machine gains while it runs.
pub struct Ports {
    machine: Arc<MachineContext>,
    watcher: Mutex<Option<Task>>,
    state: Mutex<PortState>,
    changed: Notify,
    /// Held while ports are offered, so that each is offered once.
    offering: tokio::sync::Mutex<()>,
}

/// Which ports are listened at, and which are bridged.
#[derive(Default)]
struct PortState {
    /// The ports at which the machine's programs listen.
    listening: BTreeSet<u16>,
    /// The bridge to each of those that the person's computer reaches.
    published: BTreeMap<u16, Task>,
    /// Where each was published last, so that a server which restarts keeps its address.
    host_ports: BTreeMap<u16, u16>,
    /// The bridges to the person's own services.
    reached: Vec<Task>,
}

impl Ports {
    pub(super) fn new(machine: Arc<MachineContext>) -> Self {
        Self {
            machine,
            watcher: Mutex::default(),
            state: Mutex::default(),
            changed: Notify::new(),
            offering: tokio::sync::Mutex::default(),
        }
    }

    /// Lets the machine reach a port of the person's computer, at the same port of its own
    /// loopback.
    pub async fn reach_host(&self, port: u16) -> Result<()> {
        let MachineContext { link, egress, .. } = &*self.machine;
        if link.listens_at(port) {
            return Ok(());
        }
        let bridge = ports::reach_host(link, port, egress.broker.log.clone()).await;
        let bridge = bridge.context(|| format!("cannot open port {port} in the machine"))?;
        lock(&self.state).reached.push(bridge);
        Ok(())
    }

    /// Lets the machine reach a port that its agent asks for, if the person agrees.
    pub async fn request(&self, port: u16) -> Result<()> {
        let is_open = self.machine.link.listens_at(port);
        if is_open || self.machine.person.agrees_to(Permit::Port(port)).await == Some(true) {
            return self.reach_host(port).await;
        }
        let message = format!("the user has not agreed to port {port}");
        let hint =
            format!("they can open it with `/port {port}`, or by starting with `--port {port}`");
        Err(Failure::new(message).with_hint(hint))
    }

    /// Starts to offer the person each port at which a program in the machine listens.
    pub fn watch(self: &Arc<Self>) {
        if !self.machine.has_session {
            return;
        }
        lock(&self.watcher).get_or_insert_with(|| {
            let ports = self.clone();
            task::spawn(async move {
                tokio::select! {
                    Err(error) = ports.follow() => {
                        tracing::debug!("no port is offered any more: {error}");
                    }
                    () = ports.keep_offering() => {}
                }
                lock(&ports.state).published.clear();
            })
        });
    }

    /// Offers the ports at each change, and again and again while any is not published.
    async fn keep_offering(&self) {
        loop {
            let is_waiting = {
                let state = lock(&self.state);
                state.listening.len() > state.published.len()
            };
            let patience = if is_waiting {
                RETRY_INTERVAL
            } else {
                Duration::MAX
            };
            let _ = tokio::time::timeout(patience, self.changed.notified()).await;
            self.offer().await;
        }
    }

    pub(super) fn stop(&self) {
        *lock(&self.watcher) = None;
        *lock(&self.state) = PortState::default();
    }

    /// Keeps the set of listening ports up to date, until the link fails.
    async fn follow(&self) -> io::Result<()> {
        let ignored = self.agents_own_folders();
        let listeners = Listeners::start(&self.machine.link, POLL_INTERVAL, &ignored).await?;
        loop {
            let is_offered = |port: &u16| *port < FIRST_EPHEMERAL && !self.is_named(*port);
            let listed = listeners.next().await?.into_iter();
            let listening: BTreeSet<_> = listed.filter(is_offered).take(MAX_OFFERED).collect();
            let mut state = lock(&self.state);
            state.published.retain(|port, _| listening.contains(port));
            state.listening = listening;
            self.changed.notify_one();
        }
    }

    /// Returns where the agent's own programs are. A part that has a tool's name serves anyone.
    fn agents_own_folders(&self) -> Vec<String> {
        let launcher = &self.machine.launcher;
        let parts = launcher.parts().unwrap_or_default().into_iter();
        let parts = parts.filter(|part| !TABLE.tools.contains_key(&*part.name));
        let copies = launcher
            .agent
            .machine
            .copy
            .iter()
            .map(|copy| copy.target.0.clone());
        parts
            .map(|part| format!("{PARTS}/{}", part.name))
            .chain(copies)
            .collect()
    }

    /// Returns whether the person has chosen where this port is published.
    fn is_named(&self, port: u16) -> bool {
        let MachineContext {
            launcher, folders, ..
        } = &*self.machine;
        launcher
            .named_ports(folders.trusted)
            .published
            .iter()
            .any(|named| named.machine == port)
    }

    /// Publishes the ports that are not published yet. Outside a trusted folder that takes a yes.
    pub async fn offer(&self) {
        let MachineContext {
            folders, person, ..
        } = &*self.machine;
        let _offering = self.offering.lock().await;
        let listening = lock(&self.state).listening.clone();
        for port in listening {
            let is_due = || {
                let state = lock(&self.state);
                state.listening.contains(&port) && !state.published.contains_key(&port)
            };
            if !is_due() {
                continue;
            }
            let is_agreed =
                folders.trusted || person.agrees_to(Permit::Publish(port)).await == Some(true);
            // The program may have stopped listening while the person was asked.
            if is_agreed
                && is_due()
                && let Err(error) = self.publish(port).await
            {
                tracing::debug!("cannot publish port {port}: {error}");
            }
        }
    }

    /// Publishes a port, at its last or its own number if that is free, and tells the person where.
    async fn publish(&self, port: u16) -> io::Result<()> {
        let last = lock(&self.state).host_ports.get(&port).copied();
        let is_unprivileged = port >= ports::FIRST_UNPRIVILEGED;
        let wanted = last.or(is_unprivileged.then_some(port));
        let listener = ports::listen_near(wanted).await?;
        let host_port = listener.local_addr()?.port();
        let mut state = lock(&self.state);
        state.published.insert(
            port,
            ports::publish(self.machine.link.clone(), listener, port),
        );
        if state.host_ports.insert(port, host_port) != Some(host_port) {
            drop(state);
            self.machine.person.tell(&format!(
                "The machine's port {port} is at http://127.0.0.1:{host_port} on your computer."
            ));
        }
        Ok(())
    }
}
