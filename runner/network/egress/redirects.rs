//! The addresses that a download-only host's redirects have opened. Pure: nothing here dials.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::response::Response;
use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use hyper::Uri;
use hyper::header::{self, HeaderName};
use hyper::http::request::Parts;
use percent_encoding::percent_decode;
use url::{Position, Url};

use crate::base::host::{Destination, Host};
use crate::base::task::lock;
use crate::network::http::{self, Refusal};
use crate::network::mask::Mask;
use crate::network::upstream::RealRedirect;

/// The most redirects in a chain. Go's client, the least patient, follows as many.
const MAX_HOPS: usize = 10;
/// The most addresses that are open. Clients have a few dozen downloads under way, and follow each
/// redirect at once.
const MAX_OPENED: usize = 1024;
/// How long an address stays open after its last use. A client may ask for one file in many ranges.
const LIFETIME: Duration = Duration::from_mins(10);
/// Longer requests, or addresses, open nothing. A signed address has about 2 KiB.
const MAX_TEXT: usize = 32 << 10;
/// The headers that reach an opened address. Any other might be a credential.
static PASSED_HEADERS: [HeaderName; 7] = [
    header::ACCEPT,
    header::ACCEPT_ENCODING,
    header::IF_MODIFIED_SINCE,
    header::IF_NONE_MATCH,
    header::IF_RANGE,
    header::RANGE,
    header::USER_AGENT,
];

/// The addresses that are open, the latest last.
#[derive(Default)]
pub struct Redirects(Mutex<VecDeque<OpenedAddress>>);

/// One address that may be downloaded from.
#[derive(Clone)]
pub struct OpenedAddress {
    pub address: Uri,
    /// What hides the secrets in the address, if the machine was told another.
    pub mask: Option<Mask>,
    /// The host whose redirect it was.
    pub from: Destination,
    pub chain: RedirectChain,
    /// The destination that the machine was told.
    destination: Destination,
    /// The address that the machine was told, in the form that [`spelling`] gives it.
    spelling: Vec<u8>,
    last_used: Instant,
}

/// Where a redirect leads.
pub struct RedirectTarget {
    /// The address as the machine is told it.
    pub seen: Url,
    /// The real address, if the proxy hid some part of it.
    pub real: Option<RealRedirect>,
}

/// The requests that have led to an address.
#[derive(Clone, Default)]
pub struct RedirectChain {
    hops: usize,
    /// All that they said to their servers, but for those servers' own names.
    text: Arc<Vec<u8>>,
}

impl RedirectTarget {
    /// Returns where a reply leads, if it is a redirect. `address` is what the machine asked for.
    pub fn of(address: &Uri, reply: &Response) -> Option<Self> {
        let seen = http::redirect_target(address, reply)?;
        let real = reply
            .extensions()
            .get::<RealRedirect>()
            .filter(|real| real.target != seen);
        Some(Self {
            real: real.cloned(),
            seen,
        })
    }
}

impl Redirects {
    /// Opens the address `target`, to which the host `from` has redirected the chain's last
    /// request. Returns whether it did: it stays closed if the machine may have chosen its host.
    pub fn open(
        &self,
        from: &Destination,
        chain: RedirectChain,
        target: RedirectTarget,
    ) -> Result<bool, Refusal> {
        if chain.hops > MAX_HOPS {
            let sentence = format!("{from} redirected a download more than {MAX_HOPS} times");
            return Err(Refusal::forbidden("too-many-redirects", sentence));
        }
        let real = match &target.real {
            Some(real) => &real.target,
            None => &target.seen,
        };
        let Some((destination, seen)) = plain_address(&target.seen) else {
            return Ok(false);
        };
        let Some((real_destination, address)) = plain_address(real) else {
            return Ok(false);
        };
        if chain.may_name(&real_destination.host, &from.host) {
            return Ok(false);
        }

        let spelling = spelling(&seen);
        let mask = target.real.map(|real| real.mask);
        let mut opened = lock(&self.0);
        opened.retain(|earlier| earlier.spelling != spelling);
        if opened.len() >= MAX_OPENED {
            opened.pop_front();
        }
        opened.push_back(OpenedAddress {
            address,
            mask,
            from: from.clone(),
            chain,
            destination,
            spelling,
            last_used: Instant::now(),
        });
        Ok(true)
    }

    /// Returns whether any address at the destination is open.
    pub fn has_address_at(&self, destination: &Destination) -> bool {
        lock(&self.0)
            .iter()
            .any(|opened| opened.destination == *destination && opened.is_fresh())
    }

    /// Returns whether the machine knows an address at the destination only with stand-ins in it.
    pub fn has_masked_address_at(&self, destination: &Destination) -> bool {
        let is_hidden = |opened: &OpenedAddress| opened.mask.is_some() && opened.is_fresh();
        lock(&self.0)
            .iter()
            .any(|opened| opened.destination == *destination && is_hidden(opened))
    }

