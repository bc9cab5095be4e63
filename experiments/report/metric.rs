//! What a plot's `y` reads of each point.

use std::collections::HashMap;

use itertools::Itertools;

use super::points::{Point, canonical};
use crate::config::plot::{Metric, Plot};
use crate::failure::{Result, suggestion};
use crate::measure::Measurement;
use crate::results::cells;
use crate::text;

/// One value of a point, in seconds, bytes or another plain unit.
pub(super) struct Reading {
    /// Its place among the plot's points.
    pub(super) point: usize,
    /// Of a stack.
    pub(super) part: Option<String>,
    pub(super) value: f64,
    pub(super) extremes: Option<[f64; 2]>,
    pub(super) ceiling: Option<f64>,
}

impl Metric {
    /// Rows a second say little of a query, and the probes of memory have figures of their own.
    pub(super) fn usual(measured: &Measurement) -> Self {
        match () {
            _ if measured.native.is_some() => Self::Time,
            _ if measured.result.contains_key("nanoseconds") => Self::Latency,
            _ if measured.result.contains_key("bytes_per_second") => Self::Bandwidth,
            _ => Self::Throughput,
        }
    }

    pub(super) fn label(&self, plot: &Plot, measured: &Measurement, unit: &str) -> String {
        let things = if measured.result.contains_key("transactions") { "transactions" } else { "rows" };
        let name = match self {
            Self::Throughput => return format!("{unit} {things}/s").trim().to_owned(),
            Self::Speedup(over) => format!("speed-up over {}", plot.label(&text::value(over))),
            Self::Phase(name) | Self::Field(name) => plot.label(name).to_owned(),
            Self::Time | Self::Phases => "time".to_owned(),
            Self::Bandwidth => "bandwidth".to_owned(),
            Self::Latency => "time of an access".to_owned(),
            Self::LinkBytes => "over the link".to_owned(),
            Self::Energy => "GPU energy".to_owned(),
            Self::PhaseShares => "share of the time".to_owned(),
            Self::WorkerShares => "share of the rows".to_owned(),
        };
        if unit.is_empty() { name } else { format!("{name} ({unit})") }
    }

    /// A point that lacks the figure is left out. `keys` are all that tell the points apart, with the series' first.
    pub(super) fn read(&self, plot: &Plot, points: &[Point], keys: &[String]) -> Result<Vec<Reading>> {
        let baselines = if let Self::Speedup(over) = self { baselines(plot, points, keys, over)? } else { Vec::new() };
        let readings = points.iter().enumerate().flat_map(|(point, Point { record, measured, .. })| {
            let plain = |part, value| Reading { point, part, value, extremes: None, ceiling: None };
            let one = |value: Option<f64>| Vec::from_iter(value.map(|value| plain(None, value)));
            let timed = |of: &dyn Fn(f64) -> f64| vec![timed(point, measured, of, self)];
            let shares = |parts: Vec<(String, f64)>| {
                let total = if *self == Self::Phases { 1.0 } else { parts.iter().map(|part| part.1).sum() };
                Vec::from_iter(parts.into_iter().map(|(name, size)| plain(Some(name), size / total)))
            };
            let (rows, bytes) = (measured.input_rows as f64, measured.input_bytes as f64);
            match self {
                Self::Time => timed(&|seconds| seconds),
                Self::Throughput => timed(&|seconds| rows / seconds),
                Self::Bandwidth if !measured.counts_bytes() => Vec::new(),
                Self::Bandwidth => timed(&|seconds| bytes / seconds),
                Self::Latency => timed(&|seconds| seconds / rows),
                Self::Speedup(_) => baselines[point].map_or_else(Vec::new, |theirs| timed(&|seconds| theirs / seconds)),
                Self::LinkBytes => one(measured.link_bytes.map(|bytes| bytes as f64)),
                Self::Energy => one(measured.energy.map(|energy| energy.joules)),
                Self::Phase(name) => one(measured.phases.iter().find(|it| it.name == *name).map(|it| it.seconds)),
                Self::Field(name) => one(cells(record).get(name).and_then(|cell| text::value(cell).parse().ok())),
                Self::Phases | Self::PhaseShares => {
                    shares(measured.phases.iter().map(|phase| (phase.name.clone(), phase.seconds)).collect())
                }
                Self::WorkerShares => {
                    let busy = measured.rows_by_device().into_iter().filter(|&(_, rows)| rows > 0);
                    shares(busy.map(|(device, rows)| (device.to_owned(), rows as f64)).collect())
                }
            }
        });
        let readings = Vec::from_iter(readings.filter(|reading| reading.value.is_finite()));
        let known = |point: &Point| match self {
            Self::Phase(_) => Vec::from_iter(point.measured.phases.iter().map(|phase| phase.name.clone())),
            _ => cells(point.record).into_iter().filter(|cell| cell.1.is_number()).map(|cell| cell.0).collect(),
        };
        match self {
            Self::Phase(name) | Self::Field(name) if readings.is_empty() => {
                let hint = suggestion(name, known(&points[0]).iter().map(String::as_str));
                Err(plot.error(format!("no point has `{name}`; {hint}")))
            }
            _ => Ok(readings),
        }
    }
}

fn timed(point: usize, measured: &Measurement, of: &dyn Fn(f64) -> f64, metric: &Metric) -> Reading {
    let (seconds, is_rate) = (&measured.seconds, matches!(metric, Metric::Throughput | Metric::Bandwidth));
    let extremes = seconds
        .samples
        .iter()
        .map(|&it| of(it))
        .minmax()
        .into_option()
        .map(<[_; 2]>::from)
        .filter(|[least, most]| least < most && most.is_finite());
    let ceiling = measured.ceiling.as_ref().filter(|_| is_rate).map(|ceiling| of(seconds.median) / ceiling.share);
    Reading { point, part: None, value: of(seconds.median), extremes, ceiling: ceiling.filter(|it| it.is_finite()) }
}

/// For each point, the seconds of the one that differs from it only by having this value.
fn baselines(plot: &Plot, points: &[Point], keys: &[String], over: &serde_json::Value) -> Result<Vec<Option<f64>>> {
    let has_it = |point: &Point, key: &str| canonical(&point.value(key)) == canonical(over);
    let Some(key) = keys.iter().find(|key| points.iter().any(|point| has_it(point, key))) else {
        let known = Vec::from_iter(points.iter().flat_map(|point| point.identity(keys)).unique());
        let hint = suggestion(&text::value(over), known.iter().map(String::as_str));
        return Err(plot.error(format!("no series is `{}`; {hint}", text::value(over))));
    };
    let others = |point: &Point| point.identity(keys.iter().filter(|other| *other != key));
    let theirs = points.iter().filter(|point| has_it(point, key));
    let seconds = HashMap::<_, _>::from_iter(theirs.map(|point| (others(point), point.measured.seconds.median)));
    Ok(points.iter().map(|point| seconds.get(&others(point)).copied()).collect())
}
