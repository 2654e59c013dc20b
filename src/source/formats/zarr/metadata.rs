//! An array's metadata, with version 2 restated as version 3.

use std::sync::Arc;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use zarrs::array::{Array, ArrayMetadata, ArrayMetadataV3};
use zarrs::metadata::v3::MetadataV3;
use zarrs::storage::store::MemoryStore;

use super::folder::Folder;
use crate::array::DType;
use crate::error::{Context, Error, Result};
use crate::source::codecs::NumberType;
use crate::source::formats::text_arrays::FixedText;

const VERSION_2: &str = ".zarray";
const VERSION_3: &str = "zarr.json";
const MAX_METADATA_BYTES: u64 = 256 << 20;

pub(super) struct ZarrMetadata {
    pub shape: Vec<usize>,
    /// Of one stored file, which may be a shard.
    pub chunk: Vec<usize>,
    pub codecs: Vec<MetadataV3>,
    /// Version 2 may leave out what separates the indices in a chunk's key.
    pub states_separator: bool,
    /// The fill value of version 2, unless it is null.
    pub stated_fill: Option<Value>,
    document: Value,
    is_version_2: bool,
}

#[derive(Deserialize)]
pub(super) struct Sharding {
    pub chunk_shape: Vec<usize>,
    pub codecs: Vec<MetadataV3>,
    pub index_codecs: Vec<MetadataV3>,
    pub index_location: Option<String>,
}

/// The attributes of an array or a group: an object, which may be empty.
pub(super) fn attributes(folder: &Folder) -> Result<Value> {
    let attributes = match read_json(folder, VERSION_3)? {
        Some(mut document) => Some(document["attributes"].take()),
        None => read_json(folder, ".zattrs")?,
    };
    Ok(attributes.filter(Value::is_object).unwrap_or_else(|| json!({})))
}

impl ZarrMetadata {
    /// `None` if `folder` is not an array.
    pub(super) fn read(folder: &Folder) -> Result<Option<Self>> {
        let (mut states_separator, mut stated_fill) = (true, None);
        let (document, is_version_2) = match read_json(folder, VERSION_3)? {
            Some(group) if group["node_type"] == "group" => return Ok(None),
            Some(array) => (array, false),
            None => match read_json(folder, VERSION_2)? {
                Some(array) => {
                    states_separator = array["dimension_separator"].is_string();
                    stated_fill = Some(array["fill_value"].clone())
                        .filter(|it| it.is_number() || it.is_string());
                    (restate(&array), true)
                }
                None => return Ok(None),
            },
        };
        if document["chunk_grid"]["name"] != "regular" {
            return Err(Error::input("its chunks do not form a regular grid"));
        }
        let shape: Vec<usize> = parse(&document["shape"], "shape")?;
        let chunk: Vec<usize> =
            parse(&document["chunk_grid"]["configuration"]["chunk_shape"], "chunk shape")?;
        if chunk.len() != shape.len() {
            return Err(Error::input("its shape and its chunks have different numbers of axes"));
        }
        // An empty array may have empty chunks.
        let chunk = chunk.iter().zip(&shape).map(|(&chunk, &len)| chunk.max(usize::from(len == 0)));
        let (chunk, codecs) = (chunk.collect(), parse(&document["codecs"], "list of codecs")?);
        Ok(Some(Self {
            shape,
            chunk,
            codecs,
            states_separator,
            stated_fill,
            document,
            is_version_2,
        }))
    }

    pub(super) fn set_separator(&mut self, separator: &str) {
        self.document["chunk_key_encoding"]["configuration"]["separator"] = json!(separator);
    }

