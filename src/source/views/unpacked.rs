//! Packed values, read as `f64` or pairs of them, with NaN for those that are missing.

use crate::array::{DType, Element, ElementVisitor, c_strides, elements, elements_mut};
use crate::error::{Error, Result};
use crate::option::names::VALUES_STORED;
use crate::simd::widely_vectorised;
use crate::source::description::values::{BLOCK, Invalid, Rules};
use crate::source::input::{OpenArray, Reader};
use crate::source::storage::absence::Absences;
use crate::source::storage::access::ChunkAccess;
use crate::source::storage::window::Window;
use crate::source::{Declared, Span};

struct Unpacked {
    inner: Box<dyn Reader>,
    unpacker: Unpacker,
}

pub(crate) struct Unpacker {
    stored: DType,
    packing: [f64; 2],
    rules: Rules,
}

/// Gives an array the type of its physical values. Unless that unpacks it, the missing ones are still there.
pub(in crate::source) fn as_physical(
    mut input: OpenArray,
    invalid: &[Invalid],
) -> Result<OpenArray> {
    match &input.about.description.values {
        declared if declared.is_packed() => return unpack(input, invalid),
        declared => input.info.dtype = declared.true_type(input.info.dtype),
    }
    Ok(input)
}

pub(in crate::source) fn unpack(mut input: OpenArray, invalid: &[Invalid]) -> Result<OpenArray> {
    if input.info.dtype.is_complex() {
        return Err(Error::input(format!(
            "it declares a packing of complex numbers; {VALUES_STORED} reads it as it is"
        )));
    }
    let declared = &input.about.description.values;
    let unpacker = Unpacker::new(declared, input.info.dtype, invalid)?;
    input.about.description = input.about.description.with_values(unpacker.unpacked(declared));
    input.reader = Box::new(Unpacked { inner: input.reader, unpacker });
    input.info.dtype = DType::F64;
    Ok(input)
}

impl Unpacker {
    pub(in crate::source) fn new(
        declared: &Declared,
        dtype: DType,
        invalid: &[Invalid],
    ) -> Result<Self> {
        let (stored, packing) =
            (declared.true_type(dtype), declared.packing().unwrap_or([1.0, 0.0]));
        Ok(Self { stored, packing, rules: Rules::new(declared, dtype, invalid)? })
    }

    /// The type of the values that it gives.
    pub(in crate::source) fn dtype(&self) -> DType {
        if self.stored.is_complex() { DType::ComplexF64 } else { DType::F64 }
    }

    /// The bytes of an element before it is unpacked.
    pub(in crate::source) fn stored_size(&self) -> usize {
        self.stored.size()
    }

    /// What holds of the values that it gives.
    pub(in crate::source) fn unpacked(&self, declared: &Declared) -> Declared {
        declared.unpacked(!self.rules.is_empty())
    }

    /// Fills `bytes` with those values, from the stored values at its end.
    pub(in crate::source) fn unpack(&self, bytes: &mut [u8]) {
        self.stored.dispatch(Unpacking(self, bytes));
    }
}

impl Reader for Unpacked {
    /// The stored values are read into the end of the target, and unpacked from its start.
    fn read(&self, spans: &[Span], target: Window<'_>, threads: usize) -> Result<()> {
        let (lens, size) =
            (Vec::from_iter(spans.iter().map(|span| span.len)), self.unpacker.stored.size());
        let mut axes = lens.iter().zip(c_strides(&lens, 8)).zip(target.strides);
        assert!(
            axes.all(|((&len, dense), &own)| len == 1 || dense == own),
            "only a virtual dataset scatters"
        );
        let count: usize = lens.iter().product();
        let bytes = &mut target.bytes[..8 * count];
        let tail =
            Window { bytes: &mut bytes[(8 - size) * count..], strides: &c_strides(&lens, size) };
        self.inner.read(spans, tail, threads)?;
        self.unpacker.unpack(bytes);
        Ok(())
    }

    fn packed(&self) -> Option<(&dyn Reader, &Unpacker)> {
        Some((&*self.inner, &self.unpacker))
    }

    fn find_absent(&self, spans: &[Span], marks: Window<'_>, found: &mut Absences) -> Result<()> {
        self.inner.find_absent(spans, marks, found)
    }

    fn prefetch(&self, spans: &[Span]) {
        self.inner.prefetch(spans);
    }

    fn chunk(&self) -> Option<Vec<usize>> {
        self.inner.chunk()
    }

    fn access(&self) -> ChunkAccess {
        self.inner.access()
    }

    fn scratch_bytes(&self) -> usize {
        self.inner.scratch_bytes()
    }
}

struct Unpacking<'a>(&'a Unpacker, &'a mut [u8]);

impl ElementVisitor for Unpacking<'_> {
    type Output = ();

    fn visit<T: Element>(self) {
        let Self(Unpacker { packing: [factor, offset], rules, .. }, bytes) = self;
        let least = rules.physical_bounds[0].unwrap_or(f64::NEG_INFINITY);
        let most = rules.physical_bounds[1].unwrap_or(f64::INFINITY);
        // A value on a bound may have been rounded past it when it was packed.
        let (least, most) = (least - factor.abs() / 2.0, most + factor.abs() / 2.0);
        let parts = if const { T::DTYPE.is_complex() } { 2 } else { 1 };
        let (count, mut stored) = (bytes.len() / (8 * parts), [T::default(); BLOCK]);
        for start in (0..count).step_by(BLOCK) {
            let (stored, mut flags) = (&mut stored[..BLOCK.min(count - start)], [0; BLOCK]);
            let from = &bytes[8 * parts * count - size_of::<T>() * (count - start)..];
            stored.copy_from_slice(elements(&from[..size_of_val(stored)]));
            let values = &mut elements_mut::<f64>(bytes)[parts * start..];
            if const { T::DTYPE.is_complex() } {
                rules.blank(stored, Some(&mut flags), T::default());
                for ((pair, stored), flag) in values.chunks_mut(2).zip(&*stored).zip(flags) {
                    let (real, imaginary) = stored.to_parts();
                    let physical = [real.float() * factor + offset, imaginary.float() * factor];
                    pair.copy_from_slice(&if flag == 0 { physical } else { [f64::NAN; 2] });
                }
                continue;
            }
            widely_vectorised(
                #[inline(always)]
                || {
                    rules.blank(stored, Some(&mut flags), T::default());
                    for ((value, stored), flag) in values.iter_mut().zip(&*stored).zip(&flags) {
                        let physical = stored.to_parts().0.float() * factor + offset;
                        let is_valid = (*flag == 0) & (physical >= least) & (physical <= most);
                        *value = if is_valid { physical } else { f64::NAN };
                    }
                },
            );
        }
    }
}
