//! `.netrc`, in which pip, uv, Go and conda look for a registry's password.

use super::Credential;

/// The `default` entry is not used, since it would go to every host.
pub fn find(text: &str, host: &str) -> Option<Credential> {
    let lines = text
        .lines()
        .filter(|line| !line.trim_start().starts_with('#'));
    let words: Vec<_> = lines
        .flat_map(str::split_whitespace)
        .map(|it| it.trim_matches('"'))
        .collect();
    let start = words
        .windows(2)
        .position(|it| it[0] == "machine" && it[1].eq_ignore_ascii_case(host))?;
    let pairs = words[start + 2..].chunks_exact(2);
    let pairs: Vec<_> = pairs
        .take_while(|it| ["login", "password", "account"].contains(&it[0]))
        .collect();
    let field = |name| {
        pairs
            .iter()
            .find(|pair| pair[0] == name)
            .map(|pair| pair[1])
    };
    Some(Credential::basic(
        field("login").unwrap_or_default(),
        field("password")?,
    ))
}
