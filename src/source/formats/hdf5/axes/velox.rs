//! Velox's calibrations: JSON in the dataset `Metadata` beside the data, a column for each frame.

use serde_json::Value;

use super::{DatasetInGroup, path_of};
use crate::array::{DType, Region};
use crate::error::{Error, Result};
use crate::source::description::axes::{AxisVariable, NamedAxis, evenly_spaced, open_numbers};
use crate::source::formats::hdf5::velox::VeloxSignal;

const MAX_METADATA_BYTES: usize = 16 << 20;

pub(super) fn axes(input: &DatasetInGroup<'_>) -> Vec<NamedAxis> {
    let Some(signal) = VeloxSignal::at(&input.path, input.shape.len()) else { return Vec::new() };
    let kept_in = match signal {
        VeloxSignal::Image | VeloxSignal::Spectrum => Some("Metadata"),
        VeloxSignal::EelsSpectrumImage => Some("AcquisitionMetadata"),
        VeloxSignal::Other => None,
    };
    let metadata = kept_in.map(|name| input.or_warn("calibration", first_column(input, name)));
    let metadata = metadata.flatten().unwrap_or_default();
    let axis = |(&name, &len): (&&str, &usize)| {
        let variable = calibration(&metadata, name).map(|(first, step, units)| AxisVariable {
            name: name.to_owned(),
            attributes: units.map(|it| ("units".to_owned(), it.to_owned())).into_iter().collect(),
            values: evenly_spaced(first, step, len),
        });
        NamedAxis { name: Some(name.to_owned()), variables: Vec::from_iter(variable) }
    };
    signal.axes().iter().zip(&input.shape).map(axis).collect()
}

fn first_column(input: &DatasetInGroup<'_>, name: &str) -> Result<Value> {
    let stored = open_numbers(&path_of(&input.sibling(name)?)?)?;
    let (DType::U8, &[len @ ..=MAX_METADATA_BYTES, 1..=usize::MAX]) =
        (stored.dtype, &stored.shape[..])
    else {
        return Err(Error::input("its Metadata is not text of at most 16 MiB for each frame"));
    };
    let mut bytes = vec![0; len];
    stored.read(&Region::whole(&[len, 1]), &mut bytes)?;
    serde_json::from_slice(bytes.split(|&it| it == 0).next().unwrap_or_default())
        .map_err(|error| Error::input(format!("its Metadata is not valid JSON: {error}")))
}

/// An axis's first value, its step and their units.
fn calibration<'a>(metadata: &'a Value, axis: &str) -> Option<(f64, f64, Option<&'a str>)> {
    let result = &metadata["BinaryResult"];
    let (first, step, units) = match axis {
        "y" => {
            (&result["Offset"]["y"], &result["PixelSize"]["height"], result["PixelUnitY"].as_str())
        }
        "x" => {
            (&result["Offset"]["x"], &result["PixelSize"]["width"], result["PixelUnitX"].as_str())
        }
        "energy" if metadata["Type"] == "EelsAcquisitionMetadata" => {
            (&metadata["Data"]["offset"], &metadata["Data"]["dispersion"], Some("eV"))
        }
        "energy" => {
            // The sum of several detectors has what their names share.
            let name = result["Detector"].as_str()?;
            let is_own =
                |it: &&Value| it["DetectorName"].as_str().is_some_and(|it| it.contains(name));
            let detector = metadata["Detectors"].as_object()?.values().find(is_own)?;
            (&detector["OffsetEnergy"], &detector["Dispersion"], Some("eV"))
        }
        _ => return None,
    };
    // Its numbers are in quotes.
    let number = |value: &Value| value.as_f64().or_else(|| value.as_str()?.parse().ok());
    let step = number(step).filter(|it| it.is_normal())?;
    Some((number(first).unwrap_or(0.0), step, units.filter(|it| !it.is_empty())))
}
