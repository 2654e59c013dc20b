//! What a joined array means, from what its parts do.

use std::sync::Arc;

use super::assembled::{MAX_OPEN_PARTS, OPEN_HDF5_BYTES};
use super::joined::Parts;
use super::part_masks::{MaskKind, add_marks};
use super::part_table::Part;
use crate::array::{DType, LazyArray, Region, bytes_of};
use crate::error::{Context, Error, Result};
use crate::source::input::OpenArray;
use crate::source::storage::cache::Recent;
use crate::source::{
    ArrayDescription, AxisValues, AxisVariable, Declared, DeclaredMask, Source, View,
};

/// `model` is the part that the others were fitted to.
pub(super) fn description_of(
    model: &OpenArray,
    is_stacked: bool,
    parts: &Arc<Parts>,
) -> ArrayDescription {
    let (own, table) = (model.description().clone(), &parts.table);
    let is_shared =
        |mask: &&DeclaredMask| !table.masks.differ && !MaskKind::of(mask, is_stacked).is_joined();
    let masks = own.values.masks.iter().filter(is_shared).cloned().collect();
    let axes =
        std::iter::once(None).chain((usize::from(!is_stacked)..model.info.shape.len()).map(Some));
    let all = own
        .with_values(Declared { masks, ..own.values.clone() })
        .through(View::Rearranged(axes.collect()))
        .with_signal_axes(own.signal_axes.iter().map(|it| it + usize::from(is_stacked)).collect());
    let mut values = Declared { odd_part: table.odd_part.clone(), ..all.values.clone() };
    values.masks.extend(table.masks.joined.iter().map(|kind| joined_mask(parts, kind)));

    let parts = parts.clone();
    all.with_values(values).with_labels(move |labels| {
        let (mut labels, axis) = (labels.clone(), &parts.table.axis);
        if parts.table.is_by_index {
            // Nothing has shown that the other parts have the same.
            labels.coordinates.retain(|(_, it)| it.is_from_pixel_size());
        }
        axis.unlike_spacings.iter().for_each(|name| labels.remove(name));
        labels.names.extend(axis.name.clone().map(|name| (0, name)));
        let along = axis.coordinates.iter().cloned().map(|(name, attributes, values)| {
            (vec![0], AxisVariable { name, attributes, values: values.into() })
        });
        labels.coordinates.splice(..0, along);
        let spanning =
            own.labels().coordinates.iter().filter(|it| axis.spanning.contains(&it.1.name));
        for (axes, first) in spanning {
            let values = AxisValues::Numbers(joined_coordinate(&parts, axes, first.name.clone()));
            labels.coordinates.push((axes.clone(), AxisVariable { values, ..first.clone() }));
        }
        labels.warnings.extend(axis.warnings.clone());
        labels
    })
}

fn joined_mask(parts: &Arc<Parts>, kind: &MaskKind) -> DeclaredMask {
    let (parts, own) = (parts.clone(), kind.clone());
    let mut mask = DeclaredMask::new("its parts' masks".into(), kind.axes.clone(), move || {
        let (all, kind, open) = (parts.clone(), own.clone(), Recent::new(MAX_OPEN_PARTS));
        let mut marks =
            end_to_end(&parts, &own.axes, DType::Bool, move |number, part, region, marks| {
                marks.fill(0);
                if !part.has_masks {
                    return Ok(());
                }
                let masks = open.get(number, || {
                    let declared = all.open(part)?.about.description.values.masks;
                    let wanted =
                        declared.iter().filter(|it| MaskKind::of(it, part.is_stacked) == kind);
                    wanted.map(DeclaredMask::open).collect::<Result<Vec<_>>>().map(Arc::new)
                })?;
                masks.iter().try_for_each(|mask| add_marks(mask, region, marks))
            });
        marks.scratch_bytes = MAX_OPEN_PARTS * (parts.table.masks.scratch_bytes + OPEN_HDF5_BYTES);
        Ok(marks)
    });
    mask.is_of_positions = kind.is_of_positions;
    mask.is_of_holes = kind.is_of_holes;
    mask
}

fn joined_coordinate(parts: &Arc<Parts>, axes: &[usize], name: String) -> LazyArray {
    let (all, open) = (parts.clone(), Recent::new(1));
    end_to_end(parts, axes, DType::F64, move |number, part, region, target| {
        let values = open.get(number, || {
            let part = all.open(part)?;
            let found = part.description().labels().coordinates.iter().find(|it| it.1.name == name);
            match found.map(|(_, it)| &it.values) {
                Some(AxisValues::Numbers(numbers)) => Ok(Arc::new(numbers.clone())),
                _ => Err(Error::input("it changed while it was being read")),
            }
        })?;
        target.copy_from_slice(bytes_of(&values.read_floats(region)?));
        Ok(())
    })
}

/// An array along these axes, of which the first is the joined one. `read` gives a box of one part.
fn end_to_end(
    parts: &Arc<Parts>,
    axes: &[usize],
    dtype: DType,
    read: impl Fn(usize, &Part, &Region, &mut [u8]) -> Result<()> + Send + Sync + 'static,
) -> LazyArray {
    let table = parts.table.clone();
    let further = axes[1..].iter().map(|&axis| parts.item_shape[axis - 1]);
    let shape = std::iter::once(table.start(table.parts.len())).chain(further).collect();
    LazyArray::new(dtype, shape, move |region, mut target| {
        let (mut wanted, row_bytes) = (region.range(0), target.len() / region.shape[0]);
        while !wanted.is_empty() {
            let number = table.parts.partition_point(|part| part.end <= wanted.start);
            let (part, start) = (&table.parts[number], table.start(number));
            let rows = wanted.start - start..wanted.end.min(part.end) - start;
            let bytes = target.split_off_mut(..rows.len() * row_bytes).expect("the parts fill it");
            wanted.start += rows.len();
            let own = std::iter::once(rows).chain(region.ranges().skip(1));
            read(number, part, &own.skip(usize::from(part.is_stacked)).collect(), bytes)
                .with_context(|| format!("its part {}", part.name.path()))?;
        }
        Ok(())
    })
}
