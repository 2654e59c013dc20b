//! The tables of joined arrays, as one rank hands them to the others.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use super::survey::PartTable;
use crate::error::{Error, Result};
use crate::source::ArrayPath;
use crate::source::storage::cache::lock;

/// The tables that a job has made. Rank 0 makes them and sends them to the others, so that not
/// every rank opens every file.
#[derive(Default)]
pub(crate) struct Surveys {
    tables: Mutex<Vec<(String, Arc<PartTable>)>>,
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
        let tables = lock(&self.tables);
        if tables.is_empty() {
            return Vec::new();
        }
        let mut encoder = zstd::Encoder::new(Vec::new(), 1).expect("memory");
        let tables: Vec<_> = tables.iter().map(|(key, table)| (key, &**table)).collect();
        rmp_serde::encode::write(&mut std::io::BufWriter::new(&mut encoder), &tables)
            .expect("plain data");
        encoder.finish().expect("memory")
    }

    pub(crate) fn from_bytes(bytes: &[u8]) -> Result<Self> {
        if bytes.is_empty() {
            return Ok(Self::default());
        }
        let stream = std::io::BufReader::new(zstd::Decoder::new(bytes)?);
        let tables: Vec<(String, PartTable)> = rmp_serde::from_read(stream).map_err(Error::io)?;
        let tables = tables.into_iter().map(|(key, table)| (key, Arc::new(table))).collect();
        Ok(Self { tables: Mutex::new(tables), ..Self::default() })
    }

    pub(in crate::source) fn table(
        &self,
        path: &ArrayPath,
        make: impl FnOnce() -> Result<PartTable>,
    ) -> Result<Arc<PartTable>> {
        let key = format!("{:?}", path.absolute());
        if let Some((_, table)) = lock(&self.tables).iter().find(|(own, _)| *own == key) {
            return Ok(table.clone());
        }
        if self.waits_for_rank_0 {
            self.has_waited.store(true, Relaxed);
            return Err(Error::input("rank 0 has yet to list its parts"));
        }
        let table = Arc::new(make()?);
        lock(&self.tables).push((key, table.clone()));
        Ok(table)
    }
}
