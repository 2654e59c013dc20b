//! The one reader of a job's results. It knows which results there are, which file has each now,
//! and what is missing in them. It takes no lock, and writes nothing.

mod array;
mod boxes;
mod labels;
#[cfg(feature = "embed")]
mod ragged;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

pub(crate) use array::ResultArray;
use array::UnitsInShards;
pub(crate) use boxes::StoredBox;
#[cfg(feature = "embed")]
pub(crate) use ragged::{MergedRows, RaggedRows};

use super::last_round::LastRound;
use super::metadata::{Field, Metadata};
use super::{
    Column, Counts, Manifest, MergedArray, MergedFile, OutputPaths, Record, StoredJob, Survey,
    Total, UnitIndex, result_path,
};
use crate::array::{DType, LazyArray};
use crate::error::{Error, Result};
use crate::source::{DeclaredMask, Decoder, Selection, not_done};

/// A job's files as they are now.
pub(crate) struct ResultFiles<'a> {
    pub paths: &'a OutputPaths,
    pub manifest: &'a Manifest,
    pub counts: Counts,
    /// As the job has recorded it on finishing, and until then as its layout tells.
    pub metadata: Metadata,
    is_recorded: bool,
    /// The monolithic file if that is current, or else the file of the totals if that is.
    merged: Option<PathBuf>,
    /// Of a follower's last round, the arrays of that file, which the next round replaces.
    of_round: Option<HashMap<String, MergedArray>>,
    /// `None` once the shards are gone.
    survey: Option<&'a Survey<'a>>,
    in_shards: OnceLock<Arc<UnitsInShards>>,
}

