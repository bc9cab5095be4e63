//! A chart as numbers and names, and how it becomes a drawing.

mod layout;
mod scale;
mod style;

pub(super) use self::scale::number;
use crate::config::plot::{Kind, Scale, Width};

/// Marks of several series along one axis, in a panel for each facet.
pub(super) struct Chart {
    pub(super) kind: Kind,
    pub(super) title: String,
    pub(super) x_label: String,
    pub(super) y_label: String,
    /// The names along the x axis.
    pub(super) levels: Vec<String>,
    /// Where they stand, in ascending order, unless they are categories.
    pub(super) places: Option<(Vec<f64>, Scale)>,
    pub(super) y_scale: Scale,
    pub(super) series: Vec<String>,
    pub(super) facets: Vec<String>,
    pub(super) marks: Vec<Mark>,
    pub(super) width: Option<Width>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Mark {
    pub(super) facet: usize,
    pub(super) series: usize,
    pub(super) level: usize,
    /// Where a bar begins.
    pub(super) base: f64,
    pub(super) value: f64,
    /// The least and the greatest sample, if there are several.
    pub(super) extremes: Option<[f64; 2]>,
    pub(super) ceiling: Option<f64>,
}

impl Chart {
    /// Bars that lie end to end, in a lane for each level.
    pub(super) fn lanes(levels: Vec<String>, series: Vec<String>, y_label: String, marks: Vec<Mark>) -> Self {
        Self {
            kind: Kind::Stacks,
            title: String::new(),
            x_label: String::new(),
            y_label,
            levels,
            places: None,
            y_scale: Scale::Linear,
            series,
            facets: vec![String::new()],
            marks,
            width: Some(Width::Page),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn names(most: usize) -> impl Strategy<Value = Vec<String>> {
        prop::collection::vec("[a-z]{1,5}|[ -~W日θ]{0,48}", 1..most)
    }

    prop_compose! {
        fn charts()(
            kind in prop::sample::select(&[Kind::Lines, Kind::Points, Kind::Bars, Kind::Stacks]),
            (levels, series, facets) in (names(30), names(10), names(7)),
            [title, x_label, y_label] in ["[ -~]{0,90}", "[ -~]{0,90}", "[ -~]{0,90}"],
            (is_numeric, is_log, power) in (any::<bool>(), any::<bool>(), -9..12),
            width in prop::sample::select(&[None, Some(Width::Column), Some(Width::Page)]),
        ) -> Chart {
            let is_joined = matches!(kind, Kind::Lines | Kind::Points);
            let scale = if is_log && is_joined { Scale::Log } else { Scale::Linear };
            let places = (is_numeric && is_joined).then(|| ((1..=levels.len()).map(|it| (it * it) as f64).collect(), scale));
            let marks = (0..levels.len()).map(|level| {
                let value = (1 + level * level) as f64 * 10f64.powi(power);
                Mark { level, value, ceiling: Some(value), series: level % series.len(), ..Mark::default() }
            });
            let marks = marks.collect();
            Chart { kind, title, x_label, y_label, levels, places, y_scale: scale, series, facets, marks, width }
        }
    }

    impl std::fmt::Debug for Chart {
        fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            (self.kind, self.width, &self.levels, &self.places, &self.series, &self.facets).fmt(formatter)
        }
    }

    proptest! {
        #![proptest_config(crate::config::seeded())]

        #[test]
        fn no_label_is_cut_or_overlaps(chart in charts()) {
            let drawing = chart.draw();
            let labels = drawing.labels();
            for (index, (text, [first, last])) in labels.iter().enumerate() {
                let is_inside = first.iter().all(|&it| it >= 0.0) && last[0] <= drawing.width && last[1] <= drawing.height;
                prop_assert!(is_inside, "{text:?} is cut");
                for (other, [begin, end]) in &labels[..index] {
                    prop_assert!((0..2).any(|axis| last[axis] <= begin[axis] || end[axis] <= first[axis]), "{text:?} meets {other:?}");
                }
            }
            let letters = String::from_iter(labels.iter().map(|label| label.0)).replace(' ', "");
            let categories = chart.levels.iter().filter(|_| chart.places.is_none());
            for name in categories.chain(&chart.series).chain(&chart.facets).chain([&chart.y_label]) {
                prop_assert!(letters.contains(&name.replace(' ', "")), "{name:?} is missing");
            }
        }
    }
}
