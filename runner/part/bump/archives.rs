//! Moves the pins that are written in `part.toml`, keeping its comments.

use toml_edit::{DocumentMut, TableLike, Value};

use crate::base::arch::Arch;
use crate::base::failure::{Context, Failure, Result};
use crate::base::home::Home;
use crate::base::progress::Progress;
use crate::config::part::{Kind, MANIFEST, Part, Source};
use crate::part::download;

/// Returns the manifest with each source that was at `from` moved to `to`.
///
/// If the person has named the version (`is_named`), every archive moves to it.
pub async fn bump(
    home: &Home,
    part: &Part,
    from: &str,
    to: &str,
    is_named: bool,
) -> Result<String> {
    let mut manifest: DocumentMut = part.files[MANIFEST]
        .parse()
        .context(|| format!("cannot edit part {}", part.name))?;
    let mut has_changed = false;
    for (index, source) in part.sources.iter().enumerate() {
        if source.kind == Kind::Npm || source.version == to {
            continue;
        }
        let follows = source.version == from || (is_named && source.kind == Kind::Archive);
        if !follows {
            let name = &part.name;
            let version = &source.version;
            tracing::info!(
                "part {name}: `source[{index}]` has a pin of its own, and stays at {version}"
            );
            continue;
        }

        let moved = Source {
            version: to.to_owned(),
            ..source.clone()
        };
        let sha256 = checksum(home, part, moved).await?;
        let table = manifest["source"][index]
            .as_table_like_mut()
            .expect("it was parsed as one");
        set(table, "version", to);
        if let Some(sha256) = sha256 {
            set(table, "sha256", &sha256);
        }
        has_changed = true;
    }
    if has_changed {
        Ok(manifest.to_string())
    } else {
        Ok(part.files[MANIFEST].clone())
    }
}

/// Downloads the source and returns its SHA-256, or `None` where one checksum cannot stand for it.
async fn checksum(home: &Home, part: &Part, source: Source) -> Result<Option<String>> {
    if source.kind != Kind::Archive {
        return Ok(None);
    }
    let unfit =
        |problem: &str| Failure::new(format!("part {}: {} {problem}", part.name, source.url));
    if !source.url.contains("{version}") {
        return Err(unfit("does not change with the version").with_hint("write `{version}` in it"));
    }
    if source.arch.is_none() && source.url.contains("{arch}") {
        return match source.sha256 {
            None => Ok(None),
            Some(_) => Err(unfit("is two files with one checksum")
                .with_hint("give each architecture a source with its `arch`")),
        };
    }

    let arch = source.arch.unwrap_or(Arch::X64);
    let url = part.filled(source.clone(), arch).url;
    let progress = Progress::start(&format!("fetching {url}"));
    let (_, sha256) = download::download(&url, home, &progress)
        .await
        .map_err(|miss| miss.into_failure(&format!("part {} {}", part.name, source.version)))?;
    Ok(Some(sha256))
}

/// Sets a key to a string, and keeps the comments around its old value.
fn set(table: &mut dyn TableLike, key: &str, text: &str) {
    let mut value = Value::from(text);
    match table.get_mut(key).and_then(toml_edit::Item::as_value_mut) {
        Some(before) => {
            *value.decor_mut() = before.decor().clone();
            *before = value;
        }
        None => drop(table.insert(key, value.into())),
    }
}