impl<'a> ResultFiles<'a> {
    pub(crate) fn with<T>(
        output: &Path,
        visit: impl FnOnce(&ResultFiles<'_>) -> Result<T>,
    ) -> Result<T> {
        let paths = &OutputPaths::of_existing(output)?;
        Self::of_last_round(paths, visit)
            .unwrap_or_else(|visit| Self::of_job(paths, StoredJob::open_if_current(paths)?, visit))
    }

    /// Gives `visit` back unless a follower has ended a round here.
    fn of_last_round<T, V>(paths: &OutputPaths, visit: V) -> Result<Result<T>, V>
    where
        V: FnOnce(&ResultFiles<'_>) -> Result<T>,
    {
        // Its shards go some time after the next round has had to copy them.
        for _ in 0..2 {
            let Some(LastRound { record, arrays }) = LastRound::open(paths) else { break };
            let Ok(Some(survey)) = &Survey::of_record(paths, &record) else { continue };
            let merged = Some((paths.reduced(), record.metadata.clone()));
            let job = (&record.manifest, record.counts);
            let files = ResultFiles::new(paths, job, merged, Some(survey));
            return Ok(visit(&ResultFiles { of_round: Some(arrays), ..files }));
        }
        Err(visit)
    }

    /// Spares the look at the shards, for a caller who has found the monolithic file current. If
    /// that is gone or `is_expected` refuses it, this is [`Self::with`].
    #[cfg(feature = "embed")]
    pub(crate) fn with_monolithic<T>(
        output: &Path,
        is_expected: impl FnOnce(&Manifest) -> bool,
        visit: impl FnOnce(&ResultFiles<'_>) -> Result<T>,
    ) -> Result<T> {
        let paths = &OutputPaths::of_existing(output)?;
        paths.check_results_are_current()?;
        match Record::read(&paths.monolithic) {
            Ok(record) if is_expected(&record.manifest) => {
                Self::of_job(paths, StoredJob::Monolithic(Box::new(record)), visit)
            }
            _ => Self::with(output, visit),
        }
    }

    fn of_job<T>(
        paths: &OutputPaths,
        job: StoredJob,
        visit: impl FnOnce(&ResultFiles<'_>) -> Result<T>,
    ) -> Result<T> {
        let (manifest, survey);
        let (manifest, counts, merged, survey) = match job {
            StoredJob::Monolithic(record) => {
                let Record { manifest: own, counts, metadata, .. } = *record;
                manifest = own;
                (&manifest, counts, Some((paths.monolithic.clone(), metadata)), None)
            }
            StoredJob::Sharded(own) => {
                manifest = *own;
                survey = Survey::take(paths, &manifest, false)?;
                let merged =
                    [MergedFile::Monolithic, MergedFile::Reduced].into_iter().find_map(|file| {
                        Some((file.path(paths), Record::if_current(&survey, file)?.metadata))
                    });
                (&manifest, survey.counts(), merged, Some(&survey))
            }
        };
        // A follower's first round may have ended meanwhile.
        let of_round =
            if manifest.is_live() { Self::of_last_round(paths, visit) } else { Err(visit) };
        of_round.unwrap_or_else(|visit| {
            visit(&ResultFiles::new(paths, (manifest, counts), merged, survey))
        })
    }

    fn new(
        paths: &'a OutputPaths,
        (manifest, counts): (&'a Manifest, Counts),
        merged: Option<(PathBuf, Option<Metadata>)>,
        survey: Option<&'a Survey<'a>>,
    ) -> Self {
        let (merged, recorded) = merged.unzip();
        let recorded = recorded.flatten();
        let is_recorded = recorded.is_some();
        let metadata = recorded.unwrap_or_else(|| Metadata::plain(&manifest.layout));
        Self {
            paths,
            manifest,
            counts,
            metadata,
            is_recorded,
            merged,
            of_round: None,
            survey,
            in_shards: OnceLock::new(),
        }
    }

    /// Whether these are all the results of a part of a scan that is being followed.
    #[cfg(feature = "embed")]
    pub(crate) fn is_of_round(&self) -> bool {
        self.of_round.is_some()
    }

    /// The columns, the totals, the ragged results and those of a chain's earlier stages. A ragged
    /// one comes with the path of its counts, and its number of rows may be given as 0.
    pub(crate) fn results(&self) -> impl Iterator<Item = (Total, Option<&str>)> {
        let layout = &self.manifest.layout;
        let ragged =
            layout.ragged.iter().map(|it| (it.array_of(0), Some(&*layout.columns[it.counts].path)));
        let kept = self.metadata.kept(layout).map(|(array, counts)| (array.clone(), counts));
        layout.arrays().map(|array| (array, None)).chain(ragged).chain(kept)
    }

    /// What a finished job has recorded of the result at `path`.
    pub(crate) fn recorded_field(&self, path: &str) -> Option<&Field> {
        self.metadata.fields.iter().find(|field| self.is_recorded && field.path == path)
    }

    /// The number of the column at `path`, if units fill that array.
    pub(crate) fn column_at(&self, path: &str) -> Option<usize> {
        self.manifest.layout.columns.iter().position(|column| column.path == path)
    }

    /// Whether the results of the whole job exist yet.
    pub(crate) fn has_totals(&self) -> bool {
        self.merged.is_some()
    }

    /// The shards, unless the monolithic file has all that they hold.
    pub(crate) fn unmerged(&self) -> Option<&'a Survey<'a>> {
        if self.merged.as_ref() == Some(&self.paths.monolithic) { None } else { self.survey }
    }

    fn in_shards(&self, survey: &Survey<'_>) -> Arc<UnitsInShards> {
        self.in_shards.get_or_init(|| Arc::new(UnitsInShards::of(survey))).clone()
    }

    /// A result, the status or an axis, by its path in the merged files.
    pub(crate) fn array(&self, path: &str) -> Result<ResultArray> {
        match self.unmerged().zip(self.column_at(path)) {
            Some((survey, index)) => Ok(ResultArray::InShards(self.in_shards(survey), index)),
            None => self.merged_array(path).map(ResultArray::Merged),
        }
    }

    fn merged_array(&self, path: &str) -> Result<MergedArray> {
        let Some(file) = &self.merged else {
            let name = path.strip_prefix(&result_path("")).unwrap_or(path);
            return Err(Error::input(format!("'{name}' exists only once the job has finished")));
        };
        let held = self.of_round.as_ref().and_then(|arrays| arrays.get(path).cloned());
        held.map_or_else(|| MergedArray::open(file, path), Ok)
    }

    /// The values of the coordinate of this name. It has none if they are complex.
    pub(crate) fn axis_values(&self, name: &str) -> Result<Vec<f64>> {
        Ok(self.merged_array(name)?.real_values()?.unwrap_or_default())
    }

    /// Unpacks the array at `path`, which is stored as `dtype`, and tells which elements are missing.
    pub(crate) fn decoder(&self, path: &str, dtype: DType) -> Result<Decoder> {
        let layout = &self.manifest.layout;
        let mut declared = self.metadata.declared(path, self.merged.as_deref());
        if let Some(column) = self.column_at(path).map(|index| &layout.columns[index])
            && column != layout.status()
            && !layout.counts_rows(path)
            && self.counts.done < layout.positions()
        {
            declared.masks.push(self.not_done(column));
        }
        Decoder::new(&declared, dtype)
    }

    /// The same for a reader that looks at the status itself.
    pub(crate) fn decoder_without_status(&self, path: &str, dtype: DType) -> Result<Decoder> {
        Decoder::new(&self.metadata.declared(path, self.merged.as_deref()), dtype)
    }

    fn not_done(&self, column: &Column) -> DeclaredMask {
        let (grid, status) = (&self.manifest.layout.grid, self.manifest.layout.status());
        if let Some(states) = self.unmerged().map(|it| states_in_shards(self.in_shards(it))) {
            return not_done(grid, &column.axes, &status.axes, move || Ok(states.clone()));
        }
        let (file, path) = (self.paths.monolithic.clone(), status.path.clone());
        let states = move || Ok(Selection::whole(MergedArray::open(&file, &path)?.0).into());
        not_done(grid, &column.axes, &status.axes, states)
    }
}

/// The status, as the survey has found it.
fn states_in_shards(shards: Arc<UnitsInShards>) -> LazyArray {
    let layout = &shards.manifest.layout;
    let (shape, status) = (layout.status().shape(&layout.grid), layout.columns.len() - 1);
    LazyArray::new(DType::U8, shape, move |region, target| {
        shards.reader().assemble(status, region, target).map_err(|(unit, error)| {
            error.within(format!("cannot read {}", shards.units.shard_name(unit.shard)))
        })
    })
}
