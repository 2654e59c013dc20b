//! An updated output equals a fresh one whatever the hook looks at, and keeps what it can.

use std::path::Path;

use shardwise::prelude::*;
use shardwise::{Job, Join, read_array};

const EACH: usize = 4;

/// What a process has learned in `setup`, and what its hook learns for a row.
type InSetup = fn(&mut Plan<'_>, &Input<f64, Ix2>) -> Result<f64>;
type InHook = fn(&Input<f64, Ix2>, &Unit<'_>, usize) -> f64;

const NOTHING: InSetup = |_, _| Ok(0.0);
const BLIND: InHook = |_, _, _| 0.0;

/// Adds all that it has learned to its input.
#[derive(Clone, Copy, serde::Serialize)]
struct Looking {
    has_blocks: bool,
    #[serde(skip)]
    in_setup: InSetup,
    #[serde(skip)]
    in_hook: InHook,
}

impl Process for Looking {
    const NAME: &'static str = "looking";
    type State = (Input<f64, Ix2>, Output<f64, Ix2>, f64);

    fn setup(&self, plan: &mut Plan<'_>) -> Result<Self::State> {
        let input = match self.has_blocks {
            true => plan.blocks(Blocks::of_shape([2, 3]))?,
            false => plan.positions()?,
        };
        if !self.has_blocks {
            plan.unit_size(2);
        }
        let learned = (self.in_setup)(plan, &input)?;
        Ok((input, plan.output_like_input("data")?, learned))
    }

    fn unit_computation(&self, state: &mut Self::State, unit: &mut Unit<'_>) -> Result<()> {
        let (input, data, learned) = state;
        let mut values = &unit.get(input) + *learned;
        for (row, mut values) in values.outer_iter_mut().enumerate() {
            values += (self.in_hook)(input, unit, row);
        }
        unit.put(data, values)
    }

    fn finish(&self, (input, ..): &mut Self::State, _: &mut Totals<'_>) -> Result<()> {
        assert!(input.shape().len() >= 2);
        Ok(())
    }
}

fn write_part(folder: &Path, number: usize) {
    let values = Vec::from_iter((0..3 * EACH).map(|at| (1000 * number + at * at) as f64));
    let file = hdf5::File::create(folder.join(format!("part_{number}.h5"))).unwrap();
    let dataset = file.new_dataset::<f64>().shape([EACH, 3]).chunk([2, 3]).create("data").unwrap();
    dataset.write_raw(&values).unwrap();
}

fn on_parts<'p>(job: Job<'p>, folder: &Path) -> Job<'p> {
    let input = ArrayPath::new(folder.join("part_*.h5"), "data");
    job.input(input).join(Join::Concat).output(folder.join("out.h5")).threads(1)
}

/// Of an update, whose result must be that of a fresh run.
fn share_computed<'p>(folder: &Path, job: impl Fn() -> Job<'p>) -> f64 {
    let report = job().update(true).run().unwrap();
    job().output(folder.join("fresh.h5")).overwrite(true).run().unwrap();
    let read = |name| read_array::<f64, IxDyn>(&ArrayPath::new(folder.join(name), "results/data"));
    assert_eq!(read("out.h5").unwrap(), read("fresh.h5").unwrap());
    report.computed as f64 / report.status.positions as f64
}

/// How many of the files are computed when a fourth is appended, when the first is then removed, and
/// when the selection then moves on by one.
fn files_computed<'p>(job: impl Fn() -> Job<'p>) -> [usize; 3] {
    let folder = tempfile::tempdir().unwrap();
    let run = |select: &str| {
        share_computed(folder.path(), || on_parts(job(), folder.path()).select(select))
    };
    (1..=3).for_each(|number| write_part(folder.path(), number));
    on_parts(job(), folder.path()).update(true).run().unwrap();
    write_part(folder.path(), 4);
    let appended = run(":") * 4.0;
    std::fs::remove_file(folder.path().join("part_1.h5")).unwrap();
    let shifted = run(":") * 3.0;
    [appended, shifted, run("4:") * 2.0].map(|files| files.round() as usize)
}

const VALUES: [usize; 3] = [1, 0, 0];
const PLACE: [usize; 3] = [1, 3, 2];
const EXTENT: [usize; 3] = [4, 3, 2];

fn check(has_blocks: bool, cases: &[(&str, InSetup, InHook, [usize; 3])]) {
    for &(name, in_setup, in_hook, expected) in cases {
        let job = || Job::new(Looking { has_blocks, in_setup, in_hook });
        assert_eq!(files_computed(job), expected, "{name}");
    }
}

