//! The indices that a label stands for, or a range of labels such as `2012:2013`, as in xarray's `sel`.

use std::cmp::Ordering;

use super::clock::{Clock, Point, TimeScale};
use super::dates::{self, Calendar, PERIODS};
use super::quoting::{self, unquoted};
use super::slicing::AxisSlice;
use super::ticks::{self, Ticks};
use crate::array::{DType, Value};
use crate::error::{Error, Result};
use crate::source::{AxisValues, AxisVariable};

/// A label finds a float that is off by this share of the axis's largest, as sums of steps are.
const SUMMING_ERROR: f64 = 1e-12;
/// So many texts are named in place of one that is not there.
const NEAREST_TEXTS: usize = 5;

/// `text` is `LABEL`, `FIRST:LAST` or `FIRST:LAST:STEP`.
pub(super) fn resolve(text: &str, coordinate: &AxisVariable) -> Result<AxisSlice> {
    match &coordinate.values {
        AxisValues::Labels(all) if all.iter().any(|it| it == text.trim()) => {
            one_text(all, text.trim())
        }
        AxisValues::Labels(all) => match parse(text, false)? {
            Wanted::One(label) => one_text(all, &label),
            Wanted::Range(ends, step) => range_of_texts(all, ends, step),
        },
        AxisValues::Numbers(numbers) => {
            let axis = NumberedAxis {
                values: &coordinate.values,
                len: numbers.shape[0],
                dtype: numbers.dtype,
                clock: Clock::of(&coordinate.attributes),
                calendar: Calendar::of(&coordinate.attributes),
            };
            match parse(text, axis.calendar.is_some())? {
                Wanted::One(label) => axis.one(&label),
                Wanted::Range(ends, step) => axis.range(ends, step),
            }
        }
    }
}

enum Wanted {
    One(String),
    /// Its ends are in the order in which they are stored, if the user has known that.
    Range([Option<String>; 2], isize),
}

fn parse(text: &str, has_dates: bool) -> Result<Wanted> {
    let mut fields: Vec<String> = Vec::new();
    for field in quoting::split(text, ':') {
        match fields.last_mut() {
            Some(last) if has_dates && dates::is_within_time(last, field) && !is_quoted(last) => {
                *last += &format!(":{field}");
            }
            _ => fields.push(field.into()),
        }
    }
    let end = |field: &String| (!field.trim().is_empty()).then(|| unquoted(field));
    let step = match fields.get(2).and_then(end) {
        Some(step) => step.parse().unwrap_or(0),
        None => 1,
    };
    match &fields[..] {
        [label] if let Some(label) = end(label) => Ok(Wanted::One(label)),
        [first, last] | [first, last, _] if step > 0 => {
            Ok(Wanted::Range([end(first), end(last)], step))
        }
        [first, last, _] if step < 0 => Ok(Wanted::Range([end(last), end(first)], step)),
        _ => Err(Error::usage(format!(
            "'{text}' is not LABEL, FIRST:LAST, or FIRST:LAST:STEP with a whole step other than 0"
        ))),
    }
}

fn is_quoted(field: &str) -> bool {
    unquoted(field) != field.trim()
}

/// The indices that a label or a range has matched.
#[derive(Default)]
struct Matches {
    first: usize,
    last: usize,
    count: usize,
}

impl Matches {
    fn add(&mut self, index: usize) {
        let first = if self.count == 0 { index } else { self.first };
        *self = Self { first, last: index, count: self.count + 1 };
    }

    /// There is at least one. `what` has matched them.
    fn slice(&self, what: &str, step: isize) -> Result<AxisSlice> {
        let Self { first, last, count } = *self;
        if last - first + 1 > count {
            return Err(Error::input(format!(
                "{what} is at the indices {first} and {last}, but not at all between them"
            )));
        }
        Ok(AxisSlice::stepping(first..last + 1, step))
    }

    /// A label that is there only once drops its axis.
    fn of_label(&self, label: &str) -> Result<AxisSlice> {
        Ok(AxisSlice { dropped: self.count == 1, ..self.slice(&format!("'{label}'"), 1)? })
    }
}

fn one_text(all: &[String], label: &str) -> Result<AxisSlice> {
    let mut matches = Matches::default();
    (0..all.len()).filter(|&at| all[at] == label).for_each(|at| matches.add(at));
    if matches.count > 0 {
        return matches.of_label(label);
    }
    let likeness = |it: &str| strsim::jaro_winkler(&it.to_lowercase(), &label.to_lowercase());
    let mut nearest = Vec::from_iter(all.iter().map(|it| (likeness(it), it)));
    nearest.sort_by(|one, other| other.0.total_cmp(&one.0));
    let nearest = nearest.iter().take(NEAREST_TEXTS).map(|it| format!("'{}'", it.1));
    Err(not_there(&format!("'{label}'"), nearest))
}

