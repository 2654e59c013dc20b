//! Reading physical values outside a job, a slice at a time.

use super::description::values::{ElementMask, Rules};
use super::views::Unpacker;
use super::{AxisSlice, Declared, DeclaredMask, Missing, Span, View, set_nan};
use crate::array::{Buffer, DType, Region, convert};
use crate::error::Result;

/// Applies what is declared of an array. Unlike a job, it reads only the part of a mask that a
/// slice needs.
pub(crate) struct Decoder {
    stored: DType,
    dtype: DType,
    unpacker: Option<Unpacker>,
    /// They hold of the values once those are unpacked.
    rules: Rules,
    masks: Vec<DeclaredMask>,
}

impl Decoder {
    pub(crate) fn new(declared: &Declared, stored: DType) -> Result<Self> {
        let unpacker =
            declared.is_packed().then(|| Unpacker::new(declared, stored, &[])).transpose()?;
        let (dtype, rules) = match &unpacker {
            Some(it) => (it.dtype(), Rules::new(&it.unpacked(declared), it.dtype(), &[])?),
            None => (declared.true_type(stored), Rules::new(declared, stored, &[])?),
        };
        let masks = declared.masks.iter().map(DeclaredMask::kept_open).collect();
        Ok(Self { stored, dtype, unpacker, rules, masks })
    }

    /// The type of the physical values.
    pub(crate) fn dtype(&self) -> DType {
        self.dtype
    }

    pub(crate) fn can_be_missing(&self) -> bool {
        !self.rules.is_empty() || !self.masks.is_empty()
    }

    /// Whether the stored values are the physical ones, and all valid.
    pub(crate) fn is_plain(&self) -> bool {
        self.dtype == self.stored && self.unpacker.is_none() && !self.can_be_missing()
    }

    /// Fills `target` with a slice that is not empty, whose stored values `read` gives. What is
    /// missing becomes NaN, or 0 where there is no NaN. If anything can be missing, `flags` gets a
    /// byte for each element, which is 1 where it is; otherwise it is left empty.
    pub(crate) fn decode(
        &self,
        spans: &[Span],
        read: impl FnOnce(&mut [u8]) -> Result<()>,
        target: &mut [u8],
        flags: &mut Vec<u8>,
    ) -> Result<()> {
        let held = Region::whole(&Vec::from_iter(spans.iter().map(|span| span.len)));
        read(&mut target[held.len() * (self.dtype.size() - self.stored.size())..])?;
        self.unpacker.iter().for_each(|unpacker| unpacker.unpack(target));
        flags.clear();
        if self.can_be_missing() {
            flags.resize(held.len(), 0);
            self.missing_in(spans)?.blank(&held, (self.dtype, target), true, Some(flags));
        }
        Ok(())
    }

    /// As [`Decoder::decode`], for a `target` of another type.
    pub(crate) fn decode_as(
        &self,
        spans: &[Span],
        read: impl FnOnce(&mut [u8]) -> Result<()>,
        (dtype, target): (DType, &mut [u8]),
        flags: &mut Vec<u8>,
    ) -> Result<()> {
        if dtype == self.dtype {
            return self.decode(spans, read, target, flags);
        }
        let mut own = Buffer::zeroed(target.len() / dtype.size() * self.dtype.size());
        self.decode(spans, read, &mut own, flags)?;
        convert(self.dtype, &own, dtype, target)?;
        set_nan(dtype, target, flags);
        Ok(())
    }

    fn missing_in(&self, spans: &[Span]) -> Result<Missing> {
        let slice = |&Span { start, step, len }: &Span| AxisSlice {
            first: start,
            step: step as isize,
            len,
            dropped: false,
        };
        let view = View::Sliced(spans.iter().map(slice).collect());
        let masks = self.masks.iter().filter_map(|mask| mask.through(&view));
        let masks = masks.map(|mask| ElementMask::declared(&mask).map(|read| (mask, read)));
        Ok(Missing { rules: self.rules.clone(), masks: masks.collect::<Result<_>>()?, flags: None })
    }
}
