//! Writes a drawing as SVG.

use maud::{Markup, html};

use super::{Colour, DASHES, Drawing, Place, Shape, Text, font};

impl Drawing {
    pub(in crate::report) fn to_svg(&self) -> Markup {
        let (width, height) = (self.width, self.height.ceil());
        html! {
            svg xmlns="http://www.w3.org/2000/svg" width={ (width) "pt" } height={ (height) "pt" }
                viewBox={ "0 0 " (width) " " (height) } font-family="DejaVu Sans, Helvetica, Arial, sans-serif"
                font-size=(font::SIZE) text-anchor="middle" stroke-linejoin="round" {
                rect width="100%" height="100%" fill="white" {}
                @for shape in &self.shapes { (element(shape)) }
            }
        }
    }
}

fn element(shape: &Shape) -> Markup {
    match shape {
        Shape::Line(places, pen) => html! {
            polyline points=(points(places)) fill="none" stroke=(hex(pen.colour)) stroke-width=(pen.width)
                stroke-dasharray=[pen.is_dashed.then(|| points(&[DASHES]))] {}
        },
        Shape::Area(corners, colour) => html! { polygon points=(points(corners)) fill=(hex(*colour)) {} },
        Shape::Text(Text { text, middle, is_upward }) => {
            let turn = if *is_upward { " rotate(-90)" } else { "" };
            html! { text transform={ "translate(" (points(&[*middle])) ")" (turn) } y=(font::BASELINE) { (text) } }
        }
    }
}

fn points(places: &[Place]) -> String {
    Vec::from_iter(places.iter().map(|[x, y]| format!("{x:.2},{y:.2}"))).join(" ")
}

fn hex([red, green, blue]: Colour) -> String {
    format!("#{red:02x}{green:02x}{blue:02x}")
}
