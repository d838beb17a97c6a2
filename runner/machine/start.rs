//! Starts a machine: reads what it needs from the host, and claims a spare or makes a container.

use std::path::Path;
use std::sync::Arc;

use super::bridging::NetworkPolicy;
use super::copies::Copies;
use super::keys::Brokered;
use super::launcher::{Launcher, Options, Purpose};
use super::live::LiveFolders;
use super::locale::Locale;
use super::planner::Planner;
use super::private::Ownership;
use super::provision::Provisions;
use super::seed::{Seeds, Sources};
use super::sign_in::Intent;
use super::system_record::{Lineage, SystemRecord};
use super::{Machine, keys, overlay, spare};
use crate::base::failure::{Failure, Result};
use crate::base::{digest, task};

use crate::config::record::Environment;
use crate::config::sign_in::Tokens;
use crate::engine::{self, Running};
use crate::folders::Folders;
use crate::network::broker::SignIn;
use crate::volumes::layout::Layout;
use crate::{toolchain, volumes};

impl Launcher {
    /// Starts a new machine in these folders.
    pub async fn start(self: &Arc<Self>, folders: Folders, purpose: Purpose) -> Result<Machine> {
        self.in_folders(&folders)
            .start_or_claim(folders, purpose, None)
            .await
    }

    /// Starts a machine, or claims a spare.
    ///
    /// With `init_request`, a spare whose agent has been sent that `initialize` will do. The
    /// launcher is that of [`Launcher::in_folders`].
    pub async fn start_or_claim(
        self: &Arc<Self>,
        folders: Folders,
        purpose: Purpose,
        init_request: Option<&serde_json::Value>,
    ) -> Result<Machine> {
        let launcher = self.clone();
        let own_folders = folders.clone();
        let gathered = task::blocking(move || launcher.gather(&own_folders, purpose));
        let (provisions, engine) = tokio::join!(gathered, self.engine());
        let mut provisions = provisions?;
        let engine = engine?;

        let is_lasting = !folders.list.is_empty() && self.options.scratch.is_none();
        if is_lasting && let Some(docker) = engine.builder() {
            let lineage = Lineage::of(docker, &self.agent, &folders, self.home()).await?;
            provisions.lineage = Some(lineage);
        }

        let claimed = match init_request {
            Some(init_request) if self.keeps(&folders) => {
                let claim = spare::claim(self, &folders, &provisions.digest, init_request);
                Box::pin(claim).await?
            }
            _ => None,
        };
        let running = if let Some((running, warm)) = claimed {
            provisions.warm = Some(warm);
            self.open_workspaces(&folders, &mut provisions).await?;
            running
        } else {
            let (running, swept) = tokio::join!(
                Box::pin(self.start_with_or_without_mounts(&folders, &mut provisions)),
                engine.sweep()
            );
            if let Err(error) = swept {
                tracing::debug!("{error}");
            }
            running?
        };

        match Machine::provision(self.clone(), folders, running, provisions).await {
            Ok(machine) => Ok(machine),
            Err((running, failure)) => {
                running.stop().await;
                Err(failure)
            }
        }
    }

    /// Starts a container, and tries once more if the engine does not see a folder.
    ///
    /// An engine may not see the folders, as when the runner is itself in a container. A live
    /// folder then does without the mount of its git's objects.
    async fn start_with_or_without_mounts(
        self: &Arc<Self>,
        folders: &Folders,
        provisions: &mut Provisions,
    ) -> Result<Running> {
        let layout = provisions.layout.clone();
        let started = Box::pin(self.start_anew(folders, provisions)).await;
        let cause = started.as_ref().err().and_then(Failure::downcast);
        if folders.is_copy || !matches!(cause, Some(engine::Error::Unshared(_))) {
            return started;
        }
        let mut is_news = false;
        for top in folders.outermost() {
            is_news |= volumes::note_unshared(self.home(), Path::new(top));
        }
        if !is_news {
            return started;
        }
        provisions.layout = layout;
        provisions.live = LiveFolders::default();
        Box::pin(self.start_anew(folders, provisions)).await
    }

