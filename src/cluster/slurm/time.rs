//! Slurm's way of writing durations, and the end of the allocation that this process runs in.

use std::time::{Duration, Instant, SystemTime};

use super::command;

/// Reads `M`, `M:S`, `H:M:S`, `D-H`, `D-H:M` or `D-H:M:S`.
pub(crate) fn parse_time(text: &str) -> Option<Duration> {
    let (days, clock) = text.split_once('-').map_or((None, text), |(d, clock)| (Some(d), clock));
    let fields: Vec<&str> = days.into_iter().chain(clock.split(':')).collect();
    let units: &[u64] = match (days, fields.len()) {
        (Some(_), 2..=4) => &[86_400, 3600, 60, 1],
        (None, 3) => &[3600, 60, 1],
        (None, 1..=2) => &[60, 1],
        _ => return None,
    };
    let seconds = |(field, unit): (&&str, &u64)| Some(u64::from(field.parse::<u32>().ok()?) * unit);
    fields.iter().zip(units).map(seconds).sum::<Option<u64>>().map(Duration::from_secs)
}

/// How long before the end of its time limit a job stops, to commit what it has.
pub(crate) fn margin(limit: Duration) -> Duration {
    (limit / 20).clamp(Duration::from_secs(10), Duration::from_secs(15 * 60))
}

/// When a job inside an allocation should commit and stop. `None` outside one, without a time
/// limit, or if Slurm does not answer promptly.
pub(crate) fn stop_time() -> Option<Instant> {
    let job = std::env::var("SLURM_JOB_ID").ok()?;
    let (left, limit) = time_from_environment().or_else(|| time_from_queue(&job))?;
    Instant::now().checked_add(left.saturating_sub(margin(limit)))
}

/// Slurm sets these since 23.02.
fn time_from_environment() -> Option<(Duration, Duration)> {
    let read = |name| std::env::var(name).ok()?.parse().ok().map(Duration::from_secs);
    let (start, end) = (read("SLURM_JOB_START_TIME")?, read("SLURM_JOB_END_TIME")?);
    // An end in the past means that the limit has been raised since.
    let left = end.checked_sub(SystemTime::UNIX_EPOCH.elapsed().ok()?)?;
    Some((left, end.checked_sub(start)?))
}

fn time_from_queue(job: &str) -> Option<(Duration, Duration)> {
    let mut squeue = command::new("squeue", ["--noheader", "--jobs", job, "--format=%A %L %l"]);
    // Another of the user's clusters may have a job of the same number.
    if std::env::var_os("SLURM_CLUSTERS").is_some()
        && let Some(own) = std::env::var_os("SLURM_CLUSTER_NAME")
    {
        squeue.env("SLURM_CLUSTERS", own);
    }
    let listing = command::run(squeue, b"", Duration::from_secs(5)).ok()?;
    // The id of one task of an array may list the others too.
    let times = listing.lines().find_map(|line| line.strip_prefix(job)?.strip_prefix(' '))?;
    let (left, limit) = times.split_once(' ')?;
    Some((parse_time(left)?, parse_time(limit)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_every_form_in_the_manual_of_sbatch() {
        let seconds = |text| parse_time(text).map(|time| time.as_secs());
        let forms = ["90", "2:05", "1:02:03", "2-3", "1-0:30", "1-01:01:01"];
        assert_eq!(forms.map(seconds), [5400, 125, 3723, 183_600, 88_200, 90_061].map(Some));
        for text in ["", "UNLIMITED", "1h", "1:2:3:4", "-5", "1-", "1-2:3:4:5"] {
            assert_eq!(seconds(text), None, "{text}");
        }
    }

    #[test]
    fn the_margin_follows_the_limit_within_bounds() {
        let seconds = |minutes: u64| margin(Duration::from_secs(minutes * 60)).as_secs();
        assert_eq!([1, 60, 48 * 60].map(seconds), [10, 180, 900]);
    }
}
