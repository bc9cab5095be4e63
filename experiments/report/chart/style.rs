//! What tells series apart: a colour, and also a marker or a hatching for a page in black and white.

use std::f32::consts::TAU;

use crate::report::drawing::{BLACK, Colour, Drawing, Pen, Place, WHITE};

/// Okabe and Ito's, which stay apart under colour blindness.
const COLOURS: [Colour; 8] = [
    [0, 114, 178],
    [230, 159, 0],
    [0, 158, 115],
    [213, 94, 0],
    [204, 121, 167],
    [86, 180, 233],
    [90, 90, 90],
    [190, 178, 30],
];

/// Each is a regular polygon: its corners, the turn of the first from straight up, and whether it is hollow.
/// Their number shares no factor with that of the colours, so pairs of the two repeat late.
const MARKERS: [(u8, f32, bool); 7] = [
    (16, 0.0, false),
    (4, 0.125, false),
    (3, 0.0, false),
    (4, 0.0, true),
    (3, 0.5, false),
    (16, 0.0, true),
    (3, 0.0, true),
];

/// Each has the directions of its lines, as the normals of those.
const HATCHINGS: [&[Place]; 7] = [
    &[],
    &[[1.0, 1.0]],
    &[[1.0, -1.0]],
    &[[1.0, 1.0], [1.0, -1.0]],
    &[[0.0, 1.4]],
    &[[1.4, 0.0]],
    &[[0.0, 1.4], [1.4, 0.0]],
];

/// That of the series with this number.
#[derive(Clone, Copy)]
pub(super) struct Style(pub(super) usize);

impl Style {
    pub(super) fn colour(self) -> Colour {
        COLOURS[self.0 % COLOURS.len()]
    }

    pub(super) fn pen(self) -> Pen {
        Pen::new(self.colour(), 1.0)
    }

    pub(super) fn marker(self, drawing: &mut Drawing, [x, y]: Place) {
        let (corners, turn, is_hollow) = MARKERS[self.0 % MARKERS.len()];
        // With fewer corners it must reach further to look as large.
        let radius = 1.8 + 3.0 / f32::from(corners);
        let outline = |radius: f32| {
            let angles = (0..corners).map(move |corner| TAU * (turn + f32::from(corner) / f32::from(corners)));
            angles.map(move |angle| [x + radius * angle.sin(), y - radius * angle.cos()])
        };
        drawing.area(outline(radius), self.colour());
        if is_hollow {
            drawing.area(outline(0.55 * radius), WHITE);
        }
    }

    /// Between two opposite corners.
    pub(super) fn bar(self, drawing: &mut Drawing, [one, other]: [Place; 2]) {
        const SPACING: f32 = 4.0;
        let [[left, right], [top, bottom]] =
            [0, 1].map(|axis| [one[axis].min(other[axis]), one[axis].max(other[axis])]);
        let corners = [[left, top], [right, top], [right, bottom], [left, bottom]];
        drawing.area(corners, self.colour());
        for [across, down] in HATCHINGS[self.0 % HATCHINGS.len()].iter().filter(|_| right - left > 1.5) {
            let heights = corners.map(|[x, y]| (across * x + down * y) / SPACING);
            let [lowest, highest] = [f32::min, f32::max].map(|pick| heights.into_iter().fold(heights[0], pick));
            for line in lowest.ceil() as i32..highest.ceil() as i32 {
                let crossings = (0..4).filter_map(|edge| {
                    let (next, [x, y]) = ((edge + 1) % 4, corners[edge]);
                    let share = (line as f32 - heights[edge]) / (heights[next] - heights[edge]);
                    let crossing = [x + share * (corners[next][0] - x), y + share * (corners[next][1] - y)];
                    (0.0..1.0).contains(&share).then_some(crossing)
                });
                drawing.line(crossings, Pen::new(WHITE, 0.45));
            }
        }
    }
}

pub(super) const FRAME: Pen = Pen::new(BLACK, 0.5);
pub(super) const GRID: Pen = Pen::new([224, 227, 231], 0.4);

/// A ceiling that all series share is black.
pub(super) fn ceiling(series: Option<Style>) -> Pen {
    Pen { is_dashed: true, ..Pen::new(series.map_or(BLACK, Style::colour), 0.7) }
}
