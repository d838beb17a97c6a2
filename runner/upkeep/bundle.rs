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
use crate::engine::archive::READABLE;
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

/// What the index says of one member of the archive.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Member {
    /// A part's digest, a set's key, the guest's digest, or the image's tag.
    pin: String,
    version: String,
    sha256: String,
}

fn part_member(part: &str) -> String {
    format!("parts/{part}")
}

fn tool_member(key: &str) -> String {
    format!("tools/{key}")
}

/// The members of a bundle that is being written, each in a scratch file.
struct Staging<'a> {
    store: &'a Store,
    output: &'a Path,
    files: Vec<(String, File)>,
}

impl Staging<'_> {
    fn cannot_write(&self) -> String {
        format!("cannot write {}", self.output.display())
    }

    fn scratch_file(&self) -> Result<tokio::fs::File> {
        let file = disk::scratch_file(&self.store.home.cache).context(|| self.cannot_write())?;
        Ok(tokio::fs::File::from_std(file))
    }

    /// Adds a filled scratch file under `name`, and returns its entry for the index.
    async fn add(
        &mut self,
        name: String,
        mut file: tokio::fs::File,
        pin: String,
        version: &str,
    ) -> Result<Member> {
        file.flush().await.context(|| self.cannot_write())?;
        let mut file = file.into_std().await;
        let sha256 = checksum(&mut file).context(|| self.cannot_write())?;
        self.files.push((name, file));
        Ok(Member {
            pin,
            version: version.to_owned(),
            sha256,
        })
    }

    async fn add_base(&mut self, image: &str) -> Result<Member> {
        let mut file = self.scratch_file()?;
        let copied = tokio::io::copy(&mut self.store.engine.save_image(image), &mut file).await;
        copied.context(|| self.cannot_write())?;
        self.add(BASE.into(), file, image.to_owned(), "").await
    }

    async fn add_guest(&mut self) -> Result<Member> {
        let engine = &self.store.engine;
        let mut file = self.scratch_file()?;
        let guest = engine.guest().await?;
        file.write_all(&guest)
            .await
            .context(|| self.cannot_write())?;
        self.add(GUEST.into(), file, engine.guest_digest(), "")
            .await
    }

    /// Writes the index and the members to the output, which appears only once it is whole.
    fn write(&mut self, index: &Index) -> io::Result<()> {
        let path = std::path::absolute(self.output)?;
        let partial = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
        let mut archive = tar::Builder::new(partial);

        let index = serde_json::to_vec_pretty(index)?;
        let mut header = tar::Header::new_gnu();
        header.set_size(index.len() as u64);
        header.set_mode(READABLE);
        archive.append_data(&mut header, INDEX, &index[..])?;
        for (name, file) in &mut self.files {
            archive.append_file(name, file)?;
        }
        archive.into_inner()?.persist(path)?;
        Ok(())
    }
}

/// Writes a bundle of the base image, the guest, these parts and every installed tool.
pub async fn export(store: &Store, parts: &[(Part, Built)], output: &Path) -> Result<()> {
    let progress = Progress::start(&format!("writing {}", output.display()));
    let engine = &store.engine;
    let mut staging = Staging {
        store,
        output,
        files: Vec::new(),
    };
    let image = base::require(store).await?;
    let mut index = Index {
        version: Version1,
        arch: engine.arch,
        base: staging.add_base(&image).await?,
        guest: Some(staging.add_guest().await?),
        parts: BTreeMap::new(),
        tools: Vec::new(),
    };

    for (part, built) in parts {
        progress.stage(&part.name);
        let mut file = staging.scratch_file()?;
        engine
            .export(&image, &built.mount(), &built.root, &mut file)
            .await?;
        let name = part_member(&part.name);
        let pin = part.digest(index.arch);
        let member = staging.add(name, file, pin, &built.version).await?;
        index.parts.insert(part.name.to_string(), member);
    }

    for (key, set) in toolchain::store::list(store).await? {
        let Some(set) = set.filter(|set| toolchain::key(&set.wanted) == key) else {
            continue;
        };
        progress.stage(&set.wanted.title());
        let mut file = staging.scratch_file()?;
        let mount = toolchain::mount(&engine.owner, true);
        engine
            .export(&image, &mount, &toolchain::prefix(&key), &mut file)
            .await?;
        let member = staging
            .add(tool_member(&key), file, key, &set.release)
            .await?;
        index.tools.push((set.wanted, member));
    }

    staging.write(&index).context(|| staging.cannot_write())
}

