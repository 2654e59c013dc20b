//! An axis as HyperSpy describes it, in HDF5 and in Zarr alike.

use super::{AxisValues, AxisVariable, NamedAxis, evenly_spaced};
use crate::error::{Error, Result};

/// How HyperSpy stores a name or units that were never set.
const UNSET: &str = "_None_";

/// `text` and `number` give the attributes of the axis's group. An uneven axis has `listed` values,
/// and one that is a formula keeps only its name.
pub(in crate::source) fn hyperspy_axis(
    (axis, len): (usize, usize),
    text: impl Fn(&'static str) -> Option<String>,
    number: impl Fn(&'static str) -> Option<f64>,
    mut listed: Option<AxisValues>,
) -> Result<NamedAxis> {
    if number("size").is_some_and(|size| size != len as f64) {
        return Err(Error::input(format!("its size is not the axis's length, {len}")));
    }
    if let (None, None, Some(first), Some(step)) =
        (&listed, text("expression"), number("offset"), number("scale"))
    {
        listed = Some(evenly_spaced(first, step, len));
    }
    let stated = |key| text(key).filter(|text| !text.is_empty() && text != UNSET);
    let Some(values) = listed else {
        return Ok(NamedAxis { name: stated("name"), ..NamedAxis::default() });
    };
    let mut found = NamedAxis::default();
    found.add(AxisVariable {
        name: stated("name").unwrap_or(format!("dim_{axis}")),
        attributes: stated("units").map(|units| ("units".to_owned(), units)).into_iter().collect(),
        values,
    });
    Ok(found)
}
