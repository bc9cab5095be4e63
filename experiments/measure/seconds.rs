//! The statistics of a point's samples.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Seconds {
    pub(crate) median: f64,
    pub(crate) min: f64,
    pub(crate) max: f64,
    /// The interquartile range, as a share of the median. One sample has neither this nor a noise.
    pub(crate) spread: Option<f64>,
    /// Half the width of a 95% interval for the median, as a share of it.
    pub(crate) noise: Option<f64>,
    pub(crate) samples: Vec<f64>,
}

impl Seconds {
    pub(crate) fn of(samples: Vec<f64>) -> Self {
        /// That of a box plot's notch.
        const INTERVAL_PER_RANGE: f64 = 1.58;
        let mut sorted = samples.clone();
        sorted.sort_by(f64::total_cmp);
        let Some(last) = sorted.len().checked_sub(1) else { return Self::default() };
        let [min, lower, median, upper, max] = [0.0, 0.25, 0.5, 0.75, 1.0].map(|share| {
            let place = share * last as f64;
            let (below, above) = (sorted[place as usize], sorted[place.ceil() as usize]);
            below + (above - below) * place.fract()
        });
        let spread = (last > 0).then(|| (upper - lower) / median.max(f64::MIN_POSITIVE));
        let noise = spread.map(|spread| INTERVAL_PER_RANGE * spread / (sorted.len() as f64).sqrt());
        Self { median, min, max, spread, noise, samples }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quartiles_ignore_an_outlier() {
        let Seconds { median, min, max, spread, noise, .. } = Seconds::of(vec![11.0, 9.0, 10.0, 100.0, 8.0]);
        assert_eq!(
            [median, min, max, spread.unwrap(), noise.unwrap()],
            [10.0, 8.0, 100.0, 0.2, 1.58 * 0.2 / 5f64.sqrt()]
        );
        assert_eq!((Seconds::of(vec![1.0, 2.0]).median, Seconds::of(vec![3.0]).spread), (1.5, None));
    }
}
