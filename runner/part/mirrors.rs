//! Which release `mmdebstrap` makes the base image from, and from which mirrors. Pure but for
//! [`of_this_host`].

/// The release of the Dockerfile's parent image.
const SUITE: &str = "trixie";
/// Each system whose own mirrors can serve, and its first release with git 2.45 or later.
const SYSTEMS: [(&str, u32); 2] = [("debian", 13), ("ubuntu", 25)];

#[derive(Debug, PartialEq, Eq)]
pub struct Origin {
    pub suite: String,
    /// The name and text of a list of apt sources. With none, `mmdebstrap` knows a mirror.
    pub sources: Option<(String, String)>,
    /// Whether its git is too old for some of today's repositories.
    pub is_old: bool,
}

/// The origins to try, best first.
pub fn of_this_host() -> Vec<Origin> {
    let read = |path: &str| std::fs::read_to_string(path).ok();
    origins(&read("/etc/os-release").unwrap_or_default(), |id| {
        let lists = [
            format!("sources.list.d/{id}.sources"),
            "sources.list".into(),
        ];
        lists.iter().find_map(|list| {
            Some((
                list.rsplit('/').next()?.to_owned(),
                read(&format!("/etc/apt/{list}"))?,
            ))
        })
    })
}

/// The host's own mirrors are the ones known to answer, so its own release is the last resort.
fn origins(release: &str, sources_of: impl Fn(&str) -> Option<(String, String)>) -> Vec<Origin> {
    let field = |name| {
        let value = release.lines().find_map(|line| line.strip_prefix(name));
        value.map(|value| value.trim_matches('"'))
    };
    let newer = |sources| Origin {
        suite: SUITE.into(),
        sources,
        is_old: false,
    };
    let system = SYSTEMS.into_iter().find(|(id, _)| field("ID=") == Some(id));
    let (Some((id, recent)), Some(suite)) = (system, field("VERSION_CODENAME=")) else {
        return vec![newer(None)];
    };
    // Debian's testing and unstable have no number.
    let number = field("VERSION_ID=").and_then(|it| it.split('.').next()?.parse::<u32>().ok());
    let is_old = number.is_some_and(|number| number < recent);
    let own = Origin {
        suite: suite.into(),
        sources: sources_of(id),
        is_old,
    };
    if !is_old {
        return vec![own];
    }
    let shared = own.sources.as_ref().filter(|_| id == "debian");
    vec![
        newer(shared.map(|(name, text)| (name.clone(), with_newer_suite(text, suite)))),
        own,
    ]
}

/// Only whole suites change, as in `bookworm-security`. An address or a keyring's path may hold
/// the same word.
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
            .map(|it| (it.suite, it.sources.map(|(_, text)| text), it.is_old))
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
