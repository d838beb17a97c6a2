//! Makes an npm part's `package.json` and lock anew, in a builder.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::base::document::Format;
use crate::base::failure::{Context, Failure, Result};
use crate::base::progress::Progress;
use crate::config::part::Part;
use crate::config::part::{LOCK, PACKAGE, is_exact};
use crate::part::builder::Builder;
use crate::part::npm::Npm;
use crate::part::{Miss, Store};

type Files = BTreeMap<&'static str, String>;

/// Changes `files`, and returns the version that `main` has in them.
pub async fn bump(
    store: &Store,
    part: &Part,
    main: &str,
    wanted: Option<&str>,
    files: &mut Files,
) -> Result<String> {
    let builder = Builder::start(store, None, &store.installer("node").await?).await?;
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
        if name == main || old == from && is_exact(&old) {
            *pin = to.clone().into();
        } else if wanted.is_none() && is_exact(&old) {
            *pin = latest(npm, part, name, &old).await?.into();
        }
    }
    Ok(to)
}

/// Never older than the pin, as a mirror's latest can be.
async fn latest(npm: &Npm<'_>, part: &Part, name: &str, pin: &str) -> Result<String, Miss> {
    let said = npm
        .run(part, &["view", "--", name, "dist-tags.latest"], || ())
        .await?;
    let latest = said.trim();
    if !is_exact(latest) {
        return Err(Failure::new(format!("the registry names no latest version of {name}")).into());
    }
    let numbers = |version: &str| -> Vec<u64> {
        let release = version.split(['-', '+']).next().unwrap_or_default();
        release
            .split('.')
            .map_while(|number| number.parse().ok())
            .collect()
    };
    Ok(if is_exact(pin) && numbers(pin) > numbers(latest) {
        pin
    } else {
        latest
    }
    .to_owned())
}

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

/// npm leaves an optional package out in silence, and agents ship their binaries as such.
fn absent_for_linux(lock: &Value) -> BTreeSet<&str> {
    let packages = || lock["packages"].as_object().into_iter().flatten();
    let mut absent = BTreeSet::new();
    for (_, package) in packages() {
        for (name, _) in package["optionalDependencies"]
            .as_object()
            .into_iter()
            .flatten()
        {
            let is_ours = ["linux-x64", "linux-arm64"]
                .iter()
                .any(|ours| name.contains(ours));
            let folder = format!("node_modules/{name}");
            let is_locked = |(path, locked): (&String, &Value)| {
                path.ends_with(&folder) && locked["version"].is_string()
            };
            if is_ours && !name.contains("musl") && !packages().any(is_locked) {
                absent.insert(name.as_str());
            }
        }
    }
    absent
}
