//! The pipelines of a query, and the overview of TPC-H.

use bytesize::ByteSize;
use maud::{Markup, html};

use super::dimension::Dimension;
use super::points::{Point, distinct, swept_keys, telling};
use crate::config::plot::{Kind, Metric, Plot, Scale};
use crate::measure::Pipeline;
use crate::text;

const OPERATOR: &str = "operator";

/// The queries of TPC-H in all experiments of a folder, side by side.
pub(super) struct Overview<'a> {
    pub(super) points: Vec<Point<'a>>,
    pub(super) plot: Plot,
}

impl<'a> Overview<'a> {
    /// There is none unless the points have several of those queries.
    pub(super) fn of(all: &[Point<'a>]) -> Option<Self> {
        let number = |point: &Point| point.value(OPERATOR).as_str()?.strip_prefix("tpch-q")?.parse::<u8>().ok();
        let mut points = Vec::from_iter(all.iter().copied().filter(|point| number(point).is_some()));
        points.sort_by_key(number);
        let x = vec![OPERATOR.to_owned()];
        let usual = ["engine", "devices", "input.memory", "scale"].map(str::to_owned);
        let series = telling(&points, &x, usual.into_iter().chain(swept_keys(&points)));
        let plot = Plot {
            name: Some("tpch".to_owned()),
            x_label: Some("query".to_owned()),
            y: Some(Metric::Time),
            // Engines and devices differ too much for bars, which cannot be logarithmic.
            kind: Some(if series.is_empty() { Kind::Bars } else { Kind::Points }),
            y_scale: Some(Scale::Log).filter(|_| !series.is_empty()),
            x,
            series,
            ..Plot::default()
        };
        (distinct(&points, &plot.x) > 1).then_some(Self { points, plot })
    }

    /// Each time links to that query's pipelines.
    pub(super) fn table(&self) -> Markup {
        let queries = Dimension::axis(&self.plot, &self.points, &self.plot.x);
        let series = Dimension::legend(&self.plot, &self.points, &self.plot.series);
        let mut cells = vec![vec![None; series.names.len()]; queries.names.len()];
        for (index, point) in self.points.iter().enumerate() {
            cells[queries.of_point[index]][series.of_point[index]] = Some(point);
        }
        let total =
            |column: usize| cells.iter().map(|row| Some(row[column]?.measured.seconds.median)).sum::<Option<f64>>();
        html! {
            table {
                tr { th { "query" } @for name in &series.names { th.figure { (name) } } }
                @for (name, row) in queries.names.iter().zip(&cells) {
                    tr {
                        td { (name) }
                        @for point in row {
                            td.figure { @if let Some(point) = point {
                                a href={ "#point-" (point.index) } { (text::time(point.measured.seconds.median)) }
                            } }
                        }
                    }
                }
                tr { th { "all" } @for column in 0..series.names.len() { th.figure { (total(column).map(text::time).unwrap_or_default()) } } }
            }
        }
    }
}

pub(super) fn pipelines(point: &Point) -> Markup {
    let measured = point.measured;
    let not_native = measured.not_native.iter().flatten();
    html! {
        table id={ "point-" (point.index) } {
            tr { th { "pipeline" } th { "steps" } @for name in ["rows", "on", "time", "over the link"] { th.figure { (name) } } th {} }
            @for pipeline in &measured.pipelines { (row(pipeline, measured.seconds.median)) }
        }
        @for operator in not_native {
            p { "DataFusion ran " code { (text::value(&operator["operator"])) } ": " (text::value(&operator["reason"])) }
        }
    }
}

fn row(Pipeline { name, steps, seconds, workers, link_bytes }: &Pipeline, whole: f64) -> Markup {
    let rows: u64 = workers.iter().map(|worker| worker.rows).sum();
    let busy = Vec::from_iter(workers.iter().filter(|worker| worker.rows > 0));
    html! {
        tr {
            td.name { (name) }
            td { @for step in steps { div { (step) } } }
            td.figure { (text::count(rows as f64)) }
            td.figure {
                @for worker in &busy {
                    div { (worker.device) @if busy.len() > 1 { " " (text::percent(worker.rows as f64 / rows as f64)) } }
                }
            }
            td.figure { (text::time(*seconds)) }
            td.figure { (ByteSize(*link_bytes).display().si()) }
            td { meter value=(seconds) max=(whole) {} }
        }
    }
}
