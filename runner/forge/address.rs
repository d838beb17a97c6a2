//! The addresses of git remotes.

use url::Url;

/// An address that git reaches through `ssh`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SshAddress {
    /// `HOST` or `USER@HOST`.
    pub destination: String,
    pub port: Option<u16>,
    pub path: String,
}

impl SshAddress {
    /// Reads `ssh://[USER@]HOST[:PORT]/PATH` or `[USER@]HOST:PATH`.
    pub fn parse(address: &str) -> Option<Self> {
        let parsed = if address.contains("://") {
            Self::of_url(&Url::parse(address).ok()?)?
        } else {
            let (destination, path) = address.split_once(':')?;
            Self {
                destination: destination.to_owned(),
                port: None,
                path: path.to_owned(),
            }
        };
        let is_word = |text: &str, marks: &str| {
            let is_plain = |letter: char| letter.is_alphanumeric() || marks.contains(letter);
            !text.is_empty() && !text.starts_with('-') && text.chars().all(is_plain)
        };
        let is_plain = is_word(&parsed.destination, "@.-_[]:") && is_word(&parsed.path, "/.-_~+@");
        is_plain.then_some(parsed)
    }

    fn of_url(url: &Url) -> Option<Self> {
        let host = url.host_str().filter(|_| url.scheme() == "ssh")?;
        let path = url.path();
        Some(Self {
            destination: match url.username() {
                "" => host.to_owned(),
                user => format!("{user}@{host}"),
            },
            port: url.port(),
            path: path[usize::from(path.starts_with("/~"))..].to_owned(),
        })
    }

    pub fn host(&self) -> &str {
        self.destination.rsplit('@').next().unwrap_or_default()
    }
}

pub fn is_https_or_ssh(address: &str) -> bool {
    address.starts_with("https://") || SshAddress::parse(address).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_https_or_ssh_address_is_taken_for_one() {
        let parsed = SshAddress::parse("ssh://git@forge.test:2222/team/app.git").unwrap();
        assert_eq!(parsed.destination, "git@forge.test");
        assert_eq!(parsed.port, Some(2222));
        assert_eq!(parsed.path, "/team/app.git");
        assert_eq!(
            SshAddress::parse("ssh://a.test/~me/r").unwrap().path,
            "~me/r"
        );
        for address in ["git@forge.test:team/app.git", "https://forge.test/app"] {
            assert!(is_https_or_ssh(address), "{address}");
        }
        for address in [
            "http://forge.test/app",
            "file:///srv/app",
            "/srv/app",
            "./a:b",
            "ext::sh -c id",
            "fd::7",
            "-oProxyCommand=id:a",
            "forge.test:a'b",
        ] {
            assert!(!is_https_or_ssh(address), "{address}");
        }
    }
}
