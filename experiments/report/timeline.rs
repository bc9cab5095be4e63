//! When each worker computed and copied its morsels.

use itertools::Itertools;

use super::chart::{Chart, Mark};
use super::figure::Figure;
use super::points::group;
use crate::config::plot::Metric;
use crate::measure::Span;
use crate::text;

/// Into how many parts the eye can divide the whole time.
const RESOLUTION: f64 = 600.0;

pub(super) fn draw(name: String, spans: &[Span]) -> Figure {
    let last = spans.iter().map(|span| span.end).max().unwrap_or(0) as f64 / 1e9;
    let (size, unit) = text::unit(last, Metric::Time.units());
    let (gap, extent) =
        (last / size / RESOLUTION, |span: &Span| [span.start, span.end].map(|it| it as f64 / 1e9 / size));
    let mut by_time = Vec::from_iter(spans);
    by_time.sort_by_key(|span| span.start);
    let phases = Vec::from_iter(by_time.into_iter().map(|span| &span.phase).unique().cloned());
    let lanes = group(spans, |span| &span.worker);

    let mut marks = Vec::<Mark>::new();
    for (level, span) in lanes.iter().enumerate().flat_map(|(level, spans)| spans.iter().map(move |span| (level, span)))
    {
        let (series, [start, end]) = (phases.iter().take_while(|phase| **phase != span.phase).count(), extent(span));
        // A gap shows where a morsel ends. Those too short for one become a single bar.
        let end = if end - start > 3.0 * gap { end - gap } else { end.max(start + gap) };
        match marks.last_mut() {
            Some(mark) if (mark.level, mark.series) == (level, series) && start <= mark.value => {
                mark.value = end.max(mark.value)
            }
            _ => marks.push(Mark { level, series, base: start, value: end, ..Mark::default() }),
        }
    }
    let workers = lanes.iter().map(|spans| spans[0].worker.clone()).collect();
    let header = ["worker", "phase", "rows", &format!("start ({unit})"), &format!("end ({unit})")].map(str::to_owned);
    let lines = spans.iter().map(|span| {
        let [start, end] = extent(span).map(|moment| moment.to_string());
        [span.worker.clone(), span.phase.clone(), span.rows.to_string(), start, end]
    });
    Figure {
        name,
        drawing: Chart::lanes(workers, phases, format!("time ({unit})"), marks).draw(),
        caption: "The morsels and copies of one more run, which is no sample.".to_owned(),
        numbers: [header].into_iter().chain(lines).map(Vec::from).collect(),
    }
}
