//! An axis of numbers: its ends, its ticks and their labels.

use crate::config::plot::Scale;

pub(super) struct Axis {
    scale: Scale,
    ends: [f64; 2],
}

impl Axis {
    /// For values between these two. A linear axis includes zero and ends at a tick.
    pub(super) fn of_values(scale: Scale, [least, most]: [f64; 2]) -> Self {
        const LOG_MARGIN: f64 = 1.3;
        let ends = match scale {
            Scale::Log if most >= 4.0 * least => [least / LOG_MARGIN, most * LOG_MARGIN],
            Scale::Log => [least / 2.0, most * 2.0],
            Scale::Linear => {
                let [least, most] = [least.min(0.0), if most > 0.0 || least < 0.0 { most.max(0.0) } else { 1.0 }];
                let step = step(most - least);
                [(least / step).floor() * step, (most / step - 1e-9).ceil() * step]
            }
        };
        Self { scale, ends }
    }

    /// From the first of some places to the last.
    pub(super) fn of_places(scale: Scale, places: &[f64]) -> Self {
        Self { scale, ends: [places[0], places[places.len() - 1]] }
    }

    /// From 0 at its low end to 1 at its high end.
    pub(super) fn share(&self, value: f64) -> f32 {
        let [low, high, own] = [self.ends[0], self.ends[1], value.clamp(self.ends[0], self.ends[1])]
            .map(|value| if self.scale == Scale::Log { value.ln() } else { value });
        if high > low { ((own - low) / (high - low)) as f32 } else { 0.5 }
    }

    pub(super) fn ticks(&self) -> Vec<f64> {
        let [low, high] = self.ends;
        if self.scale == Scale::Linear {
            let step = step(high - low);
            let steps = (low / step - 1e-9).ceil() as i64..=(high / step + 1e-9).floor() as i64;
            return steps.map(|count| count as f64 * step).collect();
        }
        let digits: &[f64] = if high / low > 300.0 { &[1.0] } else { &[1.0, 2.0, 5.0] };
        let powers = (low.log10().floor() as i32..=high.log10().ceil() as i32).map(|power| 10f64.powi(power));
        let ticks = powers.flat_map(|power| digits.iter().map(move |digit| digit * power));
        ticks.filter(|tick| (low..=high).contains(tick)).collect()
    }
}

/// A round distance that cuts a span into three to seven parts.
fn step(span: f64) -> f64 {
    let power = 10f64.powf((span / 7.0).log10().floor());
    [1.0, 2.0, 5.0, 10.0].map(|digit| digit * power).into_iter().find(|step| span / step <= 7.0).unwrap_or(power)
}

/// With up to four significant digits.
pub(in crate::report) fn number(value: f64) -> String {
    let rounded: f64 = format!("{value:.3e}").parse().unwrap_or(value);
    if rounded == 0.0 || (1e-4..1e6).contains(&rounded.abs()) { rounded.to_string() } else { format!("{rounded:e}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_are_round_and_a_linear_axis_has_zero() {
        let ticks =
            |scale, values| Vec::from_iter(Axis::of_values(scale, values).ticks().into_iter().map(number)).join(" ");
        assert_eq!(ticks(Scale::Linear, [80.0, 83.0]), "0 20 40 60 80 100");
        assert_eq!(ticks(Scale::Linear, [0.3, 0.3]), "0 0.05 0.1 0.15 0.2 0.25 0.3");
        assert_eq!(ticks(Scale::Linear, [0.0, 0.0]), "0 0.2 0.4 0.6 0.8 1");
        assert_eq!(ticks(Scale::Log, [0.9, 45.0]), "1 2 5 10 20 50");
        assert_eq!(ticks(Scale::Log, [1.0, 1e7]), "1 10 100 1000 10000 100000 1e6 1e7");
    }
}
