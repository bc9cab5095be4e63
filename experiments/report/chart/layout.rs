//! Lays a chart out from the top down: its title, its legend, and then its panels.
//!
//! Every label is measured and gets the room that it needs, so none is cut and none overlaps another. Categories whose
//! names do not fit side by side become lanes, one below the other.

use itertools::Itertools;

use super::scale::{Axis, number};
use super::style::{self, FRAME, GRID, Style};
use super::{Chart, Mark};
use crate::config::plot::{Kind, Width};
use crate::report::drawing::font::{self, LINE};
use crate::report::drawing::{Align, Drawing, Pen, Place};

/// Those of a column and of the whole text in the two-column formats of the ACM and of VLDB.
const COLUMN_WIDTH: f32 = 240.0;
const PAGE_WIDTH: f32 = 504.0;

const MARGIN: f32 = 2.0;
const GAP: f32 = 4.0;
const TICK: f32 = 2.0;
const LEAST_BAR: f32 = 3.5;
/// On a line. With more points, only some of them get one.
const MOST_MARKERS: usize = 24;

/// The part of a drawing in which one facet's marks lie.
struct Panel<'a> {
    left: f32,
    top: f32,
    width: f32,
    height: f32,
    values: &'a Axis,
    /// The middle of each level, from the left or from the top, and the room that each has.
    levels: &'a [f32],
    slot: f32,
    is_lanes: bool,
}

/// How panels with upright values stand side by side.
struct Grid {
    columns: usize,
    left: f32,
    panel: [f32; 2],
    y_label: Vec<String>,
}

impl Chart {
    pub(in crate::report) fn draw(&self) -> Drawing {
        let values = self.value_axis();
        let widths: &[f32] = match self.width {
            Some(Width::Column) => &[COLUMN_WIDTH],
            None if self.facets.len() == 1 => &[COLUMN_WIDTH, PAGE_WIDTH],
            _ => &[PAGE_WIDTH],
        };
        let grids = widths.iter().map(|&width| (width, self.grid(width, &values)));
        let upright = grids.into_iter().find(|(_, grid)| self.fits_upright(grid.panel[0]));
        let is_narrow = font::widest(self.levels.iter().map(String::as_str)) < COLUMN_WIDTH / 2.0;
        let width = upright.as_ref().map_or(if is_narrow { widths[0] } else { widths[widths.len() - 1] }, |it| it.0);

        let mut drawing = Drawing::new(width, MARGIN);
        paragraph(&mut drawing, &self.title, [0.0, width]);
        self.draw_legend(&mut drawing);
        match upright {
            Some((_, grid)) => self.draw_upright(&mut drawing, &values, &grid),
            None => self.draw_lanes(&mut drawing, &values),
        }
        drawing.height += MARGIN;
        drawing
    }

    fn value_axis(&self) -> Axis {
        let all = self
            .marks
            .iter()
            .flat_map(|mark| mark.extremes.into_iter().flatten().chain(mark.ceiling).chain([mark.value]));
        Axis::of_values(self.y_scale, all.minmax().into_option().map_or([1.0; 2], Into::into))
    }

    fn grid(&self, width: f32, values: &Axis) -> Grid {
        let most = if width < PAGE_WIDTH { 2 } else { 4 };
        let columns = self.facets.len().div_ceil(self.facets.len().div_ceil(most));
        let height = (0.5 * width / columns as f32).clamp(85.0, 120.0);
        let y_label = font::wrap(&self.y_label, height);
        let ticks = values.ticks().into_iter().map(|tick| font::width(&number(tick))).fold(0.0, f32::max);
        let left = MARGIN + font::height(&y_label) + GAP + ticks + TICK + 1.0;
        let panel_width = (width - MARGIN - left + 2.0 * GAP) / columns as f32 - 2.0 * GAP;
        Grid { columns, left, panel: [panel_width, height], y_label }
    }

    /// Numbers always do, since some of their labels can be left out.
    fn fits_upright(&self, panel_width: f32) -> bool {
        let (slot, words) = (panel_width / self.levels.len() as f32, self.levels.iter().flat_map(|it| it.split(' ')));
        let bars = if self.kind == Kind::Bars { self.series.len() as f32 * LEAST_BAR } else { 0.0 };
        self.kind != Kind::Stacks && (self.places.is_some() || font::widest(words).max(bars) <= slot - 2.0)
    }

    fn has_ceiling(&self) -> bool {
        self.marks.iter().any(|mark| mark.ceiling.is_some())
    }

