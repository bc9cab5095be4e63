//! The plots that a report has where nobody has asked for any.

use itertools::Itertools;

use super::points::{Point, as_number, distinct, group, swept_keys, telling};
use crate::config::plot::{Metric, Plot};

/// With more series than there are colours, some of their keys become facets.
const MOST_SERIES: usize = 8;

/// One along each axis of an experiment's sweep that has numbers, or else along the longest. One point has none.
pub(super) fn along_axes(points: &[Point]) -> Vec<Plot> {
    // Keys that sort the points alike vary together, and so are one axis.
    let partition = |key: &String| group(0..points.len(), |&point| points[point].identity([key]));
    let varying = swept_keys(points).into_iter().filter(|key| partition(key).len() > 1);
    let axes = Vec::from_iter(group(varying, partition).into_iter().map(|mut keys| {
        let first = keys[0].clone();
        keys.retain(|key| points.iter().all(|point| point.identity([key]) == point.identity([&first])));
        keys
    }));
    let others = |x: &[String]| telling(points, x, axes.iter().map(|keys| keys[0].clone()));
    // The keys of cases may each vary by itself, and still leave every series with one point.
    let mut lines = Vec::from_iter(axes.iter().filter(|x| 2 * distinct(points, &others(x)) <= points.len()));
    let is_numeric = |x: &&Vec<String>| points.iter().all(|point| as_number(&point.value(&x[0])).is_some());
    if lines.iter().any(is_numeric) {
        lines.retain(is_numeric);
    } else {
        lines = Vec::from_iter(lines.into_iter().rev().max_by_key(|x| distinct(points, x)));
    }
    let experiment = points.first().map(|point| point.record.experiment.as_str()).unwrap_or_default();
    let plots = Vec::from_iter(lines.iter().map(|&x| {
        let mut series = others(x);
        series.sort_by_key(|key| std::cmp::Reverse(distinct(points, std::slice::from_ref(key))));
        let few = (1..=series.len()).rev().find(|&count| distinct(points, &series[..count]) <= MOST_SERIES);
        let facets = series.split_off(few.unwrap_or(series.len().min(1)));
        let name = if lines.len() > 1 { format!("{experiment}-{}", x[0]) } else { experiment.to_owned() };
        Plot { name: Some(name), x: x.clone(), series, facets, ..Plot::default() }
    }));
    if plots.is_empty() && points.len() > 1 { vec![Plot { x: others(&[]), ..Plot::default() }] } else { plots }
}

/// Where the time and the rows of an experiment's points went. A plot whose bars are all of one piece is left out.
pub(super) fn breakdowns(points: &[Point], labels: &[(String, String)]) -> Vec<Plot> {
    /// Times that differ more would leave the short bars unreadable.
    const WIDEST_SPAN: f64 = 10.0;
    let Some(first) = points.first().filter(|_| points.len() > 1) else { return Vec::new() };
    let seconds = points.iter().map(|point| point.measured.seconds.median);
    let are_alike = seconds.minmax().into_option().is_some_and(|(least, most)| most <= WIDEST_SPAN * least);
    let plot = |name: &str, y| Plot {
        name: Some(format!("{}-{name}", first.record.experiment)),
        y: Some(y),
        labels: labels.to_vec(),
        ..Plot::default()
    };
    let has_phases = points.iter().any(|point| point.measured.phases.len() > 1 && point.measured.pipelines.is_empty());
    let is_shared = points.iter().any(|point| {
        // A share below a hundredth cannot be seen, as that of a CPU which only collects a GPU's sum.
        let rows = point.measured.rows_by_device();
        let least = rows.values().sum::<u64>() / 100;
        rows.values().filter(|&&own| own > least).count() > 1
    });
    let phases = has_phases.then(|| plot("phases", if are_alike { Metric::Phases } else { Metric::PhaseShares }));
    phases.into_iter().chain(is_shared.then(|| plot("workers", Metric::WorkerShares))).collect()
}
