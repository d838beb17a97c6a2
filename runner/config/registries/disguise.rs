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

/// The ways to write a slash: plain, in JSON, and in a query.
const SLASHES: [&str; 4] = ["/", "\\/", "%2F", "%2f"];
/// What comes before a token in a conda channel's path. It is hidden with the token, since after it
/// micromamba would ask for asterisks.
const CONDA_MARK: &str = "t/";
/// The length from which a part is looked for by itself. A shorter text occurs by chance, in a date
/// or a length.
const SHORTEST_BARE: usize = 6;
/// How many hex digits tell one stand-in from another.
const MARK_LENGTH: usize = 4;

/// An address as a machine gets it, with the parts that were hidden from it.
pub struct Disguise {
    origin: String,
    /// The path as the machine knows it.
    path: String,
    query: Option<String>,
    /// The hidden parts, in the order of the address.
    parts: Vec<HiddenPart>,
}

/// A segment of the path, or a value in the query, that stays on the host.
struct HiddenPart {
    position: Position,
    /// The ways in which a server may write it, the longest first.
    spellings: Vec<Swap>,
    /// The part as the person wrote it.
    real: String,
    is_unique: bool,
}

/// Where in an address a hidden part is.
enum Position {
    /// What is before it, up to its slash, in the machine's address and in the real one.
    Path { seen: String, real: String },
    /// The parameter's name and its `=`.
    Query(String),
}

/// A real text, and the one of the same length that a machine sees in its place.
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
        let number = if let Some(position) = self.hidden.iter().position(|known| known == real) {
            position
        } else {
            self.hidden.push(real.to_owned());
            self.hidden.len() - 1
        };
        let mark = digest::short([&self.salt, &number.to_string()]);
        format!("{}-stand-in-", &mark[..MARK_LENGTH])
    }
}

impl HiddenPart {
    fn new(real: &str, position: Position, host: &Host, stand_ins: &mut StandIns) -> Self {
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
            position,
            spellings,
            real: real.to_owned(),
            is_unique,
        }
    }

    /// Returns the stand-in for the part as the person wrote it.
    fn seen(&self) -> &str {
        let own = self
            .spellings
            .iter()
            .find(|spelling| spelling.real == self.real);
        &own.expect("its own spelling is among them").seen
    }

    /// Returns whether the request has the real part, as it has if the folder's own files name the
    /// registry.
    fn is_known_to(&self, request: &str) -> bool {
        match &self.position {
            Position::Path { real, .. } => request.starts_with(&format!("{real}{}", self.real)),
            Position::Query(name) => request.contains(&format!("{name}{}", self.real)),
        }
    }

    /// Returns what is before and after it where an address at `origin` is written out.
    fn contexts(&self, origin: &str) -> Vec<(String, String)> {
        let authority = origin.rsplit('/').next().unwrap_or(origin);
        let around = match &self.position {
            Position::Query(name) => return vec![(name.clone(), String::new())],
            Position::Path { seen, .. } if seen == "/" => {
                vec![(format!("{authority}/"), ""), ("/".to_owned(), "/")]
            }
            Position::Path { seen, .. } => vec![(seen.clone(), "")],
        };
        let spelled = |(before, after): (String, &'static str)| {
            SLASHES.map(|slash| (before.replace('/', slash), after.replace('/', slash)))
        };
        around.into_iter().flat_map(spelled).collect()
    }
}

/// Returns a hidden part for each value in `query` that could be a token.
fn hide_in_query(query: &str, host: &Host, stand_ins: &mut StandIns) -> Vec<HiddenPart> {
    let mut parts = Vec::new();
    for parameter in query.split('&') {
        let (name, value) = match parameter.find('=') {
            Some(at) => parameter.split_at(at + 1),
            None => ("", parameter),
        };
        let is_long = unknown(value, host).len() >= SHORTEST_BARE;
        if is_long || !is_ordinary(value, name.trim_end_matches('='), host) {
            let position = Position::Query(name.to_owned());
            parts.push(HiddenPart::new(value, position, host, stand_ins));
        }
    }
    parts
}