    fn draw_legend(&self, drawing: &mut Drawing) {
        const KEY: f32 = 14.0;
        let named = self.series.iter().enumerate().filter(|(_, name)| !name.is_empty());
        let entries = named.map(|(series, name)| (Some(Style(series)), name.as_str()));
        let (mut x, mut row_height) = (MARGIN, 0.0);
        for (style, name) in entries.chain(self.has_ceiling().then_some((None, "ceiling"))) {
            let lines = font::wrap(name, drawing.width - 2.0 * MARGIN - KEY - GAP);
            let width = KEY + GAP + font::widest(lines.iter().map(String::as_str));
            if x + width > drawing.width - MARGIN {
                (x, drawing.height, row_height) = (MARGIN, drawing.height + row_height, 0.0);
            }
            let y = drawing.height + LINE / 2.0;
            match (style, self.kind) {
                (None, _) => drawing.line([[x, y], [x + KEY, y]], style::ceiling(None)),
                (Some(style), Kind::Bars | Kind::Stacks) => style.bar(drawing, [[x, y - 3.0], [x + KEY, y + 3.0]]),
                (Some(style), kind) => {
                    drawing.line([[x, y], [x + KEY, y]].into_iter().filter(|_| kind == Kind::Lines), style.pen());
                    style.marker(drawing, [x + KEY / 2.0, y]);
                }
            }
            drawing.text(&lines, [x + KEY + GAP - 1.0, drawing.height], Align::Left);
            (x, row_height) = (x + width + 2.0 * GAP, font::height(&lines).max(row_height));
        }
        drawing.height += row_height + LINE / 2.0;
    }

    fn draw_upright(&self, drawing: &mut Drawing, values: &Axis, grid: &Grid) {
        const INSET: f32 = 7.0;
        let ([width, height], slot) = (grid.panel, grid.panel[0] / self.levels.len() as f32);
        let levels = match &self.places {
            Some((places, scale)) => {
                let axis = Axis::of_places(*scale, places);
                Vec::from_iter(places.iter().map(|&place| INSET + axis.share(place) * (width - 2.0 * INSET)))
            }
            None => Vec::from_iter((0..self.levels.len()).map(|level| (level as f32 + 0.5) * slot)),
        };
        let room = if self.places.is_some() { width / 2.0 } else { slot - 2.0 };
        let labels = Vec::from_iter(levels.iter().zip(&self.levels).map(|(&x, name)| (x, font::wrap(name, room))));
        for (row, names) in self.facets.chunks(grid.columns).enumerate() {
            let titles = Vec::from_iter(names.iter().map(|name| font::wrap(name, width)));
            let top = drawing.height + titles.iter().map(|lines| font::height(lines)).fold(0.0, f32::max);
            drawing.upward_text(&grid.y_label, [MARGIN, top + height / 2.0]);
            let mut free_from = f32::MAX;
            for tick in values.ticks() {
                let y = top + height * (1.0 - values.share(tick));
                if y <= free_from {
                    drawing.text(&[number(tick)], [grid.left - TICK - 1.0, y - LINE / 2.0], Align::Right);
                    free_from = y - LINE;
                }
            }
            for (column, title) in titles.iter().enumerate() {
                let left = grid.left + column as f32 * (width + 2.0 * GAP);
                drawing.text(title, [left + width / 2.0, top - font::height(title) - 1.0], Align::Centre);
                let panel = Panel { left, top, width, height, values, levels: &levels, slot, is_lanes: false };
                self.draw_panel(drawing, &panel, row * grid.columns + column);
                panel.label_below(drawing, &labels, self.places.is_some());
            }
            drawing.height += GAP / 2.0;
        }
        paragraph(drawing, &self.x_label, [grid.left, drawing.width]);
    }

    fn draw_lanes(&self, drawing: &mut Drawing, values: &Axis) {
        let names = Vec::from_iter(self.levels.iter().map(|name| font::wrap(name, 0.45 * drawing.width)));
        let x_label = font::wrap(&self.x_label, 0.45 * drawing.width);
        let left = MARGIN + font::widest(names.iter().chain([&x_label]).flatten().map(String::as_str)) + GAP;
        let bars = if self.kind == Kind::Bars { self.series.len() as f32 * (LEAST_BAR + 2.0) } else { 0.0 };
        let slot = names.iter().map(|lines| font::height(lines)).fold(bars.max(LINE), f32::max) + 2.0;
        let levels = Vec::from_iter((0..names.len()).map(|level| (level as f32 + 0.5) * slot));
        let (width, height) = (drawing.width - left - 2.0 * GAP, slot * names.len() as f32);
        let ticks =
            values.ticks().into_iter().map(|tick| (width * values.share(tick), font::wrap(&number(tick), width)));
        let ticks = Vec::from_iter(ticks);
        drawing.text(&x_label, [left - GAP, drawing.height], Align::Right);
        drawing.height += font::height(&x_label);
        for (facet, title) in self.facets.iter().enumerate() {
            paragraph(drawing, title, [left, drawing.width]);
            let top = drawing.height;
            for (lines, y) in names.iter().zip(&levels) {
                drawing.text(lines, [left - GAP, top + y - font::height(lines) / 2.0], Align::Right);
            }
            let panel = Panel { left, top, width, height, values, levels: &levels, slot, is_lanes: true };
            self.draw_panel(drawing, &panel, facet);
            panel.label_below(drawing, &ticks, true);
        }
        paragraph(drawing, &self.y_label, [left, drawing.width]);
    }

