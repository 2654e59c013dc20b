//! The NeXus entry: a plottable group of links for each result, and the provenance.

use super::names::ENTRY;

use super::{Field, Metadata, Names, Spanning};
use crate::error::Result;
use crate::h5::{self, NewFile, NewObject, write_text_attribute};
use crate::output::{Manifest, Provenance};

pub(super) fn write(metadata: &Metadata, file: &mut NewFile, manifest: &Manifest) -> Result<()> {
    write_text_attribute(file.root(), "default", ENTRY)?;
    let entry = create_group(file.root(), ENTRY, "NXentry")?;
    file.write_texts(&format!("{ENTRY}/title"), &[], &[&manifest.provenance.process])?;
    write_process(file, &entry, &manifest.provenance)?;

    let mut names = Names::new(["title", "process"]);
    for (index, field) in metadata.fields_by_interest(&manifest.layout).into_iter().enumerate() {
        let name = names.unique(field.name());
        write_data(metadata, field, &create_group(&entry, &name, "NXdata")?)?;
        if index == 0 {
            write_text_attribute(&entry, "default", &name)?;
        }
    }
    Ok(())
}

fn create_group(parent: &NewObject, name: &str, class: &str) -> Result<NewObject> {
    let group = parent.group(name)?;
    write_text_attribute(&group, "NX_class", class).map(|()| group)
}

fn write_data(metadata: &Metadata, field: &Field, group: &NewObject) -> Result<()> {
    group.link_soft(&format!("/{}", field.path), field.name())?;
    write_text_attribute(group, "signal", field.name())?;
    let mut axes = Vec::new();
    for (axis, &index) in field.dimensions.iter().enumerate() {
        let dimension = &metadata.dimensions[index];
        // HyperSpy takes whatever `axes` names for numbers, so labels have only their indices.
        let numbers = dimension.coordinate().filter(|own| own.labels.is_none());
        axes.push(numbers.map_or(".", |own| &own.name));
        for name in dimension.variables.iter().map(|variable| &variable.name) {
            group.link_soft(&format!("/{name}"), name)?;
            h5::write_attribute(group, &format!("{name}_indices"), &(axis as i64))?;
        }
    }
    for Spanning { variable, dimensions, is_coordinate } in &metadata.spanning {
        let place = |own| field.dimensions.iter().position(|it| it == own).map(|axis| axis as i64);
        if let (Some(indices), true) = (
            dimensions.iter().map(place).collect::<Option<Vec<_>>>(),
            *is_coordinate && !dimensions.is_empty(),
        ) {
            group.link_soft(&format!("/{}", variable.name), &variable.name)?;
            h5::write_list_attribute(group, &format!("{}_indices", variable.name), &indices)?;
        }
    }
    if axes.is_empty() { Ok(()) } else { h5::write_texts_attribute(group, "axes", &axes) }
}

fn write_process(file: &mut NewFile, entry: &NewObject, provenance: &Provenance) -> Result<()> {
    create_group(&create_group(entry, "process", "NXprocess")?, "parameters", "NXnote")?;
    let version = provenance.process_version.to_string();
    let texts = [
        ("program", "shardwise"),
        ("version", &provenance.shardwise_version),
        ("date", &provenance.time),
        ("process", &provenance.process),
        ("process_version", &version),
        ("machine", &provenance.machine),
        ("parameters/type", "application/json"),
        ("parameters/data", &provenance.parameters),
    ];
    for (name, text) in texts.into_iter().chain(provenance.input.as_deref().map(|it| ("input", it)))
    {
        file.write_texts(&format!("{ENTRY}/process/{name}"), &[], &[text])?;
    }
    Ok(())
}
