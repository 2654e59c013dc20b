//! The numbers in the names of a series of files: their order, and the gaps between them.

use std::cmp::Ordering;

use super::calendar;
use super::ticks::Ticks;
use crate::array::Value;

/// The coordinate that those numbers make. Further ones in the same names get `_2`, `_3`, ...
pub(super) const FILE_NUMBER: &str = "file_number";
const GAPS_SHOWN: usize = 3;
const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
/// Stands before the number that replaces a month's name. No name of a file has it.
const MONTH_MARK: char = '\0';

pub(super) struct Numbering {
    /// For each place in the series, the name that takes it.
    pub(super) order: Vec<usize>,
    /// Each number that varies, in that order. None if the names differ in anything else.
    pub(super) numbers: Vec<Ticks>,
    /// Says which files are lacking between others.
    pub(super) gaps: Option<String>,
    /// Says that some may be, where the names have several numbers.
    pub(super) hole: Option<String>,
}

/// What all names have at one place.
enum NameField<'a> {
    Texts(Vec<&'a str>),
    Numbers(Ticks, Rank),
}

/// Where names have a month in words, the year and the month weigh most, wherever they stand.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Year,
    Month,
    Other,
}

impl Numbering {
    /// `names` are in natural order, which holds unless they have signs, fractions or months.
    pub(super) fn of(names: &[String]) -> Self {
        let marked = with_numbered_months(names);
        let (mut columns, is_natural) = columns(marked.as_deref().unwrap_or(names));
        let (is_natural, mut order) =
            (is_natural && marked.is_none(), Vec::from_iter(0..names.len()));
        if marked.is_some() {
            columns.sort_by_key(|it| {
                if let NameField::Numbers(_, rank) = it { *rank } else { Rank::Year }
            });
        }
        if !is_natural {
            order.sort_by(|&a, &b| {
                columns
                    .iter()
                    .map(|it| it.compare(a, b))
                    .find(|it| it.is_ne())
                    .unwrap_or(Ordering::Equal)
            });
        }
        let numbers = columns.iter().map(|column| match column {
            NameField::Numbers(all, _) => Some(all.picked(order.iter().copied())),
            NameField::Texts(_) => None,
        });
        let mut numbers = numbers.collect::<Option<Vec<_>>>().unwrap_or_default();
        // A folder and its file often carry the same number.
        numbers.dedup();
        let name = |place: usize| &names[order[place]];
        let steps = match &numbers[..] {
            [only] if !is_natural => steps_of(only),
            _ => (1..names.len()).map(|place| step(name(place - 1), name(place))).collect(),
        };
        let places = gap_places(&steps);
        let shown = places.iter().take(GAPS_SHOWN);
        let shown =
            Vec::from_iter(shown.map(|&at| format!("between {} and {}", name(at), name(at + 1))));
        let gaps = (!places.is_empty())
            .then(|| format!("its numbering has {} gap(s): {}", places.len(), shown.join(", ")));
        let hole = first_off_grid(&numbers)
            .map(|at| format!("files seem to be lacking before {}", name(at)));
        Self { order, numbers, gaps, hole }
    }
}

impl NameField<'_> {
    fn compare(&self, a: usize, b: usize) -> Ordering {
        match self {
            Self::Texts(all) => natural_order(all[a].as_bytes(), all[b].as_bytes()),
            Self::Numbers(Ticks::Whole(all), _) => all[a].cmp(&all[b]),
            Self::Numbers(Ticks::Real(all), _) => all[a].total_cmp(&all[b]),
            Self::Numbers(Ticks::Texts(_), _) => Ordering::Equal,
        }
    }
}

fn month(word: &str) -> Option<usize> {
    let is_named = |month: &&str| {
        [*month, &month[..3]].iter().any(|it| it.eq_ignore_ascii_case(word))
            || *month == "september" && word.eq_ignore_ascii_case("sept")
    };
    MONTHS.iter().position(is_named).map(|at| at + 1)
}

/// The names with numbers in place of months, if each names one and not all the same.
fn with_numbered_months(names: &[String]) -> Option<Vec<String>> {
    let months = |name: &str| {
        let (mut numbered, mut found) = (String::new(), Vec::new());
        // A capital after a small letter starts a word too, as in `sstJan`.
        let is_one_word = |a: &char, b: &char| {
            a.is_alphabetic() && b.is_alphabetic() && !(a.is_lowercase() && b.is_uppercase())
        };
        for word in Vec::from_iter(name.chars()).chunk_by(is_one_word).map(String::from_iter) {
            found.extend(month(&word));
            numbered += &month(&word).map_or(word, |it| format!("{MONTH_MARK}{it}m"));
        }
        (!found.is_empty()).then_some((numbered, found))
    };
    let (numbered, found): (Vec<_>, Vec<_>) =
        names.iter().map(|it| months(it)).collect::<Option<_>>()?;
    found.iter().any(|it| *it != found[0]).then_some(numbered)
}

