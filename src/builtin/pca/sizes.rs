//! How many vectors the search holds. That follows from the shape alone, so memory changes no bit.

/// Up to this length, the whole covariance costs no more than a few rounds of a search.
const NARROW_LEN: usize = 256;
/// The most elements that one pass sums, unless one vector has more.
const SUMMED_LEN: usize = 1 << 20;
/// A search that would hold more elements keeps its vectors on disk.
const HELD_LEN: usize = 3 << 20;
/// So much of each vector is read at a time.
pub(super) const PANEL_COLUMNS: usize = 2048;
/// The matrix products work on this many vectors at a time.
const LANES: usize = 8;
/// Vectors beyond those asked for. They speed the search up, and show where the noise floor lies.
const SPARE: usize = 8;

#[derive(Clone, Copy, Debug)]
pub(super) struct Sizes {
    pub components: usize,
    /// The elements of one measurement.
    pub len: usize,
    /// The vectors that a round multiplies by the covariance, unless the signal is narrow.
    pub width: usize,
    /// Those that one pass multiplies. It divides the width.
    pub at_once: usize,
    /// How many of the best vectors stay when the basis is full.
    pub kept: usize,
    /// The vectors in a full basis.
    pub most: usize,
}

impl Sizes {
    pub(super) fn new(components: usize, len: usize) -> Self {
        let width = (components + SPARE).next_multiple_of(LANES);
        if len <= NARROW_LEN.max(6 * width) {
            return Self { components, len, width, at_once: len, kept: len, most: len };
        }
        if width.saturating_mul(len) <= SUMMED_LEN {
            let (kept, most) = (2 * width, 5 * width);
            return Self { components, len, width, at_once: width, kept, most };
        }
        let least = components + SPARE / 2;
        let at_once = least.div_ceil(least.div_ceil((SUMMED_LEN / len).max(1)));
        let width = least.next_multiple_of(at_once);
        Self { components, len, width, at_once, kept: width, most: 3 * width }
    }

    /// Whether one pass sums the whole covariance.
    pub(super) fn is_narrow(&self) -> bool {
        self.at_once == self.len
    }

    /// A full basis, what replaces it, and the components.
    fn most_vectors(&self) -> usize {
        self.most + self.kept + self.at_once + self.components
    }

    pub(super) fn is_on_disk(&self) -> bool {
        !self.is_narrow() && self.most_vectors().saturating_mul(self.len) > HELD_LEN
    }

    /// What a pass holds of a search on disk: the block that it multiplies, and the channels, of
    /// which the allocator may keep the earlier pass's too. The program itself has grown by then.
    pub(super) fn pass_bytes(&self) -> usize {
        const MOST_KEPT_BYTES: usize = 32 << 20;
        const GROWTH_BYTES: usize = 4 << 20;
        let vector = self.len * size_of::<f64>();
        (self.at_once + 3) * vector + (3 * vector).min(MOST_KEPT_BYTES) + GROWTH_BYTES
    }

    /// The most that a rank holds between two passes: the vectors, or a panel of them and two
    /// blocks; a few arrays like the mean; and the matrices of the small eigenproblem.
    pub(super) fn peak_bytes(&self, may_have_gaps: bool) -> usize {
        let (vectors, panel) = match self.is_on_disk() {
            true => (2 * self.at_once, self.most_vectors() * PANEL_COLUMNS),
            false => (self.most_vectors(), 0),
        };
        let whole = (vectors + if may_have_gaps { 9 } else { 6 }).saturating_mul(self.len);
        let small = self.most.saturating_mul(self.most).saturating_mul(6);
        whole.saturating_add(panel).saturating_add(small).saturating_mul(size_of::<f64>())
    }
}
