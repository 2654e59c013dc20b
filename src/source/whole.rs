//! Reading an array outside a job.

use ndarray::{Array, ArrayD, Dimension};

use super::inputs::check_whole_size;
use super::{
    ArrayPath, Declared, Decoder, InputOptions, Inputs, OpenOptions, Opening, Reading, Selection,
    Source, Span,
};
use crate::array::{Buffer, Element, Region, check_conversion, elements, shape_text};
use crate::error::{Context, Error, Result};

/// Reads a small array whole, such as a result. The limit is 2 GiB.
///
/// Packed values are unpacked, and missing ones are NaN, as at a position that is masked or has
/// failed. So integers are an error if the array is packed, or if one of its values is missing.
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
    let mut source = super::open(&path)?;
    if source.description().values.odd_part.is_some() {
        // Each part has attributes of its own.
        source = Opening::default()
            .open(&path, OpenOptions { physical: Some(&[]), ..OpenOptions::default() })?;
    }
    let declared = &source.description().values;
    let declared = if declared.counts_rows { &Declared::default() } else { declared };
    let decoder = Decoder::new(declared, source.info().dtype).context(&path)?;
    let values = if decoder.is_plain() {
        let opener = Opening::default().into();
        let inputs = Inputs::open(&InputOptions::default(), &[], opener, Default::default())?;
        Reading::new(&inputs).read_whole(&Selection::whole(source)).map(|it| it.into_owned())
    } else {
        read_decoded(&*source, &decoder)
    };
    let values = values.context(&path)?;
    let (shape, axes) = (shape_text(values.shape()), D::NDIM.unwrap_or_default());
    let misfit = |_| Error::input(format!("{path} has shape {shape}, and not {axes} axes"));
    values.into_dimensionality().map_err(misfit)
}

fn read_decoded<T: Element>(source: &dyn Source, decoder: &Decoder) -> Result<ArrayD<T>> {
    let whole = Region::whole(&source.info().shape);
    check_conversion(decoder.dtype(), T::DTYPE)?;
    check_whole_size(whole.len(), size_of::<T>().max(decoder.dtype().size()))?;
    let (spans, mut flags) = (Span::all_of(&whole), Vec::new());
    let mut values = Buffer::zeroed(whole.len() * size_of::<T>());
    if !values.is_empty() {
        let read = |stored: &mut [u8]| source.read(&spans, stored, 1);
        decoder.decode_as(&spans, read, (T::DTYPE, &mut values), &mut flags)?;
    }
    if !T::DTYPE.part().is_float() && flags.contains(&1) {
        return Err(Error::input(format!(
            "some of its values are missing, which {} cannot show; read it as floats, to get NaN there",
            T::DTYPE
        )));
    }
    Ok(ArrayD::from_shape_vec(whole.shape, elements(&values).to_vec())?)
}
