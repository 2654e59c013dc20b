//! Scales, and the round numbers along them.

use super::canvas::{Canvas, INK, Rect, SMALL, fitted, text_width};
use super::shown_array::Axis;

const TICK: usize = 4;
/// The room that a tick's label may take beside a panel or a colour bar.
pub(super) const LABEL_WIDTH: usize = 70;

pub(super) struct Tick {
    /// From 0 at the start of the axis to 1 at its end.
    pub at: f64,
    pub label: String,
}

/// Maps values onto 0 to 1.
#[derive(Clone, Copy)]
pub(super) struct Scale {
    pub low: f64,
    pub high: f64,
    logarithmic: bool,
}

impl Scale {
    /// A logarithmic scale needs a range above zero. A range of one value is widened.
    pub(super) fn new([low, high]: [f64; 2], logarithmic: bool) -> Self {
        if high - low > (1e-12 * high.abs()).max(1e-300) {
            return Self { low, high, logarithmic };
        }
        let margin = if low.abs() < 1e-290 { 1.0 } else { low.abs() / 2.0 };
        let (low, high) = ((low - margin).max(f64::MIN), (high + margin).min(f64::MAX));
        Self { low, high, logarithmic: logarithmic && low > 0.0 }
    }

    /// Values beyond the ends come out at the ends.
    pub(super) fn place(self, value: f64) -> f64 {
        // Halved, so that no difference overflows.
        let warp = |value: f64| if self.logarithmic { value.ln() } else { value / 2.0 };
        let value = value.clamp(self.low, self.high);
        (warp(value) - warp(self.low)) / (warp(self.high) - warp(self.low))
    }

    pub(super) fn ticks(self, most: usize) -> Vec<Tick> {
        let (first, last) = (self.low.log10().ceil(), self.high.log10().floor());
        let numbers = if self.logarithmic && last > first {
            let step = ((last - first + 1.0) as usize).div_ceil(most.max(2));
            let decades = (first as i32..=last as i32).step_by(step);
            decades.map(|power| (10_f64.powi(power), number(10_f64.powi(power), power))).collect()
        } else if self.logarithmic && self.high > 5.0 * self.low {
            let steps = (first as i32 - 1..=last as i32)
                .flat_map(|power| [1.0, 2.0, 5.0].map(|digit| (digit * 10_f64.powi(power), power)));
            let within = steps.filter(|(value, _)| (self.low..=self.high).contains(value));
            within.map(|(value, power)| (value, number(value, power))).collect()
        } else {
            round_numbers(self.low, self.high, most, 0.0)
        };
        numbers.into_iter().map(|(value, label)| Tick { at: self.place(value), label }).collect()
    }
}

/// The least and the greatest; for a logarithmic scale, of those above zero.
pub(super) fn range_of(values: impl Iterator<Item = f64>, logarithmic: bool) -> Option<[f64; 2]> {
    let values = values.filter(|&value| !logarithmic || value > 0.0);
    values.map(|value| [value; 2]).reduce(|a, b| [a[0].min(b[0]), a[1].max(b[1])])
}

/// The multiples in a range of a step of 1, 2 or 5 times a power of ten.
fn round_numbers(low: f64, high: f64, most: usize, least_step: f64) -> Vec<(f64, String)> {
    let most = most.max(3) as f64;
    let rough = (high / most - low / most).max(least_step);
    let power = rough.log10().floor() as i32;
    let steps = [(1.0, power), (2.0, power), (5.0, power), (1.0, power + 1)];
    let steps = steps.map(|(digit, power)| (digit * 10_f64.powi(power), power));
    let (step, power) = steps.into_iter().find(|&(step, _)| step >= rough).unwrap_or(steps[3]);
    let multiples = (low / step - 1e-9).ceil() as i64..=(high / step + 1e-9).floor() as i64;
    let values = multiples.take(most as usize + 1).map(|multiple| multiple as f64 * step);
    values.map(|value| (value, number(value, power))).collect()
}

/// `value`, whose last digit that matters is that of 10 to the `power`.
fn number(value: f64, power: i32) -> String {
    if value == 0.0 {
        return "0".into();
    }
    let magnitude = (value.abs().log10() + 1e-12).floor() as i32;
    let plain = format!("{value:.*}", (-power).max(0) as usize);
    let scientific = format!("{value:.*e}", (magnitude - power).max(0) as usize);
    if plain.len() <= scientific.len().max(6) { plain } else { scientific }
}

/// Whether ticks can be placed among the axis's values.
fn has_ordered_values(axis: &Axis) -> bool {
    let values = &axis.values;
    values.len() > 1
        && values.iter().all(|value| value.is_finite())
        && (values.is_sorted_by(|a, b| a < b) || values.is_sorted_by(|a, b| a > b))
}

/// In the axis's labels or values if it has any, and otherwise in indices.
fn axis_ticks(axis: &Axis, most: usize) -> Vec<Tick> {
    let tick = |(index, label): (f64, String)| Tick { at: (index + 0.5) / axis.len as f64, label };
    if !axis.labels.is_empty() {
        let labels = axis.labels.iter().enumerate().step_by(axis.len.div_ceil(most.max(1)));
        let short = |label| fitted(label, SMALL, LABEL_WIDTH);
        return labels.map(|(index, label)| tick((index as f64, short(label)))).collect();
    }
    if !has_ordered_values(axis) {
        return round_numbers(0.0, (axis.len - 1) as f64, most, 1.0)
            .into_iter()
            .map(tick)
            .collect();
    }
    let (values, first, last) = (&axis.values, axis.values[0], axis.values[axis.len - 1]);
    let index_of = |value: f64| {
        let after = values.partition_point(|&own| (own < value) == (first < last));
        let before = after.clamp(1, axis.len - 1) - 1;
        before as f64 + (value - values[before]) / (values[before + 1] - values[before])
    };
    let numbers = round_numbers(first.min(last), first.max(last), most, 0.0);
    numbers.into_iter().map(|(value, label)| tick((index_of(value), label))).collect()
}

