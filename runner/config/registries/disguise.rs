//! The stand-in for a registry's address that may hold a token, and the way back from it.
//!
//! Each part of the path that is not [ordinary](super::ordinary) is swapped for a stand-in of the
//! same length, so that a reply keeps its length when the part is swapped there too. The query is
//! left out.

use percent_encoding::percent_decode_str;
use url::{Url, form_urlencoded};

use super::ordinary::{is_ordinary, is_unique, unknown};
use crate::base::digest;
use crate::base::host::{Destination, Host};
use crate::base::secret::Secret;

/// How a slash may be written in JSON, and in a query.
const SLASHES: [&str; 4] = ["/", "\\/", "%2F", "%2f"];
/// It is hidden with the token that follows it. After it, micromamba would ask for asterisks.
const CONDA_MARK: &str = "t/";
/// A shorter text occurs by chance, in a date or a length.
const SHORTEST_BARE: usize = 6;

pub struct Disguise {
    origin: String,
    /// As the machine knows it.
    path: String,
    query: Option<String>,
    /// In the order of the address.
    parts: Vec<Part>,
}

/// A segment of the path, or a value in the query, that stays on the host.
struct Part {
    place: Place,
    /// The ways in which a server may write it, the longest first.
    spellings: Vec<Swap>,
    /// The part as the person wrote it.
    real: String,
    is_unique: bool,
}

enum Place {
    /// What is before it, up to its slash, in the machine's address and in the real one.
    Path { seen: String, real: String },
    /// The parameter's name and its `=`.
    Query(String),
}

/// Two texts of the same length.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Swap {
    pub real: String,
    pub seen: String,
}

/// What to swap in a reply, in this order.
#[derive(Debug, Clone, Default)]
pub struct Swaps {
    /// Parts that cannot be mistaken for anything else.
    pub unique: Vec<Swap>,
    /// The others, with enough around them to show that they are in an address.
    pub in_addresses: Vec<Swap>,
    /// The others alone, for a reply that no program relies on.
    pub bare: Vec<Swap>,
}

/// Hands out stand-ins. They are the same at each launch, and tell nothing of what they stand for.
#[derive(Default)]
pub struct StandIns {
    /// Keeps them apart from those of other settings.
    salt: String,
    hidden: Vec<String>,
}

impl StandIns {
    pub fn new(salt: String) -> Self {
        Self {
            salt,
            hidden: Vec::new(),
        }
    }

    /// Returns the text whose start stands for `real`.
    fn pattern(&mut self, real: &str) -> String {
        let number = self
            .hidden
            .iter()
            .position(|known| known == real)
            .unwrap_or_else(|| {
                self.hidden.push(real.to_owned());
                self.hidden.len() - 1
            });
        let mark = digest::short([&self.salt, &number.to_string()]);
        format!("{}-stand-in-", &mark[..4])
    }
}

impl Part {
    fn new(real: &str, place: Place, host: &Host, stand_ins: &mut StandIns) -> Self {
        let pattern = stand_ins.pattern(real);
        let decoded = percent_decode_str(real).decode_utf8_lossy().into_owned();
        let encoded = form_urlencoded::byte_serialize(decoded.as_bytes()).collect();
        let alone = real.strip_prefix(CONDA_MARK).unwrap_or(real).to_owned();
        let mut spellings = vec![real.to_owned(), alone, decoded, encoded];
        spellings.sort_by_key(|spelling| std::cmp::Reverse(spelling.len()));
        spellings.dedup();
        let swap = |real: String| {
            let seen = pattern
                .chars()
                .chain(std::iter::repeat('0'))
                .take(real.len())
                .collect();
            Swap { real, seen }
        };
        let is_unique = is_unique(real, host);
        if is_unique {
            // Known as a secret, it is masked in all that the runner prints.
            Secret::new(real);
        }
        let spellings = spellings.into_iter().map(swap).collect();
        Self {
            place,
            spellings,
            real: real.to_owned(),
            is_unique,
        }
    }

    fn seen(&self) -> &str {
        let own = self
            .spellings
            .iter()
            .find(|spelling| spelling.real == self.real);
        &own.expect("its own spelling is among them").seen
    }

    /// Whether the request has the real part, as it has if the folder's own files name the
    /// registry.
    fn is_known_to(&self, request: &str) -> bool {
        match &self.place {
            Place::Path { real, .. } => request.starts_with(&format!("{real}{}", self.real)),
            Place::Query(name) => request.contains(&format!("{name}{}", self.real)),
        }
    }

    /// What is before and after it where an address at `origin` is written out.
    fn surroundings(&self, origin: &str) -> Vec<(String, String)> {
        let authority = origin.rsplit('/').next().unwrap_or(origin);
        let around = match &self.place {
            Place::Query(name) => return vec![(name.clone(), String::new())],
            Place::Path { seen, .. } if seen == "/" => {
                vec![(format!("{authority}/"), ""), ("/".to_owned(), "/")]
            }
            Place::Path { seen, .. } => vec![(seen.clone(), "")],
        };
        let spelled = |(before, after): (String, &'static str)| {
            SLASHES.map(|slash| (before.replace('/', slash), after.replace('/', slash)))
        };
        around.into_iter().flat_map(spelled).collect()
    }
}

