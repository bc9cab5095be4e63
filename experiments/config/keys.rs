//! Reads typed values from a table, with errors that give the place and the nearest valid name.

use super::node::{Layer, Node, Value};
use super::quantity::Count;
use crate::failure::{Failure, Result, suggestion};

/// A type that a value can be read as.
pub(crate) trait Parse: Sized {
    /// Completes "`key` must be".
    const EXPECTED: &str;

    fn parse(node: &Node) -> Option<Self>;
}

/// One table of a point's keys. Its errors give the file and the line.
#[derive(Clone)]
pub struct Keys<'a> {
    pub(crate) node: &'a Node,
    /// The dotted keys that lead here, with a final dot.
    prefix: String,
}

impl<'a> Keys<'a> {
    pub(crate) fn root(node: &'a Node) -> Self {
        Self { node, prefix: String::new() }
    }

    /// Refuses keys other than the `used` ones. A default may also be one of `used_elsewhere`.
    pub(crate) fn allow(&self, used: &[&[&str]], used_elsewhere: &[&[&str]]) -> Result<()> {
        let (used, used_elsewhere) = (used.concat(), used_elsewhere.concat());
        for (key, node) in self.node.entries().iter().filter(|(key, _)| !used.contains(&key.as_str())) {
            let name = self.name(key);
            if !used_elsewhere.contains(&key.as_str()) {
                return Err(node.error(format!("unknown key `{name}`; {}", suggestion(key, used.iter().copied()))));
            }
            if node.layer != Layer::Defaults {
                return Err(node.error(format!("`{name}` does not apply here; these do: `{}`", used.join("`, `"))));
            }
        }
        Ok(())
    }

    /// Whether the key is there, and not merely as a default.
    pub(crate) fn is_own(&self, key: &str) -> bool {
        self.node.get(key).is_some_and(|node| node.layer != Layer::Defaults)
    }

    /// Whether a sweep or the command line gives the key.
    pub(crate) fn varies(&self, key: &str) -> bool {
        self.node.get(key).is_some_and(|node| node.layer >= Layer::Sweep)
    }

    /// Text in which each `{key}` stands for that key's value, made fit for the name of a file.
    pub(crate) fn with_placeholders(&self, key: &str) -> Result<Option<String>> {
        let Some(text) = self.get::<String>(key)? else { return Ok(None) };
        let mut pieces = text.split('{');
        let start = pieces.next().unwrap_or_default().to_owned();
        let filled = pieces.try_fold(start, |filled, piece| {
            let (name, rest) = piece.split_once('}').ok_or_else(|| self.error(key, "a `{` is never closed"))?;
            let node = name.split('.').try_fold(self.node, Node::get).ok_or_else(|| {
                let hint = suggestion(name, self.node.leaves().iter().map(|leaf| leaf.0.as_str()));
                self.error(key, format!("`{{{name}}}` is no key of this point; {hint}"))
            })?;
            let is_fit = |letter: char| letter.is_alphanumeric() || "+-_.^".contains(letter);
            let value = crate::text::value(&node.to_json());
            let words = value
                .split(|letter| !is_fit(letter))
                .map(|word| word.trim_matches('.'))
                .filter(|word| !word.is_empty());
            Ok(filled + &Vec::from_iter(words).join("_") + rest)
        });
        filled.map(Some)
    }

    pub(crate) fn name(&self, key: &str) -> String {
        format!("{}{key}", self.prefix)
    }

    /// An error at a key's value, or at the table if it has no such key.
    pub fn error(&self, key: &str, message: impl std::fmt::Display) -> Failure {
        self.node.get(key).unwrap_or(self.node).error(format!("`{}`: {message}", self.name(key)))
    }

    /// A key's value, as a `bool`, `u32`, `u64`, `usize`, `f64`, `String` or `Duration`, or as a `Vec` of
    /// `u32`, `usize` or `String`. A whole number may be written as a count, such as `"2^20"`.
    #[expect(private_bounds, reason = "the list of types is closed")]
    pub fn get<T: Parse>(&self, key: &str) -> Result<Option<T>> {
        let wrong =
            |node: &Node| node.error(format!("`{}` must be {}, not {}", self.name(key), T::EXPECTED, node.to_json()));
        self.node.get(key).map(|node| T::parse(node).ok_or_else(|| wrong(node))).transpose()
    }

    /// The same for a key that must be there.
    #[expect(private_bounds, reason = "the list of types is closed")]
    pub fn require<T: Parse>(&self, key: &str) -> Result<T> {
        self.get(key)?.ok_or_else(|| self.missing(key))
    }

    pub(crate) fn missing(&self, key: &str) -> Failure {
        self.node.error(format!("`{}` is missing", self.name(key)))
    }

    /// A count of at least one.
    pub(crate) fn positive(&self, key: &str) -> Result<Option<u64>> {
        match self.get(key)? {
            Some(Count(0)) => Err(self.error(key, "must be at least 1")),
            count => Ok(count.map(|count| count.0)),
        }
    }

    /// One of some names, in any letter case.
    pub fn choice<T: Clone>(&self, key: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let choose = |text: String| {
            let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text.trim()));
            let unknown = || {
                self.error(
                    key,
                    format!("unknown value `{text}`; {}", suggestion(&text, choices.iter().map(|choice| choice.0))),
                )
            };
            chosen.map(|choice| choice.1.clone()).ok_or_else(unknown)
        };
        self.get(key)?.map(choose).transpose()
    }

    pub(crate) fn table(&self, key: &str) -> Result<Option<Self>> {
        self.get::<IsTable>(key)?;
        Ok(self.node.get(key).map(|node| Self { node, prefix: format!("{}.", self.name(key)) }))
    }

    pub(crate) fn require_table(&self, key: &str) -> Result<Self> {
        self.table(key)?.ok_or_else(|| self.missing(key))
    }
}

struct IsTable;

macro_rules! parse {
    ($($type:ty, $expected:expr, |$node:ident| $parse:expr;)+) => {$(
        impl Parse for $type {
            const EXPECTED: &str = $expected;

            fn parse($node: &Node) -> Option<Self> {
                $parse
            }
        }
    )+};
}

parse! {
    IsTable, "a table", |node| matches!(node.value, Value::Table(_)).then_some(Self);
    bool, "true or false", |node| node.to_json().as_bool();
    f64, "a number", |node| node.to_json().as_f64();
    String, "text", |node| node.to_json().as_str().map(str::to_owned);
    u32, "a whole number", |node| Count::parse(node)?.0.try_into().ok();
    u64, Count::EXPECTED, |node| Some(Count::parse(node)?.0);
    usize, "a whole number", |node| Count::parse(node)?.0.try_into().ok();
    Vec<u32>, "a list of whole numbers", |node| list(node);
    Vec<usize>, "a list of whole numbers", |node| list(node);
    Vec<String>, "a list of names", |node| list(node);
}

/// One value alone is a list of one.
fn list<T: Parse>(node: &Node) -> Option<Vec<T>> {
    match &node.value {
        Value::List(items) => items.iter().map(T::parse).collect(),
        _ => T::parse(node).map(|only| vec![only]),
    }
}
