//! Reading an array outside a job.

use ndarray::{Array, Dimension};

use super::{ArrayPath, InputOptions, Inputs, Opening, Reading, Selection};
use crate::array::{Element, shape_text};
use crate::error::{Context, Error, Result};

/// Reads a small array whole, such as a result, with its stored values. The limit is 2 GiB.
///
/// Inside a process use [`Plan::side`](crate::Plan::side), which puts the contents in the
/// fingerprint.
///
/// ```no_run
/// use shardwise::ndarray::Array2;
///
/// let map: Array2<f64> = shardwise::read_array("sum.h5::/results/map")?;
/// # Ok::<(), shardwise::Error>(())
/// ```
pub fn read_array<T: Element, D: Dimension>(path: impl Into<ArrayPath>) -> Result<Array<T, D>> {
    let path = path.into();
    let opener = Opening::default().into();
    let inputs = Inputs::open(&InputOptions::default(), &[], opener, Default::default())?;
    let values =
        Reading::new(&inputs).read_whole(&Selection::whole(super::open(&path)?)).context(&path)?;
    let (shape, axes) = (shape_text(values.shape()), D::NDIM.unwrap_or_default());
    let misfit = |_| Error::input(format!("{path} has shape {shape}, and not {axes} axes"));
    values.into_owned().into_dimensionality().map_err(misfit)
}
