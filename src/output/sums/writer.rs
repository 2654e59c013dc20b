//! The sums of one shard while it is written: as many as fit in memory, and the rest on disk.
//!
//! A group that finds another in its slot *spills* that to the draft of the next file of sums. The
//! commit completes such a file with all that is in memory, and no later one replaces it. So the
//! disk takes each spilled piece once.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use super::next_file::NextFile;
use super::pieces::PieceWriter;
use super::slots::{Resident, Slots};
use super::{HeldSums, SumsFile, SumsLabel};
use crate::array::{Ranges, lock};
use crate::error::{Context, Error, Result};
use crate::output::publish::{Draft, folder_of};
use crate::output::shard::UnitClass;
use crate::output::{Manifest, ResultLayout, ShardName};
use crate::reduce::{Accumulator, GroupAddends, GroupSums};

/// Any number of threads may add to it, but not while a commit drafts its files.
pub(crate) struct SumsWriter<'m> {
    layout: &'m ResultLayout,
    shard: PathBuf,
    threads: usize,
    slots: Slots<'m>,
    /// By class.
    series: [Mutex<Series>; 2],
    /// A part of some unit is in the sums then, so they must never count.
    error: Mutex<Option<Error>>,
}

/// The files of one class, each of which replaces the one before.
struct Series {
    label: SumsLabel,
    /// The files that hold these sums now, which the next will replace.
    files: Vec<PathBuf>,
    spilled: Option<Arc<PieceWriter>>,
    /// What [`SumsWriter::add_on_disk`] has written last, with its draft until a commit takes that.
    on_disk: Option<(SumsFile, Option<Draft>)>,
}

/// A draft that is ready to publish, with the files that it replaces.
pub(crate) type Replacement = (Draft, Vec<PathBuf>);

impl<'m> SumsWriter<'m> {
    /// With the `sizes` of the groups, those of few positions may keep their rows.
    pub(crate) fn new(
        shard: &Path,
        manifest: &'m Manifest,
        parameter_set: usize,
        (slots, threads): (usize, usize),
        sizes: Vec<usize>,
    ) -> Self {
        let layout = &manifest.layout;
        let is_much = layout.groups.is_some() || Accumulator::is_large(&layout.reductions);
        let series = |class| {
            let label = SumsLabel::new(manifest, parameter_set, class);
            Mutex::new(Series { label, files: Vec::new(), spilled: None, on_disk: None })
        };
        Self {
            layout,
            shard: shard.to_owned(),
            threads: if is_much { threads } else { 1 },
            slots: Slots::new(layout, slots, sizes),
            series: UnitClass::BOTH.map(series),
            error: Mutex::default(),
        }
    }

    /// Adds an earlier file of clean sums, so that the next commit replaces it. One that cannot be
    /// read is left for the merge to find. It is for a job without groups.
    pub(crate) fn start_from(&self, name: &str) -> Result<()> {
        let path = folder_of(&self.shard).join(name);
        let checked =
            SumsFile::open(&path).and_then(|file| file.check(self.threads).map(|()| file));
        let Ok(file) = checked else { return Ok(()) };
        let add = |all: &GroupSums| file.add_to(&all.sums, self.threads);
        self.slots
            .with(0, (UnitClass::Clean, 0), |_| unreachable!("there is one group"), add)?
            .with_context(|| format!("cannot read {}", path.display()))?;
        let mut series = lock(&self.series[UnitClass::Clean as usize]);
        series.label = series.label_with(file.label().units.runs().iter().cloned());
        series.files.push(path);
        Ok(())
    }

    /// The names of the files that the rank's next slice should start from.
    pub(crate) fn files_to_take_up(&self) -> Vec<String> {
        let series = lock(&self.series[UnitClass::Clean as usize]);
        let files = if self.layout.groups.is_none() { &series.files[..] } else { &[] };
        files.iter().filter_map(|path| Some(path.file_name()?.to_str()?.to_owned())).collect()
    }

