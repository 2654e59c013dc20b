//! What the framework warns of, seen through the in-memory harness.

use std::cell::RefCell;

use shardwise::builtin::Stats;
use shardwise::prelude::*;
use shardwise::testing::Harness;

thread_local! {
    static WARNINGS: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

struct Collector;

impl log::Log for Collector {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        WARNINGS.with_borrow_mut(|warnings| warnings.push(record.args().to_string()));
    }

    fn flush(&self) {}
}

fn warnings_of(harness: Harness<impl Process>) -> Vec<String> {
    _ = log::set_logger(&Collector);
    log::set_max_level(log::LevelFilter::Warn);
    harness.run().unwrap();
    WARNINGS.take()
}

#[derive(serde::Serialize)]
struct PlainSide;

impl Process for PlainSide {
    const NAME: &'static str = "plain-side";
    type State = ();

    fn setup(&self, plan: &mut Plan<'_>) -> Result<()> {
        plan.side::<u8, Ix2>(&"uvw".into())?;
        plan.blocks::<u8, Ix2>(Blocks::stored()).map(drop)
    }

    fn unit_computation(&self, (): &mut (), _: &mut Unit<'_>) -> Result<()> {
        Ok(())
    }
}

#[test]
fn a_whole_side_input_beside_moved_blocks() {
    let warnings = |select| {
        let harness = Harness::new(PlainSide).input(Array2::<u8>::zeros((10, 4)));
        warnings_of(harness.array("uvw", Array2::<u8>::zeros((10, 3))).select(select))
    };
    for moved in ["2:", "::2", "::-1"] {
        let [warning] = &warnings(moved)[..] else { panic!("one warning for {moved}") };
        assert!(warning.contains("axis 0") && warning.contains("Plan::side_along"), "{warning}");
    }
    for harmless in [":", ":7", ":,1:"] {
        assert_eq!(warnings(harmless), [""; 0]);
    }
}

#[test]
fn integer_extremes_of_no_position() {
    let stats = || Harness::new(Stats::default());
    let [min, max] = &warnings_of(stats().input(array![[1_u8]]).mask(array![false]))[..] else {
        panic!("two warnings")
    };
    assert!(min.contains("'min'") && max.contains("'max'"));
    assert_eq!(warnings_of(stats().input(array![[true]]).mask(array![false])).len(), 2);
    assert_eq!(warnings_of(stats().input(array![[1.0]]).mask(array![false])), [""; 0]);
    assert_eq!(warnings_of(stats().input(array![[0_u8]])), [""; 0]);
    assert_eq!(warnings_of(stats().input(array![[i64::MIN]])), [""; 0]);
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
fn a_published_extreme_that_every_unit_passed_over() {
    let [warning] = &warnings_of(Harness::new(NeverAdds))[..] else { panic!("one warning") };
    assert!(warning.contains("'least'"));
}
