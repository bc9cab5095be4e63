//! The axes of a sweep, and their product.

use std::collections::HashSet;

use super::keys::{Keys, Parse};
use super::node::{Layer, Node, Value};
use super::quantity::Bytes;
use crate::failure::Result;

/// The most points in one file.
pub(super) const MOST_POINTS: usize = 100_000;

/// Dotted keys with their values.
pub(super) type Settings = Vec<(String, Node)>;

/// Each axis is a list of alternatives.
pub(super) struct Sweep {
    axes: Vec<Vec<Settings>>,
}

impl Sweep {
    /// Refuses more points than there is `room` for, as soon as the axes so far make them.
    pub(super) fn parse(table: &Node, overridden: &Settings, room: usize) -> Result<Self> {
        let mut sweep = Self { axes: Vec::new() };
        sweep.add_axes("", table, overridden, room)?;
        sweep.check(table, room).map(|()| sweep)
    }

    fn check(&self, place: &Node, room: usize) -> Result<()> {
        if self.len() > room {
            Err(place.error(format!("the file has more than {MOST_POINTS} points")))
        } else {
            Ok(())
        }
    }

    fn add_axes(&mut self, prefix: &str, table: &Node, overridden: &Settings, room: usize) -> Result<()> {
        for (key, node) in table.entries() {
            let (path, keys) = (format!("{prefix}{key}"), Vec::from_iter(key.split(',').map(str::trim)));
            if keys.iter().any(|key| key.is_empty()) {
                return Err(node.error(format!("the axis `{path}` must name a key on each side of a comma")));
            }
            let values = match &node.value {
                Value::List(items) if !items.is_empty() => items.clone(),
                Value::Table(_) if node.get("from").or(node.get("to")).is_some() => range(node)?,
                // TOML reads an unquoted `right.theta` as a table.
                Value::Table(_) if keys.len() == 1 => {
                    self.add_axes(&format!("{path}."), node, overridden, room)?;
                    continue;
                }
                _ => return Err(node.error(format!("the axis `{path}` must be a list with a value in it, or a range"))),
            };
            let alternative = |value: Node| match value.in_layer(Layer::Sweep) {
                Node { value: Value::Table(entries), .. } if path == "cases" => Ok(entries),
                other if path == "cases" => Err(other.error("each of `cases` must be a table")),
                other => Ok(keys.iter().map(|key| (format!("{prefix}{key}"), other.clone())).collect()),
            };
            self.axes.push(still_swept(values.into_iter().map(alternative).collect::<Result<_>>()?, overridden));
            self.check(node, room)?;
        }
        Ok(())
    }

    pub(super) fn len(&self) -> usize {
        self.axes.iter().fold(1, |points, axis| points.saturating_mul(axis.len()))
    }

    /// Those that any of its points sets. One may come several times.
    pub(super) fn keys(&self) -> impl Iterator<Item = &(String, Node)> {
        self.axes.iter().flatten().flatten()
    }

    /// The last axis changes fastest.
    pub(super) fn points(&self) -> impl Iterator<Item = Settings> {
        (0..self.len()).map(|point| {
            let mut period = self.len();
            let alternatives = self.axes.iter().flat_map(|axis| {
                period /= axis.len();
                &axis[point / period % axis.len()]
            });
            alternatives.cloned().collect()
        })
    }
}

/// Keys that the command line sets are no longer swept, and cases that differed only in them become one.
fn still_swept(mut axis: Vec<Settings>, overridden: &Settings) -> Vec<Settings> {
    let mut seen = HashSet::new();
    let is_overridden = |key: &String| overridden.iter().any(|setting| setting.0 == *key);
    if axis.iter().flatten().any(|(key, _)| is_overridden(key)) {
        axis.retain(|case| {
            let swept = case.iter().filter(|(key, _)| !is_overridden(key));
            seen.insert(Vec::from_iter(swept.map(|(key, node)| (key.clone(), node.to_json().to_string()))))
        });
    }
    axis
}

#[derive(Clone, Copy)]
struct Number {
    near: f64,
    whole: Option<i64>,
}

impl Parse for Number {
    const EXPECTED: &str = "a number, a count or a size";

    fn parse(node: &Node) -> Option<Self> {
        let whole = match node.value {
            Value::Float(near) => return Some(Self { near, whole: None }),
            Value::Integer(whole) => whole,
            _ => Bytes::parse(node)?.0.try_into().ok()?,
        };
        Some(Self { near: whole as f64, whole: Some(whole) })
    }
}

