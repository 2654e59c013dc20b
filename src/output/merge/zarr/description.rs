//! All of a Zarr group but the values of its outputs: the whole-job results, the axes, the record,
//! and every array's document, in the forms that xarray reads.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::array::{DType, Numbers, Value as Number};
use crate::error::{Context, Result};
use crate::h5::{self, Plain};
use crate::output::format::FORMAT_ATTRIBUTE;
use crate::output::merge::write_bookkeeping;
use crate::output::metadata::{Dimension, Field, Metadata, Spanning, Variable};
use crate::output::publish::cannot_write;
use crate::output::retries::{SETS_DATASET, parameter_sets};
use crate::output::syncing::sync_data;
use crate::output::zarr::{DOCUMENT, LEVELS, Pyramid, ZarrArray, ZarrDraft, write_labels};
use crate::output::{CHECKSUMS, Form, Record, Survey, Total};

/// The group of the record and the checksums.
const BOOKKEEPING: &str = "shardwise";

pub(super) struct Description<'a> {
    survey: &'a Survey<'a>,
    record: &'a Record,
    form: &'a Form,
    draft: &'a ZarrDraft,
    /// By path, those of all that lies below the root.
    documents: BTreeMap<String, Value>,
}

impl<'a> Description<'a> {
    pub(super) fn new(
        survey: &'a Survey<'a>,
        record: &'a Record,
        form: &'a Form,
        draft: &'a ZarrDraft,
    ) -> Self {
        let groups = ["results", BOOKKEEPING].map(|path| (path.to_owned(), group(json!({}))));
        Self { survey, record, form, draft, documents: groups.into() }
    }

    /// Returns the paths of all arrays and groups. `reduced` has been checked.
    pub(super) fn write(
        mut self,
        columns: &[ZarrArray],
        pyramid: Option<&Pyramid>,
        reduced: &hdf5::File,
    ) -> Result<Vec<String>> {
        let layout = &self.survey.manifest.layout;
        let mut metadata = self.record.metadata_or_plain();
        self.form.image.iter().for_each(|image| image.name_axes(&mut metadata));
        let metadata = &metadata;
        let names_of = |field: &Field| metadata.names_of(&field.dimensions);
        let arrays = layout.arrays().chain(metadata.further.iter().map(|rows| rows.array.clone()));
        for (index, (field, array)) in metadata.fields.iter().zip(arrays).enumerate() {
            let attributes = attributes_of(field, array.dtype, metadata);
            let stored = match columns.get(index) {
                Some(column) => column.clone(),
                None => self.copy(reduced, &array)?,
            };
            self.documents.insert(array.path, stored.document(&names_of(field), attributes));
        }
        for dimension in &metadata.dimensions {
            let mut variables = dimension.variables.iter();
            variables.try_for_each(|it| {
                self.write_variable(it, &[&dimension.name], metadata, reduced)
            })?;
        }
        for Spanning { variable, dimensions, .. } in &metadata.spanning {
            self.write_variable(variable, &metadata.names_of(dimensions), metadata, reduced)?;
        }
        self.write_bookkeeping(&names_of(&metadata.fields[columns.len() - 1]))?;
        let mut attributes = self.root_attributes(metadata);
        if let Some(pyramid) = pyramid {
            attributes["ome"] = self.describe_levels(pyramid, &names_of(&pyramid.field));
        }

        for (path, document) in &self.documents {
            self.write_document(path, document)?;
        }
        // With this list, a reader opens the group by one request.
        let mut root = group(attributes);
        root["consolidated_metadata"] =
            json!({"kind": "inline", "must_understand": false, "metadata": self.documents});
        self.write_document("", &root)?;
        Ok(self.documents.into_keys().chain([String::new()]).collect())
    }

    /// Returns the attribute that lists them.
    fn describe_levels(&mut self, pyramid: &Pyramid, names: &[&str]) -> Value {
        let mut attributes = self.documents[&pyramid.field.path]["attributes"].clone();
        attributes.as_object_mut().and_then(|it| it.remove("coordinates"));
        self.documents.insert(LEVELS.to_owned(), group(json!({})));
        for array in pyramid.levels.iter().map(|level| &level.array) {
            self.documents.insert(array.path.clone(), array.document(names, attributes.clone()));
        }
        pyramid.attribute(names)
    }

    fn write_document(&self, path: &str, document: &Value) -> Result<()> {
        self.draft.create_node(path)?;
        self.draft.write(path, DOCUMENT, &serde_json::to_vec_pretty(document).expect("plain data"))
    }

    fn copy(&self, file: &hdf5::File, array: &Total) -> Result<ZarrArray> {
        let chunking = self.form.zarr_chunking_of_total(array, &self.record.manifest.layout);
        let stored = ZarrArray::new(array, chunking, self.form.compression);
        let dataset = file.dataset(&array.path).plain()?;
        self.draft.create_node(&array.path)?;
        stored.write(self.draft, |region, bytes| {
            h5::read_region(&dataset, array.dtype, region, bytes)
        })?;
        Ok(stored)
    }

