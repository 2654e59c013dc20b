//! The options and parameters that the built-ins' messages name.

use crate::OptionName;

pub(super) const BINS: OptionName = OptionName::new("bins");
pub(super) const CHANNELS: OptionName = OptionName::new("channels");
pub(super) const COMPONENTS: OptionName = OptionName::new("components");
pub(super) const DECREASE_FACTOR: OptionName = OptionName::new("decrease-factor");
pub(super) const DISC: OptionName = OptionName::new("disc");
pub(super) const ELEMENTS: OptionName = OptionName::new("elements");
pub(super) const E_LINEAR: OptionName = OptionName::new("e-linear");
pub(super) const E_OFFSET: OptionName = OptionName::new("e-offset");
pub(super) const E_QUADRATIC: OptionName = OptionName::new("e-quadratic");
pub(super) const FACTOR: OptionName = OptionName::new("factor");
pub(super) const FLATS: OptionName = OptionName::new("flats");
pub(super) const FWHM_OFFSET: OptionName = OptionName::new("fwhm-offset");
pub(super) const IMAGE_KEY: OptionName = OptionName::new("image-key");
pub(super) const INCIDENT_ENERGY: OptionName = OptionName::new("incident-energy");
pub(super) const INVALID: OptionName = OptionName::new("invalid");
pub(super) const ITERATIONS: OptionName = OptionName::new("iterations");
pub(super) const LINES: OptionName = OptionName::new("lines");
pub(super) const MASKS: OptionName = OptionName::new("masks");
pub(super) const MODEL: OptionName = OptionName::new("model");
pub(super) const NORMALISE: OptionName = OptionName::switch("normalise");
pub(super) const POISSON: OptionName = OptionName::switch("poisson");
pub(super) const Q: OptionName = OptionName::new("q");
pub(super) const RANGE: OptionName = OptionName::new("range");
pub(super) const RESPONSE: OptionName = OptionName::new("response");
pub(super) const RING: OptionName = OptionName::new("ring");
pub(super) const ROI: OptionName = OptionName::new("roi");
pub(super) const SELECT: OptionName = OptionName::new("select");
pub(super) const SIGMAS: OptionName = OptionName::new("sigmas");
pub(super) const SIGNAL_AXES: OptionName = OptionName::new("signal-axes");
pub(super) const SMOOTHING: OptionName = OptionName::new("smoothing");
pub(super) const SUM_DETECTORS: OptionName = OptionName::switch("sum-detectors");
pub(super) const WIDTH: OptionName = OptionName::new("width");
pub(super) const WIDTH_THRESHOLD: OptionName = OptionName::new("width-threshold");
pub(super) const XMAX: OptionName = OptionName::new("xmax");
pub(super) const XMIN: OptionName = OptionName::new("xmin");
