//! Dates as people type them, in the calendar of a coordinate.

use std::ops::Range;

use super::clock::{Clock, DAY, SECOND, TimeScale, day_number, parse_time};
use crate::source::description::axes::Attributes;

/// What the last field of a date can count, in nanoseconds.
pub(super) const PERIODS: [i128; 7] = [DAY, 3600 * SECOND, 60 * SECOND, SECOND, 1_000_000, 1000, 1];

pub(super) struct Calendar {
    pub name: String,
    scale: TimeScale,
}

impl Calendar {
    /// `None` unless the coordinate with these attributes counts from a date.
    pub(super) fn of(attributes: &Attributes) -> Option<Self> {
        let clock = Clock::of(attributes);
        let name = attributes.get("calendar").map_or("standard", |it| it.trim()).to_lowercase();
        clock.is_dated().then_some(Self { name, scale: clock.scale })
    }

    fn start(&self, date: [i128; 3]) -> i128 {
        day_number(date, self.scale, &self.name) * DAY
    }

    fn month(&self, year: i128, month: i128) -> Range<i128> {
        self.start([year, month, 1])..self.start([year + month / 12, month % 12 + 1, 1])
    }

    /// All instants of `2012`, `2012-06`, `2012-06-15` or `2012-06-15T06:30`, down to nanoseconds.
    pub(super) fn period(&self, text: &str) -> Option<Range<i128>> {
        let (date, time) = text.split_once([' ', 'T']).unwrap_or((text, ""));
        let (sign, date) = date.strip_prefix('-').map_or((1, date), |rest| (-1, rest));
        let fields = match Vec::from_iter(date.split(['-', '/'])) {
            fields if !fields.iter().all(|it| is_digits(it)) || fields[0].len() < 4 => return None,
            fields if fields[0].len() == 8 && fields.len() == 1 => {
                vec![&date[..4], &date[4..6], &date[6..]]
            }
            fields if fields[0].len() > 5 => return None,
            fields => fields,
        };
        let numbers = fields.iter().map(|it| it.parse::<u32>().ok().map(i128::from));
        let numbers = numbers.collect::<Option<Vec<_>>>()?;
        let year = sign * numbers[0];
        match (&numbers[1..], time.trim()) {
            ([], "") => Some(self.month(year, 1).start..self.month(year, 12).end),
            (&[month @ 1..=12], "") => Some(self.month(year, month)),
            (&[month @ 1..=12, day @ 1..=31], time) => {
                // An axis that counts months has 30 days for each of them.
                let day = if self.scale == TimeScale::Months { day.min(30) } else { day };
                let midnight = self.start([year, month, day]);
                if !self.month(year, month).contains(&midnight) {
                    return None;
                }
                let (length, start) = (last_field(time)?, midnight + parse_time(time)?);
                Some(start..start + length)
            }
            _ => None,
        }
    }

    /// In ISO 8601, without the fields at its end that are 0.
    pub(super) fn text(&self, instant: i128) -> String {
        let (mut year, mut after) = (-(1 << 40), 1 << 40);
        while year + 1 < after {
            let middle = i128::midpoint(year, after);
            *(if self.start([middle, 1, 1]) <= instant { &mut year } else { &mut after }) = middle;
        }
        let month = (1..=12).rfind(|&it| self.start([year, it, 1]) <= instant).unwrap_or(1);
        let day = (1..=31).rfind(|&it| self.start([year, month, it]) <= instant).unwrap_or(1);
        let (seconds, fraction) = (instant.rem_euclid(DAY) / SECOND, instant.rem_euclid(SECOND));
        let (hour, minute, second) = (seconds / 3600, seconds / 60 % 60, seconds % 60);
        let date = format!("{year:04}-{month:02}-{day:02}");
        match (seconds, second, fraction) {
            (0, _, 0) => date,
            (_, 0, 0) => format!("{date}T{hour:02}:{minute:02}"),
            _ => {
                let fraction = format!(".{fraction:09}");
                let fraction = fraction.trim_end_matches('0').trim_end_matches('.');
                format!("{date}T{hour:02}:{minute:02}:{second:02}{fraction}")
            }
        }
    }
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|it| it.is_ascii_digit())
}

/// The one of [`PERIODS`] that a time of day ends with. `None` if it is no such time.
fn last_field(time: &str) -> Option<i128> {
    if time.is_empty() {
        return Some(DAY);
    }
    let end = time.find(|it: char| !it.is_ascii_digit() && !":.".contains(it));
    let time = &time[..end.unwrap_or(time.len())];
    let (whole, fraction) = time.split_once('.').unwrap_or((time, ""));
    let fields = Vec::from_iter(whole.split(':'));
    let fits = |(field, limit): (&&str, u8)| field.parse().is_ok_and(|it: u8| it < limit);
    if fields.len() > 3 || !fields.iter().zip([24, 60, 60]).all(fits) {
        return None;
    }
    if fields.len() < 3 && !fraction.is_empty() {
        return None;
    }
    PERIODS.get(fields.len() + fraction.len().div_ceil(3)).copied()
}

/// Whether a colon between these two is that of a time of day, and not that of a range. Minutes and
/// seconds have two digits, and a year has more.
pub(super) fn is_within_time(before: &str, after: &str) -> bool {
    let Some((_, time)) = before.trim().split_once([' ', 'T']) else { return false };
    let lacks_field = match time.rsplit_once(['+', '-']) {
        Some((_, zone)) => zone.len() <= 2,
        None => time.matches(':').count() < 2 && time.ends_with(|it: char| it.is_ascii_digit()),
    };
    lacks_field && after.bytes().take_while(u8::is_ascii_digit).count() == 2
}
