//! Decides what a machine may reach, and opens its bridges.

use std::mem::take;
use std::sync::Arc;

use futures_util::FutureExt;

use super::groups::{Groups, downloads};
use super::keys::Brokered;
use super::{Launcher, Mode, Purpose, network};
use crate::base::allow_entry::{AllowEntry, Ecosystem};
use crate::base::data_file::DataFile;
use crate::base::digest;
use crate::base::failure::{Context, Result};
use crate::base::net::Dialer;
use crate::base::task::Task;
use crate::config::allow::AllowedHosts;
use crate::config::answers::Permit;
use crate::config::record::{Environment, Ports, Published};
use crate::config::registries::{Registries, Settings};
use crate::config::toolchain::TABLE;
use crate::folders::Folders;
use crate::link::services::{PROXY_PORT, REQUEST_PORT};
use crate::link::{Link, Listener};
use crate::network::egress::{Authority, Egress, Grant};
use crate::network::{Network, may_ask, mcp, ports};

/// What a machine may reach.
pub struct NetworkPolicy {
    /// The keys that the broker holds for it.
    pub brokered: Brokered,
    allowed: Vec<AllowEntry>,
    pub registries: Arc<Registries>,
    is_trusted: bool,
    /// The ports of the host's that the person has agreed to for good.
    remembered_ports: Vec<u16>,
    /// Whether hosts may come to be inspected that are not known at the start.
    is_open_ended: bool,
}

impl NetworkPolicy {
    /// Works out what a machine in these folders may reach.
    ///
    /// For an untrusted folder, it takes the tokens out of the registries' addresses in `env`.
    pub fn gather(
        launcher: &Launcher,
        folders: &Folders,
        purpose: Purpose,
        brokered: Brokered,
        remembered: &[Permit],
        env: &mut Environment,
    ) -> Result<Self> {
        let agent = &launcher.agent;
        let options = &launcher.options;
        // With a key of its own, a folder's code could post what it finds to a brokered host.
        let mut allowed = agent.machine.allow.clone();
        allowed.retain(|entry| !matches!(entry, AllowEntry::Any(host) if brokered.covers(host)));
        allowed.extend(options.allow.iter().cloned());
        if options.scripted_model.is_none() {
            allowed.extend(AllowedHosts::read(launcher.home())?.hosts);
        }
        let mut remembered_ports = Vec::new();
        for permit in remembered {
            match permit {
                Permit::Host(entry) => allowed.push(entry.clone()),
                Permit::Port(port) => remembered_ports.push(*port),
                _ => {}
            }
        }
        if purpose == Purpose::Login {
            allowed.extend(agent.row.login.hosts.iter().cloned().map(AllowEntry::Any));
        }

        let groups = Ecosystem::among(&allowed);
        let mut registries = open_registries(launcher, folders, &allowed, &groups);
        if !folders.trusted && !agent.expose_to_untrusted {
            for (name, value) in &mut env.plain {
                registries.hide_in(name, value);
            }
        }
        let own = groups
            .iter()
            .filter_map(|group| registries.0.get(group))
            .flat_map(Settings::hosts);
        allowed.extend(
            own.filter(|host| may_ask(host))
                .map(|host| AllowEntry::Downloads(host.clone().into())),
        );

        let asks =
            purpose == Purpose::Agent && launcher.asks() && options.network == Network::Listed;
        let may_be_redirected = allowed.iter().any(|entry| entry.for_downloads().is_some());
        // The launch that claims a spare has a list of its own.
        let may_grow = asks || may_be_redirected || !groups.is_empty() || purpose == Purpose::Spare;
        Ok(Self {
            brokered,
            allowed,
            registries: Arc::new(registries),
            is_trusted: folders.trusted,
            remembered_ports,
            is_open_ended: may_grow && options.network != Network::None,
        })
    }

    /// Returns a digest of all that a machine's programs are told before they start.
    pub fn digest(&self) -> String {
        let settings = self
            .registries
            .0
            .values()
            .map(|settings| format!("{:?}{:?}", settings.files, settings.variables));
        let forges = self
            .allowed
            .iter()
            .filter_map(AllowEntry::for_downloads)
            .map(ToString::to_string);
        digest::short(
            settings
                .chain(forges)
                .chain([self.registries.authorities()]),
        )
    }

