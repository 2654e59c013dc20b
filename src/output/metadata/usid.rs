//! The results group that pyUSID's own processes would have written.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Field, StoredArray};
use crate::array::{DType, Region};
use crate::error::{Error, Result};
use crate::h5::{self, Layout, Mapping, NewFile, NewObject, write_attribute, write_text_attribute};
use crate::output::{Manifest, Survey, position_status};

const PIECE_LEN: usize = 1 << 20;
/// An attribute holds less than 64 KiB.
const LONGEST_LIST: usize = 8000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct UsidGroup {
    pub name: String,
    /// The process, as the group's name spells it.
    pub tool: String,
    /// That of the positions first.
    pub pairs: Vec<AncillaryPair>,
    pub mains: Vec<MainDataset>,
    pub arrays: Vec<StoredArray>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct AncillaryPair {
    /// Of the indices and of the values.
    pub paths: [String; 2],
    pub labels: Vec<String>,
    pub units: Vec<String>,
    pub incomplete: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct MainDataset {
    pub path: String,
    /// The layout's column that it shows.
    pub column: usize,
    pub quantity: String,
    pub units: String,
    /// An index into the pairs.
    pub spectroscopic: usize,
}

impl UsidGroup {
    pub(crate) const STATUS: &str = "completed_positions";

    pub(super) fn write(
        &self,
        file: &mut NewFile,
        survey: &Survey<'_>,
        fields: &[Field],
    ) -> Result<()> {
        let manifest = survey.manifest;
        for pair in &self.pairs {
            for path in &pair.paths {
                let dataset = file.root().object(path)?;
                h5::write_texts_attribute(&dataset, "labels", &pair.labels)?;
                h5::write_texts_attribute(&dataset, "units", &pair.units)?;
                if !pair.incomplete.is_empty() {
                    h5::write_texts_attribute(&dataset, "incomplete_dimensions", &pair.incomplete)?;
                }
            }
        }
        self.mains
            .iter()
            .try_for_each(|main| self.write_main(main, &fields[main.column], file, manifest))?;
        self.write_status(file, survey)?;
        self.write_attributes(&file.root().object(&self.name)?, manifest)
    }

    /// A Main dataset has exactly two axes, so it is a virtual view of the result.
    fn write_main(
        &self,
        main: &MainDataset,
        field: &Field,
        file: &mut NewFile,
        manifest: &Manifest,
    ) -> Result<()> {
        let column = &manifest.layout.columns[main.column];
        let source_shape = column.shape(&manifest.layout.grid);
        let shape = [source_shape[0], source_shape[1..].iter().product()];
        let mut mapping = std::iter::once(Mapping {
            file: ".".to_owned(),
            dataset: format!("/{}", column.path),
            source: Region::whole(&source_shape),
            source_shape,
            repeat: None,
            target: Region::whole(&shape),
        });
        let dataset =
            file.dataset(&main.path, column.dtype, &shape, Layout::Virtual(&mut mapping))?;
        write_text_attribute(&dataset, "quantity", &main.quantity)?;
        write_text_attribute(&dataset, "units", &main.units)?;
        for (name, numbers) in &field.numbers {
            h5::write_numbers_attribute(&dataset, name, numbers)?;
        }
        if let Some(text) = field.attributes.get("_Unsigned") {
            write_text_attribute(&dataset, "_Unsigned", text)?;
        }
        for (kind, pair) in [("Position", 0), ("Spectroscopic", main.spectroscopic)] {
            for (part, path) in ["Indices", "Values"].iter().zip(&self.pairs[pair].paths) {
                h5::write_reference(&dataset, &format!("{kind}_{part}"), &format!("/{path}"))?;
            }
        }
        Ok(())
    }

    fn write_status(&self, file: &mut NewFile, survey: &Survey<'_>) -> Result<()> {
        let manifest = survey.manifest;
        let (path, shape) =
            (format!("{}/{}", self.name, Self::STATUS), [manifest.layout.positions()]);
        let completed = file.dataset(&path, DType::U8, &shape, Layout::Preallocated)?;
        let (mut reader, status) = (survey.reader(), manifest.layout.columns.len() - 1);
        Region::whole(&shape).pieces(PIECE_LEN).try_for_each(|piece| {
            let mut flags = vec![0; piece.len()];
            reader
                .assemble(status, &piece, &mut flags)
                .map_err(|_| Error::io("a shard's status is damaged"))?;
            flags.iter_mut().for_each(|flag| *flag = u8::from(*flag == position_status::DONE));
            h5::write_region(&completed, DType::U8, &piece, &flags)
        })
    }

    fn write_attributes(&self, group: &NewObject, manifest: &Manifest) -> Result<()> {
        let provenance = &manifest.provenance;
        let mut attributes: Map<_, _> =
            serde_json::from_str(&provenance.parameters).unwrap_or_default();
        let own: [(&str, Value); 6] = [
            ("tool", self.tool.clone().into()),
            ("source", provenance.input.clone().into()),
            ("num_source_dsets", 1.into()),
            ("last_pixel", manifest.layout.positions().into()),
            ("machine_id", provenance.machine.clone().into()),
            ("timestamp", provenance.time.clone().into()),
        ];
        for (name, value) in own {
            if let Some(parameter) = attributes.insert(name.to_owned(), value) {
                attributes.insert(format!("parameter_{name}"), parameter);
            }
        }
        let mut named =
            attributes.iter().filter(|(name, _)| !name.is_empty() && !name.contains('\0'));
        named.try_for_each(|(name, value)| write_value(group, name, value))
    }
}

/// What is neither a plain value nor a short list of numbers is written as JSON.
fn write_value(group: &NewObject, name: &str, value: &Value) -> Result<()> {
    if value.as_array().is_some_and(|list| list.len() > LONGEST_LIST) {
        return write_text_attribute(group, name, &value.to_string());
    }
    if let Ok(integers) = Vec::<i64>::deserialize(value) {
        return h5::write_list_attribute(group, name, &integers);
    }
    if let Ok(floats) = Vec::<f64>::deserialize(value) {
        return h5::write_list_attribute(group, name, &floats);
    }
    match (value, value.as_i64(), value.as_u64(), value.as_f64()) {
        (Value::Null, ..) => Ok(()),
        (Value::Bool(flag), ..) => write_attribute(group, name, flag),
        (Value::String(text), ..) => write_text_attribute(group, name, text),
        (_, Some(integer), ..) => write_attribute(group, name, &integer),
        (_, _, Some(integer), _) => write_attribute(group, name, &integer),
        (.., Some(float)) => write_attribute(group, name, &float),
        _ => write_text_attribute(group, name, &value.to_string()),
    }
}
