//! Missing values, as a hook sees them.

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