/// Unless the texts are sorted, both ends must be among them.
fn range_of_texts(all: &[String], ends: [Option<String>; 2], step: isize) -> Result<AxisSlice> {
    let place = |label: &String| match all.is_sorted() {
        true => Ok(all.partition_point(|it| it < label)..all.partition_point(|it| it <= label)),
        false => one_text(all, label).map(|slice| slice.hull()),
    };
    let start = ends[0].as_ref().map(place).transpose()?.map_or(0, |it| it.start);
    let stop = ends[1].as_ref().map(place).transpose()?.map_or(all.len(), |it| it.end);
    if start < stop {
        return Ok(AxisSlice::stepping(start..stop, step));
    }
    let (first, last) = (all.first().cloned(), all.last().cloned());
    Err(Error::input(format!(
        "there is no label {}; they run {}",
        range_text(&ends),
        range_text(&[first, last])
    )))
}

fn range_text(ends: &[Option<String>; 2]) -> String {
    let [first, last] = ends.each_ref().map(|it| it.as_deref().map(shown));
    format!("from {} to {}", first.unwrap_or("the start"), last.unwrap_or("the end"))
}

/// Python signs every number, so that none is taken for a year.
fn shown(label: &str) -> &str {
    label.trim_start_matches('+')
}

fn not_there(what: &str, nearest: impl Iterator<Item = String>) -> Error {
    let nearest = match &Vec::from_iter(nearest)[..] {
        [] => "it has none".to_owned(),
        [only] => format!("the nearest is {only}"),
        [others @ .., last] => format!("the nearest are {} and {last}", others.join(", ")),
    };
    Error::input(format!("there is no label {what}; {nearest}"))
}

/// The values that a label stands for: one number, or the whole period of a date.
#[derive(Clone, Copy)]
struct Interval {
    low: Point,
    high: Point,
    /// The same number as a `float32`, which a coordinate may have been before it was widened.
    alias: Option<Point>,
}

/// A coordinate of numbers or dates. It is read piece by piece, since it may be long.
struct NumberedAxis<'a> {
    values: &'a AxisValues,
    len: usize,
    dtype: DType,
    clock: Clock,
    calendar: Option<Calendar>,
}

/// What lies within two labels, and the nearest values below and above.
#[derive(Default)]
struct Found {
    matches: Matches,
    nearest: [Option<(usize, Point)>; 2],
}

