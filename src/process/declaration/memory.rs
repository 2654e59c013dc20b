//! The memory that follows from a declaration alone.

use super::{Declaration, Domain};
use crate::reduce::Accumulator;

impl Declaration {
    /// Less than any plan needs: one thread's state, the reductions and one measurement.
    pub(in crate::process) fn least_bytes(&self) -> usize {
        let mut bytes = self.state_bytes;
        for spec in &self.reductions {
            bytes = bytes.saturating_add(Accumulator::memory_bytes(std::slice::from_ref(spec)));
        }
        if let (Domain::Positions, Some(input)) = (&self.domain, self.inputs.first()) {
            bytes = bytes.saturating_add(input.selection.signal_len() * input.widest_element());
        }
        bytes
    }

    /// What each thread needs for the contributions that its hook makes.
    pub(crate) fn contribution_bytes(&self) -> usize {
        let of_hook =
            (0..self.reductions.len()).filter(|index| !self.row_sources.contains_key(index));
        let copies = if self.is_interpreted { 2 } else { 1 };
        of_hook.map(|index| copies * self.reductions[index].bytes()).sum()
    }

    /// What each thread needs for one unit's ragged rows: twice the limit for lists that grow by
    /// doubling, once for joining them, and once more for an interpreter's own.
    pub(crate) fn ragged_bytes(&self) -> usize {
        let copies = 3 + usize::from(self.is_interpreted);
        if self.ragged.is_empty() { 0 } else { copies * self.ragged_limit }
    }
}
