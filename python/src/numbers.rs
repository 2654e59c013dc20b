//! A hook's plain values, as numbers of a result's type.

use std::ffi::CStr;
use std::mem::MaybeUninit;

use pyo3::buffer::{Element, ElementType};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyFloat, PyInt, PyList, PyTuple, PyType};

/// NumPy is as quick on larger arrays.
pub(crate) const MOST_ELEMENTS: usize = 4096;

/// Each conversion is `None` where it would damage the value.
pub(crate) trait Number: Element + Default + PartialOrd + 'static {
    /// What marks a missing integer.
    const MARK: Option<Self>;

    fn from_bytes(bytes: &[u8]) -> Self;
    fn push_bytes(self, bytes: &mut Vec<u8>);
    fn from_int(value: i64) -> Option<Self>;
    fn from_float(value: f64, may_round: bool) -> Option<Self>;
    /// `None` if the sum overflows.
    fn plus(self, other: Self) -> Option<Self>;
    fn is_nan(self) -> bool;
    /// Whether the two are 0.0 and -0.0.
    fn is_other_zero(self, other: Self) -> bool;
}

macro_rules! bytes {
    () => {
        fn from_bytes(bytes: &[u8]) -> Self {
            Self::from_ne_bytes(bytes.try_into().expect("one element"))
        }
        fn push_bytes(self, bytes: &mut Vec<u8>) {
            bytes.extend(self.to_ne_bytes());
        }
    };
}

macro_rules! integers {
    ($($type:ty)*) => {$(
        impl Number for $type {
            const MARK: Option<Self> = Some(Self::MAX);
            bytes!();
            fn from_int(value: i64) -> Option<Self> {
                value.try_into().ok()
            }
            fn from_float(_: f64, _: bool) -> Option<Self> {
                None
            }
            fn plus(self, other: Self) -> Option<Self> {
                self.checked_add(other)
            }
            fn is_nan(self) -> bool {
                false
            }
            fn is_other_zero(self, _: Self) -> bool {
                false
            }
        }
    )*};
}

macro_rules! floats {
    ($($type:ty)*) => {$(
        impl Number for $type {
            const MARK: Option<Self> = None;
            bytes!();
            fn from_int(value: i64) -> Option<Self> {
                (value.unsigned_abs() <= 1 << Self::MANTISSA_DIGITS).then_some(value as Self)
            }
            fn from_float(value: f64, may_round: bool) -> Option<Self> {
                let cast = value as Self;
                let is_kept = (f64::from(cast) == value) | value.is_nan();
                (is_kept | may_round & cast.is_finite()).then_some(cast)
            }
            fn plus(self, other: Self) -> Option<Self> {
                let sum = self + other;
                (sum.is_finite() | !self.is_finite() & other.is_finite()).then_some(sum)
            }
            fn is_nan(self) -> bool {
                self.is_nan()
            }
            fn is_other_zero(self, other: Self) -> bool {
                (self == other) & (self.is_sign_negative() != other.is_sign_negative())
            }
        }
    )*};
}

integers!(u8 u16 u32 u64 i8 i16 i32 i64);
floats!(f32 f64);

/// Reads numbers, NumPy's own arrays, and lists and tuples of those. Each method gives `None` for
/// anything else, for another shape, and for a value that does not fit.
pub(crate) struct NumberReader<T> {
    pub numbers: Vec<T>,
    /// `T` is `u8`, and stands for a bool.
    pub is_bool: bool,
    pub may_round: bool,
}

impl<T: Number> NumberReader<T> {
    /// With `has_rows`, the value has a first axis of any length before `shape`.
    pub fn read(
        &mut self,
        value: &Bound<'_, PyAny>,
        shape: &[usize],
        has_rows: bool,
    ) -> Option<()> {
        self.numbers.clear();
        self.push(value, shape, has_rows)
    }

    fn push(&mut self, value: &Bound<'_, PyAny>, shape: &[usize], has_rows: bool) -> Option<()> {
        static ARRAY: PyOnceLock<Py<PyType>> = PyOnceLock::new();
        static SCALAR: PyOnceLock<Py<PyType>> = PyOnceLock::new();
        let py = value.py();
        if value.is_exact_instance(ARRAY.import(py, "numpy", "ndarray").ok()?) {
            return self.push_array(&ArrayView::of(value)?, shape, has_rows);
        }
        if value.is_exact_instance_of::<PyList>() || value.is_exact_instance_of::<PyTuple>() {
            return self.push_items(value, shape, has_rows);
        }
        if has_rows || !shape.is_empty() {
            return None;
        }
        if let Ok(flag) = value.cast_exact::<PyBool>() {
            self.extend([T::from_int(flag.is_true().into())])
        } else if let Ok(float) = value.cast_exact::<PyFloat>() {
            self.extend([T::from_float(float.value(), self.may_round)])
        } else if value.is_exact_instance_of::<PyInt>() && !self.is_bool {
            self.extend([T::from_int(value.extract().ok()?)])
        } else if value.is_instance(SCALAR.import(py, "numpy", "generic").ok()?).ok()? {
            self.push_array(&ArrayView::of(value)?, shape, false)
        } else {
            None
        }
    }