    /// Returns the open address that the machine knows as `address`, and keeps it open for longer.
    pub fn find(&self, address: &Uri) -> Option<OpenedAddress> {
        let spelling = spelling(address);
        let mut all = lock(&self.0);
        let opened = all
            .iter_mut()
            .find(|opened| opened.spelling == spelling && opened.is_fresh())?;
        opened.last_used = Instant::now();
        Some(opened.clone())
    }
}

impl OpenedAddress {
    fn is_fresh(&self) -> bool {
        self.last_used.elapsed() < LIFETIME
    }

    /// Returns the request to send in place of the machine's.
    pub fn request(&self, given: &Parts) -> Parts {
        let mut head = given.clone();
        head.headers = http::copy_headers(&given.headers, &PASSED_HEADERS);
        head.uri = self.address.clone();
        head
    }
}

impl RedirectChain {
    /// Returns the chain with one more request.
    pub fn with_request(&self, head: &Parts) -> Self {
        let mut text = Vec::clone(&self.text);
        if let Some(path) = head.uri.path_and_query() {
            text.extend(path.as_str().bytes());
        }
        // Servers build redirects from headers too, such as `X-Forwarded-Host` and `Referer`.
        for (name, value) in &head.headers {
            if name != header::HOST {
                text.push(b',');
                text.extend(value.as_bytes());
            }
        }
        text.push(b',');
        Self {
            hops: self.hops + 1,
            text: text.into(),
        }
    }

    /// Returns whether the requests may hold the host's name, in any spelling that a redirector
    /// would take.
    fn may_name(&self, host: &Host, redirector: &Host) -> bool {
        // An address can be written in too many ways.
        let Host::Name(name) = host else { return true };
        if self.text.len() > MAX_TEXT {
            return true;
        }
        let text = fully_decoded(&self.text);
        // Many letters of Unicode stand for one of ASCII in a host's name.
        if !text.is_ascii() {
            return true;
        }
        // Parsers of addresses skip tabs and line ends, and JSON may escape any character.
        let text = text
            .into_iter()
            .filter(|byte| byte.is_ascii_graphic() && *byte != b'\\');
        let text: String = text.map(char::from).collect();

        // A server that appends the request's text to its own name is given only the end of one.
        let is_sibling = domain(name) == domain(&redirector.to_string());
        let sought = if is_sibling { name } else { domain(name) };
        let lower = text.to_ascii_lowercase();
        let base64 = text.replace('-', "+").replace('_', "/");
        lower.contains(sought)
            || lower.contains(&hex::encode(sought))
            || in_base64(sought).any(|form| base64.contains(&form))
    }
}

/// Returns the last two labels of a name.
fn domain(name: &str) -> &str {
    match name.rmatch_indices('.').nth(1) {
        Some((dot, _)) => &name[dot + 1..],
        None => name,
    }
}

/// Returns the characters that `text` alone decides in base64, at each of three offsets.
fn in_base64(text: &str) -> impl Iterator<Item = String> {
    (0..3_usize).map(move |offset| {
        let encoded = STANDARD_NO_PAD.encode(" ".repeat(offset) + text);
        // Three bytes make four characters. Those at the ends depend on their neighbours too.
        let start = (offset * 4).div_ceil(3);
        let end = (offset + text.len()) * 4 / 3;
        encoded[start..end].to_owned()
    })
}

/// Undoes percent-encoding, however many layers of it there are.
fn fully_decoded(text: &[u8]) -> Vec<u8> {
    let mut decoded = Vec::with_capacity(text.len());
    for byte in text {
        decoded.push(*byte);
        while let [.., b'%', high, low] = decoded[..]
            && let Ok(meant) = hex::decode([high, low])
        {
            decoded.truncate(decoded.len() - 3);
            decoded.extend(meant);
        }
    }
    decoded
}

/// Returns the address with no user, password or fragment, if it is one that a redirect can open.
fn plain_address(target: &Url) -> Option<(Destination, Uri)> {
    let destination = Destination::of_url(target)?;
    let rest = &target[Position::BeforePath..Position::AfterQuery];
    let can_open = matches!(target.scheme(), "http" | "https")
        && !destination.host.is_loopback()
        && rest.len() <= MAX_TEXT;
    if !can_open {
        return None;
    }
    let address = http::address_at(&destination.origin(target.scheme()), rest).ok()?;
    Some((destination, address))
}

