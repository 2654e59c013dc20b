//! What rank 0 spends on a job of very many ranks. `scripts/bench` runs this.

use std::path::PathBuf;

use super::Counting;
use crate::cluster::World;
use crate::cluster::transport::in_turns::Turns;

/// Each rank takes this whole process for its own size, which leaves room for few on a node.
const RANKS_PER_NODE: usize = 8;
const UNITS_PER_RANK: usize = 100;
const UNIT_SIZE: usize = 16;

#[test]
#[ignore = "a benchmark, which takes SIMULATED_RANKS and SIMULATED_OUTPUT"]
fn a_default_run() {
    let ranks: usize = std::env::var("SIMULATED_RANKS").unwrap().parse().unwrap();
    let output = PathBuf::from(std::env::var_os("SIMULATED_OUTPUT").unwrap());
    let process = Counting::new(ranks * UNITS_PER_RANK * UNIT_SIZE, 1);
    let turns = Turns::new(ranks, RANKS_PER_NODE);
    let run = |rank| {
        let world = World::over(turns.endpoint(rank));
        process.job(world, &output).unit_size(UNIT_SIZE).run().unwrap()
    };
    let report = std::thread::scope(|scope| {
        (1..ranks).for_each(|rank| _ = scope.spawn(move || run(rank)));
        run(0)
    });
    process.check(&report, &output);
    let busy: Vec<_> = turns.busy().iter().map(|time| time.as_secs_f64()).collect();
    let others = busy[1..].iter().copied().fold(0.0, f64::max);
    println!("{}", serde_json::json!({ "rank_0": busy[0], "busiest_other": others }));
}
