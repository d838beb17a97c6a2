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
const LIBRARY_VARIABLES: [(&str, &str, &str); 5] = [
    ("CPATH", "{}/include", ":"),
    ("LIBRARY_PATH", "{}/lib", ":"),
    ("PKG_CONFIG_PATH", "{}/lib/pkgconfig", ":"),
    ("CMAKE_PREFIX_PATH", "{}", ":"),
    ("LDFLAGS", "-Wl,-rpath,{}/lib", " "),
];

/// What follows the name in a bash function that says how to add a missing command.
pub fn on_missing() -> String {
    format!(r#"() {{ {GUEST} missing "$1"; }}"#)
}

pub struct Shims<'a> {
    pub choice: &'a Choice,
    /// By their keys.
    pub ready: &'a BTreeMap<String, Installed>,
    pub agent: &'a Agent,
    /// Whether the image is the person's, whose tools then win.
    pub has_own_image: bool,
    /// The names of the machine's parts. One that has a tool's name serves as that tool.
    pub parts: &'a [String],
}

/// What it takes to run a tool in a machine that has the store and no shims.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Kit {
    pub path: Vec<String>,
    pub env: BTreeMap<String, String>,
}

impl Shims<'_> {
    /// It is empty until the machine has used the tool. It is made of the host's own words, since
    /// the machine could have forged a description.
    pub fn kit(&self, tool: &str) -> Kit {
        let used = |name: &str| {
            let mut sets = self.choice.sets.iter().map(|it| &it.wanted);
            sets.find(|it| it.name == name && self.ready.contains_key(&key(it)))
        };
        let Some(own) = used(tool) else {
            return Kit::default();
        };
        let needed = own
            .tool()
            .into_iter()
            .flat_map(|it| &it.needs)
            .filter_map(|it| used(it));
        let env = self.env(own, None);
        let env = env.iter().filter_map(|it| it.split_once('='));
        Kit {
            path: [own]
                .into_iter()
                .chain(needed)
                .map(|it| prefix(&key(it)) + "/bin")
                .collect(),
            env: env
                .map(|(name, value)| (name.to_owned(), value.to_owned()))
                .collect(),
        }
    }

    /// Puts the shims on the `PATH` of a process, and adds the variables that every process has.
    pub fn equip(&self, command: &mut Spawn) {
        command.path.insert(0, SHIMS[0].into());
        let installed = TABLE.path.iter().map(|folder| format!("{HOME}/{folder}"));
        command.fallback_path = installed.chain([SHIMS[1].into()]).collect();
        let mut env = vec![format!(
            "BASH_FUNC_command_not_found_handle%%={}",
            on_missing()
        )];
        // These would override the settings of a person's own image.
        if !self.has_own_image {
            env.extend(
                TABLE
                    .env
                    .iter()
                    .map(|(name, it)| format!("{name}={}", it.replace("{home}", HOME))),
            );
            let named = self
                .choice
                .sets
                .iter()
                .filter(|it| it.wanted.tool().is_none());
            let prefixes: Vec<_> = named.map(|it| prefix(&key(&it.wanted))).collect();
            for (name, each, separator) in LIBRARY_VARIABLES.iter().filter(|_| !prefixes.is_empty())
            {
                let values: Vec<_> = prefixes.iter().map(|it| each.replace("{}", it)).collect();
                env.push(format!("{name}={}", values.join(separator)));
            }
        }
        command.env.splice(..0, env);
    }

    /// Says whether a tool takes the place of a command that the machine has.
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

    /// The tool's own commands, and for one that is named, those of its other packages.
    pub fn commands(&self, chosen: &Chosen) -> [Vec<String>; 2] {
        let known = chosen
            .wanted
            .tool()
            .into_iter()
            .flat_map(|tool| &tool.commands);
        let mut own: Vec<_> = known
            .map(|it| it.replace("{series}", &chosen.wanted.series()))
            .collect();
        let installed = self
            .ready
            .get(&key(&chosen.wanted))
            .filter(|_| chosen.origin == Origin::Named);
        own.extend(installed.iter().flat_map(|it| it.commands.clone()));
        let more = installed
            .map(|it| it.more_commands.clone())
            .unwrap_or_default();
        [own, more].map(|names| names.into_iter().filter(|it| is_file_name(it)).collect())
    }

    /// The path of each shim.
    pub fn paths(&self) -> BTreeSet<String> {
        let of_set = |chosen: &Chosen| {
            let folders = [
                SHIMS[usize::from(!self.overrides(&chosen.wanted.name))],
                SHIMS[1],
            ];
            let each = folders.into_iter().zip(self.commands(chosen));
            each.flat_map(|(folder, names)| {
                names.into_iter().map(move |it| format!("{folder}/{it}"))
            })
        };
        let tools = self
            .choice
            .sets
            .iter()
            .filter_map(|chosen| chosen.wanted.tool());
        let first = tools
            .flat_map(|tool| &tool.writes_beside)
            .filter(|_| !self.has_own_image);
        let first = first.map(|command| format!("{}/{command}", SHIMS[0]));
        self.choice
            .sets
            .iter()
            .flat_map(of_set)
            .chain(first)
            .collect()
    }

    pub fn menu(&self, port: u16) -> Menu {
        let sets = &self.choice.sets;
        let machine = &self.agent.machine;
        let offer = |chosen: &Chosen, kind: usize| Offer {
            key: key(&chosen.wanted),
            folder: chosen
                .folder()
                .map(|it| it.to_string_lossy().into())
                .unwrap_or_default(),
            commands: self.commands(chosen)[kind].clone(),
            env: self.env(&chosen.wanted, chosen.folder()),
        };
        // A package that a tool merely needs, such as its Python, comes after every tool.
        let offers = [0, 1]
            .into_iter()
            .flat_map(|kind| sets.iter().map(move |it| offer(it, kind)));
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

    /// The table's variables for a tool that serves in `folder`.
    pub fn env(&self, wanted: &Wanted, folder: Option<&Path>) -> Vec<String> {
        let Some(tool) = wanted.tool() else {
            return Vec::new();
        };
        let fill = |(name, value): (&String, &String)| {
            let mut value = value
                .replace("{home}", HOME)
                .replace("{prefix}", &prefix(&key(wanted)));
            // In a person's own image, the tool that it needs may well be theirs.
            for need in tool.needs.iter().filter(|_| !self.has_own_image) {
                let serving = self.choice.serving(need, folder.unwrap_or(Path::new("")))?;
                value = value.replace(&format!("{{{need}}}"), &serving.wanted.series());
            }
            (!value.contains('{')).then(|| format!("{name}={value}"))
        };
        let of_series = tool
            .env_by_series
            .get(&wanted.series())
            .into_iter()
            .flatten();
        tool.env.iter().chain(of_series).filter_map(fill).collect()
    }
}

/// A set's description is read from a machine, which is not trusted.
fn is_file_name(name: &str) -> bool {
    Path::new(name).file_name().is_some_and(|it| it == name) && name != "guest"
}
