//! Reading a part again without parsing it, for as long as its file is the one that was surveyed.

use std::fs::{File, Metadata};
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::source::file_versions::stamp;
use crate::source::storage::strided::InFile;

/// A part that lies in one file just as it would in memory.
#[derive(Serialize, Deserialize)]
pub(in crate::source) struct PlainPart {
    offset: u64,
    stamp: u64,
}

impl PlainPart {
    /// `file` must be from before it was parsed, so that a change meanwhile shows.
    pub(in crate::source) fn new(file: &Metadata, offset: u64) -> Self {
        Self { offset, stamp: stamp(file) }
    }

    /// About how much could be read in the time that opening a file again takes.
    pub(in crate::source) fn opening_bytes(is_plain: bool) -> usize {
        if is_plain { 256 << 10 } else { 4 << 20 }
    }

    /// `None` if the part must be opened in full, with all the checks of that.
    pub(in crate::source) fn reopen(&self, path: &Path) -> Option<InFile> {
        let file = File::open(path).ok()?;
        // A writer of HDF5 marks the file as it opens it, which changes the stamp.
        let is_same = stamp(&file.metadata().ok()?) == self.stamp;
        is_same.then_some(InFile { file: file.into(), offset: self.offset })
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;
    use std::sync::Arc;

    use crate::array::Region;
    use crate::error::Result;
    use crate::source::{self, Selection, Source};

    /// More attributes move the values further into the file.
    fn save(path: &Path, values: &[u8], attributes: usize) {
        let (draft, shape) = (path.with_extension("tmp"), values.len());
        let file = crate::h5::file_options().create(&draft).unwrap();
        for number in 0..attributes {
            file.new_attr::<u8>().shape(999).create(&*format!("note{number}")).unwrap();
        }
        file.new_dataset::<u8>().shape(shape).create("data").unwrap().write_raw(values).unwrap();
        drop(file);
        std::fs::rename(draft, path).unwrap();
    }

    fn read_after(change: impl FnOnce(&Path) -> Option<std::fs::File>) -> Result<[u8; 4]> {
        let folder = tempfile::tempdir().unwrap();
        save(&folder.path().join("p1.h5"), &[1, 2], 0);
        save(&folder.path().join("p2.h5"), &[3, 4], 0);
        let joined: Arc<dyn Source> = source::open(&folder.path().join("p*.h5").as_path().into())?;
        let (_held, mut values) = (change(&folder.path().join("p2.h5")), [0; 4]);
        Selection::whole(joined).read(&Region::whole(&[4]), &mut values, 1).map(|()| values)
    }

    #[test]
    fn a_part_that_changed_after_the_survey_is_checked_again() {
        let replaced = |values, attributes| {
            read_after(|path| {
                save(path, values, attributes);
                None
            })
        };
        assert_eq!(read_after(|_| None), Ok([1, 2, 3, 4]));
        assert_eq!(replaced(&[5, 6], 9), Ok([1, 2, 5, 6]));
        assert!(replaced(&[5, 6, 7], 0).is_err_and(|it| it.to_string().contains("it changed")));
        let locked =
            read_after(|path| std::fs::File::open(path).ok().filter(|it| it.lock().is_ok()));
        assert!(locked.is_err_and(|it| it.to_string().contains("open for writing")));
    }
}
