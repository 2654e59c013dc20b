//! Joining the stored accumulators as a binomial tree, whose root is rank 0.
//!
//! The order does not matter to the bits, so any number of ranks gives the same.

use serde_bytes::ByteBuf;

use super::mailbox::Mailbox;
use super::protocol::{Fold, Message};
use super::stop::Stop;
use crate::error::Result;
use crate::output::Damage;
use crate::output::tasks::TaskRunner;
use crate::reduce::Accumulator;

/// Returns the damage that this rank has met, and on rank 0 the whole, unless some rank was stopped
/// or could not read its part. A rank keeps to the tree whatever happens, since others wait for it.
pub(super) fn fold(
    mailbox: &mut Mailbox<'_>,
    job: &TaskRunner,
    order: &Fold,
) -> Result<(Option<Accumulator>, Damage)> {
    let (rank, stop) = (mailbox.world.rank(), &mailbox.stop.clone());
    let (all, mut damage) = (Accumulator::new(&job.manifest.layout.reductions), Damage::default());
    let read = mailbox.attending(|| read_own(job, order, stop, &all, &mut damage));
    let mut is_whole = read == Ok(true);
    let children = (0..rank.trailing_zeros()).map(|power| rank + (1 << power));
    for child in children.take_while(|&child| child < order.ranks) {
        is_whole &= receive(mailbox, child, &all).is_some();
    }
    let parent = rank & rank.saturating_sub(1);
    match is_whole {
        _ if rank == 0 => return read.map(|_| (is_whole.then_some(all), damage)),
        true => _ = send(mailbox, parent, &all),
        false => mailbox.send(parent, Message::Sums(None)),
    }
    read.map(|_| (None, damage))
}

/// Returns `false` if it was stopped, or a file is damaged or gone.
fn read_own(
    job: &TaskRunner,
    order: &Fold,
    stop: &Stop,
    all: &Accumulator,
    damage: &mut Damage,
) -> Result<bool> {
    let mut is_whole = true;
    for place in &order.accumulators {
        if stop.is_set() {
            return Ok(false);
        }
        is_whole &= job.read_sums(place, Some(all), damage)?;
    }
    Ok(is_whole)
}

fn receive(mailbox: &mut Mailbox<'_>, child: usize, into: &Accumulator) -> Option<()> {
    for stripe in 0..into.stripe_count() {
        if stripe > 0 {
            mailbox.send(child, Message::MoreSums);
        }
        let packed = mailbox.wait_for_peer(child, |mailbox| mailbox.sums.remove(&child))??;
        into.add_packed(stripe, &packed).expect("all ranks have the same reductions");
    }
    Some(())
}

fn send(mailbox: &mut Mailbox<'_>, parent: usize, sums: &Accumulator) -> Option<()> {
    for stripe in 0..sums.stripe_count() {
        let mut packed = Vec::new();
        sums.pack(stripe, &mut packed);
        sums.clear(stripe);
        if stripe > 0 {
            let is_asked =
                |it: &mut Mailbox<'_>| std::mem::take(&mut it.wants_more_sums).then_some(());
            mailbox.wait_for_peer(parent, is_asked)?;
        }
        mailbox.send(parent, Message::Sums(Some(ByteBuf::from(packed))));
    }
    Some(())
}
