//! Shapes and indices in C order.

/// As in HDF5.
pub(crate) const MAX_AXES: usize = 32;

/// A shape or an index as NumPy prints it: `(3, 4)`, `(3,)`.
pub(crate) fn shape_text(shape: &[usize]) -> String {
    let lengths: Vec<_> = shape.iter().map(usize::to_string).collect();
    format!("({}{})", lengths.join(", "), if shape.len() == 1 { "," } else { "" })
}

/// The bytes of an array, or `None` if its shape is too large to index.
pub(crate) fn checked_bytes(shape: &[usize], element_size: usize) -> Option<usize> {
    let span = shape.iter().try_fold(element_size, |bytes, &len| bytes.checked_mul(len.max(1)))?;
    isize::try_from(span).ok()?;
    Some(if shape.contains(&0) { 0 } else { span })
}

/// The N-d index of element number `flat`.
pub(crate) fn unravel(mut flat: usize, shape: &[usize]) -> Vec<usize> {
    let mut index = vec![0; shape.len()];
    for (slot, &len) in index.iter_mut().zip(shape).rev() {
        *slot = flat % len;
        flat /= len;
    }
    index
}

/// The inverse of [`unravel`], from each axis's index and length.
pub(crate) fn ravel(axes: impl IntoIterator<Item = (usize, usize)>) -> usize {
    axes.into_iter().fold(0, |flat, (index, len)| flat * len + index)
}

/// How far apart neighbours lie along each axis, where an element takes `element_size`.
pub(crate) fn c_strides(shape: &[usize], element_size: usize) -> Vec<usize> {
    let mut strides = vec![element_size; shape.len()];
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = strides[axis] * shape[axis];
    }
    strides
}

/// The largest box of at most `room` elements, or one, within `bounds` that is a run of their C order.
pub(crate) fn leading_box(bounds: impl IntoIterator<Item = usize>, room: usize) -> Vec<usize> {
    let (mut shape, mut room) = (Vec::from_iter(bounds), room.max(1));
    for len in shape.iter_mut().rev() {
        *len = (*len).clamp(1, room);
        room /= *len;
    }
    shape
}