/// Cuts all names into texts and numbers, and keeps those that vary. Also returns whether none of
/// those has a sign or a fraction.
fn columns(names: &[String]) -> (Vec<NameField<'_>>, bool) {
    fn varies<T: PartialEq>(all: &[T]) -> bool {
        all.iter().any(|it| *it != all[0])
    }
    let (mut rests, mut columns, mut is_natural) =
        (Vec::from_iter(names.iter().map(String::as_str)), Vec::new(), true);
    let mut is_first = true;
    while rests.iter().any(|it| !it.is_empty()) {
        let (mut texts, numbers): (Vec<_>, Vec<_>) = rests.iter_mut().map(take_number).unzip();
        let is_month = texts.iter().all(|it| it.ends_with(MONTH_MARK));
        let are_negative = take_signs(&mut texts, &numbers, std::mem::take(&mut is_first));
        if varies(&texts) {
            columns.push(NameField::Texts(texts));
        }
        if !varies(&numbers) && !varies(&are_negative) {
            continue;
        }
        let is_decimal = are_decimal(&numbers);
        is_natural &= !is_decimal && !are_negative.contains(&true);
        let signed = numbers.iter().zip(&are_negative);
        let signed =
            signed.map(|(it, &is_negative)| format!("{}{it}", if is_negative { "-" } else { "" }));
        if is_decimal {
            let values = signed.map(|it| it.parse().unwrap_or(f64::NEG_INFINITY) + 0.0);
            columns.push(NameField::Numbers(Ticks::Real(values.collect()), Rank::Other));
            continue;
        }
        // The points separate counters, as in `1.9` and `1.10`, and are not decimal points.
        let counters = numbers.iter().map(|it| it.split('.').count()).max().unwrap_or(0);
        let counter = |place: usize| {
            let own = signed.clone().map(|it| it.split('.').nth(place)?.parse().ok());
            own.collect::<Option<Vec<i64>>>()
        };
        let Some(counters) = (0..counters).map(counter).collect::<Option<Vec<_>>>() else {
            columns.push(NameField::Texts(numbers));
            continue;
        };
        for all in counters.into_iter().filter(|it| varies(it)) {
            let rank = match is_month {
                true => Rank::Month,
                false if all.iter().all(|&it| is_year(it)) => Rank::Year,
                false => Rank::Other,
            };
            columns.push(NameField::Numbers(Ticks::Whole(all), rank));
        }
    }
    (columns, is_natural)
}

fn is_year(number: i64) -> bool {
    u32::try_from(number).is_ok_and(|it| calendar::YEARS.contains(&it))
}

/// Takes the text before the next digit, and then the digits and the points between them.
fn take_number<'a>(rest: &mut &'a str) -> (&'a str, &'a str) {
    let (text, after) =
        rest.split_at(rest.find(|it: char| it.is_ascii_digit()).unwrap_or(rest.len()));
    let is_digit = |at: usize| after.as_bytes().get(at).is_some_and(u8::is_ascii_digit);
    let is_within = |at: usize| is_digit(at) || after.as_bytes()[at] == b'.' && is_digit(at + 1);
    let number;
    (number, *rest) =
        after.split_at((0..after.len()).find(|&at| !is_within(at)).unwrap_or(after.len()));
    (text, number)
}

/// Takes the signs off the ends of `texts`, and returns which were a minus. A hyphen is a sign if
/// other names lack it, or if it starts a name or follows another separator.
fn take_signs(texts: &mut [&str], numbers: &[&str], is_first: bool) -> Vec<bool> {
    let shortest = texts.iter().copied().min_by_key(|it| it.len()).unwrap_or_default();
    let stem = match texts.iter().any(|it| it.len() != shortest.len()) {
        true => Some(shortest),
        false if texts.iter().any(|it| *it != shortest) => shortest.strip_suffix(['-', '+']),
        false => None,
    };
    let is_signed = |stem: &&str| {
        let sign =
            |text: &&str| text.strip_prefix(*stem).is_some_and(|it| ["", "-", "+"].contains(&it));
        texts.iter().all(sign)
    };
    let stem = stem.filter(is_signed);
    let take = |(text, number): (&mut &str, &&str)| {
        if number.is_empty() {
            return false;
        }
        let Some(before) = text.strip_suffix(['-', '+']) else {
            return false;
        };
        let is_apart = before.ends_with(['_', '=', '(', '/']) || is_first && before.is_empty();
        let is_sign = stem.map_or(is_apart, |stem| before == stem);
        let is_negative = is_sign && text.ends_with('-');
        if is_sign {
            *text = before;
        }
        is_negative
    };
    texts.iter_mut().zip(numbers).map(take).collect()
}