    fn write_variable(
        &mut self,
        variable: &Variable,
        dimensions: &[&str],
        metadata: &Metadata,
        reduced: &hdf5::File,
    ) -> Result<()> {
        let (path, attributes) = (&variable.name, stated(&variable.attributes));
        self.draft.create_node(path)?;
        let document = match &variable.labels {
            Some(labels) => write_labels(self.draft, (path, dimensions), labels, attributes)?,
            None => {
                let stored = metadata.arrays.iter().find(|it| it.array.path == *path);
                let array = &stored.expect("a variable has labels or numbers").array;
                self.copy(reduced, array)?.document(dimensions, attributes)
            }
        };
        self.documents.insert(path.clone(), document);
        Ok(())
    }

    /// It passes through an HDF5 file, so that it is the same in both formats.
    fn write_bookkeeping(&mut self, status_axes: &[&str]) -> Result<()> {
        let temporary = self.draft.new_file("", BOOKKEEPING)?;
        temporary.write_hdf5(|file| {
            self.record.write(file).and_then(|()| write_bookkeeping(self.survey, file))
        })?;
        // Only a sync reports a write that failed late, and the copy would take on its damage.
        sync_data(temporary.file()).with_context(|| cannot_write(temporary.target()))?;
        let file = h5::open(temporary.path())?;
        for name in file.group(BOOKKEEPING).and_then(|group| group.member_names()).plain()? {
            let path = format!("{BOOKKEEPING}/{name}");
            let (shape, of_bytes) = (file.dataset(&path).plain()?.shape(), format!("{name}_byte"));
            let (dtype, axes) = match &*path {
                CHECKSUMS => (DType::U32, &["checksum_unit", "checksum_array"][..]),
                SETS_DATASET => (DType::U8, status_axes),
                _ => (DType::U8, &[&*of_bytes][..]),
            };
            let stored = self.copy(&file, &Total { path: path.clone(), dtype, shape })?;
            self.documents.insert(path, stored.document(axes, json!({})));
        }
        drop(file);
        temporary.discard()
    }

    fn root_attributes(&self, metadata: &Metadata) -> Value {
        let manifest = &self.record.manifest;
        let mut attributes = Value::from_iter(self.record.attributes());
        attributes["generation"] = json!(manifest.generation);
        attributes[FORMAT_ATTRIBUTE] = json!(manifest.format);
        attributes["process_version"] = json!(manifest.provenance.process_version);
        attributes["default"] = json!(metadata.fields_by_interest(&manifest.layout)[0].path);
        for (name, mixture) in manifest.earlier_mixtures() {
            attributes[name] = json!(mixture.sets);
        }
        if let Some(sets) = parameter_sets(self.survey) {
            attributes["parameter_sets"] = json!(sets);
        }
        let mut extras: Vec<_> = metadata.dimensions.iter().flat_map(Dimension::extras).collect();
        extras.extend(
            metadata.spanning.iter().filter(|it| it.is_coordinate).map(|it| &*it.variable.name),
        );
        if !extras.is_empty() {
            attributes["coordinates"] = json!(extras.join(" "));
        }
        attributes
    }
}

fn group(attributes: Value) -> Value {
    json!({"zarr_format": 3, "node_type": "group", "attributes": attributes})
}

fn stated(attributes: &BTreeMap<String, String>) -> Value {
    Value::Object(
        attributes
            .iter()
            .filter(|it| !it.1.is_empty())
            .map(|(name, text)| (name.clone(), json!(text)))
            .collect(),
    )
}

fn attributes_of(field: &Field, dtype: DType, metadata: &Metadata) -> Value {
    let mut attributes = stated(&field.attributes);
    let encoded = |value: f64| BASE64_STANDARD.encode(value.to_le_bytes());
    for (name, numbers) in &field.numbers {
        attributes[name] = match (&**name, &numbers.values()[..]) {
            // These are the only forms in which xarray takes it for an array of floats.
            ("_FillValue", [fill]) if dtype.is_float() => json!(encoded(fill.float())),
            ("_FillValue", [fill]) if dtype.part().is_float() => {
                json!([encoded(fill.float()), encoded(fill.float() * 0.0)])
            }
            _ => numbers_as_json(numbers),
        };
    }
    let extras = metadata.coordinates_of(field);
    if !extras.is_empty() {
        attributes["coordinates"] = json!(extras.join(" "));
    }
    attributes
}

/// One number, or a list. JSON has no NaN and no infinity, so those are Zarr's words for them.
fn numbers_as_json(numbers: &Numbers) -> Value {
    let each = numbers.values().into_iter().map(|number| match number {
        Number::Signed(value) => json!(value),
        Number::Unsigned(value) => json!(value),
        Number::Float(value) if value.is_finite() => json!(value),
        Number::Float(value) => json!(value.to_string().replace("inf", "Infinity")),
    });
    <[Value; 1]>::try_from(each.collect::<Vec<_>>()).map_or_else(Value::from, |[only]| only)
}
