//! Following a scan while it is written.
//!
//! Rank 0 looks at the scan, and now and then updates the output to the part that is whole. Each
//! such round is a complete job on a shorter array, so nothing else in the engine needs to wait.

mod notes;
mod pace;
mod round;
mod too_short;

use std::time::{Duration, Instant};

pub(super) use self::notes::GivenWarnings;
use self::pace::{Pace, RoundCost};
pub(super) use self::round::Round;
use self::too_short::Refusal;
pub(super) use self::too_short::with_doubt;
use super::passes::PassRunner;
use super::ranks::Ranks;
use super::{Report, RunPlan, Stage};
use crate::cluster::Probe;
use crate::error::{Error, Result};
use crate::option::names::IDLE;
use crate::output::claim::KeptClaim;
use crate::output::tasks::Workers;
use crate::output::{OutputPaths, Status, resume};
use crate::source::live::{self, Look, SoFar};
use crate::spec::JobOptions;

/// Longer than a refill of the storage ring or a realignment holds a scan up.
pub(super) const USUAL_IDLE: Duration = Duration::from_secs(600);
pub(super) const BETWEEN_LOOKS: Duration = Duration::from_millis(100);
/// An array that is tied to the input may catch up while the input rests.
const BETWEEN_TRIES: Duration = Duration::from_secs(1);
/// A file that has just been mended hides those after it. A round then would drop their results.
const SETTLING: Duration = Duration::from_millis(800);

/// Runs the job, in rounds if it follows a scan.
pub(super) fn run(
    ranks: &mut Ranks<'_, '_>,
    options: &JobOptions,
    probes: Vec<Probe>,
) -> Result<Report> {
    if !options.follow {
        return PassRunner::new(ranks, options, probes).run();
    }
    let mut follower = Follower::new(options.clone(), Look::default())?;
    ranks.heed_slurm();
    let outcome = follower.follow(ranks, &probes);
    ranks.own.mailbox.meter = None;
    outcome.map(|()| follower.report(ranks))
}

/// A follower's plan is that of its first round, were that to begin now.
pub(super) fn plan(
    ranks: &mut Ranks<'_, '_>,
    options: &JobOptions,
    probes: Vec<Probe>,
    imagined: Option<(usize, usize)>,
) -> Result<RunPlan> {
    if !options.follow {
        return PassRunner::new(ranks, options, probes).plan(imagined);
    }
    options.check()?;
    let mut so_far = match live::look(&options.input, &Look::default())? {
        Look { whole: 0, obstacle: Some(obstacle), .. } => return Err(obstacle),
        Look { whole: 0, .. } | Look { has_ended: true, .. } => SoFar::LAST,
        Look { whole, .. } => SoFar::up_to(whole),
    };
    loop {
        let round = *ranks.round.insert(Round { so_far, is_first: true });
        let plan = PassRunner::new(ranks, &round.options(options), probes.clone()).plan(imagined);
        ranks.round = None;
        match plan.as_ref().err().and_then(live::whole_in) {
            Some(whole @ 1..) => so_far = so_far.cut_to(whole),
            _ => return plan,
        }
    }
}

/// Refuses all that it can before a wait that may be long.
fn claim(options: &JobOptions) -> Result<KeptClaim> {
    options.check()?;
    let paths = &OutputPaths::new(options.output_of_run()?)?;
    if options.input.stem.is_none() {
        paths.check_has_no_placeholder()?;
    }
    paths.check_usable()?;
    if !options.overwrite {
        resume::check_monolithic_is_ours(paths)?;
    }
    KeptClaim::take(paths)
}

/// It needs the ranks only during a round, so several can take turns on them.
pub(super) struct Follower {
    options: JobOptions,
    _claim: KeptClaim,
    started: Instant,
    has_repeated_the_last: bool,
    scan: Scan,
    /// How many indices of the growing axis the last round has covered.
    done: usize,
    /// No round but the last begins sooner. `None` if only the last is to come.
    next_try: Option<Instant>,
    /// How many tries in a row could compute nothing.
    setbacks: usize,
    refusal: Refusal,
    pace: Pace,
    said: GivenWarnings,
    /// Of all the rounds so far.
    rounds: Option<Report>,
}

