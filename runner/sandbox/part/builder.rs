//! The machine in which a part is put together.

use std::fs::File;
use std::path::{Component, Path};
use std::time::Duration;

use super::{Built, Store, base, unpack};
use crate::base::failure::{Context, Result};
use crate::base::progress::Progress;
use crate::config::id::Id;
use crate::config::part::Source;
use crate::sandbox::engine::Running;
use crate::sandbox::link::{Link, Process, Spawn};
use crate::sandbox::plan::{Mount, Plan, Role, User};

/// The time that a script has to remove what it has half made.
const GRACE: Duration = Duration::from_mins(1);

pub struct Builder {
    running: Running,
    /// The part's folder.
    pub root: String,
    path: Vec<String>,
}

impl Builder {
    /// With no `tree` to fill, it works in a folder that ends with it.
    pub async fn start(store: &Store, tree: Option<Mount>, beside: &[Built]) -> Result<Self> {
        let image = store.engine.prepare(&base::require(store).await?, User::ROOT, &[]).await?;
        let root = tree.as_ref().map_or("/srv", Mount::target).to_owned();
        let mounts = beside.iter().map(Built::mount).chain(tree).collect();
        let plan = Plan { mounts, grace: GRACE, ..Plan::new(Role::Builder, image, User::ROOT) };
        let running = store.engine.start(&plan).await?;
        let path = std::iter::once(format!("{root}/bin"))
            .chain(beside.iter().map(|part| format!("{}/bin", part.root)))
            .collect();
        Ok(Self { running, root, path })
    }

    pub fn link(&self) -> &Link {
        &self.running.link
    }

    pub async fn stop(&self) {
        self.running.stop().await;
    }

    pub async fn spawn(
        &self,
        argv: &[impl AsRef<str>],
        env: &[String],
    ) -> std::io::Result<Process> {
        let argv = argv.iter().map(|word| word.as_ref().to_owned()).collect();
        let env = [env, &["HOME=/tmp".to_owned()]].concat();
        self.link()
            .spawn(&Spawn {
                argv,
                env,
                path: self.path.clone(),
                cwd: self.root.clone(),
                ..Spawn::default()
            })
            .await
    }

    /// Runs a command in the part's folder, and returns what it printed.
    pub async fn run(&self, argv: &[impl AsRef<str>], env: &[String]) -> Result<String> {
        let program = argv.first().map_or("", AsRef::as_ref).to_owned();
        async { self.spawn(argv, env).await?.output().await?.checked() }
            .await
            .context(|| format!("`{program}` failed in {}", self.root))
    }

    pub async fn unpack(&self, archive: File, strip: usize, progress: &Progress) -> Result<()> {
        self.unpack_in(&self.root, archive, strip, progress).await
    }

    pub async fn unpack_in(
        &self,
        folder: &str,
        archive: File,
        strip: usize,
        progress: &Progress,
    ) -> Result<()> {
        let unpack = async {
            let bar = progress.transfer("unpacking", archive.metadata()?.len());
            let files = self.link().files().await?;
            unpack::into_machine(bar.wrap_read(archive), strip, folder.into(), files).await
        };
        unpack.await.context(|| format!("cannot unpack the archive for {folder}"))
    }

    pub async fn finish(&self, source: &Source, progress: &Progress) -> Result<()> {
        progress.stage("finishing");
        let root = Path::new(&self.root);
        let arrange = async {
            let mut files = self.link().files().await?;
            for path in &source.remove {
                files.remove(&root.join(path)).await?;
            }
            // A program that is in `bin` under its own name would be replaced by a link to itself.
            let is_elsewhere = |(command, path): &(&Id, &String)| {
                !Path::new(path).components().filter(|it| *it != Component::CurDir).eq(Path::new(
                    "bin",
                )
                .join(&***command)
                .components())
            };
            for (command, path) in source.bin.iter().filter(is_elsewhere) {
                files
                    .symlink(&root.join("bin").join(&**command), &Path::new("..").join(path))
                    .await?;
            }
            files.settle().await
        };
        arrange.await.context(|| format!("cannot finish {}", self.root))?;
        // npm passes over an optional package that it cannot fetch, and still succeeds.
        for path in source.bin.values() {
            self.run(&["chmod", "a+x", "--", path], &[]).await?;
        }
        for command in &source.finish {
            self.run(command, &[]).await?;
        }
        // Whoever built it, every user's machines read it.
        self.run(&["chmod", "-R", "a+rX", "."], &[]).await.map(drop)
    }
}
