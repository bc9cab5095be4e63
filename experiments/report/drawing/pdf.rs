//! Writes a drawing as a PDF of one page. It embeds the letters that it uses, as publishers require.

use std::collections::BTreeMap;

use pdf_writer::types::{CidFontType, FontFlags, LineJoinStyle, SystemInfo, UnicodeCmap};
use pdf_writer::{Content, Name, Pdf, Rect, Ref, Str};
use ttf_parser::GlyphId;

use super::{Colour, DASHES, Drawing, Place, Shape, Text, font};

const FONT: Name = Name(b"F");

/// The letter of each glyph in use.
type Letters = BTreeMap<u16, char>;

impl Drawing {
    pub(in crate::report) fn to_pdf(&self) -> Vec<u8> {
        let (mut content, mut letters, height) = (Content::new(), Letters::new(), self.height.ceil());
        content.transform([1.0, 0.0, 0.0, -1.0, 0.0, height]).set_line_join(LineJoinStyle::RoundJoin);
        self.shapes.iter().for_each(|shape| paint(shape, &mut content, &mut letters));

        let (mut pdf, mut ids) = (Pdf::new(), Ref::new(1));
        let [catalog, pages, page, contents] = std::array::from_fn(|_| ids.bump());
        let font = embed_font(&mut pdf, &mut ids, &letters);
        pdf.catalog(catalog).pages(pages);
        pdf.pages(pages).kids([page]).count(1);
        let area = Rect::new(0.0, 0.0, self.width, height);
        pdf.page(page).parent(pages).media_box(area).contents(contents).resources().fonts().pair(FONT, font);
        pdf.stream(contents, &content.finish());
        // LaTeX warns of a figure that has a later version than its own output.
        pdf.set_version(1, 5);
        pdf.finish()
    }
}

fn paint(shape: &Shape, content: &mut Content, letters: &mut Letters) {
    let shares = |colour: Colour| colour.map(|part| f32::from(part) / 255.0);
    match shape {
        Shape::Line(places, pen) => {
            let dashes = DASHES.into_iter().filter(|_| pen.is_dashed);
            content.set_stroke_color_space(Name(b"DeviceRGB")).set_stroke_color(shares(pen.colour));
            trace(content.set_line_width(pen.width).set_dash_pattern(dashes, 0.0), places).stroke();
        }
        Shape::Area(corners, colour) => {
            let [red, green, blue] = shares(*colour);
            trace(content.set_fill_rgb(red, green, blue), corners).fill_nonzero();
        }
        Shape::Text(Text { text, middle: [x, y], is_upward }) => {
            let glyphs = Vec::from_iter(text.chars().map(|letter| (font::glyph(letter).0, letter)));
            let codes = Vec::from_iter(glyphs.iter().flat_map(|(glyph, _)| glyph.to_be_bytes()));
            let matrix = if *is_upward { [0.0, -1.0, -1.0, 0.0, *x, *y] } else { [1.0, 0.0, 0.0, -1.0, *x, *y] };
            content.set_fill_gray(0.0).begin_text().set_font(FONT, font::SIZE).set_text_matrix(matrix);
            content.next_line(-font::width(text) / 2.0, -font::BASELINE).show(Str(&codes)).end_text();
            letters.extend(glyphs);
        }
    }
}

fn trace<'a>(content: &'a mut Content, places: &[Place]) -> &'a mut Content {
    let steps = places.iter().enumerate();
    steps
        .fold(content, |content, (step, &[x, y])| if step == 0 { content.move_to(x, y) } else { content.line_to(x, y) })
}

/// Text names glyphs by their numbers in the font. A map back to the letters lets a reader search and copy it.
fn embed_font(pdf: &mut Pdf, ids: &mut Ref, letters: &Letters) -> Ref {
    /// The prefix marks a subset.
    const NAME: Name = Name(b"FIGURE+DejaVuSans");
    const SYSTEM: SystemInfo = SystemInfo { registry: Str(b"Adobe"), ordering: Str(b"Identity"), supplement: 0 };
    let [outer, inner, descriptor, file, map] = std::array::from_fn(|_| ids.bump());
    let (face, glyphs) = (&*font::FACE, Vec::from_iter([0].into_iter().chain(letters.keys().copied())));
    let thousandths = |units: i16| 1000.0 * f32::from(units) / f32::from(face.units_per_em());

    pdf.type0_font(outer)
        .base_font(NAME)
        .encoding_predefined(Name(b"Identity-H"))
        .descendant_font(inner)
        .to_unicode(map);
    let mut writer = pdf.cid_font(inner);
    writer.subtype(CidFontType::Type2).base_font(NAME).system_info(SYSTEM).font_descriptor(descriptor);
    let mut widths = writer.cid_to_gid_map_predefined(Name(b"Identity")).widths();
    letters.keys().for_each(|&glyph| _ = widths.same(glyph, glyph, 1000.0 * font::advance(GlyphId(glyph))));
    drop(widths);
    drop(writer);

    let bounds = face.global_bounding_box();
    let [left, bottom, right, top] = [bounds.x_min, bounds.y_min, bounds.x_max, bounds.y_max].map(thousandths);
    let [ascent, descent] = [face.ascender(), face.descender()].map(thousandths);
    pdf.font_descriptor(descriptor)
        .name(NAME)
        .flags(FontFlags::SYMBOLIC)
        .bbox(Rect::new(left, bottom, right, top))
        .italic_angle(0.0)
        .ascent(ascent)
        .descent(descent)
        .cap_height(ascent)
        .stem_v(80.0)
        .font_file2(file);
    let subset =
        subsetter::subset(dejavu::sans::regular(), 0, subsetter::Profile::pdf(&glyphs)).expect("the font is valid");
    pdf.stream(file, &subset).pair(Name(b"Length1"), subset.len() as i32);

    let mut unicode = UnicodeCmap::new(Name(b"Letters"), SYSTEM);
    letters.iter().for_each(|(&glyph, &letter)| unicode.pair(glyph, letter));
    pdf.cmap(map, &unicode.finish());
    outer
}
