//! An array cut into chunks of one shape.

use serde::{Deserialize, Serialize};

use super::{Region, leading_box, unravel};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Chunking {
    pub shape: Vec<usize>,
    /// No length is 0.
    pub chunk: Vec<usize>,
}

impl Chunking {
    pub(crate) fn new(shape: &[usize], chunk: impl IntoIterator<Item = usize>) -> Self {
        let chunk = chunk.into_iter().zip(shape).map(|(chunk, &len)| chunk.min(len).max(1));
        Self { shape: shape.to_vec(), chunk: chunk.collect() }
    }

    /// The user's `--chunks`, if they apply to an array of `shape`. A negative length is a whole axis.
    pub(crate) fn chosen(chunks: Option<&[isize]>, shape: &[usize]) -> Option<Self> {
        let lengths = chunks.filter(|chunks| chunks.len() == shape.len())?.iter();
        Some(Self::new(shape, lengths.map(|&len| len.try_into().unwrap_or(usize::MAX))))
    }

    /// Joins neighbouring chunks into ones of up to `most` elements.
    pub(crate) fn grown(&self, most: usize) -> Self {
        let joined = leading_box(self.counts(), most / self.chunk_len());
        Self::new(&self.shape, self.chunk.iter().zip(joined).map(|(len, count)| len * count))
    }

    pub(crate) fn chunk_len(&self) -> usize {
        self.chunk.iter().product()
    }

    /// How many chunks there are along each axis.
    pub(crate) fn counts(&self) -> Vec<usize> {
        self.shape.iter().zip(&self.chunk).map(|(len, chunk)| len.div_ceil(*chunk)).collect()
    }

    pub(crate) fn count(&self) -> usize {
        self.counts().iter().product()
    }

    /// The elements in a box of chunks.
    pub(crate) fn region(&self, cells: &Region) -> Region {
        let axes = cells.ranges().zip(&self.chunk).zip(&self.shape);
        axes.map(|((range, chunk), &len)| range.start * chunk..len.min(range.end * chunk)).collect()
    }

    /// The chunk that has this number in C order, as a box of chunks.
    pub(crate) fn cell(&self, number: usize) -> Region {
        Region { start: unravel(number, &self.counts()), shape: vec![1; self.shape.len()] }
    }

    /// The chunks that overlap a box that is not empty.
    pub(crate) fn cells_touching(&self, region: &Region) -> Region {
        let axes = region.ranges().zip(&self.chunk);
        axes.map(|(range, &chunk)| range.start / chunk..range.end.div_ceil(chunk)).collect()
    }

    /// The numbers of a box of chunks, in rising order.
    pub(crate) fn numbers(&self, cells: &Region) -> Vec<usize> {
        let mut numbers = Vec::with_capacity(cells.len());
        let Ok(()) = cells.try_for_each_run(&Region::whole(&self.counts()), |run| {
            numbers.extend(run);
            Ok::<_, std::convert::Infallible>(())
        });
        numbers
    }

    /// The elements of each chunk, in C order.
    pub(crate) fn regions(&self) -> impl Iterator<Item = Region> + use<> {
        Region::whole(&self.shape).tiles(self.chunk.clone())
    }
}
