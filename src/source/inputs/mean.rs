//! The mean of a stack of frames, such as darks, which may itself be too large to hold.

use std::sync::Arc;

use ndarray::{ArcArray, IxDyn};

use super::reading::{read_converted, working_bytes};
use super::side::Side;
use super::{Inputs, Request};
use crate::array::{Region, bytes_of, shape_text};
use crate::error::{Context, Error, Result};
use crate::source::{ArrayPath, Selection};

/// What a side input holds that is such a mean.
struct Mean {
    wanted: Option<Vec<bool>>,
    values: ArcArray<f64, IxDyn>,
}

impl Inputs {
    /// The mean of an array's frames of `frame_shape`, or of the `wanted` ones. It leaves out NaN
    /// and what is missing. Without `path`, it is of the job's own input.
    pub(crate) fn mean_of_frames(
        &self,
        path: Option<&ArrayPath>,
        frame_shape: &[usize],
        wanted: Option<&[bool]>,
    ) -> Result<ArcArray<f64, IxDyn>> {
        let path = path.or(self.options.input.as_ref()).expect("the job has an input");
        let (asked, mut sides) =
            (Request::new(path, None), self.sides.lock().expect("never poisoned"));
        let known = sides.iter().filter(|side| side.asked == asked);
        let mut known = known.filter_map(|side| side.values.downcast_ref::<Mean>());
        if let Some(mean) = known.find(|mean| mean.wanted.as_deref() == wanted) {
            return Ok(mean.values.clone());
        }
        let open = |physical: Option<&[_]>| self.open_side(path, None, physical);
        let stack = self.with_values(Selection::whole(open(None)?), false, open)?;
        let values = self.average(&stack, frame_shape, wanted).with_context(|| path.to_string())?;
        drop(stack);
        let digest = xxhash_rust::xxh3::xxh3_128(bytes_of(&values));
        let values = ArcArray::from_shape_vec(frame_shape, values)?;
        let mean = Box::new(Mean { wanted: wanted.map(<[_]>::to_vec), values: values.clone() });
        sides.push(Arc::new(Side { asked, source: open(None)?, digest, ties: None, values: mean }));
        Ok(values)
    }

    fn average(
        &self,
        stack: &Selection,
        frame_shape: &[usize],
        wanted: Option<&[bool]>,
    ) -> Result<Vec<f64>> {
        let Some(leading) = stack.shape.strip_suffix(frame_shape).filter(|it| !it.contains(&0))
        else {
            let [shape, frame] = [&stack.shape, frame_shape].map(shape_text);
            return Err(Error::input(format!(
                "its shape, {shape}, has no frames of shape {frame}"
            )));
        };
        self.check_presence(stack, false)?
            .into_iter()
            .for_each(|(level, it)| self.remark(level, it));
        let one = [&vec![1; leading.len()], frame_shape].concat();
        let len = frame_shape.iter().product::<usize>();
        let (bytes, working) =
            (len * size_of::<f64>(), working_bytes::<f64>(stack, &Region::whole(&one)));
        self.budget.check("averaging its frames", bytes, working + 2 * bytes)?;
        let (mut sums, mut counts) = (vec![0.0; len], vec![0_u32; len]);
        let frames = Region::whole(&stack.shape).tiles(one.iter().map(|&len| len.max(1)).collect());
        for (_, frame) in
            frames.enumerate().filter(|(number, _)| wanted.is_none_or(|it| it[*number]))
        {
            let values = read_converted::<f64>(stack, &frame)?;
            for ((sum, count), value) in sums.iter_mut().zip(&mut counts).zip(values) {
                if !value.is_nan() {
                    (*sum, *count) = (*sum + value, *count + 1);
                }
            }
        }
        self.budget.keep(bytes);
        let mean =
            |(sum, count): (f64, u32)| if count == 0 { f64::NAN } else { sum / f64::from(count) };
        Ok(sums.into_iter().zip(counts).map(mean).collect())
    }
}
