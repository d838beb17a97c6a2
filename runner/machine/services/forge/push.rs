//! One push from a machine: its commits come out, the person is asked, and their git pushes.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use super::access::Forge;
use crate::base::data_file::DataFile;
use crate::base::failure::{Context, Failure, Result};
use crate::base::task;
use crate::base::text::{self, quoted};
use crate::config::answers::{Answers, Permit};
use crate::forge::{Advertised, Outgoing, Plan, Planned, Printed, Pushed, Update};
use crate::machine::person::Confirmation;
use crate::volumes::live_git;
use crate::workspace::fs::DirHandle;
use crate::workspace::git::{Git, transfer};
use crate::workspace::store::BlobId;

/// One push from a machine to one of the person's remotes.
pub struct Push {
    pub forge: Arc<Forge>,
    pub outgoing: Outgoing,
    /// The agent's repository.
    pub git: Git,
}

impl Push {
    /// Returns whether the remote may be asked what it has.
    pub fn may_list(&self) -> bool {
        let address = self.outgoing.resolved.address();
        let is_for_address = |permit: &Permit| match permit {
            Permit::Push { address: own, .. } => *own == address,
            _ => false,
        };
        self.forge.may_read(&address) || self.remembered().iter().any(is_for_address)
    }

    /// Returns the permits that the person has given for good in this folder.
    ///
    /// They are read each time, so that one which the person has forgotten holds no longer.
    fn remembered(&self) -> Vec<Permit> {
        let machine = &self.forge.machine;
        let answers = Answers::read(machine.launcher.home()).unwrap_or_default();
        answers.in_folder(machine.folders.main().as_ref()).to_vec()
    }

    /// Takes the commits, asks the person and pushes. Returns the report for git.
    ///
    /// `listed` is what the remote has, or unless `is_listed_by_remote` what it is thought to have.
    pub async fn carry_out(
        self,
        updates: Vec<Update>,
        mut listed: Advertised,
        is_listed_by_remote: bool,
    ) -> Result<Printed> {
        self.take_commits(&updates)
            .await
            .context(|| "cannot take the commits")?;
        let mut plan = self.plan(&updates, &listed).await?;
        self.require_consent(&plan).await?;
        if !is_listed_by_remote && plan.changes().next().is_some() {
            self.forge.allow_reading(&plan.address);
            listed = self.outgoing.list().await?;
            let agreed = plan;
            plan = self.plan(&updates, &listed).await?;
            if !plan.is_covered_by(&agreed) {
                self.require_consent(&plan).await?;
            }
        }
        let contents = self.outgoing.lfs_contents(&plan, &listed).await?;
        self.take_lfs(&contents)
            .await
            .context(|| "cannot take the LFS files")?;

        // What the person has agreed to is done even if the machine ends now.
        let pushed = task::spawn_to_finish(async move {
            self.outgoing.push_lfs(&contents, &listed).await?;
            let pushed = self.outgoing.push(&plan).await?;
            self.tell(&plan, &pushed);
            Ok(Self::report(&updates, &pushed))
        });
        pushed.await.context(|| "the push broke off")?
    }

    /// Brings the commits that the person lacks from the machine into the scratch repository.
    async fn take_commits(&self, updates: &[Update]) -> io::Result<()> {
        let tips = updates.iter().filter_map(|update| update.new.as_deref());
        let known = self.outgoing.persons_refs.values().map(String::as_str);
        let cache = &self.forge.machine.launcher.home().cache;
        let revisions = transfer::revisions(tips, known);
        match self.git.export(&revisions, cache).await? {
            Some(pack) => self.outgoing.import(pack).await,
            None => Ok(()),
        }
    }

    /// Brings these LFS files from the machine into the scratch repository.
    async fn take_lfs(&self, contents: &BTreeSet<BlobId>) -> io::Result<()> {
        if contents.is_empty() {
            return Ok(());
        }
        let common = self.git.text(&["rev-parse", "--git-common-dir"]).await?;
        let from = self.git.top.join(common);
        let to = DirHandle::open(self.outgoing.git_directory())?;
        let cache = &self.forge.machine.launcher.home().cache;
        live_git::fetch_lfs(&mut self.git.files().await?, &from, contents, to, cache).await
    }

    /// Plans the push, and fails if it could publish work that the person has not committed.
    async fn plan(&self, updates: &[Update], listed: &Advertised) -> Result<Plan> {
        let plan = self.outgoing.plan(updates, listed).await?;
        let top = &self.outgoing.remotes.repository.top;
        for copy in &self.forge.machine.copies {
            let paths = self.outgoing.paths_of_new_commits(&plan).await;
            let paths = paths.context(|| "cannot read the commits")?;
            let uncommitted = Box::pin(copy.uncommitted_among(top, paths)).await?;
            if !uncommitted.is_empty() {
                let names = text::some_of(uncommitted.iter().map(quoted).collect());
                let message = format!("it holds work that the user has not committed, in {names}");
                return Err(Failure::new(message).with_hint(
                    "leave those files out of the commits. The user can also commit their work, \
                     or publish yours alone with `acp-runner pr`",
                ));
            }
        }
        Ok(plan)
    }

    /// Asks the person, unless they have agreed for good to every change of the plan.
    async fn require_consent(&self, plan: &Plan) -> Result<()> {
        let permit_for = |planned: &Planned| {
            Some(Permit::Push {
                branch: planned.routine_branch()?.to_owned(),
                address: plan.address.clone(),
            })
        };
        let remembered = self.remembered();
        let is_remembered =
            |planned: &Planned| permit_for(planned).is_some_and(|own| remembered.contains(&own));
        if plan.changes().all(is_remembered) {
            return Ok(());
        }
        let changes: Vec<_> = plan.changes().collect();
        let (what, for_good) = match changes[..] {
            [only] => (only.title(), permit_for(only)),
            _ => (text::counted(changes.len(), "ref"), None),
        };
        let caution = if self.outgoing.remotes.is_trusted {
            ""
        } else {
            " The folder is not trusted, and it chose that address."
        };
        let confirmation = Confirmation {
            about: "push",
            title: format!("push {what} for {}?", self.forge.agent()),
            text: format!(
                "{}\n\nYour own git pushes, as you.{caution}",
                plan.describe()
            ),
            yes: "Push",
            for_good: for_good.map(|permit| (permit, "Always for this branch")),
        };
        self.forge.confirm(confirmation).await
    }

    /// Tells the person which refs have been pushed.
    fn tell(&self, plan: &Plan, pushed: &Pushed) {
        let has_arrived = |planned: &&Planned| !pushed.failures.contains_key(&planned.update.name);
        let name = |planned: &Planned| match &planned.update.new {
            Some(id) => format!("{} at {id:.8}", planned.title()),
            None => format!("the deletion of {}", planned.title()),
        };
        let names: Vec<_> = plan.changes().filter(has_arrived).map(name).collect();
        if !names.is_empty() {
            let notice = format!(
                "Pushed {} to {}.",
                text::some_of(names),
                quoted(&plan.address)
            );
            self.forge.machine.person.tell(&notice);
        }
    }

    /// Writes the status of each ref, as git reads it from a remote helper.
    pub fn report(updates: &[Update], pushed: &Pushed) -> Printed {
        let status = |Update { name, .. }: &Update| match pushed.failures.get(name) {
            Some(reason) => format!("error {name} {reason}\n"),
            None => format!("ok {name}\n"),
        };
        Printed {
            code: 0,
            stdout: (updates.iter().map(status).collect::<String>() + "\n").into(),
            stderr: pushed.remarks.clone(),
        }
    }
}