#[test]
fn units_stand_for_as_long_as_what_the_hook_has_seen() {
    check(
        false,
        &[
            ("the signal", NOTHING, |it, _, _| it.stored_indices(1).len() as f64, VALUES),
            ("coordinates", NOTHING, |_, unit, row| unit.coordinates(row)[0] as f64, PLACE),
            ("a flat index", NOTHING, |_, unit, row| unit.flat_index(row) as f64, PLACE),
            ("a stored position", NOTHING, |it, _, _| it.stored_position(&[0]) as f64, PLACE),
            ("the positions", NOTHING, |it, _, _| it.position_shape()[0] as f64, EXTENT),
            ("indices", NOTHING, |it, _, _| it.stored_indices(0).sum::<usize>() as f64, EXTENT),
            ("a print", NOTHING, |it, _, _| format!("{it:?}").matches('6').count() as f64, EXTENT),
        ],
    );
}

#[test]
fn blocks_stand_for_as_long_as_what_the_hook_has_seen() {
    check(
        true,
        &[
            ("its shape", NOTHING, |_, it, _| it.block().unwrap().shape()[0] as f64, VALUES),
            ("its index", NOTHING, |_, it, _| it.block().unwrap().index()[0] as f64, PLACE),
            ("its offset", NOTHING, |_, it, _| it.block().unwrap().offset()[0] as f64, PLACE),
            ("the array", NOTHING, |_, it, _| it.block().unwrap().array_shape()[0] as f64, EXTENT),
        ],
    );
}

#[test]
fn units_stand_for_as_long_as_what_setup_has_seen() {
    let first: InSetup = |plan, _| Ok(plan.first_measurement::<f64, Ix1>()?.unwrap()[0]);
    let reference: InSetup = |plan, _| Ok(plan.reference_measurement::<f64, Ix1>()?.unwrap()[0]);
    let glance: InSetup = |plan, it| Ok(plan.glance(|_| it.shape().len()) as f64);
    check(
        false,
        &[
            ("a glance", glance, BLIND, VALUES),
            ("the signal", |plan, _| Ok(plan.stored_signal_axes()?[0].0 as f64), BLIND, VALUES),
            ("a count", |plan, _| Ok(plan.count_unmasked(99)? as f64), BLIND, EXTENT),
            ("the first", first, BLIND, PLACE),
            ("the reference", reference, BLIND, PLACE),
            ("the shapes", |plan, _| Ok(plan.input_shapes()?[0][0] as f64), BLIND, EXTENT),
            ("an axis", |plan, _| Ok(plan.stored_axes()?[0].stored_len() as f64), BLIND, EXTENT),
        ],
    );
}

#[test]
fn a_chain_sees_what_any_of_its_steps_does() {
    let blind = Looking { has_blocks: false, in_setup: NOTHING, in_hook: BLIND };
    let place = Looking { in_hook: |_, unit, row| unit.flat_index(row) as f64, ..blind };
    let extent = Looking { in_setup: |_, input| Ok(input.shape()[0] as f64), ..blind };
    for (later, expected) in [(blind, VALUES), (place, PLACE), (extent, EXTENT)] {
        assert_eq!(files_computed(|| Job::new(blind).then(later)), expected);
    }
}

#[test]
fn a_job_that_began_without_updates_knows_what_its_hook_has_seen() {
    // It asks only at one position, which is none of those that a rerun tries.
    let seldom: InHook = |it, unit, row| match unit.get(it)[[row, 0]] == 3081.0 {
        true => it.shape()[0] as f64,
        false => 0.0,
    };
    for (in_hook, expected) in [(BLIND, 0.25), (seldom, 1.0)] {
        let folder = tempfile::tempdir().unwrap();
        let process = Looking { has_blocks: false, in_setup: NOTHING, in_hook };
        let job = || on_parts(Job::new(process), folder.path());
        (1..=3).for_each(|number| write_part(folder.path(), number));
        job().run().unwrap();
        write_part(folder.path(), 4);
        assert_eq!(share_computed(folder.path(), job), expected);
    }
}

#[test]
fn a_wider_scan_gives_its_positions_other_numbers() {
    for is_updated in [false, true] {
        let folder = tempfile::tempdir().unwrap();
        let in_hook: InHook = |_, unit, row| unit.flat_index(row) as f64;
        let process = Looking { has_blocks: false, in_setup: NOTHING, in_hook };
        let job =
            |select| on_parts(Job::new(process), folder.path()).join(Join::Stack).select(select);
        (1..=2).for_each(|number| write_part(folder.path(), number));
        job(":,:2").update(is_updated).run().unwrap();
        assert_eq!(share_computed(folder.path(), || job(":")), 1.0);
    }
}
