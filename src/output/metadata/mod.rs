//! What the merged files say about the results, in the forms that other tools read.
//!
//! A merge has neither the process nor the input. So a run stores all of it in `reduced.h5`:
//! the words in the record, and the numbers at the paths that they have in the merged files.

mod names;
mod nexus;
mod scales;
mod spacing;
mod usid;

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::Path;

pub(crate) use names::Names;
use serde::{Deserialize, Serialize};
pub(crate) use spacing::{LengthUnit, even_step};
pub(crate) use usid::{AncillaryPair, MainDataset, UsidGroup};

use super::{Column, Manifest, Marks, ResultAxis, ResultLayout, Survey, Total};
use crate::array::{LazyArray, Numbers};
use crate::error::Result;
use crate::h5::{self, Layout, NewFile};
use crate::source::{ArrayPath, Declared, DeclaredMask};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Metadata {
    pub dimensions: Vec<Dimension>,
    /// The layout's columns, its totals, and the further results.
    pub fields: Vec<Field>,
    /// The variables that are numbers.
    pub arrays: Vec<StoredArray>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub spanning: Vec<Spanning>,
    pub usid: Option<UsidGroup>,
    /// The whole-job arrays beside the layout's totals: all rows of each ragged result, and then the
    /// results of a chain's earlier stages.
    #[serde(rename = "ragged", default, skip_serializing_if = "Vec::is_empty")]
    pub further: Vec<StoredArray>,
}

/// An axis, which several results may share. Its dataset lies at the root, under its name.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Dimension {
    pub name: String,
    pub len: usize,
    /// The values along it. The axis's own, if it has any, bear its name.
    pub variables: Vec<Variable>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Variable {
    pub name: String,
    pub attributes: BTreeMap<String, String>,
    /// `None` for numbers.
    pub labels: Option<Vec<String>>,
}

/// A variable that lies along any number of dimensions. Its dataset lies at the root too.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Spanning {
    pub variable: Variable,
    pub dimensions: Vec<usize>,
    /// Otherwise it is the mask of a result.
    pub is_coordinate: bool,
}

/// A result, or the status.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Field {
    pub path: String,
    pub attributes: BTreeMap<String, String>,
    /// The attributes that say how its values are packed, and which are missing.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub numbers: BTreeMap<String, Numbers>,
    /// Its `_FillValue` is for other programs, and a valid element may have that value too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub fill_is_inexact: bool,
    /// Variables that are 1 where it is missing. Each has its path, the field's axes that it lies
    /// along, and whether it stands for positions that were never computed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub masks: Vec<(String, Vec<usize>, bool)>,
    /// The path of its counts, if it has the rows of a ragged result of an earlier stage.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub counts: Option<String>,
    /// For such rows, where the positions of their counts lie in that stage's input.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub firsts_and_steps: Option<Vec<(usize, Option<isize>)>>,
    /// What that stage has taken of those positions.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub take: Option<crate::source::Take>,
    /// For a whole-job result, how many of its first axes tell measurements apart, as those of
    /// groups and of principal components do.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stacked_axes: Option<NonZeroUsize>,
    /// For each axis, an index into the dimensions.
    pub dimensions: Vec<usize>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct StoredArray {
    pub array: Total,
    pub checksum: u32,
}

/// Metadata as a run has it, with the values of its arrays by their paths.
#[derive(Default)]
pub(crate) struct Gathered {
    pub metadata: Metadata,
    pub values: BTreeMap<String, LazyArray>,
    /// The arrays of the ragged results, whose rows are still in the shards.
    pub ragged: Vec<Total>,
    /// The results of earlier stages, which are still in their shards.
    pub kept: Vec<(Total, LazyArray)>,
}

impl Dimension {
    pub(crate) fn coordinate(&self) -> Option<&Variable> {
        self.variables.iter().find(|variable| variable.name == self.name)
    }

    /// Whether it has only the name that [`ResultLayout::plain_axis`] gives.
    pub(crate) fn is_unnamed(&self) -> bool {
        self.variables.is_empty() && (self.name.starts_with("dim_") || self.name.contains("_dim_"))
    }

    /// The names of its other variables.
    pub(crate) fn extras(&self) -> impl Iterator<Item = &str> {
        self.variables.iter().map(|variable| &*variable.name).filter(|&name| name != self.name)
    }
}

impl Field {
    pub(crate) fn new(path: &str) -> Self {
        Self { path: path.to_owned(), ..Self::default() }
    }

    /// Gives it the attributes of its values. `stand_in` is what it has where its status or a mask
    /// says that it is missing.
    pub(crate) fn declare(&mut self, marks: &Marks, stand_in: Option<Numbers>) {
        self.numbers.clone_from(&marks.attributes);
        self.attributes.extend(marks.is_unsigned.then(|| ("_Unsigned".into(), "true".into())));
        let has_own =
            ["_FillValue", "missing_value"].iter().any(|&it| self.numbers.contains_key(it));
        if !has_own && let Some(fill) = stand_in {
            self.numbers.insert("_FillValue".into(), fill);
            self.fill_is_inexact = true;
        }
    }

    /// What its attributes tell other programs of its values.
    pub(crate) fn stated(&self) -> Declared {
        let is_unsigned = self.attributes.contains_key("_Unsigned");
        Declared { attributes: self.numbers.clone(), is_unsigned, ..Declared::default() }
    }

    pub(crate) fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }
}

impl ResultLayout {
    /// The path and axes of each column, and then of each total.
    pub(crate) fn fields(&self) -> impl Iterator<Item = (&str, Vec<ResultAxis>)> {
        let whole = |total: &Total| total.shape.iter().copied().map(ResultAxis::Whole).collect();
        let columns = self.columns.iter().map(|column| (&column.path[..], column.axes.clone()));
        columns.chain(self.totals.iter().map(move |total| (&total.path[..], whole(total))))
    }

