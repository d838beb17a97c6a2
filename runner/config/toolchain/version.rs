//! Versions and ranges, as the ecosystems write them. Only numbers are kept, so no text of a
//! folder's ever reaches a command.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

const MAX_NUMBERS: usize = 4;

/// The start of a version: `3.12` stands for the newest 3.12.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Version(Vec<u32>);

/// Any of its spans will do.
#[derive(Debug)]
pub struct Range(Vec<Span>);

#[derive(Debug, Default)]
struct Span {
    from: Vec<u32>,
    below: Option<Vec<u32>>,
}

impl Version {
    /// The first version in a text such as `temurin-21.0.2+13`, and what follows it.
    pub fn first_in(text: &str) -> Option<(Self, &str)> {
        let mut rest = &text[text.find(|c: char| c.is_ascii_digit())?..];
        let mut numbers = Vec::new();
        loop {
            let end = rest
                .find(|c: char| !c.is_ascii_digit())
                .unwrap_or(rest.len());
            numbers.push(
                rest[..end]
                    .parse()
                    .ok()
                    .filter(|number| *number < 1_000_000_000)?,
            );
            rest = &rest[end..];
            match rest
                .strip_prefix('.')
                .filter(|it| it.starts_with(|c: char| c.is_ascii_digit()))
            {
                Some(more) if numbers.len() < MAX_NUMBERS => rest = more,
                _ => return Some((Self(numbers), rest)),
            }
        }
    }

    pub fn starts_with(&self, start: &Self) -> bool {
        self.0.starts_with(&start.0)
    }

    /// It is cut to as many numbers as `like` has.
    #[must_use]
    pub fn series(&self, like: &Self) -> Self {
        Self(self.0.iter().copied().take(like.0.len()).collect())
    }

    /// Of the releases among `existing`, those that share most numbers with this are nearest. Of
    /// these it takes the next line above, or else the last below, at its newest.
    pub fn nearest<'a>(&self, existing: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
        let release = |text| {
            let (version, rest) = Self::first_in(text)?;
            let is_preview = rest.contains("dev")
                || rest.starts_with(['a', 'b', 'r'])
                    && rest.ends_with(|c: char| c.is_ascii_digit());
            (!is_preview).then_some((version.0, text))
        };
        let nearness = |(other, _): &(Vec<u32>, &str)| {
            let shared = other
                .iter()
                .zip(&self.0)
                .take_while(|(a, b)| a == b)
                .count();
            let [its, own] = [other, &self.0].map(|it| it.get(shared).copied().unwrap_or_default());
            let distance = if shared == self.0.len() {
                0
            } else {
                its.abs_diff(own)
            };
            (
                shared,
                its >= own,
                std::cmp::Reverse(distance),
                other.clone(),
            )
        };
        existing
            .into_iter()
            .filter_map(release)
            .max_by_key(nearness)
            .map(|(_, text)| text)
    }

    /// It sorts above every version that starts with this one.
    fn top(&self) -> Vec<u32> {
        [&self.0[..], &[u32::MAX]].concat()
    }
}

impl FromStr for Version {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let found = Self::first_in(text).map(|(version, _)| version);
        let is_whole = |it: &Self| {
            text.split('.')
                .map(str::parse)
                .eq(it.0.iter().copied().map(Ok))
        };
        found
            .filter(is_whole)
            .ok_or("expected a version of numbers, as in 17 or 3.12")
    }
}

impl TryFrom<String> for Version {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<Version> for String {
    fn from(version: Version) -> Self {
        version.to_string()
    }
}

impl fmt::Display for Version {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(
            &self
                .0
                .iter()
                .map(u32::to_string)
                .collect::<Vec<_>>()
                .join("."),
        )
    }
}

/// Without the zeros at its end, so that `3.12.0` and `3.12` are one bound.
fn bound(numbers: &[u32]) -> Vec<u32> {
    numbers[..numbers
        .iter()
        .rposition(|number| *number != 0)
        .map_or(0, |at| at + 1)]
        .to_vec()
}

/// The first version past all that start with `count` of these numbers.
fn past(numbers: &[u32], count: usize) -> Vec<u32> {
    let mut next = numbers[..count.clamp(1, numbers.len())].to_vec();
    next.last_mut().into_iter().for_each(|last| *last += 1);
    next
}

impl Range {
    /// Reads the ranges of npm, Python, Poetry, Bundler and Composer. `None` if `text` is none.
    pub fn parse(text: &str) -> Option<Self> {
        let is_range = text.contains(['<', '>', '^', '~', '|', '!']) || text.contains(" - ");
        let spans: Vec<_> = text.split('|').filter_map(Span::parse).collect();
        (is_range && !spans.is_empty()).then_some(Self(spans))
    }

    pub fn from(version: &Version) -> Self {
        Self(vec![Span {
            from: bound(&version.0),
            below: None,
        }])
    }

    /// `preferred` if that will do. Otherwise the highest below it, or the lowest series above.
    pub fn choose(&self, preferred: &Version) -> Version {
        let top = preferred.top();
        let (above, others): (Vec<_>, Vec<_>) = self.0.iter().partition(|span| span.from > top);
        if others
            .iter()
            .any(|span| span.below.as_ref().is_none_or(|below| *below > top))
        {
            return preferred.clone();
        }
        let lowest_above = above.into_iter().min_by_key(|span| &span.from).map(|span| {
            let mut series = span.from.clone();
            series.resize(preferred.0.len(), 0);
            let series = Version(series);
            span.last()
                .filter(|_| span.below < Some(series.top()))
                .unwrap_or(series)
        });
        let highest_below = others.into_iter().filter_map(Span::last).max();
        highest_below
            .or(lowest_above)
            .unwrap_or_else(|| preferred.clone())
    }
}

impl Span {
    fn parse(mut text: &str) -> Option<Self> {
        let mut span = Self::default();
        let mut is_empty = true;
        while let Some((Version(numbers), rest)) = Version::first_in(text) {
            let before = &text[..text.find(|c: char| c.is_ascii_digit())?];
            let operator: String = before.chars().filter(|c| "<>=^~!-".contains(*c)).collect();
            let count = numbers.len();
            let (is_from, below) = match &*operator {
                "!=" => (false, None),
                // What follows a version's own hyphen, as in `18.0.0-0`, is no version.
                "-" if !before.contains(" - ") => (false, None),
                "<" => (false, Some(bound(&numbers))),
                "<=" | "-" => (false, Some(past(&numbers, count))),
                ">" | ">=" => (true, None),
                "^" => (true, Some(past(&numbers, 1))),
                "~" => (true, Some(past(&numbers, 2))),
                "~=" | "~>" => (true, Some(past(&numbers, count - 1))),
                _ => (true, (!rest.contains(" - ")).then(|| past(&numbers, count))),
            };
            if is_from {
                span.from = span.from.max(bound(&numbers));
            }
            span.below = [span.below, below].into_iter().flatten().min();
            (text, is_empty) = (rest, false);
        }
        (!is_empty).then_some(span)
    }

    /// The highest version below its end.
    fn last(&self) -> Option<Version> {
        let mut numbers = self.below.clone()?;
        *numbers.last_mut()? -= 1;
        Some(Version(numbers))
    }
}
