//! Finding the files and datasets that a pattern names, in natural order.

use std::ffi::OsStr;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use wildmatch::WildMatch;

use super::calendar;
use super::survey::{MAX_PARTS, Named};
use crate::error::{Context, Error, Result};
use crate::source::formats::catalog::components;
use crate::source::formats::tiff;
use crate::source::{ArrayPath, opening};

const GAPS_SHOWN: usize = 3;

pub(in crate::source) fn has_wildcards(name: impl AsRef<OsStr>) -> bool {
    name.as_ref().as_bytes().iter().any(|byte| b"*?".contains(byte))
}

/// Also returns a warning if their numbers are out of order, or else one if they have gaps.
pub(in crate::source) fn matches(path: &ArrayPath) -> Result<(Vec<Named>, [Option<String>; 2])> {
    let mut parts = Vec::new();
    for file in tiff::without_repeats(files(path.file())?, path.dataset())? {
        let names = match path.dataset() {
            Some(name) if has_wildcards(name) && !opening::has_name(&file, name) => {
                datasets(&file, name).with_context(|| file.display())?
            }
            name => vec![name.map(str::to_owned)],
        };
        parts.extend(names.into_iter().map(|dataset| Named { file: file.clone().into(), dataset }));
        check_count(parts.len())?;
    }
    let names = parts.iter().map(|part| part.path().to_string());
    let warnings =
        disorder(names.clone()).map_or_else(|| [None, gaps(names)], |it| [Some(it), None]);
    Ok((parts, warnings))
}

fn check_count(count: usize) -> Result<()> {
    if count > MAX_PARTS {
        return Err(Error::input(format!("it matches more than the limit of {MAX_PARTS} parts")));
    }
    Ok(())
}

pub(crate) fn files(pattern: &Path) -> Result<Vec<PathBuf>> {
    let mut found = vec![PathBuf::new()];
    for name in pattern.iter() {
        let mut deeper = Vec::new();
        for folder in found {
            if has_wildcards(name) && !folder.join(name).exists() {
                add_members(&folder, &name.to_string_lossy(), &mut deeper)?;
            } else {
                deeper.push(folder.join(name));
            }
        }
        found = deeper;
    }
    // As in a shell, a folder that lacks the rest of the path is no match. A broken link is one.
    let is_lacking = |path: &PathBuf| {
        let lacks = [ErrorKind::NotFound, ErrorKind::NotADirectory];
        path.symlink_metadata().is_err_and(|error| lacks.contains(&error.kind()))
    };
    found.retain(|path| !is_lacking(path));
    if found.is_empty() { Err(Error::input("no file matches")) } else { Ok(found) }
}

fn add_members(folder: &Path, pattern: &str, found: &mut Vec<PathBuf>) -> Result<()> {
    let (place, start) = (Path::new(".").join(folder), found.len());
    if !place.is_dir() {
        return Ok(());
    }
    let wanted = WildMatch::new(pattern);
    for entry in place.read_dir().with_context(|| place.display())? {
        let name = entry.with_context(|| place.display())?.file_name();
        let text = name.to_string_lossy();
        if wanted.matches(&text) && (pattern.starts_with('.') || !text.starts_with('.')) {
            found.push(folder.join(&name));
            check_count(found.len())?;
        }
    }
    found[start..]
        .sort_by(|a, b| natural_order(a.as_os_str().as_bytes(), b.as_os_str().as_bytes()));
    Ok(())
}

/// A match may be a group, which stands for its evident array.
pub(super) fn datasets(file: &Path, pattern: &str) -> Result<Vec<Option<String>>> {
    let wanted: Vec<_> = components(pattern).collect();
    let fixed: Vec<_> = wanted.iter().copied().take_while(|name| !has_wildcards(name)).collect();
    let (listing, mut names) =
        (opening::list_file(&ArrayPath::new(file, &fixed.join("/")))?, Vec::new());
    let wanted: Vec<_> = wanted.into_iter().map(WildMatch::new).collect();
    for entry in listing.entries {
        let start: Vec<_> = components(&entry.path).take(wanted.len()).collect();
        if start.len() == wanted.len()
            && wanted.iter().zip(&start).all(|(it, name)| it.matches(name))
        {
            names.push(format!("/{}", start.join("/")));
        }
    }
    names.sort_by(|a, b| natural_order(a.as_bytes(), b.as_bytes()));
    names.dedup();
    if names.is_empty() {
        return Err(Error::input("no dataset matches"));
    }
    Ok(names.into_iter().map(Some).collect())
}

/// Runs of digits, and runs of anything else.
fn words(name: &[u8]) -> impl Iterator<Item = &[u8]> {
    name.chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit())
}

fn number(word: &[u8]) -> Option<u128> {
    word[0].is_ascii_digit().then(|| str::from_utf8(word).ok()?.parse().ok())?
}

fn natural_order(a: &[u8], b: &[u8]) -> std::cmp::Ordering {
    let key = |word| number(word).ok_or(word);
    words(a).map(key).cmp(words(b).map(key)).then(a.cmp(b))
}

