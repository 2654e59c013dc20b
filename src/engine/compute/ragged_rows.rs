//! From what the hook has appended to a unit's counts and rows of the ragged results.

use super::earlier::Earlier;
use super::unit_geometry::UnitGeometry;
use crate::array::{Buffer, elements, elements_mut};
use crate::output::{ResultLayout, position_status};
use crate::process::HookEffects;

/// Writes the counts as a hook writes an output, so that they are arranged like any other.
pub(super) fn write_counts(
    layout: &ResultLayout,
    touched: &mut HookEffects,
    outputs: &mut [Buffer],
) {
    for (result, by_row) in layout.ragged.iter().zip(&touched.appended) {
        for (count, bytes) in elements_mut(&mut outputs[result.counts]).iter_mut().zip(by_row) {
            *count = (bytes.len() / result.row_bytes()) as i64;
        }
        touched.outputs[result.counts] = true;
    }
}

/// For each result, the rows of the positions that are done, in the unit's C order.
/// `outputs` are arranged already, and `appended` is empty unless the hook has returned.
pub(super) fn join_rows(
    layout: &ResultLayout,
    geometry: &UnitGeometry,
    (outputs, status): (&[Buffer], &[u8]),
    appended: Vec<Vec<Vec<u8>>>,
    earlier: Option<&Earlier<'_>>,
) -> Vec<Vec<u8>> {
    let (mut appended, mut all) = (appended.into_iter(), Vec::new());
    for (index, result) in layout.ragged.iter().enumerate() {
        let counts = elements::<i64>(&outputs[result.counts]);
        let mut kept = earlier.map_or(&[][..], |earlier| &earlier.rows[index]);
        let mut new = geometry.places().zip(appended.next().unwrap_or_default()).peekable();
        let len = counts.iter().sum::<i64>() as usize * result.row_bytes();
        let mut joined = Vec::with_capacity(len);
        for (place, &count) in counts.iter().enumerate() {
            match new.next_if(|(at, _)| *at == place) {
                _ if status[place] != position_status::DONE => {}
                Some((_, bytes)) => joined.extend(bytes),
                None => {
                    let bytes = kept.split_off(..count as usize * result.row_bytes());
                    joined.extend(bytes.expect("the earlier rows are as many as their counts"));
                }
            }
        }
        all.push(joined);
    }
    all
}
