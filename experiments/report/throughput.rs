//! The rate along each axis of a sweep, under the hardware's ceiling.

use plotters::element::DashedPathElement;
use plotters::prelude::*;
use plotters::style::text_anchor::HPos;
use serde_json::Value;

use super::figure::{self, COLOURS, Canvas, Chart, Figure, LETTER, Result, WIDTH, colour};
use super::{Experiment, MOST_FIGURES, group};
use crate::config::magnitude;
use crate::measure::Measurement;
use crate::results::Record;
use crate::text;

const CAPTION: &str = "Medians, with whiskers to the slowest and the fastest sample.";
const CEILING: &str = " The ceiling is the measured rate at which the input could merely be read.";

/// The values of one axis, and where each stands.
struct Axis {
    name: String,
    ticks: Vec<(String, f64)>,
    /// Lines join numbers. Anything else gets bars.
    is_numeric: bool,
}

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

impl Axis {
    fn new(name: &str, values: impl Iterator<Item = Value>) -> Self {
        const LOGARITHMIC_SPAN: f64 = 16.0;
        let values = group(values, text::value);
        let number = |value: &Value| value.as_f64().or_else(|| Some(magnitude(value.as_str()?)? as f64));
        let numbers =
            values.iter().map(|(_, same)| number(&same[0])).collect::<Option<Vec<_>>>().filter(|_| values.len() > 1);
        let (is_numeric, mut name) = (numbers.is_some(), name.to_owned());
        let mut places = numbers.unwrap_or_else(|| (0..values.len()).map(|index| index as f64).collect());
        let (least, most) =
            (places.iter().copied().fold(f64::MAX, f64::min), places.iter().copied().fold(f64::MIN, f64::max));
        if least > 0.0 && most >= LOGARITHMIC_SPAN * least {
            places.iter_mut().for_each(|place| *place = place.log2());
            name += " (logarithmic)";
        }
        let mut ticks = Vec::from_iter(values.into_iter().map(|(label, _)| label).zip(places));
        ticks.sort_by(|a, b| a.1.total_cmp(&b.1));
        Self { name, ticks, is_numeric }
    }

    fn range(&self) -> std::ops::Range<f64> {
        let (first, last) = (self.ticks[0].1, self.ticks[self.ticks.len() - 1].1);
        let margin = if self.is_numeric && last > first { (last - first) / 20.0 } else { 0.5 };
        first - margin..last + margin
    }

    /// As many as have room.
    fn draw_labels(&self, canvas: &Canvas, chart: &Chart) -> Result<()> {
        let (room, mut free_from) =
            ((WIDTH - 90) / if self.is_numeric { 4 } else { self.ticks.len().min(12) as i32 }, i32::MIN);
        for (label, place) in &self.ticks {
            let label = match label.parse::<u64>() {
                Ok(number @ 1024..) if number.is_power_of_two() => format!("2^{}", number.ilog2()),
                _ => figure::shortened(label, room - LETTER),
            };
            let ((x, y), half) =
                (figure::on_canvas(canvas, chart, (*place, 0.0)), LETTER * label.chars().count() as i32 / 2);
            if x - half >= free_from {
                canvas.draw(&PathElement::new([(x, y), (x, y + 5)], BLACK))?;
                figure::label(canvas, &label, (x, y + 15), HPos::Center)?;
                free_from = x + half + LETTER / 2;
            }
        }
        Ok(())
    }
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
    let heights =
        marks().flat_map(|mark| mark.extremes.into_iter().chain(mark.ceiling)).filter(|height| height.is_finite());
    let (top, has_ceiling) = (heights.fold(1.0, f64::max), marks().any(|mark| mark.ceiling.is_some()));
    let (unit, unit_name) = metric.unit(top);
    let named = series.iter().enumerate().filter(|(_, (label, _))| !label.is_empty());
    let legend = named.map(|(index, (label, _))| (label.clone(), Some(colour(index))));
    let legend = Vec::from_iter(legend.chain(has_ceiling.then(|| ("ceiling".to_owned(), None))));
    let caption = format!("{CAPTION}{}", if has_ceiling { CEILING } else { "" });

    Figure::draw((title, &caption), &legend, 340, |canvas| {
        let mut chart = figure::axes(canvas, 64, (axis.range(), 0.0..1.05 * top / unit))?;
        let name = figure::shortened(&axis.name, WIDTH - 100);
        figure::mesh(&mut chart).disable_x_mesh().x_labels(0).y_labels(8).x_desc(name).y_desc(unit_name).draw()?;
        axis.draw_labels(canvas, &chart)?;
        for (index, (_, marks)) in series.iter().enumerate() {
            let (colour, width) = (
                colour(index),
                if axis.is_numeric {
                    0.0
                } else {
                    (0.8 / series.len() as f64).min(0.1 * (1 + axis.ticks.len()) as f64)
                },
            );
            let x = |mark: &Mark| mark.x + width * (index as f64 - (series.len() - 1) as f64 / 2.0);
            let ceilings = marks.iter().filter_map(|mark| Some((x(mark), mark.ceiling? / unit)));
            if axis.is_numeric {
                let medians = marks.iter().map(|mark| (mark.x, mark.median / unit));
                chart.draw_series(LineSeries::new(medians, colour.filled().stroke_width(2)).point_size(3))?;
                chart.draw_series(DashedLineSeries::new(Vec::from_iter(ceilings), 6, 4, colour.into()))?;
            } else {
                let half = 0.46 * width;
                chart.draw_series(marks.iter().map(|mark| {
                    Rectangle::new([(x(mark) - half, 0.0), (x(mark) + half, mark.median / unit)], colour.filled())
                }))?;
                chart.draw_series(ceilings.map(|(x, y)| {
                    DashedPathElement::new([(x - half, y), (x + half, y)], 6, 4, colour.stroke_width(2))
                }))?;
            }
            let whisker = if axis.is_numeric { colour } else { BLACK };
            chart.draw_series(
                marks.iter().map(|mark| PathElement::new(mark.extremes.map(|y| (x(mark), y.min(top) / unit)), whisker)),
            )?;
        }
        Ok(())
    })
}
