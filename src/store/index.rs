//! What an index or a merged file says about the parts.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::contents::{StoreFile, open_file};
use super::geometry::{Arrangement, Geometry};
use super::naming::PartNaming;
use super::tiles::read_tiles;
use super::{DATA, FLAGS};
use crate::array::{Region, shape_text};
use crate::error::{Context, Error, Result};
use crate::h5::{self, Layout, Mapping, NewFile, Plain};
use crate::output::format::{FIRST_FORMAT, FORMAT_ATTRIBUTE, check_file_format, write_format};
use crate::output::publish::folder_of;

const LISTING_ATTRIBUTE: &str = "shardwise_store";

/// The files of a store, by their names in its folder. A merged file keeps this as JSON.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct StoreFiles {
    pub index: String,
    pub arrangement: Arrangement,
    /// Empty for a file that another program merged.
    pub parts: Vec<String>,
}

impl StoreFiles {
    pub(super) fn write(&self, file: &NewFile) -> Result<()> {
        let json = serde_json::to_string(self).map_err(Error::io)?;
        write_format(file, FIRST_FORMAT)?;
        h5::write_text_attribute(file.root(), LISTING_ATTRIBUTE, &json)
    }

    fn read(file: &hdf5::File) -> Result<Option<Self>> {
        if !has_attribute(file, LISTING_ATTRIBUTE)? {
            return Ok(None);
        }
        let json = h5::read_text_attribute(file, LISTING_ATTRIBUTE)?;
        serde_json::from_str(&json).map_err(Error::input).context("its list of parts")
    }
}

fn has_attribute(file: &hdf5::File, wanted: &str) -> Result<bool> {
    Ok(file.attr_names().plain()?.iter().any(|name| name == wanted))
}

/// The names of a store's files.
#[derive(Clone, Debug)]
pub(super) enum FileNames {
    Listed(StoreFiles),
    /// With the name that the index has now.
    Numbered(String, PartNaming),
}

impl FileNames {
    pub(super) fn index(&self) -> &str {
        match self {
            Self::Listed(StoreFiles { index, .. }) | Self::Numbered(index, _) => index,
        }
    }

    /// It is 0 for a file that another program merged.
    pub(super) fn part_count(&self) -> usize {
        match self {
            Self::Listed(listed) => listed.parts.len(),
            Self::Numbered(_, naming) => naming.geometry.part_count(),
        }
    }

    pub(super) fn part(&self, number: usize) -> String {
        match self {
            Self::Listed(listed) => listed.parts[number].clone(),
            Self::Numbered(_, naming) => naming.part(number),
        }
    }

    pub(super) fn parts(&self) -> impl Iterator<Item = String> {
        (0..self.part_count()).map(|number| self.part(number))
    }

    pub(super) fn listed(&self) -> StoreFiles {
        match self {
            Self::Listed(listed) => listed.clone(),
            Self::Numbered(index, PartNaming { geometry, .. }) => StoreFiles {
                index: index.clone(),
                arrangement: geometry.arrangement,
                parts: self.parts().collect(),
            },
        }
    }
}

pub(super) struct StoreDescription {
    pub geometry: Geometry,
    pub names: FileNames,
    pub is_merged: bool,
}

