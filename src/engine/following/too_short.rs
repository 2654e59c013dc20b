//! A `setup` may refuse the start of a scan for its length, as for more components than positions.
//!
//! Such a refusal cannot be told from a mistake, until it comes in the same words of a longer part.

use crate::error::{Error, ErrorKind};
use crate::source::Inputs;

/// It is in the text, since that is what every rank and language passes on.
const DOUBT: &str = " (the scan may still be too short)";

/// For an error of `setup`.
pub(in crate::engine) fn with_doubt(error: Error, inputs: &Inputs) -> Error {
    match error.kind() {
        ErrorKind::Usage | ErrorKind::Input if inputs.is_part_of_a_scan() => {
            Error::of_kind(error.kind(), format!("{error}{DOUBT}"))
        }
        _ => error,
    }
}

/// The last refusal, with the number of indices that it was of.
#[derive(Default)]
pub(super) struct Refusal(Option<(usize, Error)>);

impl Refusal {
    pub(super) fn indices(&self) -> usize {
        self.0.as_ref().map_or(0, |it| it.0)
    }

    /// Gives the error of a round of so many indices back, unless more of them may mend it.
    pub(super) fn put_off(&mut self, indices: usize, error: Error) -> Result<(), Error> {
        let text = error.to_string();
        match self.0.replace((indices, error.clone())) {
            _ if !text.contains(DOUBT) => return Err(error),
            Some((_, before)) if before == error => {
                return Err(Error::of_kind(error.kind(), text.replace(DOUBT, "")));
            }
            Some(_) => {}
            None => log::warn!("{text}, so the job waits for more"),
        }
        Ok(())
    }
}
