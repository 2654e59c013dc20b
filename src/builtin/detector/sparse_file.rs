//! A sparse matrix of masks, as `scipy.sparse.save_npz` writes it.

use std::path::Path;

use super::matrix::BUILDING_BYTES;
use crate::array::{ravel, shape_text, unravel};
use crate::prelude::*;

/// For each mask, its pixels among those that are selected, in rising order, and their weights.
pub(super) fn read(plan: &mut Plan<'_>, file: &Path) -> Result<Vec<Vec<(u32, f64)>>> {
    let member = |name: &str| ArrayPath::new(file, name);
    let format = plan.side_strings(&member("format")).context(
        "it is not from scipy.sparse.save_npz. For an array of numpy.savez, add ::/NAME",
    )?;
    let (shape, weights) =
        (plan.side::<u64, Ix1>(&member("shape"))?, plan.side::<f64, Ix1>(&member("data"))?);
    let (detector, slices): (Vec<_>, Vec<_>) = plan.signal_slices()?.into_iter().unzip();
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
    let is_cut = slices.iter().zip(&detector).any(|(it, &len)| (it.len, it.step) != (len, 1));
    let selected = |pixel: usize| {
        let axes = unravel(pixel, &detector).into_iter().zip(&slices);
        axes.map(|(at, slice)| Some((slice.picked(at)?, slice.len)))
            .collect::<Option<Vec<_>>>()
            .map(ravel)
    };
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
        let row = rows.get_mut(mask).filter(|_| pixel < pixels).ok_or_else(damaged)?;
        let pixel = if is_cut { selected(pixel) } else { Some(pixel) };
        row.extend(pixel.map(|pixel| (pixel as u32, weight)));
    }
    rows.iter_mut().for_each(|row| row.sort_by_key(|&(pixel, _)| pixel));
    Ok(rows)
}
