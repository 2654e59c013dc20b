//! The mappings of an index, each of which must put one whole part in one box.

use std::collections::HashSet;

use hdf5::Dataset;

use super::DATA;
use crate::array::Region;
use crate::error::{Error, Result};
use crate::h5::{self, Blocks, Plain, Selection, StoredMapping};

/// The parts' names and their boxes, in the boxes' order. It opens none of them.
pub(super) fn read_tiles(data: &Dataset, index: &str) -> Result<(Vec<String>, Vec<Region>)> {
    let (shape, options) = (data.shape(), data.dcpl().plain()?);
    let mut seen = HashSet::from([".".to_owned(), index.to_owned()]);
    let mut tiles = Vec::new();
    for mapping in h5::mappings(&options)? {
        let StoredMapping { file, dataset, from, to } = mapping?;
        let file = file.replace("%%", "%");
        let is_part = dataset.trim_start_matches('/') == DATA && seen.insert(file.clone());
        let is_whole = as_box(&from, &[]).is_some_and(|from| from == Region::whole(&from.shape));
        match as_box(&to, &shape) {
            Some(region) if is_part && is_whole => tiles.push((file, region)),
            _ => {
                return Err(Error::input(format!(
                    "its mapping of {file}::{dataset} does not put all of a part's '{DATA}' in one box"
                )));
            }
        }
    }
    tiles.sort_by(|(_, a), (_, b)| a.start.cmp(&b.start));
    Ok(tiles.into_iter().unzip())
}

fn as_box(selection: &Selection, shape: &[usize]) -> Option<Region> {
    let range = |&Blocks { start, stride, count, len }: &Blocks| {
        let end = start.checked_add(count.checked_mul(len)?)?;
        (count == 1 || stride == len).then_some(start..end)
    };
    match selection {
        Selection::All => Some(Region::whole(shape)),
        Selection::Regular(axes) => axes.iter().map(range).collect(),
        Selection::Boxes(boxes) => (boxes.len() == 1).then(|| boxes[0].clone()),
    }
}
