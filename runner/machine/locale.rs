//! The person's time zone and locale, as a machine's variables.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use crate::base::machine_paths::HOME;
use crate::link::{self, Link};

const DEFAULT_LOCALE: &str = "C.UTF-8";
const VARIABLES: [&str; 9] = [
    "LANG",
    "LC_ALL",
    "LC_COLLATE",
    "LC_CTYPE",
    "LC_MESSAGES",
    "LC_MONETARY",
    "LC_NUMERIC",
    "LC_PAPER",
    "LC_TIME",
];

/// Prints each locale that can be had. Compiling one takes a second, so that is done behind the
/// start, and until then its name stands for the plain one.
const PROVIDE: &str = r#"
mkdir -p "$0" && cd "$0" || exit 0
for name; do
  test -e "/usr/share/i18n/locales/${name%.*}" && test -e /usr/lib/locale/C.utf8 || continue
  if ! test -e "$name.done/LC_TIME"; then
    ln -sfn /usr/lib/locale/C.utf8 "$name"
    (
      new=$(mktemp -d ./new.XXXXXX) && trap 'rm -rf "$new"' EXIT && trap exit TERM
      nice localedef -i "${name%.*}" -f UTF-8 "$new" && mv -T "$new" "$name.done"
      test -e "$name.done" && ln -sfn "$name.done" "$name"
    ) >/dev/null 2>&1 &
  elif test "$(readlink "$name")" != "$name.done"; then
    ln -sfn "$name.done" "$name"
  fi
  echo "$name"
done
"#;

/// The person's time zone and locales.
#[derive(Debug)]
pub struct Locale {
    zone: Option<String>,
    /// The locale that each variable names. Each is in UTF-8, as ACP's text is.
    names: BTreeMap<&'static str, String>,
}

impl Locale {
    /// Reads them from this process's environment and from the system.
    pub fn of_host() -> Self {
        let mut names = BTreeMap::new();
        for variable in VARIABLES {
            if let Some(name) = std::env::var(variable)
                .ok()
                .and_then(|value| in_utf8(&value))
            {
                names.insert(variable, name);
            }
        }
        Self {
            zone: time_zone(),
            names,
        }
    }

    /// Makes the locales available in the machine, and returns the variables that choose them.
    ///
    /// An image that has no sources for a locale keeps the plain one.
    pub async fn variables(&self, link: &Link) -> BTreeMap<String, String> {
        let mut variables = BTreeMap::from([("LANG".to_owned(), DEFAULT_LOCALE.to_owned())]);
        if let Some(zone) = &self.zone {
            variables.insert("TZ".into(), zone.clone());
        }
        if self.names.is_empty() {
            return variables;
        }

        let folder = format!("{HOME}/.cache/locales");
        let names: BTreeSet<_> = self.names.values().map(String::as_str).collect();
        let command = link::command(["sh", "-c", PROVIDE, &folder].into_iter().chain(names));
        let provided = link.run(&command).await.unwrap_or_default();

        for (variable, name) in &self.names {
            if provided.lines().any(|line| line == name) {
                variables.insert((*variable).to_owned(), name.clone());
            }
        }
        if !provided.is_empty() {
            variables.insert("LOCPATH".into(), folder);
        }
        variables
    }
}

/// Returns a locale's UTF-8 form: `de_DE.UTF-8` for `de_DE.ISO-8859-15@euro`. `C` has none.
fn in_utf8(locale: &str) -> Option<String> {
    let name = locale.split(['.', '@']).next()?;
    let is_name = name.contains('_')
        && name
            .chars()
            .all(|letter| letter.is_ascii_alphabetic() || letter == '_');
    is_name.then(|| format!("{name}.UTF-8"))
}

/// Returns the person's time zone in a form that a machine understands.
///
/// `TZ` holds a zone's name, a rule, or the path of a file that a machine does not have.
fn time_zone() -> Option<String> {
    let chosen = std::env::var("TZ").unwrap_or_default();
    let path = Path::new(chosen.trim_start_matches(':'));
    if !chosen.is_empty() && path.is_relative() {
        return Some(chosen);
    }
    zone_of_file(path).or_else(|| iana_time_zone::get_timezone().ok())
}

/// Returns the name of the zone whose file is at `path`, or is the target of a link there.
fn zone_of_file(path: &Path) -> Option<String> {
    // Following every link would turn some names into those of another city.
    let target = path.read_link().unwrap_or_else(|_| path.to_owned());
    let (_, name) = target.to_str()?.split_once("zoneinfo/")?;
    Some(name.to_owned())
}
