//! The names of the files that an export writes.

use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::output::OutputPaths;
use crate::output::publish::cannot_write;

/// In a name, it stands for the number of the image.
const NUMBER: &str = "{}";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Format {
    Npy,
    Tiff,
}

pub(super) struct Targets<'a> {
    pub format: Format,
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
        let extension = file.extension().map(|it| it.to_string_lossy().to_lowercase());
        let format = match (extension.as_deref(), numbered) {
            (Some("tif" | "tiff"), _) if !has_other_number => Format::Tiff,
            (Some("npy"), None) => Format::Npy,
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

    /// Of further images, which a reader of the series would take along.
    pub(super) fn warning(&self, count: usize) -> Option<String> {
        let others = [self.path(count, count), self.path(0, 10 * count.max(2))];
        let other = others.into_iter().find(|it| self.numbered.is_some() && it.exists())?;
        Some(format!("{} is not of this export, but its name fits the series", other.display()))
    }

    /// Refuses before anything is written. A file that exists may be the only copy of raw data.
    pub(super) fn check(&self, count: usize, job: &OutputPaths, overwrite: bool) -> Result<()> {
        for path in (0..count).map(|number| self.path(number, count)) {
            let is_taken = !overwrite && path.metadata().is_ok_and(|found| found.len() > 0);
            let why = match job.obstacle_to(&path) {
                Some(why) => format!("{why}; choose another -o"),
                None if is_taken => "it exists; choose another -o, or pass --overwrite".to_owned(),
                None => continue,
            };
            return Err(Error::refused(format!("{}: {why}", cannot_write(&path))));
        }
        Ok(())
    }
}
