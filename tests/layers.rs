//! The layers of docs/architecture.md: no import points back, and no modules import each other.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// Each may use those before it.
const LAYERS: [&str; 8] = [
    "base", "config", "link", "sandbox", "gate", "session", "fronts", "cli",
];

type Module = Vec<String>;

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("runner")
}

/// Each path that starts with `crate::` or `super::` in the product's code, and the module that has
/// it.
fn imports() -> BTreeSet<(Module, Module)> {
    let (root, mut found) = (root(), BTreeSet::new());
    for file in walkdir::WalkDir::new(&root).into_iter().map(Result::unwrap) {
        let path = file.path().strip_prefix(&root).unwrap();
        // The guest is a crate of its own.
        let is_left_out = path.starts_with("sandbox/guest") || path.ends_with("tests.rs");
        if is_left_out || path.extension().is_none_or(|it| it != "rs") {
            continue;
        }
        let path = path.with_extension("");
        let names = path.iter().map(|name| name.to_str().unwrap().to_owned());
        let module: Module = names.filter(|name| name != "mod").collect();
        let text = std::fs::read_to_string(file.path()).unwrap();
        let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        for start in ["crate::", "super::"] {
            let starts = code
                .match_indices(start)
                .filter(|(at, _)| !code[..*at].ends_with(':'));
            for path in starts.flat_map(|(at, _)| expand(&mut &code[at..])) {
                found.insert((module.clone(), resolve(&module, path)));
            }
        }
    }
    found
}

/// Reads `a::{b, c::d}` from the start of `text`, as `a::b` and `a::c::d`.
fn expand(text: &mut &str) -> Vec<Module> {
    *text = text.trim_start();
    if let Some(rest) = text.strip_prefix('{') {
        let mut paths = Vec::new();
        *text = rest;
        loop {
            paths.extend(expand(text));
            let end = text.find([',', '}']).unwrap();
            let is_last = text[end..].starts_with('}');
            *text = &text[end + 1..];
            if is_last {
                return paths
                    .into_iter()
                    .filter(|path| !path[0].is_empty())
                    .collect();
            }
        }
    }
    let (name, rest) = text.split_at(
        text.find(|c: char| !c.is_alphanumeric() && c != '_')
            .unwrap(),
    );
    *text = rest.strip_prefix("::").unwrap_or(rest);
    let tails = if rest.starts_with("::") {
        expand(text)
    } else {
        vec![Vec::new()]
    };
    tails
        .into_iter()
        .map(|tail| [vec![name.to_owned()], tail].concat())
        .collect()
}

fn resolve(module: &Module, path: Module) -> Module {
    let mut resolved = module.clone();
    for name in path {
        match name.as_str() {
            "crate" => resolved.clear(),
            "super" => drop(resolved.pop()),
            _ => resolved.push(name),
        }
    }
    resolved
}

#[test]
fn no_layer_uses_a_later_one() {
    let (imports, rank) = (imports(), |it: &Module| {
        LAYERS.iter().position(|name| *name == it[0])
    });
    assert!(
        imports.len() > 1000,
        "only {} imports were found",
        imports.len()
    );
    for (from, to) in imports.iter().filter(|(from, _)| from[0] != "lib") {
        assert!(
            rank(to).unwrap() <= rank(from).unwrap(),
            "{from:?} uses {to:?}"
        );
    }
}

#[test]
fn the_modules_of_a_layer_form_no_cycle() {
    let mut uses: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    // A name that is not a module's is one that the layer's own `mod.rs` has.
    let name_of = |path: &Module| {
        let found = root().join(path[..path.len().min(2)].join("/"));
        let is_module = path.len() > 1 && (found.is_dir() || found.with_extension("rs").exists());
        path[..=usize::from(is_module)].join("::")
    };
    for (from, to) in imports()
        .iter()
        .map(|(from, to)| (name_of(from), name_of(to)))
    {
        if from != to {
            uses.entry(from).or_default().insert(to);
        }
    }
    // What is left when no module without imports can be taken away is on a cycle or uses one.
    while let Some(free) = uses
        .iter()
        .find(|(_, used)| !used.iter().any(|it| uses.contains_key(it)))
    {
        uses.remove(&free.0.clone());
    }
    assert!(uses.is_empty(), "{uses:#?}");
}
