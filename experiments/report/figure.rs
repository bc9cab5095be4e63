//! Makes the figure that a plot asks for, and chooses whatever that leaves open.

use itertools::Itertools;

use super::chart::{Chart, Mark, number};
use super::dimension::Dimension;
use super::drawing::Drawing;
use super::metric::Reading;
use super::points::{Point, canonical, distinct, swept_keys, telling};
use crate::config::plot::{Kind, Metric, Plot, Scale};
use crate::failure::Result;
use crate::text;

/// With more, nobody could read a figure.
const MOST_SERIES: usize = 56;
const MOST_FACETS: usize = 24;
const MOST_CATEGORIES: usize = 100;

/// An axis whose greatest value is so many times its least is logarithmic, unless the plot says otherwise.
const LOG_SPAN_OF_X: f64 = 16.0;
const LOG_SPAN_OF_Y: f64 = 100.0;

pub(super) struct Figure {
    /// Of its files. It is unique only once the report has numbered any repeats.
    pub(super) name: String,
    pub(super) drawing: Drawing,
    pub(super) caption: String,
    /// A header, and then a line for each mark.
    pub(super) numbers: Vec<Vec<String>>,
}

/// Why there is no figure, which is a sentence.
pub(super) type Omission = String;

/// The keys that tell a plot's points apart.
struct Roles {
    x: Vec<String>,
    series: Vec<String>,
    facets: Vec<String>,
}

impl Roles {
    /// A key that varies and has no role joins the series, so that no mark stands for several points.
    fn of(plot: &Plot, points: &[Point], is_stacked: bool) -> Self {
        let (mut x, mut series, facets) = (plot.x.clone(), plot.series.clone(), plot.facets.clone());
        let mut rest = telling(points, &[&x[..], &series, &facets].concat(), swept_keys(points));
        if is_stacked {
            x.extend(series.drain(..).chain(rest.drain(..)));
        } else if x.is_empty() && !rest.is_empty() {
            let longest = (0..rest.len()).rev().max_by_key(|&key| distinct(points, &rest[key..=key]));
            x.extend(longest.map(|key| rest.remove(key)));
        }
        Self { x, series: [series, rest].concat(), facets }
    }

    fn all(&self) -> Vec<String> {
        [&self.series[..], &self.x, &self.facets].concat()
    }
}

impl Figure {
    /// It is an error if the plot names what no point has.
    pub(super) fn new(plot: &Plot, all: &[Point]) -> Result<Result<Self, Omission>> {
        let is_wanted = |point: &Point| {
            let has = |(key, values): &(String, Vec<_>)| {
                values.iter().any(|it| canonical(it) == canonical(&point.value(key)))
            };
            plot.covers(&point.record.experiment) && plot.filter.iter().all(has)
        };
        let points = &Vec::from_iter(all.iter().copied().filter(is_wanted));
        let Some(first) = points.first() else { return Ok(Err("None of its points has a result.".to_owned())) };
        let metric = &plot.y.clone().unwrap_or_else(|| Metric::usual(first.measured));
        let roles = Roles::of(plot, points, metric.is_stacked());
        let mut readings = metric.read(plot, points, &roles.all())?;
        if plot.y_scale == Some(Scale::Log) {
            readings.retain(|reading| reading.value > 0.0);
        }
        if readings.is_empty() {
            return Ok(Err("None of its points has that `y`.".to_owned()));
        }
        let largest = readings.iter().map(|reading| reading.value.abs()).fold(0.0, f64::max);
        let (size, unit) = plot.unit.unwrap_or_else(|| text::unit(largest, metric.units()));
        readings.iter_mut().for_each(|reading| reading.divide(size));

        let y_label = metric.label(plot, first.measured, unit);
        let mut chart = chart(plot, points, &roles, &readings, plot.y_label.as_ref().unwrap_or(&y_label))?;
        let categories = if chart.places.is_none() { chart.levels.len() } else { 0 };
        let counts = [
            (chart.series.len(), MOST_SERIES, "series"),
            (chart.facets.len(), MOST_FACETS, "facets"),
            (categories, MOST_CATEGORIES, "categories"),
        ];
        if let Some((count, most, things)) = counts.iter().find(|(count, most, _)| count > most) {
            return Ok(Err(format!("It would have {count} {things}, and {most} is the most. Narrow it with `where`.")));
        }
        let caption = caption(metric, &mut chart, plot.hides_ceiling);
        let name = plot.name.clone().unwrap_or_else(|| first.record.experiment.clone());
        Ok(Ok(Self {
            name,
            drawing: chart.draw(),
            caption,
            numbers: numbers(points, &roles.all(), &readings, y_label),
        }))
    }
}

impl Reading {
    fn divide(&mut self, unit: f64) {
        let all = self.extremes.iter_mut().flatten().chain(&mut self.ceiling).chain([&mut self.value]);
        all.for_each(|value| *value /= unit);
    }
}

