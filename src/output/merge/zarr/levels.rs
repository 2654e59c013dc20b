//! Having the workers write or check the levels of a pyramid, each after the one that it is made from.

use crate::array::Ranges;
use crate::error::Result;
use crate::output::tasks::{FileTask, LevelFiles, Outcome, Workers, even_parts};
use crate::output::zarr::{Pyramid, ZarrArray};

/// `files_of` gives the files to do of each level, in the draft of this name, or else in the output.
/// Returns the first outcome that is not `Done`.
pub(in crate::output::merge) fn for_each_level(
    Pyramid { levels, field, .. }: &Pyramid,
    draft: Option<&str>,
    (workers, writers): (&mut dyn Workers, usize),
    files_of: impl Fn(&ZarrArray) -> Result<Vec<usize>>,
) -> Result<Outcome> {
    for level in levels {
        let files = files_of(&level.array)?;
        let tasks = even_parts(0..files.len(), writers).map(|part| {
            let (draft, files) = (draft.map(str::to_owned), Ranges::of_rising(&files[part]));
            let task = LevelFiles { draft, level: level.clone(), field: field.clone(), files };
            FileTask::Level(Box::new(task))
        });
        let outcomes = workers.run(tasks.enumerate().collect())?;
        if let Some(other) = outcomes.into_iter().find(|it| !matches!(it, Outcome::Done)) {
            return Ok(other);
        }
    }
    Ok(Outcome::Done)
}
