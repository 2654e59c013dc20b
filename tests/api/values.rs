//! Missing values, as a hook sees them.

use shardwise::Location;
use shardwise::prelude::*;
use shardwise::testing::Harness;

/// Copies its input as integers, and says which are missing.
#[derive(serde::Serialize)]
struct Gaps {
    asks_late: bool,
}

impl Process for Gaps {
    const NAME: &'static str = "gaps";
    type State = (Input<i32, Ix2>, Output<i32, Ix2>, Option<(Input<bool, Ix2>, Output<bool, Ix2>)>);

    fn setup(&self, plan: &mut Plan<'_>) -> Result<Self::State> {
        if self.asks_late {
            plan.stored_type()?;
        }
        plan.physical_values()?;
        let input = plan.positions()?;
        let missing =
            plan.missing(&input).map(|it| plan.output_like_input("gaps").map(|to| (it, to)));
        Ok((input, plan.output_like_input("values")?, missing.transpose()?))
    }

    fn unit_computation(
        &self,
        (input, values, missing): &mut Self::State,
        unit: &mut Unit<'_>,
    ) -> Result<()> {
        unit.put(values, unit.get(input))?;
        missing.iter().try_for_each(|(missing, gaps)| unit.put(gaps, unit.get(missing)))
    }
}

#[test]
fn a_hook_can_ask_which_values_are_missing() {
    let harness =
        |asks_late| Harness::new(Gaps { asks_late }).input(array![[1, u32::MAX, 0], [4, 5, 6]]);
    for axis in [0, 1] {
        let results = harness(false).invalid("max").invalid(5).signal_axes([axis]).run().unwrap();
        assert_eq!(results.get("values"), Ok(array![[1, 0, 0], [4, 0, 6]]));
        assert_eq!(results.get("gaps"), Ok(array![[false, true, false], [false, true, false]]));
    }
    assert!(harness(false).select("1:").run().unwrap().get::<bool, Ix2>("gaps").is_err());
    assert!(harness(true).run().unwrap_err().to_string().contains("before it asks for any array"));
}

/// Says nothing of its values. It finds extremes in each of the ways that there are.
#[derive(serde::Serialize)]
struct Extremes;

impl Process for Extremes {
    const NAME: &'static str = "extremes";
    type State = (Input<f64, Ix2>, Reduction<f64, Ix1>, Location<f64, Ix1>);

    fn setup(&self, plan: &mut Plan<'_>) -> Result<Self::State> {
        let input: Input<f64, Ix2> = plan.positions()?;
        let shape = input.signal_shape().to_vec();
        let of_rows = plan.min::<f64, Ix1>("least", &shape)?;
        plan.add_rows(&of_rows, &input)?;
        Ok((input, plan.max("most", &shape)?, plan.argmin("least_at", &shape)?))
    }

    fn unit_computation(
        &self,
        (input, most, at): &mut Self::State,
        unit: &mut Unit<'_>,
    ) -> Result<()> {
        for (row, values) in unit.get(input).outer_iter().enumerate() {
            unit.add(most, values)?;
            unit.offer(at, row, values)?;
        }
        Ok(())
    }
}

#[test]
fn a_missing_value_wins_no_extreme() {
    for unit_size in [1, 3] {
        let values = array![[9, 9, 4], [3, 9, 9], [5, 9, 7]];
        let results =
            Harness::new(Extremes).input(values).invalid(9).unit_size(unit_size).run().unwrap();
        let text = |name| results.get::<f64, Ix1>(name).unwrap().to_string();
        assert_eq!([text("least"), text("most")], ["[3, NaN, 4]", "[5, NaN, 7]"]);
        assert_eq!(results.get("least_at"), Ok(array![[1_i64], [-1], [0]]));
    }
    let plain = Harness::new(Extremes).input(array![[1.0], [f64::NAN]]).run().unwrap();
    assert!(plain.get::<f64, Ix1>("most").unwrap()[0].is_nan());
    assert_eq!(plain.get("least_at"), Ok(array![[1_i64]]));
}

/// The least of its rows, as integers.
#[derive(serde::Serialize)]
struct Least;

impl Process for Least {
    const NAME: &'static str = "least";
    type State = ();

    fn setup(&self, plan: &mut Plan<'_>) -> Result<()> {
        plan.physical_values()?;
        let input: Input<u8, Ix2> = plan.positions()?;
        let least = plan.min::<u8, Ix1>("least", input.signal_shape())?;
        plan.add_rows(&least, &input)
    }

    fn unit_computation(&self, (): &mut (), _: &mut Unit<'_>) -> Result<()> {
        Ok(())
    }
}

#[test]
fn a_missing_integer_is_not_the_least() {
    let values = array![[9_u8, 9, 255], [3, 9, 9]];
    let results = Harness::new(Least).input(values).invalid(9).run().unwrap();
    // 255 is valid here, so the mark is the next value that is free.
    assert_eq!(results.get("least"), Ok(array![3_u8, 254, 255]));
}

#[test]
fn integers_that_can_be_missing_need_a_choice() {
    let harness = || Harness::new(crate::double(|_| Ok(()))).input(array![[1, 9], [3, 4]]);
    let refusal = harness().invalid(9).run().unwrap_err().to_string();
    assert!(refusal.contains("reads it as int64") && refusal.contains("`values"), "{refusal}");
    assert_eq!(harness().run().unwrap().get("total"), Ok(array![4_i64, 13]));
}

#[test]
fn a_row_that_fails_after_it_was_added_counts_in_no_sum() {
    let fail_odd = |unit: &mut Unit<'_>| {
        let odd = Vec::from_iter((0..unit.len()).filter(|&row| unit.flat_index(row) % 2 == 1));
        odd.into_iter().for_each(|row| unit.fail(row, "odd"));
        Ok(())
    };
    let values = array![[1], [10], [100], [1000], [10_000]];
    let results = Harness::new(crate::double(fail_odd)).input(values).unit_size(4).run().unwrap();
    assert_eq!(results.get("total"), Ok(array![10_101_i64]));
    assert_eq!(
        results.get("doubled"),
        Ok(array![[2], [i64::MAX - 1], [200], [i64::MAX - 1], [20_000]])
    );
}

#[derive(serde::Serialize)]
struct NeverAdds;

impl Process for NeverAdds {
    const NAME: &'static str = "never-adds";
    type State = ();

    fn setup(&self, plan: &mut Plan<'_>) -> Result<()> {
        plan.indices([3])?;
        plan.min::<i32, Ix0>("least", [])?;
        plan.sum::<i64, Ix0>("total", [])?;
        let hidden = plan.max::<i32, Ix0>("hidden", [])?;
        plan.hide(&hidden);
        Ok(())
    }

    fn unit_computation(&self, (): &mut (), _: &mut Unit<'_>) -> Result<()> {
        Ok(())
    }
}

#[test]
fn an_extreme_to_which_nothing_was_added_is_missing() {
    let folder = tempfile::tempdir().unwrap();
    let output = folder.path().join("out.h5");
    shardwise::Job::new(NeverAdds).output(&output).run().unwrap();
    let read = |name| shardwise::read_array::<f64, Ix0>(ArrayPath::new(&output, name)).unwrap()[()];
    assert!(read("results/least").is_nan());
    assert_eq!(read("results/total"), 0.0);
}