    fn draw_panel(&self, drawing: &mut Drawing, panel: &Panel, facet: usize) {
        let length = if panel.is_lanes { panel.height } else { panel.width };
        for tick in panel.values.ticks() {
            drawing.line([panel.place(0.0, tick), panel.place(length, tick)], GRID);
        }
        let mut marks = Vec::from_iter(self.marks.iter().filter(|mark| mark.facet == facet));
        marks.sort_by_key(|mark| (mark.series, mark.level));
        // One line across the panel would seem to hold for the marks that have no ceiling too.
        let ceilings = marks.iter().map(|mark| mark.ceiling).collect::<Option<Vec<_>>>();
        let range = ceilings.and_then(|ceilings| ceilings.into_iter().minmax().into_option());
        let is_shared = range.is_some_and(|(least, most)| most <= 1.02 * least);
        for (index, marks) in marks.chunk_by(|a, b| a.series == b.series).enumerate() {
            let style = Style(marks[0].series);
            if is_shared && let Some(ceiling) = marks[0].ceiling.filter(|_| index == 0) {
                drawing.line([panel.place(0.0, ceiling), panel.place(length, ceiling)], style::ceiling(None));
            }
            match self.kind {
                Kind::Bars | Kind::Stacks => self.draw_bars(drawing, panel, marks, !is_shared),
                Kind::Lines | Kind::Points => self.draw_points(drawing, panel, marks),
            }
            if !is_shared && matches!(self.kind, Kind::Lines | Kind::Points) {
                let places = marks.iter().filter_map(|mark| Some(panel.place(panel.levels[mark.level], mark.ceiling?)));
                drawing.line(places, style::ceiling(Some(style)));
            }
        }
        let (left, bottom) = (panel.left, panel.top + panel.height);
        drawing.line([[left, panel.top], [left, bottom], [left + panel.width, bottom]], FRAME);
    }

    /// Those of one series.
    fn draw_bars(&self, drawing: &mut Drawing, panel: &Panel, marks: &[&Mark], has_own_ceilings: bool) {
        const WIDEST: f32 = 22.0;
        let (style, count) = (Style(marks[0].series), if self.kind == Kind::Bars { self.series.len() } else { 1 });
        let width = (0.8 * panel.slot / count as f32).min(WIDEST);
        for mark in marks {
            let start = panel.levels[mark.level] + width * ((mark.series % count) as f32 - count as f32 / 2.0);
            style.bar(drawing, [panel.place(start, mark.base), panel.place(start + width, mark.value)]);
            drawing.line(mark.extremes.into_iter().flatten().map(|end| panel.place(start + width / 2.0, end)), FRAME);
            if let Some(ceiling) = mark.ceiling.filter(|_| has_own_ceilings) {
                drawing.line([start, start + width].map(|edge| panel.place(edge, ceiling)), style::ceiling(None));
            }
        }
    }

    fn draw_points(&self, drawing: &mut Drawing, panel: &Panel, marks: &[&Mark]) {
        let (style, is_line) = (Style(marks[0].series), self.kind == Kind::Lines);
        let place = |mark: &Mark, value| panel.place(panel.levels[mark.level], value);
        drawing.line(marks.iter().filter(|_| is_line).map(|mark| place(mark, mark.value)), style.pen());
        for mark in marks.iter().step_by(if is_line { marks.len().div_ceil(MOST_MARKERS) } else { 1 }) {
            let whisker = mark.extremes.into_iter().flatten().map(|end| place(mark, end));
            drawing.line(whisker, Pen::new(style.colour(), FRAME.width));
            style.marker(drawing, place(mark, mark.value));
        }
    }
}

impl Panel<'_> {
    /// Of a value, so far along the levels.
    fn place(&self, along: f32, value: f64) -> Place {
        let share = self.values.share(value);
        if self.is_lanes {
            [self.left + share * self.width, self.top + along]
        } else {
            [self.left + along, self.top + (1.0 - share) * self.height]
        }
    }

    /// Hangs labels from its lower edge. Of numbers, it takes as many as have room.
    fn label_below(&self, drawing: &mut Drawing, labels: &[(f32, Vec<String>)], are_numbers: bool) {
        let (bottom, mut last) = (self.top + self.height, f32::MIN);
        let widest = font::widest(labels.iter().flat_map(|label| &label.1).map(String::as_str));
        for (offset, lines) in labels {
            let half = font::widest(lines.iter().map(String::as_str)) / 2.0;
            let overhang = if self.is_lanes { GAP } else { 1.0 };
            let middle = offset.min(self.width + overhang - half).max(half - overhang);
            if are_numbers && middle - last < widest + GAP {
                continue;
            }
            drawing.line([[self.left + offset, bottom], [self.left + offset, bottom + TICK]], FRAME);
            drawing.text(lines, [self.left + middle, bottom + TICK], Align::Centre);
            (drawing.height, last) = (drawing.height.max(bottom + TICK + font::height(lines)), middle);
        }
        drawing.height = drawing.height.max(bottom + TICK + LINE);
    }
}

/// Adds text at the drawing's foot, centred between two edges.
fn paragraph(drawing: &mut Drawing, text: &str, [left, right]: [f32; 2]) {
    let lines = font::wrap(text, right - left - 2.0 * MARGIN);
    drawing.text(&lines, [left.midpoint(right), drawing.height], Align::Centre);
    drawing.height += font::height(&lines);
}
