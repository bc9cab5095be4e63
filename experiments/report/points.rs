//! Stored points, and the keys that tell them apart.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;

use itertools::Itertools;
use serde_json::Value;

use crate::config::magnitude;
use crate::config::plot::EXPERIMENT;
use crate::measure::Measurement;
use crate::results::Record;
use crate::text;

/// A point that gave a right result.
#[derive(Clone, Copy)]
pub(super) struct Point<'a> {
    /// Its place in the folder.
    pub(super) index: usize,
    pub(super) record: &'a Record,
    pub(super) measured: &'a Measurement,
    /// Its experiment's keys, where the folder has its config.
    pub(super) unswept: &'a Value,
}

impl Point<'_> {
    /// The value of a dotted key, which is `default` if nothing set it.
    pub(super) fn value(&self, key: &str) -> Value {
        let within = |table: &Value, path: &str| path.split('.').try_fold(table, Value::get).cloned();
        let swept =
            self.record.parameters.iter().rev().find_map(|(name, value)| match key.strip_prefix(name.as_str())? {
                "" => Some(value.clone()),
                rest => within(value, rest.strip_prefix('.')?),
            });
        let name = (key == EXPERIMENT).then(|| self.record.experiment.clone().into());
        name.or(swept).or_else(|| within(self.unswept, key)).unwrap_or("default".into())
    }

    /// Points with the same identity have the same values under these keys.
    pub(super) fn identity<'k>(&self, keys: impl IntoIterator<Item = &'k String>) -> Vec<String> {
        keys.into_iter().map(|key| canonical(&self.value(key))).collect()
    }
}

/// A number, a count such as `2^16`, or a size.
pub(super) fn as_number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| Some(magnitude(value.as_str()?)? as f64))
}

/// The same for all spellings of one number.
pub(super) fn canonical(value: &Value) -> String {
    let whole = value.as_u64().or_else(|| magnitude(value.as_str()?));
    whole.map(|it| it.to_string()).or(value.as_f64().map(|it| it.to_string())).unwrap_or_else(|| text::value(value))
}

/// The swept keys, and then the experiment, in the order in which they first come.
pub(super) fn swept_keys(points: &[Point]) -> Vec<String> {
    let keys = points.iter().flat_map(|point| point.record.parameters.keys().map(String::as_str)).chain([EXPERIMENT]);
    keys.unique().map(str::to_owned).collect()
}

/// How many groups these keys sort the points into.
pub(super) fn distinct(points: &[Point], keys: &[String]) -> usize {
    HashSet::<_>::from_iter(points.iter().map(|point| point.identity(keys))).len()
}

/// Those of the candidates that tell points apart which the given keys, and the candidates before them, do not.
pub(super) fn telling(points: &[Point], given: &[String], candidates: impl IntoIterator<Item = String>) -> Vec<String> {
    let (mut keys, mut groups) = (given.to_vec(), distinct(points, given));
    for candidate in candidates {
        keys.push(candidate);
        match distinct(points, &keys) {
            more if more > groups => groups = more,
            _ => drop(keys.pop()),
        }
    }
    keys.split_off(given.len())
}

/// In the order in which the groups first come.
pub(super) fn group<T, K: Eq + Hash>(items: impl IntoIterator<Item = T>, key: impl Fn(&T) -> K) -> Vec<Vec<T>> {
    let (mut places, mut groups) = (HashMap::new(), Vec::<Vec<T>>::new());
    for item in items {
        let place = *places.entry(key(&item)).or_insert(groups.len());
        groups.resize_with(groups.len().max(place + 1), Vec::new);
        groups[place].push(item);
    }
    groups
}
