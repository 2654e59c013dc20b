//! Which part of which file each index of a job's grid is read from, and in which version.
//!
//! Two maps tell where an update finds a stored unit again, and whether it must read that unit's
//! input to know that it is the same.

use std::collections::HashMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::describe::first_values;
use super::{Files, Identity, InputVersion, Origin};
use crate::error::Result;
use crate::process::Declaration;
use crate::source::{AxisSlice, PartVersion, Selection, lineage_of, version_of_files};

/// That of the input, or of an aligned one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct InputMap {
    /// By axis of the grid, if the array runs along it.
    pub axes: Vec<Option<AxisMap>>,
    /// Stands for what one position has of the array. If that changes, every unit does.
    pub measurement: u64,
    /// Stands for all else that its values depend on.
    pub version: u64,
    /// It stays while the array's first file is written to, and not when that is replaced.
    pub lineage: u64,
    /// The number of its stored elements.
    pub len: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct AxisMap {
    slice: AxisSlice,
    /// If the array is joined along this axis.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    parts: Vec<PartVersion>,
}

/// Some indices of an axis that lie in one part.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Piece {
    /// The part's name, and the first index in it.
    pub start: (u64, usize),
    pub step: isize,
    pub len: usize,
    pub version: u64,
    pub is_in_last_part: bool,
}

impl InputMap {
    /// `own` is the identity of what this stage itself reads.
    pub(crate) fn all_of(declared: &Declaration, own: &Identity) -> Result<Vec<Self>> {
        let computation = &own.stages.last().expect("it has a stage").computation;
        // The hook of whole series applies these itself.
        let within = declared.series.as_ref().map(|_| (&computation.labels, computation.mask));
        let shared = (short_digest(&within), short_digest(&computation.values));
        let versions = &own.stages.last().expect("it has a stage").versions;
        let inputs = declared.read_inputs().zip(&versions.inputs);
        inputs.map(|(it, own)| Self::of(declared, (&it.selection, own), shared)).collect()
    }

    fn of(
        declared: &Declaration,
        (input, own): (&Selection, &InputVersion),
        shared: (u64, u64),
    ) -> Result<Self> {
        let main = declared.main().expect("the job's own input comes first");
        let of_grid = |array: &Selection, axis: usize| match declared.has_blocks() {
            true => Some(axis),
            false => array.position_axes.binary_search(&axis).ok(),
        };
        let count = if declared.has_blocks() { main.shape.len() } else { main.position_axes.len() };
        let (source, mut axes) = (&*input.source, vec![None; count]);
        let (mut others, mut has_parts) = (Vec::from_iter(input.slices.iter().map(Some)), false);
        for (axis, &stored) in input.stored_axes.iter().enumerate() {
            let along = match &input.ties {
                Some(ties) => ties.selected[axis].and_then(|it| of_grid(main, it)),
                None => of_grid(input, axis),
            };
            let Some(along) = along else { continue };
            let mut map = AxisMap { slice: AxisSlice::all(input.shape[axis]), parts: Vec::new() };
            if input.take().is_none_or(|take| !take.has(stored)) {
                (map.slice, others[stored]) = (input.slices[stored], None);
                if let (0, Some(parts)) = (stored, &source.about().part_versions) {
                    (map.parts, has_parts) = (parts()?, true);
                }
            }
            axes[along] = Some(map);
        }
        let (info, about) = (source.info(), source.about());
        let signal = Vec::from_iter(others.iter().zip(&input.is_signal).filter(|it| *it.1));
        // The Python package saves an array anew for each call, under a name for its contents.
        let origin = own.origin.as_ref();
        let copy = origin.and_then(Origin::copied_array);
        let files = || match copy {
            Some(name) if !origin.is_some_and(Origin::is_lazy) => {
                Ok(short_digest(&(name, &own.files)))
            }
            _ => version_of_files(source),
        };
        let whole = match has_parts {
            true => None,
            false => Some((
                (files()?, &info.shape, info.path.dataset()),
                (&about.slice, &about.rearranged),
            )),
        };
        Ok(Self {
            measurement: short_digest(&(signal, shared.0)),
            version: short_digest(&(&others, input.take(), whole, shared.1)),
            lineage: copy.map_or_else(|| lineage_of(source.first_file()), |it| short_digest(&it)),
            len: info.shape.iter().product(),
            axes,
        })
    }

