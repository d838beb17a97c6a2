//! Takes credentials out of an address, and leaves the rest as it was written.

/// How much of an address counts as a credential.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Strip {
    /// The user and the password. This is for an address that must still work, whose path may have
    /// an `@` and whose query the server may need.
    UserInfo,
    /// All that could be a token: the query, the fragment, and everything up to the `@` before the
    /// host, even past a slash in a password. An SSH user with no password is no secret, and stays.
    AnyToken,
}

/// Returns `address` without its credentials. Text that has no `://` is returned as it is.
pub fn without_credentials(address: &str, strip: Strip) -> String {
    let Some((scheme, rest)) = address.split_once("://") else {
        return address.to_owned();
    };
    let kept = match strip {
        Strip::UserInfo => match up_to(rest, &['/', '?', '#']).rfind('@') {
            Some(at) => &rest[at + 1..],
            None => rest,
        },
        Strip::AnyToken => without_any_token(scheme, rest),
    };
    format!("{scheme}://{kept}")
}

/// Returns what is safe of `rest`, which follows the scheme in an address.
fn without_any_token<'a>(scheme: &str, rest: &'a str) -> &'a str {
    let end_of_user = if has_unescaped_password(rest) {
        rest.rfind('@')
    } else {
        // An `@` in the query, or at the start of a folder's name, ends no user.
        let before_query = up_to(rest, &['?', '#']);
        let mut signs = before_query.rmatch_indices('@').map(|(at, _)| at);
        signs.find(|at| !rest[..*at].ends_with('/'))
    };
    let kept = match end_of_user {
        Some(at) if scheme.ends_with("ssh") && !rest[..at].contains(':') => rest,
        Some(at) => &rest[at + 1..],
        None => rest,
    };
    up_to(kept, &['?', '#'])
}

/// Says whether what looks like a host and a port is a user and the start of a password.
fn has_unescaped_password(rest: &str) -> bool {
    let authority = up_to(rest, &['/', '?', '#']);
    if authority.contains(['@', '[']) {
        return false;
    }
    let port = authority.split_once(':').map(|(_, port)| port);
    port.is_some_and(|port| port.parse::<u16>().is_err())
}

/// Returns the text before the first of `ends`, or all of it.
fn up_to<'a>(text: &'a str, ends: &[char]) -> &'a str {
    text.split(ends).next().unwrap_or(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_that_must_still_work_keeps_its_path_and_query() {
        let stripped = without_credentials("https://me:p@ss@a.test/@scope?v=1", Strip::UserInfo);
        assert_eq!(stripped, "https://a.test/@scope?v=1");
    }
}
