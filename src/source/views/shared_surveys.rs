//! What is costly to find out about the inputs, as one rank hands it to the others.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use serde_bytes::ByteBuf;

use super::part_table::PartTable;
use crate::array::lock;
use crate::error::{Error, Result};
use crate::source::ArrayPath;
use crate::source::live::Phase;

/// The most of [`Surveys::values`] that is kept and sent.
const KEPT_BYTES: usize = 4 << 20;

/// The tables of a job's joined arrays, and the values that `setup` has gathered from many chunks.
/// Rank 0 sends them to the others, so that not every rank opens every file or decodes every chunk.
#[derive(Default)]
pub(crate) struct Surveys {
    tables: Mutex<Vec<(String, Arc<PartTable>)>>,
    values: Mutex<BTreeMap<String, ByteBuf>>,
    waits_for_rank_0: bool,
    has_waited: AtomicBool,
}

impl Surveys {
    /// For a rank that is sent its tables. It fails rather than survey the files itself.
    pub(crate) fn waiting() -> Self {
        Self { waits_for_rank_0: true, ..Self::default() }
    }

    pub(crate) fn has_waited(&self) -> bool {
        self.has_waited.load(Relaxed)
    }

    /// Numbered names compress to almost nothing.
    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        let (tables, values) = (lock(&self.tables), lock(&self.values));
        if tables.is_empty() && values.is_empty() {
            return Vec::new();
        }
        let mut encoder = zstd::Encoder::new(Vec::new(), 1).expect("memory");
        let tables: Vec<_> = tables.iter().map(|(key, table)| (key, &**table)).collect();
        rmp_serde::encode::write(&mut std::io::BufWriter::new(&mut encoder), &(tables, &*values))
            .expect("plain data");
        encoder.finish().expect("memory")
    }

    pub(crate) fn from_bytes(bytes: &[u8]) -> Result<Self> {
        if bytes.is_empty() {
            return Ok(Self::default());
        }
        let stream = std::io::BufReader::new(zstd::Decoder::new(bytes)?);
        let (tables, values): (Vec<(String, PartTable)>, _) =
            rmp_serde::from_read(stream).map_err(Error::io)?;
        let tables = tables.into_iter().map(|(key, table)| (key, Arc::new(table))).collect();
        Ok(Self { tables: Mutex::new(tables), values: Mutex::new(values), ..Self::default() })
    }

    pub(in crate::source) fn table(
        &self,
        (path, phase): (&ArrayPath, Phase),
        make: impl FnOnce() -> Result<PartTable>,
    ) -> Result<Arc<PartTable>> {
        let key = format!("{:?} {phase:?}", path.absolute());
        if let Some((_, table)) = lock(&self.tables).iter().find(|(own, _)| *own == key) {
            return Ok(table.clone());
        }
        self.check_may_look()?;
        let table = Arc::new(make()?);
        lock(&self.tables).push((key, table.clone()));
        Ok(table)
    }

    /// Fills `target` with the values that `key` stands for, by `read` unless they are kept.
    pub(in crate::source) fn values(
        &self,
        key: String,
        target: &mut [u8],
        read: impl FnOnce(&mut [u8]) -> Result<()>,
    ) -> Result<()> {
        let mut kept = lock(&self.values);
        if let Some(values) = kept.get(&key) {
            target.copy_from_slice(values);
            return Ok(());
        }
        if kept.values().map(|it| it.len()).sum::<usize>() + target.len() > KEPT_BYTES {
            return read(target);
        }
        self.check_may_look()?;
        read(target)?;
        kept.insert(key, target.to_vec().into());
        Ok(())
    }

    fn check_may_look(&self) -> Result<()> {
        if self.waits_for_rank_0 {
            self.has_waited.store(true, Relaxed);
            return Err(Error::input("rank 0 has yet to look at it"));
        }
        Ok(())
    }
}
