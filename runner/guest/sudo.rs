//! The guest as `sudo`: runs a command as root of the machine's user namespace, or as a user in it.
//!
//! Unlike the real one it keeps the environment, which has the proxy and the machine's tools.

use std::convert::Infallible;
use std::ffi::OsString;
use std::io::{self, ErrorKind, Write};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{env, fs};

use crate::accounts::{Account, Database};
use crate::services::FOR_SUDO;
use crate::{environment, namespace, request, sys, tool};

/// The folder of the commands that have to act differently under `sudo`.
const OWN_COMMANDS: &str = "/opt/acp-runner/sudo";
const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// Root, as `sudo` names an account by its id.
const ROOT: &str = "#0";

/// The options that take a value, by their letters and their names.
const WITH_VALUE: [(char, &str); 4] = [
    ('u', "user"),
    ('g', "group"),
    ('p', "prompt"),
    ('D', "chdir"),
];
/// The others. Those after the first three are about passwords and the environment, and so do
/// nothing here.
const SWITCHES: [(char, &str); 11] = [
    ('i', "login"),
    ('s', "shell"),
    ('l', "list"),
    ('A', "askpass"),
    ('E', "preserve-env"),
    ('H', "set-home"),
    ('K', "remove-timestamp"),
    ('S', "stdin"),
    ('k', "reset-timestamp"),
    ('n', "non-interactive"),
    ('v', "validate"),
];

/// A command line of `sudo`.
#[derive(Debug, Default, PartialEq, Eq)]
struct Call<'a> {
    /// Each option's letter, with its value if it takes one.
    options: Vec<(char, &'a str)>,
    variables: Vec<(&'a str, &'a str)>,
    command: &'a [OsString],
}

/// Enters the machine's user namespace, and becomes the command as the user that `args` name.
pub fn run(args: &[OsString]) -> io::Result<Infallible> {
    let call = Call::parse(args)?;
    if namespace::enter().is_err() {
        request::make(FOR_SUDO)?;
        namespace::enter().map_err(|error| refusal(&format!("cannot become root: {error}")))?;
    }
    let user = find_account(Database::Users, call.option('u').unwrap_or(ROOT))?;
    become_user(&user, call.option('g'))?;

    let mut command = call.to_command(&user)?;
    set_variables(&mut command, &user);
    let error = command.envs(call.variables.iter().copied()).exec();
    let program = command.get_program().to_string_lossy();
    Err(match error.kind() {
        ErrorKind::NotFound => tool::missing("sudo", &program),
        _ => refusal(&format!("{program}: {error}")),
    })
}

/// Finds the account for a name, or for `#ID`. That of the machine's own user is root's.
fn find_account(database: Database, wanted: &str) -> io::Result<Account> {
    let Some(account) = database.find(wanted)? else {
        return Err(refusal(&format!("{} has no {wanted}", database.file())));
    };
    if database.is_mapped_to_root(&account)? && account.id() != 0 {
        return find_account(database, ROOT);
    }
    Ok(account)
}

/// Takes on the user's id and groups, with `group` as the main one if it is given.
fn become_user(user: &Account, group: Option<&str>) -> io::Result<()> {
    let gid = match group {
        Some(group) => find_account(Database::Groups, group)?.id(),
        None => user.main_group(),
    };
    let mut groups = Vec::new();
    for group in Database::Groups.all()? {
        if group.has_member(user.name()) {
            groups.push(group.id());
        }
    }
    groups.push(gid);
    sys::become_user(user.id(), gid, &groups)
        .map_err(|error| refusal(&format!("cannot become {}: {error}", user.name())))
}

/// Returns an error as `sudo` would word it.
fn refusal(reason: &str) -> io::Error {
    io::Error::other(format!("sudo: {reason}"))
}

/// Gives the command the variables that tell it who it runs as, and root's `PATH`.
fn set_variables(command: &mut Command, user: &Account) {
    let path = env::var("PATH").unwrap_or_default();
    command
        .envs(environment::dropped())
        .env("PATH", format!("{OWN_COMMANDS}:{path}:{SYSTEM_PATH}"))
        .envs([("USER", user.name()), ("LOGNAME", user.name())])
        // The caller is root here, so what a script gives back to these is the caller's.
        .envs([("SUDO_USER", "root"), ("SUDO_UID", "0"), ("SUDO_GID", "0")]);
    if env::var_os("DEBIAN_FRONTEND").is_none() {
        command.env("DEBIAN_FRONTEND", "noninteractive");
    }
    if user.id() != 0 {
        command
            .env("HOME", user.home())
            .env_remove("XDG_CACHE_HOME");
    }
}