    /// Builds what the machine needs, opens its workspaces and starts its container.
    async fn start_anew(
        self: &Arc<Self>,
        folders: &Folders,
        provisions: &mut Provisions,
    ) -> Result<Running> {
        let engine = self.engine().await?;
        let build = self.build_with_tools(provisions.tools.as_ref(), Path::new(folders.main()));
        let (image, parts, installs) = build.await?;
        provisions.installs = installs;

        // The list is taken after the build, which can be long, and only if it is needed.
        let needs_list = engine.owner().first_release.may_have_left_volumes()
            || !provisions.layout.private.is_empty();
        let existing = if needs_list {
            engine.volume_names(&self.agent.id).await?
        } else {
            Vec::new()
        };
        engine.require_isolation(&image).await?;
        let planner = Planner {
            agent: &self.agent,
            folders,
            owner: engine.owner(),
            existing: &existing,
            scratch: self.options.scratch.as_deref(),
        };
        self.open_workspaces(folders, provisions).await?;

        let launcher = self.clone();
        let own_folders = folders.clone();
        let mut layout = provisions.layout.clone();
        let user = engine.user();
        let ownership = Ownership::of(self.home(), &planner.private(&layout), &existing);
        // A cluster always gets the upload.
        if ownership.is_settled() && engine.builder().is_some() {
            layout.private.clear();
        }
        let overlay = task::blocking(move || {
            overlay::pack(
                &launcher.agent,
                &own_folders,
                &layout,
                launcher.home(),
                user,
            )
        })
        .await?;

        // A cluster's image has its tools in it.
        if provisions.tools.is_some() && engine.builder().is_some() {
            provisions
                .layout
                .add(toolchain::mount(engine.owner(), true));
        }
        let mut plan = planner.plan(image, user, &parts, &provisions.layout, overlay);
        if let Some(docker) = engine.builder()
            && let Some(lineage) = &provisions.lineage
            && provisions.has_kept_system
            && let Some(kept) = docker.kept_system(&lineage.tag).await?
        {
            plan.image = kept;
            plan.is_image_kept = true;
        }
        provisions.built = parts;

        let running = engine.start(&plan).await?;
        ownership.remember();
        Ok(running)
    }

    /// Opens the copies or the live folders, and adds their mounts to the layout.
    async fn open_workspaces(&self, folders: &Folders, provisions: &mut Provisions) -> Result<()> {
        let opened = Copies::open(
            self.engine().await?,
            self.home(),
            &self.agent,
            folders,
            &mut provisions.layout,
        );
        provisions.copies = Box::pin(opened).await?;
        let tools = provisions.tools.as_ref();
        let opened = LiveFolders::open(
            self.engine().await?,
            self.home(),
            &self.agent,
            folders,
            tools.map_or(&[], |choice| &choice.environments),
            &mut provisions.layout,
        );
        provisions.live = Box::pin(opened).await?;
        Ok(())
    }

