//! The machine in which a part is put together.

use std::fs::File;
use std::path::{Component, Path};
use std::time::Duration;

use super::unpack::{self, Placement};
use super::{Built, Store, base};
use crate::base::failure::{Context, Result};
use crate::base::progress::Progress;
use crate::config::id::Id;
use crate::config::part::Source;
use crate::engine::Running;
use crate::engine::plan::{Mount, Plan, Role, User};
use crate::link::{Link, Process, Spawn};

/// The time that a script has to remove what it has half made.
const GRACE: Duration = Duration::from_mins(1);
/// Locks of the shipped parts are under a hundredth of this.
const MAX_READ: u64 = 64 << 20;

pub struct Builder {
    running: Running,
    /// The part's folder.
    pub root: String,
    path: Vec<String>,
}

impl Builder {
    pub const HOME: &str = "/tmp";

    /// With no `tree` to fill, it works in a folder that ends with it.
    pub async fn start(store: &Store, tree: Option<Mount>, beside: &[Built]) -> Result<Self> {
        let image = store
            .engine
            .prepare(&base::require(store).await?, User::ROOT, &[])
            .await?;
        let root = tree.as_ref().map_or("/srv", Mount::target).to_owned();
        let mounts = beside.iter().map(Built::mount).chain(tree).collect();
        let plan = Plan {
            mounts,
            grace: GRACE,
            ..Plan::new(Role::Builder, image, User::ROOT)
        };
        let running = store.engine.start(&plan).await?;
        let path = std::iter::once(format!("{root}/bin"))
            .chain(beside.iter().map(|part| format!("{}/bin", part.root)))
            .collect();
        Ok(Self {
            running,
            root,
            path,
        })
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
        let env = [env, &[format!("HOME={}", Self::HOME)]].concat();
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

    /// Unpacks what an export has written, whose one folder becomes `folder`.
    pub async fn unpack_tree(
        &self,
        folder: &str,
        archive: File,
        progress: &Progress,
    ) -> Result<()> {
        self.unpack(
            archive,
            Placement {
                root: folder.into(),
                strip: 1,
                program: None,
            },
            progress,
        )
        .await
    }

    pub(super) async fn unpack(
        &self,
        archive: File,
        to: Placement,
        progress: &Progress,
    ) -> Result<()> {
        let failed = format!("cannot unpack the archive for {}", to.root.display());
        let unpack = async {
            let bar = progress.transfer("unpacking", archive.metadata()?.len());
            unpack::into_machine(archive, to, self.link().files().await?, bar).await
        };
        unpack.await.context(|| failed)
    }

    /// Writes a file in the builder. A relative path is in the part's folder.
    pub async fn put(&self, path: &str, text: &str) -> Result<()> {
        let write = async {
            let mut files = self.link().files().await?;
            files
                .write(&Path::new(&self.root).join(path), 0o644, text.as_bytes())
                .await?;
            files.flush().await
        };
        write
            .await
            .context(|| format!("cannot write {path} in the builder"))
    }

    /// Reads as [`Self::put`] writes. A file that is missing is empty.
    pub async fn read(&self, path: &str) -> Result<Vec<u8>> {
        let whole = Path::new(&self.root).join(path);
        let read = async { self.link().files().await?.read(&whole, MAX_READ).await };
        Ok(read
            .await
            .context(|| format!("cannot read {path} in the builder"))?
            .unwrap_or_default())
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
                !Path::new(path)
                    .components()
                    .filter(|it| *it != Component::CurDir)
                    .eq(Path::new("bin").join(&***command).components())
            };
            for (command, path) in source.bin.iter().filter(is_elsewhere) {
                files
                    .symlink(
                        &root.join("bin").join(&**command),
                        &Path::new("..").join(path),
                    )
                    .await?;
            }
            files.flush().await
        };
        arrange
            .await
            .context(|| format!("cannot finish {}", self.root))?;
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
