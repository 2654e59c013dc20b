//! Fluorescence from element names.

use shardwise::builtin::{Elements, Snip, XrfFit, XrfRoi};

pub fn fit_and_regions(calibration: Snip) -> (XrfFit, XrfRoi) {
    let mut elements = Elements::new(["Fe_K", "Cu_K"], 12.0);
    elements.names.push("Pb_L".to_owned());
    (elements.incident_energy, elements.fwhm_offset, elements.fano) = (Some(18.0), 0.12, 0.13);

    let mut fit = XrfFit::of_elements(elements, calibration.clone());
    (fit.compton_angle, fit.compton_width, fit.sum_detectors) = (Some(135.0), Some(1.5), true);
    let mut regions = XrfRoi::of_elements(fit.elements.clone(), calibration);
    (regions.sigmas, regions.sum_detectors) = (Some(2.0), true);
    (fit, regions)
}
