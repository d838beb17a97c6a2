//! The person's time zone and locale, as a machine's variables.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use crate::base::machine_paths::HOME;
use crate::link::{Link, Output, Spawn};

const PLAIN: &str = "C.UTF-8";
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

#[derive(Debug)]
pub struct Locale {
    zone: Option<String>,
    /// By variable. Each is in UTF-8, as ACP's text is.
    names: BTreeMap<&'static str, String>,
}

impl Locale {
    pub fn of_host() -> Self {
        let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
        let named = |name| Some((name, in_utf8(&variable(name)?)?));
        let zone = variable("TZ").unwrap_or_else(|| "/etc/localtime".into());
        Self {
            zone: zone_name(&zone),
            names: VARIABLES.into_iter().filter_map(named).collect(),
        }
    }

    /// An image that has no sources for a locale keeps the plain one.
    pub async fn variables(&self, link: &Link) -> BTreeMap<String, String> {
        let folder = format!("{HOME}/.cache/locales");
        let mut variables = BTreeMap::from([("LANG".to_owned(), PLAIN.to_owned())]);
        variables.extend(self.zone.clone().map(|zone| ("TZ".into(), zone)));
        if self.names.is_empty() {
            return variables;
        }
        let names: BTreeSet<_> = self.names.values().cloned().collect();
        let argv = ["sh", "-c", PROVIDE, &folder]
            .map(str::to_owned)
            .into_iter()
            .chain(names);
        let command = Spawn {
            argv: argv.collect(),
            cwd: "/".into(),
            ..Spawn::default()
        };
        let output = async { link.spawn(&command).await?.output().await }.await;
        let provided = output.and_then(Output::checked).unwrap_or_default();
        let names = self
            .names
            .iter()
            .filter(|(_, name)| provided.lines().any(|it| it == *name));
        variables.extend(names.map(|(variable, name)| ((*variable).into(), name.clone())));
        variables.extend((!provided.is_empty()).then_some(("LOCPATH".into(), folder)));
        variables
    }
}

/// `de_DE.ISO-8859-15@euro` is `de_DE.UTF-8`. `C` and `POSIX` are nothing.
fn in_utf8(locale: &str) -> Option<String> {
    let name = locale.split(['.', '@']).next()?;
    let is_name = name.contains('_') && name.chars().all(|c| c.is_ascii_alphabetic() || c == '_');
    is_name.then(|| format!("{name}.UTF-8"))
}

/// `TZ` holds a zone's name, a rule, or the path of a file that a machine does not have.
fn zone_name(zone: &str) -> Option<String> {
    let path = Path::new(zone.trim_start_matches(':'));
    if path.is_relative() {
        return Some(zone.to_owned());
    }
    // Following every link would turn some names into those of another city.
    let target = path.read_link().unwrap_or_else(|_| path.to_owned());
    let linked = target
        .to_str()?
        .split_once("zoneinfo/")
        .map(|(_, name)| name.to_owned());
    linked.or_else(|| {
        Some(
            std::fs::read_to_string("/etc/timezone")
                .ok()?
                .trim()
                .to_owned(),
        )
    })
}
