//! The whole job's progress, on rank 0's standard error.

use std::collections::VecDeque;
use std::io::{IsTerminal, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use indicatif::{FormattedDuration, HumanCount, ProgressBar, ProgressDrawTarget, ProgressStyle};

/// The rate is averaged over this many of the latest advances, or this long, whichever is more.
const WINDOW_SAMPLES: usize = 8;
const WINDOW: Duration = Duration::from_secs(10);
const REDRAW: Duration = Duration::from_millis(200);
/// In a log the lines come ever more slowly, from the first to the longest gap.
const FIRST_LINE: Duration = Duration::from_secs(2);
const LONGEST_GAP: Duration = Duration::from_secs(60);

/// Shows the progress in place of standard error. It gets the positions that are done, all
/// positions, and a line of text.
#[derive(Clone)]
pub(crate) struct Watcher(pub Arc<Watch>);

type Watch = dyn Fn(usize, usize, &str) + Send + Sync;

impl std::fmt::Debug for Watcher {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Watcher")
    }
}

/// Where in its job a pass is.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct PassNumber {
    /// How many stages come before its own, and how many after it.
    pub earlier: usize,
    pub later: usize,
    /// Its number in that stage, if there can be several.
    pub pass: Option<usize>,
}

pub(super) struct Meter {
    watcher: Option<Watcher>,
    /// What is counted.
    things: &'static str,
    number: PassNumber,
    total: usize,
    done: usize,
    /// When `done` had which value.
    samples: VecDeque<(Instant, usize)>,
    bar: Option<ProgressBar>,
    shown: Instant,
    gap: Duration,
    following: Option<Following>,
}

/// A follower's line changes only when something happens, and is shown only then.
#[derive(Default)]
struct Following {
    is_waiting: bool,
    shown: String,
}

impl Meter {
    pub(super) fn new(
        things: &'static str,
        number: PassNumber,
        counts: (usize, usize),
        watcher: Option<Watcher>,
    ) -> Self {
        let meter = Self::unshown(things, number, counts, watcher);
        let (done, total) = meter.overall();
        meter.watcher.iter().for_each(|watcher| watcher.0(done, total, &meter.line(meter.shown)));
        meter
    }

    /// For all the rounds of a scan that has not ended.
    pub(super) fn following(watcher: Option<Watcher>) -> Self {
        let mut meter = Self::unshown("positions", PassNumber::default(), (0, 0), watcher);
        meter.following = Some(Following::default());
        meter
    }

    pub(super) fn is_following(&self) -> bool {
        self.following.is_some()
    }

    /// With a follower's next pass.
    pub(super) fn go_on(&mut self, number: PassNumber, (done, total): (usize, usize)) {
        (self.number, self.done, self.total) = (number, done, total);
        self.following.iter_mut().for_each(|it| it.is_waiting = false);
        // Its caller lets a job commit before it ends it, once that has shown progress.
        if self.watcher.is_some() {
            self.show();
        }
    }

    /// A follower's round is over, and its results can be read.
    pub(super) fn wait(&mut self) {
        self.following.iter_mut().for_each(|it| it.is_waiting = true);
        if self.watcher.is_some() {
            self.show();
        }
    }

    fn unshown(
        things: &'static str,
        number: PassNumber,
        (done, total): (usize, usize),
        watcher: Option<Watcher>,
    ) -> Self {
        let bar = (watcher.is_none() && has_terminal()).then(|| {
            let target = ProgressDrawTarget::term_like(Box::new(console::Term::buffered_stderr()));
            let style =
                ProgressStyle::with_template("{bar:12} {wide_msg}").expect("a valid template");
            ProgressBar::with_draw_target(None, target).with_style(style)
        });
        let gap = if bar.is_some() || watcher.is_some() { REDRAW } else { FIRST_LINE };
        let now = Instant::now();
        Self {
            watcher,
            things,
            number,
            total,
            done,
            samples: [(now, done)].into(),
            bar,
            shown: now,
            gap,
            following: None,
        }
    }

    /// Each stage has an equal part of the bar.
    fn overall(&self) -> (usize, usize) {
        let PassNumber { earlier, later, .. } = self.number;
        (earlier * self.total + self.done, (earlier + 1 + later) * self.total)
    }

