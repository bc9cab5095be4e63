//! The two axes of a plot of throughput.

use std::ops::Range;

use plotters::prelude::*;
use plotters::style::text_anchor::HPos;
use serde_json::Value;

use super::figure::{self, Canvas, Chart, GRID, LETTER, Result, WIDTH};
use super::group;
use crate::config::magnitude;
use crate::text;

/// The values of a swept key, and where each stands.
pub(super) struct Axis {
    pub(super) name: String,
    pub(super) ticks: Vec<(String, f64)>,
    /// Lines join numbers. Anything else gets bars.
    pub(super) is_numeric: bool,
}

/// From a rate to its height.
pub(super) struct Height {
    unit: f64,
    pub(super) is_logarithmic: bool,
    pub(super) range: Range<f64>,
}

impl Axis {
    pub(super) fn new(name: &str, values: impl Iterator<Item = Value>) -> Self {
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

    pub(super) fn range(&self) -> Range<f64> {
        let (first, last) = (self.ticks[0].1, self.ticks[self.ticks.len() - 1].1);
        let margin = if self.is_numeric && last > first { (last - first) / 20.0 } else { 0.5 };
        first - margin..last + margin
    }

    /// As many as have room.
    pub(super) fn draw_labels(&self, canvas: &Canvas, chart: &Chart) -> Result<()> {
        let (room, mut free_from) =
            ((WIDTH - 90) / if self.is_numeric { 4 } else { self.ticks.len().min(12) as i32 }, i32::MIN);
        for (label, place) in &self.ticks {
            let label = match label.parse::<u64>() {
                Ok(number @ 1024..) if number.is_power_of_two() => format!("2^{}", number.ilog2()),
                _ => figure::shortened(label, room - LETTER),
            };
            let ((x, y), half) = (
                figure::on_canvas(canvas, chart, (*place, chart.y_range().start)),
                LETTER * label.chars().count() as i32 / 2,
            );
            if x - half >= free_from {
                canvas.draw(&PathElement::new([(x, y), (x, y + 5)], BLACK))?;
                figure::label(canvas, &label, (x, y + 15), HPos::Center)?;
                free_from = x + half + LETTER / 2;
            }
        }
        Ok(())
    }
}

impl Height {
    /// Logarithmic where a ceiling far above the best median would flatten them all.
    pub(super) fn new(Range { start: lowest, end: top }: Range<f64>, best: f64, unit: f64) -> Self {
        const FAR: f64 = 4.0;
        let is_logarithmic = lowest > 0.0 && top > FAR * best;
        let range = match is_logarithmic {
            true => (lowest / unit / 2.0).log10()..(top / unit * 1.2).log10(),
            false => 0.0..1.05 * top / unit,
        };
        Self { unit, is_logarithmic, range }
    }

    pub(super) fn of(&self, rate: f64) -> f64 {
        let height = if self.is_logarithmic { (rate / self.unit).log10() } else { rate / self.unit };
        height.clamp(self.range.start, self.range.end)
    }

    /// Those of a logarithmic axis, with their grid. The chart draws any other's.
    pub(super) fn draw_labels(&self, canvas: &Canvas, chart: &Chart) -> Result<()> {
        let Range { start, end } = self.range;
        let digits: &[_] = if end - start > 4.0 { &[1] } else { &[1, 2, 5] };
        let ticks = (start.floor() as i32..=end as i32)
            .flat_map(|power| digits.iter().map(move |digit| format!("{digit}e{power}")));
        for tick in ticks
            .flat_map(|tick| tick.parse::<f64>())
            .filter(|tick| self.is_logarithmic && self.range.contains(&tick.log10()))
        {
            let [left, right] = [chart.x_range().start, chart.x_range().end]
                .map(|x| figure::on_canvas(canvas, chart, (x, tick.log10())));
            canvas.draw(&PathElement::new([left, right], GRID))?;
            figure::label(canvas, &tick.to_string(), (left.0 - 6, left.1), HPos::Right)?;
        }
        Ok(())
    }
}
