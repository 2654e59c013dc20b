//! Dates and times in the names of files, which do not count in tens.

pub(super) const YEARS: std::ops::Range<u32> = 1800..2200;

fn field(digits: &[u8]) -> u32 {
    digits.iter().fold(0, |number, digit| 10 * number + u32::from(digit - b'0'))
}

fn days_in(year: u32, month: u32) -> u32 {
    let is_leap = year.is_multiple_of(4) && (!year.is_multiple_of(100) || year.is_multiple_of(400));
    match month {
        2 => 28 + u32::from(is_leap),
        4 | 6 | 9 | 11 => 30,
        _ => 31,
    }
}

fn days_before(year: u32, month: u32) -> u32 {
    let past = year - 1;
    let in_year: u32 = (1..month).map(|month| days_in(year, month)).sum();
    365 * past + past / 4 - past / 100 + past / 400 + in_year
}

/// Counts `HH`, `HHMM` or `HHMMSS` on from the start of `day`, in the unit of the last field.
fn with_time(day: u32, digits: &[u8]) -> Option<u64> {
    let add = |count: u64, (digits, limit): (&[u8], u32)| {
        (field(digits) < limit).then(|| count * u64::from(limit) + u64::from(field(digits)))
    };
    digits.chunks(2).zip([24, 60, 60]).try_fold(day.into(), add)
}

/// Counts `YYYYMM`, `YYYYDDD`, or `YYYYMMDD` and a time, in the unit of the last field.
fn count(digits: &[u8]) -> Option<u64> {
    let (year, rest) = digits.split_at_checked(4)?;
    let year = Some(field(year)).filter(|year| YEARS.contains(year))?;
    if rest.len() == 3 {
        return (1..=366)
            .contains(&field(rest))
            .then(|| (days_before(year, 1) + field(rest)).into());
    }
    let month = Some(field(rest.get(..2)?)).filter(|month| (1..=12).contains(month))?;
    match rest.len() {
        2 => Some((12 * year + month).into()),
        4 | 6 | 8 | 10 => {
            let day = Some(field(&rest[2..4])).filter(|&day| day <= days_in(year, month))?;
            with_time(days_before(year, month) + day, &rest[4..])
        }
        _ => None,
    }
}

/// How far one run of digits is after another, if both are dates, or times after the same `date`.
pub(super) fn step(date: Option<&[u8]>, before: &[u8], after: &[u8]) -> Option<u64> {
    if before.len() != after.len() {
        return None;
    }
    if let Some(date) = date.filter(|date| date.len() == 8 && count(date).is_some()) {
        return count(&[date, after].concat())?.checked_sub(count(&[date, before].concat())?);
    }
    let step = count(after)?.checked_sub(count(before)?)?;
    // A monthly series has steps of one size, however long its months are.
    if before.len() >= 8 && before[6..] == after[6..] {
        let month = with_time(31, &vec![b'0'; before.len() - 8])?;
        return Some(month * (count(&after[..6])? - count(&before[..6])?));
    }
    Some(step)
}
