//! Lines, areas and text on a page, which can be written as SVG or as PDF.
//!
//! Lengths are in points, and the origin is at the top left.

pub(super) mod font;
mod pdf;
mod svg;

pub(super) type Place = [f32; 2];
pub(super) type Colour = [u8; 3];

pub(super) const BLACK: Colour = [0; 3];
pub(super) const WHITE: Colour = [255; 3];

/// The lengths of a dash and of the gap after it.
const DASHES: [f32; 2] = [3.0, 2.0];

pub(super) struct Drawing {
    pub(super) width: f32,
    pub(super) height: f32,
    shapes: Vec<Shape>,
}

#[derive(Clone, Copy)]
pub(super) struct Pen {
    pub(super) colour: Colour,
    pub(super) width: f32,
    pub(super) is_dashed: bool,
}

enum Shape {
    Line(Vec<Place>, Pen),
    Area(Vec<Place>, Colour),
    Text(Text),
}

/// One line of text, which is upright or else reads upward.
struct Text {
    text: String,
    /// Of its box.
    middle: Place,
    is_upward: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Align {
    Left,
    Centre,
    Right,
}

impl Pen {
    pub(super) const fn new(colour: Colour, width: f32) -> Self {
        Self { colour, width, is_dashed: false }
    }
}

impl Drawing {
    pub(super) fn new(width: f32, height: f32) -> Self {
        Self { width, height, shapes: Vec::new() }
    }

    /// Fewer than two places make none.
    pub(super) fn line(&mut self, places: impl IntoIterator<Item = Place>, pen: Pen) {
        let places = Vec::from_iter(places);
        self.shapes.extend((places.len() > 1).then_some(Shape::Line(places, pen)));
    }

    pub(super) fn area(&mut self, corners: impl IntoIterator<Item = Place>, colour: Colour) {
        self.shapes.push(Shape::Area(corners.into_iter().collect(), colour));
    }

    /// Lines of text, from `top` down.
    pub(super) fn text(&mut self, lines: &[String], [x, top]: Place, align: Align) {
        for (row, text) in lines.iter().enumerate() {
            let shift = match align {
                Align::Left => 0.5,
                Align::Centre => 0.0,
                Align::Right => -0.5,
            };
            let middle = [x + shift * font::width(text), top + (row as f32 + 0.5) * font::LINE];
            self.shapes.push(Shape::Text(Text { text: text.clone(), middle, is_upward: false }));
        }
    }

    /// Lines of text that read upward, from `left` on, with their middles at `y`.
    pub(super) fn upward_text(&mut self, lines: &[String], [left, y]: Place) {
        for (row, text) in lines.iter().enumerate() {
            let middle = [left + (row as f32 + 0.5) * font::LINE, y];
            self.shapes.push(Shape::Text(Text { text: text.clone(), middle, is_upward: true }));
        }
    }

    /// Each line of text, with the corners of its box.
    #[cfg(test)]
    pub(super) fn labels(&self) -> Vec<(&str, [Place; 2])> {
        let texts =
            self.shapes.iter().filter_map(|shape| if let Shape::Text(text) = shape { Some(text) } else { None });
        let boxed = texts.map(|Text { text, middle: [x, y], is_upward }| {
            let half = [font::width(text) / 2.0, font::SIZE / 2.0];
            let [across, down] = if *is_upward { [half[1], half[0]] } else { half };
            (text.as_str(), [[x - across, y - down], [x + across, y + down]])
        });
        boxed.collect()
    }
}