struct Scan {
    look: Look,
    moved: Instant,
    /// The last obstacle that the user has been told of.
    told: Option<Error>,
    /// Whether all that the stored results came from is known to be as it was.
    is_trusted: bool,
}

impl Follower {
    /// Takes the output's lock. It goes on from `look`.
    pub(super) fn new(options: JobOptions, look: Look) -> Result<Self> {
        let started = Instant::now();
        let has_results = Status::without_input(options.output_of_run()?).is_ok();
        Ok(Self {
            _claim: claim(&options)?,
            options,
            started,
            has_repeated_the_last: false,
            scan: Scan { moved: look.changed_at(), look, told: None, is_trusted: false },
            done: 0,
            next_try: Some(if has_results { started + SETTLING } else { started }),
            setbacks: 0,
            refusal: Refusal::default(),
            pace: Pace::default(),
            said: GivenWarnings::default(),
            rounds: None,
        })
    }

    fn follow(&mut self, ranks: &mut Ranks<'_, '_>, probes: &[Probe]) -> Result<()> {
        let idle = self.options.idle.unwrap_or(USUAL_IDLE);
        while !ranks.is_stopped() {
            self.look()?;
            let looked = Instant::now();
            match self.due(ranks, idle)? {
                Some(so_far) if self.run(ranks, probes, so_far)? => break,
                Some(_) => continue,
                None => {}
            }
            while looked.elapsed() < BETWEEN_LOOKS && !ranks.own.mailbox.stop.is_set() {
                ranks.own.mailbox.rest();
            }
        }
        Ok(())
    }

    /// Runs a round that is due, and says whether the job is over.
    pub(super) fn run(
        &mut self,
        ranks: &mut Ranks<'_, '_>,
        probes: &[Probe],
        so_far: SoFar,
    ) -> Result<bool> {
        let outcome = self.run_round(ranks, probes, so_far);
        ranks.round = None;
        outcome?;
        if !so_far.is_last || ranks.is_stopped() {
            return Ok(false);
        }
        let had_ended = self.scan.look.has_ended;
        self.look()?;
        // A writer may close its file after the end, which the job should know that file by.
        let is_final = self.has_repeated_the_last || self.options.delete_shards;
        self.has_repeated_the_last = had_ended;
        // A writer that was given up has gone on, perhaps within what this round has read.
        self.scan.is_trusted &= had_ended;
        Ok(!self.scan.look.has_moved || had_ended && is_final)
    }

    pub(super) fn look(&mut self) -> Result<&Look> {
        let scan = &mut self.scan;
        scan.look = live::look(&self.options.input, &scan.look)?;
        if scan.look.has_moved {
            scan.moved = Instant::now();
        }
        if scan.look.is_rewritten {
            (scan.is_trusted, self.done, self.refusal) = (false, 0, Refusal::default());
            self.next_try = self.next_try.map(|_| Instant::now() + SETTLING);
        }
        // A file that is being made has many faults in turn, and only one that lasts is news.
        if let (Some(obstacle), None) = (&scan.look.obstacle, &self.rounds)
            && scan
                .told
                .as_ref()
                .is_none_or(|it| it != obstacle && scan.moved.elapsed() > BETWEEN_TRIES)
        {
            log::info!("waiting for the scan: {obstacle}");
            scan.told = Some(obstacle.clone());
        }
        Ok(&scan.look)
    }

    /// What a round is to take, if one is due after the last look.
    pub(super) fn due(&self, ranks: &mut Ranks<'_, '_>, idle: Duration) -> Result<Option<SoFar>> {
        let (Scan { look, moved, .. }, now) = (&self.scan, Instant::now());
        if look.has_ended {
            return Ok(Some(SoFar::LAST));
        }
        if idle.is_zero() || !look.has_moved && now - *moved >= idle {
            let idle = humantime::format_duration(idle);
            let cause = format!("nothing new has come for {idle} ({IDLE})");
            if let (0, Some(obstacle)) = (look.whole, &look.obstacle) {
                return Err(obstacle.clone().within(cause));
            }
            ranks.own.mailbox.meter = None;
            log::info!("{cause}, so the scan is taken to have ended");
            return Ok(Some(SoFar::LAST));
        }
        let is_due = look.whole > self.done.max(self.refusal.indices())
            && self.next_try.is_some_and(|time| now >= time)
            && self.pace.is_due(now, look.whole - self.done);
        Ok(is_due.then(|| SoFar::up_to(look.whole)))
    }