    fn push_items(
        &mut self,
        list: &Bound<'_, PyAny>,
        shape: &[usize],
        has_rows: bool,
    ) -> Option<()> {
        let len = list.len().ok()?;
        let inner = if has_rows { shape } else { shape.get(1..)? };
        if !has_rows && shape[0] != len {
            return None;
        }
        let before = self.numbers.len();
        for item in list.try_iter().ok()? {
            self.push(&item.ok()?, inner, false)?;
        }
        // NumPy makes floats of a list that mixes signed and unsigned integers of 64 bits.
        let limits = (T::MARK.and(T::from_int(-1 << 53)), T::MARK.and(T::from_int(1 << 53)));
        let is_exact = |&it: &T| {
            limits.0.is_none_or(|least| least <= it) && limits.1.is_none_or(|most| it <= most)
        };
        self.numbers[before..].iter().all(is_exact).then_some(())
    }

    fn push_array(&mut self, array: &ArrayView<'_>, shape: &[usize], has_rows: bool) -> Option<()> {
        let own = array.shape();
        let is_empty_list = has_rows && matches!(own, [0]);
        // `!=` would call `memcmp`, which is slow on the address that an empty slice has.
        if !is_empty_list && own.get(usize::from(has_rows)..)?.iter().ne(shape) {
            return None;
        }
        if own.iter().product::<usize>() > MOST_ELEMENTS {
            return None;
        }
        // Another byte order, or a lack of alignment, has a prefix.
        let format = array.format();
        if !matches!(format.to_bytes(), [code] if b"?bBhHiIlLqQfd".contains(code)) {
            return None;
        }
        let mut copy = Vec::new();
        let (bytes, may_round) = (array.bytes(&mut copy)?, self.may_round);
        macro_rules! integers {
            ($type:ty) => {
                self.extend(each::<$type>(bytes).map(|it| T::from_int(it.try_into().ok()?)))
            };
        }
        use ElementType::{Bool, Float, SignedInteger, UnsignedInteger};
        match ElementType::from_format(format) {
            Bool => self.extend(bytes.iter().map(|&it| T::from_int((it != 0).into()))),
            _ if self.is_bool => None,
            _ if T::is_compatible_format(format) => self.extend(each(bytes).map(Some)),
            Float { bytes: 4 } => {
                self.extend(each::<f32>(bytes).map(|it| T::from_float(it.into(), may_round)))
            }
            Float { bytes: 8 } => self.extend(each(bytes).map(|it| T::from_float(it, may_round))),
            UnsignedInteger { bytes: 1 } => integers!(u8),
            UnsignedInteger { bytes: 2 } => integers!(u16),
            UnsignedInteger { bytes: 4 } => integers!(u32),
            UnsignedInteger { bytes: 8 } => integers!(u64),
            SignedInteger { bytes: 1 } => integers!(i8),
            SignedInteger { bytes: 2 } => integers!(i16),
            SignedInteger { bytes: 4 } => integers!(i32),
            SignedInteger { bytes: 8 } => integers!(i64),
            _ => None,
        }
    }

    /// It has no early exit, so that the compiler can use vector instructions.
    fn extend(&mut self, numbers: impl IntoIterator<Item = Option<T>>) -> Option<()> {
        let mut fits = true;
        self.numbers.extend(numbers.into_iter().map(|number| {
            fits &= number.is_some();
            number.unwrap_or_default()
        }));
        fits.then_some(())
    }
}

fn each<T: Number>(bytes: &[u8]) -> impl Iterator<Item = T> {
    bytes.chunks_exact(size_of::<T>()).map(T::from_bytes)
}

/// The memory of one of NumPy's arrays or scalars. Unlike `PyBuffer`, it may have no axes.
struct ArrayView<'py> {
    buffer: Box<ffi::Py_buffer>,
    _attached: Python<'py>,
}

impl<'py> ArrayView<'py> {
    fn of(value: &Bound<'py, PyAny>) -> Option<Self> {
        let mut buffer = Box::new(MaybeUninit::uninit());
        // SAFETY: the thread is attached, and both pointers are valid.
        if unsafe {
            ffi::PyObject_GetBuffer(value.as_ptr(), buffer.as_mut_ptr(), ffi::PyBUF_RECORDS_RO)
        } != 0
        {
            PyErr::take(value.py());
            return None;
        }
        // SAFETY: the call has filled it.
        Some(Self { buffer: unsafe { buffer.assume_init() }, _attached: value.py() })
    }

    fn shape(&self) -> &[usize] {
        match self.buffer.ndim as usize {
            0 => &[],
            // SAFETY: a shape was asked for, and no length is negative.
            axes => unsafe { std::slice::from_raw_parts(self.buffer.shape.cast(), axes) },
        }
    }

    fn format(&self) -> &CStr {
        // SAFETY: a format was asked for, and it lives as long as the buffer.
        unsafe { CStr::from_ptr(self.buffer.format) }
    }

    /// In C order, which `copy` holds if the array does not lie so.
    fn bytes<'a>(&'a self, copy: &'a mut Vec<u8>) -> Option<&'a [u8]> {
        let (buffer, len) = (&*self.buffer, self.buffer.len);
        if len == 0 {
            return Some(&[]);
        }
        // SAFETY: the buffer is held, and has `len` bytes, as `copy` does before it is written to.
        unsafe {
            if ffi::PyBuffer_IsContiguous(buffer, b'C' as _) != 0 {
                return Some(std::slice::from_raw_parts(buffer.buf.cast(), len as usize));
            }
            copy.resize(len as usize, 0);
            if ffi::PyBuffer_ToContiguous(copy.as_mut_ptr().cast(), buffer, len, b'C' as _) != 0 {
                ffi::PyErr_Clear();
                return None;
            }
        }
        Some(copy)
    }
}

impl Drop for ArrayView<'_> {
    fn drop(&mut self) {
        // SAFETY: the thread is still attached, and the buffer is released once.
        unsafe { ffi::PyBuffer_Release(&mut *self.buffer) }
    }
}
