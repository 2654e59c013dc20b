//! The declarations that few processes need, and how each refuses a mistake.

use shardwise::prelude::*;
use shardwise::testing::{Harness, Results};

/// Declares whatever a closure does, and computes nothing.
#[derive(serde::Serialize)]
struct Declares<F> {
    #[serde(skip)]
    setup: F,
}

impl<F: Fn(&mut Plan<'_>) -> Result<()> + Sync> Process for Declares<F> {
    const NAME: &'static str = "declares";
    type State = ();

    fn setup(&self, plan: &mut Plan<'_>) -> Result<()> {
        (self.setup)(plan)
    }

    fn unit_computation(&self, (): &mut (), _: &mut Unit<'_>) -> Result<()> {
        Ok(())
    }
}

/// Runs on 5 spectra of 4 channels, which count up from `2^20`.
fn run(select: &str, setup: impl Fn(&mut Plan<'_>) -> Result<()> + Sync) -> Result<Results> {
    let values = Array::from_shape_fn((5, 4), |(row, at)| (1 << 20) + (4 * row + at) as u32);
    let harness = Harness::new(Declares { setup }).input(values).select(select);
    harness.array("darks.h5::/darks", array![[1, 2, 3, 4], [3, 4, 5, 8]]).run()
}

fn spectra(plan: &mut Plan<'_>) -> Result<Input<u32, Ix2>> {
    plan.positions()
}

#[track_caller]
fn assert_refused(words: &str, setup: impl Fn(&mut Plan<'_>) -> Result<()> + Sync) {
    let error = run(":", setup).expect_err("a refusal").to_string();
    assert!(error.contains(words), "{error}");
}

#[test]
fn stored_axes_follow_the_selection_and_a_trim() {
    let trimmed = |plan: &mut Plan<'_>| {
        plan.trim_first_axis(|index| index == 1 || index == 3)?;
        let axes = plan.stored_axes()?;
        let seen = axes.iter().map(|it| (it.stored_len(), it.is_signal(), it.selected().collect()));
        assert_eq!(Vec::from_iter(seen), [(5, false, vec![3, 2, 1]), (4, true, vec![1, 3])]);
        assert_eq!(spectra(plan)?.shape(), [3, 2]);
        plan.sum::<u64, Ix0>("none", []).map(drop)
    };
    assert_eq!(run("::-1, 1::2", trimmed).unwrap().status().len(), 3);
    assert_refused("must trim the input before", |plan| {
        spectra(plan)?;
        plan.trim_first_axis(|_| true)
    });
}

#[test]
fn means_of_frames_are_cut_like_the_signal() {
    let means = |plan: &mut Plan<'_>| {
        spectra(plan)?;
        assert_eq!(plan.side_mean(&"darks.h5::/darks".into()), Ok(array![6.0, 3.0]));
        let own = plan.input_mean::<Ix1>(&[true, false, false, false, true])?;
        assert_eq!(own - f64::from(1 << 20), array![11.0, 9.0]);
        plan.sum::<u64, Ix0>("none", []).map(drop)
    };
    run("1:3, ::-2", means).unwrap();
    assert_refused("5 frames, and there are flags for 1", |plan| {
        plan.input_mean::<Ix1>(&[true]).map(drop)
    });
}

#[test]
fn shared_values_are_told_apart_by_name() {
    let shares = |plan: &mut Plan<'_>| {
        spectra(plan)?;
        let mut share = |name, value: u8| plan.shared(name, |_| Ok(value)).map(|it| *it);
        assert_eq!([share("a", 1)?, share("b", 2)?, share("a", 3)?], [1, 2, 1]);
        plan.sum::<u64, Ix0>("none", []).map(drop)
    };
    run(":", shares).unwrap();
}

#[test]
fn squares_are_exact_in_two_sums() {
    let squares = |has_high: bool| {
        move |plan: &mut Plan<'_>| {
            let input = spectra(plan)?;
            let (low, high) = (plan.sum::<_, Ix1>("low", [4])?, plan.sum("high", [4])?);
            plan.add_squared_rows(&low, has_high.then_some(&high), &input)
        }
    };
    let results = run(":", squares(true)).unwrap();
    let [low, high] = ["low", "high"].map(|name| results.get::<u64, Ix1>(name).unwrap());
    let column =
        |at: usize| (0..5).map(|row| ((1 << 20) + 4 * row + at as u64).pow(2)).sum::<u64>();
    assert_eq!(low + high * (1 << 32), Array::from_shape_fn(4, column));
    assert_refused("need a sum for their high bits", squares(false));
}

#[test]
fn a_copy_and_a_binned_axis_must_fit_the_input() {
    assert_refused("is of float32, and the input of uint32", |plan| {
        spectra(plan)?;
        plan.output_copy::<f32, Ix2>("data").map(drop)
    });
    assert_refused("4 elements do not make 2 bins of 0", |plan| {
        spectra(plan)?;
        let binned = plan.output::<u32, Ix2>("data", [2])?;
        plan.describe(&binned).axis_like_binned_signal(0, 0, 0).map(drop)
    });
}

#[test]
fn a_process_takes_among_the_users_positions() {
    let wanted = [true, true, false, true, true];
    let setup = |plan: &mut Plan<'_>| {
        plan.take(&wanted)?;
        let input = spectra(plan)?;
        assert!(input.stored_indices(0).eq([4, 1, 0]));
        assert_eq!([0, 1, 2].map(|at| input.stored_position(&[at])), [4, 1, 0]);
        assert_eq!(plan.first_measurement::<u32, Ix1>()?, Some(array![4, 4]));
        let gains: ArcArray<i32, Ix1> = plan.side_along(&"gains.npy".into(), [Some(0)])?;
        assert_eq!(gains, array![14, 11, 10]);
        plan.sum::<u64, Ix0>("none", []).map(drop)
    };
    let values = Array::from_shape_fn((5, 2), |(row, _)| row as u32);
    let harness = Harness::new(Declares { setup }).chunked_input(values, [2, 1]).select("::-1");
    let harness =
        harness.take(array![1, 1, 1, 0, 1]).array("gains.npy", array![10, 11, 12, 13, 14]);
    assert_eq!(harness.run().unwrap().status().len(), 3);
    assert_refused("there are flags for 1", |plan| plan.take(&[true]));
    assert_refused("leave none of the positions", |plan| {
        plan.take(&[false; 5])?;
        spectra(plan).map(drop)
    });
    assert_refused("must take positions once, before", |plan| {
        spectra(plan)?;
        plan.take(&wanted)
    });
}
