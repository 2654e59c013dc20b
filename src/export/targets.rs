//! The names of the files that an export writes.

use std::cell::LazyCell;
use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::option::names::OVERWRITE;
use crate::output::publish::{behind_links, cannot_write, file_names, folder_of};
use crate::output::{Manifest, OutputPaths};

/// In a name, it stands for the number of the image.
const NUMBER: &str = "{}";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum ExportFormat {
    Npy,
    Tiff,
}

impl ExportFormat {
    fn of(file: &Path) -> Option<Self> {
        match &*file.extension()?.to_string_lossy().to_lowercase() {
            "tif" | "tiff" => Some(Self::Tiff),
            "npy" => Some(Self::Npy),
            _ => None,
        }
    }
}

pub(super) struct Targets<'a> {
    pub format: ExportFormat,
    file: &'a Path,
    /// What goes before and after the number, if each image has a file.
    numbered: Option<(&'a str, &'a str)>,
}

impl<'a> Targets<'a> {
    pub(super) fn new(file: &'a Path) -> Result<Self> {
        let numbered = file.file_name().and_then(|name| name.to_str()?.split_once(NUMBER));
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        let has_other_number =
            numbered.is_none() && ["{:", "{0", "%0", "%d"].iter().any(|it| name.contains(it));
        let format = match (ExportFormat::of(file), numbered) {
            (Some(ExportFormat::Tiff), _) if !has_other_number => ExportFormat::Tiff,
            (Some(ExportFormat::Npy), None) => ExportFormat::Npy,
            _ => {
                return Err(Error::usage(format!(
                    "{}: the name must be like x.tif, 'x_{NUMBER}.tif' or x.npy",
                    cannot_write(file)
                )));
            }
        };
        Ok(Self { format, file, numbered })
    }

    /// How many files an array makes, and the shape of each.
    pub(super) fn split<'s>(&self, shape: &'s [usize]) -> (usize, &'s [usize]) {
        let (outer, inner) = shape.split_at(self.numbered.map_or(0, |_| shape.len() - 2));
        (outer.iter().product(), inner)
    }

    /// Numbers have the same width, so that the names sort.
    pub(super) fn path(&self, number: usize, count: usize) -> PathBuf {
        let Some((before, after)) = self.numbered else { return self.file.to_owned() };
        let width = (count - 1).to_string().len();
        self.file.with_file_name(format!("{before}{number:0width$}{after}"))
    }

    /// Refuses before anything is written. A file that exists may be the only copy of raw data.
    pub(super) fn check(
        &self,
        count: usize,
        (job, manifest): (&OutputPaths, &Manifest),
        overwrite: bool,
    ) -> Result<()> {
        let read = LazyCell::new(|| manifest.files_read(folder_of(self.file)));
        for path in (0..count).map(|number| self.path(number, count)) {
            let found = path.metadata().ok().filter(|found| found.len() > 0);
            let why = match (job.obstacle_to(&path), found) {
                (Some(why), _) => format!("{why}; choose another output"),
                (None, None) => continue,
                (None, Some(found)) if read.holds(&found) => {
                    format!(
                        "it is among the job's inputs, which {OVERWRITE} never replaces; choose another output"
                    )
                }
                // Not every HDF5 file that an input takes a mask or labels from is on record.
                _ if ExportFormat::of(&behind_links(&path)).is_none() => {
                    "it is a link to a file of another kind; choose another output".to_owned()
                }
                _ if overwrite => continue,
                _ => format!("it exists; choose another output, or pass {OVERWRITE}"),
            };
            return Err(Error::refused(format!("{}: {why}", cannot_write(&path))));
        }
        self.check_series(count)
    }

    /// Refuses further images, which a reader of the series would take along.
    fn check_series(&self, count: usize) -> Result<()> {
        let Some((before, after)) = self.numbered else { return Ok(()) };
        let is_further = |name: &String| {
            let digits = name.strip_prefix(before).and_then(|rest| rest.strip_suffix(after));
            let number = digits.filter(|it| it.bytes().all(|byte| byte.is_ascii_digit()));
            number.and_then(|digits| digits.parse().ok()).is_some_and(|number| {
                number >= count || self.path(number, count) != self.file.with_file_name(name)
            })
        };
        match file_names(folder_of(self.file))?.into_iter().find(is_further) {
            Some(other) => Err(Error::refused(format!(
                "{}: {other} is not of this export, and would be read as part of the series; \
                 remove such files, or choose another output",
                cannot_write(self.file)
            ))),
            None => Ok(()),
        }
    }
}
