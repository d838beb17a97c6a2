//! Versions and ranges, as the ecosystems write them. Only numbers are kept, so no text of a
//! folder's ever reaches a command.

use std::cmp::Reverse;
use std::fmt;
use std::str::FromStr;

use serde_with::{DeserializeFromStr, SerializeDisplay};

const MAX_NUMBERS: usize = 4;
/// Each number of a version is below this.
const NUMBER_LIMIT: u32 = 1_000_000_000;

/// The start of a version: `3.12` stands for the newest 3.12.
#[derive(
    Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, SerializeDisplay, DeserializeFromStr,
)]
pub struct Version(Vec<u32>);

/// A set of versions: those in any of its spans.
#[derive(Debug)]
pub struct Range(Vec<Span>);

/// The versions from `from`, up to but not including `below`.
#[derive(Debug, Default)]
struct Span {
    from: Vec<u32>,
    below: Option<Vec<u32>>,
}

impl Version {
    /// Returns the first version in a text such as `temurin-21.0.2+13`, and what follows it.
    pub fn first_in(text: &str) -> Option<(Self, &str)> {
        let mut rest = &text[text.find(is_digit)?..];
        let mut numbers = Vec::new();
        loop {
            let end = rest.find(|letter| !is_digit(letter)).unwrap_or(rest.len());
            let number: u32 = rest[..end].parse().ok()?;
            if number >= NUMBER_LIMIT {
                return None;
            }
            numbers.push(number);
            rest = &rest[end..];
            match rest.strip_prefix('.') {
                Some(more) if more.starts_with(is_digit) && numbers.len() < MAX_NUMBERS => {
                    rest = more
                }
                _ => return Some((Self(numbers), rest)),
            }
        }
    }

    pub fn starts_with(&self, start: &Self) -> bool {
        self.0.starts_with(&start.0)
    }

    /// Returns the version cut to as many numbers as `like` has.
    #[must_use]
    pub fn series(&self, like: &Self) -> Self {
        Self(self.0.iter().copied().take(like.0.len()).collect())
    }

    /// Returns the release among `existing` that is nearest to this version.
    ///
    /// Those that share most numbers with it are nearest. Of these it takes the next line above, or
    /// else the last below, at its newest.
    pub fn nearest<'a>(&self, existing: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
        let releases = existing
            .into_iter()
            .filter_map(|text| Some((Self::of_release(text)?, text)));
        let (_, text) = releases.max_by_key(|(release, _)| self.nearness(release))?;
        Some(text)
    }

    /// Returns the version in `text`, unless that is a preview such as `3.12.0rc1`.
    fn of_release(text: &str) -> Option<Self> {
        let (version, rest) = Self::first_in(text)?;
        let is_numbered_preview = rest.starts_with(['a', 'b', 'r']) && rest.ends_with(is_digit);
        if is_numbered_preview || rest.contains("dev") {
            return None;
        }
        Some(version)
    }

    /// Returns a key that is greater for a release that is nearer to this version.
    fn nearness(&self, release: &Self) -> (usize, bool, Reverse<u32>, Self) {
        let pairs = release.0.iter().zip(&self.0);
        let shared = pairs.take_while(|(theirs, own)| theirs == own).count();
        let theirs = release.0.get(shared).copied().unwrap_or_default();
        let own = self.0.get(shared).copied().unwrap_or_default();
        let distance = if shared == self.0.len() {
            0
        } else {
            theirs.abs_diff(own)
        };
        (shared, theirs >= own, Reverse(distance), release.clone())
    }

    /// Returns a bound that sorts above every version that starts with this one.
    fn top(&self) -> Vec<u32> {
        [&self.0[..], &[u32::MAX]].concat()
    }
}

impl FromStr for Version {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str = "expected a version of numbers, as in 17 or 3.12";
        let (version, _) = Self::first_in(text).ok_or(EXPECTED)?;
        let written: Result<Vec<u32>, _> = text.split('.').map(str::parse).collect();
        let is_whole_text = written.is_ok_and(|numbers| numbers == version.0);
        if is_whole_text {
            Ok(version)
        } else {
            Err(EXPECTED)
        }
    }
}

impl From<Version> for String {
    fn from(version: Version) -> Self {
        version.to_string()
    }
}

impl fmt::Display for Version {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let numbers: Vec<_> = self.0.iter().map(u32::to_string).collect();
        out.write_str(&numbers.join("."))
    }
}

