//! The mean of a stack of frames, such as darks, which may itself be too large to hold.

use std::sync::Arc;

use ndarray::{ArcArray, IxDyn};

use super::Reading;
use super::absent::Holes;
use super::alignment::ExpectedAxes;
use super::beside::Beside;
use super::converting::{ON_ONE_THREAD, read_converted, working_bytes};
use super::reads::Notes;
use super::side::Side;
use super::values::Role;
use crate::array::{Region, bytes_of, shape_text};
use crate::error::{Context, Error, Result};
use crate::source::{Absences, Absent, ArrayPath, Selection, Span};

/// `stack` is the whole of its array.
fn lacks_any(stack: &Selection, frame: &Region) -> Result<bool> {
    let mut found = Absences::thorough();
    stack.source.count_absent(&Span::all_of(frame), &mut found)?;
    Ok(found.chunks > 0 || found.missing_text().is_some())
}

impl Reading<'_> {
    /// The mean of an array's frames of `frame_shape`, or of the `wanted` ones. It leaves out NaN
    /// and what is missing. Without `path`, it is of the job's own input.
    pub(crate) fn mean_of_frames(
        &self,
        path: Option<&ArrayPath>,
        frame_shape: &[usize],
        wanted: Option<&[bool]>,
    ) -> Result<ArcArray<f64, IxDyn>> {
        let is_own = path.is_none();
        let path = path.or(self.inputs.options.input.as_ref()).expect("the job has an input");
        let frames = wanted.map(|it| xxhash_rust::xxh3::xxh3_128(bytes_of(it)));
        self.once(format!("mean of {frames:?} in {path:?}"), |notes| {
            let beside = match is_own {
                true => Beside::at(self.inputs, path.clone()),
                false => Beside::new(self.inputs, path)?,
            };
            let mut beside = beside.of_frames(frame_shape.len(), self.main()?);
            let source = match is_own {
                true => beside.open(None, notes)?,
                false => beside.meet(self.main()?, ExpectedAxes::Signal, notes)?,
            };
            let open = |physical: Option<&[_]>, notes: &mut _| beside.open(physical, notes);
            let stack = self.with_values(Selection::whole(source), Role::Frames, open, notes)?;
            let values = self
                .average(&stack, frame_shape, wanted, notes)
                .with_context(|| beside.path.to_string())?;
            drop(stack);
            let digest = xxhash_rust::xxh3::xxh3_128(bytes_of(&values));
            let source = open(None, notes)?;
            notes.sides.push(Arc::new(Side { source, digest, ties: None }));
            Ok(ArcArray::from_shape_vec(frame_shape, values)?)
        })
    }

    fn average(
        &self,
        stack: &Selection,
        frame_shape: &[usize],
        wanted: Option<&[bool]>,
        notes: &mut Notes,
    ) -> Result<Vec<f64>> {
        let Some(leading) = stack.shape.strip_suffix(frame_shape).filter(|it| !it.contains(&0))
        else {
            let [shape, frame] = [&stack.shape, frame_shape].map(shape_text);
            return Err(Error::input(format!(
                "its shape, {shape}, has no frames of shape {frame}"
            )));
        };
        let count = leading.iter().product::<usize>();
        if let Some(flags) = wanted.map(<[_]>::len).filter(|&flags| flags != count) {
            return Err(Error::input(format!(
                "it has {count} frames, and there are flags for {flags}"
            )));
        }
        let skips = self.inputs.options.absent == Some(Absent::Skip);
        if !skips {
            notes.remarks.extend(self.inputs.check_presence(stack, Holes::Refused)?);
        }
        let one = [&vec![1; leading.len()], frame_shape].concat();
        let len = frame_shape.iter().product::<usize>();
        let (bytes, working) =
            (len * size_of::<f64>(), working_bytes::<f64>(stack, &Region::whole(&one)));
        self.inputs.budget.check("averaging its frames", bytes, working + 2 * bytes)?;
        let (mut sums, mut counts) = (vec![0.0; len], vec![0_u32; len]);
        let frames = Region::whole(&stack.shape).tiles(one.iter().map(|&len| len.max(1)).collect());
        for (_, frame) in
            frames.enumerate().filter(|(number, _)| wanted.is_none_or(|it| it[*number]))
        {
            if skips && lacks_any(stack, &frame)? {
                continue;
            }
            let values = read_converted::<f64>(stack, &frame, ON_ONE_THREAD)?;
            for ((sum, count), value) in sums.iter_mut().zip(&mut counts).zip(values) {
                if !value.is_nan() {
                    (*sum, *count) = (*sum + value, *count + 1);
                }
            }
        }
        self.inputs.budget.keep(bytes);
        let mean =
            |(sum, count): (f64, u32)| if count == 0 { f64::NAN } else { sum / f64::from(count) };
        Ok(sums.into_iter().zip(counts).map(mean).collect())
    }
}