pub(super) fn describe(path: &Path) -> Result<StoreDescription> {
    let file = open_file(path)?;
    // Other programs' files have no version.
    if has_attribute(&file, FORMAT_ATTRIBUTE)? {
        check_file_format(&file)?;
    }
    let index = file_name(path);
    if let Some(naming) = PartNaming::read(&file) {
        let (geometry, names) = (naming.geometry.clone(), FileNames::Numbered(index, naming));
        return Ok(StoreDescription { geometry, names, is_merged: false });
    }
    let whole = StoreFile::of(&file)?;
    if whole.shape.is_empty() || whole.shape.contains(&0) {
        return Err(Error::input(format!("'{DATA}' has shape {}", shape_text(&whole.shape))));
    }
    let geometry =
        |arrangement| Geometry { shape: whole.shape.clone(), dtype: whole.dtype, arrangement };
    let fits_flags = |geometry: &Geometry| geometry.flag_count() == whole.flag_count;
    let candidates = |rows| {
        let all = [Arrangement::Rows(rows), Arrangement::FirstAxis, Arrangement::LastAxis];
        all.into_iter().map(geometry).filter(fits_flags)
    };
    if !whole.is_virtual {
        let listing = StoreFiles::read(&file)?;
        let geometry = match &listing {
            Some(listing) => Some(geometry(listing.arrangement)).filter(|geometry| {
                fits_flags(geometry) && [0, geometry.part_count()].contains(&listing.parts.len())
            }),
            // Another program's merged file: its chunks are the nearest thing to parts.
            None => {
                let chunk = whole.chunk.as_deref();
                let fitting = || candidates(chunk.map_or(1, |chunk| chunk[0].min(whole.shape[0])));
                fitting().find(|g| chunk == Some(&g.region(0).shape)).or(fitting().next())
            }
        };
        let geometry = geometry.ok_or_else(|| {
            Error::input(format!("the shapes of '{DATA}' and '{FLAGS}' are not those of a store"))
        })?;
        let arrangement = geometry.arrangement;
        let listing = listing.unwrap_or(StoreFiles { index, arrangement, parts: Vec::new() });
        return Ok(StoreDescription {
            geometry,
            names: FileNames::Listed(listing),
            is_merged: true,
        });
    }
    let (parts, regions) = read_tiles(&whole.data, &index)?;
    let rows = regions.first().map_or(1, |first| first.shape[0]);
    let tiles = |geometry: &Geometry| {
        geometry.part_count() == regions.len()
            && regions.iter().enumerate().all(|(part, region)| geometry.region(part) == *region)
    };
    let geometry = told_by_parts(candidates(rows).filter(tiles).collect(), path, &parts)
        .ok_or_else(|| Error::input("its mappings do not divide one axis evenly among parts"))?;
    let listing = StoreFiles { index, arrangement: geometry.arrangement, parts };
    Ok(StoreDescription { geometry, names: FileNames::Listed(listing), is_merged: false })
}

pub(super) fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// Mappings do not tell a stack of shape (n,) from rows of shape (1, n). The parts do.
fn told_by_parts(mut fitting: Vec<Geometry>, index: &Path, parts: &[String]) -> Option<Geometry> {
    if fitting.len() > 1 {
        let told = parts.iter().find_map(|name| {
            let part = StoreFile::open(&folder_of(index).join(name)).ok()?;
            fitting.iter().position(|geometry| geometry.part_shape(0) == part.shape)
        });
        if let Some(place) = told {
            return Some(fitting.swap_remove(place));
        }
    }
    fitting.into_iter().rfind(|geometry| !geometry.part_shape(0).is_empty())
}

pub(super) fn write_index(file: &mut NewFile, naming: &PartNaming) -> Result<()> {
    let geometry = &naming.geometry;
    let mapping = |name: String, dataset: &str, source_shape: Vec<usize>, target| Mapping {
        file: name,
        dataset: dataset.to_owned(),
        source: Region::whole(&source_shape),
        source_shape,
        repeat: None,
        target,
    };
    write_format(file, FIRST_FORMAT)?;
    let numbered = || (0..geometry.part_count()).map(|part| (part, naming.part(part)));
    let mut data = numbered()
        .map(|(part, name)| mapping(name, DATA, geometry.part_shape(part), geometry.region(part)));
    naming.write(&file.dataset(
        DATA,
        geometry.dtype,
        &geometry.shape,
        Layout::Virtual(&mut data),
    )?)?;
    let mut flags = numbered().map(|(part, name)| {
        let range = geometry.flags_of(part);
        mapping(name, FLAGS, vec![range.len()], [range].into_iter().collect())
    });
    file.dataset_of_texts(FLAGS, &[geometry.flag_count()], Layout::Virtual(&mut flags)).map(drop)
}
