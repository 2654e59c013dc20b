//! Seeded random geometries, against `ndarray`'s own slicing.

use std::sync::Mutex;

use shardwise::ndarray::Slice;
use shardwise::prelude::*;
use shardwise::testing::Harness;

use crate::double;

#[test]
fn every_wanted_position_is_computed_once_and_lands_in_its_place() {
    for seed in 0..400 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let shape: Vec<_> = (0..rng.usize(1..5)).map(|_| rng.usize(1..7)).collect();
        let stored = ArrayD::from_shape_simple_fn(&shape[..], || rng.i16(..));
        let chunk: Vec<_> = shape.iter().map(|&len| rng.usize(1..len + 2)).collect();
        let (signal, positions): (Vec<_>, Vec<_>) =
            (0..shape.len()).partition(|_| rng.u8(..3) == 0);
        let position_shape: Vec<_> = positions.iter().map(|&axis| shape[axis]).collect();
        let mask = ArrayD::from_shape_simple_fn(position_shape, || seed % 2 == 0 || rng.bool());
        let slices: Vec<_> = shape.iter().map(|&len| (rng.usize(..len), rng.isize(1..4))).collect();
        let select: Vec<_> =
            slices.iter().map(|(start, step)| format!("{start}::{step}")).collect();
        let slice = |axis: usize| Slice::from(slices[axis].0..).step_by(slices[axis].1);

        let (unit_size, seen) = (rng.usize(1..30), Mutex::new(Vec::new()));
        let process = double(|unit| {
            assert!(unit.len() <= unit_size);
            seen.lock().unwrap().extend((0..unit.len()).map(|row| unit.flat_index(row)));
            Ok(())
        });
        let results = Harness::new(process)
            .chunked_input(stored.clone(), chunk)
            .signal_axes(signal.iter().map(|&axis| axis as isize).collect::<Vec<_>>())
            .select(select.join(","))
            .mask(mask.clone())
            .unit_size(unit_size)
            .run()
            .unwrap_or_else(|error| panic!("seed {seed}: {error}"));

        let mask = mask.slice_each_axis(|axis| slice(positions[axis.axis.0]));
        let wide = signal.iter().fold(mask.view(), |mask, &axis| mask.insert_axis(Axis(axis)));
        let kept = stored.slice_each_axis(|axis| slice(axis.axis.0)).mapv(i64::from)
            * wide.mapv(i64::from);
        let total = positions.iter().rfold(kept.clone(), |sum, &axis| sum.sum_axis(Axis(axis)));
        let mut doubled = kept * 2;
        doubled.zip_mut_with(&wide, |value, &wanted| {
            *value = if wanted { *value } else { i64::MAX - 1 }
        });
        assert_eq!(results.get("doubled"), Ok(doubled), "seed {seed}");
        assert_eq!(results.get("total"), Ok(total), "seed {seed}");
        assert_eq!(results.status(), mask.mapv(|wanted| if wanted { 1 } else { 3 }), "seed {seed}");
        let mut seen = seen.into_inner().unwrap();
        seen.sort_unstable();
        let wanted = mask.iter().enumerate().filter(|(_, wanted)| **wanted).map(|(index, _)| index);
        assert!(wanted.eq(seen), "seed {seed}");
    }
}
