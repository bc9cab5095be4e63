//! The key `plot`: which figure to draw of which points.

use std::collections::BTreeSet;

use serde_json::Value as Json;

use super::Keys;
use super::node::{Node, Value};
use crate::failure::{Failure, Result, suggestion};
use crate::text;

const KEYS: &[&str] = &[
    "name",
    "experiments",
    "where",
    "x",
    "series",
    "facets",
    "y",
    "unit",
    "kind",
    "x_scale",
    "y_scale",
    "ceiling",
    "title",
    "x_label",
    "y_label",
    "labels",
    "width",
];

/// It tells points apart as a swept key does, but by the name of their experiment.
pub(crate) const EXPERIMENT: &str = "experiment";

/// What is not given is chosen from the points.
#[derive(Clone, Default)]
pub(crate) struct Plot {
    /// Such as `join.toml:12`. It is empty if nobody asked for this plot.
    pub(crate) place: String,
    pub(crate) name: Option<String>,
    /// All, if it is empty.
    pub(crate) experiments: Vec<String>,
    /// Keys, each with the values that a point may have.
    pub(crate) filter: Vec<(String, Vec<Json>)>,
    pub(crate) x: Vec<String>,
    pub(crate) series: Vec<String>,
    pub(crate) facets: Vec<String>,
    pub(crate) y: Option<Metric>,
    pub(crate) unit: Option<(f64, &'static str)>,
    pub(crate) kind: Option<Kind>,
    pub(crate) x_scale: Option<Scale>,
    pub(crate) y_scale: Option<Scale>,
    pub(crate) hides_ceiling: bool,
    pub(crate) title: Option<String>,
    pub(crate) x_label: Option<String>,
    pub(crate) y_label: Option<String>,
    /// What to call some keys, values and phases.
    pub(crate) labels: Vec<(String, String)>,
    pub(crate) width: Option<Width>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Metric {
    Time,
    Throughput,
    Bandwidth,
    Latency,
    LinkBytes,
    Energy,
    Phases,
    PhaseShares,
    WorkerShares,
    Phase(String),
    /// Over the points that have this value.
    Speedup(Json),
    /// A column of `results.csv`.
    Field(String),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    Lines,
    Points,
    Bars,
    /// Bars whose series lie end to end.
    Stacks,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Scale {
    Linear,
    Log,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Width {
    Column,
    Page,
}

const METRICS: &[(&str, Metric)] = &[
    ("time", Metric::Time),
    ("throughput", Metric::Throughput),
    ("bandwidth", Metric::Bandwidth),
    ("latency", Metric::Latency),
    ("link-bytes", Metric::LinkBytes),
    ("energy", Metric::Energy),
    ("phases", Metric::Phases),
    ("phase-shares", Metric::PhaseShares),
    ("worker-shares", Metric::WorkerShares),
];
const KINDS: &[(&str, Kind)] = &[("lines", Kind::Lines), ("points", Kind::Points), ("bars", Kind::Bars)];
const SCALES: &[(&str, Scale)] = &[("linear", Scale::Linear), ("log", Scale::Log)];
const WIDTHS: &[(&str, Width)] = &[("column", Width::Column), ("page", Width::Page)];

impl Metric {
    fn parse(keys: &Keys) -> Result<Option<Self>> {
        let Ok(Some(table)) = keys.table("y") else { return keys.choice("y", METRICS) };
        table.allow(&[&["phase", "speedup", "field"]], &[])?;
        Ok(Some(match table.node.entries() {
            [(key, over)] if key == "speedup" => Self::Speedup(over.to_json()),
            [(key, _)] if key == "phase" => Self::Phase(table.require(key)?),
            [(key, _)] => Self::Field(table.require(key)?),
            _ => return Err(keys.error("y", "give one of `phase`, `speedup` and `field`")),
        }))
    }

    /// Whether a point has several values, which add up.
    pub(crate) fn is_stacked(&self) -> bool {
        matches!(self, Self::Phases | Self::PhaseShares | Self::WorkerShares)
    }

    /// Its units with their sizes, from the largest down.
    pub(crate) fn units(&self) -> &'static [(f64, &'static str)] {
        match self {
            Self::Time | Self::Latency | Self::Phases | Self::Phase(_) => {
                &[(1.0, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns")]
            }
            Self::Throughput | Self::Field(_) => &[(1e9, "G"), (1e6, "M"), (1e3, "k"), (1.0, "")],
            Self::Bandwidth => &[(1e9, "GB/s"), (1e6, "MB/s"), (1e3, "kB/s")],
            Self::LinkBytes => &[(1e9, "GB"), (1e6, "MB"), (1e3, "kB"), (1.0, "B")],
            Self::Energy => &[(1e3, "kJ"), (1.0, "J"), (1e-3, "mJ")],
            Self::PhaseShares | Self::WorkerShares => &[(0.01, "%")],
            Self::Speedup(_) => &[(1.0, "")],
        }
    }
}

impl Plot {
    /// Those under `plot`, which is one table or a list of them.
    pub(super) fn all_in(table: &Node) -> Result<Vec<Self>> {
        match table.get("plot") {
            Some(Node { value: Value::List(plots), .. }) => plots.iter().map(Self::parse).collect(),
            plot => plot.into_iter().map(Self::parse).collect(),
        }
    }

    fn parse(node: &Node) -> Result<Self> {
        let holder = node.clone().holding("plot", node.clone());
        let keys = &Keys::root(&holder).require_table("plot")?;
        keys.allow(&[KEYS], &[])?;
        let names = |key| -> Result<Vec<String>> {
            let given = keys.get::<Vec<String>>(key)?.unwrap_or_default();
            Ok(given.iter().flat_map(|names| names.split(',')).map(|name| name.trim().to_owned()).collect())
        };
        let [filter, labels] = ["where", "labels"].map(|key| keys.table(key));
        let [filter, labels] = [filter?, labels?].map(|table| table.map(|it| it.node.leaves()).unwrap_or_default());
        let one_or_more = |value: Json| value.as_array().cloned().unwrap_or_else(|| vec![value]);
        let y = Metric::parse(keys)?;
        let units = Vec::from_iter(y.iter().flat_map(Metric::units).map(|unit| (unit.1, *unit)));
        if y.is_none() && keys.node.get("unit").is_some() {
            return Err(keys.error("unit", "it needs a `y`"));
        }
        let plot = Self {
            place: node.place.clone(),
            name: keys.get("name")?,
            experiments: keys.get("experiments")?.unwrap_or_default(),
            filter: filter.into_iter().map(|(key, node)| (key, one_or_more(node.to_json()))).collect(),
            x: names("x")?,
            series: names("series")?,
            facets: names("facets")?,
            y,
            unit: keys.choice("unit", &units)?,
            kind: keys.choice("kind", KINDS)?,
            x_scale: keys.choice("x_scale", SCALES)?,
            y_scale: keys.choice("y_scale", SCALES)?,
            hides_ceiling: keys.get("ceiling")? == Some(false),
            title: keys.get("title")?,
            x_label: keys.get("x_label")?,
            y_label: keys.get("y_label")?,
            labels: labels.into_iter().map(|(name, node)| (name, text::value(&node.to_json()))).collect(),
            width: keys.choice("width", WIDTHS)?,
        };
        let is_stacked = plot.y.as_ref().is_some_and(Metric::is_stacked);
        if is_stacked && plot.kind.is_some_and(|kind| kind != Kind::Bars) {
            return Err(keys.error("kind", "the parts of this `y` are drawn as bars"));
        }
        if plot.y_scale == Some(Scale::Log) && (is_stacked || plot.kind == Some(Kind::Bars)) {
            return Err(keys.error("y_scale", "bars start at zero, which a logarithmic scale does not have"));
        }
        Ok(plot)
    }

    /// Refuses names other than those of the experiments, and of the keys that its own set.
    pub(crate) fn check<'a>(&self, experiments: &[&'a str], keys_of: impl Fn(&'a str) -> Vec<String>) -> Result<()> {
        if let Some(name) = self.experiments.iter().find(|name| !experiments.contains(&name.as_str())) {
            let hint = suggestion(name, experiments.iter().copied());
            return Err(self.error(format!("there is no experiment `{name}`; {hint}")));
        }
        let own = experiments.iter().copied().filter(|name| self.covers(name));
        let known = BTreeSet::from_iter(own.flat_map(keys_of).chain([EXPERIMENT.to_owned()]));
        let is_known = |key: &str| known.iter().any(|path| format!("{path}.").starts_with(&format!("{key}.")));
        let mut used = self.x.iter().chain(&self.series).chain(&self.facets).chain(self.filter.iter().map(|it| &it.0));
        used.find(|key| !is_known(key)).map_or(Ok(()), |key| {
            Err(self.error(format!("no point sets `{key}`; {}", suggestion(key, known.iter().map(String::as_str)))))
        })
    }

    pub(crate) fn covers(&self, experiment: &str) -> bool {
        self.experiments.is_empty() || self.experiments.iter().any(|name| name == experiment)
    }

    /// What the figure calls a key, a value or a phase.
    pub(crate) fn label<'a>(&'a self, name: &'a str) -> &'a str {
        self.labels.iter().find(|label| label.0 == name).map_or(name, |label| &label.1)
    }

    pub(crate) fn error(&self, message: impl std::fmt::Display) -> Failure {
        Failure::BadInput(format!("{}: `plot`: {message}", self.place))
    }
}
