//! Checked look-ups in the chunk index of HDF5's default format, a B-tree without checksums.
//!
//! The library trusts its keys. A damaged one makes a chunk look unwritten, or gives it another
//! chunk's place.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::facts::DatasetFacts;
use crate::error::{Error, Result};
use crate::h5::{ChunkAddress, RawFile, TreeRoot};
use crate::source::codecs::Cursor;
use crate::source::storage::cache::Recent;

/// A node's signature, and its type.
const NODE_START: &[u8] = b"TREE\x01";

/// Enough for a leaf for each of many threads. Each takes about 5 kB.
const KEPT_NODES: usize = 64;

/// A chunk's index along each axis, and then a 0 for the bytes of an element.
type Key = Vec<usize>;

pub(super) struct ChunkTree {
    file: RawFile,
    root: TreeRoot,
    /// How many chunks there are along each axis of a key.
    counts: Vec<usize>,
    /// By the address of their parent and their place in it, or `None` for the root.
    nodes: Recent<Option<(usize, usize)>, TreeNode>,
    /// The number of chunks, from a check of every node.
    whole_check: OnceLock<Result<usize>>,
}

struct TreeNode {
    address: usize,
    /// 0 for a leaf, whose children are chunks.
    level: u8,
    /// In rising order: the first key of each child, and then one that is past the last child's.
    keys: Vec<Key>,
    children: Vec<Child>,
    /// The keys that the node's ancestors lead to it.
    bounds: Range<Key>,
}

struct Child {
    address: usize,
    len: u64,
    filter_mask: u32,
}

impl ChunkTree {
    pub(super) fn open(facts: &DatasetFacts, file: RawFile, root: TreeRoot) -> Result<Self> {
        if root.chunk.len() != facts.shape.len() + 1 || root.chunk.contains(&0) {
            return Err(damaged("its chunks have an impossible shape"));
        }
        let counts = facts.shape.iter().zip(&root.chunk).map(|(len, &chunk)| len.div_ceil(chunk));
        let counts = counts.chain([1]).collect();
        Ok(Self {
            file,
            root,
            counts,
            nodes: Recent::new(KEPT_NODES),
            whole_check: OnceLock::new(),
        })
    }

    /// `None` if the chunk was never written. `cell` may go on into the axes of an element.
    pub(super) fn find(&self, cell: &[usize]) -> Result<Option<ChunkAddress>> {
        let found = self.descend(&[&cell[..self.counts.len() - 1], &[0]].concat())?;
        if found.is_none() {
            // The key that hides this chunk may be in a node that the look-up did not pass.
            self.count()?;
        }
        Ok(found)
    }

    pub(super) fn count(&self) -> Result<usize> {
        self.whole_check.get_or_init(|| self.check_below(&self.root_node()?)).clone()
    }

    fn descend(&self, key: &Key) -> Result<Option<ChunkAddress>> {
        let mut node = self.nodes.get(None, || self.root_node().map(Arc::new))?;
        loop {
            let place = node.keys.partition_point(|own| own <= key).checked_sub(1);
            let Some(place) = place.filter(|&place| place < node.children.len()) else {
                return Ok(None);
            };
            if node.level == 0 {
                let Child { address, len, filter_mask } = node.children[place];
                let found = ChunkAddress { offset: self.file.offset(address), len, filter_mask };
                return Ok((node.keys[place] == *key).then_some(found));
            }
            let read = || self.child_node(&node, place).map(Arc::new);
            node = self.nodes.get(Some((node.address, place)), read)?;
        }
    }

    fn check_below(&self, node: &TreeNode) -> Result<usize> {
        let mut count = if node.level == 0 { node.children.len() } else { 0 };
        for place in 0..node.children.len() {
            if node.level > 0 {
                count += self.check_below(&self.child_node(node, place)?)?;
            } else if node.keys[place].iter().zip(&self.counts).any(|(at, count)| at >= count) {
                return Err(damaged("a chunk lies outside the array"));
            }
        }
        Ok(count)
    }

    fn root_node(&self) -> Result<TreeNode> {
        self.read_node(self.root.address, Key::new()..vec![usize::MAX])
    }

    fn child_node(&self, parent: &TreeNode, place: usize) -> Result<TreeNode> {
        let start = (&parent.keys[place]).max(&parent.bounds.start).clone();
        let end = (&parent.keys[place + 1]).min(&parent.bounds.end).clone();
        let child = self.read_node(parent.children[place].address, start..end)?;
        if child.level != parent.level - 1 || child.children.is_empty() {
            return Err(damaged("a node is out of place"));
        }
        Ok(child)
    }

    fn read_node(&self, address: usize, bounds: Range<Key>) -> Result<TreeNode> {
        let address_bytes = self.file.address_bytes;
        let head = self.file.read(address, 8)?;
        if !head.starts_with(NODE_START) {
            return Err(damaged("a node is missing"));
        }
        let (level, count) = (head[5], usize::from(u16::from_le_bytes([head[6], head[7]])));
        // The addresses of the node's two neighbours come first, and then keys and children in turn.
        let key_bytes = 8 + 8 * self.root.chunk.len();
        let body_bytes = count * (key_bytes + address_bytes) + key_bytes;
        let body = self.file.read(address + head.len() + 2 * address_bytes, body_bytes)?;
        let mut body = Cursor(&body);
        let mut node = TreeNode { address, level, keys: Vec::new(), children: Vec::new(), bounds };
        for place in 0..=count {
            let (len, filter_mask) = (body.little_endian(4)? as u64, body.little_endian(4)? as u32);
            let mut key = Key::with_capacity(self.root.chunk.len());
            for &chunk in &self.root.chunk {
                let start = body.little_endian(8)?;
                if place < count && !start.is_multiple_of(chunk) {
                    return Err(damaged("a chunk lies off the grid"));
                }
                key.push(start / chunk);
            }
            let is_chunk = level == 0 && place < count;
            if node.keys.last().is_some_and(|last| *last >= key)
                || is_chunk && !node.bounds.contains(&key)
            {
                return Err(damaged("its keys are out of order"));
            }
            if is_chunk && len == 0 {
                return Err(damaged("a chunk has no bytes"));
            }
            node.keys.push(key);
            if place < count {
                let address = body.little_endian(address_bytes)?;
                node.children.push(Child { address, len, filter_mask });
            }
        }
        Ok(node)
    }
}

pub(super) fn damaged(reason: &str) -> Error {
    Error::input(format!(
        "the dataset's index of chunks is damaged ({reason}); restore the file from a copy"
    ))
}
