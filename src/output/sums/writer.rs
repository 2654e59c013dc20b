//! The files of sums that go with one shard while it is written.

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use super::{HeldSums, SumsFile, SumsLabel};
use crate::array::Ranges;
use crate::error::{Context, Result};
use crate::output::publish::{Draft, folder_of};
use crate::output::shard::UnitClass;
use crate::output::{Manifest, ShardName};
use crate::reduce::{Accumulator, Addend, GroupSums, SumsByGroup};

/// A commit drafts the sums that have gained units, and takes the drafts to publish them.
pub(crate) struct SumsWriter<'m> {
    manifest: &'m Manifest,
    shard: PathBuf,
    threads: usize,
    /// By class.
    series: [Series; 2],
    /// What [`SumsWriter::add_with_failures`] has written last.
    with_failures: Option<SumsFile>,
}

pub(super) struct Series {
    pub label: SumsLabel,
    draft: Option<Draft>,
    /// The files that hold these sums now, which the draft will replace.
    pub files: Vec<PathBuf>,
}

/// A draft that is ready to publish, with the files that it replaces.
pub(crate) type Replacement = (Draft, Vec<PathBuf>);

impl<'m> SumsWriter<'m> {
    pub(crate) fn new(shard: &Path, manifest: &'m Manifest, set: usize, threads: usize) -> Self {
        let series = UnitClass::BOTH.map(|class| Series::new(manifest, set, class));
        let threads = if Accumulator::is_large(&manifest.layout.reductions) { threads } else { 1 };
        Self { manifest, shard: shard.to_owned(), threads, series, with_failures: None }
    }

    /// Adds an earlier file of clean sums to `clean`, so that the next commit replaces it. One that
    /// cannot be read is left for the merge to find.
    pub(crate) fn start_from(&mut self, name: &str, clean: &Accumulator) -> Result<()> {
        let path = folder_of(&self.shard).join(name);
        let checked =
            SumsFile::open(&path).and_then(|file| file.check(self.threads).map(|()| file));
        let Ok(file) = checked else { return Ok(()) };
        file.add_to(clean, self.threads)
            .with_context(|| format!("cannot read {}", path.display()))?;
        let series = &mut self.series[UnitClass::Clean as usize];
        series.label = series.label_with(file.label().units.runs().iter().cloned());
        series.files.push(path);
        Ok(())
    }

    /// The names of the files that hold the clean sums.
    pub(crate) fn clean_files(&self) -> Vec<String> {
        let files = self.series[UnitClass::Clean as usize].files.iter();
        files.filter_map(|path| Some(path.file_name()?.to_str()?.to_owned())).collect()
    }

    /// For sums that have gained these units.
    pub(crate) fn draft(
        &mut self,
        class: UnitClass,
        sums: &Accumulator,
        gained: &[usize],
    ) -> Result<()> {
        let series = &mut self.series[class as usize];
        series.label = series.label_with(gained.iter().map(|&unit| unit..unit + 1));
        let path = ShardName::new_sums(&self.shard);
        series.draft = Some(SumsFile::write_all(&path, series.label.clone(), sums, self.threads)?);
        Ok(())
    }

    /// Takes the clean sums of all the job's units out of `sums`, and drafts a hollow file for them.
    pub(crate) fn hold(&mut self, sums: &Accumulator) -> Result<HeldSums> {
        let (layout, series) = (&self.manifest.layout, &mut self.series[UnitClass::Clean as usize]);
        let all = GroupSums::new(&layout.reductions);
        all.sums.absorb(sums);
        let held = HeldSums {
            sums: SumsByGroup([(0, all)].into()),
            has_groups: false,
            path: ShardName::new_sums(&self.shard),
            label: series.label_with(std::iter::once(0..layout.grid.unit_count())),
            threads: self.threads,
        };
        series.draft = Some(held.draft(true)?);
        Ok(held)
    }

    /// Adds one unit on disk, a stripe at a time, where there is no memory for a second accumulator.
    pub(crate) fn add_with_failures(
        &mut self,
        unit: usize,
        contributions: &mut [Addend<'_>],
    ) -> Result<()> {
        let series = &mut self.series[UnitClass::WithFailures as usize];
        let label = series.label_with(std::iter::once(unit..unit + 1));
        let (sums, contributions) =
            (Accumulator::new(&self.manifest.layout.reductions), Mutex::new(contributions));
        let (path, how) = (ShardName::new_sums(&self.shard), (sums.stripe_count(), 1, false));
        let (draft, file) = SumsFile::write(&path, label, how, |stripe, packed| {
            if let Some(earlier) = &self.with_failures {
                earlier
                    .read(stripe, packed)
                    .context("cannot read back the sums of failed units")?;
                sums.add_packed(stripe, packed)?;
            }
            sums.add_to(stripe, &mut contributions.lock().expect("never poisoned"));
            sums.pack(stripe, packed);
            sums.clear(stripe);
            Ok(())
        })?;
        series.label = file.label().clone();
        (self.with_failures, series.draft) = (Some(file), Some(draft));
        Ok(())
    }

    pub(crate) fn take_drafts(&mut self) -> Vec<Replacement> {
        let take = |series: &mut Series| series.draft.take().map(|it| series.replace_with(it));
        self.series.iter_mut().filter_map(take).collect()
    }
}

impl Series {
    pub(super) fn new(manifest: &Manifest, set: usize, class: UnitClass) -> Self {
        Self { label: SumsLabel::new(manifest, set, class), draft: None, files: Vec::new() }
    }

    pub(super) fn replace_with(&mut self, draft: Draft) -> Replacement {
        let replaced = std::mem::replace(&mut self.files, vec![draft.target().to_owned()]);
        (draft, replaced)
    }

    pub(super) fn label_with(
        &self,
        more: impl Iterator<Item = std::ops::Range<usize>>,
    ) -> SumsLabel {
        let mut label = self.label.clone();
        label.units = Ranges::union(label.units.runs().iter().cloned().chain(more));
        label
    }
}
