//! Reading a box whole, with little memory besides the values.

use crate::array::{
    Buffer, Element, Region, check_conversion, convert, elements, leading_box, nonzero,
    plain_bytes_mut,
};
use crate::error::Result;
use crate::source::{Selection, set_nan};

const PIECE_BYTES: usize = 2 << 20;
/// A read lists the chunks that it crosses along each axis.
const BYTES_PER_CROSSED_CHUNK: usize = 80;
const CONVERTED_AT_ONCE: usize = 8 << 10;

/// The most that [`read_converted`] holds besides the values that it returns.
pub(super) fn working_bytes<T: Element>(selection: &Selection, region: &Region) -> usize {
    let (info, piece) = (selection.source.info(), piece_shape::<T>(selection, region));
    let piece_bytes = piece.iter().product::<usize>() * info.dtype.size();
    let mut decoder = selection.scratch_bytes();
    if info.chunk.as_ref() == Some(&piece) && selection.shape == info.shape {
        // A whole chunk is decoded straight into its target.
        decoder = decoder.checked_sub(piece_bytes).unwrap_or(decoder);
    }
    let crossed = piece.iter().enumerate().map(|(axis, len)| match selection.chunk_extent(axis) {
        Some(extent) => len.div_ceil(extent),
        None => 0,
    });
    let lists = crossed.sum::<usize>().saturating_mul(BYTES_PER_CROSSED_CHUNK);
    let buffer = if is_read_in_place::<T>(selection) { 0 } else { piece_bytes };
    let flags = if selection.missing.is_some() { piece_bytes / info.dtype.size() } else { 0 };
    lists.saturating_add(decoder + buffer + flags)
}

/// Does what [`Selection::read`] does.
pub(super) type ReadBox<'a> = &'a dyn Fn(&Selection, &Region, &mut [u8]) -> Result<()>;

pub(super) const ON_ONE_THREAD: ReadBox<'_> = &|array, region, to| array.read(region, to, 1);

pub(super) fn read_converted<T: Element>(
    selection: &Selection,
    region: &Region,
    read: ReadBox<'_>,
) -> Result<Vec<T>> {
    let (dtype, size) = (selection.dtype(), selection.dtype().size());
    check_conversion(dtype, T::DTYPE)?;
    let mut values = vec![T::default(); region.len()];
    if is_read_in_place::<T>(selection) {
        read(selection, region, plain_bytes_mut(&mut values).expect("not bool"))?;
        return Ok(values);
    }
    let (mut stored, mut converted, mut flags) = (Buffer::default(), Buffer::default(), Vec::new());
    for piece in region.tiles(piece_shape::<T>(selection, region)) {
        read(selection, &piece, stored.reuse(piece.len() * size))?;
        if let Some(missing) = &selection.missing {
            flags = vec![0; piece.len()];
            missing.blank(&piece, (dtype, &mut stored), false, Some(&mut flags));
        }
        let (mut rest, mut flags) = (&stored[..], &flags[..]);
        piece.try_for_each_run(region, |run| -> Result<()> {
            for target in values[run].chunks_mut(CONVERTED_AT_ONCE) {
                let source = rest.split_off(..target.len() * size).expect("runs cover the piece");
                convert(dtype, source, T::DTYPE, converted.reuse(size_of_val(target)))?;
                if let Some(flags) = flags.split_off(..target.len()) {
                    set_nan(T::DTYPE, &mut converted, flags);
                }
                target.copy_from_slice(elements(&converted));
            }
            Ok(())
        })?;
    }
    Ok(values)
}

/// Which elements of a box are missing, unless none can be.
pub(super) fn read_missing(
    selection: &Selection,
    region: &Region,
    read: ReadBox<'_>,
) -> Result<Option<Vec<bool>>> {
    let Some(missing) = &selection.missing else { return Ok(None) };
    let (dtype, mut all) = (selection.dtype(), vec![false; region.len()]);
    let user_flags = missing.flags.as_ref().map(|it| it.open()).transpose()?;
    let (mut stored, mut flagged) = (Buffer::default(), Vec::new());
    for piece in region.tiles(whole_chunks(selection, region, PIECE_BYTES / dtype.size())) {
        let mut flags = vec![0; piece.len()];
        if let Some(array) = &user_flags {
            array.read(&piece, stored.reuse(piece.len() * array.dtype.size()))?;
            nonzero(array.dtype, &stored, &mut flagged);
            flags.iter_mut().zip(&flagged).for_each(|(flag, &is)| *flag = u8::from(is));
        }
        read(selection, &piece, stored.reuse(piece.len() * dtype.size()))?;
        missing.blank(&piece, (dtype, &mut stored), false, Some(&mut flags));
        let mut flags = flags.into_iter();
        piece.try_for_each_run(region, |run| -> Result<()> {
            all[run].iter_mut().zip(&mut flags).for_each(|(is, flag)| *is = flag != 0);
            Ok(())
        })?;
    }
    Ok(Some(all))
}

fn is_read_in_place<T: Element>(selection: &Selection) -> bool {
    selection.dtype() == T::DTYPE
        && selection.missing.is_none()
        && plain_bytes_mut::<T>(&mut []).is_some()
}

/// What is read at a time.
fn piece_shape<T: Element>(selection: &Selection, region: &Region) -> Vec<usize> {
    if is_read_in_place::<T>(selection) {
        return region.shape.clone();
    }
    whole_chunks(selection, region, PIECE_BYTES / selection.dtype().size())
}

/// A shape of up to `len` elements, or of one chunk, in which no chunk is decoded over and over.
pub(super) fn whole_chunks(selection: &Selection, region: &Region, len: usize) -> Vec<usize> {
    let lens = || region.shape.iter().map(|&len| len.max(1));
    let extent = |(axis, len): (usize, usize)| selection.chunk_extent(axis).unwrap_or(1).min(len);
    let chunk: Vec<_> = lens().enumerate().map(extent).collect();
    let room = len / chunk.iter().product::<usize>();
    let counts = leading_box(lens().zip(&chunk).map(|(len, &extent)| len.div_ceil(extent)), room);
    lens().zip(chunk).zip(counts).map(|((len, extent), count)| len.min(extent * count)).collect()
}
