//! Takes credentials out of an address, and leaves the rest as it was written.

/// How much of an address counts as a credential. An SSH user with no password never does.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Strip {
    /// The user and the password. This is for an address that must still work, whose path may have
    /// an `@` and whose query the server may need.
    UserInfo,
    /// All that could be a token: the query, the fragment, and everything up to the `@` before the
    /// host, even past a slash in a password.
    AnyToken,
}

/// Returns `address` without its credentials. Text that has no `://` is returned as it is.
pub fn without_credentials(address: &str, strip: Strip) -> String {
    let Some((scheme, rest)) = address.split_once("://") else {
        return address.to_owned();
    };
    let end_of_user = match strip {
        Strip::UserInfo => up_to(rest, &['/', '?', '#']).rfind('@'),
        Strip::AnyToken => end_of_any_user(rest),
    };
    let mut kept = match end_of_user {
        Some(at) if scheme.ends_with("ssh") && !rest[..at].contains(':') => rest,
        Some(at) => &rest[at + 1..],
        None => rest,
    };
    if strip == Strip::AnyToken {
        kept = up_to(kept, &['?', '#']);
    }
    format!("{scheme}://{kept}")
}

/// Finds the `@` that ends a user and a password in `rest`, which follows an address's scheme.
fn end_of_any_user(rest: &str) -> Option<usize> {
    if has_unescaped_password(rest) {
        return rest.rfind('@');
    }
    // An `@` in the query, or at the start of a folder's name, ends no user.
    let before_query = up_to(rest, &['?', '#']);
    let mut signs = before_query.rmatch_indices('@').map(|(at, _)| at);
    signs.find(|at| !rest[..*at].ends_with('/'))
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

    #[test]
    fn an_ssh_user_stays_unless_it_has_a_password() {
        for strip in [Strip::UserInfo, Strip::AnyToken] {
            let plain = "ssh://git@a.test/index";
            assert_eq!(without_credentials(plain, strip), plain);
            let with_password = without_credentials("ssh://git:pass@a.test/index", strip);
            assert_eq!(with_password, "ssh://a.test/index");
        }
    }
}