/// The values from `from` to `to` inclusive, up or down.
fn range(node: &Node) -> Result<Vec<Node>> {
    let keys = Keys::root(node);
    keys.allow(&[&["from", "to", "step", "factor"]], &[])?;
    let ends @ [Number { near: from, .. }, Number { near: to, .. }] = [keys.require("from")?, keys.require("to")?];
    let (change, is_step) = match (keys.get::<Number>("step")?, keys.get("factor")?) {
        (Some(step), None) => (step, true),
        (None, Some(factor)) => (factor, false),
        _ => return Err(node.error("a range needs either `step` or `factor`")),
    };
    let whole = ends[0].whole.zip(ends[1].whole);
    let distance = whole.map_or(to - from, |(from, to)| (i128::from(to) - i128::from(from)) as f64);
    let steps = if is_step { distance / change.near } else { (to / from).log(change.near) };
    if !steps.is_finite() || steps < 0.0 {
        return Err(node.error(format!("this range never gets from {from} to {to}")));
    }
    if steps >= MOST_POINTS as f64 {
        return Err(node.error(format!("this range has more than {MOST_POINTS} values")));
    }
    // Floats would round a large seed.
    if let Some(((from, to), change)) = whole.zip(change.whole).filter(|&(_, change)| is_step || change > 1) {
        let next = if is_step { i64::checked_add } else { i64::checked_mul };
        let values = std::iter::successors(Some(from), |&value| next(value, change));
        let values = values.take_while(|value| (from.min(to)..=from.max(to)).contains(value));
        return Ok(values.map(|value| node.with(Value::Integer(value))).collect());
    }
    let value = |index: f64| if is_step { from + index * change.near } else { from * change.near.powf(index) };
    let values = (0..=(steps + 1e-9) as usize).map(|index| {
        // Rounding makes three steps of 0.1 come to 0.3.
        let number: f64 = format!("{:.14e}", value(index as f64)).parse().unwrap_or(from);
        let exact = value(index as f64);
        node.with(match exact.fract() == 0.0 || number.fract() == 0.0 {
            true => Value::Integer(exact.round() as i64),
            false => Value::Float(number),
        })
    });
    Ok(values.collect())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn points(text: &str) -> Result<serde_json::Value> {
        points_under(text, Vec::new())
    }

    fn points_under(text: &str, overridden: Settings) -> Result<serde_json::Value> {
        let sweep = Sweep::parse(&Node::parse_file("test", text)?, &overridden, MOST_POINTS)?;
        let values = |settings: Settings| {
            settings.iter().map(|(key, node)| format!("{key}={}", node.to_json())).collect::<Vec<_>>().join(" ")
        };
        Ok(sweep.points().map(values).collect())
    }

    #[test]
    fn ranges_include_both_ends() {
        assert_eq!(points("a = { from = 0, to = 0.3, step = 0.1 }"), Ok(json!(["a=0", "a=0.1", "a=0.2", "a=0.3"])));
        assert_eq!(
            points("a = { from = '4 KiB', to = '2^10', factor = 0.5 }"),
            Ok(json!(["a=4096", "a=2048", "a=1024"]))
        );
        assert_eq!(points("a = { from = '2^60', to = '2^61', factor = 2 }").unwrap()[1], format!("a={}", 1u64 << 61));
    }

    #[test]
    fn axes_multiply_and_cases_vary_together() {
        let expected = json!(["a.b=1 c=3 d=4", "a.b=1 c=5", "a.b=2 c=3 d=4", "a.b=2 c=5"]);
        assert_eq!(points("a.b = [1, 2]\ncases = [{ c = 3, d = 4 }, { c = 5 }]"), Ok(expected));
    }

    #[test]
    fn an_axis_can_set_several_keys() {
        assert_eq!(points("'a.n, b.n' = [1, 2]"), Ok(json!(["a.n=1 b.n=1", "a.n=2 b.n=2"])));
        assert_eq!(points("t.'a,b' = { from = 3, to = 3, step = 1 }"), Ok(json!(["t.a=3 t.b=3"])));
        assert!(points("'a,' = [1]").unwrap_err().to_string().contains("on each side of a comma"));
    }

    #[test]
    fn cases_that_differ_only_in_a_set_key_run_once() {
        let text = "cases = [{ a = 1, b = 1 }, { a = 1, b = 2 }, { a = 2, b = 1 }]";
        assert_eq!(points_under(text, vec![Node::parse_setting("a=7").unwrap()]), Ok(json!(["a=1 b=1", "a=1 b=2"])));
    }

    #[test]
    fn endless_and_empty_axes_are_refused() {
        for axis in [
            "[]",
            "3",
            "{ from = 1, to = 2, step = 0 }",
            "{ from = 1, to = 2, step = -1 }",
            "{ from = 0, to = 8, factor = 2 }",
            "{ from = 1, to = 8, factor = 1 }",
            "{ from = 1, to = '2^40', step = 1 }",
            "{ from = 1, to = 2 }",
        ] {
            assert!(points(&format!("a = {axis}")).is_err(), "{axis}");
        }
    }

    proptest! {
        #![proptest_config(crate::config::seeded())]

        #[test]
        fn a_range_of_integers_is_exact(from in 0..1i64 << 62, shift in 0..62, step in 1..999i64, span in 0..999i64) {
            let (from, to) = (from >> shift, (from >> shift) + span);
            let up = (from..=to).step_by(step as usize).map(|value| format!("a={value}")).collect();
            prop_assert_eq!(points(&format!("a = {{ from = {from}, to = {to}, step = {step} }}")), Ok(up));
            let down = (from..=to).rev().step_by(step as usize).map(|value| format!("a={value}")).collect();
            prop_assert_eq!(points(&format!("a = {{ from = {to}, to = {from}, step = -{step} }}")), Ok(down));
        }

        #[test]
        fn a_range_of_powers_is_exact(from in 1..1000i64, factor in 2..12i64, past in 0..2i64) {
            let powers = Vec::from_iter(std::iter::successors(Some(from), |value| value.checked_mul(factor)));
            let (to, expected) = (powers[powers.len() - 1] - past, &powers[..powers.len() - past as usize]);
            let expected = expected.iter().map(|value| format!("a={value}")).collect();
            prop_assert_eq!(points(&format!("a = {{ from = {from}, to = {to}, factor = {factor} }}")), Ok(expected));
        }

        #[test]
        fn a_sweep_has_every_combination_once_and_in_order(lengths in [1..5usize, 1..5, 1..5]) {
            let [a, b, c] = lengths.map(|length| Vec::from_iter(0..length));
            let mut expected = Vec::new();
            for a in &a {
                for b in &b {
                    expected.extend(c.iter().map(|c| format!("a={a} b={b} c={c}")));
                }
            }
            prop_assert_eq!(points(&format!("a = {a:?}\nb = {b:?}\nc = {c:?}")), Ok(json!(expected)));
        }
    }
}
