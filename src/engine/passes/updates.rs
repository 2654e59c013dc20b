//! Where an update comes in: before the first pass of each stage.

use super::{PassRunner, preflight};
use crate::engine::plan::Preflight;
use crate::engine::preparing::Ready;
use crate::engine::samples::Verdict;
use crate::engine::updating::{Decision, Update, Updater};
use crate::error::Result;
use crate::output::claim::Claim;
use crate::output::{Manifest, OutputPaths, stages};
use crate::spec::JobOptions;

/// What `--update` has done before a stage's first pass.
#[derive(PartialEq)]
pub(super) enum Updated {
    Not,
    /// The stored job is now the one that is wanted, and its hook has been checked.
    Yes,
    /// Nothing will be kept, so `setup` must not follow the stored job.
    NeedsSetup,
    Stopped,
}

pub(super) fn is_updating(options: &JobOptions) -> bool {
    options.update && !options.overwrite
}

impl<'a> PassRunner<'_, '_, 'a> {
    pub(super) fn planned_update(&mut self, ready: &Ready<'a>) -> Result<Option<Box<Update>>> {
        let Some(output) = ready.options.output.as_deref().filter(|_| is_updating(&ready.options))
        else {
            return Ok(None);
        };
        let (preflight, paths) = (&preflight(ready, None)?, &OutputPaths::new(output)?);
        let mut updater =
            Updater { ranks: self.ranks, preflight, paths, trusts_inputs: false, is_run: false };
        Ok(match updater.decide(&mut self.rereading)? {
            Decision::Update(update) => Some(update),
            Decision::AsUsual | Decision::Resume(_) | Decision::Stopped => None,
        })
    }

    /// Makes what is stored for the stage at hand into the job of `preflight`.
    pub(super) fn update(
        &mut self,
        preflight: &mut Preflight<'_, 'a>,
        claim: &mut Option<Claim>,
    ) -> Result<Updated> {
        let paths = &OutputPaths::new(preflight.options.output.as_deref().expect("a run has one"))?;
        paths.check_usable()?;
        preflight.check_inputs_are_safe(paths)?;
        if claim.is_none() && paths.folder.is_dir() {
            *claim = Some(Claim::take(paths)?);
        }
        let trusts_inputs = self.trusts_inputs && self.stage.number() == 1;
        if let (Some(claim), Ok(Some(mut stored))) = (&claim, Manifest::load(paths))
            && !trusts_inputs
        {
            claim.tidy(paths, &mut stored)?;
        }
        let mut updater =
            Updater { ranks: self.ranks, preflight, paths, trusts_inputs, is_run: true };
        let (updated, is_hook_unchanged) = match updater.decide(&mut self.rereading)? {
            Decision::AsUsual => (Updated::Not, false),
            Decision::Resume(verdict) => (Updated::Yes, matches!(verdict, Verdict::Same)),
            Decision::Stopped => return Ok(Updated::Stopped),
            Decision::Update(update) if update.is_afresh() && !self.keeps_nothing => {
                self.keeps_nothing = true;
                self.has_own_seed |= self.stage.number() == 1;
                return Ok(Updated::NeedsSetup);
            }
            Decision::Update(update) => {
                log::info!("{}", update.remark);
                if !updater.apply(&update, claim)? {
                    return Ok(Updated::Stopped);
                }
                (Updated::Yes, true)
            }
        };
        if self.stage.end.is_none() && claim.is_some() {
            stages::discard_after(paths, self.stage.earlier.len())?;
        }
        preflight.is_hook_unchanged = is_hook_unchanged;
        Ok(updated)
    }
}