/// Loads a bundle, or the archive that a part pins. Returns the names of what it held.
pub async fn import(store: &Store, path: &Path) -> Result<Vec<String>> {
    let mut file = File::open(path).context(|| cannot_read(path))?;
    let Some(index) = read_index(&mut file, path)? else {
        let name = import_pinned(store, file, path).await?;
        return Ok(vec![name]);
    };
    let parts = check_index(store, &index, path)?;

    import_base_and_guest(store, &index, path).await?;
    for part in &parts {
        import_part(store, part, &index.parts[&*part.name], path).await?;
    }
    for (wanted, member) in &index.tools {
        let progress = Progress::start(&format!("importing {}", wanted.title()));
        let tree = extract(store, path, tool_member(&member.pin), member).await?;
        let imported = toolchain::store::import(store, &member.pin, tree, &progress);
        Box::pin(imported).await?;
    }

    let tools = index.tools.iter().map(|(wanted, _)| wanted.title());
    Ok(index.parts.into_keys().chain(tools).collect())
}

/// Returns the bundle's parts. Fails unless it has this engine's architecture and our pins.
fn check_index(store: &Store, index: &Index, path: &Path) -> Result<Vec<Part>> {
    if index.arch != store.engine.arch {
        return Err(Failure::new(format!(
            "{} is for {}, and the engine runs {}",
            path.display(),
            index.arch.name(),
            store.engine.arch.name()
        )));
    }
    let mut parts = Vec::new();
    for name in index.parts.keys() {
        parts.push(Part::named(&store.home, name)?);
    }
    let is_current_part = |part: &Part| part.digest(index.arch) == index.parts[&*part.name].pin;
    let is_current_tool =
        |(wanted, member): &(Wanted, Member)| toolchain::key(wanted) == member.pin;
    let is_current = index.base.pin == base::tag()
        && parts.iter().all(is_current_part)
        && index.tools.iter().all(is_current_tool);
    if !is_current {
        let message = format!(
            "{} was built from other pins than this acp-runner's",
            path.display()
        );
        return Err(Failure::new(message).with_hint(
            "build it with the same version of acp-runner, and the same parts of your own",
        ));
    }
    Ok(parts)
}

async fn import_base_and_guest(store: &Store, index: &Index, path: &Path) -> Result<()> {
    let _progress = Progress::start(&format!("importing {}", path.display()));
    let engine = &store.engine;
    if engine.image_id(&index.base.pin).await?.is_none() {
        let image = extract(store, path, BASE.into(), &index.base).await?;
        engine.load_image(tokio::fs::File::from_std(image)).await?;
    }
    if let Some(member) = &index.guest
        && member.pin == engine.guest_digest()
    {
        let mut file = extract(store, path, GUEST.into(), member).await?;
        let mut guest = Vec::new();
        file.read_to_end(&mut guest).context(|| cannot_read(path))?;
        disk::write(&engine.kept_guest(), &guest)?;
    }
    Ok(())
}

async fn import_part(store: &Store, part: &Part, member: &Member, path: &Path) -> Result<()> {
    let install = async {
        let progress = Progress::start(&format!("importing part {}", part.name));
        let tree = extract(store, path, part_member(&part.name), member).await?;
        store
            .in_builder(part, &member.version, &[], move |builder| {
                Box::pin(async move { builder.unpack_tree(&builder.root, tree, &progress).await })
            })
            .await
    };
    store.add(part, Box::pin(install)).await?;
    Ok(())
}

fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", path.display())
}

/// Returns the index, or `None` if the file is not a bundle.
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

/// Copies a member of the bundle into a scratch file, and checks its checksum.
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
    let (found, file) = extracted.await.context(|| cannot_read(bundle))?;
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

/// Builds the part that pins this archive's checksum from it. Returns the part's name.
async fn import_pinned(store: &Store, mut file: File, path: &Path) -> Result<String> {
    let found = checksum(&mut file).context(|| cannot_read(path))?;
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
    store.add(&part, Box::pin(install)).await?;
    Ok(part.name.to_string())
}

/// Returns a file's SHA-256, and leaves the file rewound.
fn checksum(file: &mut File) -> io::Result<String> {
    file.rewind()?;
    let sum = digest::sha256_of(&*file)?;
    file.rewind()?;
    Ok(sum)
}