    /// The maps that a job which kept none would have had, where its identity proves that its files
    /// are as they were, and that positions have only been added after its own.
    pub(crate) fn before(
        now: &[Self],
        declared: &Declaration,
        [stored, wanted]: [&Identity; 2],
    ) -> Option<Vec<Self>> {
        let ([was], [is]) = (&stored.stages[..], &wanted.stages[..]) else { return None };
        let [old, new] = [was, is].map(|it| &it.computation);
        let is_plain = [old, new].iter().all(|it| {
            it.mask.is_none() && it.labels.is_none() && it.take.is_none() && it.inputs.len() == 1
        });
        let (main, mut map) = (declared.main().filter(|_| is_plain)?, now.first()?.clone());
        let (version, source) = (&was.versions.inputs[0], &*main.source);
        let readings = [old, new].map(|it| short_digest(&(&it.inputs, &it.values)));
        let has_same_files = match map.axes.iter().flatten().find(|it| !it.parts.is_empty()) {
            Some(AxisMap { parts, .. }) => {
                let count = 1 + parts.iter().position(|it| it.end == version.shape[0])?;
                let first = Files::first_of(source, count).ok()?;
                version.shape[1..] == source.info().shape[1..]
                    && parts[..count].iter().all(|it| it.is_one_file)
                    && version.files.first_change(&first).is_none()
            }
            None => {
                version.shape == source.info().shape
                    && version.files.first_change(&is.versions.inputs[0].files).is_none()
            }
        };
        if !has_same_files || readings[0] != readings[1] {
            return None;
        }
        let is_in_grid = |axis: usize| declared.has_blocks() || !main.is_signal[axis];
        let mut axes = map.axes.iter_mut().flatten();
        for (axis, (old, new)) in old.selection.iter().zip(&new.selection).enumerate() {
            let is_start = (old.first, old.step, old.dropped) == (new.first, new.step, new.dropped);
            match is_in_grid(axis) && !new.dropped {
                true if is_start && old.len <= new.len => axes.next()?.slice = *old,
                false if old == new => {}
                _ => return None,
            }
        }
        drop(axes);
        let then =
            Selection::new(main.source.clone(), old.selection.clone(), main.is_signal.clone());
        (first_values(&then) == version.first_values).then(|| vec![map])
    }
}

impl AxisMap {
    pub(crate) fn len(&self) -> usize {
        self.slice.len
    }

    pub(crate) fn has_parts(&self) -> bool {
        !self.parts.is_empty()
    }

    /// Without `by_parts`, the array counts as one part.
    pub(crate) fn pieces(
        &self,
        mut indices: Range<usize>,
        by_parts: bool,
    ) -> impl Iterator<Item = Piece> {
        let (parts, step) = (if by_parts { &self.parts[..] } else { &[] }, self.slice.step);
        std::iter::from_fn(move || {
            let stored = (!indices.is_empty()).then(|| self.slice.stored(indices.start))?;
            let number = parts.partition_point(|part| part.end <= stored);
            let start = number.checked_sub(1).map_or(0, |before| parts[before].end);
            let (name, version, end) =
                parts.get(number).map_or((0, 0, usize::MAX), |it| (it.name, it.version, it.end));
            let room = if step > 0 { end - stored } else { stored - start + 1 };
            let len = room.div_ceil(step.unsigned_abs()).min(indices.len());
            indices.start += len;
            let is_in_last_part = number + 1 >= parts.len();
            Some(Piece { start: (name, stored - start), step, len, version, is_in_last_part })
        })
    }

    /// A function from an index of `other` to the one here that is read from the same place.
    pub(crate) fn finder<'a>(&'a self, other: &'a Self) -> impl Fn(usize) -> Option<usize> + 'a {
        let (by_parts, mut start) = (self.has_parts() && other.has_parts(), 0);
        let range = |it: &PartVersion| (it.name, std::mem::replace(&mut start, it.end)..it.end);
        let parts = HashMap::<_, _>::from_iter(self.parts.iter().map(range));
        move |index| {
            let (name, inside) = other.pieces(index..index + 1, by_parts).next()?.start;
            let part = if by_parts { parts.get(&name)?.clone() } else { 0..usize::MAX };
            self.slice.picked(Some(part.start + inside).filter(|it| part.contains(it))?)
        }
    }
}

fn short_digest(value: &impl Serialize) -> u64 {
    xxh3_64(&serde_json::to_vec(value).expect("plain data"))
}
