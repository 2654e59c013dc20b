//! One worker's part of a level of a pyramid. Each element is the mean of the valid ones that it
//! stands for in the level before.

use serde::{Deserialize, Serialize};

use super::context::TaskContext;
use crate::array::{
    Buffer, DType, Element, ElementVisitor, Ranges, Region, Value, elements, elements_mut,
    nan_or_zero,
};
use crate::error::{Error, Result};
use crate::output::MergedArray;
use crate::output::metadata::Field;
use crate::output::zarr::{ChunkFile, Level, ZarrDraft};
use crate::simd::widely_vectorised;
use crate::source::Missing;

#[derive(Serialize, Deserialize)]
pub(crate) struct LevelFiles {
    /// Its name, in the monolithic file's folder. Without one, the published level is checked.
    pub draft: Option<String>,
    pub level: Level,
    pub field: Field,
    pub files: Ranges,
}

#[derive(Default)]
struct Buffers {
    source: Buffer,
    flags: Vec<u8>,
    means: Buffer,
    scratch: [Buffer; 2],
}

impl LevelFiles {
    /// Returns `false` if it was stopped first.
    pub(super) fn run(&self, context: &TaskContext<'_>) -> Result<bool> {
        let (level, array) = (&self.level, &self.level.array);
        let draft = self.draft.as_ref().map(|name| ZarrDraft::named(context.paths, name));
        let group = draft.as_ref().map_or(context.paths.monolithic.clone(), |it| it.node(""));
        let finer = MergedArray::open_as(&group, &level.finer)?;
        let stored = draft.is_none().then(|| MergedArray::open(&group, &array.path)).transpose()?;
        let (missing, dtype, fill) = Missing::by_value(&self.field.stated(), level.finer.dtype)?;
        let average = |region: &Region, Buffers { source, flags, means, .. }: &mut Buffers| {
            let held = level.source_of(region);
            finer.read(&held, source)?;
            flags.clear();
            flags.resize(held.len(), 0);
            missing.blank(&held, (dtype, source), false, Some(flags));
            let means = means.reuse(region.len() * dtype.size());
            let shapes = [&held.shape[..], &region.shape];
            dtype.dispatch(Averaging {
                source,
                flags,
                shapes,
                factors: &level.factors,
                fill,
                means,
            });
            Ok::<_, Error>(())
        };
        let files = Vec::from_iter(self.files.iter());
        let pool = context.for_chunks_of(level.source_bytes()).pool;
        let is_finished = pool.for_each(
            files.len(),
            || Ok(Buffers::default()),
            |buffers, at| {
                let file = draft.as_ref().map(|draft| ChunkFile::new(draft, array, files[at]));
                let mut file = file.transpose()?;
                for cell in array.cells_of(files[at]).pieces(1) {
                    let region = array.chunking.region(&cell);
                    average(&region, buffers)?;
                    if let Some(file) = &mut file {
                        file.add(&cell, &buffers.means, &mut buffers.scratch)?;
                    } else if let Some(stored) = &stored
                        && stored.read(&region, &mut buffers.source)? != &buffers.means[..]
                    {
                        return Err(Error::io(format!("/{} is damaged", array.path)));
                    }
                }
                file.map_or(Ok(()), ChunkFile::finish)
            },
        )?;
        draft.map_or(Ok(()), |draft| draft.name_files()).map(|()| is_finished)
    }
}

struct Averaging<'a> {
    /// It is 0 where its flag is 1.
    source: &'a [u8],
    flags: &'a [u8],
    /// Of the source, and of the means.
    shapes: [&'a [usize]; 2],
    factors: &'a [usize],
    fill: Option<Value>,
    means: &'a mut [u8],
}

impl Averaging<'_> {
    /// The numbers of the source's rows that a row of the means is made from.
    fn rows_for(&self, mut row: usize, rows: &mut Vec<usize>) {
        let ([source, means], mut stride) = (self.shapes, 1);
        rows.clear();
        rows.push(0);
        for axis in (0..source.len() - 1).rev() {
            let first = row % means[axis] * self.factors[axis];
            rows.iter_mut().for_each(|it| *it += first * stride);
            if self.factors[axis] == 2 && first + 1 < source[axis] {
                (0..rows.len()).for_each(|at| rows.push(rows[at] + stride));
            }
            (row, stride) = (row / means[axis], stride * source[axis]);
        }
    }
}

impl ElementVisitor for Averaging<'_> {
    type Output = ();

    fn visit<T: Element>(mut self) {
        if const { T::DTYPE.is_complex() } {
            unreachable!("no image is complex");
        }
        let last = self.factors.len() - 1;
        let ([width, halved], factor) = (self.shapes.map(|it| it[last]), self.factors[last]);
        let fill = self.fill.and_then(|it| T::from_parts((it, Value::Unsigned(0))));
        let fill = fill.unwrap_or_else(nan_or_zero);
        let (source, means) = (elements::<T>(self.source), std::mem::take(&mut self.means));
        // An odd row has room for a last partner, which is never counted.
        let (mut sums, mut counts) = (vec![0.0; width + 1], vec![0_u8; width + 1]);
        let mut rows = Vec::new();
        widely_vectorised(
            #[inline(always)]
            || {
                for (row, means) in elements_mut::<T>(means).chunks_mut(halved).enumerate() {
                    self.rows_for(row, &mut rows);
                    sums.fill(0.0);
                    counts.fill(0);
                    for at in rows.iter().map(|row| row * width..(row + 1) * width) {
                        // The sum of eight eighths cannot overflow.
                        let values = source[at.clone()].iter().map(|it| it.to_parts().0.float());
                        sums.iter_mut().zip(values).for_each(|(sum, it)| *sum += it * 0.125);
                        let flags = &self.flags[at];
                        counts.iter_mut().zip(flags).for_each(|(count, flag)| *count += 1 - flag);
                    }
                    let mean = |sum: f64, count: u8| match count {
                        0 => fill,
                        _ => nearest(sum / f64::from(count) * 8.0),
                    };
                    if factor == 1 {
                        let each = means.iter_mut().zip(sums.iter().zip(&counts));
                        each.for_each(|(it, (&sum, &count))| *it = mean(sum, count));
                    } else {
                        let pairs = sums.as_chunks().0.iter().zip(counts.as_chunks().0);
                        for (it, ([a, b], [m, n])) in means.iter_mut().zip(pairs) {
                            *it = mean(a + b, m + n);
                        }
                    }
                }
            },
        );
    }
}

#[inline(always)]
fn nearest<T: Element>(mean: f64) -> T {
    let value = match T::DTYPE {
        dtype if dtype.is_float() => Value::Float(mean),
        DType::U64 => Value::Unsigned(mean.round_ties_even() as u64),
        _ => Value::Signed(mean.round_ties_even() as i64),
    };
    T::from_parts((value, Value::Unsigned(0))).unwrap_or_default()
}
