//! The machine in which a part is put together.

use std::fs::File;
use std::io;
use std::path::{Component, Path};
use std::time::Duration;

use super::unpack::{self, FILE_MODE, Placement};
use super::{Built, Store, base};
use crate::base::failure::{Context, Result};
use crate::base::progress::Progress;
use crate::config::part::Source;
use crate::engine::Running;
use crate::engine::plan::{Mount, Plan, Role, User};
use crate::link::{Link, Output, Process, Spawn};

/// The time that a script has to remove what it has half made.
const GRACE: Duration = Duration::from_mins(1);
/// The largest file that is read from a builder. Shipped locks are under a hundredth of this.
const MAX_READ: u64 = 64 << 20;
/// The working directory of a builder that fills no volume.
const SCRATCH_ROOT: &str = "/srv";

/// A machine of the base image that runs as root, and has no folder of the person's.
pub struct Builder {
    running: Running,
    /// The part's folder.
    pub root: String,
    /// The folders that come first in a command's `PATH`.
    path: Vec<String>,
}

impl Builder {
    pub const HOME: &str = "/tmp";

    /// Starts a builder that fills `tree`, and can run the commands of the parts `beside` it.
    ///
    /// With no `tree`, it works in a folder that ends with it.
    pub async fn start(store: &Store, tree: Option<Mount>, beside: &[Built]) -> Result<Self> {
        let base_image = base::require(store).await?;
        let image = store.engine.prepare(&base_image, User::ROOT, &[]).await?;
        let root = tree.as_ref().map_or(SCRATCH_ROOT, Mount::target).to_owned();

        let mut mounts: Vec<_> = beside.iter().map(Built::mount).collect();
        if let Some(tree) = tree {
            mounts.push(tree);
        }
        let plan = Plan {
            mounts,
            grace: GRACE,
            ..Plan::new(Role::Builder, image, User::ROOT)
        };
        let running = store.engine.start(&plan).await?;

        let mut path = vec![format!("{root}/bin")];
        path.extend(beside.iter().map(Built::bin_folder));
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

    /// Starts a command in the part's folder.
    pub async fn spawn(&self, argv: &[impl AsRef<str>], env: &[String]) -> io::Result<Process> {
        let mut env = env.to_vec();
        env.push(format!("HOME={}", Self::HOME));
        let command = Spawn {
            argv: argv.iter().map(|word| word.as_ref().to_owned()).collect(),
            env,
            path: self.path.clone(),
            cwd: self.root.clone(),
            ..Spawn::default()
        };
        self.link().spawn(&command).await
    }

    /// Runs a command in the part's folder, and returns its status and output, even if it fails.
    pub async fn output(&self, argv: &[impl AsRef<str>], env: &[String]) -> io::Result<Output> {
        self.spawn(argv, env).await?.output().await
    }

    /// Runs a command in the part's folder, and returns what it printed.
    pub async fn run(&self, argv: &[impl AsRef<str>], env: &[String]) -> Result<String> {
        let program = argv.first().map_or("", AsRef::as_ref).to_owned();
        let output = self.output(argv, env).await;
        output
            .and_then(Output::checked)
            .context(|| format!("`{program}` failed in {}", self.root))
    }

    /// Unpacks what an export has written, whose one folder becomes `folder`.
    pub async fn unpack_tree(
        &self,
        folder: &str,
        archive: File,
        progress: &Progress,
    ) -> Result<()> {
        let placement = Placement {
            root: folder.into(),
            strip: 1,
            program: None,
        };
        self.unpack(archive, placement, progress).await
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
        let written = self.write(path, FILE_MODE, text).await;
        written.context(|| format!("cannot write {path} in the builder"))
    }

    /// Writes a file as [`Self::put`] does, with these permissions.
    pub(super) async fn write(&self, path: &str, mode: u32, text: &str) -> io::Result<()> {
        let absolute = Path::new(&self.root).join(path);
        let mut files = self.link().files().await?;
        files.write(&absolute, mode, text.as_bytes()).await?;
        files.flush().await
    }

    /// Reads a file in the builder. A relative path is in the part's folder. A missing file is
    /// empty.
    pub async fn read(&self, path: &str) -> Result<Vec<u8>> {
        let cannot = || format!("cannot read {path} in the builder");
        let absolute = Path::new(&self.root).join(path);
        let mut files = self.link().files().await.context(cannot)?;
        let content = files.read(&absolute, MAX_READ).await.context(cannot)?;
        Ok(content.unwrap_or_default())
    }

    /// Arranges the unpacked files as `source` says, and runs its finishing commands.
    pub async fn finish(&self, source: &Source, progress: &Progress) -> Result<()> {
        progress.stage("finishing");
        let arranged = self.arrange(source).await;
        arranged.context(|| format!("cannot finish {}", self.root))?;

        // npm passes over an optional package that it cannot fetch, and still succeeds.
        for path in source.bin.values() {
            self.run(&["chmod", "a+x", "--", path], &[]).await?;
        }
        for command in &source.finish {
            self.run(command, &[]).await?;
        }
        // Whoever built it, every user's machines read it.
        self.run(&["chmod", "-R", "a+rX", "."], &[]).await?;
        Ok(())
    }

    /// Removes the paths that `source` does not want, and links its commands into `bin`.
    async fn arrange(&self, source: &Source) -> io::Result<()> {
        let root = Path::new(&self.root);
        let mut files = self.link().files().await?;
        for path in &source.remove {
            files.remove(&root.join(path)).await?;
        }
        for (command, program) in &source.bin {
            let link = Path::new("bin").join(&**command);
            // A program that is in `bin` under its own name would be replaced by a link to itself.
            if !is_same_path(Path::new(program), &link) {
                let target = Path::new("..").join(program);
                files.symlink(&root.join(link), &target).await?;
            }
        }
        files.flush().await
    }
}

/// Returns whether `path` is `plain` once its `.` steps are left out.
fn is_same_path(path: &Path, plain: &Path) -> bool {
    let steps = path.components().filter(|step| *step != Component::CurDir);
    steps.eq(plain.components())
}
