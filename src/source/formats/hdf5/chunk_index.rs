//! The kinds of chunk index that are read without the library.

use super::chunk_array::ChunkArray;
use super::chunk_tree::ChunkTree;
use super::facts::DatasetFacts;
use crate::error::Result;
use crate::h5::{self, ChunkAddress, Plain, RawFile};

pub(super) enum ChunkIndex {
    Tree(ChunkTree),
    Array(ChunkArray),
}

impl ChunkIndex {
    /// `None` if a chunked dataset has another kind, or none yet.
    pub(super) fn open(facts: &DatasetFacts) -> Result<Option<Self>> {
        let file = RawFile::new(&facts.dataset.file().plain()?)?;
        let header = h5::object_address(&facts.dataset)? as usize;
        if let Some(root) = file.tree_root(header)? {
            return Ok(Some(Self::Tree(ChunkTree::open(facts, file, root)?)));
        }
        let root = file.array_root(header)?;
        Ok(root.and_then(|root| ChunkArray::open(facts, file, &root)).map(Self::Array))
    }

    /// `None` if the chunk was never written. `cell` may go on into the axes of an element.
    pub(super) fn find(&self, cell: &[usize]) -> Result<Option<ChunkAddress>> {
        match self {
            Self::Tree(tree) => tree.find(cell),
            Self::Array(array) => array.find(cell),
        }
    }

    /// How many chunks were written.
    pub(super) fn count(&self) -> Result<usize> {
        match self {
            Self::Tree(tree) => tree.count(),
            Self::Array(array) => array.count(),
        }
    }
}
