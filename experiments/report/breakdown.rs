//! Where each point's time and its rows went.

use super::figure::{Figure, Result};
use super::{Experiment, group};
use crate::measure::Measurement;
use crate::text;

const MOST_LANES: usize = 32;

/// Each point's label, with its named parts.
type Lanes = Vec<(String, Vec<(String, f64)>)>;

pub(super) fn phases(experiment: &Experiment) -> impl Iterator<Item = Result<Figure>> {
    let parts =
        |measured: &Measurement| measured.phases.iter().map(|phase| (phase.name.clone(), phase.seconds)).collect();
    pages(experiment, parts).map(|lanes| {
        let longest = lanes.iter().map(|(_, parts)| parts.iter().map(|part| part.1).sum()).fold(0.0, f64::max);
        let caption =
            "The wall time of each phase in the median sample. Phases that overlap add up to more than the sample.";
        stack((experiment.name, caption), &lanes, text::unit(longest, text::TIME_UNITS))
    })
}

pub(super) fn workers(experiment: &Experiment) -> impl Iterator<Item = Result<Figure>> {
    let parts = |measured: &Measurement| {
        let rows = measured.rows_by_device().into_iter().filter(|&(_, rows)| rows > 0);
        let total: u64 = measured.workers.iter().map(|worker| worker.rows).sum();
        rows.map(|(device, rows)| (device.to_owned(), rows as f64 / total as f64)).collect()
    };
    let caption = "The rows that each node's CPUs and each GPU took, in the phase where they took most.";
    pages(experiment, parts).map(move |lanes| stack((experiment.name, caption), &lanes, (0.01, "% of the rows")))
}

fn pages(experiment: &Experiment, parts: fn(&Measurement) -> Vec<(String, f64)>) -> impl Iterator<Item = Lanes> {
    let lanes = experiment
        .points
        .iter()
        .filter_map(move |(_, record)| Some((experiment.label_or_name(record), parts(record.trusted()?))));
    let mut lanes = lanes.filter(|(_, parts)| !parts.is_empty());
    std::iter::from_fn(move || Some(Vec::from_iter(lanes.by_ref().take(MOST_LANES))).filter(|page| !page.is_empty()))
}

fn stack(texts: (&str, &str), lanes: &Lanes, (unit, axis): (f64, &str)) -> Result<Figure> {
    let parts = lanes.iter().enumerate().flat_map(|(lane, (_, parts))| {
        parts.iter().scan(0.0, move |end, (name, size)| {
            let begin = std::mem::replace(end, *end + size / unit);
            Some((name, lane, [begin, *end]))
        })
    });
    let (legend, by_name): (Vec<_>, Vec<_>) = group(parts, |part| part.0.clone()).into_iter().unzip();
    let bars = by_name
        .into_iter()
        .enumerate()
        .flat_map(|(key, parts)| parts.into_iter().map(move |(_, lane, extent)| (lane, extent, key)));
    let labels = Vec::from_iter(lanes.iter().map(|(label, _)| label.clone()));
    Figure::lanes(texts, (&labels, &legend), axis, &Vec::from_iter(bars))
}
