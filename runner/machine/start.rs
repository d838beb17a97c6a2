//! Starts a machine: reads what it needs from the host, and claims a spare or makes a container.

use std::path::Path;
use std::sync::Arc;

use super::bridging::Reach;
use super::copies::Copies;
use super::design::Design;
use super::launcher::{Launcher, Options, Purpose};
use super::live::LiveFolders;
use super::locale::Locale;
use super::private::Ownership;
use super::provision::Provisions;
use super::seed::Sources;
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
    pub async fn start(self: &Arc<Self>, folders: Folders, purpose: Purpose) -> Result<Machine> {
        self.in_folders(&folders)
            .start_or_claim(folders, purpose, None)
            .await
    }

    /// With `init_request`, a spare whose agent has been sent that `initialize` will do. The
    /// launcher is that of [`Launcher::in_folders`].
    pub async fn start_or_claim(
        self: &Arc<Self>,
        folders: Folders,
        purpose: Purpose,
        init_request: Option<&serde_json::Value>,
    ) -> Result<Machine> {
        let launcher = self.clone();
        let at = folders.clone();
        let (provisions, engine) = tokio::join!(
            task::blocking(move || launcher.gather(&at, purpose)),
            self.engine()
        );
        let mut provisions = provisions?;
        let engine = engine?;
        let is_lasting = !folders.list.is_empty() && self.options.scratch.is_none();
        if let Some(docker) = engine.builder().filter(|_| is_lasting) {
            provisions.lineage =
                Some(Lineage::of(docker, &self.agent, &folders, self.home()).await?);
        }
        let claimed = match init_request.filter(|_| self.keeps(&folders)) {
            Some(init_request) => {
                Box::pin(spare::claim(
                    self,
                    &folders,
                    &provisions.digest,
                    init_request,
                ))
                .await?
            }
            None => None,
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

    async fn start_anew(
        self: &Arc<Self>,
        folders: &Folders,
        provisions: &mut Provisions,
    ) -> Result<Running> {
        let engine = self.engine().await?;
        let build = self.build_with_tools(provisions.tools.as_ref(), Path::new(folders.main()));
        let (image, parts, installs) = build.await?;
        provisions.installs = installs;
        // The list is taken after the build, which can be long, and only if something
        // depends on it.
        let existing = if engine.owner().inherits || !provisions.layout.private.is_empty() {
            engine.volume_names(&self.agent.id).await?
        } else {
            Vec::new()
        };
        engine.require_isolation(&image).await?;
        let design = Design {
            agent: &self.agent,
            folders,
            owner: engine.owner(),
            existing: &existing,
            scratch: self.options.scratch.as_deref(),
        };
        self.open_workspaces(folders, provisions).await?;
        let launcher = self.clone();
        let at = folders.clone();
        let mut layout = provisions.layout.clone();
        let user = engine.user();
        let ownership = Ownership::of(self.home(), &design.private(&layout), &existing);
        // A cluster always gets the upload.
        if ownership.is_settled() && engine.builder().is_some() {
            layout.private.clear();
        }
        let overlay = task::blocking(move || {
            overlay::pack(&launcher.agent, &at, &layout, launcher.home(), user)
        })
        .await?;
        // A cluster's image has its tools in it.
        if provisions.tools.is_some() && engine.builder().is_some() {
            provisions
                .layout
                .add(toolchain::mount(engine.owner(), true));
        }
        let mut plan = design.plan(image, user, &parts, &provisions.layout, overlay);
        if let Some((docker, lineage)) = engine.builder().zip(provisions.lineage.as_ref())
            && provisions.has_kept_system
            && let Some(kept) = docker.kept_system(&lineage.tag).await?
        {
            plan.image = kept;
            plan.is_image_kept = true;
        }
        provisions.built = parts;
        Ok(engine
            .start(&plan)
            .await
            .inspect(|_| ownership.remember())?)
    }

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

    fn gather(&self, folders: &Folders, purpose: Purpose) -> Result<Provisions> {
        let agent = &self.agent;
        let home = self.home();
        let is_exposed = folders.trusted || agent.expose_to_untrusted;
        let mut variables = agent.env.clone();
        if matches!(purpose, Purpose::Login | Purpose::Shell) {
            variables.retain(|name, _| agent.secrets().all(|(secret, _)| secret != name.0));
        }
        let mut env = Environment::fetch(&variables, &agent.row.model_variables, &self.vault)?;
        let values = digest::short(env.iter().flat_map(<[_; 2]>::from));
        let mut brokered = keys::broker(agent, &mut env, folders.trusted)?;
        let sign_in = self.held_sign_in(purpose)?;
        if let (Some(sign_in), Some(oauth)) = (&sign_in, &agent.row.login.oauth) {
            brokered.add_sign_in(&agent.id, sign_in.clone(), oauth);
        }
        if !is_exposed {
            keys::withhold(agent, &mut env, !brokered.is_empty(), folders.main())?;
        }
        let intent = match purpose {
            Purpose::Shell => Intent::Leave,
            Purpose::Login => Intent::Login,
            Purpose::Agent | Purpose::Spare => Intent::Run(sign_in.as_ref().map(|it| it.file())),
        };
        if purpose == Purpose::Shell {
            // An agent may be running on the same state.
            brokered.stale_settings.clear();
        }
        let user = self.options.seed_home.as_ref().unwrap_or(&home.user);
        let seeds = Sources {
            agent,
            home,
            user,
            folders,
        }
        .gather(&brokered)?;
        let remembered = self.remembered(folders)?;
        let system = SystemRecord::read(home, folders.main())?;
        let reach = Reach::gather(self, folders, purpose, brokered, &remembered, &mut env)?;
        let tools = self.choose_tools(folders);
        let mut layout = Layout::of(folders, agent, home);
        seeds
            .host_links(user)
            .iter()
            .for_each(|(link, target)| layout.link_unless_taken(folders, link, target));
        let locale = Locale::of_host();
        let digest = if self.keeps(folders) {
            let Options { mode, network, .. } = &self.options;
            digest::short([
                self.fingerprint()?,
                values,
                seeds.digest(),
                reach.digest(),
                format!("{folders:?}{layout:?}{mode:?}{network:?}{locale:?}{tools:?}"),
                format!("{:?}", system.last_image),
            ])
        } else {
            String::new()
        };
        Ok(Provisions {
            purpose,
            env,
            reach,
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

    /// The sign-in in the vault, unless the agent is given a key.
    fn held_sign_in(&self, purpose: Purpose) -> Result<Option<Arc<SignIn>>> {
        let agent = &self.agent;
        let is_used = agent.has_sign_in && agent.keys().next().is_none();
        let oauth = agent.row.login.oauth.as_ref();
        let Some(oauth) =
            oauth.filter(|_| is_used && matches!(purpose, Purpose::Agent | Purpose::Spare))
        else {
            return Ok(None);
        };
        let tokens = Tokens::load(&self.vault, &agent.id)?;
        Ok(Some(Arc::new(SignIn::new(
            &agent.id,
            oauth,
            self.home(),
            &self.vault,
            tokens,
        ))))
    }
}