impl NumberedAxis<'_> {
    fn one(&self, label: &str) -> Result<AxisSlice> {
        let interval = self.as_summed(self.interval(label)?)?;
        let Found { matches, nearest } = self.within([Some(interval); 2])?;
        let mut resolution = 0;
        self.for_each(|_, point| {
            resolution += PERIODS[resolution..].iter().take_while(|&it| point.0 % it != 0).count();
        })?;
        if matches.count == 0 {
            return Err(self.not_there(shown(label), nearest));
        }
        // A date that is coarser than the axis's is a period, however few values lie in it.
        match interval.high.0 - interval.low.0 < PERIODS[resolution] {
            true => matches.of_label(shown(label)),
            false => matches.slice(label, 1),
        }
    }

    /// The one value that a number is apart from rounding, if none is exactly that.
    fn as_summed(&self, interval: Interval) -> Result<Interval> {
        if self.calendar.is_some() || self.dtype != DType::F64 {
            return Ok(interval);
        }
        let (Found { matches, nearest }, mut largest) = (self.within([Some(interval); 2])?, 0.0);
        self.for_each(|_, point| largest = f64::max(largest, (point - Point(0, 0.0)).abs()))?;
        let is_close = |it: &Point| (*it - interval.low).abs() <= SUMMING_ERROR * largest;
        Ok(match Vec::from_iter(nearest.iter().flatten().map(|it| it.1).filter(is_close))[..] {
            [only] if matches.count == 0 => Interval { low: only, high: only, alias: None },
            _ => interval,
        })
    }

    fn range(&self, labels: [Option<String>; 2], step: isize) -> Result<AxisSlice> {
        let [first, last] =
            labels.each_ref().map(|it| it.as_ref().map(|it| self.as_summed(self.interval(it)?)));
        let mut ends = [first.transpose()?, last.transpose()?];
        if let [None, None] = ends {
            return Ok(AxisSlice::stepping(0..self.len, step));
        }
        let is_reversed = matches!(ends, [Some(first), Some(last)] if first.low > last.high);
        let is_open = ends.iter().any(Option::is_none);
        match self.direction()? {
            Ordering::Less if is_reversed => {
                return Err(Error::input(format!(
                    "there is no label {}, since the labels rise",
                    range_text(&labels)
                )));
            }
            Ordering::Greater if is_open => ends.reverse(),
            _ if is_reversed => ends.reverse(),
            _ => {}
        }
        let Found { matches, nearest } = self.within(ends)?;
        if matches.count == 0 {
            return Err(self.not_there(&range_text(&labels), nearest));
        }
        matches.slice(&format!("the range {}", range_text(&labels)), step)
    }

    /// How each value compares with the next, where they differ.
    fn direction(&self) -> Result<Ordering> {
        let (mut direction, mut before, mut turn) = (Ordering::Equal, None::<Point>, None);
        self.for_each(|index, point| {
            if let Some(before) = before.replace(point) {
                let step = before.partial_cmp(&point).expect("no point is NaN");
                direction = direction.then(step);
                if step.is_ne() && step != direction {
                    turn.get_or_insert((index, before, point));
                }
            }
        })?;
        let Some((index, before, point)) = turn else { return Ok(direction) };
        Err(Error::input(format!(
            "a range needs labels that only rise or only fall, and these turn at index {index}, \
             where {} follows {}",
            self.text(point),
            self.text(before)
        )))
    }

    fn within(&self, [lower, upper]: [Option<Interval>; 2]) -> Result<Found> {
        let mut found = Found::default();
        self.for_each(|index, point| {
            let [below, above] = &mut found.nearest;
            if lower.is_some_and(|it| point < it.low && Some(point) != it.alias) {
                if below.is_none_or(|it| point > it.1) {
                    *below = Some((index, point));
                }
            } else if upper.is_some_and(|it| point > it.high && Some(point) != it.alias) {
                if above.is_none_or(|it| point < it.1) {
                    *above = Some((index, point));
                }
            } else {
                found.matches.add(index);
            }
        })?;
        Ok(found)
    }

    /// Leaves out NaN and "not a time".
    fn for_each(&self, mut visit: impl FnMut(usize, Point)) -> Result<()> {
        for piece in ticks::pieces(self.len) {
            let ticks = Ticks::read(self.values, piece.clone())?;
            let points = piece.zip(ticks.numbers().map(|value| self.point(value)));
            points.for_each(|(index, point)| point.into_iter().for_each(|it| visit(index, it)));
        }
        Ok(())
    }

    fn point(&self, value: Value) -> Option<Point> {
        if self.calendar.is_none() {
            return Clock::PLAIN.point(value);
        }
        // A float cannot hold 1/24 of a day, so it means the roundest time within its error.
        let instant = self.clock.instant(value)?;
        let error = value.float().abs() * self.clock.unit as f64 * ticks::rounding(self.values);
        let mut rounded = PERIODS.iter().map(|it| (instant + it / 2).div_euclid(*it) * it);
        rounded.find(|it| (it - instant).abs() as f64 <= error).map(|it| Point(it, 0.0))
    }

    fn interval(&self, label: &str) -> Result<Interval> {
        if let Some(calendar) = &self.calendar {
            let Some(period) = calendar.period(label) else {
                return Err(Error::input(format!(
                    "{} is not a date of the {} calendar, such as \"2012\", \"2012-06\" or \
                     \"2012-06-15T06:30\". A date is a text, also if it is only a year; for \
                     indices, put .index after the axis's name",
                    shown(label),
                    calendar.name
                )));
            };
            let (low, high) = (Point(period.start, 0.0), Point(period.end - 1, 0.0));
            return Ok(Interval { low, high, alias: None });
        }
        let not_a_number = || Error::input(format!("'{label}' is not a number, as its labels are"));
        let number = number(label).or_else(|| self.duration(label)).ok_or_else(not_a_number)?;
        let single = number.float() as f32;
        let point =
            |value: Value| Clock::PLAIN.point(value).unwrap_or(Point(value.float() as i128, 0.0));
        let own = point(match self.dtype {
            DType::F16 => Value::Float(half::f16::from_f64(number.float()).into()),
            DType::F32 => Value::Float(single.into()),
            _ => number,
        });
        let is_short = single.to_string().parse() == Ok(number.float()) && own.1 != 0.0;
        Ok(Interval {
            low: own,
            high: own,
            alias: is_short.then(|| point(Value::Float(single.into()))),
        })
    }

    /// Such as `6h`, in the axis's own unit of time.
    fn duration(&self, label: &str) -> Option<Value> {
        let (count, unit) = label.split_at(label.trim_end_matches(char::is_alphabetic).len());
        let (count, unit) = (number(count.trim())?, Clock::parse(unit, "")?);
        if self.clock.scale != TimeScale::Duration {
            return None;
        }
        let (length, own) = (unit.instant(count)?, self.clock.unit);
        Some(match i64::try_from(length / own) {
            Ok(whole) if length % own == 0 => Value::Signed(whole),
            _ => Value::Float(length as f64 / own as f64),
        })
    }

    fn text(&self, point: Point) -> String {
        let number = point - Point(0, 0.0);
        match &self.calendar {
            Some(calendar) => calendar.text(point.0),
            None if point.1 == 0.0 => point.0.to_string(),
            None if f64::from(number as f32) == number => (number as f32).to_string(),
            None => number.to_string(),
        }
    }

    fn not_there(&self, what: &str, nearest: [Option<(usize, Point)>; 2]) -> Error {
        not_there(what, nearest.into_iter().flatten().map(|(_, point)| self.text(point)))
    }
}

fn number(text: &str) -> Option<Value> {
    let float = || text.parse().ok().filter(|it: &f64| !it.is_nan()).map(Value::Float);
    text.parse().ok().map(Value::Signed).or_else(float)
}
