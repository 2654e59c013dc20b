//! What a hook may hand over as the values of a result.

use ndarray::{
    ArrayBase, ArrayRef, ArrayView, ArrayViewMut, Data, Dimension, Ix0, Ix1, aview0, aview1,
};

use crate::array::Element;

/// An array or view with elements `T` and dimension `D`, or a reference to one. A `Vec` or a slice
/// serves for `Ix1`, and a single number for `Ix0`.
#[diagnostic::on_unimplemented(
    message = "this result takes an array of `{T}` with dimension `{D}`, not `{Self}`"
)]
pub trait Values<T, D>: sealed::Viewed<T, D> {}

impl<T, D, V: sealed::Viewed<T, D> + ?Sized> Values<T, D> for V {}

/// Copies into an array of the same shape in C order. `assign` is several times slower than a plain copy.
pub(super) fn copy_values<T: Copy, D: Dimension>(values: &ArrayView<'_, T, D>, target: &mut [T]) {
    match values.as_slice() {
        Some(values) => target.copy_from_slice(values),
        None => ArrayViewMut::from_shape(values.raw_dim(), target)
            .expect("the shapes are the same")
            .assign(values),
    }
}

pub(super) mod sealed {
    #[diagnostic::on_unimplemented(
        message = "this result takes an array of `{T}` with dimension `{D}`, not `{Self}`"
    )]
    pub trait Viewed<T, D> {
        fn viewed(&self) -> ndarray::ArrayView<'_, T, D>;
    }
}

/// For each type, and for a reference to it.
macro_rules! viewed {
    ($([$($generics:tt)*] $type:ty, $dim:ty, $view:expr;)*) => {$(
        impl<$($generics)*> sealed::Viewed<T, $dim> for $type {
            fn viewed(&self) -> ArrayView<'_, T, $dim> {
                $view(self)
            }
        }

        impl<$($generics)*> sealed::Viewed<T, $dim> for &$type {
            fn viewed(&self) -> ArrayView<'_, T, $dim> {
                $view(*self)
            }
        }
    )*};
}

viewed! {
    [T, D: Dimension, S: Data<Elem = T>] ArrayBase<S, D>, D, ArrayRef::view;
    [T, D: Dimension] ArrayRef<T, D>, D, ArrayRef::view;
    [T] [T], Ix1, aview1;
    [T, const N: usize] [T; N], Ix1, aview1;
    [T] Vec<T>, Ix1, aview1;
}

impl<T: Element> sealed::Viewed<T, Ix0> for T {
    fn viewed(&self) -> ArrayView<'_, T, Ix0> {
        aview0(self)
    }
}
