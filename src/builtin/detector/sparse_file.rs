//! A sparse matrix of masks, as `scipy.sparse.save_npz` writes it.

use std::path::Path;

use super::matrix::BUILDING_BYTES;
use crate::StoredAxis;
use crate::builtin::values::shape_text;
use crate::prelude::*;

/// For each mask, its pixels among those that are selected, in rising order, and their weights.
pub(super) fn read(plan: &mut Plan<'_>, file: &Path) -> Result<Vec<Vec<(u32, f64)>>> {
    let member = |name: &str| ArrayPath::new(file, name);
    let format = plan.side_strings(&member("format")).context(
        "it is not from scipy.sparse.save_npz. For an array of numpy.savez, add ::/NAME",
    )?;
    let (shape, weights) =
        (plan.side::<u64, Ix1>(&member("shape"))?, plan.side::<f64, Ix1>(&member("data"))?);
    let axes = Vec::from_iter(plan.stored_signal_axes()?.into_iter().map(|(_, axis)| axis));
    let detector = Vec::from_iter(axes.iter().map(StoredAxis::stored_len));
    let pixels = detector.iter().product::<usize>();
    let shape: Vec<_> = shape.iter().map(|&len| len as usize).collect();
    let masks = match shape[..] {
        [masks, columns] if columns == pixels => masks,
        _ => {
            let [shape, frame] = [&shape, &detector].map(|it| shape_text(it));
            return Err(Error::input(format!(
                "the matrix has shape {shape}, but frames of shape {frame} need (masks, {pixels})"
            )));
        }
    };
    let mut numbers = |name| plan.side::<u32, Ix1>(&member(name));
    let (first, second, is_compressed) = match &*format.concat() {
        "csr" | "csc" => (numbers("indptr")?, numbers("indices")?, true),
        "coo" => (numbers("row")?, numbers("col")?, false),
        other => {
            return Err(Error::input(format!("its format is {other}; save it after .tocsr()")));
        }
    };
    let damaged = || Error::input("its indices do not fit its shape and its values");
    let ends = first.as_slice().expect("a side input is in C order");
    let is_sound = match is_compressed {
        true => {
            ends.is_sorted()
                && ends.first() == Some(&0)
                && ends.last() == Some(&(second.len() as u32))
        }
        false => first.len() == second.len(),
    };
    if !is_sound || second.len() != weights.len() {
        return Err(damaged());
    }

    plan.reserve_memory(masks.saturating_mul(size_of::<Vec<u8>>()));
    plan.reserve_memory(2 * weights.len() * BUILDING_BYTES);
    let is_cut = axes.iter().any(|it| (it.selected().len(), it.step()) != (it.stored_len(), 1));
    let (mut rows, mut outer, is_by_pixel) = (vec![Vec::new(); masks], 0, format == ["csc"]);
    for (entry, (&inner, &weight)) in second.iter().zip(&weights).enumerate() {
        match is_compressed {
            true => {
                outer += ends[outer + 1..].iter().take_while(|&&end| end as usize <= entry).count()
            }
            false => outer = ends[entry] as usize,
        }
        let (mask, pixel) =
            if is_by_pixel { (inner as usize, outer) } else { (outer, inner as usize) };
        if mask >= masks || pixel >= pixels {
            return Err(damaged());
        }
        let pixel = if is_cut { among_selected(pixel, &axes) } else { Some(pixel) };
        rows[mask].extend(pixel.map(|pixel| (pixel as u32, weight)));
    }
    rows.iter_mut().for_each(|row| row.sort_by_key(|&(pixel, _)| pixel));
    Ok(rows)
}

/// The number of a detector's pixel among the selected ones, if it is one of them.
fn among_selected(mut pixel: usize, axes: &[StoredAxis]) -> Option<usize> {
    let (mut number, mut stride) = (0, 1);
    for axis in axes.iter().rev() {
        let distance = (pixel % axis.stored_len()) as isize - axis.selected().next()? as isize;
        let (place, count) = (usize::try_from(distance / axis.step()).ok()?, axis.selected().len());
        if distance % axis.step() != 0 || place >= count {
            return None;
        }
        (pixel, number, stride) =
            (pixel / axis.stored_len(), number + place * stride, stride * count);
    }
    Some(number)
}
