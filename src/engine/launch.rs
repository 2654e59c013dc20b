//! Starting a job or its plan on the ranks.

use super::compute::StuckThreads;
use super::controls::Controls;
use super::ranks::Ranks;
use super::session::{Conclusion, Session};
use super::{Report, RunPlan, following};
use crate::cluster::{Probe, World};
use crate::error::Result;
use crate::output::Status;
use crate::process::Step;
use crate::spec::JobOptions;

/// A rank's own copy of a job.
#[derive(Clone, Copy)]
pub(super) struct OwnJob<'a> {
    pub steps: &'a [Step<'a>],
    pub options: &'a JobOptions,
    pub controls: &'a Controls,
}

#[derive(Clone, Copy)]
pub(super) struct Launch<'a> {
    pub job: OwnJob<'a>,
    pub world: Option<&'a World>,
}

impl Launch<'_> {
    pub(super) fn run<T>(self, then: impl FnOnce(Result<Report>, StuckThreads) -> T) -> T {
        let options = self.job.options;
        self.session("run", true, |ranks, probes| following::run(ranks, options, probes), then)
    }

    /// `imagined` is a number of ranks and one of nodes, to plan for in place of the real ones.
    pub(super) fn plan(self, imagined: Option<(usize, usize)>) -> Result<RunPlan> {
        let options = self.job.options;
        let plan =
            |ranks: &mut Ranks<'_, '_>, probes| following::plan(ranks, options, probes, imagined);
        self.session("plan", false, plan, |plan, _| plan)
    }

    pub(super) fn session<C: Conclusion, T>(
        self,
        command: &str,
        is_run: bool,
        coordinate: impl FnOnce(&mut Ranks<'_, '_>, Vec<Probe>) -> Result<C>,
        then: impl FnOnce(Result<C>, StuckThreads) -> T,
    ) -> T {
        let stop = &self.job.controls.new_stop(self.job.options.time_limit, is_run);
        Session { world: self.world, stop, command, job: Some(self.job) }.run(coordinate, then)
    }
}

impl Conclusion for Report {
    fn abridged(self) -> Self {
        Self { ranks: Vec::new(), status: self.status.abridged(), ..self }
    }

    fn on_rank(self, rank: usize) -> Self {
        Self { rank, ..self }
    }
}

impl Conclusion for Status {
    fn abridged(self) -> Self {
        Self { shards: Vec::new(), ..self }
    }
}

impl Conclusion for RunPlan {
    fn abridged(self) -> Self {
        self.without_slices()
    }
}