impl<'a> Call<'a> {
    /// Splits the arguments into options, `NAME=value` words and the command.
    fn parse(args: &'a [OsString]) -> io::Result<Self> {
        let mut call = Self {
            command: args,
            ..Self::default()
        };
        while let Some(word) = call.take_if(|word| word.starts_with('-')) {
            match word.strip_prefix("--") {
                Some("") => break,
                Some(long) => call.add_long(long)?,
                None => call.add_letters(&word[1..])?,
            }
        }
        let is_variable = |word: &str| {
            word.split_once('=')
                .is_some_and(|(name, _)| !name.contains('/'))
        };
        while let Some(word) = call.take_if(is_variable)
            && let Some(variable) = word.split_once('=')
        {
            call.variables.push(variable);
        }
        Ok(call)
    }

    /// Takes the next word off the command, if it is wanted.
    fn take_if(&mut self, is_wanted: impl Fn(&str) -> bool) -> Option<&'a str> {
        let (first, rest) = self.command.split_first()?;
        let word = first.to_str().filter(|word| is_wanted(word))?;
        self.command = rest;
        Some(word)
    }

    /// Adds an option that is given as `--NAME` or `--NAME=VALUE`, without its dashes.
    fn add_long(&mut self, long: &'a str) -> io::Result<()> {
        let (name, value) = long.split_once('=').unwrap_or((long, ""));
        let mut known = WITH_VALUE.iter().chain(&SWITCHES);
        match known.find(|(_, own)| *own == name) {
            Some((letter, _)) => self.add(*letter, value).map(drop),
            None => Err(refusal(&format!("a machine's sudo has no option --{name}"))),
        }
    }

    /// Adds the options of a word such as `-EHu`, without its dash.
    fn add_letters(&mut self, letters: &'a str) -> io::Result<()> {
        for (at, letter) in letters.char_indices() {
            if self.add(letter, &letters[at + letter.len_utf8()..])? {
                break;
            }
        }
        Ok(())
    }

    /// Adds an option, and says whether it takes a value. That is `rest`, or else the next word.
    fn add(&mut self, letter: char, rest: &'a str) -> io::Result<bool> {
        if SWITCHES.iter().any(|(own, _)| *own == letter) {
            self.options.push((letter, ""));
            return Ok(false);
        }
        if WITH_VALUE.iter().all(|(own, _)| *own != letter) {
            return Err(refusal(&format!(
                "a machine's sudo has no option -{letter}"
            )));
        }
        let value = if rest.is_empty() {
            self.take_if(|_| true)
        } else {
            Some(rest)
        };
        let value = value.ok_or_else(|| refusal(&format!("option -{letter} needs a value")))?;
        self.options.push((letter, value));
        Ok(true)
    }

    /// Returns the last value that the option was given. That of a switch is empty.
    fn option(&self, letter: char) -> Option<&'a str> {
        let given = self.options.iter().rfind(|(own, _)| *own == letter);
        given.map(|(_, value)| *value)
    }

    fn to_command(&self, user: &Account) -> io::Result<Command> {
        let is_login = self.option('i').is_some();
        let mut command = if self.option('l').is_some() {
            writeln!(io::stdout(), "    (ALL : ALL) NOPASSWD: ALL")?;
            Command::new("true")
        } else if is_login || self.option('s').is_some() {
            let mut shell = Command::new("bash");
            if is_login {
                shell.arg("--login");
            }
            if !self.command.is_empty() {
                shell.args(["-c", r#""$@""#, "bash"]).args(self.command);
            }
            shell
        } else if let Some((program, args)) = self.command.split_first() {
            let mut command = Command::new(program);
            command.args(args);
            command
        } else if self.options.is_empty() {
            return Err(refusal("name a command"));
        } else {
            Command::new("true")
        };

        if let Some(folder) = self.option('D') {
            command.current_dir(folder);
        } else if is_login && fs::exists(user.home()).unwrap_or(false) {
            command.current_dir(user.home());
        }
        Ok(command)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(line: &str) -> Vec<OsString> {
        line.split(' ').map(OsString::from).collect()
    }

    #[test]
    fn each_spelling_of_an_option_names_the_same_user() {
        for options in [
            "-u postgres",
            "-upostgres",
            "-EHnu postgres",
            "--user=postgres",
            "--preserve-env=PATH --user postgres --",
        ] {
            let args = words(&format!("{options} A=1 psql -u b=2"));
            let call = Call::parse(&args).expect("it is valid");
            assert_eq!(call.option('u'), Some("postgres"), "{options}");
            assert_eq!(call.variables, [("A", "1")]);
            assert_eq!(call.command, words("psql -u b=2"));
        }
    }

    #[test]
    fn an_option_that_is_unknown_or_lacks_its_value_is_named() {
        for (line, reason) in [
            ("-Z ls", "no option -Z"),
            ("--edit a", "no option --edit"),
            ("-u", "needs a value"),
        ] {
            let error = Call::parse(&words(line)).expect_err("it is refused");
            assert!(error.to_string().contains(reason), "{error}");
        }
    }
}
