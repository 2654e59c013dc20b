//! The year, the month and the like of a time, in any CF calendar.

use super::clock::{Clock, DAY, SECOND, TimeScale, day_number};
use crate::array::{LazyArray, Value};
use crate::error::{Error, Result};
use crate::source::{AxisValues, AxisVariable};

/// By the number that [`TimePart::Season`] gives.
pub(in crate::source) const SEASONS: [&str; 4] = ["DJF", "MAM", "JJA", "SON"];
const MICROSECOND: i128 = 1000;

#[derive(Clone, Copy, PartialEq)]
pub(in crate::source) enum TimePart {
    Year,
    Season,
    Month,
    Day,
    DayOfYear,
    Hour,
}

impl TimePart {
    const ALL: [Self; 6] =
        [Self::Year, Self::Season, Self::Month, Self::Day, Self::DayOfYear, Self::Hour];

    pub(in crate::source) fn name(self) -> &'static str {
        match self {
            Self::Year => "year",
            Self::Season => "season",
            Self::Month => "month",
            Self::Day => "day",
            Self::DayOfYear => "dayofyear",
            Self::Hour => "hour",
        }
    }

    pub(in crate::source) fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|part| part.name() == name)
    }

    pub(in crate::source) fn names() -> String {
        Self::ALL.map(Self::name).join(", ")
    }

    /// The numbers of a coordinate, and what gives this part of one, unless that is no time.
    pub(in crate::source) fn of(
        self,
        times: &AxisVariable,
    ) -> Result<(&LazyArray, impl Fn(Value) -> Option<i128>)> {
        let (clock, name) = (Clock::of(&times.attributes), &times.name);
        let calendar = times.attributes.get("calendar").map(|it| it.trim().to_lowercase());
        let (AxisValues::Numbers(values), true) = (&times.values, clock.is_dated()) else {
            let units = times.attributes.get("units").map(|it| format!("the units '{it}'"));
            let calendar = calendar.map(|it| format!(" in the calendar '{it}'"));
            return Err(Error::input(format!(
                "'{name}' is no time axis: it has {}{}, and a time has units such as 'days since \
                 2001-01-01' in a calendar of the CF conventions",
                units.unwrap_or("no units".into()),
                calendar.unwrap_or_default()
            )));
        };
        if clock.scale == TimeScale::Months
            && matches!(self, Self::Day | Self::DayOfYear | Self::Hour)
        {
            return Err(Error::input(format!("'{name}' counts months or years, and has no days")));
        }
        let calendar = calendar.unwrap_or("standard".into());
        Ok((values, move |value| {
            let instant = clock.instant(value)?;
            let instant = if let Value::Float(_) = value { rounded(instant) } else { instant };
            Some(self.at(instant, clock.scale, &calendar))
        }))
    }

    fn at(self, instant: i128, scale: TimeScale, calendar: &str) -> i128 {
        let day = instant.div_euclid(DAY);
        let first_day = |year, month| day_number([year, month, 1], scale, calendar);
        let mut year = (day - first_day(2000, 1)) * 400 / (first_day(2400, 1) - first_day(2000, 1));
        year += 2000;
        // The guess takes all years for as long as those, so it is mended in steps that shrink.
        while first_day(year, 1) > day {
            year -= 1 + (first_day(year, 1) - day) / 367;
        }
        while first_day(year + 1, 1) <= day {
            year += 1 + (day - first_day(year + 1, 1)) / 367;
        }
        // Where there is no year 0, that begins on the same day as the year -1.
        if first_day(year - 1, 1) == first_day(year, 1) {
            year -= 1;
        }
        let month = || (1..=12).rfind(|&month| first_day(year, month) <= day).unwrap_or(1);
        match self {
            Self::Year => year,
            Self::Season => month() % 12 / 3,
            Self::Month => month(),
            Self::Day => {
                let month = month();
                let counted = day - first_day(year, month) + 1;
                // In October 1582 the standard calendar skips ten days.
                let skipped = day_number([year, month, counted + 10], scale, calendar) == day;
                if skipped { counted + 10 } else { counted }
            }
            Self::DayOfYear => day - first_day(year, 1) + 1,
            Self::Hour => instant.rem_euclid(DAY) / (3600 * SECOND),
        }
    }
}

/// A float seldom holds a full hour exactly. One that is within a microsecond or so of a second
/// stands for that second.
fn rounded(instant: i128) -> i128 {
    let second = (instant + SECOND / 2).div_euclid(SECOND) * SECOND;
    if 2 * (instant - second).abs() < 3 * MICROSECOND { second } else { instant }
}
