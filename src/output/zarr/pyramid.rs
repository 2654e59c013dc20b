//! The levels of an image, and the attribute that describes them as OME-Zarr 0.5.

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{AxisKind, Image, ZarrArray};
use crate::array::{Chunking, Region};
use crate::error::Result;
use crate::output::metadata::{Dimension, Field, LengthUnit, Metadata, even_step};
use crate::output::{Form, MergedArray, Record, ResultLayout, Total};
use crate::source::time_unit;

/// The group of all levels but the first, which is the result itself.
pub(crate) const LEVELS: &str = "pyramid";
/// Levels are added until no axis that can be halved is longer.
const SMALLEST_SIDE: usize = 128;
/// A chunk is made from up to eight times as much.
const CHUNK_BYTES: usize = 512 << 10;

pub(crate) struct Pyramid {
    pub levels: Vec<Level>,
    /// The image's, for the attributes of its values.
    pub field: Field,
    axes: Vec<Axis>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Level {
    pub finer: Total,
    pub array: ZarrArray,
    /// By axis, how many elements of the finer level make one: 1 or 2.
    pub factors: Vec<usize>,
}

struct Axis {
    kind: AxisKind,
    /// Empty unless the values are evenly spaced.
    units: String,
    first: f64,
    step: f64,
}

impl Axis {
    /// `file` has the values of the axes.
    fn read(kind: AxisKind, dimension: &Dimension, file: &Path) -> Result<Self> {
        let by_index = Self { kind, units: String::new(), first: 0.0, step: 1.0 };
        let own = dimension.coordinate().filter(|it| it.labels.is_none());
        let Some(own) = own.filter(|_| kind != AxisKind::Channel) else { return Ok(by_index) };
        let values = MergedArray::open(file, &own.name)?.real_values()?.unwrap_or_default();
        let Some(step) = even_step(&values) else { return Ok(by_index) };
        // A scale cannot be negative, so an axis whose values fall counts from 0.
        let first = if values[0] < values[1] { values[0] } else { 0.0 };
        let units = own.attributes.get("units").cloned().unwrap_or_default();
        Ok(Self { kind, units, first, step })
    }

    /// Its step in the units of `other`, if the two can be compared.
    fn step_beside(&self, other: &Self) -> Option<f64> {
        match (LengthUnit::of(&self.units), LengthUnit::of(&other.units)) {
            (Some(own), Some(other)) => Some(self.step * own.metres / other.metres),
            _ => (self.units == other.units).then_some(self.step),
        }
    }

    fn described(&self, name: &str) -> Value {
        let (kind, unit) = match self.kind {
            AxisKind::Time => (Some("time"), time_unit(&self.units)),
            AxisKind::Channel => (Some("channel"), None),
            AxisKind::Other => (None, None),
            AxisKind::Space => (Some("space"), LengthUnit::of(&self.units).map(|it| it.name)),
        };
        let entries = [("name", Some(name)), ("type", kind), ("unit", unit)];
        Value::from_iter(entries.into_iter().filter_map(|(key, text)| Some((key, text?))))
    }
}

impl Pyramid {
    /// `None` unless the output is an image. `file` has the values of the axes.
    pub(crate) fn of(form: &Form, record: &Record, file: &Path) -> Result<Option<Self>> {
        let Some(image) = &form.image else { return Ok(None) };
        let (layout, metadata) = (&record.manifest.layout, &record.metadata_or_plain());
        let field = image.field(metadata).clone();
        let axes = image.axes.iter().zip(&field.dimensions);
        let axes = axes.map(|(&kind, &index)| Axis::read(kind, &metadata.dimensions[index], file));
        let axes = axes.collect::<Result<Vec<_>>>()?;
        let (mut finer, mut chunking) = image.stored(form, layout);
        let (mut sizes, mut levels) = (voxel_sizes(&axes), Vec::new());
        loop {
            let factors = factors_for(&finer.shape, &sizes);
            let longest = sizes.iter().zip(&finer.shape).filter_map(|(it, &len)| it.and(Some(len)));
            if !factors.contains(&2) || !levels.is_empty() && longest.max() <= Some(SMALLEST_SIDE) {
                return Ok(Some(Self { levels, field, axes }));
            }
            sizes.iter_mut().zip(&factors).for_each(|(it, &by)| *it = it.map(|it| it * by as f64));
            chunking = coarser(&chunking, &factors, finer.dtype.size());
            let path = format!("{LEVELS}/{}", levels.len() + 1);
            let total = Total { path, dtype: finer.dtype, shape: chunking.shape.clone() };
            let array = ZarrArray::new(&total, chunking.clone(), form.compression);
            levels.push(Level { finer: std::mem::replace(&mut finer, total), array, factors });
        }
    }