    pub(super) fn advance(&mut self, positions: usize) {
        self.record(positions, Instant::now());
        if self.shown.elapsed() >= self.gap {
            self.show();
        }
    }

    fn show(&mut self) {
        self.shown = Instant::now();
        let (line, (done, total)) = (self.line(self.shown), self.overall());
        if let Some(Following { shown, .. }) = &mut self.following
            && std::mem::replace(shown, line.clone()) == line
        {
            return;
        }
        if let Some(watcher) = &self.watcher {
            watcher.0(done, total, &line);
        } else if let Some(bar) = &self.bar {
            bar.update(|state| {
                state.set_len(total as u64);
                state.set_pos(done as u64);
            });
            bar.set_message(line);
        } else {
            self.gap = LONGEST_GAP.min(2 * self.gap);
            _ = writeln!(std::io::stderr(), "shardwise: {line}");
        }
    }

    fn record(&mut self, positions: usize, now: Instant) {
        self.done += positions;
        if self.samples.back().is_some_and(|&(time, done)| done < self.done && now - time >= REDRAW)
        {
            self.samples.push_back((now, self.done));
        }
        while self.samples.len() > WINDOW_SAMPLES && now - self.samples[1].0 >= WINDOW {
            self.samples.pop_front();
        }
    }

    fn line(&self, now: Instant) -> String {
        let (since, done_then) = self.samples[0];
        let rate = (self.done - done_then) as f64 / (now - since).as_secs_f64().max(1e-9);
        let left = Duration::try_from_secs_f64(self.total.saturating_sub(self.done) as f64 / rate);
        let stage = match self.number {
            PassNumber { earlier: 0, later: 0, .. } => String::new(),
            PassNumber { earlier, later, .. } => {
                format!("stage {} of {}: ", earlier + 1, earlier + 1 + later)
            }
        };
        if let Some(Following { is_waiting, .. }) = self.following {
            let [done, total] = [self.done, self.total].map(|it| HumanCount(it as u64));
            let waiting = if is_waiting { ", waiting for more" } else { "" };
            return format!("following: {stage}{done} of {total} positions so far{waiting}");
        }
        let pass = self.number.pass.map(|pass| format!("pass {pass}: ")).unwrap_or_default();
        format!(
            "{stage}{pass}{}% ({} of {}), {} {}/s, {} remaining",
            self.done as u128 * 100 / self.total.max(1) as u128,
            HumanCount(self.done as u64),
            HumanCount(self.total as u64),
            if rate < 10.0 { format!("{rate:.2}") } else { HumanCount(rate as u64).to_string() },
            self.things,
            left.map_or("unknown time".into(), |left| FormattedDuration(left).to_string()),
        )
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.bar.iter().for_each(ProgressBar::finish_and_clear);
    }
}

/// A launcher gives its ranks a pipe, and copies it to its own standard error.
fn has_terminal() -> bool {
    let launchers = || {
        let path = format!("/proc/{}/fd/2", std::os::unix::process::parent_id());
        std::fs::read_link(path).is_ok_and(|target| target.starts_with("/dev/pts"))
    };
    let is_dumb = std::env::var_os("TERM").is_some_and(|term| term == "dumb");
    let under_open_mpi = std::env::var_os("OMPI_COMM_WORLD_RANK").is_some();
    let is_pipe = std::fs::read_link("/proc/self/fd/2").is_ok_and(|target| !target.is_absolute());
    !is_dumb && (std::io::stderr().is_terminal() || under_open_mpi && is_pipe && launchers())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rate_follows_recent_batches() {
        let mut meter = Meter::new("positions", PassNumber::default(), (1000, 10_000), None);
        let mut now = meter.samples[0].0;
        assert_eq!(
            meter.line(now),
            "10% (1,000 of 10,000), 0.00 positions/s, unknown time remaining"
        );
        for positions in [[100; 60], [20; 60]].concat() {
            now += Duration::from_secs(1);
            meter.record(positions, now);
        }
        assert_eq!(meter.line(now), "82% (8,200 of 10,000), 20 positions/s, 00:01:30 remaining");
        meter.number = PassNumber { earlier: 1, later: 1, pass: Some(4) };
        assert!(meter.line(now).starts_with("stage 2 of 3: pass 4: 82%"));
        assert_eq!(meter.overall(), (18_200, 30_000));
    }
}
