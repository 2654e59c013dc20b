//! Taking the output over, after refusing what can be refused.

use super::Coordinator;
use crate::array::Ranges;
use crate::engine::at_once;
use crate::engine::plan::occupied_bytes;
use crate::error::{Error, Result};
use crate::output::claim::Claim;
use crate::output::publish::{folder_of, sync_folder};
use crate::output::resume::{Found, find};
use crate::output::{Manifest, Record};

impl Coordinator<'_, '_, '_> {
    /// Refuses whatever can be refused before the first write, and then takes the output over.
    /// What was `found` without the claim is looked at again under it.
    pub(super) fn claim(
        &mut self,
        found: Result<Found>,
        held: Option<Claim>,
    ) -> Result<(Start, Option<Claim>)> {
        let (paths, preflight, wanted) = (&self.paths, &self.preflight, &self.preflight.wanted);
        paths.check_usable()?;
        preflight.check_inputs_are_safe(paths)?;
        match found? {
            Found::Monolithic(record) if !paths.folder.exists() => {
                // A job that had no shards may have been killed before this, its last step.
                if record.shards.is_empty() {
                    sync_folder(folder_of(&paths.monolithic))?;
                }
                return Ok((Start::Finished(record), None));
            }
            Found::Nothing | Found::Vacant(_) => {
                let layout = &wanted.manifest.layout;
                preflight.memory(layout)?;
                let all = Ranges::from(0..layout.grid.unit_count());
                let reslicing = preflight.reslicing(&wanted.manifest, &all, None)?;
                let needs = preflight.disk(layout, &all, true, reslicing.as_ref());
                preflight.check_space(paths, needs, reslicing.as_ref(), occupied_bytes(paths)?)?;
                let stop = &self.ranks.own.mailbox.stop;
                if let Some((record, report)) = at_once::run(preflight, paths, stop)? {
                    self.reports = vec![report];
                    return Ok((Start::Computed(Box::new(record)), None));
                }
            }
            _ => {}
        }
        let claim = held.map_or_else(|| Claim::take(paths), Ok)?;
        let mut manifest = loop {
            match find(paths, wanted)? {
                Found::Monolithic(record) => return Ok((Start::Finished(record), Some(claim))),
                Found::Job { manifest, stored: true } => break *manifest,
                Found::Job { manifest, stored: false } => {
                    break manifest.draft(paths)?.publish().map(|_| *manifest)?;
                }
                Found::Vacant(why) => {
                    log::info!("{} starts afresh, since {why}", paths.monolithic.display());
                    break claim.start(paths, wanted, true)?.expect("it replaces the manifest");
                }
                Found::OtherPass(stored) => {
                    let manifest = wanted.manifest.in_place_of(*stored, paths)?;
                    break manifest.draft(paths)?.publish().map(|_| manifest)?;
                }
                Found::Nothing => match claim.start(paths, wanted, false)? {
                    Some(manifest) => break manifest,
                    None if Manifest::load(paths)?.is_some() => {}
                    None => {
                        return Err(Error::io(format!(
                            "{} is in the way",
                            paths.manifest().display()
                        )));
                    }
                },
            }
        };
        claim.tidy(paths, &mut manifest)?;
        Ok((Start::Work(Box::new(manifest)), Some(claim)))
    }
}

pub(super) enum Start {
    Work(Box<Manifest>),
    /// Only the monolithic file is left, or soon will be.
    Finished(Box<Record>),
    /// That file has just been made, with no shards.
    Computed(Box<Record>),
}
