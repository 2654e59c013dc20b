//! A job's results, piece by piece, from its shards or from its monolithic file.

use std::path::PathBuf;

use num_complex::Complex64;

use super::subject::{Axis, Subject};
use super::{Choice, labels};
use crate::array::{Buffer, DType, Region, convert, copy_region, elements_mut};
use crate::error::{Context, Error, Result};
use crate::output::metadata::Metadata;
use crate::output::{
    Column, Counts, Manifest, MergedArray, MergedFile, OutputPaths, Record, ResultAxis, Survey,
    Total, position_status, result_path,
};
use crate::source::{AxisSlice, Decoder, Span};

/// The most values of a merged file that are held at once, unless a chunk has more.
const PIECE_LEN: usize = 1 << 20;
pub(super) const PENDING: u8 = 0;

/// A box of the subject.
pub(super) struct ValueBox<'a> {
    pub region: &'a Region,
    /// In C order. Complex values come as their magnitudes, and missing ones as NaN.
    pub values: &'a [f64],
    pub status: &'a [u8],
    /// How far a step along each axis of the box moves in `status`.
    pub status_steps: &'a [usize],
}

pub(super) struct Results<'a> {
    manifest: &'a Manifest,
    counts: Counts,
    /// `None` once the shards are gone.
    survey: Option<&'a Survey<'a>>,
    /// The merged file to read what the shards do not hold, if there is a current one.
    merged: Option<PathBuf>,
    metadata: Option<Metadata>,
}

impl<'a> Results<'a> {
    pub(super) fn of_survey(survey: &'a Survey<'a>) -> Self {
        let record = Record::if_current(survey, MergedFile::Reduced);
        let merged = record.as_ref().map(|_| survey.paths.reduced());
        let metadata = record.and_then(|record| record.metadata);
        Self {
            manifest: survey.manifest,
            counts: survey.counts(),
            survey: Some(survey),
            merged,
            metadata,
        }
    }

    pub(super) fn of_record(paths: &OutputPaths, record: &'a Record) -> Self {
        let (merged, metadata) = (Some(paths.monolithic.clone()), record.metadata.clone());
        Self { manifest: &record.manifest, counts: record.counts, survey: None, merged, metadata }
    }

    pub(super) fn process(&self) -> &str {
        &self.manifest.provenance.process
    }

    pub(super) fn progress(&self) -> String {
        let (positions, Counts { done, failed, masked }) =
            (self.manifest.layout.positions(), self.counts);
        let others =
            [(failed, "failed"), (masked, "masked"), (positions - self.counts.all(), "pending")];
        let mut text = format!("{done} of {positions} positions done");
        let others = others.iter().filter(|(count, _)| *count > 0);
        text.extend(others.map(|(count, what)| format!(", {count} {what}")));
        text
    }

    /// The results of a chain's earlier stages, each with the path of its counts if it is ragged.
    fn kept(&self) -> impl Iterator<Item = (&Total, Option<&str>)> {
        self.metadata.iter().flat_map(|metadata| metadata.kept(&self.manifest.layout))
    }

    fn totals(&self) -> impl Iterator<Item = &Total> {
        let kept = self.kept().filter(|(_, counts)| counts.is_none()).map(|(array, _)| array);
        self.manifest.layout.totals.iter().chain(kept)
    }

    /// The outputs, and then the totals.
    pub(super) fn names(&self) -> Vec<String> {
        let (layout, prefix) = (&self.manifest.layout, result_path(""));
        let paths = layout.columns.iter().map(|column| &column.path);
        let paths = paths.chain(self.totals().map(|total| &total.path));
        paths.filter_map(|path| path.strip_prefix(&prefix)).map(String::from).collect()
    }

