//! One job for every match of a pattern.

use std::path::PathBuf;

use shardwise::builtin::Sum;
use shardwise::{ArrayPath, Each, EachJob, Error, Job, Report, Result, RunPlan};

pub fn sum_every_scan() -> Result<u8> {
    let job = Job::new(Sum::default()).input("scan_*.h5").output("out/{}.h5");
    let _: Each<RunPlan> = job.plan_each()?;
    let each = job.run_each()?;
    let exit_status = each.exit_status();
    let Each { stopped_by, seconds, jobs, .. } = each;
    let _: (Option<String>, f64) = (stopped_by, seconds);
    for EachJob { input, output, result, error, .. } in jobs {
        let _: (ArrayPath, Option<PathBuf>) = (input, output);
        let _: (Option<Report>, Option<Error>) = (result, error);
    }
    Ok(exit_status)
}

pub fn failed_scans() -> Result<Vec<(PathBuf, Option<String>)>> {
    let overview = shardwise::Overview::of(["out/*.h5"])?;
    let _: (u8, String, String) = (overview.exit_status(), overview.to_csv(), overview.to_string());
    let failed =
        overview.jobs.into_iter().filter(|job| job.state == shardwise::JobCondition::Failed);
    Ok(failed.map(|shardwise::JobSummary { output, reason, .. }| (output, reason)).collect())
}
