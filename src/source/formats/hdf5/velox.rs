//! The EMD files of Thermo Fisher's Velox. Each signal is `/Data/KIND/ID/Data`, with its frames
//! along the last axis.

use crate::source::formats::catalog::components;

const ID_DIGITS: usize = 32;
pub(super) const ENCODED: &str = "encoded by Velox, as X-ray events are, and no measurements; in \
    Python, pass a signal of hyperspy.api.load(FILE, lazy=True)";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum VeloxSignal {
    Image,
    Spectrum,
    EelsSpectrumImage,
    /// Such as a stream of X-ray events, which is no array of measurements.
    Other,
}

impl VeloxSignal {
    /// For the dataset at `path`, which has so many axes.
    pub(super) fn at(path: &str, axes: usize) -> Option<Self> {
        let ["Data", kind, id, "Data"] = Vec::from_iter(components(path))[..] else { return None };
        let is_id = id.len() == ID_DIGITS && id.bytes().all(|it| it.is_ascii_hexdigit());
        is_id.then_some(match (kind, axes) {
            ("Image", 3) => Self::Image,
            ("Spectrum", 2) => Self::Spectrum,
            ("EelsSpectrumImage", 3) => Self::EelsSpectrumImage,
            _ => Self::Other,
        })
    }

    pub(super) fn axes(self) -> &'static [&'static str] {
        match self {
            Self::Image => &["y", "x", "frame"],
            Self::Spectrum => &["energy", "frame"],
            Self::EelsSpectrumImage => &["x", "energy", "y"],
            Self::Other => &[],
        }
    }

    /// The axes of one measurement.
    pub(super) fn signal_axes(self) -> Vec<usize> {
        match self {
            Self::Image => vec![0, 1],
            Self::Spectrum => vec![0],
            Self::EelsSpectrumImage => vec![1],
            Self::Other => Vec::new(),
        }
    }
}