/// Returns `numbers` without the zeros at their end, so that `3.12.0` and `3.12` are one bound.
fn bound(numbers: &[u32]) -> Vec<u32> {
    let mut bound = numbers.to_vec();
    while bound.last() == Some(&0) {
        bound.pop();
    }
    bound
}

/// Returns the first version past all that start with `count` of these numbers.
fn past(numbers: &[u32], count: usize) -> Vec<u32> {
    let mut next = numbers[..count.clamp(1, numbers.len())].to_vec();
    if let Some(last) = next.last_mut() {
        *last += 1;
    }
    next
}

fn is_digit(letter: char) -> bool {
    letter.is_ascii_digit()
}

impl Range {
    /// Reads the ranges of npm, Python, Poetry, Bundler and Composer. It returns `None` if `text`
    /// is no range.
    pub fn parse(text: &str) -> Option<Self> {
        let is_range = text.contains(['<', '>', '^', '~', '|', '!']) || text.contains(" - ");
        let spans: Vec<_> = text.split('|').filter_map(Span::parse).collect();
        if !is_range || spans.is_empty() {
            return None;
        }
        Some(Self(spans))
    }

    /// Returns the range of `version` and all later ones.
    pub fn at_least(version: &Version) -> Self {
        Self(vec![Span {
            from: bound(&version.0),
            below: None,
        }])
    }

    /// Returns `preferred` if the range admits it. Otherwise it returns the highest version below
    /// that, or else the lowest series above.
    pub fn choose(&self, preferred: &Version) -> Version {
        let top = preferred.top();
        let (above, others): (Vec<_>, Vec<_>) = self.0.iter().partition(|span| span.from > top);
        let reaches_preferred = |span: &&Span| span.below.as_ref().is_none_or(|below| *below > top);
        if others.iter().any(reaches_preferred) {
            return preferred.clone();
        }
        if let Some(highest_below) = others.into_iter().filter_map(Span::last).max() {
            return highest_below;
        }
        match above.into_iter().min_by_key(|span| &span.from) {
            Some(span) => span.first_series(preferred),
            None => preferred.clone(),
        }
    }
}

impl Span {
    /// Reads constraints that must all hold, such as `>=3.8, <3.12`.
    fn parse(mut text: &str) -> Option<Self> {
        let mut span = Self::default();
        let mut is_empty = true;
        while let Some((Version(numbers), rest)) = Version::first_in(text) {
            let before = &text[..text.find(is_digit)?];
            let operator: String = before
                .chars()
                .filter(|sign| "<>=^~!-".contains(*sign))
                .collect();
            let count = numbers.len();
            let (is_lower_bound, below) = match &*operator {
                "!=" => (false, None),
                // What follows a version's own hyphen, as in `18.0.0-0`, is no version.
                "-" if !before.contains(" - ") => (false, None),
                "<" => (false, Some(bound(&numbers))),
                "<=" | "-" => (false, Some(past(&numbers, count))),
                ">" | ">=" => (true, None),
                "^" => (true, Some(past(&numbers, 1))),
                "~" => (true, Some(past(&numbers, 2))),
                "~=" | "~>" => (true, Some(past(&numbers, count - 1))),
                // In `16 - 20`, the second version gives the end.
                _ if rest.contains(" - ") => (true, None),
                _ => (true, Some(past(&numbers, count))),
            };
            if is_lower_bound {
                span.from = span.from.max(bound(&numbers));
            }
            if let Some(below) = below
                && span.below.as_ref().is_none_or(|known| below < *known)
            {
                span.below = Some(below);
            }
            text = rest;
            is_empty = false;
        }
        if is_empty { None } else { Some(span) }
    }

    /// Returns the highest version below its end.
    fn last(&self) -> Option<Version> {
        let mut numbers = self.below.clone()?;
        *numbers.last_mut()? -= 1;
        Some(Version(numbers))
    }

    /// Returns the series at its start, with as many numbers as `like` has. If the span ends within
    /// that series, it returns the span's last version.
    fn first_series(&self, like: &Version) -> Version {
        let mut numbers = self.from.clone();
        numbers.resize(like.0.len(), 0);
        let series = Version(numbers);
        match self.last() {
            Some(last) if self.below < Some(series.top()) => last,
            _ => series,
        }
    }
}
