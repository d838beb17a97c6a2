//! Which release `mmdebstrap` makes the base image from, and from which mirrors. Pure but for
//! [`of_this_host`].

/// The release of the Dockerfile's parent image.
const SUITE: &str = "trixie";
/// Each system whose own mirrors can serve, and its first release with git 2.45 or later.
const SYSTEMS: [(&str, u32); 2] = [("debian", 13), ("ubuntu", 25)];

/// A release to make the image from, and its mirrors.
#[derive(Debug, PartialEq, Eq)]
pub struct Origin {
    pub suite: String,
    /// The name and text of a list of apt sources. With none, `mmdebstrap` knows a mirror.
    pub sources: Option<(String, String)>,
    /// Whether its git is too old for some of today's repositories.
    pub is_old: bool,
}

/// Returns the origins to try, best first.
pub fn of_this_host() -> Vec<Origin> {
    let release = std::fs::read_to_string("/etc/os-release").unwrap_or_default();
    origins(&release, host_sources)
}

/// Returns the name and text of the host's main list of apt sources.
fn host_sources(system: &str) -> Option<(String, String)> {
    let read = |folder: &str, name: String| {
        let text = std::fs::read_to_string(format!("{folder}/{name}")).ok()?;
        Some((name, text))
    };
    read("/etc/apt/sources.list.d", format!("{system}.sources"))
        .or_else(|| read("/etc/apt", "sources.list".into()))
}

/// Returns the origins for a host whose `os-release` file has the text `release`.
///
/// The host's own mirrors are the ones known to answer, so its own release is the last resort.
fn origins(release: &str, sources_of: impl Fn(&str) -> Option<(String, String)>) -> Vec<Origin> {
    let field = |name| {
        let value = release.lines().find_map(|line| line.strip_prefix(name));
        value.map(|value| value.trim_matches('"'))
    };
    let mut newer = Origin {
        suite: SUITE.into(),
        sources: None,
        is_old: false,
    };
    let system = SYSTEMS.into_iter().find(|(id, _)| field("ID=") == Some(id));
    let Some((id, first_recent)) = system else {
        return vec![newer];
    };
    let Some(suite) = field("VERSION_CODENAME=") else {
        return vec![newer];
    };

    // Debian's testing and unstable have no number.
    let major = field("VERSION_ID=").and_then(|version| version.split('.').next());
    let major = major.and_then(|major| major.parse::<u32>().ok());
    let own = Origin {
        suite: suite.into(),
        sources: sources_of(id),
        is_old: major.is_some_and(|major| major < first_recent),
    };
    if !own.is_old {
        return vec![own];
    }
    if id == "debian"
        && let Some((name, text)) = &own.sources
    {
        newer.sources = Some((name.clone(), with_newer_suite(text, suite)));
    }
    vec![newer, own]
}

/// Returns a list of apt sources with [`SUITE`] in place of `old`.
///
/// Only whole suites change, as in `bookworm-security`. An address or a keyring's path may hold the
/// same word.
fn with_newer_suite(sources: &str, old: &str) -> String {
    let words = sources.split_inclusive(char::is_whitespace);
    let moved = |word: &str| match word.strip_prefix(old) {
        Some(rest) if rest.trim().is_empty() || rest.starts_with('-') => format!("{SUITE}{rest}"),
        _ => word.to_owned(),
    };
    words.map(moved).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIST: &str =
        "deb http://m.test/bookworm bookworm main\ndeb http://m.test bookworm-updates main\n";

    fn tried(release: &str) -> Vec<(String, Option<String>, bool)> {
        let origins = origins(release, |_| Some(("sources.list".into(), LIST.into()))).into_iter();
        origins
            .map(|origin| {
                let text = origin.sources.map(|(_, text)| text);
                (origin.suite, text, origin.is_old)
            })
            .collect()
    }

    #[test]
    fn an_older_debian_asks_its_own_mirrors_for_the_newer_suite_first() {
        let newer =
            "deb http://m.test/bookworm trixie main\ndeb http://m.test trixie-updates main\n";
        assert_eq!(
            tried("ID=debian\nVERSION_ID=\"12\"\nVERSION_CODENAME=bookworm\n"),
            [
                ("trixie".into(), Some(newer.into()), false),
                ("bookworm".into(), Some(LIST.into()), true)
            ]
        );
    }

    #[test]
    fn other_systems_get_the_newer_suite_unless_their_own_is_recent() {
        let debian = ("trixie".to_owned(), None, false);
        let own = Some(LIST.to_owned());
        assert_eq!(
            tried("ID=ubuntu\nVERSION_ID=\"24.04\"\nVERSION_CODENAME=noble\n"),
            [debian.clone(), ("noble".into(), own.clone(), true)]
        );
        assert_eq!(
            tried("ID=debian\nVERSION_CODENAME=forky\n"),
            [("forky".into(), own, false)]
        );
        assert_eq!(tried("ID=fedora\n"), [debian]);
    }
}
