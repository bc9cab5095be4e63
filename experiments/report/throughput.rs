//! The rate along each axis of a sweep, under the hardware's ceiling.

use plotters::element::DashedPathElement;
use plotters::prelude::*;
use serde_json::Value;

use super::axes::{Axis, Height};
use super::figure::{self, COLOURS, Chart, Figure, Result, WIDTH, colour};
use super::{Experiment, MOST_FIGURES, group};
use crate::measure::Measurement;
use crate::results::Record;
use crate::text;

const CAPTION: &str = "Medians, with whiskers to the slowest and the fastest sample.";
const CEILING: &str = " The ceiling is the measured rate at which the input could merely be read.";

struct Mark {
    x: f64,
    median: f64,
    extremes: [f64; 2],
    ceiling: Option<f64>,
}

/// What is plotted of a point. Probes of memory have figures of their own.
#[derive(Clone, Copy)]
enum Metric {
    Rows,
    Bytes,
    Latency,
}

type Series = (String, Vec<Mark>);

pub(super) fn figures(experiment: &Experiment) -> impl Iterator<Item = Result<Figure>> {
    let measured =
        Vec::from_iter(experiment.points.iter().filter_map(|&(_, record)| Some((record, record.trusted()?))));
    let mut plots = Vec::from_iter(experiment.axes.iter().filter_map(|&key| {
        let series = group(measured.iter().copied(), |(record, _)| experiment.label(record, Some(key)));
        // Keys that vary only together, as cases do, make no line.
        let has_lines = series.iter().any(|(_, points)| points.len() > 1);
        has_lines.then(|| plots(key, series, |record| record.parameters.get(key).cloned().unwrap_or("default".into())))
    }));
    if plots.is_empty() {
        plots.push(self::plots("", vec![(String::new(), measured)], |record| experiment.label_or_name(record).into()));
    }
    // Each axis gets its part of the figures that are shown, and the rest follow.
    let share = (MOST_FIGURES / plots.len()).max(1);
    let rest = Vec::from_iter(plots.iter_mut().flat_map(|of_axis| of_axis.split_off(share.min(of_axis.len()))));
    plots.into_iter().flatten().chain(rest).map(|(axis, metric, series)| draw(experiment.name, &axis, metric, &series))
}

type Points<'a> = Vec<(&'a Record, &'a Measurement)>;

/// With no more series in each than there are colours.
fn plots(
    name: &str,
    series: Vec<(String, Points)>,
    value: impl Fn(&Record) -> Value,
) -> Vec<(Axis, Metric, Vec<Series>)> {
    let plot = |series: &[(String, Points)]| {
        let all = || series.iter().flat_map(|(_, points)| points);
        let (axis, metric) = (Axis::new(name, all().map(|(record, _)| value(record))), Metric::of(all().next()?.1));
        let places = std::collections::HashMap::<_, _>::from_iter(axis.ticks.iter().cloned());
        let marks = |(label, points): &(String, Points)| {
            let mut marks = Vec::from_iter(
                points.iter().map(|(record, measured)| metric.mark(places[&text::value(&value(record))], measured)),
            );
            marks.sort_by(|a, b| a.x.total_cmp(&b.x));
            (label.clone(), marks)
        };
        let series = series.iter().map(marks).collect();
        Some((axis, metric, series))
    };
    series.chunks(COLOURS.len()).filter_map(plot).collect()
}

impl Metric {
    fn of(measured: &Measurement) -> Self {
        let has = |field| measured.result.contains_key(field);
        if has("nanoseconds") {
            Self::Latency
        } else if has("bytes_per_second") {
            Self::Bytes
        } else {
            Self::Rows
        }
    }

    fn mark(self, x: f64, Measurement { input_rows, input_bytes, seconds, ceiling, .. }: &Measurement) -> Mark {
        let at = |seconds: f64| match self {
            Self::Rows => *input_rows as f64 / seconds,
            Self::Bytes => *input_bytes as f64 / seconds,
            Self::Latency => 1e9 * seconds / *input_rows as f64,
        };
        let extremes = [f64::min, f64::max].map(|pick| at(seconds.samples.iter().copied().fold(seconds.median, pick)));
        let ceiling =
            ceiling.as_ref().map(|ceiling| at(seconds.median) / ceiling.share).filter(|ceiling| ceiling.is_finite());
        Mark { x, median: at(seconds.median), extremes, ceiling }
    }

