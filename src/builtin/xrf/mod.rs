//! X-ray fluorescence: the quantities that PyXRF computes.

mod background;
mod calibration;
mod channels;
mod detectors;
mod elements;
mod family;
mod fit;
mod gaps;
mod model;
mod net;
mod nnls;
mod passes;
mod peaks;
mod real;
mod roi;
mod snip;

pub use elements::Elements;
pub use fit::XrfFit;
pub use roi::{Roi, XrfRoi};
pub use snip::Snip;

use crate::prelude::*;

/// Refuses a flag's value unless it is finite and `is_valid`, which `range` puts in words.
fn check_number(flag: &'static str, value: f64, is_valid: bool, range: &str) -> Result<()> {
    if is_valid && value.is_finite() {
        return Ok(());
    }
    let flag = crate::OptionName::new(flag);
    Err(Error::usage(format!("{flag} must be a finite number{range}, not {value:?}")))
}
