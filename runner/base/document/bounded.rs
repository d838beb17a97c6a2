//! Bounds what a file can make of itself, since a stranger or an agent may have written it.
//!
//! A stack overflow or a failed allocation ends the whole process, and with it every session.

use std::cell::Cell;
use std::fmt;

use serde::de::{self, Deserialize, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};
use toml_parser::parser::{Event, EventKind, RecursionGuard};

/// How deep lists and objects may nest. It is below each parser's own limit.
pub const MAX_DEPTH: usize = 64;
const MAX_VALUES: usize = 4_000_000;
/// The parsers of TOML and YAML hold a hundred times a file's size before they give a value.
const MAX_TOML_OR_YAML: usize = 2 << 20;
/// YAML's scanner goes over every open bracket at each word.
const MAX_YAML_BRACKETS: usize = 1000;
/// How much YAML's aliases may add to a file.
const MAX_GROWTH: usize = 1 << 20;

/// The limit that a file has passed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Excess {
    #[error("it is nested more than {MAX_DEPTH} levels deep")]
    Depth,
    #[error("it holds more than {MAX_VALUES} values")]
    Values,
    #[error("it is larger than {} MiB", MAX_TOML_OR_YAML >> 20)]
    Size,
    #[error("it has more than {MAX_YAML_BRACKETS} opening brackets")]
    Brackets,
    #[error("its aliases add more than {} MiB to it", MAX_GROWTH >> 20)]
    Aliases,
}

/// Refuses YAML that its parser would take too long over.
pub fn check_yaml(text: &str) -> Result<(), Excess> {
    if text.len() > MAX_TOML_OR_YAML {
        return Err(Excess::Size);
    }
    if text.matches(['[', '{']).count() > MAX_YAML_BRACKETS {
        return Err(Excess::Brackets);
    }
    Ok(())
}

/// Refuses XML that is too deep to walk. Its parser does not recurse.
pub fn check_xml(document: &roxmltree::Document) -> Result<(), Excess> {
    let mut elements = document.descendants().filter(roxmltree::Node::is_element);
    // A node's ancestors begin with itself, and end with the document.
    let is_too_deep = elements.any(|element| element.ancestors().nth(MAX_DEPTH + 1).is_some());
    if is_too_deep {
        Err(Excess::Depth)
    } else {
        Ok(())
    }
}

/// Refuses TOML whose tree would be too deep even to drop.
///
/// The parser bounds brackets and the parts of a key each by itself, and they multiply.
pub fn check_toml(text: &str) -> Result<(), Excess> {
    if text.len() > MAX_TOML_OR_YAML {
        return Err(Excess::Size);
    }
    let mut nesting = TomlNesting::default();
    let mut follow = |event: Event| nesting.follow(event.kind());
    let max_brackets = u32::try_from(MAX_DEPTH).unwrap_or(u32::MAX);
    let mut guarded = RecursionGuard::new(&mut follow, max_brackets);
    let tokens = toml_parser::Source::new(text).lex().into_vec();
    toml_parser::parser::parse_document(&tokens, &mut guarded, &mut ());
    if nesting.deepest > MAX_DEPTH {
        Err(Excess::Depth)
    } else {
        Ok(())
    }
}

/// Follows the events of TOML's parser, to find how deep the tree would be.
#[derive(Default)]
struct TomlNesting {
    /// The depth of the table or list that is being read.
    depth: usize,
    /// The parts of its latest key.
    key_parts: usize,
    follows_dot: bool,
    /// `depth` and `key_parts`, as they were at each bracket that is still open.
    outer: Vec<(usize, usize)>,
    deepest: usize,
}

