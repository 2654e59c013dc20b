//! When the next round is due.
//!
//! Frequent rounds show results soon, and leave little to do at the end. But each has a cost of its
//! own, and leaves shards that every later round looks at.

use std::time::{Duration, Instant};

const SHORTEST_GAP: Duration = Duration::from_millis(500);
/// Rounds are this many times their own cost apart.
const GAP_PER_OVERHEAD: u32 = 8;
/// With so many shards, a light load has a round each second. The gap grows with their square.
const SHARDS_AT_ONE_SECOND: f64 = 40.0;
/// For the sake of the shards, results fall behind by no more than this share of the scan's time.
const MOST_STALENESS: f64 = 0.125;

pub(super) struct RoundCost {
    pub began: Instant,
    pub took: Duration,
    /// The part of that in which new positions were computed.
    pub for_what_is_new: Duration,
    pub new_indices: usize,
    /// All that the job has now.
    pub shards: usize,
}

#[derive(Default)]
pub(super) struct Pace {
    first_began: Option<Instant>,
    last: Option<RoundCost>,
    /// The lesser of the last two rounds', since a resume or a hiccup says nothing of the next.
    overhead: Duration,
}

impl RoundCost {
    fn overhead(&self) -> Duration {
        self.took.saturating_sub(self.for_what_is_new)
    }
}

impl Pace {
    pub(super) fn note(&mut self, round: RoundCost) {
        self.first_began.get_or_insert(round.began);
        let before = self.last.as_ref().map(RoundCost::overhead).unwrap_or_default();
        (self.overhead, self.last) = (before.min(round.overhead()), Some(round));
    }

    /// With so many whole indices that no round has taken.
    pub(super) fn is_due(&self, now: Instant, new_indices: usize) -> bool {
        let (Some(first_began), Some(last)) = (self.first_began, &self.last) else { return true };
        let least = SHORTEST_GAP.max(GAP_PER_OVERHEAD * self.overhead).as_secs_f64();
        let for_shards = (last.shards as f64 / SHARDS_AT_ONE_SECOND).powi(2);
        let for_shards = for_shards.min((now - first_began).as_secs_f64() * MOST_STALENESS);
        let gap = (now - last.began).as_secs_f64();
        // Whatever has gathered when the scan ends is the time by which the job ends later.
        let per_index = last.for_what_is_new.as_secs_f64() / last.new_indices.max(1) as f64;
        gap >= least && (gap >= for_shards || per_index * new_indices as f64 >= least)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of a scan of a hundred indices a second that keeps the ranks busy for this share of the time.
    struct Followed {
        shards: usize,
        second_round: f64,
        overhead: f64,
        lag: f64,
    }

    fn follow(seconds: f64, load: f64, ranks: usize) -> Followed {
        let (start, mut pace) = (Instant::now(), Pace::default());
        let (mut now, mut done, mut shards, mut overheads) = (0.01, 0, 0, Vec::new());
        let mut second_round = 0.0;
        loop {
            let (began, has_ended) = (start + Duration::from_secs_f64(now), now >= seconds);
            let new_indices = (100.0 * f64::min(now, seconds)) as usize - done;
            if !has_ended && !pace.is_due(began, new_indices) {
                now += 0.1;
                continue;
            }
            if overheads.len() == 1 {
                second_round = now;
            }
            let (work, overhead) = (load * new_indices as f64 / 100.0, 0.02 + 1e-4 * shards as f64);
            (now, done, shards) = (now + work + overhead, done + new_indices, shards + ranks);
            overheads.push(overhead);
            if has_ended {
                let overhead = overheads.iter().sum::<f64>() / now;
                return Followed { shards, second_round, overhead, lag: now - seconds };
            }
            let [took, for_what_is_new] = [work + overhead, work].map(Duration::from_secs_f64);
            pace.note(RoundCost { began, took, for_what_is_new, new_indices, shards });
        }
    }

    #[test]
    fn a_slow_scan_of_a_day_shows_results_soon_and_makes_few_shards() {
        for (ranks, most) in [(1, 1000), (8, 2000)] {
            let Followed { shards, second_round, overhead, lag } = follow(86_400.0, 0.001, ranks);
            assert!(shards < most && second_round < 1.0, "{shards} shards, {second_round} s");
            assert!(overhead < 0.01 && lag < 2.0, "{overhead} of the time, {lag} s late");
        }
    }

    #[test]
    fn it_keeps_up_with_a_fast_scan() {
        let Followed { overhead, lag, .. } = follow(600.0, 0.8, 1);
        assert!(overhead < 0.125 && lag < 2.0, "{overhead} of the time, {lag} s late");
    }
}