impl Disguise {
    /// `None` if the address is an ordinary one.
    pub fn of(url: &Url, destination: &Destination, stand_ins: &mut StandIns) -> Option<Self> {
        let host = &destination.host;
        let mut parts = Vec::new();
        let mut seen = String::new();
        let mut real = String::new();
        let mut before = "";
        let mut segments = url.path_segments()?.peekable();
        while let Some(segment) = segments.next() {
            let token = segments.next_if(|next| segment == "t" && !is_ordinary(next, "t", host));
            let marked = token.map(|token| format!("{CONDA_MARK}{token}"));
            let text = marked.as_deref().unwrap_or(segment);
            seen.push('/');
            real.push('/');
            if token.is_none() && is_ordinary(segment, before, host) {
                seen += segment;
            } else {
                let place = Place::Path {
                    seen: seen.clone(),
                    real: real.clone(),
                };
                let part = Part::new(text, place, host, stand_ins);
                seen += part.seen();
                parts.push(part);
            }
            real += text;
            before = token.unwrap_or(segment);
        }
        let query = url.query().filter(|query| !query.is_empty());
        for parameter in query.into_iter().flat_map(|query| query.split('&')) {
            let (name, value) = parameter.split_at(parameter.find('=').map_or(0, |at| at + 1));
            let is_long = unknown(value, host).len() >= SHORTEST_BARE;
            if is_long || !is_ordinary(value, name.trim_end_matches('='), host) {
                parts.push(Part::new(
                    value,
                    Place::Query(name.to_owned()),
                    host,
                    stand_ins,
                ));
            }
        }
        let origin = destination.origin(url.scheme());
        let is_needed = !parts.is_empty() || query.is_some();
        is_needed.then(|| Self {
            origin,
            path: seen,
            query: query.map(str::to_owned),
            parts,
        })
    }

    /// The address that a machine gets.
    pub fn address(&self) -> String {
        format!("{}{}", self.origin, self.path)
    }

    pub fn is_at(&self, origin: &str) -> bool {
        self.origin == origin
    }

    /// The real path for one of the machine's, and the number of parts that were put back. A part
    /// goes only to its own place: elsewhere the server might pass it on, or echo it in another
    /// form.
    pub fn real_path(&self, path: &str) -> (usize, String) {
        let found = self
            .parts
            .iter()
            .enumerate()
            .rev()
            .find_map(|(index, part)| {
                let Place::Path { seen, real } = &part.place else {
                    return None;
                };
                let rest = path.strip_prefix(seen)?;
                let rest = part
                    .spellings
                    .iter()
                    .find_map(|one| rest.strip_prefix(&one.seen))?;
                Some((index + 1, format!("{real}{}{rest}", part.real)))
            });
        found.unwrap_or_else(|| (0, path.to_owned()))
    }

    /// The request's query with the address's own, if the request is below the address or has a
    /// stand-in from that query. It comes with the length of the address's path.
    pub fn real_query(&self, path: &str, given: &str) -> Option<(usize, String)> {
        let own = self.query.as_deref()?;
        let has_stand_in = |parameter: &str| {
            let in_query = self
                .parts
                .iter()
                .filter(|part| matches!(part.place, Place::Query(_)));
            in_query
                .flat_map(|part| &part.spellings)
                .any(|one| parameter.ends_with(&one.seen))
        };
        let rest = path.strip_prefix(self.path.trim_end_matches('/'));
        let is_below = rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'));
        if !is_below && !given.split('&').any(has_stand_in) {
            return None;
        }
        let is_own = |parameter: &str| {
            own.split('&')
                .any(|one| one.split('=').next() == parameter.split('=').next())
        };
        let others = given
            .split('&')
            .filter(|one| !one.is_empty() && !is_own(one));
        let all: Vec<_> = others
            .filter(|one| !has_stand_in(one))
            .chain([own])
            .collect();
        Some((self.path.len(), all.join("&")))
    }

    /// Adds what the reply to a request must not show. `request` is the machine's path and query.
    pub fn add_swaps(&self, request: &str, swaps: &mut Swaps) {
        for part in self.parts.iter().filter(|part| !part.is_known_to(request)) {
            if part.is_unique {
                swaps.unique.extend(part.spellings.clone());
                continue;
            }
            for (before, after) in part.surroundings(&self.origin) {
                swaps
                    .in_addresses
                    .extend(part.spellings.iter().map(|one| Swap {
                        real: format!("{before}{}{after}", one.real),
                        seen: format!("{before}{}{after}", one.seen),
                    }));
            }
            let long = part
                .spellings
                .iter()
                .filter(|one| one.real.len() >= SHORTEST_BARE);
            swaps.bare.extend(long.cloned());
        }
    }
}