/// Whether the points in these numbers are decimal points.
fn are_decimal(numbers: &[&str]) -> bool {
    let parts = || numbers.iter().filter_map(|it| it.split_once('.'));
    let Some((_, first)) = parts().next() else { return false };
    let is_date = |(year, rest): (&str, &str)| {
        year.parse().is_ok_and(is_year)
            && match rest.len() {
                2 => ("01"..="12").contains(&rest),
                3 => ("001"..="366").contains(&rest),
                _ => false,
            }
    };
    // Nobody prints both 1.9 and 1.10 as fractions.
    let counts_on = parts().any(|it| it.1.len() != first.len())
        && parts().any(|it| it.1.len() > 1 && it.1.ends_with('0'))
        && !parts().any(|it| it.1.len() > 1 && it.1.starts_with('0'));
    !(parts().any(|it| it.1.contains('.')) || parts().all(is_date) || counts_on)
}

/// Runs of digits, and runs of anything else.
fn words(name: &[u8]) -> impl Iterator<Item = &[u8]> {
    name.chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit())
}

fn number(word: &[u8]) -> Option<u128> {
    word[0].is_ascii_digit().then(|| str::from_utf8(word).ok()?.parse().ok())?
}

/// 2 comes before 10, and signs and points are mere text.
pub(crate) fn natural_order(a: &[u8], b: &[u8]) -> Ordering {
    let key = |word| number(word).ok_or(word);
    words(a).map(key).cmp(words(b).map(key)).then(a.cmp(b))
}

/// How much one number rises from a name to the next, if nothing else differs.
fn step(before: &str, after: &str) -> Option<u128> {
    let [before, after] = [before, after].map(|name| Vec::from_iter(words(name.as_bytes())));
    let differing = before.iter().zip(&after).enumerate().filter(|(_, (a, b))| a != b);
    let mut steps = differing.map(|(place, (a, b))| {
        let plain = number(b)?.checked_sub(number(a)?)?;
        // Runs of digits and other text alternate, so this is the previous number.
        let date = place.checked_sub(2).map(|place| before[place]);
        Some(calendar::step(date, a, b).map_or(plain, u128::from))
    });
    // A folder and its file often carry the same number.
    let first = steps.next()??;
    (before.len() == after.len() && steps.all(|it| it == Some(first))).then_some(first)
}

/// How much each number rises to the next, if it does. Fractions count in billionths.
fn steps_of(numbers: &Ticks) -> Vec<Option<u128>> {
    let step = |pair| match pair {
        (Value::Signed(a), Value::Signed(b)) => i128::from(b) - i128::from(a),
        (a, b) => ((b.float() - a.float()) * 1e9).round() as i128,
    };
    numbers.numbers().zip(numbers.numbers().skip(1)).map(|it| step(it).try_into().ok()).collect()
}

/// A series may count in steps of any size. Numbers with no usual step, such as times, are no series.
fn gap_places(steps: &[Option<u128>]) -> Vec<usize> {
    let rises =
        || steps.iter().enumerate().filter_map(|(at, it)| Some((at, it.filter(|&it| it > 0)?)));
    let Some(usual) = rises().map(|it| it.1).min() else { return Vec::new() };
    // Rounding makes the steps of 0.33, 0.67 and 1.00 differ.
    let gaps =
        Vec::from_iter(rises().filter(|it| it.1 - usual >= usual.div_ceil(2)).map(|it| it.0));
    if usual == 1 || rises().count() >= 2 * gaps.len() { gaps } else { Vec::new() }
}

/// The first file that is not in its place, if the numbers are the rows and columns of a grid.
fn first_off_grid(numbers: &[Ticks]) -> Option<usize> {
    let [_, Ticks::Whole(columns)] = numbers else { return None };
    let mut row = columns.clone();
    row.sort_unstable();
    row.dedup();
    (0..columns.len()).find(|&at| columns[at] != row[at % row.len()])
}

pub(super) fn have_other_gaps(both: &[Ticks; 2]) -> bool {
    gap_places(&steps_of(&both[0])) != gap_places(&steps_of(&both[1]))
}