    /// Makes the machine's proxy. `key` is that of the CA which a spare's programs trust already.
    pub fn egress(
        &mut self,
        launcher: &Arc<Launcher>,
        groups: &Arc<Groups>,
        key: Option<&[u8]>,
    ) -> Result<Egress> {
        let row = launcher.agent.row;
        let options = &launcher.options;
        let dialer = Dialer::from_environment().trusting(self.registries.authorities());
        let mut egress = Egress::new(
            options.network,
            self.allowed.clone(),
            dialer,
            options.scripted_model,
        );
        let upstreams = self.brokered.hosts.iter().cloned().map(Into::into);
        let of_tools = TABLE.tools.values().flat_map(|tool| &tool.quiet_hosts);
        let quiet = row.quiet_hosts.iter().chain(of_tools).cloned();
        egress.quiet = quiet.chain(upstreams).collect();
        egress.quiet_paths.clone_from(&row.quiet_paths);
        egress.broker.log = launcher.hosts.for_machine().into();
        egress.broker.routes = take(&mut self.brokered.inspected);
        egress.registries = self.registries.clone();
        egress.is_trusted = self.is_trusted;

        let groups = groups.clone();
        let ecosystems = Ecosystem::among(&self.allowed);
        let has_groups = !ecosystems.is_empty();
        if has_groups {
            egress.groups = Some(Box::new(move |call| {
                let groups = groups.clone();
                let ecosystems = ecosystems.clone();
                async move {
                    groups
                        .hold(&call, &ecosystems)
                        .await
                        .then_some(Grant::Packages)
                }
                .boxed()
            }));
        }
        if has_groups || (launcher.asks() && self.is_open_ended) {
            egress.partly_in_groups = downloads::hosts();
        }

        if options.network != Network::None || !egress.broker.routes.is_empty() {
            let hosts = network::inspected_hosts(&egress);
            let only_for = if self.is_open_ended {
                None
            } else {
                Some(hosts.as_slice())
            };
            let authority = Authority::new(only_for, key);
            egress.authority = Some(Arc::new(
                authority.context(|| "cannot make the machine's CA")?,
            ));
        }
        Ok(egress)
    }

    /// Opens the machine's bridges. Returns that of MCP apart, and the port for its requests.
    pub async fn open(
        &mut self,
        launcher: &Launcher,
        link: &Link,
        egress: &Arc<Egress>,
        publishes: bool,
    ) -> Result<(Vec<Task>, mcp::Bridge, Listener)> {
        // The fixed ports come first, before one is taken by chance.
        let mut bridges = self.open_ports(launcher, link, egress, publishes).await?;
        let proxy = link.listen(PROXY_PORT);
        let requests = link.listen(REQUEST_PORT);
        let (proxy, requests, mcp) =
            tokio::try_join!(biased; proxy, requests, mcp::Bridge::open(link))
                .context(|| "cannot open the machine's ports")?;
        bridges.push(egress.clone().serve(proxy));
        Ok((bridges, mcp, requests))
    }

    /// Opens every port whose number is fixed.
    async fn open_ports(
        &mut self,
        launcher: &Launcher,
        link: &Link,
        egress: &Arc<Egress>,
        publishes: bool,
    ) -> Result<Vec<Task>> {
        let mut bridges = Vec::new();
        let remembered = Ports {
            reached: take(&mut self.remembered_ports),
            published: Vec::new(),
        };
        let wanted = launcher.named_ports(self.is_trusted).over(remembered);
        for port in wanted.reached {
            let bridge = ports::reach_host(link, port, egress.broker.log.clone()).await;
            bridges.push(bridge.context(|| format!("cannot bridge port {port}"))?);
        }
        if publishes {
            bridges.extend(publish(link, wanted.published).await);
        }
        for (port, routes) in take(&mut self.brokered.ports) {
            let listener = link.listen(port).await;
            let listener =
                listener.context(|| format!("cannot open the key broker's port {port}"))?;
            bridges.push(egress.broker.for_port(routes).serve(listener));
        }
        bridges.extend(network::serve_loopback(egress, link).await);
        Ok(bridges)
    }
}

/// Reads the person's own registries, and keeps those to which a client may be sent.
///
/// Such a registry is open already, or a question can open it.
fn open_registries(
    launcher: &Launcher,
    folders: &Folders,
    allowed: &[AllowEntry],
    groups: &[Ecosystem],
) -> Registries {
    let known = match launcher.options.network {
        Network::None => &[][..],
        Network::Listed if folders.trusted => &Ecosystem::ALL,
        Network::Listed | Network::Public => groups,
    };
    let mut registries = Registries::read(launcher.home(), known, folders.trusted);
    registries.0.retain(|ecosystem, settings| {
        let is_listed = settings.hosts().any(|host| {
            let mut patterns = allowed.iter().filter_map(AllowEntry::pattern);
            patterns.any(|pattern| pattern.matches(host))
        });
        is_listed || launcher.asks() || groups.contains(ecosystem)
    });
    registries
}

/// Publishes these ports of the machine's on the host, and returns their bridges.
async fn publish(link: &Link, published: Vec<Published>) -> Vec<Task> {
    let mut bridges = Vec::new();
    for Published { host, machine } in published {
        // Another session of the same record may have it, which must not keep this one from
        // opening.
        match ports::listen(host).await {
            Ok(listener) => bridges.push(ports::publish(link.clone(), listener, machine)),
            Err(error) => tracing::warn!("cannot publish port {host} on 127.0.0.1: {error}"),
        }
    }
    bridges
}

impl Launcher {
    /// Returns whether the runner may put its own questions.
    pub fn asks(&self) -> bool {
        !self.options.no_ask && self.options.mode != Mode::DryRun
    }
}
