//! The cookies that a brokered host has set, which are the only ones that it gets back.
//!
//! A cookie can name an account, as a key does, so a machine must not bring its own. But a vendor's
//! load balancer and bot filter set cookies too, and treat a client that drops them worse.

use std::collections::VecDeque;
use std::sync::Mutex;

use hyper::HeaderMap;
use hyper::header::{self, HeaderValue};

use crate::base::digest;
use crate::base::host::Destination;
use crate::base::task::lock;

/// The most cookies that are kept. A vendor has a handful, and renews some with each reply.
const MAX_COOKIES: usize = 1024;

/// The digest of each cookie's host, name and value. The one that was set or used last is last.
#[derive(Default)]
pub struct Cookies(Mutex<VecDeque<String>>);

impl Cookies {
    /// Notes the cookies that a reply sets.
    pub fn remember(&self, host: &Destination, reply: &HeaderMap) {
        let mut known = lock(&self.0);
        for line in reply.get_all(header::SET_COOKIE) {
            if let Ok(line) = line.to_str()
                && let Some(pair) = line.split(';').next()
            {
                known.push_back(fingerprint(host, pair));
            }
        }
        let excess = known.len().saturating_sub(MAX_COOKIES);
        known.drain(..excess);
    }

    /// Takes out of a request each cookie that the host has not set.
    pub fn remove_unknown(&self, host: &Destination, request: &mut HeaderMap) {
        let mut known = lock(&self.0);
        let lines = request
            .get_all(header::COOKIE)
            .iter()
            .filter_map(|line| line.to_str().ok());
        let mut kept = Vec::new();
        for pair in lines.flat_map(|line| line.split(';')).map(str::trim) {
            let wanted = fingerprint(host, pair);
            if let Some(index) = known.iter().position(|cookie| *cookie == wanted) {
                // A cookie in use moves to the end, and so is forgotten last.
                known.remove(index);
                known.push_back(wanted);
                kept.push(pair);
            }
        }
        let kept = kept.join("; ");

        request.remove(header::COOKIE);
        if let Ok(value) = HeaderValue::try_from(kept)
            && !value.is_empty()
        {
            request.insert(header::COOKIE, value);
        }
    }
}

fn fingerprint(host: &Destination, pair: &str) -> String {
    digest::short([&host.to_string(), pair.trim()])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(host: &str) -> Destination {
        Destination {
            host: host.parse().unwrap(),
            port: 443,
        }
    }

    fn set(cookies: &Cookies, line: &str) {
        let reply = HeaderMap::from_iter([(header::SET_COOKIE, line.parse().unwrap())]);
        cookies.remember(&at("a.test"), &reply);
    }

    fn sent(cookies: &Cookies, host: &str, line: &str) -> Option<HeaderValue> {
        let mut request = HeaderMap::from_iter([(header::COOKIE, line.parse().unwrap())]);
        cookies.remove_unknown(&at(host), &mut request);
        request.remove(header::COOKIE)
    }

    #[test]
    fn a_host_gets_back_only_the_very_cookies_that_it_set() {
        let cookies = Cookies::default();
        set(&cookies, "__cf_bm=1; Path=/; Secure");
        set(&cookies, "route=west");
        let given = "session=theirs; __cf_bm=1;route=east; route=west";
        assert_eq!(
            sent(&cookies, "a.test", given).unwrap(),
            "__cf_bm=1; route=west"
        );
        assert_eq!(sent(&cookies, "b.test", given), None);
    }

    #[test]
    fn a_cookie_in_use_outlasts_any_number_of_others() {
        let cookies = Cookies::default();
        set(&cookies, "visitor=1");
        for number in 0..=MAX_COOKIES {
            set(&cookies, &format!("turn={number}"));
            assert!(sent(&cookies, "a.test", "visitor=1").is_some());
        }
        assert_eq!(sent(&cookies, "a.test", "turn=0"), None);
    }
}
