//! Before stored work is reused, the ranks read again what it has read of lazy arrays.

use super::protocol::{Order, Reply};
use super::ranks::Ranks;
use super::stop::TIME_LIMIT;
use crate::error::{Error, Result};
use crate::output::tasks::{Workers, even_parts};
use crate::output::{Manifest, OutputPaths};
use crate::source::BoxChecksums;

/// A change or a stop is noticed once each rank has read so many.
const BOXES_IN_A_ROUND: usize = 64;

/// What a run has found unchanged, since each stage has the boxes of those before it too.
#[derive(Default)]
pub(super) struct Rereading(BoxChecksums);

impl Rereading {
    /// How the arrays differ from what the job at `paths` has read.
    pub(super) fn first_change(
        &mut self,
        ranks: &mut Ranks<'_, '_>,
        (paths, stored): (&OutputPaths, &Manifest),
    ) -> Result<Option<String>> {
        let has_lazy_arrays = ranks.own.prepared().0.boxes.is_needed();
        // Only a chain can have one that this stage has not opened.
        if !has_lazy_arrays && ranks.own.own_job().steps.len() == 1 {
            return Ok(None);
        }
        let Some(boxes) = stored.stored_boxes(paths)? else {
            let lost = "the checksums of what it has read of a lazy array are lost or damaged";
            let has_read = has_lazy_arrays && stored.layout.positions() > 0;
            return Ok(has_read.then(|| lost.to_owned()));
        };
        let all = BoxChecksums::from_iter(self.0.iter().chain(boxes.iter()));
        let known = std::collections::HashSet::<_>::from_iter(self.0.iter());
        let new = Vec::from_iter(boxes.iter().filter(|it| !known.contains(it)));
        if new.is_empty() {
            return Ok(None);
        }
        log::info!("reading again what the stored results came from, to see that it is the same");
        // Neighbours stay on one rank, since they may share a chunk.
        let parts = even_parts(0..new.len(), ranks.count().min(new.len()));
        let mut parts = Vec::from_iter(parts.map(|part| new[part].chunks(BOXES_IN_A_ROUND)));
        while parts.iter().any(|part| part.len() > 0) {
            let rounds = parts.iter_mut().map(|part| part.next().unwrap_or_default());
            let orders = rounds.map(|boxes| Order::Reread(boxes.iter().copied().collect()));
            for reply in ranks.ask(orders)? {
                if let Reply::Reread(change @ Some(_)) = reply {
                    return Ok(change);
                }
            }
            // Where it may, a stop ends the program, as it does during `setup`.
            if ranks.is_stopped()
                && ranks.own.starting.is_none()
                && let Some(cause) = ranks.own.mailbox.stop.reason().filter(|it| *it != TIME_LIMIT)
            {
                return Err(Error::input(format!(
                    "{cause} has stopped the job while it read its input again. Nothing is lost"
                )));
            }
        }
        self.0 = all;
        Ok(None)
    }
}
