//! The figures' one font, which the program carries so that it can measure every label.
//!
//! It is DejaVu Sans. The fonts that a viewer of SVG may take in its place are narrower, so labels stay apart.

use std::sync::LazyLock;

use ttf_parser::{Face, GlyphId};

use crate::text;

pub(in crate::report) const SIZE: f32 = 7.0;
pub(in crate::report) const LINE: f32 = 9.0;
/// From the middle of a line down to its baseline.
pub(super) const BASELINE: f32 = 0.36 * SIZE;

pub(super) static FACE: LazyLock<Face> =
    LazyLock::new(|| Face::parse(dejavu::sans::regular(), 0).expect("the font is valid"));

/// A letter that the font lacks gets its empty box.
pub(super) fn glyph(letter: char) -> GlyphId {
    FACE.glyph_index(letter).unwrap_or_default()
}

/// As a share of the font's size. What the font lacks is as wide as it can be in another one.
pub(super) fn advance(glyph: GlyphId) -> f32 {
    let units = FACE.glyph_hor_advance(glyph).filter(|_| glyph != GlyphId::default());
    units.map_or(1.0, |units| f32::from(units) / f32::from(FACE.units_per_em()))
}

pub(in crate::report) fn width(text: &str) -> f32 {
    SIZE * text.chars().map(|letter| advance(glyph(letter))).sum::<f32>()
}

pub(in crate::report) fn widest<'a>(texts: impl IntoIterator<Item = &'a str>) -> f32 {
    texts.into_iter().map(width).fold(0.0, f32::max)
}

pub(in crate::report) fn wrap(label: &str, room: f32) -> Vec<String> {
    text::wrap(&text::printable(label), |line| width(line) <= room)
}

pub(in crate::report) fn height(lines: &[String]) -> f32 {
    lines.len() as f32 * LINE
}
