//! Carries the base image, the guest, built parts and installed tools to a host with no network, in
//! one tar archive.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::Path;

use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;

use crate::base::arch::Arch;
use crate::base::document::{self, Format, Version1};
use crate::base::failure::{Context, Failure, Result};
use crate::base::progress::Progress;
use crate::base::{digest, disk, task};
use crate::config::part::Part;
use crate::config::toolchain::Wanted;
use crate::part::{self, Built, Store, base};
use crate::toolchain;

const INDEX: &str = "acp-runner-parts.json";
const BASE: &str = "base";
const GUEST: &str = "guest";

/// The archive's first member. Each of the others, but for the guest, is a tar archive itself.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Index {
    version: Version1,
    arch: Arch,
    base: Member,
    /// For a runner that has none embedded, and would have to pull a compiler.
    guest: Option<Member>,
    parts: BTreeMap<String, Member>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    tools: Vec<(Wanted, Member)>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Member {
    /// A part's digest, a set's key, the guest's digest, or the image's tag.
    pin: String,
    version: String,
    sha256: String,
}

fn member_name(part: &str) -> String {
    format!("parts/{part}")
}

pub async fn export(store: &Store, parts: &[(Part, Built)], output: &Path) -> Result<()> {
    let progress = Progress::start(&format!("writing {}", output.display()));
    let writing = || format!("cannot write {}", output.display());
    let scratch = || {
        disk::scratch_file(&store.home.cache)
            .map(tokio::fs::File::from_std)
            .context(writing)
    };
    let mut members = Vec::new();
    let mut keep = async |name: String, mut file: tokio::fs::File, pin: String, version: &str| {
        file.flush().await.context(writing)?;
        let mut file = file.into_std().await;
        let sha256 = checksum(&mut file).context(writing)?;
        members.push((name, file));
        Result::<_>::Ok(Member {
            pin,
            version: version.to_owned(),
            sha256,
        })
    };

    let image = base::require(store).await?;
    let mut file = scratch()?;
    tokio::io::copy(&mut store.engine.save_image(&image), &mut file)
        .await
        .context(writing)?;
    let base = keep(BASE.into(), file, image.clone(), "").await?;
    let mut file = scratch()?;
    file.write_all(&store.engine.guest().await?)
        .await
        .context(writing)?;
    let guest = Some(keep(GUEST.into(), file, store.engine.guest_digest(), "").await?);
    let mut index = Index {
        version: Version1,
        arch: store.engine.arch,
        base,
        guest,
        parts: BTreeMap::new(),
        tools: Vec::new(),
    };
    for (part, built) in parts {
        progress.stage(&part.name);
        let mut file = scratch()?;
        store
            .engine
            .export(&image, &built.mount(), &built.root, &mut file)
            .await?;
        let member = keep(
            member_name(&part.name),
            file,
            part.digest(index.arch),
            &built.version,
        )
        .await?;
        index.parts.insert(part.name.to_string(), member);
    }
    for (key, set) in toolchain::store::list(store).await? {
        let Some(set) = set.filter(|it| toolchain::key(&it.wanted) == key) else {
            continue;
        };
        progress.stage(&set.wanted.title());
        let mut file = scratch()?;
        let mount = toolchain::mount(&store.engine.owner, true);
        store
            .engine
            .export(&image, &mount, &toolchain::prefix(&key), &mut file)
            .await?;
        index.tools.push((
            set.wanted,
            keep(format!("tools/{key}"), file, key, &set.release).await?,
        ));
    }

    let mut write = || -> io::Result<()> {
        let path = std::path::absolute(output)?;
        let mut archive = tar::Builder::new(tempfile::NamedTempFile::new_in(
            path.parent().unwrap_or(&path),
        )?);
        let index = serde_json::to_vec_pretty(&index)?;
        let mut header = tar::Header::new_gnu();
        header.set_size(index.len() as u64);
        header.set_mode(0o644);
        archive.append_data(&mut header, INDEX, &index[..])?;
        members
            .iter_mut()
            .try_for_each(|(name, file)| archive.append_file(name, file))?;
        Ok(archive.into_inner()?.persist(path).map(drop)?)
    };
    write().context(writing)
}