fn parameter_name(parameter: &str) -> &str {
    parameter.split('=').next().unwrap_or(parameter)
}

impl Disguise {
    /// Hides the parts of `url` that could be tokens. It returns `None` for an ordinary address.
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
                let position = Position::Path {
                    seen: seen.clone(),
                    real: real.clone(),
                };
                let part = HiddenPart::new(text, position, host, stand_ins);
                seen += part.seen();
                parts.push(part);
            }
            real += text;
            before = token.unwrap_or(segment);
        }
        let query = url.query().filter(|query| !query.is_empty());
        if let Some(query) = query {
            parts.extend(hide_in_query(query, host, stand_ins));
        } else if parts.is_empty() {
            return None;
        }
        Some(Self {
            origin: destination.origin(url.scheme()),
            path: seen,
            query: query.map(str::to_owned),
            parts,
        })
    }

    /// Returns the address that a machine gets.
    pub fn address(&self) -> String {
        format!("{}{}", self.origin, self.path)
    }

    pub fn is_at(&self, origin: &str) -> bool {
        self.origin == origin
    }

    /// Returns the number of parts that were put back, and the real path for one of the machine's.
    ///
    /// A part goes only to its own place: elsewhere the server might pass it on, or echo it in
    /// another form.
    pub fn real_path(&self, path: &str) -> (usize, String) {
        for (index, part) in self.parts.iter().enumerate().rev() {
            let Position::Path { seen, real } = &part.position else {
                continue;
            };
            let Some(below) = path.strip_prefix(seen) else {
                continue;
            };
            for spelling in &part.spellings {
                if let Some(rest) = below.strip_prefix(&spelling.seen) {
                    return (index + 1, format!("{real}{}{rest}", part.real));
                }
            }
        }
        (0, path.to_owned())
    }

    /// Returns the request's query with the address's own, if the request is below the address or
    /// has a stand-in from that query. It comes with the length of the address's path.
    pub fn real_query(&self, path: &str, given: &str) -> Option<(usize, String)> {
        let own = self.query.as_deref()?;
        let has_stand_in = |parameter: &str| {
            let in_query = self
                .parts
                .iter()
                .filter(|part| matches!(part.position, Position::Query(_)));
            in_query
                .flat_map(|part| &part.spellings)
                .any(|spelling| parameter.ends_with(&spelling.seen))
        };
        let rest = path.strip_prefix(self.path.trim_end_matches('/'));
        let is_below = rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'));
        if !is_below && !given.split('&').any(has_stand_in) {
            return None;
        }
        let is_own = |parameter: &str| {
            own.split('&')
                .map(parameter_name)
                .any(|name| name == parameter_name(parameter))
        };
        let mut all: Vec<_> = given
            .split('&')
            .filter(|parameter| {
                !parameter.is_empty() && !is_own(parameter) && !has_stand_in(parameter)
            })
            .collect();
        all.push(own);
        Some((self.path.len(), all.join("&")))
    }

    /// Adds what the reply to a request must not show. `request` is the machine's path and query.
    pub fn add_swaps(&self, request: &str, swaps: &mut Swaps) {
        for part in self.parts.iter().filter(|part| !part.is_known_to(request)) {
            if part.is_unique {
                swaps.unique.extend(part.spellings.clone());
                continue;
            }
            for (before, after) in part.contexts(&self.origin) {
                swaps
                    .in_addresses
                    .extend(part.spellings.iter().map(|spelling| Swap {
                        real: format!("{before}{}{after}", spelling.real),
                        seen: format!("{before}{}{after}", spelling.seen),
                    }));
            }
            let long = part
                .spellings
                .iter()
                .filter(|spelling| spelling.real.len() >= SHORTEST_BARE);
            swaps.bare.extend(long.cloned());
        }
    }
}
