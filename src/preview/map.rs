//! A map and its colour bar.

use super::bins::Mark;
use super::canvas::{Canvas, Colour, Rect};
use super::ticks::{self, Scale, Side, range_of};
use super::view::View;

const BAR_GAP: usize = 12;
const BAR_WIDTH: usize = 14;
/// The room that the colour bar takes.
pub(super) const BAR_ROOM: usize = BAR_GAP + BAR_WIDTH + ticks::LABEL_WIDTH;

impl Mark {
    /// None of them is near a colour of the scale.
    pub(super) fn colour(self) -> Colour {
        match self {
            Self::Masked => [130, 130, 130],
            Self::Done => [66, 133, 200],
            Self::NotFinite => [255, 160, 225],
            Self::Pending => [226, 226, 226],
            Self::Failed => [228, 44, 28],
        }
    }
}

fn viridis(place: f64) -> Colour {
    colorous::VIRIDIS.eval_continuous(place).into_array()
}

/// Width and height. Points are square, unless that would leave a sliver.
pub(super) fn size(view: &View<'_>) -> [usize; 2] {
    let (Some(x), Some(y)) = (view.x, view.y) else { return [view.side, 60] };
    let longest = x.axis.len.max(y.axis.len);
    let zoom = match view.side / longest {
        whole @ 3.. => whole as f64,
        _ => view.side as f64 / longest as f64,
    };
    let pixels = |len: usize| ((len as f64 * zoom).round() as usize).max(view.side / 4);
    // No bin may fall between two pixels.
    [x, y].map(|drawn| pixels(drawn.axis.len).max(drawn.bins()))
}

pub(super) fn draw(
    canvas: &mut Canvas,
    area: Rect,
    view: &View<'_>,
    points: &[Result<f64, Mark>],
    logarithmic: bool,
) {
    let values: Vec<f64> = points.iter().flatten().copied().collect();
    let range = range_of(values.iter().copied(), false);
    let scale = colour_scale(values, logarithmic);
    let colours: Vec<_> = points
        .iter()
        .map(|point| point.map_or_else(Mark::colour, |value| viridis(scale.place(value))))
        .collect();
    let [columns, rows] = [view.x, view.y].map(|drawn| drawn.map_or(1, |drawn| drawn.bins()));
    let bin = |pixel: usize, pixels: usize, bins: usize| (2 * pixel + 1) * bins / (2 * pixels);
    canvas.paint(area, |x, y| {
        colours[bin(y, area.height, rows) * columns + bin(x, area.width, columns)]
    });
    canvas.frame(area);
    view.x.inspect(|x| ticks::draw_below(canvas, area, x.axis));
    view.y.inspect(|y| ticks::draw_left(canvas, area, y.axis));
    range.inspect(|&range| draw_bar(canvas, area, scale, range));
}

/// The whole range, unless a few hot pixels would leave all the others in one colour.
fn colour_scale(mut values: Vec<f64>, logarithmic: bool) -> Scale {
    values.retain(|&value| !logarithmic || value > 0.0);
    values.sort_unstable_by(f64::total_cmp);
    let between = |skipped: usize| [values[skipped], values[values.len() - 1 - skipped]];
    if values.is_empty() {
        return Scale::new([0.0, 1.0], false);
    }
    let (whole, [low, high]) = (Scale::new(between(0), logarithmic), between(values.len() / 200));
    let share = whole.place(high) - whole.place(low);
    if low < high && share < 0.2 { Scale::new([low, high], logarithmic) } else { whole }
}

/// An end is pointed where values lie beyond it.
fn draw_bar(canvas: &mut Canvas, map: Rect, scale: Scale, [least, greatest]: [f64; 2]) {
    let point = |is_exceeded| if is_exceeded { BAR_WIDTH } else { 0 };
    let (above, below) = (point(greatest > scale.high), point(least < scale.low));
    let bar =
        Rect::new(map.right() + BAR_GAP, map.y + above, BAR_WIDTH, map.height - above - below);
    canvas.paint(bar, |_, y| viridis(1.0 - (y as f64 + 0.5) / bar.height as f64));
    canvas.frame(bar);
    for step in 1..BAR_WIDTH {
        let row = |y| Rect::new(bar.x + step / 2, y, BAR_WIDTH - step / 2 * 2, 1);
        if above > 0 {
            canvas.fill(row(bar.y - 1 - step), viridis(1.0));
        }
        if below > 0 {
            canvas.fill(row(bar.bottom() + step), viridis(0.0));
        }
    }
    ticks::draw_scale(canvas, bar, scale, Side::Right);
}