/// Loads a bundle, or the archive that a part pins. Returns the names of what it held.
pub async fn import(store: &Store, path: &Path) -> Result<Vec<String>> {
    let reading = || format!("cannot read {}", path.display());
    let mut file = File::open(path).context(reading)?;
    let Some(index) = read_index(&mut file, path)? else {
        return import_pinned(store, file, path)
            .await
            .map(|name| vec![name]);
    };
    if index.arch != store.engine.arch {
        return Err(Failure::new(format!(
            "{} is for {}, and the engine runs {}",
            path.display(),
            index.arch.name(),
            store.engine.arch.name()
        )));
    }
    let parts = index
        .parts
        .keys()
        .map(|name| Part::named(&store.home, name))
        .collect::<Result<Vec<_>>>()?;
    let is_current = index.base.pin == base::tag()
        && parts
            .iter()
            .all(|part| part.digest(index.arch) == index.parts[&*part.name].pin)
        && index
            .tools
            .iter()
            .all(|(wanted, member)| toolchain::key(wanted) == member.pin);
    if !is_current {
        return Err(Failure::new(format!(
            "{} was built from other pins than this acp-runner's",
            path.display()
        ))
        .with_hint(
            "build it with the same version of acp-runner, and the same parts of your own",
        ));
    }

    let progress = Progress::start(&format!("importing {}", path.display()));
    if store.engine.image_id(&index.base.pin).await?.is_none() {
        store
            .engine
            .load_image(tokio::fs::File::from_std(
                extract(store, path, BASE.into(), &index.base).await?,
            ))
            .await?;
    }
    if let Some(member) = index
        .guest
        .iter()
        .find(|it| it.pin == store.engine.guest_digest())
    {
        let mut file = extract(store, path, GUEST.into(), member).await?;
        let mut guest = Vec::new();
        file.read_to_end(&mut guest).context(reading)?;
        disk::write(&store.engine.kept_guest(), &guest)?;
    }
    drop(progress);
    for part in &parts {
        let member = &index.parts[&*part.name];
        let install = async {
            let progress = Progress::start(&format!("importing part {}", part.name));
            let tree = extract(store, path, member_name(&part.name), member).await?;
            store
                .in_builder(part, &member.version, &[], move |builder| {
                    Box::pin(
                        async move { builder.unpack_tree(&builder.root, tree, &progress).await },
                    )
                })
                .await
        };
        store.add(part, Box::pin(install)).await?;
    }
    for (wanted, member) in &index.tools {
        let progress = Progress::start(&format!("importing {}", wanted.title()));
        let tree = extract(store, path, format!("tools/{}", member.pin), member).await?;
        Box::pin(toolchain::store::import(
            store,
            &member.pin,
            tree,
            &progress,
        ))
        .await?;
    }
    Ok(index
        .parts
        .into_keys()
        .chain(index.tools.iter().map(|(it, _)| it.title()))
        .collect())
}

fn read_index(file: &mut File, path: &Path) -> Result<Option<Index>> {
    let mut archive = tar::Archive::new(file);
    let first = archive
        .entries()
        .ok()
        .and_then(|mut entries| entries.next()?.ok());
    let Some(entry) = first.filter(|entry| *entry.path_bytes() == *INDEX.as_bytes()) else {
        return Ok(None);
    };
    Ok(document::text_from(entry)
        .and_then(|text| document::parse(Format::Json, &text))
        .map_err(|problem| problem.in_file(path))?)
}

async fn extract(store: &Store, bundle: &Path, name: String, member: &Member) -> Result<File> {
    let path = bundle.to_owned();
    let cache = store.home.cache.clone();
    let wanted = name.clone();
    let extracted = task::blocking(move || -> io::Result<_> {
        let mut file = disk::scratch_file(&cache)?;
        for entry in tar::Archive::new(File::open(path)?).entries_with_seek()? {
            let mut entry = entry?;
            if *entry.path_bytes() == *wanted.as_bytes() {
                io::copy(&mut entry, &mut file)?;
                break;
            }
        }
        Ok((checksum(&mut file)?, file))
    });
    let (found, file) = extracted
        .await
        .context(|| format!("cannot read {}", bundle.display()))?;
    if found != member.sha256 {
        let url = format!("{name} in {}", bundle.display());
        return Err(part::Error::Checksum {
            url,
            expected: member.sha256.clone(),
            found,
        }
        .into());
    }
    Ok(file)
}

async fn import_pinned(store: &Store, mut file: File, path: &Path) -> Result<String> {
    let found = checksum(&mut file).context(|| format!("cannot read {}", path.display()))?;
    let mut parts = Part::names(&store.home)
        .into_iter()
        .filter_map(|name| Part::named(&store.home, &name).ok());
    let pinned = parts.find_map(|part| {
        let source = part.sources_for(store.engine.arch).find(|source| {
            source
                .sha256
                .as_ref()
                .is_some_and(|sum| sum.eq_ignore_ascii_case(&found))
        })?;
        Some((part, source))
    });
    let Some((part, source)) = pinned else {
        return Err(Failure::new(format!(
            "{} is not a bundle of parts, and its checksum (sha256 {found}) is no part's",
            path.display()
        ))
        .with_hint("`acp-runner parts build PART --output FILE` makes a bundle"));
    };
    let install = async {
        let mut needs = Vec::new();
        for need in &part.needs {
            needs.extend(store.require(need).await?.into_iter().take(1));
        }
        let progress = Progress::start(&format!("importing part {}", part.name));
        store
            .install(&part, source, Some(file), &needs, progress)
            .await
            .map_err(|miss| miss.into_failure(&part.name))
    };
    store
        .add(&part, Box::pin(install))
        .await
        .map(|_| part.name.to_string())
}

/// Leaves the file rewound.
fn checksum(file: &mut File) -> io::Result<String> {
    file.rewind()?;
    let sum = digest::sha256_of(&*file)?;
    file.rewind().map(|()| sum)
}
