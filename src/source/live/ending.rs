//! What a scan's files say of its end.

use crate::array::{LazyArray, Region};
use crate::source::formats::catalog::{child, components};
use crate::source::formats::{hdf5, texts};
use crate::source::opening::{has_name, without_slice};
use crate::source::{ArrayPath, InputOptions, Selection};

/// A number that is no longer 0 once the scan is over.
const FLAGS: [&str; 2] = ["finished", "scan_finished"];

pub(super) fn is_flag(path: &str) -> bool {
    components(path).last().is_some_and(|name| FLAGS.contains(&name))
}

/// `None` if the files have no way to say it. `input` names its dataset.
pub(in crate::source) fn says_it_has_ended(
    options: &InputOptions,
    input: &ArrayPath,
) -> Option<bool> {
    let input = without_slice(input).0;
    let keys = options.ready.iter().filter_map(|it| options.resolve(it).ok());
    let by_flag = keys.chain([input.clone()]).find_map(|it| flag_near(&it));
    let by_time = has_end_time(&input);
    by_flag.into_iter().chain(by_time).reduce(|a, b| a || b)
}

/// The flag in the group that `array` names or lies in, or in one above that.
fn flag_near(array: &ArrayPath) -> Option<bool> {
    let (file, names) = (array.file(), Vec::from_iter(components(array.dataset()?)));
    let _kept = hdf5::keep_open(file);
    let groups = (0..=names.len()).rev().map(|depth| names[..depth].join("/"));
    let mut paths = groups.flat_map(|group| FLAGS.map(|name| child(&group, name)));
    let flag = ArrayPath::new(file, &paths.find(|it| has_name(file, it))?);
    let flag = LazyArray::from(Selection::whole(crate::source::open(&flag).ok()?));
    let whole = Region::whole(&flag.shape);
    (whole.len() <= 1)
        .then(|| flag.read_floats(&whole).is_ok_and(|it| it.iter().any(|&it| it != 0.0)))
}

/// Whether the NeXus entry has an `end_time`, unless it has no `start_time` either.
fn has_end_time(array: &ArrayPath) -> Option<bool> {
    let (file, entry) = (array.file(), components(array.dataset()?).next()?);
    let [start, end] = ["start_time", "end_time"].map(|name| child(entry, name));
    if !has_name(file, &end) {
        return has_name(file, &start).then_some(false);
    }
    // A SWMR writer has to make the dataset beforehand, and leaves it empty.
    let texts = texts::read(&ArrayPath::new(file, &end)).ok()?;
    Some(texts.iter().any(|it| !it.trim().is_empty()))
}
