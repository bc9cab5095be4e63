//! When each worker computed and copied its morsels.

use super::figure::{Figure, Result, WIDTH};
use super::group;
use crate::measure::Span;
use crate::text;

pub(super) fn draw(title: &str, spans: &[Span]) -> Result<Figure> {
    let end = spans.iter().map(|span| span.end).max().unwrap_or(0) as f64;
    let (pixel, (unit, axis)) = (1.5 * end / f64::from(WIDTH), text::unit(end / 1e9, text::TIME_UNITS));
    let mut by_time = Vec::from_iter(spans);
    by_time.sort_by_key(|span| span.start);
    let legend = Vec::from_iter(group(by_time, |span| span.phase.clone()).into_iter().map(|(phase, _)| phase));
    let (workers, lanes): (Vec<_>, Vec<_>) = group(spans, |span| span.worker.clone()).into_iter().unzip();

    let mut bars = Vec::<(usize, [f64; 2], usize)>::new();
    for (lane, span) in lanes.iter().enumerate().flat_map(|(lane, spans)| spans.iter().map(move |span| (lane, span))) {
        let (key, start, end) =
            (legend.iter().take_while(|phase| **phase != span.phase).count(), span.start as f64, span.end as f64);
        // A gap shows where a morsel ends. Those too short for one become a single bar.
        let end = if end - start > 3.0 * pixel { end - pixel } else { end.max(start + pixel) };
        match bars.last_mut() {
            Some((same, extent, of)) if (*same, *of) == (lane, key) && start <= extent[1] => {
                extent[1] = end.max(extent[1])
            }
            _ => bars.push((lane, [start, end], key)),
        }
    }
    bars.iter_mut().for_each(|(_, extent, _)| *extent = extent.map(|nanoseconds| nanoseconds / 1e9 / unit));
    let caption = "The morsels and copies of one more run, which is no sample.";
    Figure::lanes((title, caption), (&workers, &legend), axis, &bars)
}