    /// Reads from the host all that the machine will be given.
    fn gather(&self, folders: &Folders, purpose: Purpose) -> Result<Provisions> {
        let agent = &self.agent;
        let home = self.home();
        let mut env = self.fetch_environment(purpose)?;
        let env_digest = digest::short(env.iter().flat_map(<[_; 2]>::from));
        let (brokered, intent) = self.broker_keys(folders, purpose, &mut env)?;

        let user = self.options.seed_home.as_ref().unwrap_or(&home.user);
        let sources = Sources {
            agent,
            home,
            user,
            folders,
        };
        let seeds = sources.gather(&brokered)?;
        let remembered = self.remembered(folders)?;
        let system = SystemRecord::read(home, folders.main())?;
        let policy =
            NetworkPolicy::gather(self, folders, purpose, brokered, &remembered, &mut env)?;
        let tools = self.choose_tools(folders);
        let layout = self.lay_out(folders, &seeds, user);
        let locale = Locale::of_host();

        let digest = if self.keeps(folders) {
            let Options { mode, network, .. } = &self.options;
            digest::short([
                self.fingerprint()?,
                env_digest,
                seeds.digest(),
                policy.digest(),
                format!("{folders:?}{layout:?}{mode:?}{network:?}{locale:?}{tools:?}"),
                format!("{:?}", system.last_image),
            ])
        } else {
            String::new()
        };
        Ok(Provisions {
            purpose,
            env,
            policy,
            intent,
            seeds,
            locale,
            tools,
            remembered,
            has_kept_system: system.last_image.is_some(),
            lineage: None,
            layout,
            live: LiveFolders::default(),
            parts: self.parts()?,
            built: Vec::new(),
            installs: Vec::new(),
            digest,
            copies: Copies::default(),
            warm: None,
        })
    }

    /// Returns the record's variables with their values. A login or a shell gets no secret.
    fn fetch_environment(&self, purpose: Purpose) -> Result<Environment> {
        let agent = &self.agent;
        let mut variables = agent.env.clone();
        if matches!(purpose, Purpose::Login | Purpose::Shell) {
            variables.retain(|name, _| agent.secrets().all(|(secret, _)| secret != name.0));
        }
        Environment::fetch(&variables, &agent.row.model_variables, &self.vault)
    }

    /// Gives the keys in `env` and the vault's sign-in to the broker, and leaves stand-ins.
    fn broker_keys(
        &self,
        folders: &Folders,
        purpose: Purpose,
        env: &mut Environment,
    ) -> Result<(Brokered, Intent)> {
        let agent = &self.agent;
        let mut brokered = keys::broker(agent, env, folders.trusted)?;
        let sign_in = self.held_sign_in(purpose)?;
        if let Some(sign_in) = &sign_in
            && let Some(oauth) = &agent.row.login.oauth
        {
            brokered.add_sign_in(&agent.id, sign_in.clone(), oauth);
        }
        let is_exposed = folders.trusted || agent.expose_to_untrusted;
        if !is_exposed {
            keys::withhold(agent, env, !brokered.is_empty(), folders.main())?;
        }
        if purpose == Purpose::Shell {
            // An agent may be running on the same state.
            brokered.stale_settings.clear();
        }
        let intent = match purpose {
            Purpose::Shell => Intent::Leave,
            Purpose::Login => Intent::Login,
            Purpose::Agent | Purpose::Spare => Intent::Run(sign_in.map(|sign_in| sign_in.file())),
        };
        Ok((brokered, intent))
    }

    /// Returns the folders' layout, with links from the paths in `user` that the seeds spell out.
    fn lay_out(&self, folders: &Folders, seeds: &Seeds, user: &Path) -> Layout {
        let mut layout = Layout::of(folders, &self.agent, self.home());
        for (link, target) in seeds.host_links(user) {
            layout.link_unless_taken(folders, &link, &target);
        }
        layout
    }

    /// Returns the sign-in in the vault, if the agent is to run and is given no key.
    fn held_sign_in(&self, purpose: Purpose) -> Result<Option<Arc<SignIn>>> {
        let agent = &self.agent;
        let Some(oauth) = &agent.row.login.oauth else {
            return Ok(None);
        };
        let is_used = agent.has_sign_in && agent.keys().next().is_none();
        if !is_used || !matches!(purpose, Purpose::Agent | Purpose::Spare) {
            return Ok(None);
        }
        let tokens = Tokens::load(&self.vault, &agent.id)?;
        let sign_in = SignIn::new(&agent.id, oauth, self.home(), &self.vault, tokens);
        Ok(Some(Arc::new(sign_in)))
    }
}
