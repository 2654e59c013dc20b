//! What the built-in processes use beyond the rest, which the third release made public.

use std::sync::Arc;

use shardwise::prelude::*;
use shardwise::simd::{fetch_ahead, vectorised, widely_vectorised};
use shardwise::{StoredAxis, StoredCoordinate};

pub fn double(values: &mut [f32], next: &[f32]) -> f32 {
    fetch_ahead(next);
    vectorised(|| values.iter_mut().for_each(|value| *value *= 2.0));
    widely_vectorised(|| values.iter().sum())
}

pub fn axis(axis: StoredAxis) -> (usize, bool, bool, isize, usize, Vec<usize>) {
    let (count, backwards) = (axis.selected().len(), axis.selected().rev().collect());
    (axis.stored_len(), axis.is_signal(), axis.is_dropped(), axis.step(), count, backwards)
}

pub fn calibrate(plan: &mut Plan<'_>) -> Result<Arc<Vec<f64>>> {
    let axes: Vec<StoredAxis> = plan.stored_axes()?;
    let coordinates: Vec<StoredCoordinate> = plan.stored_coordinates(axes.len() - 1)?;
    let is_energy = |it: &&StoredCoordinate| it.name() == "energy" || it.units() == Some("keV");
    let energy = coordinates.iter().find(is_energy).ok_or("no energies")?;
    let energies = plan.shared("energies", |_| energy.read())?;
    plan.depends_on("the first energy", energies[0]);
    Ok(energies)
}

pub fn dark(plan: &mut Plan<'_>, darks: &ArrayPath) -> Result<Array2<f64>> {
    let Some(path) = plan.image_key() else { return plan.side_mean(darks) };
    if plan.peek::<i64, Ix1>(&path)?.iter().all(|&kind| kind == 0) {
        return plan.side_mean(darks);
    }
    let key = plan.side::<i64, Ix1>(&path)?;
    plan.trim_first_axis(|frame| key[frame] == 0)?;
    plan.input_mean(&Vec::from_iter(key.iter().map(|&kind| kind == 2)))
}

pub fn copy(plan: &mut Plan<'_>) -> Result<(Input<u16>, Output<u16>, Option<u16>)> {
    plan.values_to_copy()?;
    plan.missing_as_zero();
    let blocks = plan.blocks_of_output_chunks()?.unwrap_or(Blocks::stored());
    let input = plan.blocks(blocks)?;
    let (copy, mark) = plan.output_copy("data")?;
    Ok((input, copy, mark))
}

pub fn squares(plan: &mut Plan<'_>, counts: &Input<u32, Ix2>) -> Result<()> {
    let low: Reduction<u64, Ix1> = plan.sum("low", counts.signal_shape())?;
    if plan.resumes_with("values") {
        return plan.add_rows(&low, counts);
    }
    let high = plan.sum("high", counts.signal_shape())?;
    plan.add_squared_rows(&low, Some(&high), counts)
}

pub fn is_old_job(plan: &Plan<'_>) -> bool {
    plan.resumes_from_before(3)
}

pub fn describe(plan: &mut Plan<'_>, binned: &Output<u32, Ix2>) -> Result<()> {
    plan.describe(binned).marks_missing().axis_like_binned_signal(0, 0, 2).map(drop)
}

pub fn mark(totals: &mut Totals<'_>, least: &Summary<u16, Ix1>) -> Result<()> {
    totals.mark_missing(least, [true, false])
}

pub fn only_projections(plan: &mut Plan<'_>, key: &[i64]) -> Result<()> {
    plan.take(&Vec::from_iter(key.iter().map(|&kind| kind == 0)))
}

pub fn with_hits<P: Process>(
    job: shardwise::Job<'_>,
    harness: shardwise::testing::Harness<P>,
) -> (shardwise::Job<'_>, shardwise::testing::Harness<P>) {
    (job.take("::/hits"), harness.take(Array::from(vec![true, false])))
}
