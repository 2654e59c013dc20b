//! Delayed messages, stops and lost ranks.

use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use super::Counting;
use crate::cluster::World;
use crate::cluster::transport::in_memory::{Fault, Network};
use crate::engine::verify_on;
use crate::{Cancel, Compression, ErrorKind, JobState, Merge, Merger, Report, Result};

const PATIENCE: Duration = Duration::from_secs(120);
pub(super) const DELAY: Duration = Duration::from_millis(2);

/// In memory where that can be had, since these tests are not about syncs.
pub(super) fn scratch() -> (tempfile::TempDir, PathBuf) {
    let folder = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
    let output = folder.path().join("out.h5");
    (folder, output)
}

/// What `work` returns on each rank. It fails if one of them hangs.
pub(super) fn on_ranks<T: Send + 'static>(
    network: &Arc<Network>,
    ranks: usize,
    work: impl Fn(World) -> T + Clone + Send + 'static,
) -> Vec<T> {
    let start = |rank| {
        let (endpoint, work, (sender, ended)) =
            (network.endpoint(rank), work.clone(), mpsc::channel());
        std::thread::spawn(move || sender.send(work(World::over(endpoint))));
        ended
    };
    let started: Vec<_> = (0..ranks).map(start).collect();
    started.iter().map(|ended| ended.recv_timeout(PATIENCE).expect("a rank hangs")).collect()
}

#[derive(Clone)]
struct Simulation {
    process: Counting,
    output: PathBuf,
    ranks: usize,
    ranks_per_node: usize,
    compression: Compression,
}

impl Simulation {
    fn new(process: Counting, output: &Path, ranks: usize, ranks_per_node: usize) -> Self {
        let compression = Compression::None;
        Self { process, output: output.to_owned(), ranks, ranks_per_node, compression }
    }

    fn network(&self, seed: u64, fault: Option<(usize, Fault)>) -> Arc<Network> {
        Network::new(seed, (self.ranks, self.ranks_per_node), DELAY, fault)
    }

    /// Only the rank `cancelled` holds the token.
    fn run(&self, network: &Arc<Network>, cancelled: (usize, Cancel)) -> Vec<Result<Report>> {
        let this = self.clone();
        on_ranks(network, self.ranks, move |world| {
            let token = if world.rank() == cancelled.0 { &cancelled.1 } else { &Cancel::new() };
            let job = this.process.job(world, &this.output).unit_size(1).cancel_with(token);
            job.compression(this.compression).run()
        })
    }

    /// Rank 0's report of a run with no fault, which must finish the job.
    fn finish(&self, seed: u64) -> Report {
        let network = self.network(seed, None);
        let mut reports = self.run(&network, Default::default()).into_iter().map(Result::unwrap);
        let own = reports.next().unwrap();
        assert!(reports.all(|other| other.status.state == JobState::Complete));
        assert_eq!(network.messages_unread(), 0);
        self.process.check(&own, &self.output);
        own
    }

    /// Runs with a fault before one message, and then to the end. `false` if there was no such
    /// message. The seed picks the rank that is stopped or lost.
    fn survives(&self, step: usize, is_lost: bool) -> bool {
        let seed = step as u64;
        let (rank, token) = (fastrand::Rng::with_seed(seed).usize(..self.ranks), Cancel::new());
        let held = token.clone();
        let fault = match is_lost {
            true => Fault::Cut(rank),
            false => Fault::Call(Box::new(move || held.cancel())),
        };
        let network = self.network(seed, Some((step, fault)));
        let reports = self.run(&network, (rank, token));
        for report in &reports {
            match (report, &reports[0]) {
                (Ok(report), Ok(own)) => assert_eq!(report.status.state, own.status.state),
                (Err(error), _) if is_lost => assert_eq!(error.kind(), ErrorKind::Cluster),
                other => panic!("with a fault of rank {rank} at step {step}: {other:?}"),
            }
        }
        assert!(is_lost || network.messages_unread() == 0);
        if self.output.exists() {
            self.process.check_file(&self.output);
        }
        Self { ranks: 1 + step % 3, ..self.clone() }.finish(seed);
        network.messages_sent() > step
    }
}

/// Its results are just large enough for three ranks to merge them in rounds.
fn at_every_step(is_lost: bool) {
    let steps = (0..).take_while(|&step| {
        let (_folder, output) = scratch();
        let mut simulation = Simulation::new(Counting::new(24, 5500), &output, 3, 1 + step % 3);
        if step % 4 == 3 {
            simulation.compression = Compression::Lzf;
        }
        simulation.survives(step, is_lost)
    });
    assert!(steps.count() > 60, "the merge was not shared");
}

#[test]
fn a_stop_at_any_step_loses_nothing() {
    at_every_step(false);
}

#[test]
fn a_rank_that_is_lost_at_any_step_loses_nothing() {
    at_every_step(true);
}

#[test]
fn hundreds_of_ranks_do_each_unit_once_through_a_stop_or_a_loss() {
    for (step, is_lost) in [(1500, false), (2500, true)] {
        let (_folder, output) = scratch();
        assert!(Simulation::new(Counting::new(400, 3), &output, 200, 8).survives(step, is_lost));
    }
}

#[test]
fn hundreds_of_ranks_fold_merge_and_verify_together() {
    let (_folder, output) = scratch();
    let simulation = Simulation::new(Counting::new(600, 3000), &output, 300, 8);
    assert_eq!(simulation.finish(1).ranks.len(), 300);
    let found = on_ranks(&simulation.network(2, None), 300, move |world| {
        verify_on(&world, &output).unwrap()
    });
    assert!(found.iter().all(|it| it.problems.is_empty() && it.files >= 303));
}

#[test]
fn units_change_hands_and_are_done_once_through_a_stop_or_a_loss() {
    let slow = || Counting { slow_below: 12, ..Counting::new(48, 3) };
    let (_folder, output) = scratch();
    let report = Simulation::new(slow(), &output, 4, 4).finish(0);
    assert!(report.ranks[0].computed < 12, "no rank has taken units over");
    for step in (20..60).step_by(5) {
        let (_folder, output) = scratch();
        assert!(Simulation::new(slow(), &output, 4, 4).survives(step, step % 2 == 0));
    }
}

#[test]
fn other_ranks_than_those_that_computed_can_merge() {
    for (ranks_per_node, compression) in [(1, "none"), (5, "none"), (2, "gzip")] {
        let (_folder, output) = scratch();
        let process = Counting::new(70, 5001);
        process.job(World::solo(), &output).unit_size(3).merge(Merge::None).run().unwrap();
        let (merger, path) =
            (Merger::new().compression(compression.parse().unwrap()), output.clone());
        let network = Network::new(0, (5, ranks_per_node), DELAY, None);
        let merged = on_ranks(&network, 5, move |world| merger.run_on(&world, &path).unwrap());
        assert!(merged.iter().all(|status| status.state == JobState::Complete));
        process.check_file(&output);
    }
}
