//! What a foreign `finish` reads and sets.

use crate::array::{Buffer, DType};
use crate::error::Result;
use crate::process::Totals;

/// The counterpart of [`Totals`]. Arrays are their bytes, in C order.
pub struct ForeignTotals<'a, 't>(pub(super) &'a mut Totals<'t>);

impl ForeignTotals<'_, '_> {
    /// The number of positions that were computed.
    pub fn done(&self) -> usize {
        self.0.done
    }

    /// In the order of their declaration.
    pub fn reductions(&self) -> impl Iterator<Item = &[u8]> {
        self.0.reductions.iter().map(|buffer| &**buffer)
    }

    /// Sets the summary of this number. `missing` is empty, or has a flag for each element.
    pub fn put(&mut self, summary: usize, values: &[u8], missing: Vec<bool>) {
        self.0.summaries[summary] = Some(copy_of(values));
        self.0.missing[summary] = missing.contains(&true).then_some(missing);
    }

    /// Asks for another pass.
    pub fn another_pass(&mut self) -> Result<()> {
        self.0.another_pass().map(drop)
    }

    /// Gives an array to the later passes.
    pub fn hand_on(
        &mut self,
        name: &str,
        dtype: DType,
        shape: &[usize],
        values: &[u8],
    ) -> Result<()> {
        self.0.another_pass()?.hand_on_bytes(name, dtype, shape, copy_of(values));
        Ok(())
    }
}

fn copy_of(values: &[u8]) -> Buffer {
    let mut copy = Buffer::zeroed(values.len());
    copy.copy_from_slice(values);
    copy
}