fn caption(axis: &Axis, room: usize) -> String {
    let caption = match &axis.units {
        _ if !axis.values.is_empty() && !has_ordered_values(axis) => {
            format!("{} (index)", axis.name)
        }
        Some(units) if has_ordered_values(axis) => format!("{} ({units})", axis.name),
        _ => axis.name.clone(),
    };
    fitted(&caption, SMALL, room)
}

fn pixel(at: f64, len: usize) -> usize {
    ((at * len as f64) as usize).min(len - 1)
}

pub(super) fn draw_below(canvas: &mut Canvas, area: Rect, axis: &Axis) {
    let centred = |x: usize, text: &str| x.saturating_sub(text_width(text, SMALL) / 2);
    for Tick { at, label } in axis_ticks(axis, area.width / 64) {
        let x = area.x + pixel(at, area.width);
        canvas.fill(Rect::new(x, area.bottom(), 1, TICK + 1), INK);
        canvas.text(centred(x, &label), area.bottom() + TICK + 2, &label, SMALL, INK);
    }
    let caption = caption(axis, area.width + 2 * LABEL_WIDTH);
    canvas.text(
        centred(area.x + area.width / 2, &caption),
        area.bottom() + 23,
        &caption,
        SMALL,
        INK,
    );
}

/// The first index is at the top, as in an image.
pub(super) fn draw_left(canvas: &mut Canvas, area: Rect, axis: &Axis) {
    let ticks = axis_ticks(axis, area.height / 44);
    let widest = ticks.iter().map(|tick| text_width(&tick.label, SMALL)).max().unwrap_or(0);
    draw_beside(canvas, area, ticks, Side::Left);
    let caption = caption(axis, area.height + 40);
    canvas.upright_text(area.x.saturating_sub(widest + 28), area.y + area.height / 2, &caption);
}

#[derive(Clone, Copy)]
pub(super) enum Side {
    Left,
    Right,
}

/// Low values are at the bottom. Returns the rows of the ticks.
pub(super) fn draw_scale(canvas: &mut Canvas, area: Rect, scale: Scale, side: Side) -> Vec<usize> {
    let mut ticks = scale.ticks(area.height / 40);
    ticks.iter_mut().for_each(|tick| tick.at = 1.0 - tick.at);
    draw_beside(canvas, area, ticks, side)
}

fn draw_beside(canvas: &mut Canvas, area: Rect, ticks: Vec<Tick>, side: Side) -> Vec<usize> {
    let draw = |Tick { at, label }| {
        let y = area.y + pixel(at, area.height);
        let (mark, text) = match side {
            Side::Left => {
                (area.x - TICK - 1, area.x.saturating_sub(2 * TICK + text_width(&label, SMALL)))
            }
            Side::Right => (area.right(), area.right() + 2 * TICK),
        };
        canvas.fill(Rect::new(mark, y, TICK + 1, 1), INK);
        canvas.text(text, y - 8, &label, SMALL, INK);
        y
    };
    ticks.into_iter().map(draw).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(range: [f64; 2], logarithmic: bool) -> Vec<String> {
        Scale::new(range, logarithmic).ticks(5).into_iter().map(|tick| tick.label).collect()
    }

    #[test]
    fn ticks_are_round_and_short() {
        assert_eq!(labels([-0.03, 0.31], false), ["0", "0.1", "0.2", "0.3"]);
        assert_eq!(labels([1e7, 2.6e7], false), ["1.0e7", "1.5e7", "2.0e7", "2.5e7"]);
        assert_eq!(labels([0.05, 2000.0], true), ["0.1", "1", "10", "100", "1000"]);
        assert_eq!(labels([0.0, 0.0], false), ["-1.0", "-0.5", "0", "0.5", "1.0"]);
    }

    #[test]
    fn every_label_reads_as_the_value_at_its_place() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let size = 10_f64.powi(random.i32(-200..300));
            let low = size * (random.f64() - 0.5);
            let scale = Scale::new([low, low + size * 0.1_f64.powi(random.i32(0..9))], false);
            let ticks = scale.ticks(random.usize(..12));
            assert!(!ticks.is_empty());
            for Tick { at, label } in ticks {
                assert!((scale.place(label.parse().unwrap()) - at).abs() < 1e-4, "{label}");
            }
        }
    }

    #[test]
    fn ticks_follow_uneven_and_falling_values() {
        let axis = Axis { len: 4, values: vec![30.0, 25.0, 15.0, 0.0], ..Axis::default() };
        let indices: Vec<_> = axis_ticks(&axis, 3).iter().map(|tick| tick.at * 4.0 - 0.5).collect();
        let expected = [3.0, 2.0 + 1.0 / 3.0, 1.5, 0.0];
        assert_eq!(indices.len(), 4);
        assert!(indices.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-9));
    }
}
