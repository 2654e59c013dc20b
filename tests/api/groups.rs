//! Groups whose passes part ways.

use shardwise::Blocks;
use shardwise::prelude::*;
use shardwise::testing::Harness;

/// Takes as many passes as its first total says, and then one with other results.
#[derive(serde::Serialize)]
struct Countdown {
    /// The last pass declares a shape that depends on the data.
    is_uneven: bool,
}

enum Results {
    Counting(Reduction<i64, Ix0>),
    Last(i64, Output<i64, Ix1>, Summary<u64, Ix1>),
}

impl Process for Countdown {
    const NAME: &'static str = "countdown";
    type State = (Input<i64, Ix1>, usize, Results);

    fn setup(&self, plan: &mut Plan<'_>) -> Result<Self::State> {
        let (input, pass) = (plan.positions()?, plan.pass_number());
        let results = match plan.handed_on::<i64, Ix0>("total")?.map(|it| it[()]) {
            Some(total) if pass as i64 > total => {
                let len = if self.is_uneven { total as usize } else { 1 };
                Results::Last(total, plan.output("shifted", [])?, plan.summary("passes", [len])?)
            }
            _ => Results::Counting(plan.sum("total", [])?),
        };
        Ok((input, pass, results))
    }

    fn unit_computation(&self, state: &mut Self::State, unit: &mut Unit<'_>) -> Result<()> {
        let values = unit.get(&state.0);
        match &state.2 {
            Results::Counting(total) => unit.add(total, arr0(values.sum())),
            Results::Last(total, shifted, _) => unit.put(shifted, &values + 10 * total),
        }
    }

    fn finish(&self, (_, pass, results): &mut Self::State, totals: &mut Totals<'_>) -> Result<()> {
        match results {
            Results::Counting(total) if *pass == 1 => {
                let total = totals.get(total);
                totals.another_pass()?.hand_on("total", total);
            }
            Results::Counting(_) => _ = totals.another_pass()?,
            Results::Last(.., passes) => totals.summary(passes)?.fill(*pass as u64),
        }
        Ok(())
    }
}

fn countdown(is_uneven: bool) -> Harness<Countdown> {
    let values = array![[1], [3], [0], [1], [2]];
    Harness::new(Countdown { is_uneven }).input(values).by(array![5, 6, 5, 6, 7]).unit_size(4)
}

#[test]
fn groups_that_end_in_different_passes_are_stacked() {
    let results = countdown(false).run().unwrap();
    assert_eq!(results.get("passes"), Ok(array![[2_u64], [5], [3]]));
    assert_eq!(results.get("shifted"), Ok(array![11_i64, 43, 10, 41, 22]));
}

#[test]
fn groups_that_end_with_other_shapes_are_refused() {
    let error = countdown(true).run().unwrap_err().to_string();
    assert!(error.contains("group 5 declares other results than that of group 6"), "{error}");
}

/// Subtracts the sum that its first pass finds.
#[derive(serde::Serialize)]
struct LessSum;

impl Process for LessSum {
    const NAME: &'static str = "less-sum";
    const SIGNAL_AXES: &'static [isize] = &[];
    type State = (Input<i64, Ix1>, Output<i64, Ix1>, Reduction<i64, Ix0>, Option<i64>);

    fn setup(&self, plan: &mut Plan<'_>) -> Result<Self::State> {
        let input = plan.blocks(Blocks::of_shape([3]))?;
        let earlier = plan.handed_on::<i64, Ix0>("sum")?.map(|it| it[()]);
        let earlier = *plan.shared("earlier", |_| Ok(earlier))?;
        Ok((input, plan.output_like_input("less")?, plan.sum("sum", [])?, earlier))
    }

    fn unit_computation(&self, state: &mut Self::State, unit: &mut Unit<'_>) -> Result<()> {
        let (input, less, sum, earlier) = state;
        let values = unit.get(input);
        let wanted = |at: usize| unit.mask().is_none_or(|mask| mask[at]);
        let own = (0..values.len()).filter(|&at| wanted(at)).map(|at| values[at]).sum();
        unit.add(sum, arr0(own))?;
        unit.put(less, &values - earlier.unwrap_or(0))
    }

    fn finish(&self, state: &mut Self::State, totals: &mut Totals<'_>) -> Result<()> {
        if state.3.is_none() {
            let sum = totals.get(&state.2);
            totals.another_pass()?.hand_on("sum", sum);
        }
        Ok(())
    }
}

#[test]
fn each_element_of_a_block_comes_from_the_state_of_its_group() {
    let job = Harness::new(LessSum).input(array![1, 10, 2, 20, 30]).by(array![0, 1, 0, 1, 1]);
    let results = job.run().unwrap();
    assert_eq!(results.get("sum"), Ok(array![3_i64, 60]));
    assert_eq!(results.get("less"), Ok(array![-2_i64, -50, -1, -40, -30]));
}
