//! How the files of a store that this crate has created are named. Its index says so in an
//! attribute, which spares reading a mapping for every part.

use serde::{Deserialize, Serialize};

use super::DATA;
use super::geometry::{Arrangement, Geometry};
use crate::error::{Error, Result};
use crate::h5::{self, NewObject};

/// It lies on `data`, whose mappings cannot change while that exists.
const ATTRIBUTE: &str = "shardwise_parts";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct PartNaming {
    /// A file name that holds `{}` once.
    pub pattern: String,
    pub geometry: Geometry,
}

/// The address tells the dataset that it was written for from one that has got a copy of it.
#[derive(Serialize, Deserialize)]
struct StoredNaming {
    naming: PartNaming,
    address: u64,
    checksum: u32,
}

impl PartNaming {
    pub(super) fn index(&self) -> String {
        self.pattern.replace("{}", "ALL")
    }

    pub(super) fn part(&self, number: usize) -> String {
        let digits = self.geometry.flag_count().to_string().len() + 1;
        let label = match (self.geometry.arrangement, self.geometry.flags_of(number)) {
            (Arrangement::Rows(_), rows) => {
                format!("{:0digits$}-{:0digits$}", rows.start, rows.end)
            }
            _ => format!("{number:010}"),
        };
        self.pattern.replace("{}", &label)
    }

    /// The heap that holds a text has no checksum of its own.
    fn checksum(&self) -> u32 {
        crc32fast::hash(&serde_json::to_vec(self).expect("plain data"))
    }

    pub(super) fn write(&self, data: &NewObject) -> Result<()> {
        let (address, checksum) = (data.address(), self.checksum());
        let json = serde_json::to_string(&StoredNaming { naming: self.clone(), address, checksum });
        h5::write_text_attribute(data, ATTRIBUTE, &json.map_err(Error::io)?)
    }

    /// `None` if the mappings must be read.
    pub(super) fn read(index: &hdf5::File) -> Option<Self> {
        let (json, address) = h5::peek_text_attribute(index, DATA, ATTRIBUTE).ok()?;
        let stored: StoredNaming = serde_json::from_str(&json).ok()?;
        let is_sound = (stored.address, stored.checksum) == (address, stored.naming.checksum());
        (is_sound && stored.naming.geometry.check().is_ok()).then_some(stored.naming)
    }
}