    /// It takes less than `so_far` where an array that is tied to the input lags behind.
    fn run_round(
        &mut self,
        ranks: &mut Ranks<'_, '_>,
        probes: &[Probe],
        mut so_far: SoFar,
    ) -> Result<()> {
        if so_far.is_last {
            ranks.own.mailbox.meter = None;
        }
        loop {
            let Err(error) = self.try_round(ranks, probes, so_far) else { return Ok(()) };
            let least = if so_far.is_last { 0 } else { self.done };
            match live::whole_in(&error) {
                Some(whole) if whole > least => so_far = so_far.cut_to(whole),
                Some(whole) if !so_far.is_last => {
                    self.setbacks += usize::from(whole == 0);
                    if whole == 0 && self.setbacks == 2 {
                        log::info!("waiting for more of the scan: {error}");
                    }
                    self.next_try = Some(Instant::now() + BETWEEN_TRIES);
                    return Ok(());
                }
                _ if so_far.is_last || ranks.is_stopped() => return Err(error),
                _ => return self.refusal.put_off(self.scan.look.whole, error),
            }
        }
    }

    fn try_round(
        &mut self,
        ranks: &mut Ranks<'_, '_>,
        probes: &[Probe],
        so_far: SoFar,
    ) -> Result<()> {
        let (round, began) = (Round { so_far, is_first: self.rounds.is_none() }, Instant::now());
        (ranks.round, ranks.computing) = (Some(round), Duration::ZERO);
        let options = round.options(&self.options);
        let mut runner = PassRunner::new(ranks, &options, probes.to_vec());
        runner.trusts_inputs = self.scan.is_trusted;
        let outcome = self.said.during(round, || runner.run_round());
        // While any handle of an HDF5 file is open, the process sees nothing of its growth.
        let rested = ranks.rest();
        let Some(report) = outcome.and_then(|report| rested.map(|()| report))? else {
            log::info!("the process takes several passes, so it waits for the end of the scan");
            self.next_try = None;
            return Ok(());
        };
        let (before, status) = (self.rounds.take(), &report.status);
        let settled = |it: &Status| it.done + it.failed;
        let added =
            settled(status).saturating_sub(before.iter().map(|it| settled(&it.status)).sum());
        let whole = so_far.whole.unwrap_or(self.scan.look.whole);
        self.pace.note(RoundCost {
            began,
            took: began.elapsed(),
            for_what_is_new: ranks.computing.mul_f64(share_of(added, report.computed)),
            new_indices: whole.saturating_sub(self.done),
            shards: status.shards.len(),
        });
        if !so_far.is_last {
            ranks.show_waiting(status.positions);
        }
        (self.done, self.scan.is_trusted, self.setbacks) = (whole, true, 0);
        self.rounds = Some(report.after_rounds(before));
        Ok(())
    }

    pub(super) fn report(&mut self, ranks: &Ranks<'_, '_>) -> Report {
        let report = self.rounds.take().unwrap_or_else(|| {
            let stored = self.options.output.as_deref().map(Status::without_input);
            let stored = stored.and_then(Result::ok).filter(|status| status.following);
            let process = || Stage::new(ranks.own.own_job().steps, 0, None).name();
            let status = stored.unwrap_or_else(|| Status::before_a_scan(process()));
            Report { reused: status.done + status.failed, ..Report::of(status) }
        });
        let seconds = self.started.elapsed().as_secs_f64();
        Report { seconds, ..report }.with_stop(ranks.own.mailbox.stop.reason())
    }
}

fn share_of(part: usize, all: usize) -> f64 {
    (part as f64 / all.max(1) as f64).min(1.0)
}