    pub(super) fn choose(&self, choice: &Choice) -> Result<Subject> {
        let status = || self.subject(&self.manifest.layout.status().path);
        match choice {
            Choice::Status => status(),
            Choice::Result(name) => {
                let prefix = result_path("");
                self.subject(&result_path(name.trim_start_matches('/').trim_start_matches(&prefix)))
            }
            Choice::Evident => {
                let first =
                    self.names().iter().find_map(|name| self.subject(&result_path(name)).ok());
                first.map_or_else(status, Ok)
            }
        }
    }

    fn subject(&self, path: &str) -> Result<Subject> {
        let (layout, prefix) = (&self.manifest.layout, result_path(""));
        let name = path.strip_prefix(&prefix).unwrap_or(path).to_owned();
        let column = layout.columns.iter().find(|column| column.path == path);
        let total = self.totals().find(|total| total.path == path);
        let (dtype, shape) = match (column, total) {
            (Some(column), _) => (column.dtype, column.shape(&layout.grid)),
            (_, Some(total)) if self.merged.is_some() => (total.dtype, total.shape.clone()),
            (_, Some(_)) => {
                return Err(Error::input(format!(
                    "'{name}' exists only once the job has finished; --status shows how far it is"
                )));
            }
            _ if layout.ragged.iter().any(|result| result.path == path)
                || self.kept().any(|(rows, _)| rows.path == path) =>
            {
                return Err(Error::usage(format!(
                    "'{name}' is ragged; draw '{name}_count' instead"
                )));
            }
            _ => {
                let names = self.names().join(", ");
                return Err(Error::usage(format!("there is no result '{name}', only: {names}")));
            }
        };
        if shape.contains(&0) {
            return Err(Error::input(format!("'{name}' is empty, so there is nothing to draw")));
        }
        let axis = |(index, &len): (usize, &usize)| Axis {
            len,
            is_position: column.is_some_and(|it| !matches!(it.axes[index], ResultAxis::Whole(_))),
            name: format!("axis {index}"),
            ..Axis::default()
        };
        let (axes, is_status) =
            (shape.iter().enumerate().map(axis).collect(), path == layout.status().path);
        let mut subject = Subject {
            name,
            long_name: None,
            units: None,
            axes,
            slices: shape.iter().copied().map(AxisSlice::all).collect(),
            selected: None,
            dtype,
            is_status,
            path: path.into(),
        };
        if let (Some(metadata), Some(file)) = (&self.metadata, &self.merged) {
            labels::add(&mut subject, metadata, file).with_context(|| file.display())?;
        }
        Ok(subject)
    }