/// How much one number rises from a name to the next, if nothing else differs.
fn step(before: &str, after: &str) -> Option<u128> {
    let [before, after] = [before, after].map(|name| Vec::from_iter(words(name.as_bytes())));
    let differing = before.iter().zip(&after).enumerate().filter(|(_, (a, b))| a != b);
    let mut steps = differing.map(|(place, (a, b))| {
        let plain = number(b)?.checked_sub(number(a)?)?;
        // Words are digits and other things in turn, so this is the number before.
        let date = place.checked_sub(2).map(|place| before[place]);
        Some(calendar::step(date, a, b).map_or(plain, u128::from))
    });
    // A folder and its file often carry the same number.
    let first = steps.next()??;
    (before.len() == after.len() && steps.all(|it| it == Some(first))).then_some(first)
}

/// Natural order knows no signs and no fractions, such as the angles of a tilt series have.
fn disorder(names: impl Iterator<Item = String> + Clone) -> Option<String> {
    let falls = |(before, after): &(String, String)| {
        differing_numbers(before, after).is_some_and(|[before, after]| before > after)
    };
    let (before, after) = names.clone().zip(names.skip(1)).find(falls)?;
    Some(format!(
        "{before} is joined before {after}, since signs and decimal points do not count in the order"
    ))
}

/// The signed or decimal numbers in which two names differ, if nothing else does.
fn differing_numbers(a: &str, b: &str) -> Option<[f64; 2]> {
    let (a, b) = (a.as_bytes(), b.as_bytes());
    let same = a.iter().zip(b).take_while(|(a, b)| a == b).count();
    let start =
        a[..same].iter().rposition(|it| !b"0123456789.".contains(it)).map_or(0, |it| it + 1);
    let split = |name| {
        let name = str::from_utf8(name).ok()?;
        let rest = name.trim_start_matches(|it| "+-.0123456789".contains(it));
        Some((name[..name.len() - rest.len()].trim_matches('.').parse().ok()?, rest))
    };
    let ((a, a_rest), (b, b_rest)) = (split(&a[start..])?, split(&b[start..])?);
    (a_rest == b_rest).then_some([a, b])
}

/// A series may count in steps of any size. Numbers with no usual step, such as times, are no series.
fn gaps(names: impl Iterator<Item = String> + Clone) -> Option<String> {
    let pairs = names.clone().zip(names.skip(1));
    let steps = pairs.filter_map(|(before, after)| Some((step(&before, &after)?, before, after)));
    let usual = steps.clone().map(|(step, ..)| step).min()?;
    let (mut even, mut uneven, mut shown) = (0, 0, Vec::new());
    for (step, before, after) in steps {
        *(if step == usual { &mut even } else { &mut uneven }) += 1;
        if step != usual && shown.len() < GAPS_SHOWN {
            shown.push(format!("between {before} and {after}"));
        }
    }
    (uneven > 0 && (usual == 1 || even >= uneven)).then(|| {
        format!("its numbering has {uneven} gap(s), which are closed up: {}", shown.join(", "))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_sort_by_their_value() {
        let mut names = ["b1", "a10", "a2_10", "a2_9", "a02_9", "a"];
        names.sort_by(|a, b| natural_order(a.as_bytes(), b.as_bytes()));
        assert_eq!(names, ["a", "a02_9", "a2_9", "a2_10", "a10", "b1"]);
    }

    #[test]
    fn signs_and_fractions_that_are_out_of_order_are_noticed() {
        let is_noticed =
            |pair: [&str; 2]| disorder(pair.iter().map(|it| format!("é{it}.tif"))).is_some();
        assert_eq!([["_2.5", "_2.25"], ["_10", "_-5"], ["_+1", "_-1"]].map(is_noticed), [true; 3]);
        assert_eq!([["-1", "-2"], [".9", ".10"], ["2_9", "3_1"]].map(is_noticed), [false; 3]);
    }

    #[test]
    fn dates_count_as_the_calendar_does() {
        let has_gap =
            |dates: &str| gaps(dates.split(' ').map(|it| format!("t2m_{it}.nc"))).is_some();
        let whole = [
            "20240228 20240229 20240301 20240302",
            "20231230 20231231 20240101",
            "202311 202312 202401",
            "20231101 20231201 20240101 20240201 20240301",
            "2023364 2023365 2024001",
            "2024013112 2024013118 2024020100",
            "20240131_0940 20240131_0950 20240131_1000",
            "20240131_0058 20240131_0059 20240131_0060",
        ];
        assert_eq!(whole.map(has_gap), [false; 8]);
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
        let gaps = |numbers: &[u32]| gaps(numbers.iter().map(|it| format!("r{it}/s7_{it}.h5")));
        assert!(gaps(&[8, 9, 11]).is_some_and(|it| it.ends_with("r9/s7_9.h5 and r11/s7_11.h5")));
        assert!(gaps(&[0, 10, 20, 40]).is_some());
        assert_eq!(
            [&[1, 2, 3][..], &[0, 5, 10], &[100, 117, 158, 190], &[4]].map(gaps),
            [const { None }; 4]
        );
    }
}
