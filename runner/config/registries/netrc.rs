//! `.netrc`, in which pip, uv, Go and conda look for a registry's password.

use super::Credential;

/// Returns the credential that the file has for `host`. The `default` entry is not used, since it
/// would go to every host.
pub fn find(text: &str, host: &str) -> Option<Credential> {
    let lines = text
        .lines()
        .filter(|line| !line.trim_start().starts_with('#'));
    let words: Vec<_> = lines
        .flat_map(str::split_whitespace)
        .map(|word| word.trim_matches('"'))
        .collect();
    let start = words
        .windows(2)
        .position(|pair| pair[0] == "machine" && pair[1].eq_ignore_ascii_case(host))?;
    let pairs: Vec<_> = words[start + 2..]
        .chunks_exact(2)
        .take_while(|pair| ["login", "password", "account"].contains(&pair[0]))
        .collect();
    let field = |name| {
        pairs
            .iter()
            .find(|pair| pair[0] == name)
            .map(|pair| pair[1])
    };
    let user = field("login").unwrap_or_default();
    let password = field("password")?;
    Some(Credential::basic(user, password))
}
