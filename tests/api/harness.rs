//! The rules that a hook lives by, seen through the in-memory harness.

use shardwise::ErrorKind;
use shardwise::prelude::*;
use shardwise::testing::Harness;

use crate::{Folder, double};

#[test]
fn a_unit_that_fails_leaves_nothing_in_outputs_or_sums() {
    let harness = || {
        let process = double(|unit| match unit.flat_index(0) {
            0 => Err(Error::new("too dim")),
            8 => panic!("too bright"),
            _ => Ok(()),
        });
        Harness::new(process).input(Folder::values()).unit_size(8)
    };
    assert_eq!(harness().run().unwrap_err().to_string(), "positions [0:8]: too dim");

    let results = harness().keep_going(true).run().unwrap();
    let mut kept = Folder::values();
    kept.slice_mut(s![..16, ..]).fill(0);
    let mut doubled = &kept * 2;
    doubled.slice_mut(s![..16, ..]).fill(i64::MAX - 1);
    assert_eq!(results.get("doubled"), Ok(doubled));
    assert_eq!(results.get("total"), Ok(kept.sum_axis(Axis(0))));
    assert_eq!(results.status().as_slice().unwrap(), [[2; 16].as_slice(), &[1; 4]].concat());
    let [dim, bright] = results.failures() else { panic!("two reasons") };
    assert_eq!((dim.positions, &bright.first[..]), (8, &[8][..]));
    assert!(bright.reason.contains("harness.rs") && bright.reason.ends_with("too bright"));
}

#[test]
fn a_value_that_the_hooks_type_cannot_hold_is_an_error() {
    let error = |harness: Harness<_>| harness.run().unwrap_err().to_string();
    let harness = || Harness::new(double(|_| Ok(())));
    assert!(error(harness().input(array![[u64::MAX]])).contains(&u64::MAX.to_string()));
    assert!(error(harness().input(array![[0.5]])).contains("float64"));
    let too_much = Array2::from_elem((3, 1), i64::MAX / 2);
    assert!(error(harness().input(too_much)).contains("does not fit"));
}

#[derive(Clone, Copy, PartialEq, serde::Serialize)]
enum Mistake {
    OutputNotWritten,
    WrongShape,
    LentTwice,
    SummaryNotSet,
    NameUsedTwice,
    NoUnits,
}

impl Process for Mistake {
    const NAME: &'static str = "mistake";
    type State = Output<u8, Ix1>;

    fn setup(&self, plan: &mut Plan<'_>) -> Result<Self::State> {
        if *self != Self::NoUnits {
            plan.indices([4])?;
        }
        plan.summary::<u8, Ix0>(if *self == Self::NameUsedTwice { "out" } else { "last" }, [])?;
        plan.output("out", [])
    }

    fn unit_computation(&self, out: &mut Self::State, unit: &mut Unit<'_>) -> Result<()> {
        match self {
            Self::OutputNotWritten => Ok(()),
            Self::WrongShape => unit.put(out, array![1, 2]),
            Self::LentTwice => unit.output(out).and(unit.output(out)).map(drop),
            _ => unit.output(out).map(drop),
        }
    }
}

#[test]
fn a_mistake_in_a_process_is_named() {
    for (mistake, words) in [
        (Mistake::OutputNotWritten, "did not write the output 'out'"),
        (Mistake::WrongShape, "'out' takes an array of shape"),
        (Mistake::LentTwice, "'out' is already lent"),
        (Mistake::SummaryNotSet, "finish did not set 'last'"),
        (Mistake::NameUsedTwice, "two results are named 'out'"),
        (Mistake::NoUnits, "must first call one of"),
    ] {
        let message = Harness::new(mistake).run().unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
    }
}

/// Writes only the first row of each unit.
#[derive(serde::Serialize)]
struct SkipsRows;

impl Process for SkipsRows {
    const NAME: &'static str = "skips-rows";
    type State = (Output<f32, Ix1>, Output<Complex64, Ix1>, Output<f32, Ix1>);

    fn setup(&self, plan: &mut Plan<'_>) -> Result<Self::State> {
        plan.indices([4])?;
        Ok((plan.output("blank", [])?, plan.output("complex", [])?, plan.output("zeroed", [])?))
    }

    fn unit_computation(&self, state: &mut Self::State, unit: &mut Unit<'_>) -> Result<()> {
        unit.blank_output(&state.0)?[0] = 1.0;
        unit.blank_output_slice(&state.1)?[0] = Complex::ONE;
        unit.output(&state.2)?[0] += 1.0;
        Ok(())
    }
}

#[test]
fn a_skipped_row_is_nan_in_a_blank_output_and_zero_in_the_other() {
    let results = Harness::new(SkipsRows).unit_size(2).run().unwrap();
    let skipped = array![false, true, false, true];
    assert_eq!(results.get::<f32, Ix1>("blank").unwrap().is_nan(), skipped);
    let complex = results.get::<Complex64, Ix1>("complex").unwrap();
    assert_eq!(complex.mapv(|value| value.re.is_nan() && value.im.is_nan()), skipped);
    assert_eq!(results.get("zeroed"), Ok(array![1.0_f32, 0.0, 1.0, 0.0]));
}

#[derive(serde::Serialize)]
struct Greedy;

impl Process for Greedy {
    const NAME: &'static str = "greedy";
    type State = ();

    fn setup(&self, plan: &mut Plan<'_>) -> Result<()> {
        plan.reserve_memory(1 << 55);
        panic!("this is where it would allocate")
    }

    fn unit_computation(&self, (): &mut (), _: &mut Unit<'_>) -> Result<()> {
        Ok(())
    }
}

#[test]
fn a_reservation_that_can_never_fit_ends_setup() {
    let error = Harness::new(Greedy).run().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Memory, "{error}");
    assert!(error.to_string().contains("32.0 PiB"), "{error}");
}
