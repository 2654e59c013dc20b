//! `virtual.h5`: the results as virtual datasets over the shards.

use super::Record;
use super::reduced::{check_metadata, write_metadata};
use crate::array::Region;
use crate::error::{Context, Result};
use crate::h5::{Layout, Mapping, Plain};
use crate::output::metadata::Metadata;
use crate::output::paths::REDUCED;
use crate::output::publish::publish_hdf5;
use crate::output::shard::dataset_name;
use crate::output::{Column, Damage, MergedFile, Survey, digest_of};

/// The usual soft limit on open files, less a few for the reader's own.
const USUAL_OPEN_FILES: usize = 1000;
/// As that, on macOS.
const LOW_OPEN_FILES: usize = 240;

fn record_for(survey: &Survey<'_>) -> Record {
    let reduced = Record::if_current(survey, MergedFile::Reduced).filter(|_| survey.is_complete());
    let (total_checksums, metadata) =
        reduced.map(|record| (record.total_checksums, record.metadata)).unwrap_or_default();
    let metadata = metadata.map(|metadata| Metadata { usid: None, ..metadata });
    let mut hasher = xxhash_rust::xxh3::Xxh3::new();
    for (_, origin) in survey.complete() {
        let shard = &survey.shards[origin.shard];
        hasher.update(shard.name.as_bytes());
        hasher.update(&[shard.contents.sealed.is_some().into()]);
    }
    let mappings = Some(digest_of(&(hasher.digest128(), &total_checksums, &metadata)));
    Record { mappings, total_checksums, metadata, ..Record::of(survey) }
}

/// Whether the virtual file maps exactly what the shards hold now.
pub(crate) fn virtual_is_current(survey: &Survey<'_>) -> bool {
    Record::if_current(survey, MergedFile::Virtual)
        .is_some_and(|record| record.mappings == record_for(survey).mappings)
}

/// Maps the complete units. The rest read as NaN, or 0.
pub(crate) fn publish_virtual(survey: &Survey<'_>) -> Result<()> {
    let (record, layout) = (record_for(survey), &survey.manifest.layout);
    survey.check_is_not_overwritten()?;
    publish_hdf5(&survey.paths.virtual_file(), |file| {
        record.write(file)?;
        for column in &layout.columns {
            let mut mappings = mappings(survey, column);
            file.dataset(
                &column.path,
                column.dtype,
                &column.shape(&layout.grid),
                Layout::Virtual(&mut mappings),
            )?;
        }
        for total in &layout.totals {
            let whole = Region::whole(&total.shape);
            let mut mapping = record.total_checksums.iter().map(|_| Mapping {
                file: REDUCED.to_owned(),
                dataset: total.path.clone(),
                source_shape: total.shape.clone(),
                source: whole.clone(),
                target: whole.clone(),
            });
            file.dataset(&total.path, total.dtype, &total.shape, Layout::Virtual(&mut mapping))?;
        }
        write_metadata(survey, &record, file)
    })?;
    let sources = record.shards.len();
    if sources > LOW_OPEN_FILES {
        let usual = if sources > USUAL_OPEN_FILES { "1024" } else { "256 on macOS" };
        log::warn!(
            "{} refers to {sources} shards. A reader whose open-file limit is lower (it is often {usual}) silently \
             gets fill values: raise it with `ulimit -n`, or read the monolithic file",
            survey.paths.virtual_file().display()
        );
    }
    Damage::update(survey.paths, |damage| _ = damage.files.remove(&MergedFile::Virtual))
}

/// A box of a shard's dataset, and the box of the result that takes its elements in C order.
struct Piece {
    shard: usize,
    source: Region,
    target: Region,
}

/// Readers pay for each mapping when they open the file, so neighbours share one.
fn mappings(survey: &Survey<'_>, column: &Column) -> impl Iterator<Item = Mapping> {
    let grid = &survey.manifest.layout.grid;
    let mut pieces: Vec<Piece> = Vec::new();
    for (unit, origin) in survey.complete() {
        let contents = &survey.shards[origin.shard].contents;
        let target = column.region(grid, &grid.cell_of(unit));
        let source = match contents.sealed.is_some() {
            true => std::iter::once(origin.slot..origin.slot + 1)
                .chain(target.shape.iter().map(|&len| 0..len))
                .collect(),
            false => std::iter::once(contents.slots.elements(column, origin.slot)).collect(),
        };
        let mut piece = Piece { shard: origin.shard, source, target };
        while let Some(joined) = pieces.last().and_then(|last| last.joined(&piece)) {
            pieces.pop();
            piece = joined;
        }
        pieces.push(piece);
    }
    let chunk = column.chunk(grid);
    pieces.into_iter().map(move |Piece { shard, source, target }| {
        let (name, contents) = (&survey.shards[shard].name, &survey.shards[shard].contents);
        let source_shape = match contents.sealed.is_some() {
            true => [&[contents.entries.len()], &chunk[..]].concat(),
            false => vec![contents.slots.flat_len(column)],
        };
        Mapping {
            file: name.clone(),
            dataset: dataset_name(column, contents.sealed.is_some()),
            source_shape,
            source,
            target,
        }
    })
}

impl Piece {
    fn joined(&self, next: &Self) -> Option<Self> {
        if self.shard != next.shard {
            return None;
        }
        let (source, target) =
            (concatenate(&self.source, &next.source)?, concatenate(&self.target, &next.target)?);
        Some(Self { shard: self.shard, source, target })
    }
}

/// The box whose C order is that of `first` and then that of `second`, if there is one.
fn concatenate(first: &Region, second: &Region) -> Option<Region> {
    let differs = |&axis: &usize| first.range(axis) != second.range(axis);
    let axis = (0..first.shape.len()).find(differs)?;
    let follows = first.range(axis).end == second.start[axis]
        && first.shape[..axis].iter().all(|&len| len == 1)
        && !(axis + 1..first.shape.len()).any(|later| differs(&later));
    follows.then(|| first.hull(second))
}

/// HDF5 checks the checksum of a dataset's mappings when it opens it.
pub(crate) fn check_virtual(path: &std::path::Path, record: &Record) -> Result<()> {
    let (file, layout) = (crate::h5::open(path)?, &record.manifest.layout);
    check_metadata(&file, record)?;
    let mut paths = layout
        .columns
        .iter()
        .map(|column| &column.path)
        .chain(layout.totals.iter().map(|total| &total.path));
    paths.try_for_each(|path| file.dataset(path).plain().context(|| format!("/{path}")).map(drop))
}