    /// Adds all that one unit has.
    pub(crate) fn add(
        &self,
        thread: usize,
        (unit, class): (usize, UnitClass),
        parts: &mut [GroupAddends<'_>],
    ) -> Result<()> {
        let ResultLayout { groups, reductions, .. } = self.layout;
        if class == UnitClass::WithFailures && groups.is_none() && Accumulator::is_large(reductions)
        {
            return self.add_on_disk(unit, parts);
        }
        let mut piece = Vec::new();
        let add = |part: &mut GroupAddends<'_>| {
            let spill = |other: &Resident| self.spill(other, &mut piece);
            self.slots.with(thread, (class, part.group), spill, |sums| sums.add(part))
        };
        let added = parts.iter_mut().try_for_each(add);
        added.inspect_err(|error| *lock(&self.error) = Some(error.clone()))
    }

    fn spill(&self, Resident { class, group, sums }: &Resident, piece: &mut Vec<u8>) -> Result<()> {
        let draft = match &mut lock(&self.series[*class as usize]).spilled {
            Some(draft) => draft.clone(),
            none => {
                none.insert(Arc::new(PieceWriter::new(&ShardName::new_sums(&self.shard))?)).clone()
            }
        };
        draft.add(*group, sums, piece)
    }

    /// Adds a unit with failures a stripe at a time, where there is no memory for a second accumulator.
    fn add_on_disk(&self, unit: usize, parts: &mut [GroupAddends<'_>]) -> Result<()> {
        let mut series = lock(&self.series[UnitClass::WithFailures as usize]);
        let label = series.label_with(std::iter::once(unit..unit + 1));
        let (sums, parts) = (Accumulator::new(&self.layout.reductions), Mutex::new(parts));
        let (path, how) = (ShardName::new_sums(&self.shard), (sums.stripe_count(), 1, false));
        let (draft, file) = SumsFile::write(&path, label, how, |stripe, packed| {
            if let Some((earlier, _)) = &series.on_disk {
                earlier
                    .read(stripe, packed)
                    .context("cannot read back the sums of failed units")?;
                sums.add_packed(stripe, packed)?;
            }
            lock(&parts).iter_mut().for_each(|part| sums.add_to(stripe, &mut part.addends));
            sums.pack(stripe, packed);
            sums.clear(stripe);
            Ok(())
        })?;
        series.label = file.label().clone();
        series.on_disk = Some((file, Some(draft)));
        Ok(())
    }

    /// Drafts the sums of a class that have gained these units. If it `may_hold` them and none is
    /// spilled, it gives them up instead, and drafts a hollow file.
    pub(crate) fn draft(
        &self,
        class: UnitClass,
        gained: &[usize],
        may_hold: bool,
    ) -> Result<(Replacement, Option<HeldSums>)> {
        lock(&self.error).clone().map_or(Ok(()), Err)?;
        let mut series = lock(&self.series[class as usize]);
        if let Some((_, draft)) = &mut series.on_disk {
            let draft = draft.take().expect("each unit has left one");
            return Ok((series.replace_with(draft), None));
        }
        series.label = series.label_with(gained.iter().map(|&unit| unit..unit + 1));
        let (mut sums, label) = (self.slots.take(class), series.label.clone());
        if let Some(spilled) = series.spilled.take() {
            let spilled = Arc::into_inner(spilled).expect("no thread is adding");
            let replacement =
                series.replace_with(spilled.finish(label, Some(&sums), self.threads)?);
            (series.label.units, series.files) = (Ranges::default(), Vec::new());
            return Ok((replacement, None));
        }
        let has_groups = self.layout.groups.is_some();
        if !has_groups {
            // Even if no position of the units is done, the file has all its stripes.
            sums.0.entry(0).or_insert_with(|| GroupSums::new(&self.layout.reductions));
        }
        let path = ShardName::new_sums(&self.shard);
        let file = NextFile { path, label, has_groups, threads: self.threads };
        if may_hold {
            let replacement = series.replace_with(file.draft(None)?);
            return Ok((replacement, Some(HeldSums { sums, hollow: file })));
        }
        let draft = file.draft(Some(&sums));
        self.slots.put_back(class, sums);
        Ok((series.replace_with(draft?), None))
    }
}

impl Series {
    fn replace_with(&mut self, draft: Draft) -> Replacement {
        let replaced = std::mem::replace(&mut self.files, vec![draft.target().to_owned()]);
        (draft, replaced)
    }

    fn label_with(&self, more: impl Iterator<Item = Range<usize>>) -> SumsLabel {
        let mut label = self.label.clone();
        label.units = Ranges::union(label.units.runs().iter().cloned().chain(more));
        label
    }
}