/// Returns an address with its escapes undone. Clients differ in which characters they escape.
fn spelling(address: &Uri) -> Vec<u8> {
    percent_decode(address.to_string().as_bytes()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn get(address: &str, headers: &[(&str, &str)]) -> Parts {
        let mut request = hyper::Request::get(address);
        for (name, value) in headers {
            request = request.header(*name, *value);
        }
        request.body(()).unwrap().into_parts().0
    }

    fn plain(address: &str) -> RedirectTarget {
        RedirectTarget {
            seen: address.parse().unwrap(),
            real: None,
        }
    }

    fn files() -> Destination {
        Destination {
            host: "files.a.test".parse().unwrap(),
            port: 443,
        }
    }

    fn opens(path: &str, headers: &[(&str, &str)], target: &str) -> bool {
        let chain = RedirectChain::default()
            .with_request(&get(&format!("https://files.a.test{path}"), headers));
        Redirects::default()
            .open(&files(), chain, plain(target))
            .unwrap()
    }

    #[test]
    fn a_host_that_the_request_names_in_any_spelling_is_not_opened() {
        let target = "https://out.elsewhere.test/x";
        let mut paths: Vec<String> = [
            "/go?to=https://out.elsewhere.test/x",
            "//OUT.Elsewhere.TEST/x",
            "/go?to=out%252eelse%25%37%37here%2Etest",
            "/go?to=out.else%09where.test",
            "/go?to=out%E3%80%82elsewhere%E3%80%82test",
            "/go?to=.elsewhere.test",
        ]
        .map(str::to_owned)
        .into();
        paths.push(format!("/{}", hex::encode_upper(target)));
        for lead in ["", "a", "ab"] {
            let url_safe = base64::engine::general_purpose::URL_SAFE;
            paths.push(format!(
                "/go/{}",
                url_safe.encode(format!("{lead}{target}"))
            ));
        }
        for path in paths {
            assert!(!opens(&path, &[], target), "{path}");
        }
        assert!(!opens(
            "/x",
            &[("x-forwarded-host", "out.elsewhere.test")],
            target
        ));
        assert!(opens("/x", &[("user-agent", "npm/11")], target));
    }

    #[test]
    fn a_name_that_only_shares_words_with_the_request_is_opened() {
        let module = "/example.test/bucketapis/test-storage/@v/v1.zip";
        assert!(opens(
            module,
            &[],
            "https://storage.bucketapis.test/1.zip?Signature=a%2Fb"
        ));
        assert!(opens(
            "/me/me.a.test/archive",
            &[("host", "files.a.test")],
            "https://b.a.test/"
        ));
    }

    #[test]
    fn no_literal_address_loopback_name_or_other_scheme_is_opened() {
        for target in [
            "https://203.0.113.7/",
            "http://[::1]/",
            "http://localhost/",
            "ftp://b.test/",
        ] {
            assert!(!opens("/x", &[], target), "{target}");
        }
    }

    #[test]
    fn only_that_address_opens_and_it_gets_no_credential() {
        let redirects = Redirects::default();
        let target = plain("https://me:word@b.test/a%7Eb?c=d#e");
        assert!(
            redirects
                .open(&files(), RedirectChain::default(), target)
                .unwrap()
        );
        for other in [
            "https://b.test/a~b",
            "https://b.test/a~b?c=d&e",
            "http://b.test/a~b?c=d",
        ] {
            assert!(redirects.find(&other.parse().unwrap()).is_none(), "{other}");
        }
        let headers = [
            ("authorization", "a"),
            ("cookie", "b"),
            ("x-key", "c"),
            ("range", "d"),
        ];
        let given = get("https://b.test/a~b?c=d", &headers);
        let sent = redirects.find(&given.uri).unwrap().request(&given);
        assert_eq!(sent.uri, "https://b.test/a%7Eb?c=d");
        assert_eq!(sent.headers.keys().collect::<Vec<_>>(), ["range"]);
    }

    #[test]
    fn a_chain_remembers_its_first_request_and_has_an_end() {
        let redirects = Redirects::default();
        let open = |chain: &RedirectChain, target: &str| {
            redirects.open(&files(), chain.clone(), plain(target))
        };
        let mut chain =
            RedirectChain::default().with_request(&get("https://files.a.test/?then=out.test", &[]));
        for _ in 0..MAX_HOPS {
            assert!(open(&chain, "https://b.test/").unwrap());
            assert!(!open(&chain, "https://out.test/").unwrap());
            chain = chain.with_request(&get("https://b.test/", &[]));
        }
        assert_eq!(
            open(&chain, "https://b.test/").unwrap_err().code,
            "too-many-redirects"
        );
    }

    #[test]
    fn the_oldest_address_gives_way() {
        let redirects = Redirects::default();
        let address = |number: usize| format!("https://b.test/{number}");
        for number in 0..=MAX_OPENED {
            redirects
                .open(&files(), RedirectChain::default(), plain(&address(number)))
                .unwrap();
        }
        let is_open = |number| redirects.find(&address(number).parse().unwrap()).is_some();
        assert!(!is_open(0) && is_open(1) && is_open(MAX_OPENED));
    }
}
