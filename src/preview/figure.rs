//! The whole picture: a title, notes, the panels and a legend.

use std::collections::BTreeSet;

use super::bins::{Bins, Mark};
use super::canvas::{
    Canvas, FAINT_INK, INK, LARGE, MEDIUM, Rect, SMALL, fitted, letter_width, text_width,
};
use super::ticks::range_of;
use super::view::View;
use super::{Panel, line, map};

const MARGIN: usize = 20;
const LEAST_WIDTH: usize = 640;
const NOTE_HEIGHT: usize = 20;
const LEGEND_HEIGHT: usize = 28;
/// The room for ticks and captions.
const LEFT_OF_PANEL: usize = 76;
const BELOW_PANEL: usize = 46;

pub(super) fn draw(
    title: &str,
    notes: &[String],
    view: &View<'_>,
    bins: &Bins<'_>,
    logarithmic: bool,
) -> (Canvas, Vec<Panel>) {
    let is_status = view.shown.is_status;
    let is_map = view.y.is_some() || is_status;
    let [width, height] = match view.x {
        _ if is_map => map::size(view),
        Some(_) => line::size(view),
        None => [view.side / 2, 30],
    };
    let above = if view.sheet.is_some() { 34 } else { 12 };
    let right = if is_map && !is_status { map::BAR_ROOM } else { 2 * MARGIN };
    let cell = [LEFT_OF_PANEL + width + right, above + height + BELOW_PANEL];
    let columns = columns_for(view.panels, cell);

    let full_width = (columns * cell[0] + MARGIN).max(LEAST_WIDTH);
    let text_room = full_width - 2 * MARGIN;
    let titles = wrapped(title, text_room / letter_width(LARGE));
    let notes = wrapped(&notes.join("; "), text_room / letter_width(SMALL));
    let notes_top = MARGIN + titles.len() * (LARGE.val() + 4);
    let top = notes_top + notes.len() * NOTE_HEIGHT;
    let bottom = top + view.panels.div_ceil(columns) * cell[1];
    let marks: BTreeSet<_> =
        (0..view.panels).flat_map(|panel| bins.points(panel)).filter_map(Result::err).collect();
    let legend = if marks.is_empty() { 0 } else { LEGEND_HEIGHT };

    let mut canvas = Canvas::new(full_width, bottom + legend + MARGIN / 2);
    for (row, text) in titles.iter().enumerate() {
        canvas.text(MARGIN, MARGIN + row * (LARGE.val() + 4), text, LARGE, INK);
    }
    for (row, text) in notes.iter().enumerate() {
        canvas.text(MARGIN, notes_top + row * NOTE_HEIGHT, text, SMALL, FAINT_INK);
    }
    draw_legend(&mut canvas, bottom + 4, &marks);

    let draw_panel = |panel: usize| {
        let x = MARGIN / 2 + panel % columns * cell[0] + LEFT_OF_PANEL;
        let area = Rect::new(x, top + panel / columns * cell[1] + above, width, height);
        let (label, points) = (view.label(panel), bins.points(panel));
        if let Some(label) = &label {
            canvas.text(x, area.y - 25, &fitted(label, MEDIUM, width + right), MEDIUM, INK);
        }
        match (view.x, points[0]) {
            _ if is_map => map::draw(&mut canvas, area, view, &points, logarithmic),
            (Some(_), _) => line::draw(&mut canvas, area, view, &points, logarithmic),
            (None, Ok(value)) => canvas.text(x, area.y, &format!("{value:?}"), LARGE, INK),
            (None, Err(mark)) => canvas.fill(area, mark.colour()),
        }
        Panel { label, range: range_of(points.into_iter().flatten(), false), pixels: area }
    };
    let panels = (0..view.panels).map(draw_panel).collect();
    (canvas, panels)
}

/// The number that gives a sheet about the shape of a screen, with few gaps.
fn columns_for(panels: usize, [width, height]: [usize; 2]) -> usize {
    let misfit = |columns: usize| {
        let rows = panels.div_ceil(columns);
        let aspect = (columns * width) as f64 / (rows * height) as f64;
        (aspect / 1.6).ln().abs() + 2.0 * (rows * columns - panels) as f64 / panels as f64
    };
    (1..=panels).min_by(|&a, &b| misfit(a).total_cmp(&misfit(b))).unwrap_or(1)
}

/// At most four lines of `letters` each, broken between words where that can be done.
fn wrapped(text: &str, letters: usize) -> Vec<String> {
    let (all, mut lines) = (Vec::from_iter(text.chars()), Vec::new());
    let mut rest = all.as_slice();
    while !rest.is_empty() && lines.len() < 4 {
        let space = rest.get(..=letters).map(|line| line.iter().rposition(|&it| it == ' '));
        let end = space.map_or(rest.len(), |space| space.map_or(letters, |at| at + 1));
        lines.push(rest[..end].iter().collect());
        rest = &rest[end..];
    }
    lines
}

fn draw_legend(canvas: &mut Canvas, y: usize, marks: &BTreeSet<Mark>) {
    let mut x = MARGIN / 2 + LEFT_OF_PANEL;
    for mark in marks {
        let name = match mark {
            Mark::Masked => "masked",
            Mark::Done => "done",
            Mark::NotFinite => "missing or not finite",
            Mark::Pending => "pending",
            Mark::Failed => "failed",
        };
        let swatch = Rect::new(x, y + 1, 14, 14);
        canvas.fill(swatch, mark.colour());
        canvas.frame(swatch);
        canvas.text(x + 22, y, name, SMALL, INK);
        x += 46 + text_width(name, SMALL);
    }
}
