//! Times as the CF conventions count them, such as `days since 2001-01-01` in some calendar.

use crate::array::Value;
use crate::source::description::axes::Attributes;

pub(super) const SECOND: i128 = 1_000_000_000;
pub(super) const DAY: i128 = 86_400 * SECOND;
/// Each in nanoseconds, with its spellings. The first is the one that is written, and the second its singular.
const UNITS: [(i128, &[&str]); 8] = [
    (7 * DAY, &["weeks", "week"]),
    (DAY, &["days", "day", "d"]),
    (3600 * SECOND, &["hours", "hour", "hrs", "hr", "h"]),
    (60 * SECOND, &["minutes", "minute", "mins", "min"]),
    (SECOND, &["seconds", "second", "secs", "sec", "s"]),
    (1_000_000, &["milliseconds", "millisecond", "millisecs", "millisec", "msecs", "msec", "ms"]),
    (1000, &["microseconds", "microsecond", "microsecs", "microsec", "usec", "us", "µs"]),
    (1, &["nanoseconds", "nanosecond", "nsec", "ns"]),
];
/// A larger number is not taken as a time, since it would overflow as nanoseconds.
const LARGEST_TIME: f64 = 1e20;
/// Larger numbers are fill values.
const LARGEST_PLAIN: f64 = 1e36;

/// Numbers can be converted only within one scale.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum TimeScale {
    /// The numbers are not times.
    Plain,
    Duration,
    /// The Julian and Gregorian calendars name the same days.
    RealDays,
    NoLeap,
    AllLeap,
    Days360,
    /// Months or years of a calendar in which those differ in length.
    Months,
}

/// What the numbers of a coordinate count, and from when.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Clock {
    pub scale: TimeScale,
    /// In nanoseconds.
    pub unit: i128,
    pub epoch: i128,
}

/// A place on a scale: a whole number, which loses no digit however large it is, and a fraction.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) struct Point(pub i128, pub f64);

impl std::ops::Sub for Point {
    type Output = f64;

    fn sub(self, other: Self) -> f64 {
        self.0.saturating_sub(other.0) as f64 + (self.1 - other.1)
    }
}

/// The singular of what these units count, if that is time.
pub(crate) fn time_unit(units: &str) -> Option<&'static str> {
    let name = units.split_once(" since ").map_or(units.trim(), |it| it.0);
    UNITS.iter().find(|it| it.1.contains(&name)).map(|it| it.1[1])
}

impl Clock {
    pub(super) const PLAIN: Self = Self { scale: TimeScale::Plain, unit: 1, epoch: 0 };

    pub(super) fn of(attributes: &Attributes) -> Self {
        let calendar = attributes.get("calendar").map(|it| it.trim().to_lowercase());
        let parse = |units: &String| Self::parse(units, calendar.as_deref().unwrap_or("standard"));
        attributes.get("units").and_then(parse).unwrap_or(Self::PLAIN)
    }

    pub(super) fn parse(units: &str, calendar: &str) -> Option<Self> {
        let length = |name: &str| UNITS.iter().find(|it| it.1.contains(&name)).map(|it| it.0);
        let Some((name, date)) = units.split_once(" since ") else {
            return Some(Self {
                scale: TimeScale::Duration,
                unit: length(units.trim())?,
                epoch: 0,
            });
        };
        let scale = match calendar {
            "standard" | "gregorian" | "proleptic_gregorian" | "julian" => TimeScale::RealDays,
            "noleap" | "365_day" => TimeScale::NoLeap,
            "all_leap" | "366_day" => TimeScale::AllLeap,
            "360_day" => TimeScale::Days360,
            _ => return None,
        };
        let of_months = if scale == TimeScale::Days360 { scale } else { TimeScale::Months };
        let (scale, unit) = match &*name.trim().to_lowercase() {
            "month" | "months" => (of_months, 30 * DAY),
            "year" | "years" => (of_months, 360 * DAY),
            "common_year" | "common_years" => (scale, 365 * DAY),
            name => (scale, length(name)?),
        };
        let (date, time) = date.trim().split_once([' ', 'T']).unwrap_or((date.trim(), ""));
        let day = day_number(parse_date(date.trim_end_matches('Z'))?, scale, calendar);
        Some(Self { scale, unit, epoch: day * DAY + parse_time(time)? })
    }

    /// Whether its numbers are moments, which mean the same in every file.
    pub(super) fn is_dated(&self) -> bool {
        !matches!(self.scale, TimeScale::Plain | TimeScale::Duration)
    }

    /// In nanoseconds. `None` for NaN, and for NumPy's "not a time".
    pub(super) fn instant(&self, value: Value) -> Option<i128> {
        let count = match value {
            Value::Signed(i64::MIN) => None,
            Value::Float(value) => (value.abs() < LARGEST_TIME).then(|| {
                value as i128 * self.unit + (value.fract() * self.unit as f64).round() as i128
            }),
            whole => whole.integer().map(|it| it * self.unit),
        };
        count.map(|it| it + self.epoch)
    }