fn chart(plot: &Plot, points: &[Point], roles: &Roles, readings: &[Reading], y_label: &str) -> Result<Chart> {
    let (x, facets) = (Dimension::axis(plot, points, &roles.x), Dimension::legend(plot, points, &roles.facets));
    let mut series = Dimension::legend(plot, points, &roles.series);
    let parts = Vec::from_iter(readings.iter().flat_map(|it| &it.part).unique());
    let kind = match plot.kind {
        _ if !parts.is_empty() => Kind::Stacks,
        Some(kind) => kind,
        None if x.numbers.is_some() && x.names.len() > 1 => Kind::Lines,
        None if plot.y_scale == Some(Scale::Log) => Kind::Points,
        None => Kind::Bars,
    };
    if kind == Kind::Stacks {
        series.names = parts.iter().map(|part| plot.label(part).to_owned()).collect();
    }

    let mut marks = Vec::<Mark>::new();
    for &Reading { point, ref part, value, extremes, ceiling } in readings {
        let (facet, level) = (facets.of_point[point], x.of_point[point]);
        let own = parts.iter().position(|it| Some(*it) == part.as_ref()).unwrap_or(series.of_point[point]);
        let below = marks.last().filter(|last| kind == Kind::Stacks && (last.facet, last.level) == (facet, level));
        let base = below.map_or(0.0, |below| below.value);
        marks.push(Mark { facet, series: own, level, base, value: base + value, extremes, ceiling });
    }

    let has_bars = matches!(kind, Kind::Bars | Kind::Stacks);
    let values = Vec::from_iter(marks.iter().map(|mark| mark.value));
    let y_scale = if has_bars { Scale::Linear } else { plot.y_scale.unwrap_or(scale_for(&values, LOG_SPAN_OF_Y)) };
    let places = x.numbers.filter(|_| !has_bars).map(|it| (plot.x_scale.unwrap_or(scale_for(&it, LOG_SPAN_OF_X)), it));
    if plot.x_scale == Some(Scale::Log) && places.as_ref().is_none_or(|(_, places)| places[0] <= 0.0) {
        return Err(plot.error("a logarithmic `x_scale` needs lines or points, and an `x` of numbers above zero"));
    }
    Ok(Chart {
        kind,
        title: plot.title.clone().unwrap_or_default(),
        x_label: plot.x_label.clone().unwrap_or(x.title),
        y_label: y_label.to_owned(),
        levels: x.names,
        places: places.map(|(scale, places)| (places, scale)),
        y_scale,
        series: series.names,
        facets: facets.names,
        marks,
        width: plot.width,
    })
}

fn scale_for(values: &[f64], span: f64) -> Scale {
    let is_wide = |(&least, &most): (&f64, &f64)| least > 0.0 && most >= span * least;
    if values.iter().minmax().into_option().is_some_and(is_wide) { Scale::Log } else { Scale::Linear }
}

/// It also takes the ceilings out of the chart that would flatten its data, and names them instead.
fn caption(metric: &Metric, chart: &mut Chart, hides_ceiling: bool) -> String {
    let best = chart.marks.iter().map(|mark| mark.value).fold(0.0, f64::max);
    let highest = if chart.y_scale == Scale::Log { 10.0 * best } else { 1.5 * best };
    let taken = chart.marks.iter_mut().filter_map(|mark| mark.ceiling.take_if(|it| hides_ceiling || *it > highest));
    let far = taken.reduce(f64::min).filter(|_| !hides_ceiling);
    let has = |test: fn(&Mark) -> bool| chart.marks.iter().any(test);
    let sentences = [
        match metric {
            Metric::Phases | Metric::PhaseShares => Some("The phases of the median sample. They can overlap in time."),
            Metric::WorkerShares => {
                Some("The rows that each node's CPUs and each GPU took, in the phase where they took most.")
            }
            _ => has(|mark| mark.extremes.is_some())
                .then_some("Medians, with whiskers to the slowest and the fastest sample."),
        }
        .map(str::to_owned),
        (far.is_some() || has(|mark| mark.ceiling.is_some()))
            .then(|| "A ceiling is the measured rate at which the input could merely be read.".to_owned()),
        far.map(|far| format!("Ceilings of {} and more are off the scale.", number(far))),
    ];
    Vec::from_iter(sentences.into_iter().flatten()).join(" ")
}

fn numbers(points: &[Point], keys: &[String], readings: &[Reading], y_label: String) -> Vec<Vec<String>> {
    let figures = |reading: &Reading| {
        let [least, most] = [0, 1].map(|end| reading.extremes.map(|extremes| extremes[end]));
        let numbers = [Some(reading.value), least, most, reading.ceiling].map(|it| it.map(|it| it.to_string()));
        Vec::from_iter([reading.part.clone()].into_iter().chain(numbers))
    };
    let lines = Vec::from_iter(readings.iter().map(figures));
    let header = ["part".to_owned(), y_label, "least".to_owned(), "greatest".to_owned(), "ceiling".to_owned()];
    let filled = Vec::from_iter((0..header.len()).filter(|&column| lines.iter().any(|line| line[column].is_some())));
    let header = keys.iter().cloned().chain(filled.iter().map(|&column| header[column].clone())).collect();
    let lines = readings.iter().zip(&lines).map(|(reading, line)| {
        let figures = filled.iter().map(|&column| line[column].clone().unwrap_or_default());
        points[reading.point].identity(keys).into_iter().chain(figures).collect()
    });
    [header].into_iter().chain(lines).collect()
}
