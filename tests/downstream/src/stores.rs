//! The stand-alone store.

use std::collections::BTreeMap;

use shardwise::prelude::*;
use shardwise::store::{Deletion, INITIAL_FLAG, Merger, NewStore, Part, Status, Store};
use shardwise::{Compression, DType};

pub fn layouts() -> [NewStore; 3] {
    [
        NewStore::along_last_axis("a_{}.h5", &[10], 3, DType::F32).compression(Compression::Lzf),
        NewStore::along_first_axis("b_{}.h5", &[10], 3, DType::ComplexF64).overwrite(true),
        NewStore::of_rows("c_{}.h5", &[30, 10], 4, DType::U16),
    ]
}

pub fn fill(new: &NewStore) -> Result<()> {
    let store = Store::open(new.create()?.path())?;
    for number in 0..store.part_count() {
        let part = Part::open(store.part(number)?.path())?;
        if part.flags()? == [INITIAL_FLAG] && part.dtype() == store.dtype() {
            part.write(&(part.read::<f32>()? + ArrayD::<f32>::ones(part.shape())), "written")?;
            part.set_flag("done")?;
        }
    }
    store.write(&[0, 0], &store.read::<f64>(&[0..1, 0..store.shape()[1]])?)?;
    store.set_flags(0..store.flags()?.len(), "done")
}

pub fn merge(store: &Store, deletion: Option<Deletion>) -> Result<bool> {
    let status: Status = store.status(None).and(store.status_with_data(Some("done")))?;
    if !status.is_complete() {
        return Err(Error::new(status.sbatch_array()));
    }
    let _: (BTreeMap<String, usize>, Vec<usize>) = (status.flags, status.unfinished);
    let _: BTreeMap<usize, String> = status.unreadable;
    let merger = Merger::new(store.path()).output("all.h5").check_flag("done").overwrite(true);
    let deletions = [Deletion::AsItGoes, Deletion::Afterwards, Deletion::Never];
    let merger = merger.compression(Compression::Lzf).deletion(deletion.unwrap_or(deletions[2]));
    Ok(merger.run()?.is_merged())
}
