//! Elements that are missing by their place, whatever they hold.

use std::sync::{Arc, OnceLock};

use super::{ElementMask, Missing};
use crate::array::{Buffer, DType, LazyArray, Region, nonzero};
use crate::error::Result;
use crate::source::description::View;
use crate::source::{ArrayPath, Selection};

#[derive(Clone)]
pub(crate) struct DeclaredMask {
    /// Such as `the pixel mask /entry/mask`. It goes into fingerprints.
    pub name: String,
    /// The array's axes that it lies along, rising.
    pub axes: Vec<usize>,
    /// Nothing was measured or computed there, so a job leaves out the positions that it covers.
    pub is_of_positions: bool,
    /// Nothing is stored there, and it reads as a fill value. `--absent fill` and a copy take that.
    pub is_of_holes: bool,
    /// It is opened for each reading, since an open array keeps its last decoded chunk.
    open: Arc<dyn Fn() -> Result<LazyArray> + Send + Sync>,
    digest: Arc<OnceLock<Result<u64>>>,
}

impl DeclaredMask {
    /// `open` gives an array that is not 0 where an element is missing.
    pub(crate) fn new(
        name: String,
        axes: Vec<usize>,
        open: impl Fn() -> Result<LazyArray> + Send + Sync + 'static,
    ) -> Self {
        let (open, digest) = (Arc::new(open), Arc::default());
        Self { name, axes, is_of_positions: false, is_of_holes: false, open, digest }
    }

    pub(crate) fn in_file(name: String, axes: Vec<usize>, path: &ArrayPath) -> Self {
        let path = path.absolute();
        Self::new(name, axes, move || Ok(Selection::whole(crate::source::open(&path)?).into()))
    }

    /// The zeros of a mask that the user has given, and whatever is missing in it.
    pub(crate) fn zeros_of(name: &str, mask: Selection) -> Result<Self> {
        let (missing, axes) =
            (Missing::of_mask(&mask)?.map(Arc::new), (0..mask.shape.len()).collect());
        let stored = LazyArray::from(mask);
        let zeros =
            stored.clone().derive(Some(DType::Bool), stored.shape, move |mask, region, to| {
                let (mut values, mut flags) =
                    (Buffer::zeroed(region.len() * mask.dtype.size()), Vec::new());
                mask.read(region, &mut values)?;
                missing
                    .iter()
                    .for_each(|it| it.blank(region, (mask.dtype, &mut values), false, None));
                nonzero(mask.dtype, &values, &mut flags);
                to.iter_mut().zip(flags).for_each(|(zero, is_kept)| *zero = u8::from(!is_kept));
                Ok(())
            });
        Ok(Self::new(name.to_owned(), axes, move || Ok(zeros.clone())))
    }

    /// As a mask of another array, which has for each of its `count` axes this array's own, if any.
    pub(crate) fn moved(
        &self,
        count: usize,
        origin: impl Fn(usize) -> Option<usize>,
    ) -> Option<Self> {
        self.through(&View::Rearranged((0..count).map(origin).collect()))
    }

    pub(crate) fn of_positions(self) -> Self {
        Self { is_of_positions: true, ..self }
    }

    /// The same mask, opened only once. It then outlasts the replacing of its file.
    pub(in crate::source) fn kept_open(&self) -> Self {
        let (mask, opened) = (self.clone(), OnceLock::new());
        let open = move || match opened.get() {
            Some(values) => Ok(LazyArray::clone(values)),
            None => mask.open().map(|values| opened.get_or_init(|| values).clone()),
        };
        Self { open: Arc::new(open), ..self.clone() }
    }

    pub(crate) fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.open, &other.open)
    }

    /// Of the elements that it covers. Its clones share this, so thousands of parts that have one
    /// mask read it once.
    pub(in crate::source) fn digest(&self) -> Result<u64> {
        self.digest.get_or_init(|| Ok(ElementMask::declared(self)?.digest())).clone()
    }

    /// Whether it covers no element.
    pub(in crate::source) fn is_clear(&self) -> Result<bool> {
        let (values, mut stored) = (self.open()?, Buffer::default());
        for piece in Region::whole(&values.shape).pieces(1 << 20) {
            values.read(&piece, stored.reuse(piece.len() * values.dtype.size()))?;
            if stored.iter().fold(0, |any, byte| any | byte) != 0 {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub(crate) fn open(&self) -> Result<LazyArray> {
        (self.open)()
    }

    pub(crate) fn through(&self, view: &View) -> Option<Self> {
        let (axes, old, view) = (view.axes(&self.axes)?, self.clone(), view.clone());
        let open = Arc::new(move || Ok(view.values(&old.axes, old.open()?)));
        Some(Self { axes, open, digest: Arc::default(), ..self.clone() })
    }
}