    /// What to call axis `index` of the result `name` if nothing better is known, and its length.
    pub(crate) fn plain_axis(&self, name: &str, index: usize, axis: ResultAxis) -> (String, usize) {
        match axis {
            ResultAxis::Span(axis) => (format!("dim_{axis}"), self.grid.axes[axis].len()),
            ResultAxis::Cell(axis) => (format!("block_{axis}"), self.grid.axes[axis].cell_count()),
            ResultAxis::Whole(len) => (format!("{name}_dim_{index}"), len),
        }
    }
}

impl Metadata {
    /// All that the layout alone can tell.
    pub(crate) fn plain(layout: &ResultLayout) -> Self {
        let (mut all, mut names) = (Self::default(), Names::at_root(layout));
        let mut known = BTreeMap::new();
        for (path, axes) in layout.fields() {
            let mut field = Field::new(path);
            if let Some(Column { marks, .. }) = layout.columns.iter().find(|it| it.path == path) {
                field.declare(marks, marks.fill.clone());
            }
            for (index, axis) in axes.into_iter().enumerate() {
                let plain = layout.plain_axis(field.name(), index, axis);
                field.dimensions.push(*known.entry(plain).or_insert_with_key(|(name, len)| {
                    let name = names.unique(name);
                    all.dimensions.push(Dimension { name, len: *len, variables: Vec::new() });
                    all.dimensions.len() - 1
                }));
            }
            all.fields.push(field);
        }
        all
    }

    /// What is declared of the array at `path`, apart from the status of its positions. `file` is
    /// the merged file that this came from, if any.
    pub(crate) fn declared(&self, path: &str, file: Option<&Path>) -> Declared {
        let Some(field) = self.fields.iter().find(|field| field.path == path) else {
            return Declared::default();
        };
        let mut stated = field.stated();
        if field.fill_is_inexact {
            stated.attributes.remove("_FillValue");
        }
        // A position that is not done has no rows, so its count is rightly 0.
        let counts_rows = self.fields.iter().any(|it| it.counts.as_deref() == Some(path));
        let masks = if counts_rows { &[][..] } else { &field.masks };
        let masks = masks.iter().filter_map(|(name, axes, _)| {
            Some(DeclaredMask::in_file(name.clone(), axes.clone(), &ArrayPath::new(file?, name)))
        });
        Declared { masks: masks.collect(), ..stated }
    }

    /// The names of the variables along its dimensions, besides those of the axes' own.
    pub(crate) fn coordinates_of(&self, field: &Field) -> Vec<&str> {
        let extras = field.dimensions.iter().flat_map(|&index| self.dimensions[index].extras());
        let fits = |it: &&Spanning| {
            it.is_coordinate && it.dimensions.iter().all(|own| field.dimensions.contains(own))
        };
        extras.chain(self.spanning.iter().filter(fits).map(|it| &*it.variable.name)).collect()
    }

    pub(crate) fn names_of(&self, dimensions: &[usize]) -> Vec<&str> {
        dimensions.iter().map(|&index| &*self.dimensions[index].name).collect()
    }

    /// The first is the one to show by default: a result that has an axis, if there is one.
    pub(crate) fn fields_by_interest(&self, layout: &ResultLayout) -> Vec<&Field> {
        let mut fields: Vec<_> = self.fields.iter().collect();
        fields.sort_by_key(|it| (it.path == layout.status().path, it.dimensions.is_empty()));
        fields
    }

    /// The results of a chain's earlier stages, each with the path of its counts if it is ragged.
    pub(crate) fn kept(
        &self,
        layout: &ResultLayout,
    ) -> impl Iterator<Item = (&Total, Option<&str>)> {
        self.further.iter().skip(layout.ragged.len()).map(|StoredArray { array, .. }| {
            let field = self.fields.iter().find(|field| field.path == array.path);
            (array, field.and_then(|field| field.counts.as_deref()))
        })
    }

    /// The arrays of the axes and of the USID group.
    pub(crate) fn all_arrays(&self) -> impl Iterator<Item = &StoredArray> {
        self.arrays.iter().chain(self.usid.iter().flat_map(|usid| &usid.arrays))
    }

    /// Describes the results of a merged file that holds them and this metadata's arrays.
    pub(crate) fn write(&self, file: &mut NewFile, survey: &Survey<'_>) -> Result<()> {
        self.write_labels(file, survey.manifest)?;
        self.usid.iter().try_for_each(|usid| usid.write(file, survey, &self.fields))
    }

    /// All of that but the USID group, which needs the shards.
    pub(crate) fn write_labels(&self, file: &mut NewFile, manifest: &Manifest) -> Result<()> {
        scales::write(self, file)?;
        nexus::write(self, file, manifest)
    }
}

impl Gathered {
    /// Reads `values` through once, so that what cannot be read is known before a file is begun.
    pub(crate) fn store(&mut self, path: String, values: &LazyArray) -> Result<StoredArray> {
        let checksum = values.checksum()?;
        self.values.insert(path.clone(), values.clone());
        let array = Total { path, dtype: values.dtype, shape: values.shape.clone() };
        Ok(StoredArray { array, checksum })
    }

    pub(crate) fn write_arrays(&self, file: &mut NewFile) -> Result<()> {
        self.metadata.all_arrays().try_for_each(|StoredArray { array, .. }| {
            let dataset =
                file.dataset(&array.path, array.dtype, &array.shape, Layout::Preallocated)?;
            self.values[&array.path].for_each_piece(|piece, bytes| {
                h5::write_region(&dataset, array.dtype, piece, bytes)
            })
        })
    }
}
