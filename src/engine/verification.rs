//! Verifying a job's files on several ranks.

use std::path::Path;

use super::ranks::Ranks;
use super::session::{Conclusion, Session};
use super::stop::Stop;
use crate::cluster::{Probe, World, shares};
use crate::error::Result;
use crate::output::Verification;

impl Conclusion for Verification {}

/// Every rank of `world` must call it.
pub(crate) fn verify_on(world: &World, output: &Path) -> Result<Verification> {
    let (stop, command) = (&Stop::new(None, None, None, None), &format!("verify {output:?}"));
    let coordinate = |ranks: &mut Ranks<'_, '_>, probes: Vec<Probe>| {
        ranks.allow(&shares(&probes, None));
        Verification::by(ranks, output)
    };
    Session { world: Some(world), stop, command, job: None }.run(coordinate, |found, _| found)
}
