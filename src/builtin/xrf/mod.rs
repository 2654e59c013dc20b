//! X-ray fluorescence: the quantities that PyXRF computes.

mod background;
mod fit;
mod gaps;
mod model;
mod net;
mod nnls;
mod passes;
mod real;
mod roi;
mod snip;

pub use fit::XrfFit;
pub use roi::{Roi, XrfRoi};
pub use snip::Snip;

use crate::prelude::*;

/// The shape of the spectra at one position, such as one per detector, and their length.
fn split_signal<T>(input: &Input<T, Ix2>) -> Result<(&[usize], usize)> {
    match input.signal_shape().split_last() {
        Some((&channels, spectra)) if channels > 0 => Ok((spectra, channels)),
        _ => Err(Error::input(format!(
            "the last signal axis must hold a spectrum's channels, but the signal's shape is {:?} \
             (see --signal-axes and --select)",
            input.signal_shape()
        ))),
    }
}
