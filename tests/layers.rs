//! The layers of the architecture page: no import points back, and no modules import each other.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::Path;

/// Each may use those before it.
const LAYERS: [&str; 18] = [
    "guest",
    "base",
    "config",
    "link",
    "workspace",
    "forge",
    "folders",
    "network",
    "engine",
    "part",
    "toolchain",
    "volumes",
    "machine",
    "upkeep",
    "gate",
    "session",
    "fronts",
    "cli",
];
/// The guest is a crate of its own, so `crate::` starts here in its files.
const GUEST: [&str; 1] = ["guest"];
/// Files with these names are the module of their folder.
const FOLDER_FILES: [&str; 3] = ["mod", "lib", "main"];

/// The names that lead to a module or an item, such as `["gate", "policy"]`.
type Names = Vec<String>;
/// The siblings that each module uses.
type Graph = BTreeMap<Names, BTreeSet<Names>>;

/// A path as the code writes it.
struct Written {
    path: Names,
    /// The name after `as`.
    alias: Option<String>,
}

/// The code of each module, without its tests.
struct Sources(BTreeMap<Names, String>);

impl Sources {
    fn of_runner() -> Self {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("runner");
        let mut modules = BTreeMap::new();
        for entry in walkdir::WalkDir::new(&root) {
            let file = entry.unwrap().into_path();
            let is_rust = file.extension().is_some_and(|extension| extension == "rs");
            if is_rust && !file.ends_with("tests.rs") {
                let text = std::fs::read_to_string(&file).unwrap();
                let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
                let module = module_of(file.strip_prefix(&root).unwrap());
                modules.insert(module, code.to_owned());
            }
        }
        Self(modules)
    }

    /// Lists each path that starts with `crate::` or `super::`, after the module that has it.
    fn imports(&self) -> BTreeSet<(Names, Names)> {
        let mut imports = BTreeSet::new();
        for (module, code) in &self.0 {
            let starts = code
                .match_indices("crate::")
                .chain(code.match_indices("super::"));
            for (start, _) in starts {
                let is_inside_a_path = code[..start].ends_with(':');
                if is_inside_a_path {
                    continue;
                }
                for written in read_paths(&mut &code[start..]) {
                    imports.insert((module.clone(), resolve(module, written.path)));
                }
            }
        }
        imports
    }

    /// Maps each name that a module takes from a child of its own to its path in that child.
    fn reexports(&self) -> BTreeMap<Names, Names> {
        let mut reexports = BTreeMap::new();
        for (module, code) in &self.0 {
            for (start, keyword) in code.match_indices("use ") {
                let before = code[..start].rsplit('\n').next().unwrap();
                if !["", "pub ", "pub(crate) ", "pub(super) "].contains(&before) {
                    continue;
                }
                for Written { path, alias } in read_paths(&mut &code[start + keyword.len()..]) {
                    let origin = resolve(module, path);
                    let name = alias.or_else(|| origin.last().cloned());
                    let offered: Names = module.iter().cloned().chain(name).collect();
                    let is_from_child = origin.starts_with(module)
                        && self.step_toward(&origin, module.len()).is_some();
                    if is_from_child && !self.0.contains_key(&offered) {
                        reexports.insert(offered, origin);
                    }
                }
            }
        }
        reexports
    }

    /// Returns the module that the first `depth` names of `path` and one more lead to, if any.
    fn step_toward(&self, path: &Names, depth: usize) -> Option<Names> {
        let module = path.get(..=depth)?;
        self.0.contains_key(module).then(|| module.to_vec())
    }

    /// Counts each import in the folder where the ways to its two ends part.
    ///
    /// A name that the folder's `mod.rs` defines belongs to no sibling. One that it only passes on
    /// belongs to the sibling that defines it.
    fn uses_among_siblings(&self) -> Graph {
        let reexports = self.reexports();
        let mut graph = Graph::new();
        for (user, used) in self.imports() {
            let used = origin_of(used, &reexports);
            let pairs = user.iter().zip(&used);
            let depth = pairs.take_while(|(ours, theirs)| ours == theirs).count();
            if let Some(user) = self.step_toward(&user, depth)
                && let Some(used) = self.step_toward(&used, depth)
            {
                graph.entry(user).or_default().insert(used);
            }
        }
        graph
    }

    /// Writes out the shortest cycle through each module that is on one.
    fn cycles(&self) -> Vec<String> {
        let graph = self.uses_among_siblings();
        let mut named = BTreeSet::new();
        let mut cycles = Vec::new();
        for module in graph.keys() {
            if !named.contains(module)
                && let Some(cycle) = shortest_cycle(&graph, module)
            {
                let steps: Vec<_> = cycle.iter().map(|step| step.join("::")).collect();
                cycles.push(steps.join(" -> "));
                named.extend(cycle);
            }
        }
        cycles
    }
}

