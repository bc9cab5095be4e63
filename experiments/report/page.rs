//! Assembles the report's page, and gathers its figures on the way.

use std::collections::HashSet;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::figure::Figure;
use super::points::{Point, group};
use super::queries::{self, Overview};
use super::{tables, timeline, usual};
use crate::config::plot::{Metric, Plot};
use crate::failure::Result;
use crate::results::{FIGURES, Record, Timelines};
use crate::text;

/// For one experiment, so that a browser can open the page of any sweep.
const MOST_TIMELINES: usize = 24;
const MOST_QUERIES: usize = 200;

/// Pixels for each point of a drawing. On a screen, a paper's small print needs enlarging.
const ZOOM: f32 = 2.0;

#[derive(Default)]
pub(super) struct Page {
    /// Whether the figures' files will lie beside it.
    pub(super) has_files: bool,
    pub(super) figures: Vec<Figure>,
    /// Of the plots that were asked for and could not be drawn.
    pub(super) warnings: Vec<String>,
    names: HashSet<String>,
}

/// All that a folder holds.
pub(super) struct Content<'a> {
    pub(super) title: &'a str,
    pub(super) provenance: &'a serde_json::Value,
    pub(super) records: &'a [Record],
    pub(super) points: &'a [Point<'a>],
    pub(super) timelines: &'a Timelines,
    pub(super) plots: &'a [Plot],
}

impl Page {
    pub(super) fn new(has_files: bool) -> Self {
        Self { has_files, ..Self::default() }
    }

    pub(super) fn render(&mut self, content: &Content) -> Result<String> {
        let &Content { title, points, plots, .. } = content;
        let across = self.plots(plots.iter().filter(|plot| plot.experiments.len() != 1), points)?;
        let overview = Overview::of(points);
        let overview = overview
            .map(|it| Ok::<_, crate::Failure>((self.plots([&it.plot], &it.points)?, it.table())))
            .transpose()?;
        let mut by_name = group(points.iter().copied(), |point| &point.record.experiment).into_iter().peekable();
        let sections = group(content.records, |record| &record.experiment).into_iter().map(|records| {
            let points = by_name.next_if(|points| points[0].record.experiment == records[0].experiment);
            self.section(content, &records, &points.unwrap_or_default())
        });
        let sections = sections.collect::<Result<Vec<_>>>()?;
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                    title { (title) }
                    style { (PreEscaped(include_str!("page.css"))) }
                }
                body {
                    h1 { (title) }
                    (tables::provenance(content.provenance))
                    (across)
                    @if let Some((figure, table)) = overview { section { h2 { "TPC-H" } (figure) (table) } }
                    @for section in sections { (section) }
                }
            }
        };
        Ok(page.into_string())
    }

    /// That of one experiment.
    fn section(&mut self, content: &Content, records: &[&Record], points: &[Point]) -> Result<Markup> {
        let name = &records[0].experiment;
        let is_plotted = content.plots.iter().any(|plot| plot.covers(name));
        let usual = if is_plotted { Vec::new() } else { usual::along_axes(points) };
        let own = content.plots.iter().filter(|plot| plot.experiments == [name.as_str()]);
        let has_breakdown = own.clone().any(|plot| plot.y.as_ref().is_some_and(Metric::is_stacked));
        let labels = Vec::from_iter(own.clone().flat_map(|plot| plot.labels.clone()));
        let breakdowns = if has_breakdown { Vec::new() } else { usual::breakdowns(points, &labels) };
        let plots = self.plots(own.chain(&usual).chain(&breakdowns), points)?;

        let label = |point: &Point| point.record.label();
        let queries = Vec::from_iter(points.iter().filter(|point| !point.measured.pipelines.is_empty()));
        let timelines = points.iter().filter_map(|point| Some((point, content.timelines.get(&point.index)?)));
        let timelines = Vec::from_iter(timelines.filter(|(_, spans)| !spans.is_empty()));
        Ok(html! {
            section {
                h2 { (name) }
                (plots)
                (tables::points(records))
                @if !queries.is_empty() { h3 { "Pipelines" } }
                @for point in queries.iter().take(MOST_QUERIES) {
                    details open[queries.len() == 1] { summary { (label(point)) } (queries::pipelines(point)) }
                }
                @if queries.len() > MOST_QUERIES { p { "The others are in " code { "results.jsonl" } "." } }
                @if !timelines.is_empty() { h3 { "Timelines" } }
                @for (point, spans) in timelines.iter().take(MOST_TIMELINES) {
                    @let figure = timeline::draw(format!("{name}-timeline-{}", point.index), spans);
                    details { summary { (label(point)) } (self.embed(figure)) }
                }
                @if timelines.len() > MOST_TIMELINES { p { "The others are in " code { "timelines.jsonl" } "." } }
            }
        })
    }

    fn plots<'p>(&mut self, plots: impl IntoIterator<Item = &'p Plot>, points: &[Point]) -> Result<Markup> {
        let figures = plots.into_iter().map(|plot| match Figure::new(plot, points)? {
            Ok(figure) => Ok(self.embed(figure).into_string()),
            Err(omission) => {
                let place = Some(&plot.place).filter(|place| !place.is_empty());
                self.warnings.extend(place.map(|place| format!("{place}: the plot is left out. {omission}")));
                Ok(html! { p { "A plot is left out. " (omission) } }.into_string())
            }
        });
        figures.collect::<Result<String>>().map(PreEscaped)
    }

    fn embed(&mut self, mut figure: Figure) -> Markup {
        const LONGEST_NAME: usize = 100;
        let words = figure.name.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
        let mut stem = Vec::from_iter(words.filter(|word| !word.is_empty())).join("-");
        stem.truncate(LONGEST_NAME);
        let mut names =
            (1..).map(|number| if number == 1 && !stem.is_empty() { stem.clone() } else { format!("{stem}_{number}") });
        figure.name = names.find(|name| self.names.insert(name.to_lowercase())).expect("numbers do not run out");
        let markup = html! {
            figure style={ "width: " (ZOOM * figure.drawing.width) "px" } {
                (figure.drawing.to_svg())
                figcaption {
                    (text::printable(&figure.caption))
                    @for format in ["svg", "pdf", "csv"].into_iter().filter(|_| self.has_files) {
                        " " a href={ (FIGURES) "/" (figure.name) "." (format) } { (format.to_uppercase()) }
                    }
                }
            }
        };
        self.figures.push(figure);
        markup
    }
}