/// Whether two series that are cut into files alike have the same number at different places. One
/// may count from 0 and the other from 1.
pub(super) fn are_shifted(both: &[Ticks; 2]) -> bool {
    let [a, b] = both.each_ref().map(|it| Vec::from_iter(it.numbers().map(Value::float)));
    let is_cut_alike =
        a.windows(2).zip(b.windows(2)).all(|(a, b)| (a[0] == a[1]) == (b[0] == b[1]));
    let (Some(&x), Some(&y)) = (a.first(), b.first()) else { return false };
    let counts_from_0_and_1 = [x.min(y), x.max(y)] == [0.0, 1.0];
    is_cut_alike && x != y && !counts_from_0_and_1 && (a.contains(&y) || b.contains(&x))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The numbering of names that are given in their right order, and whether it finds that.
    fn numbering(right: &str) -> (Numbering, bool) {
        let right = Vec::from_iter(right.split(' ').map(|it| format!("é/{it}.h5")));
        let mut names = right.clone();
        names.sort_by(|a, b| natural_order(a.as_bytes(), b.as_bytes()));
        let found = Numbering::of(&names);
        let is_right = found.order.iter().map(|&at| &names[at]).eq(&right);
        (found, is_right)
    }

    #[test]
    fn numbers_sort_by_their_value() {
        let mut names = ["b1", "a10", "a2_10", "a2_9", "a02_9", "a"];
        names.sort_by(|a, b| natural_order(a.as_bytes(), b.as_bytes()));
        assert_eq!(names, ["a", "a02_9", "a2_9", "a2_10", "a10", "b1"]);
    }

    #[test]
    fn signs_fractions_and_months_count() {
        for right in [
            "t_-10 t_-5 t_0 t_5 t_10",
            "t_-20 t_-10",
            "-20 -10",
            "t-10 t-5 t0 t5",
            "t-10 t-5 t+0 t+5",
            "t--10 t--5 t-0 t-5",
            "t_-1.5 t_-1.25 t_-0.5 t_0 t_2.25 t_2.5 t_10.0",
            "t_-010.0_b t_-005.0_a t_005.0_c",
            "t_0.05 t_0.10 t_0.5",
            "scan-1 scan-2 scan-10",
            "s_2024-01-30 s_2024-01-31 s_2024-02-01",
            "v1.8 v1.9 v1.10 v1.11 v2.1",
            "2024.1.9 2024.1.11 2024.2.1",
            "p_007 p_008 p_010",
            "jan feb mar",
            "sstNov_2001 sstDec_2001 sstJan_2002",
            "30January 31January 01February",
            "a_-2 a_-1 b_-3 b_1",
        ] {
            assert!(numbering(right).1, "{right}");
        }
    }

    #[test]
    fn the_numbers_that_vary_are_kept() {
        let numbers = |names| numbering(names).0.numbers;
        assert_eq!(numbers("r7/s2_007 r9/s2_009"), [Ticks::Whole(vec![7, 9])]);
        assert_eq!(numbers("t_-1.5 t_2"), [Ticks::Real(vec![-1.5, 2.0])]);
        assert_eq!(numbers("v1.9 v1.10"), [Ticks::Whole(vec![9, 10])]);
        assert_eq!(numbers("a1 b2"), []);
    }

    #[test]
    fn dates_count_as_the_calendar_does() {
        let has_gap = |dates| numbering(dates).0.gaps.is_some();
        let whole = [
            "20240228 20240229 20240301 20240302",
            "20231230 20231231 20240101",
            "202311 202312 202401",
            "2023.11 2023.12 2024.01",
            "20231101 20231201 20240101 20240201 20240301",
            "2023364 2023365 2024001",
            "2024013112 2024013118 2024020100",
            "20240131_0940 20240131_0950 20240131_1000",
            "20240131_0058 20240131_0059 20240131_0060",
        ];
        assert_eq!(whole.map(has_gap), [false; 9]);
        let broken = [
            "20240227 20240228 20240301",
            "202310 202311 202401",
            "20231001 20231101 20240101",
            "20240131_0940 20240131_0950 20240131_1010",
        ];
        assert_eq!(broken.map(has_gap), [true; 4]);
    }

    #[test]
    fn only_a_broken_series_has_gaps() {
        let gaps = |names| numbering(names).0.gaps;
        let found = gaps("r8/s7_8 r9/s7_9 r11/s7_11");
        assert!(found.is_some_and(|it| it.ends_with("r9/s7_9.h5 and é/r11/s7_11.h5")));
        let broken = ["0 10 20 40", "-6 -3 3 6", "0.5 1.0 1.5 2.5", "jan feb apr"];
        assert_eq!(broken.map(|it| gaps(it).is_some()), [true; 4]);
        let whole = ["1 2 3", "0 5 10", "100 117 158 190", "4", "-3 0 3", "0.33 0.67 1.00"];
        assert_eq!(whole.map(gaps), [const { None }; 6]);
        let holes = ["0_0 0_1 1_0 1_1 2_0", "0_0 0_1 1_1 2_0"];
        assert_eq!(holes.map(|it| numbering(it).0.hole.is_some()), [false, true]);
    }
}
