//! A TOML value that remembers where it was written.

use serde::{Deserialize, Serialize};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::failure::{Failure, Result};

/// What set a value. A later layer wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Layer {
    Defaults,
    Experiment,
    Sweep,
    CommandLine,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Node {
    pub(crate) value: Value,
    /// Such as `join.toml:12`.
    pub(crate) place: String,
    pub(crate) layer: Layer,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Value {
    Text(String),
    Integer(i64),
    Float(f64),
    Boolean(bool),
    List(Vec<Node>),
    Table(Vec<(String, Node)>),
}

impl Node {
    pub(crate) fn parse_file(name: &str, text: &str) -> Result<Self> {
        let line_ends: Vec<_> = text.match_indices('\n').map(|(at, _)| at).collect();
        let place = |offset: usize| format!("{name}:{}", line_ends.partition_point(|&end| end < offset) + 1);
        let table = DeTable::parse(text)
            .map_err(|error| Failure::BadInput(format!("{name}: {}", error.to_string().trim_end())))?;
        Self::convert(&Spanned::new(0..0, DeValue::Table(table.into_inner())), &place)
    }

    /// The key and value of `--set KEY=VALUE`. A value that is not TOML is text, so that
    /// `devices=cpu+gpu` needs no quotes.
    pub(crate) fn parse_setting(setting: &str) -> Result<(String, Self)> {
        let place = format!("--set {setting}");
        let parts = setting.split_once('=').map(|(key, value)| (key.trim(), value.trim()));
        let (key, text) = (parts.filter(|(key, _)| key.split('.').all(|part| !part.is_empty())))
            .ok_or_else(|| Failure::BadInput(format!("{place}: expected KEY=VALUE")))?;
        let node = match DeValue::parse(text) {
            Ok(value) => Self::convert(&value, &|_| place.clone())?,
            Err(_) => Self { value: Value::Text(text.to_owned()), place, layer: Layer::CommandLine },
        };
        Ok((key.to_owned(), node.in_layer(Layer::CommandLine)))
    }

    /// From a program's values, all of which have this place. A null stands for a key that is not given.
    pub(crate) fn from_json(json: &serde_json::Value, place: &str) -> Result<Self> {
        use serde_json::Value as Json;
        let refused = || Failure::BadInput(format!("{place}: {json} is no value for a key"));
        let value = match json {
            Json::Null => return Err(refused()),
            Json::Bool(flag) => Value::Boolean(*flag),
            Json::Number(number) if number.is_f64() => Value::Float(number.as_f64().ok_or_else(refused)?),
            Json::Number(number) => Value::Integer(number.as_i64().ok_or_else(refused)?),
            Json::String(text) => Value::Text(text.clone()),
            Json::Array(items) => {
                Value::List(items.iter().map(|item| Self::from_json(item, place)).collect::<Result<_>>()?)
            }
            Json::Object(entries) => {
                let given = entries.iter().filter(|(_, value)| !value.is_null());
                let entries = given.map(|(key, value)| Ok((key.clone(), Self::from_json(value, place)?)));
                Value::Table(entries.collect::<Result<_>>()?)
            }
        };
        Ok(Self { value, place: place.to_owned(), layer: Layer::CommandLine })
    }

    fn convert(spanned: &Spanned<DeValue>, place_of: &dyn Fn(usize) -> String) -> Result<Self> {
        let place = place_of(spanned.span().start);
        let out_of_range = || Failure::BadInput(format!("{place}: the number is out of range"));
        let value = match spanned.get_ref() {
            DeValue::String(text) => Value::Text(text.to_string()),
            DeValue::Datetime(time) => Value::Text(time.to_string()),
            DeValue::Boolean(flag) => Value::Boolean(*flag),
            DeValue::Integer(number) => {
                Value::Integer(i64::from_str_radix(number.as_str(), number.radix()).map_err(|_| out_of_range())?)
            }
            DeValue::Float(number) => Value::Float(
                number.as_str().parse().ok().filter(|number: &f64| number.is_finite()).ok_or_else(out_of_range)?,
            ),
            DeValue::Array(items) => {
                Value::List(items.iter().map(|item| Self::convert(item, place_of)).collect::<Result<_>>()?)
            }
            DeValue::Table(table) => {
                let entries =
                    table.iter().map(|(key, value)| Ok((key.get_ref().to_string(), Self::convert(value, place_of)?)));
                Value::Table(entries.collect::<Result<_>>()?)
            }
        };
        Ok(Self { value, place, layer: Layer::Experiment })
    }

    /// Another value from the same place.
    pub(crate) fn with(&self, value: Value) -> Self {
        Self { value, place: self.place.clone(), layer: self.layer }
    }

    pub(crate) fn in_layer(self, layer: Layer) -> Self {
        let value = match self.value {
            Value::Table(entries) => {
                Value::Table(entries.into_iter().map(|(key, node)| (key, node.in_layer(layer))).collect())
            }
            other => other,
        };
        Self { value, place: self.place, layer }
    }

    /// The entries of a table. Any other value has none.
    pub(crate) fn entries(&self) -> &[(String, Node)] {
        if let Value::Table(entries) = &self.value { entries } else { &[] }
    }

    pub(crate) fn get(&self, key: &str) -> Option<&Self> {
        self.entries().iter().find(|entry| entry.0 == key).map(|entry| &entry.1)
    }

    /// Every value in it that is no table, with its dotted key.
    pub(super) fn leaves(&self) -> Vec<(String, &Self)> {
        let below = self.entries().iter().flat_map(|(key, node)| match node.entries() {
            [] => vec![(key.clone(), node)],
            _ => node.leaves().into_iter().map(|(path, leaf)| (format!("{key}.{path}"), leaf)).collect(),
        });
        below.collect()
    }

    pub(crate) fn remove(&mut self, key: &str) -> Option<Self> {
        let Value::Table(entries) = &mut self.value else { return None };
        entries.extract_if(.., |entry| entry.0 == key).next().map(|entry| entry.1)
    }

    /// Lays `later` over this. Tables merge by key, and anything else is replaced.
    pub(crate) fn merge(&mut self, later: Self) {
        match (&mut self.value, later.value) {
            (Value::Table(entries), Value::Table(later_entries)) => {
                if later.layer == Layer::Experiment {
                    self.place = later.place;
                }
                self.layer = later.layer;
                for (key, node) in later_entries {
                    match entries.iter_mut().find(|entry| entry.0 == key) {
                        Some(entry) => entry.1.merge(node),
                        None => entries.push((key, node)),
                    }
                }
            }
            (_, value) => *self = Self { value, ..later },
        }
    }

    /// Merges a value in under a dotted key.
    pub(crate) fn set(&mut self, path: &str, node: Self) {
        let nest = |inner: Self, key: &str| inner.with(Value::Table(Vec::new())).holding(key, inner);
        self.merge(path.rsplit('.').fold(node, nest));
    }

    /// A table from this place, with one entry.
    pub(super) fn holding(self, key: &str, inner: Self) -> Self {
        Self { value: Value::Table(vec![(key.to_owned(), inner)]), ..self }
    }

    pub(crate) fn to_json(&self) -> serde_json::Value {
        match &self.value {
            Value::Text(text) => text.as_str().into(),
            Value::Integer(number) => (*number).into(),
            Value::Float(number) => (*number).into(),
            Value::Boolean(flag) => (*flag).into(),
            Value::List(items) => items.iter().map(Self::to_json).collect(),
            Value::Table(entries) => entries.iter().map(|(key, node)| (key.clone(), node.to_json())).collect(),
        }
    }

    pub(crate) fn error(&self, message: impl std::fmt::Display) -> Failure {
        Failure::BadInput(format!("{}: {message}", self.place))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn after(settings: &[String]) -> Result<serde_json::Value> {
        let mut root = Node::parse_file("test", "")?;
        for setting in settings {
            let (key, node) = Node::parse_setting(setting)?;
            root.set(&key, node);
        }
        Ok(root.to_json())
    }

    proptest! {
        #![proptest_config(crate::config::seeded())]

        #[test]
        fn a_setting_gives_the_value_that_it_spells(text: String, numbers: Vec<i64>, word in "[a-e][a-z+=./^]{0,9}") {
            let quoted = toml::Value::from(text.clone());
            let settings = [format!("a.b={quoted}"), format!(" a.c = {numbers:?} "), format!("d={word}")];
            prop_assert_eq!(after(&settings), Ok(json!({ "a": { "b": text, "c": numbers }, "d": word })));
        }

        #[test]
        fn the_last_setting_holds_or_is_refused_by_name(keys in ["[ab.]{0,4}", "[ab.]{0,4}"], number: i64) {
            let settings = [format!("{}=[1]", keys[0]), format!("{}={number}", keys[1])];
            match keys.iter().position(|key| key.split('.').any(str::is_empty)) {
                Some(bad) => prop_assert!(after(&settings).unwrap_err().to_string().contains(&settings[bad])),
                None => {
                    let all = after(&settings).unwrap();
                    prop_assert_eq!(keys[1].split('.').fold(&all, |table, key| &table[key]), &json!(number));
                }
            }
        }
    }
}
