//! Takes credentials out of an address, and leaves the rest as it was written.

/// How much of an address counts as a credential.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Strip {
    /// The user and the password. This is for an address that must still work, whose path may have
    /// an `@` and whose query the server may need.
    UserInfo,
    /// All that could be a token: the query, the fragment, and everything up to the last `@`, since
    /// a password may hold a slash. An SSH user with no password is no secret, and stays.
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
        Strip::AnyToken => {
            let (user, place) = rest.rsplit_once('@').unwrap_or(("", rest));
            let is_ssh_user = scheme.ends_with("ssh") && !user.is_empty() && !user.contains(':');
            let kept = if is_ssh_user { rest } else { place };
            up_to(kept, &['?', '#'])
        }
    };
    format!("{scheme}://{kept}")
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
