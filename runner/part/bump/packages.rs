//! Makes an npm part's `package.json` and lock anew, in a builder.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::base::document::Format;
use crate::base::failure::{Context, Failure, Result};
use crate::base::progress::Progress;
use crate::config::part::{LOCK, PACKAGE, Part, is_exact};
use crate::part::builder::Builder;
use crate::part::npm::Npm;
use crate::part::{Miss, Store};

type Files = BTreeMap<&'static str, String>;

/// Moves the pins in `files`, and returns the version that the package `main` then has.
pub async fn bump(
    store: &Store,
    part: &Part,
    main: &str,
    wanted: Option<&str>,
    files: &mut Files,
) -> Result<String> {
    let node = store.installer("node").await?;
    let builder = Builder::start(store, None, &node).await?;
    let _progress = Progress::start(&format!("bumping part {}", part.name));
    let bumped = async {
        let npm = Npm::set_up(&builder, &store.home).await?;
        let mut package = Format::Json.parse(&files[PACKAGE]).context(|| PACKAGE)?;
        let before = package.clone();
        let version = move_pins(&npm, part, &mut package, main, wanted).await?;
        if package != before || files.get(LOCK).is_none_or(String::is_empty) {
            let package = format!("{package:#}\n");
            files.insert(LOCK, lock(&npm, part, &package).await?);
            files.insert(PACKAGE, package);
        }
        Result::<_, Miss>::Ok(version)
    }
    .await;
    builder.stop().await;
    bumped.map_err(|miss| miss.into_failure(&format!("the packages of part {}", part.name)))
}

/// Moves the exact pins of a `package.json`, and returns the new version of `main`.
///
/// A package that is pinned to the same version as `main` is taken to be released with it.
async fn move_pins(
    npm: &Npm<'_>,
    part: &Part,
    package: &mut Value,
    main: &str,
    wanted: Option<&str>,
) -> Result<String, Miss> {
    let mut pins = Vec::new();
    for (list, entries) in package.as_object_mut().into_iter().flatten() {
        if ["dependencies", "optionalDependencies"].contains(&list.as_str()) {
            pins.extend(entries.as_object_mut().into_iter().flatten());
        }
    }
    let pinned = pins
        .iter()
        .find(|(name, _)| *name == main)
        .and_then(|(_, pin)| pin.as_str());
    let from = pinned.unwrap_or_default().to_owned();
    let to = match wanted {
        Some(wanted) => wanted.to_owned(),
        None => latest(npm, part, main, &from).await?,
    };
    for (name, pin) in pins {
        let old = pin.as_str().unwrap_or_default().to_owned();
        if name == main || (old == from && is_exact(&old)) {
            *pin = to.clone().into();
        } else if wanted.is_none() && is_exact(&old) {
            *pin = latest(npm, part, name, &old).await?.into();
        }
    }
    Ok(to)
}

/// Returns a package's latest version, or `pin` if that is newer, as it can be with a mirror.
async fn latest(npm: &Npm<'_>, part: &Part, name: &str, pin: &str) -> Result<String, Miss> {
    let args = ["view", "--", name, "dist-tags.latest"];
    let printed = npm.run(part, &args, || ()).await?;
    let latest = printed.trim();
    if !is_exact(latest) {
        return Err(Failure::new(format!("the registry names no latest version of {name}")).into());
    }
    if is_exact(pin) && release_numbers(pin) > release_numbers(latest) {
        return Ok(pin.to_owned());
    }
    Ok(latest.to_owned())
}

/// Returns the numbers of a version, without its pre-release and build parts.
fn release_numbers(version: &str) -> Vec<u64> {
    let release = version.split(['-', '+']).next().unwrap_or_default();
    let numbers = release.split('.').map_while(|number| number.parse().ok());
    numbers.collect()
}

/// Returns the text of the lock for a `package.json`, and warns of each binary that it lacks.
async fn lock(npm: &Npm<'_>, part: &Part, package: &str) -> Result<String, Miss> {
    let parsed = npm.lock(part, package).await?;
    for name in absent_for_linux(&parsed) {
        tracing::warn!(
            "the registry has no {name}, so the lock of part {} lacks it",
            part.name
        );
    }
    Ok(format!("{parsed:#}\n"))
}

/// Returns the optional packages for Linux with glibc that the lock names and does not have.
///
/// npm leaves an optional package out in silence, and agents ship their binaries as such.
fn absent_for_linux(lock: &Value) -> BTreeSet<&str> {
    let mut absent = BTreeSet::new();
    for (_, package) in members(&lock["packages"]) {
        for (name, _) in members(&package["optionalDependencies"]) {
            let is_for_linux = name.contains("linux-x64") || name.contains("linux-arm64");
            if is_for_linux && !name.contains("musl") && !is_locked(lock, name) {
                absent.insert(name.as_str());
            }
        }
    }
    absent
}

fn is_locked(lock: &Value, name: &str) -> bool {
    let folder = format!("node_modules/{name}");
    members(&lock["packages"])
        .any(|(path, package)| path.ends_with(&folder) && package["version"].is_string())
}

/// Returns the members of a JSON object. Any other value has none.
fn members(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}
