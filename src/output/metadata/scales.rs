//! Dimension scales, laid out as netCDF-4 and so xarray read them.
//!
//! They lie at the root, where netCDF looks for the dimensions of every group.

use std::collections::BTreeMap;

use super::{Dimension, Metadata, Spanning, Variable};
use crate::array::DType;
use crate::error::Result;
use crate::h5::{self, Layout, NewFile, NewObject};

pub(super) fn write(metadata: &Metadata, file: &mut NewFile) -> Result<()> {
    for (index, dimension) in metadata.dimensions.iter().enumerate() {
        dimension
            .variables
            .iter()
            .try_for_each(|variable| write_variable(variable, &[dimension.len], file))?;
        let Dimension { name, len, .. } = dimension;
        let mut title = name.clone();
        if dimension.coordinate().is_none() {
            // Chunks that are never written take no room.
            let unwritten = Layout::Chunked { chunk: &[(*len).min(1 << 16)], filters: &[] };
            file.dataset(name, DType::F32, &[*len], unwritten)?;
            title = format!("{}{len:10}", h5::SCALE_WITHOUT_VALUES);
        }
        let mut users: Vec<_> = dimension.extras().map(|extra| (extra, 0)).collect();
        for (extra, _) in &users {
            h5::attach_scales(&file.root().object(extra)?, &[name])?;
        }
        let fields = metadata.fields.iter().map(|it| (&it.path, &it.dimensions));
        let spanning = metadata.spanning.iter().map(|it| (&it.variable.name, &it.dimensions));
        for (path, dimensions) in fields.chain(spanning) {
            let axis = dimensions.iter().position(|&own| own == index);
            users.extend(axis.map(|axis| (&path[..], axis)));
        }
        h5::make_scale(file.root(), name, &title, &users)?;
    }
    for Spanning { variable, dimensions, .. } in &metadata.spanning {
        // Only numbers lie along several axes.
        write_variable(variable, &[], file)?;
        let dataset = file.root().object(&variable.name)?;
        h5::attach_scales(&dataset, &metadata.names_of(dimensions))?;
    }
    for field in &metadata.fields {
        let dataset = file.root().object(&field.path)?;
        write_attributes(&dataset, &field.attributes)?;
        field
            .numbers
            .iter()
            .try_for_each(|(name, it)| h5::write_numbers_attribute(&dataset, name, it))?;
        h5::attach_scales(&dataset, &metadata.names_of(&field.dimensions))?;
        let extras = metadata.coordinates_of(field);
        if !extras.is_empty() {
            h5::write_text_attribute(&dataset, "coordinates", &extras.join(" "))?;
        }
    }
    Ok(())
}

fn write_variable(variable: &Variable, shape: &[usize], file: &mut NewFile) -> Result<()> {
    let dataset = match &variable.labels {
        Some(labels) => file.write_texts(&variable.name, shape, labels)?,
        None => file.root().object(&variable.name)?,
    };
    write_attributes(&dataset, &variable.attributes)
}

fn write_attributes(dataset: &NewObject, attributes: &BTreeMap<String, String>) -> Result<()> {
    let mut stated = attributes.iter().filter(|(_, text)| !text.is_empty());
    stated.try_for_each(|(name, text)| h5::write_text_attribute(dataset, name, text))
}