    /// The unit for values up to this, and its name.
    fn unit(self, top: f64) -> (f64, String) {
        let (size, prefix) = text::unit(top, text::COUNT_UNITS);
        match self {
            Self::Rows => (size, format!("{prefix} rows/s").trim().to_owned()),
            Self::Bytes => (size, format!("{}B/s", prefix.trim())),
            Self::Latency => (1.0, "ns for each access".to_owned()),
        }
    }
}

fn draw(title: &str, axis: &Axis, metric: Metric, series: &[Series]) -> Result<Figure> {
    let marks = || series.iter().flat_map(|(_, marks)| marks);
    let rates =
        || marks().flat_map(|mark| mark.extremes.into_iter().chain(mark.ceiling)).filter(|rate| rate.is_finite());
    let (lowest, top) = (rates().fold(f64::MAX, f64::min), rates().fold(1.0, f64::max));
    let (unit, unit_name) = metric.unit(top);
    let height = Height::new(lowest..top, marks().map(|mark| mark.median).fold(0.0, f64::max), unit);

    let has_ceiling = marks().any(|mark| mark.ceiling.is_some());
    let named = series.iter().enumerate().filter(|(_, (label, _))| !label.is_empty());
    let legend = named.map(|(index, (label, _))| (label.clone(), Some(colour(index))));
    let legend = Vec::from_iter(legend.chain(has_ceiling.then(|| ("ceiling".to_owned(), None))));
    let caption = format!("{CAPTION}{}", if has_ceiling { CEILING } else { "" });

    Figure::draw((title, &caption), &legend, 340, |canvas| {
        let mut chart = figure::axes(canvas, 64, (axis.range(), height.range.clone()))?;
        let (labels, name) = if height.is_logarithmic { (0, unit_name + " (logarithmic)") } else { (8, unit_name) };
        let mut mesh = figure::mesh(&mut chart);
        mesh.disable_x_mesh()
            .x_labels(0)
            .x_desc(figure::shortened(&axis.name, WIDTH - 100))
            .y_labels(labels)
            .y_desc(name)
            .draw()?;
        axis.draw_labels(canvas, &chart).and(height.draw_labels(canvas, &chart))?;
        let width = (0.8 / series.len() as f64).min(0.1 * (1 + axis.ticks.len()) as f64);
        series.iter().enumerate().try_for_each(|(index, (_, marks))| match axis.is_numeric {
            true => draw_line(&mut chart, &height, marks, colour(index)),
            false => {
                let left = width * (index as f64 - series.len() as f64 / 2.0);
                draw_bars(&mut chart, &height, marks, colour(index), [left + 0.04 * width, left + 0.96 * width])
            }
        })
    })
}

fn draw_line(chart: &mut Chart, height: &Height, marks: &[Mark], colour: RGBColor) -> Result<()> {
    let medians = marks.iter().map(|mark| (mark.x, height.of(mark.median)));
    let ceilings = Vec::from_iter(marks.iter().filter_map(|mark| Some((mark.x, height.of(mark.ceiling?)))));
    chart.draw_series(LineSeries::new(medians, colour.filled().stroke_width(2)).point_size(3))?;
    chart.draw_series(DashedLineSeries::new(ceilings, 6, 4, colour.into()))?;
    chart.draw_series(marks.iter().map(|mark| mark.whisker(0.0, height, colour))).map(drop)
}

/// A bar's edges are at these distances from its mark.
fn draw_bars(
    chart: &mut Chart,
    height: &Height,
    marks: &[Mark],
    colour: RGBColor,
    [left, right]: [f64; 2],
) -> Result<()> {
    for mark in marks {
        let corners = [(mark.x + left, height.range.start), (mark.x + right, height.of(mark.median))];
        let ceiling = mark.ceiling.map(|ceiling| [left, right].map(|edge| (mark.x + edge, height.of(ceiling))));
        chart.draw_series([Rectangle::new(corners, colour.filled())])?;
        chart.draw_series(ceiling.map(|ends| DashedPathElement::new(ends, 6, 4, colour.stroke_width(2))))?;
        chart.draw_series([mark.whisker(left.midpoint(right), height, BLACK)])?;
    }
    Ok(())
}

impl Mark {
    fn whisker(&self, shift: f64, height: &Height, colour: RGBColor) -> PathElement<(f64, f64)> {
        PathElement::new(self.extremes.map(|rate| (self.x + shift, height.of(rate))), colour)
    }
}
