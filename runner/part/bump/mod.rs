//! Moves a part's pin. Every new file is worked out before the first is written.

mod archives;
mod packages;

use std::path::{Path, PathBuf};

use super::Store;
use crate::base::disk;
use crate::base::failure::{Failure, Result};
use crate::base::home::Home;
use crate::config::part::{Kind, LOCK, MANIFEST, Part, Source};
use crate::config::record::Id;

/// The versions between which a part's pin has moved.
pub struct Bumped {
    pub from: String,
    pub to: String,
    /// Where the files went, if any changed.
    pub folder: Option<PathBuf>,
}

/// A part as it stands, which may still lack its lock, and where its files belong.
pub struct Draft {
    part: Part,
    folder: PathBuf,
}

impl Draft {
    /// Opens a part from a folder of parts, or else from the person's own and the shipped ones.
    pub fn open(home: &Home, parts: Option<&Path>, name: &str) -> Result<Self> {
        let id = Id::try_from(name.to_owned())
            .map_err(|expected| Failure::new(format!("part {name}: {expected}")))?;
        let folder = match parts {
            Some(parts) => parts.join(name),
            None => Part::own_folder(home).join(name),
        };
        let part = if parts.is_some() || folder.join(MANIFEST).exists() {
            let mut files = Part::files_in(&folder)?;
            files.entry(LOCK).or_default();
            Part::parse(id, files, &folder)?
        } else {
            Part::named(home, name)?
        };
        Ok(Self { part, folder })
    }

    pub fn name(&self) -> &str {
        &self.part.name
    }

    /// Returns whether the part has a registry, which alone can say which version is the latest.
    pub fn knows_latest(&self) -> bool {
        self.npm_source().is_some()
    }

    fn npm_source(&self) -> Option<&Source> {
        let mut sources = self.part.sources.iter();
        sources.find(|source| source.kind == Kind::Npm)
    }

    /// Moves the pin to `wanted`, or else to the latest version, and writes the part's files.
    pub async fn bump(&self, home: &Home, wanted: Option<&str>) -> Result<Bumped> {
        let part = &self.part;
        let mut files = part.files.clone();
        let npm = self.npm_source();
        let main_source = npm.or(part.sources.first());
        let from = main_source.map_or("", |source| &source.version);

        let to = if let Some(npm) = npm {
            let store = Store::connect(home).await?;
            let bump = packages::bump(&store, part, &npm.package, wanted, &mut files);
            Box::pin(bump).await?
        } else if let Some(wanted) = wanted {
            wanted.to_owned()
        } else {
            let failure = Failure::new(format!("part {} has no registry to ask", part.name));
            return Err(failure.with_hint("name the version with --to"));
        };
        let manifest = archives::bump(home, part, from, &to, wanted.is_some()).await?;
        files.insert(MANIFEST, manifest);

        let mut bumped = Bumped {
            from: from.to_owned(),
            to,
            folder: None,
        };
        if files != part.files {
            // A shipped part becomes the person's own, whole. Its manifest is written last, so that
            // it counts only then.
            for (name, text) in &files {
                if !text.is_empty() {
                    disk::rewrite(&self.folder.join(name), text.as_bytes())?;
                }
            }
            bumped.folder = Some(self.folder.clone());
        }
        Ok(bumped)
    }
}
