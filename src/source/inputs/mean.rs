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

/// The sum and the count of each element's valid values.
struct FrameTotal {
    sums: Vec<f64>,
    counts: Vec<u32>,
}

impl FrameTotal {
    /// A frame that expects so many counts is blank by chance once in 10¹³.
    const MANY_COUNTS: f64 = 30.0;

    fn add(&mut self, values: &[f64]) {
        for ((sum, count), value) in self.sums.iter_mut().zip(&mut self.counts).zip(values) {
            if !value.is_nan() {
                (*sum, *count) = (*sum + value, *count + 1);
            }
        }
    }

    /// NaN where nothing is valid.
    fn mean(&self) -> impl Iterator<Item = f64> {
        let mean = |(sum, &count): (&f64, &u32)| {
            if count == 0 { f64::NAN } else { sum / f64::from(count) }
        };
        self.sums.iter().zip(&self.counts).map(mean)
    }

    /// Whether a blank frame can be no measurement of its kind, as it can among a counter's darks.
    fn is_bright(&self) -> bool {
        let expected: f64 = self.mean().filter(|it| !it.is_nan()).sum();
        expected >= Self::MANY_COUNTS.max(self.sums.len() as f64)
    }
}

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
        let mut total = FrameTotal { sums: vec![0.0; len], counts: vec![0; len] };
        // Blank frames wait, since those at the end may never have been written.
        let (read, mut blank) =
            (|it: &Region| read_converted::<f64>(stack, it, ON_ONE_THREAD), Vec::new());
        let frames = Region::whole(&stack.shape).tiles(one.iter().map(|&len| len.max(1)).collect());
        for (_, frame) in
            frames.enumerate().filter(|(number, _)| wanted.is_none_or(|it| it[*number]))
        {
            if skips && lacks_any(stack, &frame)? {
                continue;
            }
            let values = read(&frame)?;
            if values.contains(&0.0) && values.iter().all(|it| *it == 0.0 || it.is_nan()) {
                blank.push(frame);
            } else if values.iter().any(|it| !it.is_nan()) {
                total.add(&values);
                drop(values);
                blank.drain(..).try_for_each(|it| read(&it).map(|it| total.add(&it)))?;
            }
        }
        if !blank.is_empty()
            && total.is_bright()
            && self.inputs.options.absent != Some(Absent::Fill)
        {
            notes.warn(format!(
                "{}: the last {} frame(s) of a mean hold only zeros, as if never written, and are \
                 left out",
                stack.source.info().path,
                blank.len()
            ));
            blank.clear();
        }
        blank.iter().try_for_each(|it| read(it).map(|it| total.add(&it)))?;
        self.inputs.budget.keep(bytes);
        Ok(total.mean().collect())
    }
}
