//! What all plots share: their size, their colours, their labels and their legends.

use plotters::coord::Shift;
use plotters::coord::types::RangedCoordf64;
use plotters::element::DashedPathElement;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::text;

pub(super) type Result<T> = std::result::Result<T, DrawingAreaErrorKind<std::io::Error>>;
pub(super) type Canvas<'a> = DrawingArea<SVGBackend<'a>, Shift>;
pub(super) type Chart<'a, 'b> = ChartContext<'a, SVGBackend<'b>, Cartesian2d<RangedCoordf64, RangedCoordf64>>;

pub(super) const WIDTH: i32 = 720;
/// Of a line of the legend, and of a lane.
const LINE: i32 = 22;
/// About that of a letter, since no font is at hand to measure.
pub(super) const LETTER: i32 = 7;
const FONT: (&str, i32) = ("sans-serif", 16);
pub(super) const GRID: RGBColor = RGBColor(228, 231, 235);

/// Okabe and Ito's, which stay apart under colour blindness.
pub(super) const COLOURS: [RGBColor; 8] = [
    RGBColor(0, 114, 178),
    RGBColor(230, 159, 0),
    RGBColor(0, 158, 115),
    RGBColor(213, 94, 0),
    RGBColor(204, 121, 167),
    RGBColor(86, 180, 233),
    RGBColor(60, 60, 60),
    RGBColor(240, 228, 66),
];

pub(super) fn colour(index: usize) -> RGBColor {
    COLOURS[index % COLOURS.len()]
}

pub(super) struct Figure {
    pub(super) svg: String,
    pub(super) caption: String,
}

/// A colour with its name, or a dashed line.
pub(super) type Key = (String, Option<RGBColor>);

impl Figure {
    /// With a title, a legend below that, and then a plot of this height.
    pub(super) fn draw(
        (title, caption): (&str, &str),
        legend: &[Key],
        height: i32,
        plot: impl FnOnce(&Canvas) -> Result<()>,
    ) -> Result<Self> {
        let (mut x, mut y, mut svg) = (0, 3 * LINE / 2, String::new());
        let places = Vec::from_iter(legend.iter().map(|(name, _)| {
            let width = 44 + LETTER * name.chars().count() as i32;
            (x, y) = if x > 0 && x + width > WIDTH { (width, y + LINE) } else { (x + width, y) };
            (x - width + 4, y)
        }));
        let top = y + LINE / 2;
        {
            let canvas = SVGBackend::with_string(&mut svg, (WIDTH as u32, (top + height) as u32)).into_drawing_area();
            canvas.fill(&WHITE)?;
            let bold = TextStyle::from(FONT.into_font().style(FontStyle::Bold)).pos(Pos::new(HPos::Left, VPos::Center));
            canvas.draw_text(&shortened(title, WIDTH - 8 * LINE / 2), &bold, (4, LINE / 2))?;
            for ((name, colour), (x, y)) in legend.iter().zip(places) {
                match colour {
                    Some(colour) => canvas.draw(&Rectangle::new([(x + 4, y - 6), (x + 16, y + 6)], colour.filled()))?,
                    None => canvas.draw(&DashedPathElement::new([(x, y), (x + 17, y)], 5, 3, BLACK))?,
                }
                label(&canvas, &shortened(name, WIDTH - 44), (x + 22, y), HPos::Left)?;
            }
            plot(&canvas.margin(top, 0, 0, 0))?;
            canvas.present()?;
        }
        Ok(Self { svg, caption: caption.to_owned() })
    }

    /// Bars along one axis, in a lane for each name. A bar has its lane, its extent and its place in the legend.
    pub(super) fn lanes(
        texts: (&str, &str),
        (lanes, legend): (&[String], &[String]),
        axis: &str,
        bars: &[(usize, [f64; 2], usize)],
    ) -> Result<Self> {
        let legend = Vec::from_iter(legend.iter().enumerate().map(|(index, name)| (name.clone(), Some(colour(index)))));
        let longest = lanes.iter().map(|name| name.chars().count()).max().unwrap_or(0);
        let (left, height) = ((LETTER * longest as i32 + 12).min(WIDTH / 2), LINE * lanes.len() as i32);
        let end = bars.iter().map(|bar| bar.1[1]).fold(f64::MIN_POSITIVE, f64::max);
        Self::draw(texts, &legend, height + 52, |canvas| {
            let mut chart = axes(canvas, left, (0.0..end, lanes.len() as f64..0.0))?;
            mesh(&mut chart).disable_y_mesh().y_labels(0).x_labels(8).x_desc(axis).draw()?;
            chart.draw_series(bars.iter().map(|&(lane, [begin, end], key)| {
                Rectangle::new([(begin, lane as f64 + 0.15), (end, lane as f64 + 0.85)], colour(key).filled())
            }))?;
            lanes.iter().enumerate().try_for_each(|(lane, name)| {
                let (x, y) = on_canvas(canvas, &chart, (0.0, lane as f64 + 0.5));
                label(canvas, &shortened(name, left - 12), (x - 8, y), HPos::Right)
            })
        })
    }
}

pub(super) fn axes<'a, 'b>(
    canvas: &'a Canvas<'b>,
    left: i32,
    (x, y): (std::ops::Range<f64>, std::ops::Range<f64>),
) -> Result<Chart<'a, 'b>> {
    ChartBuilder::on(canvas)
        .margin_top(8)
        .margin_left(6)
        .margin_right(24)
        .x_label_area_size(44)
        .y_label_area_size(left)
        .build_cartesian_2d(x, y)
}

pub(super) fn mesh<'a, 'b, 'c>(
    chart: &'c mut Chart<'a, 'b>,
) -> plotters::chart::MeshStyle<'a, 'c, RangedCoordf64, RangedCoordf64, SVGBackend<'b>> {
    let mut mesh = chart.configure_mesh();
    mesh.max_light_lines(0).bold_line_style(GRID).label_style(FONT).axis_desc_style(FONT);
    mesh.x_label_formatter(&tick).y_label_formatter(&tick);
    mesh
}

fn tick(value: &f64) -> String {
    ((value * 1e6).round() / 1e6).to_string()
}

pub(super) fn on_canvas(canvas: &Canvas, chart: &Chart, point: (f64, f64)) -> (i32, i32) {
    let ((x, y), (left, top)) = (chart.backend_coord(&point), canvas.get_base_pixel());
    (x - left, y - top)
}

pub(super) fn label(canvas: &Canvas, text: &str, place: (i32, i32), anchor: HPos) -> Result<()> {
    canvas.draw_text(text, &TextStyle::from(FONT).pos(Pos::new(anchor, VPos::Center)), place)
}

/// To about so many pixels. The middle goes, since like names differ at their ends.
pub(super) fn shortened(name: &str, pixels: i32) -> String {
    let (letters, most) = (Vec::from_iter(text::printable(name).chars()), (pixels / LETTER).max(3) as usize);
    match letters.len().checked_sub(most) {
        Some(1..) => {
            letters[..most / 2].iter().chain(&['…']).chain(&letters[letters.len() - (most - 1) / 2..]).collect()
        }
        _ => letters.into_iter().collect(),
    }
}
