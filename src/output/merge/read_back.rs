//! Having the workers check a published monolithic file.

use super::reduced::check_totals;
use crate::error::Result;
use crate::h5;
use crate::output::OutputPaths;
use crate::output::Record;
use crate::output::tasks::{Outcome, Task, Workers, even_parts};

/// Reads the monolithic file whose record this is. Returns `false` if the workers were stopped
/// first. The inner error is one of reading the file.
pub(crate) fn check_monolithic(
    paths: &OutputPaths,
    record: &Record,
    workers: &mut dyn Workers,
) -> Result<Result<bool>> {
    let totals = h5::open(&paths.monolithic).and_then(|file| check_totals(&file, record));
    if let Err(error) = totals {
        return Ok(Err(error));
    }
    workers.open(paths, &record.manifest);
    let units = 0..record.manifest.layout.grid.unit_count();
    let tasks = even_parts(units, workers.capacities().len()).map(Task::ReadBack);
    let mut is_finished = true;
    for outcome in workers.run(tasks.enumerate().collect())? {
        match outcome {
            Outcome::Failed(error) => return Ok(Err(error)),
            outcome => is_finished &= matches!(outcome, Outcome::Done),
        }
    }
    Ok(Ok(is_finished))
}
