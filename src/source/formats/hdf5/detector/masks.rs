//! A detector's pixel masks, laid along the axes of its frames.

use ndarray::{ArrayViewD, ArrayViewMutD, Axis};

use super::fields::Limits;
use super::{DetectorFrames, ReachedGroup};
use crate::array::{Buffer, DType, LazyArray, Region, elements, shape_text};
use crate::error::{Context, Error, Result};
use crate::h5;
use crate::source::description::View;
use crate::source::description::values::DeclaredMask;
use crate::source::formats::catalog::child;
use crate::source::formats::hdf5::resolve::{FoundDataset, Node, Resolver};
use crate::source::{ArrayPath, AxisSlice, Selection};

const NAME: &str = "pixel_mask";
/// A mask that does not fit is read, to see whether it is blank, if it has at most so many pixels.
const MAX_BLANK_LEN: usize = 1 << 25;

pub(super) struct Channel {
    /// `None` if it is the only one.
    pub axis: Option<usize>,
    pub index: usize,
}

/// The group's `pixel_mask`, or else that of its `settings`, and each `pixel_mask_N`. With
/// `is_marked` the frames show their bad pixels too, so a mask that cannot be used is no loss.
pub(super) fn of_group(
    group: &ReachedGroup,
    settings: Option<&ReachedGroup>,
    shape: &[usize],
    channel_axis: Option<usize>,
    is_marked: bool,
) -> Result<Vec<DeclaredMask>> {
    let is_further = |name: &String| {
        name.strip_prefix("pixel_mask_").is_some_and(|it| it.parse::<u32>().is_ok())
    };
    let holder = settings.filter(|it| it.has(NAME) && group.dataset(NAME).is_none());
    let first = match field(holder.unwrap_or(group), NAME, shape, channel_axis) {
        Err(_) if is_marked => Ok(None),
        first => first,
    };
    let further = group.names().into_iter().filter(is_further);
    let further = further.map(|name| field(group, &name, shape, channel_axis));
    std::iter::once(first).chain(further).filter_map(Result::transpose).collect()
}

fn field(
    group: &ReachedGroup,
    name: &str,
    shape: &[usize],
    channel_axis: Option<usize>,
) -> Result<Option<DeclaredMask>> {
    let path = child(&group.path, name);
    let found = Resolver::for_browsing().find(&group.found, name).context(&path)?;
    let Some(Node::Dataset(found)) = found else { return Ok(None) };
    let own = found.dataset.shape();
    let stored = ArrayPath::new(&group.file, &path).absolute();
    let open = move || Ok(bad_pixels(Selection::whole(crate::source::open(&stored)?).into()));
    let mask = DeclaredMask::new(format!("the pixel mask {path}"), (0..own.len()).collect(), open);
    match fitted(mask, &own, shape, channel_axis) {
        None if !is_blank(&found) => {
            let [own, shape] = [&own[..], shape].map(shape_text);
            Err(Error::input(format!(
                "{path} has shape {own}, which does not fit its own, {shape}"
            )))
        }
        fitted => Ok(fitted),
    }
}

/// Only the low 16 bits reject a pixel. The others are tags, such as 31 for an interpolated one.
fn bad_pixels(stored: LazyArray) -> LazyArray {
    let size = stored.dtype.size();
    if stored.dtype.part().is_float() || size <= 2 {
        return stored;
    }
    let shape = stored.shape.clone();
    stored.derive(Some(DType::Bool), shape, move |stored, region, flags| {
        let mut bytes = Buffer::zeroed(region.len() * size);
        stored.read(region, &mut bytes)?;
        let low = if cfg!(target_endian = "big") { size / 2 - 1 } else { 0 };
        for (flag, halves) in flags.iter_mut().zip(elements::<u16>(&bytes).chunks(size / 2)) {
            *flag = u8::from(halves[low] != 0);
        }
        Ok(())
    })
}

/// Writers leave an empty mask, or a few zeros, where they have none.
fn is_blank(FoundDataset { dataset, .. }: &FoundDataset) -> bool {
    let is_zero = || dataset.read_raw::<f32>().is_ok_and(|it| it.iter().all(|&it| it == 0.0));
    dataset.size() == 0 || dataset.size() <= MAX_BLANK_LEN && is_zero()
}

