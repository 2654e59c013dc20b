//! Stops and lost ranks in launches of several passes, stages and jobs.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::faults::{DELAY, on_ranks, scratch};
use crate::builtin::Sum;
use crate::cluster::World;
use crate::cluster::transport::in_memory::{Fault, Network};
use crate::prelude::*;
use crate::{Cancel, ErrorKind, Job, read_array};

const RANKS: usize = 3;
const PASSES: usize = 3;
const POSITIONS: usize = 4;

/// In each pass, adds the total of the pass before to every value. An input of zeros fails.
#[derive(Clone, Default, serde::Serialize)]
struct Growing {
    /// The positions that the hook has computed.
    #[serde(skip)]
    calls: Arc<AtomicU32>,
}

impl Process for Growing {
    const NAME: &'static str = "growing";
    type State = (usize, u64, Input<u64, Ix2>, Output<u64, Ix2>, Reduction<u64, Ix0>);

    fn setup(&self, plan: &mut Plan<'_>) -> Result<Self::State> {
        let input = plan.positions()?;
        let before = plan.handed_on::<u64, Ix0>("total")?.map_or(0, |it| it[()]);
        Ok((plan.pass_number(), before, input, plan.output("grown", [2])?, plan.sum("total", [])?))
    }

    fn unit_computation(&self, state: &mut Self::State, unit: &mut Unit<'_>) -> Result<()> {
        let (_, before, input, grown, total) = state;
        let values = &unit.get(input) + *before;
        if values.sum() == 0 {
            return Err(Error::new("there is nothing to grow"));
        }
        if !unit.is_repeat() {
            self.calls.fetch_add(unit.len() as u32, Relaxed);
        }
        unit.add(total, values.sum())?;
        unit.put(grown, values)
    }

    fn finish(&self, state: &mut Self::State, totals: &mut Totals<'_>) -> Result<()> {
        if state.0 < PASSES {
            let total = totals.get(&state.4);
            totals.another_pass()?.hand_on("total", total);
        }
        Ok(())
    }
}

fn save(path: &Path, value: u64) {
    let file = hdf5::File::create(path).unwrap();
    let values = Array::from_elem((POSITIONS, 2), value);
    file.new_dataset_builder().with_data(&values).create("data").unwrap();
}

/// What the last pass makes of this value.
fn grown(value: u64) -> u64 {
    (1..PASSES).fold(value, |grown, _| value + grown * 2 * POSITIONS as u64)
}

fn result(output: &Path, name: &str) -> Vec<u64> {
    let path = ArrayPath::new(output, &format!("results/{name}"));
    read_array::<u64, IxDyn>(path).unwrap().into_iter().collect()
}

/// Launches with a fault before the message `step`, and then again on other ranks. `launch` returns
/// the exit status. The result is `false` if there was no such message.
fn survives(
    step: usize,
    is_lost: bool,
    final_status: u8,
    launch: impl Fn(World, &Cancel) -> Result<u8> + Clone + Send + 'static,
) -> bool {
    let (seed, token) = (step as u64, Cancel::new());
    let (rank, held) = (fastrand::Rng::with_seed(seed).usize(..RANKS), token.clone());
    let fault = match is_lost {
        true => Fault::Cut(rank),
        false => Fault::Call(Box::new(move || held.cancel())),
    };
    let (network, first) =
        (Network::new(seed, (RANKS, 2), DELAY, Some((step, fault))), launch.clone());
    let statuses = on_ranks(&network, RANKS, move |world| {
        let token = if world.rank() == rank { &token } else { &Cancel::new() };
        first(world, token)
    });
    for status in &statuses {
        match (status, &statuses[0]) {
            (Ok(status), Ok(own)) => assert_eq!(status, own),
            (Err(error), _) if is_lost => assert_eq!(error.kind(), ErrorKind::Cluster),
            other => panic!("with a fault of rank {rank} at step {step}: {other:?}"),
        }
    }
    assert!(is_lost || network.messages_unread() == 0);
    let ranks = 1 + step % 2;
    let again = Network::new(seed, (ranks, 2), DELAY, None);
    let statuses = on_ranks(&again, ranks, move |world| launch(world, &Cancel::new()));
    assert_eq!(statuses, vec![Ok(final_status); ranks], "after step {step}");
    assert_eq!(again.messages_unread(), 0);
    network.messages_sent() > step
}

/// Takes turns at stopping a rank and losing one. The stride is odd, so that both meet every order.
fn at_steps(stride: usize, least: usize, survives: impl Fn(usize, bool) -> bool) {
    let steps = (0..).step_by(stride).take_while(|&step| survives(step, step % 2 == 0));
    assert!(steps.count() * stride > least, "the launch had few messages");
}

#[test]
fn passes_and_stages_compute_each_position_once_through_a_stop_or_a_loss() {
    at_steps(3, 120, |step, is_lost| {
        let (folder, output) = scratch();
        let (input, process) = (folder.path().join("in.h5"), Growing::default());
        save(&input, 5);
        let (own, path) = (process.clone(), output.clone());
        let went_on = survives(step, is_lost, 0, move |world, token| {
            let chain = Job::new(own.clone()).then_along(Sum::default(), [0]);
            let job = chain.input(&input).output(&path).on(world).threads(1).cancel_with(token);
            job.run().map(|report| report.status.state.exit_status())
        });
        assert_eq!(process.calls.load(Relaxed) as usize, PASSES * POSITIONS);
        assert_eq!(result(&output, "total"), [2 * grown(5); POSITIONS]);
        assert_eq!(result(&output, "growing_total"), [2 * POSITIONS as u64 * grown(5)]);
        went_on
    });
}

/// The first job fails, which must stop no other.
fn many_jobs(count: u64, stride: usize, least: usize) {
    at_steps(stride, least, |step, is_lost| {
        let (folder, _) = scratch();
        let (inside, process) = (|name: &str| folder.path().join(name), Growing::default());
        (0..count).for_each(|value| save(&inside(&format!("in{value}.h5")), value));
        let (own, input, output) = (process.clone(), inside("in*.h5"), inside("out/{}.h5"));
        let went_on = survives(step, is_lost, 1, move |world, token| {
            let job = Job::new(own.clone()).input(&input).output(&output).on(world);
            job.threads(1).cancel_with(token).run_each().map(|each| each.exit_status())
        });
        assert_eq!(process.calls.load(Relaxed) as usize, (count as usize - 1) * PASSES * POSITIONS);
        for value in 1..count {
            let output = inside(&format!("out/in{value}.h5"));
            assert_eq!(result(&output, "grown"), [grown(value); 2 * POSITIONS]);
        }
        went_on
    });
}

#[test]
fn jobs_on_all_ranks_survive_a_stop_or_a_loss() {
    many_jobs(2, 3, 120);
}

#[test]
fn jobs_that_ranks_run_alone_survive_a_stop_or_a_loss() {
    many_jobs(6, 1, 16);
}