    /// The root's attribute `ome`, for axes of these names.
    pub(crate) fn attribute(&self, names: &[&str]) -> Value {
        let mut widths = vec![1.0; self.axes.len()];
        let mut datasets = vec![self.dataset(&self.field.path, &widths)];
        for Level { array, factors, .. } in &self.levels {
            widths.iter_mut().zip(factors).for_each(|(width, &by)| *width *= by as f64);
            datasets.push(self.dataset(&array.path, &widths));
        }
        let axes = Vec::from_iter(self.axes.iter().zip(names).map(|(it, name)| it.described(name)));
        let name = self.field.name();
        let image = json!({"name": name, "type": "mean", "axes": axes, "datasets": datasets});
        json!({"version": "0.5", "multiscales": [image]})
    }

    /// For a level whose elements stand for so many of the image's. Each lies in their middle.
    fn dataset(&self, path: &str, widths: &[f64]) -> Value {
        let place = |(axis, width): (&Axis, &f64)| {
            (axis.step * width, axis.first + axis.step * (width - 1.0) / 2.0)
        };
        let (scale, translation): (Vec<_>, Vec<_>) =
            self.axes.iter().zip(widths).map(place).unzip();
        json!({"path": path, "coordinateTransformations": [
            {"type": "scale", "scale": scale},
            {"type": "translation", "translation": translation},
        ]})
    }
}

/// In the last axis's units, for the axes that may be halved. A depth that cannot be compared with
/// the width may be a mere series of pictures.
fn voxel_sizes(axes: &[Axis]) -> Vec<Option<f64>> {
    let (depth, x) = (axes.len().checked_sub(3), &axes[axes.len() - 1]);
    let size = |(index, axis): (usize, &Axis)| match axis.kind {
        AxisKind::Space if Some(index) == depth => axis.step_beside(x),
        AxisKind::Space => axis.step_beside(x).or(Some(x.step)),
        _ => None,
    };
    axes.iter().enumerate().map(size).collect()
}

/// Halves the finest axes, so that voxels become more like cubes.
fn factors_for(shape: &[usize], sizes: &[Option<f64>]) -> Vec<usize> {
    let sizes = sizes.iter().zip(shape).map(|(size, &len)| size.filter(|_| len > 1));
    let finest = sizes.clone().flatten().fold(f64::INFINITY, f64::min);
    sizes.map(|size| if size.is_some_and(|it| it < 1.5 * finest) { 2 } else { 1 }).collect()
}

/// Each chunk is made of whole chunks of the finer level, so that none is decoded twice.
fn coarser(finer: &Chunking, factors: &[usize], element_size: usize) -> Chunking {
    let shape = Vec::from_iter(finer.shape.iter().zip(factors).map(|(len, &by)| len.div_ceil(by)));
    let chunk = finer.chunk.iter().zip(factors);
    let chunk = chunk.map(|(&len, &by)| if len.is_multiple_of(by) { len / by } else { len });
    Chunking::new(&shape, chunk).grown(CHUNK_BYTES / element_size)
}

impl Level {
    /// The part of the finer level that a box is made from.
    pub(crate) fn source_of(&self, region: &Region) -> Region {
        let axes = region.ranges().zip(&self.factors).zip(&self.finer.shape);
        axes.map(|((range, by), &len)| range.start * by..len.min(range.end * by)).collect()
    }

    /// The most that one chunk is made from.
    pub(crate) fn source_bytes(&self) -> usize {
        self.source_of(&Region::whole(&self.array.chunking.chunk)).len() * self.finer.dtype.size()
    }
}

impl Image {
    fn field<'a>(&self, metadata: &'a Metadata) -> &'a Field {
        metadata.fields.iter().find(|it| it.path == self.path).expect("it is one of the results")
    }

    fn stored(&self, form: &Form, layout: &ResultLayout) -> (Total, Chunking) {
        let array = layout.arrays().find(|it| it.path == self.path).expect("it is a result");
        let chunking = match layout.columns.iter().find(|it| it.path == self.path) {
            Some(column) => form.chunking_of(column, &layout.grid),
            None => form.zarr_chunking_of_total(&array, layout),
        };
        (array, chunking)
    }

    /// The most that a chunk of any level is made from.
    pub(crate) fn source_bytes(&self, form: &Form, layout: &ResultLayout) -> usize {
        let (finer, chunking) = self.stored(form, layout);
        let halved = |&kind| if kind == AxisKind::Space { 2 } else { 1 };
        let factors = Vec::from_iter(self.axes.iter().map(halved));
        let chunking = coarser(&chunking, &factors, finer.dtype.size());
        let array = ZarrArray::new(&finer, chunking, form.compression);
        Level { finer, array, factors }.source_bytes()
    }

    /// Calls its axes of space `z`, `y` and `x`, as viewers expect, where they have no names.
    pub(crate) fn name_axes(&self, metadata: &mut Metadata) {
        let axes = self.field(metadata).dimensions.clone().into_iter().zip(&self.axes).rev();
        for ((index, &kind), name) in axes.zip(["x", "y", "z"]) {
            let is_taken = metadata.dimensions.iter().any(|it| it.name == name);
            let own = &mut metadata.dimensions[index];
            if kind == AxisKind::Space && !is_taken && own.is_unnamed() {
                name.clone_into(&mut own.name);
            }
        }
    }
}