    pub(super) fn file_name(&self) -> &'static str {
        if self.is_version_2 { VERSION_2 } else { VERSION_3 }
    }

    pub(super) fn type_text(&self) -> String {
        let data_type = &self.document["data_type"];
        match data_type.as_str().or(data_type["name"].as_str()) {
            Some(name) if name.contains(['U', 'S']) || name.contains("utf") => "strings".to_owned(),
            Some("string") => "strings".to_owned(),
            Some(name) => format!("'{name}'"),
            None => "records".to_owned(),
        }
    }

    pub(super) fn dtype(&self) -> Result<DType> {
        let known = self.document["data_type"].as_str().and_then(NumberType::parse);
        let refusal = || Error::input(format!("it holds {}, not plain numbers", self.type_text()));
        known.map(|number| number.dtype).ok_or_else(refusal)
    }

    /// If it holds strings of one width.
    pub(super) fn fixed_text(&self) -> Option<FixedText> {
        let data_type = &self.document["data_type"];
        let wide = match data_type["name"].as_str() {
            None => return FixedText::parse(data_type.as_str()?),
            Some("fixed_length_utf32") => {
                Some(self.document["codecs"].to_string().contains(r#""endian":"big""#))
            }
            Some("null_terminated_bytes") => None,
            Some(_) => return None,
        };
        let bytes = data_type["configuration"]["length_bytes"].as_u64().filter(|&it| it > 0)?;
        Some(FixedText { bytes: bytes as usize, wide })
    }

    pub(super) fn has_text_as_fill(&self) -> bool {
        let fill = self.stated_fill.as_ref().unwrap_or(&self.document["fill_value"]);
        fill.as_str().is_some_and(|text| !text.is_empty())
    }

    /// The same files as an array of bytes, of which each element has `width` along the last axis.
    pub(super) fn into_bytes(mut self, width: usize) -> Result<Self> {
        let is_transposed = self.document["codecs"].to_string().contains(r#""transpose""#);
        if is_transposed && self.shape.len() > 1 {
            return Err(Error::input("its strings are not stored in C order"));
        }
        let widen = |lengths: &mut Vec<usize>| match lengths.last_mut() {
            Some(len) => *len = len.saturating_mul(width),
            None => lengths.push(width),
        };
        if self.shape.is_empty() {
            // The one chunk of version 3 is named as if it had no index.
            if !self.is_version_2 {
                return Err(Error::input("it is a single string of a fixed length"));
            }
            self.document["codecs"].as_array_mut().into_iter().for_each(|codecs| {
                codecs.retain(|codec| codec["name"] != "transpose");
            });
        }
        widen(&mut self.shape);
        widen(&mut self.chunk);
        if let Some(mut sharding) = self.sharding() {
            widen(&mut sharding.chunk_shape);
            let inner = json!(sharding.chunk_shape);
            self.document["codecs"][0]["configuration"]["chunk_shape"] = inner;
        }
        self.document["chunk_grid"]["configuration"]["chunk_shape"] = json!(self.chunk);
        self.document["shape"] = json!(self.shape);
        (self.document["data_type"], self.document["fill_value"]) = (json!("uint8"), json!(0));
        let codecs = parse(&self.document["codecs"], "list of codecs")?;
        Ok(Self { codecs, stated_fill: None, ..self })
    }

    /// As zarrs can read it, if it holds strings of any length.
    pub(super) fn into_strings_of_any_length(mut self) -> Option<Self> {
        if self.document["data_type"] == "|O" {
            let codecs = self.document["codecs"].as_array_mut()?;
            codecs.retain(|codec| codec["name"] != "bytes");
            let text = codecs.iter_mut().find(|codec| codec["name"] == "vlen-utf8")?;
            text["configuration"] = json!({});
            // A compressor needs none of its settings to decode.
            for codec in codecs {
                match codec["name"].as_str() {
                    Some("blosc") => {
                        codec["configuration"] = json!({
                            "cname": "lz4", "clevel": 1, "shuffle": "noshuffle", "blocksize": 0
                        });
                    }
                    Some("zstd") => codec["configuration"] = json!({"level": 1, "checksum": false}),
                    Some("gzip") => codec["configuration"] = json!({"level": 1}),
                    Some("zlib") => {
                        *codec = json!({"name": "numcodecs.zlib", "configuration": {"level": 1}});
                    }
                    _ => {}
                }
            }
            let fill = self.stated_fill.clone().filter(Value::is_string).unwrap_or(json!(""));
            (self.document["data_type"], self.document["fill_value"]) = (json!("string"), fill);
        }
        (self.document["data_type"] == "string").then_some(self)
    }

    /// If each file is a shard whose chunks can be read one by one.
    pub(super) fn sharding(&self) -> Option<Sharding> {
        match self.codecs.as_slice() {
            [only] if only.name() == "sharding_indexed" => only.to_configuration().ok(),
            _ => None,
        }
    }

    pub(super) fn dimension_names(&self) -> &Value {
        &self.document["dimension_names"]
    }

    /// Whether the array is named after its only axis, as xarray stores an axis's values.
    pub(super) fn is_coordinate(&self, folder: &Folder) -> bool {
        let own = json!([folder.path.file_name().unwrap_or_default().to_string_lossy()]);
        let attributes = read_json(folder, ".zattrs").ok().flatten().unwrap_or_default();
        self.document["dimension_names"] == own || attributes["_ARRAY_DIMENSIONS"] == own
    }

    /// The array as zarrs understands it, for its chunk keys and fill value; not for its codecs.
    pub(super) fn interpret(&self) -> Result<Array<MemoryStore>> {
        let mut document = self.document.clone();
        document["codecs"] = json!([{"name": "bytes", "configuration": {"endian": "little"}}]);
        document["chunk_grid"]["configuration"]["chunk_shape"] = json!(self.chunk);
        array_of(&document, Arc::default())
    }

    /// The array as zarrs reads it from `store`.
    pub(super) fn with_codecs(&self, store: Arc<MemoryStore>) -> Result<Array<MemoryStore>> {
        array_of(&self.document, store)
    }
}

fn array_of(document: &Value, store: Arc<MemoryStore>) -> Result<Array<MemoryStore>> {
    let metadata: ArrayMetadataV3 = parse(document, "metadata")?;
    Array::new_with_metadata(store, "/", ArrayMetadata::V3(metadata))
        .map_err(|error| Error::input(format!("its metadata is not valid: {error}")))
}

fn parse<T: DeserializeOwned>(value: &Value, what: &str) -> Result<T> {
    T::deserialize(value).map_err(|error| Error::input(format!("its {what} is not valid: {error}")))
}

fn read_json(folder: &Folder, name: &str) -> Result<Option<Value>> {
    let Some(bytes) = folder.read(name, MAX_METADATA_BYTES)? else { return Ok(None) };
    let text = String::from_utf8(bytes).map_err(Error::input);
    let text = text.with_context(|| folder.path.join(name).display().to_string())?;
    match serde_json::from_str(&quote_non_finite(&text)) {
        Ok(document @ Value::Object(_)) => Ok(Some(document)),
        Ok(_) => Err(Error::input(format!("its {name} is not a JSON object"))),
        Err(error) => Err(Error::input(format!("its {name} is not valid JSON: {error}"))),
    }
}

/// Python writes NaN and the infinities bare, which is not JSON.
fn quote_non_finite(mut text: &str) -> String {
    let (mut quoted, mut in_string, mut escaped) = (String::new(), false, false);
    while let Some(next) = text.chars().next() {
        let words = ["NaN", "Infinity", "-Infinity"];
        if !in_string && let Some(word) = words.iter().find(|&word| text.starts_with(word)) {
            quoted.extend(["\"", word, "\""]);
            text = &text[word.len()..];
            continue;
        }
        in_string ^= next == '"' && !escaped;
        escaped = next == '\\' && !escaped;
        quoted.push(next);
        text = &text[next.len_utf8()..];
    }
    quoted
}

/// Version 2 as version 3. Its filters all come after `bytes`, since that is what they work on.
fn restate(old: &Value) -> Value {
    let number = old["dtype"].as_str().and_then(NumberType::parse);
    let mut codecs = Vec::new();
    if old["order"] == "F" {
        let order: Vec<_> = (0..old["shape"].as_array().map_or(0, Vec::len)).rev().collect();
        codecs.push(json!({"name": "transpose", "configuration": {"order": order}}));
    }
    let endian = if number.is_some_and(|number| number.big_endian) { "big" } else { "little" };
    codecs.push(json!({"name": "bytes", "configuration": {"endian": endian}}));
    let filters = old["filters"].as_array().into_iter().flatten().chain([&old["compressor"]]);
    let filters = filters.filter(|filter| !filter.is_null());
    codecs.extend(filters.map(|filter| json!({"name": filter["id"], "configuration": filter})));
    let separator = old["dimension_separator"].as_str().unwrap_or(".");
    json!({
        "zarr_format": 3,
        "node_type": "array",
        "shape": old["shape"],
        "data_type": number.map_or(old["dtype"].clone(), |number| json!(number.dtype)),
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": old["chunks"]}},
        "chunk_key_encoding": {"name": "v2", "configuration": {"separator": separator}},
        "fill_value": number.map(|number| restate_fill(&old["fill_value"], number.dtype)),
        "codecs": codecs,
    })
}

/// Writers of version 2 were loose about the fill value's type, and null reads as 0.
fn restate_fill(old: &Value, dtype: DType) -> Value {
    match old {
        Value::Null => restate_fill(&json!(0), dtype),
        Value::Number(_) | Value::String(_) if dtype.is_complex() => json!([old, 0]),
        Value::Number(number) if dtype == DType::Bool => json!(number.as_f64() != Some(0.0)),
        Value::Number(number) if number.is_f64() && !dtype.is_float() => number
            .as_f64()
            .filter(|value| value.fract() == 0.0)
            .map_or(old.clone(), |value| json!(value as i64)),
        _ => old.clone(),
    }
}
