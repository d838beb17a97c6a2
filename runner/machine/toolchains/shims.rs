//! What a machine is told of its tools: the menu, the shims and the variables. Pure functions.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use crate::base::machine_paths::{HOME, PARTS};
use crate::config::record::Agent;
use crate::config::toolchain::{TABLE, Wanted, hints};
use crate::link::menu::{ANY_COMMAND, Menu, Offer, SHIMS};
use crate::link::{GUEST, Spawn};
use crate::toolchain::{Choice, Chosen, Installed, Origin, key, prefix};

/// What the variables of compilers and build systems need, for a library that the person names.
///
/// Each has its name, the form of one library's entry, and what separates the entries.
const LIBRARY_VARIABLES: [(&str, &str, &str); 5] = [
    ("CPATH", "{}/include", ":"),
    ("LIBRARY_PATH", "{}/lib", ":"),
    ("PKG_CONFIG_PATH", "{}/lib/pkgconfig", ":"),
    ("CMAKE_PREFIX_PATH", "{}", ":"),
    ("LDFLAGS", "-Wl,-rpath,{}/lib", " "),
];
/// The folder of the shims that come first on the `PATH`, and that of those which come last.
const OVERRIDING_SHIMS: &str = SHIMS[0];
const FALLBACK_SHIMS: &str = SHIMS[1];

/// Returns what follows the name in a bash function that says how to add a missing command.
pub fn on_missing() -> String {
    format!(r#"() {{ {GUEST} missing "$1"; }}"#)
}

/// A machine's tools at one moment, from which its menu, shims and variables follow.
pub struct Shims<'a> {
    pub choice: &'a Choice,
    /// The sets that can be used, by their keys.
    pub ready: &'a BTreeMap<String, Installed>,
    pub agent: &'a Agent,
    /// Whether the image is the person's, whose tools then win.
    pub has_own_image: bool,
    /// The names of the machine's parts. One that has a tool's name serves as that tool.
    pub parts: &'a [String],
}

/// What it takes to run a tool in a machine that has the store and no shims.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct ToolEnvironment {
    pub path: Vec<String>,
    pub env: BTreeMap<String, String>,
}

