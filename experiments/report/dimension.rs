//! Sorts points into the levels of an x axis, into series or into facets, and names each of those.

use serde_json::Value;

use super::chart::number;
use super::points::{Point, as_number, canonical, group};
use crate::config::plot::{EXPERIMENT, Plot};
use crate::text;

/// A longer value, such as a query, is numbered in a figure. Its CSV file has it whole.
const LONGEST_NAME: usize = 48;

pub(super) struct Dimension {
    pub(super) title: String,
    pub(super) names: Vec<String>,
    /// Of each name, in ascending order, if it is an axis whose values are numbers.
    pub(super) numbers: Option<Vec<f64>>,
    /// For each point, the place of its name.
    pub(super) of_point: Vec<usize>,
}

impl Dimension {
    /// Its title has the key, and its names need not repeat that.
    pub(super) fn axis(plot: &Plot, points: &[Point], keys: &[String]) -> Self {
        Self::new(plot, points, keys, true)
    }

    pub(super) fn legend(plot: &Plot, points: &[Point], keys: &[String]) -> Self {
        Self::new(plot, points, keys, false)
    }

    fn new(plot: &Plot, points: &[Point], keys: &[String], is_axis: bool) -> Self {
        let mut groups = group(0..points.len(), |&point| points[point].identity(keys));
        let values =
            |key: &String, groups: &[Vec<usize>]| Vec::from_iter(groups.iter().map(|it| points[it[0]].value(key)));
        // Keys that have the same value in every point are named once.
        let alike = group(keys, |key| Vec::from_iter(values(key, &groups).iter().map(canonical)));
        let title = |keys: &[&String]| Vec::from_iter(keys.iter().map(|key| plot.label(key))).join(", ");

        let is_one = is_axis && alike.len() == 1;
        let place =
            |same: &Vec<usize>| keys.first().filter(|_| is_one).and_then(|key| as_number(&points[same[0]].value(key)));
        let mut numbers = groups.iter().map(place).collect::<Option<Vec<_>>>();
        if let Some(numbers) = &mut numbers {
            numbers.sort_by(f64::total_cmp);
            groups.sort_by(|a, b| place(a).partial_cmp(&place(b)).expect("a key is finite"));
        }

        let parts = Vec::from_iter(
            alike.iter().map(|keys| names(plot, keys[0], &title(keys), &values(keys[0], &groups), is_one)),
        );
        let name = |level: usize| Vec::from_iter(parts.iter().map(|names| names[level].as_str())).join(", ");
        let mut of_point = vec![0; points.len()];
        for (level, same) in groups.iter().enumerate() {
            same.iter().for_each(|&point| of_point[point] = level);
        }
        let title = alike.first().filter(|_| is_one).map(|keys| title(keys)).unwrap_or_default();
        Self { title, names: (0..groups.len()).map(name).collect(), numbers, of_point }
    }
}

/// What to call each of one key's values.
fn names(plot: &Plot, key: &str, title: &str, values: &[Value], is_axis: bool) -> Vec<String> {
    let is_power = |value: &Value| canonical(value).parse().is_ok_and(u64::is_power_of_two);
    let are_powers = values.iter().all(|value| is_power(value) && !text::value(value).ends_with(char::is_alphabetic))
        && values.iter().any(|value| as_number(value) >= Some(1024.0));
    let distinct = group(values, |value| canonical(value));
    let name = |value: &Value| {
        let given = value.as_object().map_or_else(|| text::value(value), text::pairs);
        if plot.label(&given) != given {
            return plot.label(&given).to_owned();
        }
        let spelled = match (as_number(value), given.strip_prefix("tpch-q")) {
            (Some(power), _) if are_powers => format!("2{}", superscript(power.log2() as u32)),
            (Some(other), _) if value.is_f64() => number(other),
            (_, Some(query)) if key == "operator" => format!("Q{query}"),
            _ if given.chars().count() > LONGEST_NAME => {
                return format!("{title} {}", 1 + distinct.iter().take_while(|same| same[0] != value).count());
            }
            _ => given,
        };
        // A word says what it is, but a number or a truth value needs its key.
        let is_word = key == EXPERIMENT
            || value.is_object()
            || value.is_string() && as_number(value).is_none() && value != "default";
        if is_axis || is_word { spelled } else { format!("{title} = {spelled}") }
    };
    values.iter().map(name).collect()
}

fn superscript(number: u32) -> String {
    const DIGITS: [char; 10] = ['⁰', '¹', '²', '³', '⁴', '⁵', '⁶', '⁷', '⁸', '⁹'];
    number.to_string().bytes().map(|digit| DIGITS[usize::from(digit - b'0')]).collect()
}