/// A mask of shape `own` as one of frames of `shape`, if the shapes settle how it lies.
fn fitted(
    mask: DeclaredMask,
    own: &[usize],
    shape: &[usize],
    channel_axis: Option<usize>,
) -> Option<DeclaredMask> {
    let all = Vec::from_iter(0..shape.len());
    let but_channel = Vec::from_iter(all.iter().copied().filter(|&it| Some(it) != channel_axis));
    // Its axes in this `order` are the last of these axes of the frames.
    let along = |mask: &DeclaredMask, own: &[usize], order: &[usize], axes: &[usize]| {
        let axes = &axes[axes.len().checked_sub(order.len())?..];
        let fits = axes.iter().zip(order).all(|(&axis, &at)| shape[axis] == own[at]);
        let origin = |axis| Some(order[axes.iter().position(|&it| it == axis)?]);
        if fits { mask.moved(shape.len(), origin) } else { None }
    };
    let straight = Vec::from_iter(0..own.len());
    // One row of pixels is a mask only for a detector that has no more.
    if own.len() < shape.len().min(3).saturating_sub(1).max(1) {
        return None;
    }
    if let Some(mask) = [&but_channel, &all].iter().find_map(|it| along(&mask, own, &straight, it))
    {
        return Some(mask);
    }
    match own {
        [1, rest @ ..] if !rest.is_empty() => {
            let mut slices = Vec::from_iter(own.iter().map(|&len| AxisSlice::all(len)));
            slices[0].dropped = true;
            fitted(mask.through(&View::Sliced(slices))?, rest, shape, channel_axis)
        }
        [_, _] => along(&mask, own, &[1, 0], &but_channel),
        // It has one for each frame, and the frames have the shape of the scan.
        [count, frame @ ..] if frame.len() == 2 => {
            let scan = shape.strip_suffix(frame)?;
            let fits = scan.len() > 1 && scan.iter().product::<usize>() == *count;
            if fits { mask.through(&View::SplitFirst(scan.to_vec())) } else { None }
        }
        _ => None,
    }
}

impl Channel {
    /// The masks in its `group`, as masks of all channels.
    pub(super) fn masks(
        &self,
        group: &ReachedGroup,
        shape: &[usize],
        is_marked: bool,
    ) -> Result<Vec<DeclaredMask>> {
        let Some(axis) = self.axis else { return of_group(group, None, shape, None, is_marked) };
        let mut own = shape.to_vec();
        let count = own.remove(axis);
        let masks = of_group(group, None, &own, None, is_marked)?;
        Ok(masks.into_iter().map(|mask| only_at(mask, axis, self.index, count)).collect())
    }
}

/// Gives a mask's array a new `axis` of `count` indices, and the mask holds at `index` alone.
fn only_at(mask: DeclaredMask, axis: usize, index: usize, count: usize) -> DeclaredMask {
    let place = mask.axes.partition_point(|&it| it < axis);
    let mut axes = Vec::from_iter(mask.axes.iter().map(|&it| it + usize::from(it >= axis)));
    axes.insert(place, axis);
    DeclaredMask::new(mask.name.clone(), axes, move || {
        let own = mask.open()?;
        let mut shape = own.shape.clone();
        shape.insert(place, count);
        Ok(own.derive(None, shape, move |own, region, target| {
            target.fill(0);
            if region.range(place).contains(&index) {
                let others = region.ranges().enumerate().filter(|it| it.0 != place);
                let part: Region = others.map(|it| it.1).collect();
                let mut bytes = Buffer::zeroed(part.len() * own.dtype.size());
                own.read(&part, &mut bytes)?;
                let with_bytes = |it: &Region| [&it.shape[..], &[own.dtype.size()]].concat();
                ArrayViewMutD::from_shape(with_bytes(region), target)?
                    .index_axis_mut(Axis(place), index - region.start[place])
                    .assign(&ArrayViewD::from_shape(with_bytes(&part), &bytes)?);
            }
            Ok(())
        }))
    })
}

/// The values that lie outside the limits of their own channel. Finding them takes a pass over
/// the frames, so this is only for channels whose limits differ.
pub(super) fn outside_limits(
    frames: &DetectorFrames<'_>,
    axis: usize,
    limits: Vec<Limits>,
) -> Result<DeclaredMask> {
    let path = h5::object_path(&frames.found.dataset)?;
    let path = ArrayPath::new(&frames.found.file, &path).absolute();
    let axes = (0..frames.shape.len()).collect();
    Ok(DeclaredMask::new("the limits of each channel".into(), axes, move || {
        let stored = LazyArray::from(Selection::whole(crate::source::open(&path)?));
        let (shape, limits) = (stored.shape.clone(), limits.clone());
        Ok(stored.derive(Some(DType::Bool), shape, move |stored, region, flags| {
            let run: usize = region.shape[axis + 1..].iter().product();
            let values = stored.read_floats(region)?;
            let runs = flags.chunks_mut(run).zip(values.chunks(run));
            for ((flags, values), channel) in runs.zip(region.range(axis).cycle()) {
                let [least, greatest] = limits[channel];
                for (flag, &value) in flags.iter_mut().zip(values) {
                    let is_outside =
                        least.is_some_and(|it| value < it) || greatest.is_some_and(|it| value > it);
                    *flag = u8::from(is_outside);
                }
            }
            Ok(())
        }))
    }))
}
