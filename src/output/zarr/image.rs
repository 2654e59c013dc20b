//! Which result of `OUT.ome.zarr` is its image, and what OME-Zarr takes each axis for.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::array::shape_text;
use crate::error::{Error, Result};
use crate::output::metadata::LengthUnit;
use crate::output::{Total, result_path};
use crate::source::time_unit;

const EXTENSION: &str = ".ome.zarr";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Image {
    pub path: String,
    pub axes: Vec<AxisKind>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum AxisKind {
    Time,
    Channel,
    /// Such as an angle or an energy.
    Other,
    Space,
}

/// What is known of a result's axis before the work.
#[derive(Default)]
pub(crate) struct KnownAxis<'a> {
    pub name: &'a str,
    pub units: &'a str,
    pub has_text_labels: bool,
}

impl KnownAxis<'_> {
    fn kind(&self) -> Option<AxisKind> {
        Some(match &*self.name.to_lowercase() {
            _ if self.has_text_labels => AxisKind::Channel,
            "c" | "channel" | "band" => AxisKind::Channel,
            "t" | "time" | "frame" => AxisKind::Time,
            "x" | "y" | "z" => AxisKind::Space,
            // A wavelength has a length's units.
            "wavelength" | "energy" => AxisKind::Other,
            _ if LengthUnit::of(self.units).is_some() => AxisKind::Space,
            _ if time_unit(self.units).is_some() => AxisKind::Time,
            _ if self.units.is_empty() => return None,
            _ => AxisKind::Other,
        })
    }
}

impl Image {
    pub(crate) fn is_asked_for(output: &Path) -> bool {
        output.file_name().is_some_and(|it| it.to_string_lossy().ends_with(EXTENSION))
    }

    /// The first of the results that fits.
    pub(crate) fn among<'a>(
        results: impl Iterator<Item = (Total, Vec<KnownAxis<'a>>)>,
    ) -> Result<Self> {
        let mut misfits = String::new();
        for (result, axes) in results {
            let kinds = match &result {
                it if it.dtype.is_complex() => Err("is complex"),
                it if it.shape.contains(&0) => Err("is empty"),
                _ => kinds_of(&axes),
            };
            match kinds {
                Ok(axes) => return Ok(Self { path: result.path, axes }),
                Err(why) => {
                    let name = result.path.trim_start_matches(&result_path(""));
                    misfits += &format!("; '{name}' of shape {} {why}", shape_text(&result.shape));
                }
            }
        }
        Err(Error::usage(format!(
            "no result fits OME-Zarr, whose axes are at most one of time, then at most one of \
             channels or another kind, and then two or three of space{misfits}. Slice the input \
             to drop an axis, or transpose it in Python. A name that ends in only .zarr takes any \
             result"
        )))
    }
}

fn kinds_of(axes: &[KnownAxis<'_>]) -> Result<Vec<AxisKind>, &'static str> {
    use AxisKind::{Channel, Other, Space, Time};
    let [before @ .., y, x] = axes else { return Err("has fewer than two axes") };
    if [y, x].iter().any(|it| matches!(it.kind(), Some(Time | Channel))) {
        return Err("has time or channels among its last two axes");
    }
    // A pattern in reciprocal space, or a map in degrees, is a picture too. Spectra along a row are not.
    let is_other = |axis: &KnownAxis<'_>| axis.kind() == Some(Other);
    if !before.is_empty() && is_other(y) != is_other(x) {
        return Err("has an axis among its last two that is not one of space");
    }
    let is_depth = |z: &&KnownAxis<'_>| match is_other(x) {
        true => z.units == x.units,
        false => matches!(z.kind(), None | Some(Space)),
    };
    let spatial = 2 + usize::from(before.last().filter(is_depth).is_some());
    let leading = Vec::from_iter(axes[..axes.len() - spatial].iter().map(KnownAxis::kind));
    let mut kinds = match leading[..] {
        [] => Vec::new(),
        [Some(kind @ (Time | Channel | Other))] => vec![kind],
        [Some(Time), Some(kind @ (Channel | Other))] => vec![Time, kind],
        [None | Some(Space)] if spatial == 2 => vec![Other],
        _ if leading.contains(&None) || leading.iter().all(|it| *it == Some(Space)) => {
            return Err("has more than three axes that are not named as time or channels");
        }
        _ => return Err("has its axes in another order, or too many of a kind"),
    };
    kinds.resize(axes.len(), Space);
    Ok(kinds)
}
