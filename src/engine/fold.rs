//! Joining the shards' accumulators as a binomial tree, whose root is rank 0.
//!
//! The order does not matter to the bits, so any number of ranks gives the same.

use serde_bytes::ByteBuf;

use super::mailbox::Mailbox;
use super::protocol::{Fold, Message};
use super::stop::Stop;
use crate::error::{Context, Result};
use crate::output::shard::ShardReader;
use crate::output::tasks::TaskRunner;
use crate::reduce::Accumulator;

const PIECE_BYTES: usize = 1 << 20;

/// Returns the whole on rank 0, unless some rank was stopped or has failed. A rank keeps to its
/// part in the tree whatever happens, since others are waiting for it.
pub(super) fn fold(
    mailbox: &mut Mailbox<'_>,
    job: &TaskRunner,
    order: &Fold,
) -> Result<Option<Accumulator>> {
    let (rank, stop, specs) = (mailbox.world.rank(), mailbox.stop, &job.manifest.layout.reductions);
    let (mut all, mut part) = (Accumulator::new(specs), Accumulator::new(specs));
    let read = mailbox.meanwhile(|| read_own(job, order, stop, &mut all, &mut part));
    let mut is_whole = read == Ok(true);
    let children = (0..rank.trailing_zeros()).map(|power| rank + (1 << power));
    for child in children.take_while(|&child| child < order.ranks) {
        is_whole &= receive(mailbox, child, &mut part).is_some();
        if is_whole {
            all.absorb(&mut part);
        }
    }
    drop(part);
    if rank == 0 {
        return read.map(|_| is_whole.then_some(all));
    }
    let parent = rank & (rank - 1);
    match is_whole {
        true => _ = send(mailbox, parent, &all),
        false => mailbox.send(parent, Message::Sums(None)),
    }
    read.map(|_| None)
}

/// Returns `false` if it was stopped.
fn read_own(
    job: &TaskRunner,
    order: &Fold,
    stop: &Stop,
    all: &mut Accumulator,
    part: &mut Accumulator,
) -> Result<bool> {
    for (shard, coverage) in &order.accumulators {
        if stop.is_set() {
            return Ok(false);
        }
        ShardReader::open(&job.paths.folder.join(shard), &job.manifest)
            .and_then(|reader| reader.read_accumulator(coverage, part))
            .with_context(|| format!("cannot read {shard}"))?;
        all.absorb(part);
    }
    Ok(true)
}

fn receive(mailbox: &mut Mailbox<'_>, child: usize, into: &mut Accumulator) -> Option<()> {
    let mut rest = into.bytes_mut();
    loop {
        let piece = mailbox.wait_for_peer(child, |mailbox| mailbox.sums.remove(&child))??;
        rest.split_off_mut(..piece.len())?.copy_from_slice(&piece);
        if rest.is_empty() {
            return Some(());
        }
        mailbox.send(child, Message::MoreSums);
    }
}

fn send(mailbox: &mut Mailbox<'_>, parent: usize, sums: &Accumulator) -> Option<()> {
    let mut rest = sums.bytes();
    loop {
        let piece = rest.split_off(..rest.len().min(PIECE_BYTES))?;
        mailbox.send(parent, Message::Sums(Some(ByteBuf::from(piece))));
        if rest.is_empty() {
            return Some(());
        }
        mailbox
            .wait_for_peer(parent, |it| std::mem::take(&mut it.wants_more_sums).then_some(()))?;
    }
}