impl Shims<'_> {
    /// Returns what it takes to run a tool, which is nothing until the machine has used it.
    ///
    /// It is made of the host's own words, since the machine could have forged a description.
    pub fn kit(&self, tool: &str) -> ToolEnvironment {
        let Some(own) = self.used(tool) else {
            return ToolEnvironment::default();
        };
        let bin_of = |wanted: &Wanted| prefix(&key(wanted)) + "/bin";
        let mut kit = ToolEnvironment::default();
        kit.path.push(bin_of(own));
        if let Some(tool) = own.tool() {
            let needed = tool.needs.iter().filter_map(|need| self.used(need));
            kit.path.extend(needed.map(bin_of));
        }
        for entry in self.env(own, None) {
            if let Some((name, value)) = entry.split_once('=') {
                kit.env.insert(name.to_owned(), value.to_owned());
            }
        }
        kit
    }

    /// Returns the first set of the tool with this name that is ready.
    fn used(&self, name: &str) -> Option<&Wanted> {
        let mut sets = self.choice.sets.iter().map(|chosen| &chosen.wanted);
        sets.find(|wanted| wanted.name == name && self.ready.contains_key(&key(wanted)))
    }

    /// Puts the shims on the `PATH` of a process, and adds the variables that every process has.
    pub fn equip(&self, command: &mut Spawn) {
        command.path.insert(0, OVERRIDING_SHIMS.into());
        let installed = TABLE.path.iter().map(|folder| format!("{HOME}/{folder}"));
        command.fallback_path = installed.chain([FALLBACK_SHIMS.into()]).collect();
        let mut env = vec![format!(
            "BASH_FUNC_command_not_found_handle%%={}",
            on_missing()
        )];
        // These would override the settings of a person's own image.
        if !self.has_own_image {
            for (name, value) in &TABLE.env {
                env.push(format!("{name}={}", value.replace("{home}", HOME)));
            }
            env.extend(self.library_variables());
        }
        command.env.splice(..0, env);
    }

    /// Returns the variables that lead compilers to the packages which are not in the table.
    fn library_variables(&self) -> Vec<String> {
        let wanted = self.choice.sets.iter().map(|chosen| &chosen.wanted);
        let libraries = wanted.filter(|wanted| wanted.tool().is_none());
        let prefixes: Vec<_> = libraries.map(|library| prefix(&key(library))).collect();
        if prefixes.is_empty() {
            return Vec::new();
        }
        let mut variables = Vec::new();
        for (name, form, separator) in LIBRARY_VARIABLES {
            let entries: Vec<_> = prefixes
                .iter()
                .map(|prefix| form.replace("{}", prefix))
                .collect();
            variables.push(format!("{name}={}", entries.join(separator)));
        }
        variables
    }

    /// Returns whether a tool takes the place of a command that the machine has.
    ///
    /// A project's own does, so that no package which apt brings along changes its Python. At its
    /// usual version it gives way to the person's, and a project that names no Node has the
    /// agent's.
    pub fn overrides(&self, name: &str) -> bool {
        let machine = &self.agent.machine;
        let may_be_persons = self.parts.iter().any(|part| part == name)
            || self.agent.env.keys().any(|variable| variable.0 == "PATH")
            || machine
                .copy
                .iter()
                .any(|copy| copy.target.0.starts_with("/usr"));
        let wins = |chosen: &Chosen| match chosen.origin {
            Origin::Named => true,
            Origin::Everyday => false,
            _ => !may_be_persons || chosen.wanted != Wanted::usual(name),
        };
        let mut sets = self.choice.sets.iter();
        !self.has_own_image && sets.any(|chosen| chosen.wanted.name == name && wins(chosen))
    }

    /// Lists a tool's own commands: those of the table, and for a named one those that it has.
    pub fn own_commands(&self, chosen: &Chosen) -> Vec<String> {
        let mut commands = Vec::new();
        if let Some(tool) = chosen.wanted.tool() {
            let series = chosen.wanted.series();
            commands.extend(
                tool.commands
                    .iter()
                    .map(|command| command.replace("{series}", &series)),
            );
        }
        if let Some(installed) = self.installed_if_named(chosen) {
            commands.extend(installed.commands.clone());
        }
        commands.retain(|command| is_file_name(command));
        commands
    }

    /// Lists the commands of the other packages that came with a named tool.
    fn other_commands(&self, chosen: &Chosen) -> Vec<String> {
        let Some(installed) = self.installed_if_named(chosen) else {
            return Vec::new();
        };
        let mut commands = installed.more_commands.clone();
        commands.retain(|command| is_file_name(command));
        commands
    }

    fn installed_if_named(&self, chosen: &Chosen) -> Option<&Installed> {
        if chosen.origin != Origin::Named {
            return None;
        }
        self.ready.get(&key(&chosen.wanted))
    }

    /// Returns the path of each shim.
    pub fn paths(&self) -> BTreeSet<String> {
        let mut paths = BTreeSet::new();
        let mut add = |folder: &str, commands: &[String]| {
            paths.extend(commands.iter().map(|command| format!("{folder}/{command}")));
        };
        for chosen in &self.choice.sets {
            let folder = if self.overrides(&chosen.wanted.name) {
                OVERRIDING_SHIMS
            } else {
                FALLBACK_SHIMS
            };
            add(folder, &self.own_commands(chosen));
            add(FALLBACK_SHIMS, &self.other_commands(chosen));
            if let Some(tool) = chosen.wanted.tool()
                && !self.has_own_image
            {
                add(OVERRIDING_SHIMS, &tool.writes_beside);
            }
        }
        paths
    }

    /// Returns the menu that the shims read. They ask for a set at `port`.
    pub fn menu(&self, port: u16) -> Menu {
        let sets = &self.choice.sets;
        let machine = &self.agent.machine;
        let offer = |chosen: &Chosen, commands| Offer {
            key: key(&chosen.wanted),
            folder: chosen
                .folder()
                .map(|folder| folder.to_string_lossy().into())
                .unwrap_or_default(),
            commands,
            env: self.env(&chosen.wanted, chosen.folder()),
        };
        // A package that a tool merely needs, such as its Python, comes after every tool.
        let own = sets
            .iter()
            .map(|chosen| offer(chosen, self.own_commands(chosen)));
        let others = sets
            .iter()
            .map(|chosen| offer(chosen, self.other_commands(chosen)));
        let offers = own.chain(others);
        let hints = hints::by_command()
            .into_iter()
            .chain([(ANY_COMMAND, hints::FOR_ANY_COMMAND.into())]);
        let hints = hints.map(|(command, hint)| format!("{command}={hint}"));
        let copies = machine.copy.iter().map(|copy| copy.target.0.clone());
        Menu {
            port: port.into(),
            agents_own: copies.chain([PARTS.into()]).collect(),
            hints: hints.collect(),
            offers: offers.filter(|offer| !offer.commands.is_empty()).collect(),
        }
    }

    /// Returns the table's variables for a tool that serves in `folder`.
    pub fn env(&self, wanted: &Wanted, folder: Option<&Path>) -> Vec<String> {
        let Some(tool) = wanted.tool() else {
            return Vec::new();
        };
        let fill = |(name, value): (&String, &String)| {
            let mut value = value
                .replace("{home}", HOME)
                .replace("{prefix}", &prefix(&key(wanted)));
            // In a person's own image, the tool that it needs may well be theirs.
            if !self.has_own_image {
                for need in &tool.needs {
                    let serving = self.choice.serving(need, folder.unwrap_or(Path::new("")))?;
                    value = value.replace(&format!("{{{need}}}"), &serving.wanted.series());
                }
            }
            let has_blank = value.contains('{');
            if has_blank {
                None
            } else {
                Some(format!("{name}={value}"))
            }
        };
        let of_series = tool
            .env_by_series
            .get(&wanted.series())
            .into_iter()
            .flatten();
        tool.env.iter().chain(of_series).filter_map(fill).collect()
    }
}

/// Returns whether a command's name is safe as that of a shim.
///
/// A set's description is read from a machine, which is not trusted.
fn is_file_name(name: &str) -> bool {
    Path::new(name).file_name().is_some_and(|last| last == name) && name != "guest"
}