    /// Visits all that is committed, and for the status what is pending too.
    pub(super) fn read(
        &self,
        subject: &Subject,
        mut visit: impl FnMut(ValueBox<'_>),
    ) -> Result<()> {
        let (layout, mut wide) = (&self.manifest.layout, Buffer::default());
        let decoder = self.decoder(subject)?;
        let mut visit_bytes = |region: &Region, bytes: &[u8], status: &[u8], steps: &[usize]| {
            let values = widen(&decoder, region, bytes, &mut wide)?;
            visit(ValueBox { region, values, status, status_steps: steps });
            Ok(())
        };
        let (hull, [mut stored, mut part, mut states]) = (subject.hull(), <[Buffer; 3]>::default());
        let Some(index) = layout.columns.iter().position(|column| column.path == subject.path)
        else {
            let (total, steps) = (self.merged_array(&subject.path)?, vec![0; subject.axes.len()]);
            return pieces(&total, &hull).try_for_each(|region| {
                visit_bytes(
                    &region,
                    total.read(&region, &mut stored)?,
                    &[position_status::DONE],
                    &steps,
                )
            });
        };

        let (column, status, grid) = (&layout.columns[index], layout.status(), &layout.grid);
        let boxes = |unit| [column, status].map(|it| it.region(grid, &grid.cell_of(unit)));
        let mut visit_unit = |[region, positions]: &[Region; 2], bytes: &[u8], states: &[u8]| {
            visit_bytes(region, bytes, states, &status_steps(column, status, positions))
        };
        let Some(survey) = self.survey else {
            let (values, all_states) =
                (self.merged_array(&column.path)?, self.merged_array(&status.path)?);
            all_states.0.set_cache_bytes(4 * PIECE_LEN);
            for held in pieces(&values, &hull) {
                let stored = values.read(&held, &mut stored)?;
                for cell in column.cells_touching(grid, &held).pieces(1) {
                    let region = column.region(grid, &cell.start).intersection(&held);
                    let region = region.expect("the cell touches the region");
                    let part = part.reuse(region.len() * column.dtype.size());
                    copy_region(&region, (stored, &held), (part, &region), column.dtype.size());
                    let positions = layout.positions_under(column, &region);
                    let states = all_states.read(&positions, &mut states)?;
                    visit_unit(&[region, positions], part, states)?;
                }
            }
            return Ok(());
        };
        let mut reader = survey.reader();
        for stored in survey.by_shard().filter(|it| boxes(it.unit)[0].intersection(&hull).is_some())
        {
            let shard = &survey.shards[stored.shard].name;
            let cannot_read = || format!("cannot read {shard} (`verify` records damage)");
            let states =
                reader.read(stored, layout.columns.len() - 1).with_context(cannot_read)?.to_vec();
            visit_unit(
                &boxes(stored.unit),
                reader.read(stored, index).with_context(cannot_read)?,
                &states,
            )?;
        }
        for boxes in survey.pending().iter().filter(|_| subject.is_status).map(boxes) {
            let states = vec![PENDING; boxes[1].len()];
            visit_unit(&boxes, &states, &states)?;
        }
        Ok(())
    }

    /// It leaves the status aside, since a picture tells the states of positions apart.
    fn decoder(&self, subject: &Subject) -> Result<Decoder> {
        let metadata = match &self.metadata {
            Some(metadata) => metadata,
            None => &Metadata::plain(&self.manifest.layout),
        };
        Decoder::new(&metadata.declared(&subject.path, self.merged.as_deref()), subject.dtype)
    }

    fn merged_array(&self, path: &str) -> Result<MergedArray> {
        let file = self.merged.as_ref().expect("a subject is in the shards or in a merged file");
        MergedArray::open(file, path)
    }
}

/// The parts of `hull` in boxes of whole chunks, so that each chunk is decoded once.
fn pieces(array: &MergedArray, hull: &Region) -> impl Iterator<Item = Region> {
    array.chunking().grown(PIECE_LEN).regions().filter_map(|region| region.intersection(hull))
}

/// The status has no item axes, and for a block one value in all.
fn status_steps(column: &Column, status: &Column, positions: &Region) -> Vec<usize> {
    let step = |axis| {
        let shared = status.axes.iter().position(|own| own == axis);
        shared.map_or(0, |at| positions.shape[at + 1..].iter().product())
    };
    column.axes.iter().map(step).collect()
}

fn widen<'w>(
    decoder: &Decoder,
    region: &Region,
    bytes: &[u8],
    wide: &'w mut Buffer,
) -> Result<&'w mut [f64]> {
    let (dtype, count) = (decoder.dtype(), region.len());
    let to = if dtype.is_complex() { <Complex64 as crate::Element>::DTYPE } else { DType::F64 };
    let target = wide.reuse(count * to.size());
    if decoder.is_plain() {
        convert(dtype, bytes, to, target)?;
    } else {
        let read = |stored: &mut [u8]| {
            stored.copy_from_slice(bytes);
            Ok(())
        };
        decoder.decode_as(&Span::all_of(region), read, (to, target), &mut Vec::new())?;
    }
    if dtype.is_complex() {
        let parts: &mut [f64] = bytemuck::cast_slice_mut(target);
        (0..count).for_each(|at| parts[at] = parts[2 * at].hypot(parts[2 * at + 1]));
    }
    Ok(&mut elements_mut(target)[..count])
}
