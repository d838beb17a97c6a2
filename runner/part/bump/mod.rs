//! Moves a part's pin. Every new file is worked out before the first is written.

mod archives;
mod packages;

use std::path::{Path, PathBuf};

use super::Store;
use crate::base::disk;
use crate::base::failure::{Failure, Result};
use crate::base::home::Home;
use crate::config::part::Part;
use crate::config::part::{Kind, LOCK, MANIFEST};
use crate::config::record::Id;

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
        let folder = parts
            .map_or_else(|| Part::own_folder(home), Path::to_owned)
            .join(name);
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

    /// Only a registry can say which version is the latest.
    pub fn knows_latest(&self) -> bool {
        self.part
            .sources
            .iter()
            .any(|source| source.kind == Kind::Npm)
    }

    pub async fn bump(&self, home: &Home, wanted: Option<&str>) -> Result<Bumped> {
        let part = &self.part;
        let mut files = self.part.files.clone();
        let npm = part.sources.iter().find(|source| source.kind == Kind::Npm);
        let from = npm
            .or(part.sources.first())
            .map_or("", |source| &source.version);
        let to = match (npm, wanted) {
            (Some(npm), _) => {
                let store = Store::connect(home).await?;
                Box::pin(packages::bump(
                    &store,
                    part,
                    &npm.package,
                    wanted,
                    &mut files,
                ))
                .await?
            }
            (None, Some(wanted)) => wanted.to_owned(),
            (None, None) => {
                return Err(
                    Failure::new(format!("part {} has no registry to ask", part.name))
                        .with_hint("name the version with --to"),
                );
            }
        };
        let manifest = archives::bump(home, part, from, &to, wanted.is_some()).await?;
        files.insert(MANIFEST, manifest);

        let has_changed = files != part.files;
        // A shipped part becomes the person's own, whole. With its manifest last, it counts only
        // then.
        for (file, text) in files
            .iter()
            .filter(|(_, text)| has_changed && !text.is_empty())
        {
            disk::rewrite(&self.folder.join(file), text.as_bytes())?;
        }
        Ok(Bumped {
            from: from.to_owned(),
            to,
            folder: has_changed.then(|| self.folder.clone()),
        })
    }
}
