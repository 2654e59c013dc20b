//! A spectrum or a profile, as a line.

use super::bins::Mark;
use super::canvas::{Canvas, Colour, Rect};
use super::ticks::{self, Scale, Side, range_of};
use super::view::View;

const LINE: Colour = [31, 100, 180];
const GRID: Colour = [238, 238, 242];
/// Points at least this many pixels apart get a dot each.
const DOT_SPACING: f64 = 12.0;

/// Width and height.
pub(super) fn size(view: &View<'_>) -> [usize; 2] {
    [view.side * 9 / 8, view.side * 9 / 16]
}

pub(super) fn draw(
    canvas: &mut Canvas,
    area: Rect,
    view: &View<'_>,
    points: &[Result<f64, Mark>],
    logarithmic: bool,
) {
    let spacing = area.width as f64 / points.len() as f64;
    let range = range_of(points.iter().flatten().copied(), logarithmic);
    let scale = Scale::new(range.unwrap_or([0.0; 2]), logarithmic);
    // The line keeps clear of the frame.
    let inner = Rect { y: area.y + 8, height: area.height - 16, ..area };
    if range.is_some() {
        for y in ticks::draw_scale(canvas, inner, scale, Side::Left) {
            canvas.fill(Rect { y, height: 1, ..area }, GRID);
        }
    }
    for (at, point) in points.iter().enumerate() {
        if let Err(mark) = point {
            let [start, end] = [at, at + 1].map(|edge| (edge as f64 * spacing) as usize);
            let band = Rect { x: area.x + start, width: (end - start).max(1), ..area };
            canvas.fill(band, mark.colour());
        }
    }

    let place = |at: usize| {
        let height = scale.place(*points.get(at)?.as_ref().ok()?) * inner.height as f64;
        Some([area.x as f64 + (at as f64 + 0.5) * spacing, inner.bottom() as f64 - height])
    };
    for at in 0..points.len() {
        let Some(here) = place(at) else { continue };
        canvas.stroke(here, place(at + 1).unwrap_or(here), 0.7, LINE);
        if spacing >= DOT_SPACING {
            canvas.stroke(here, here, 3.0, LINE);
        }
    }
    canvas.frame(area);
    view.x.inspect(|x| ticks::draw_below(canvas, area, x.axis));
}