impl TomlNesting {
    fn follow(&mut self, event: EventKind) {
        match event {
            EventKind::KeySep => self.follows_dot = true,
            EventKind::SimpleKey => {
                let is_continued = std::mem::take(&mut self.follows_dot);
                self.key_parts = if is_continued { self.key_parts + 1 } else { 1 };
            }
            EventKind::StdTableOpen | EventKind::ArrayTableOpen => {
                self.depth = 0;
                self.key_parts = 0;
            }
            EventKind::StdTableClose | EventKind::ArrayTableClose => {
                self.depth = std::mem::take(&mut self.key_parts);
            }
            EventKind::InlineTableOpen | EventKind::ArrayOpen => {
                self.outer.push((self.depth, self.key_parts));
                self.depth += self.key_parts;
                self.key_parts = 1;
            }
            EventKind::InlineTableClose | EventKind::ArrayClose => {
                (self.depth, self.key_parts) = self.outer.pop().unwrap_or_default();
            }
            _ => {}
        }
        self.deepest = self.deepest.max(self.depth + self.key_parts);
    }
}

/// A value within the limits, for a parser that takes no [`Budget`] and has no aliases.
pub struct Bounded(pub Value);

impl<'de> Deserialize<'de> for Bounded {
    fn deserialize<D: Deserializer<'de>>(parser: D) -> Result<Self, D::Error> {
        Budget::of(usize::MAX).build(parser).map(Self)
    }
}

/// How many more values and bytes one file may make.
pub struct Budget {
    values: Cell<usize>,
    /// The bytes that are left. A value costs one, and a text its length more.
    bytes: Cell<usize>,
    excess: Cell<Option<Excess>>,
}

impl Budget {
    pub fn for_yaml(text: &str) -> Self {
        // An escape can stand for more bytes than it has, but never for twice as many.
        Self::of(2 * text.len() + MAX_GROWTH)
    }

    fn of(bytes: usize) -> Self {
        Self {
            values: MAX_VALUES.into(),
            bytes: bytes.into(),
            excess: None.into(),
        }
    }

    /// Builds the file's value, and stops at the first limit.
    pub fn build<'de, D: Deserializer<'de>>(&self, parser: D) -> Result<Value, D::Error> {
        Builder {
            budget: self,
            depth: 0,
        }
        .deserialize(parser)
    }

    /// Returns the limit that stopped the parser, if one did.
    pub fn excess(&self) -> Option<Excess> {
        self.excess.get()
    }

    fn refuse<E: de::Error>(&self, excess: Excess) -> E {
        self.excess.set(Some(excess));
        E::custom(excess)
    }

    fn spend<E: de::Error>(&self, values: usize, bytes: usize) -> Result<(), E> {
        let Some(values_left) = self.values.get().checked_sub(values) else {
            return Err(self.refuse(Excess::Values));
        };
        self.values.set(values_left);

        let Some(bytes_left) = self.bytes.get().checked_sub(values + bytes) else {
            return Err(self.refuse(Excess::Aliases));
        };
        self.bytes.set(bytes_left);
        Ok(())
    }
}

/// Builds one value at a known depth, and charges it to the budget.
#[derive(Clone, Copy)]
struct Builder<'a> {
    budget: &'a Budget,
    depth: usize,
}

impl Builder<'_> {
    /// Returns the builder for the items of a list or an object, unless they would be too deep.
    fn inner<E: de::Error>(self) -> Result<Self, E> {
        if self.depth == MAX_DEPTH {
            return Err(self.budget.refuse(Excess::Depth));
        }
        Ok(Self {
            depth: self.depth + 1,
            ..self
        })
    }
}

impl<'de> DeserializeSeed<'de> for Builder<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<Value, D::Error> {
        self.budget.spend(1, 0)?;
        parser.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Builder<'_> {
    type Value = Value;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a value that JSON can hold")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Value, E> {
        Ok(flag.into())
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_f64<E>(self, number: f64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Value, E> {
        self.budget.spend(0, text.len())?;
        Ok(text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let inner = self.inner()?;
        let mut list = Vec::new();
        while let Some(item) = items.next_element_seed(inner)? {
            list.push(item);
        }
        Ok(list.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Value, A::Error> {
        let inner = self.inner()?;
        let mut object = Map::new();
        while let Some(name) = fields.next_key::<String>()? {
            self.budget.spend(0, name.len())?;
            object.insert(name, fields.next_value_seed(inner)?);
        }
        Ok(object.into())
    }
}