    pub(super) fn point(&self, value: Value) -> Option<Point> {
        match value {
            Value::Float(value) if self.scale == TimeScale::Plain => {
                (value.abs() < LARGEST_PLAIN).then(|| Point(value as i128, value.fract()))
            }
            _ => self.instant(value).map(|it| Point(it, 0.0)),
        }
    }

    /// The units from this one's down to nanoseconds, for counts that must stay whole.
    pub(super) fn finer_units(&self) -> Vec<(i128, &'static str)> {
        let finer = UNITS.iter().filter(|it| it.0 < self.unit && self.scale != TimeScale::Months);
        finer.map(|(length, names)| (*length, names[0])).collect()
    }
}

/// The year, the month and the day.
fn parse_date(text: &str) -> Option<[i128; 3]> {
    let (sign, text) = text.strip_prefix('-').map_or((1, text), |rest| (-1, rest));
    let fields = text.split('-').map(|it| it.parse::<u32>().ok().map(i128::from));
    let [year, month, day] = match fields.collect::<Option<Vec<_>>>()?[..] {
        [packed] if text.len() == 8 => [packed / 10_000, packed / 100 % 100, packed % 100],
        [year] => [year, 1, 1],
        [year, month] => [year, month, 1],
        [year, month, day] => [year, month, day],
        _ => return None,
    };
    ((1..=12).contains(&month) && (1..=31).contains(&day)).then_some([sign * year, month, day])
}

/// The nanoseconds since midnight in UTC of a time such as `6:30:00.5 +01:00`.
pub(super) fn parse_time(text: &str) -> Option<i128> {
    let text = text.trim().trim_end_matches("UTC").trim_end_matches("GMT").trim_end_matches('Z');
    let (time, zone) = text.split_at(text.find(['+', '-', ' ']).unwrap_or(text.len()));
    let count = |text: &str| {
        let fields = text.split_terminator(':').zip([3600, 60, 1]).map(|(field, seconds)| {
            let field = field.parse::<f64>().ok().filter(|it| (0.0..=60.0).contains(it))?;
            Some((field * (seconds * SECOND) as f64).round() as i128)
        });
        fields.sum::<Option<i128>>()
    };
    let (sign, zone) = match zone.trim().strip_prefix('-') {
        Some(zone) => (-1, zone),
        None => (1, zone.trim().trim_start_matches('+')),
    };
    let offset = match zone.split_at_checked(2) {
        Some((hours, minutes)) if zone.len() == 4 && !zone.contains(':') => {
            count(&format!("{hours}:{minutes}"))
        }
        _ => count(zone),
    };
    Some(count(time)? - sign * offset?)
}

pub(super) fn day_number([year, month, day]: [i128; 3], scale: TimeScale, calendar: &str) -> i128 {
    let is_julian = match calendar {
        "standard" | "gregorian" => [year, month, day] < [1582, 10, 15],
        other => other == "julian",
    };
    // With a year that starts in March, the leap day is its last.
    let (years, in_year) = (year - i128::from(month < 3), (153 * ((month + 9) % 12) + 2) / 5 + day);
    match scale {
        TimeScale::NoLeap => 365 * years + in_year,
        TimeScale::AllLeap => 366 * years + in_year,
        TimeScale::Days360 | TimeScale::Months => 360 * year + 30 * month + day,
        _ if is_julian => {
            // It has no year 0.
            let years = years + i128::from(year < 0);
            365 * years + years.div_euclid(4) + in_year - 2
        }
        _ => {
            let leap_days = years.div_euclid(4) - years.div_euclid(100) + years.div_euclid(400);
            365 * years + leap_days + in_year
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hours_between(from: &str, to: &str, calendar: &str) -> f64 {
        let epoch = |date| Clock::parse(&format!("days since {date}"), calendar).unwrap().epoch;
        (epoch(to) - epoch(from)) as f64 / 3.6e12
    }

    #[test]
    fn each_calendar_has_its_own_days() {
        let days = |calendar| hours_between("1900-02-28", "1901-03-01", calendar) / 24.0;
        let calendars = ["standard", "julian", "noleap", "all_leap", "360_day"];
        assert_eq!(calendars.map(days), [366.0, 367.0, 366.0, 368.0, 363.0]);
        assert_eq!(hours_between("1582-10-04", "1582-10-15", "standard"), 24.0);
        assert_eq!(hours_between("1582-10-04", "1582-10-15", "proleptic_gregorian"), 264.0);
    }

    #[test]
    fn epochs_have_many_spellings() {
        let hours = |date| hours_between("2001-01-01", date, "standard");
        let alike = ["2001-1-1 6:30", "2001-01-01T06:30:00Z", "20010101 06:30:0.0 UTC"];
        assert_eq!(alike.map(hours), [6.5; 3]);
        let zoned = ["2001-01-01 08:00:00+01:30", "2001-01-01 0:30 -6", "2001-01-01T07:30+0100"];
        assert_eq!(zoned.map(hours), [6.5; 3]);
        assert_eq!(Clock::parse("days since the start", "standard"), None);
    }
}