/// Returns the module of a file, whose path starts below `runner/`.
fn module_of(file: &Path) -> Names {
    let stem = file.with_extension("");
    let mut module: Names = stem
        .iter()
        .map(|name| name.to_str().unwrap().to_owned())
        .collect();
    module.pop_if(|name| FOLDER_FILES.contains(&name.as_str()));
    module
}

/// Takes `a::{b, c::d}` from the start of `text`, and returns `a::b` and `a::c::d`.
fn read_paths(text: &mut &str) -> Vec<Written> {
    if skip(text, "{") {
        let mut paths = Vec::new();
        while !skip(text, "}") {
            paths.extend(read_paths(text));
            skip(text, ",");
        }
        return paths;
    }
    let name = read_name(text);
    if !skip(text, "::") {
        let alias = skip(text, "as ").then(|| read_name(text));
        return vec![Written {
            path: vec![name],
            alias,
        }];
    }
    // What follows may also be the generic arguments of a call.
    if text.starts_with('<') {
        return vec![Written {
            path: vec![name],
            alias: None,
        }];
    }
    let mut paths = read_paths(text);
    for written in &mut paths {
        written.path.insert(0, name.clone());
    }
    paths
}

/// Takes a name, or the `*` of a glob, from the start of `text`.
fn read_name(text: &mut &str) -> String {
    let is_in_name = |letter: char| letter.is_alphanumeric() || "_*".contains(letter);
    let start = text.trim_start();
    *text = start.trim_start_matches(is_in_name);
    let name = start.strip_suffix(*text).unwrap();
    assert!(!name.is_empty(), "expected a name at: {start:.60}");
    name.to_owned()
}

/// Takes `token` from the start of `text`, and says whether it was there.
fn skip(text: &mut &str, token: &str) -> bool {
    let Some(rest) = text.trim_start().strip_prefix(token) else {
        return false;
    };
    *text = rest;
    true
}

/// Returns the whole path of what `module` calls `path`.
fn resolve(module: &Names, path: Names) -> Names {
    let is_in_guest = module.iter().take(GUEST.len()).eq(GUEST);
    let mut resolved = module.clone();
    for name in path {
        match name.as_str() {
            "crate" if is_in_guest => resolved.truncate(GUEST.len()),
            "crate" => resolved.clear(),
            "super" => drop(resolved.pop()),
            "self" => {}
            _ => resolved.push(name),
        }
    }
    resolved
}

/// Follows re-exports to the place where the item at `path` is defined.
fn origin_of(path: Names, reexports: &BTreeMap<Names, Names>) -> Names {
    for length in 1..=path.len() {
        let (start, rest) = path.split_at(length);
        if let Some(origin) = reexports.get(start) {
            return origin_of([origin, rest].concat(), reexports);
        }
    }
    path
}

/// Returns the shortest way from `start` back to itself, with `start` at both ends.
fn shortest_cycle<'a>(graph: &'a Graph, start: &'a Names) -> Option<Vec<&'a Names>> {
    let mut ways = VecDeque::from([vec![start]]);
    let mut reached = BTreeSet::new();
    while let Some(way) = ways.pop_front() {
        let end = *way.last().unwrap();
        for next in graph.get(end).into_iter().flatten() {
            let mut longer = way.clone();
            longer.push(next);
            if next == start {
                return Some(longer);
            }
            if reached.insert(next) {
                ways.push_back(longer);
            }
        }
    }
    None
}

fn rank(path: &Names) -> usize {
    let rank = LAYERS.iter().position(|layer| *layer == path[0]);
    rank.unwrap_or_else(|| panic!("{} is in no layer", path.join("::")))
}

#[test]
fn no_layer_uses_a_later_one() {
    let imports = Sources::of_runner().imports();
    let count = imports.len();
    assert!(count > 1000, "only {count} imports were found");
    for (user, used) in &imports {
        // The crate's root is above every layer.
        let is_allowed = user.is_empty() || rank(used) <= rank(user);
        assert!(is_allowed, "{} uses {}", user.join("::"), used.join("::"));
    }
}

#[test]
fn the_modules_of_a_folder_form_no_cycle() {
    let cycles = Sources::of_runner().cycles();
    assert!(
        cycles.is_empty(),
        "these modules use each other:\n{}",
        cycles.join("\n")
    );
}

#[test]
fn a_cycle_is_found_at_any_depth_and_behind_a_reexport() {
    let files = [
        ("a/mod.rs", ""),
        (
            "a/b/mod.rs",
            "pub use one::{First as Renamed};\nstruct Own;",
        ),
        ("a/b/one.rs", "use super::{Own, two::Second};"),
        ("a/b/two/mod.rs", ""),
        ("a/b/two/inner.rs", "use crate::a::b::Renamed;"),
        ("a/b/three.rs", "use super::{Own, Renamed};"),
    ];
    let modules = files.map(|(file, code)| (module_of(Path::new(file)), code.to_owned()));
    let cycles = Sources(modules.into()).cycles();
    assert_eq!(cycles, ["a::b::one -> a::b::two -> a::b::one"]);
}
