//! Classic netCDF, versions 1, 2 and 5: a header, and then big-endian variables. Those along the
//! unlimited dimension take turns, a record at a time.

mod header;
mod texts;

use std::path::Path;
use std::sync::Arc;

pub(in crate::source) use header::is_netcdf;
use header::{Attribute, Header, Variable};
pub(super) use texts::{open_texts, read_texts};

use crate::array::LazyArray;
use crate::error::{Error, Result};
use crate::source::description::axes::{ArrayLabels, CfVariable, Warnings};
use crate::source::formats::catalog::{
    DescribingArrays, Description, ListedArray, Listing, normalised, only,
};
use crate::source::input::{OpenArray, SourceMetadata, check_shape};
use crate::source::storage::cache::Shared;
use crate::source::storage::flat::Fixup;
use crate::source::storage::input_file::InputFile;
use crate::source::storage::strided::{InFile, Strided};
use crate::source::{ArrayDescription, ArrayPath, Declared, Selection};

const LAYOUT: &str = "netcdf";

struct NetcdfFile {
    path: ArrayPath,
    file: InputFile,
    header: Header,
}

#[derive(Clone, Copy)]
struct VariableInFile<'a> {
    file: &'a NetcdfFile,
    own: &'a Variable,
}

pub(in crate::source) fn open(
    path: &ArrayPath,
    file: InputFile,
    shared: &Arc<Shared>,
) -> Result<OpenArray> {
    let file = NetcdfFile::of(path, file)?;
    let variable = file.named()?;
    if variable.own.element.is_none() {
        return Err(Error::input("it holds strings, and not numbers"));
    }
    let mut input = variable.open(shared)?;
    let (path, shape) = (&input.info.path, &input.info.shape);
    input.about.description = ArrayDescription::of_file(variable.declared(), path, shape, labels);
    Ok(input)
}

pub(in crate::source) fn list(path: &ArrayPath) -> Result<Listing> {
    NetcdfFile::open(path)?.listing().narrowed(path.dataset())
}

pub(in crate::source) fn has_name(file: &Path, name: &str) -> bool {
    NetcdfFile::open(&file.into()).is_ok_and(|file| file.find(name).is_some())
}

fn labels(path: &ArrayPath, shape: &[usize], warnings: &Warnings) -> Result<ArrayLabels> {
    let file = NetcdfFile::open(path)?;
    let variable = file.named()?;
    if variable.shape() != shape {
        return Err(Error::input("its shape has changed"));
    }
    let axes = variable.axes(shape, false, warnings);
    Ok(variable.labels_with(axes, shape, false, warnings))
}

impl NetcdfFile {
    fn open(path: &ArrayPath) -> Result<Self> {
        Self::of(path, InputFile::open(path.file())?)
    }

    fn of(path: &ArrayPath, file: InputFile) -> Result<Self> {
        Ok(Self { path: path.clone(), header: Header::read(&file)?, file })
    }

    fn variables(&self) -> impl Iterator<Item = VariableInFile<'_>> {
        self.header.variables.iter().map(|own| VariableInFile { file: self, own })
    }

    fn find(&self, name: &str) -> Option<VariableInFile<'_>> {
        self.variables().find(|it| it.own.name == name.trim_start_matches('/'))
    }

    /// The variable that its path names, or else the evident one.
    fn named(&self) -> Result<VariableInFile<'_>> {
        let mut name = normalised(self.path.dataset());
        if name == "/" {
            name = self.listing().choice()?;
        }
        self.find(&name).ok_or_else(|| self.listing().not_found(&name))
    }

    fn listing(&self) -> Listing {
        let entry = |it: VariableInFile<'_>| ListedArray {
            path: it.path(),
            array: Ok(Description {
                shape: self.header.shape(it.own),
                dtype: it.own.element.map_or("char".into(), |dtype| dtype.to_string()),
                numeric: it.own.element.is_some(),
                layout: LAYOUT,
                ..Description::default()
            }),
        };
        let mut entries = Vec::from_iter(self.variables().map(entry));
        entries.sort_by(|a, b| a.path.cmp(&b.path));
        let mut describing = DescribingArrays::default();
        self.variables().for_each(|it| describing.note(&it.path(), |name| it.text(name)));
        let is_data = |it: &VariableInFile<'_>| {
            let Variable { name, dimensions, element, .. } = it.own;
            let is_axis =
                matches!(dimensions[..], [only] if self.header.dimensions[only].name == *name);
            element.is_some() && !dimensions.is_empty() && !is_axis && !describing.has(&it.path())
        };
        Listing { entries, default: only(self.variables().filter(is_data)).map(|it| it.path()) }
    }
}

impl VariableInFile<'_> {
    fn path(&self) -> String {
        format!("/{}", self.own.name)
    }

    /// Its stored elements, with no description.
    fn open(&self, shared: &Arc<Shared>) -> Result<OpenArray> {
        let NetcdfFile { path, file, header } = self.file;
        let (shape, dtype) = (header.shape(self.own), self.own.dtype());
        check_shape(&shape, dtype.size())?;
        let reader = Strided {
            bytes: Box::new(InFile { file: file.clone(), offset: self.own.offset }),
            strides: header.strides(self.own),
            element_size: dtype.size(),
            fixup: Fixup::new(dtype, true),
            shared: shared.clone(),
        };
        let about =
            SourceMetadata { layout: LAYOUT, is_image: shape.len() == 2, ..Default::default() };
        let path = ArrayPath::new(path.file(), &self.path());
        OpenArray::of_file(&path, (shape, dtype), Box::new(reader), about, shared)
    }

    fn elements(&self) -> Result<LazyArray> {
        Ok(Selection::whole(Arc::new(self.open(&Arc::default())?)).into())
    }

    fn declared(&self) -> Declared {
        let mut declared = Declared::default();
        let read = self.own.attributes.iter().try_for_each(|it| {
            declared.add_attribute(
                &it.name,
                || it.text(),
                |declared| match it.text() {
                    Some(text) => declared.add_text(&it.name, &text),
                    None => declared.add(&it.name, it.numbers()),
                },
            )
        });
        declared.problem = read.err();
        declared.add_netcdf_fill(self.own.dtype());
        declared
    }

    /// Without the dimension that strings are spelt along.
    fn shape(&self) -> Vec<usize> {
        self.file.header.shape(self.own)[..self.axis_count()].to_vec()
    }
}

impl CfVariable for VariableInFile<'_> {
    fn neighbour(&self, name: &str) -> Result<Option<Self>> {
        Ok(self.file.find(name))
    }

    fn dimensions(&self) -> Result<Vec<Option<String>>> {
        let name = |&number: &usize| Some(self.file.header.dimensions[number].name.clone());
        Ok(self.own.dimensions[..self.axis_count()].iter().map(name).collect())
    }

    fn text(&self, attribute: &str) -> Option<String> {
        self.own.attribute(attribute).and_then(Attribute::text)
    }

    fn number(&self, attribute: &str) -> Option<f64> {
        Some(self.own.attribute(attribute)?.numbers()?.values().pop()?.float())
    }

    fn numbers(&self) -> Result<LazyArray> {
        self.own.element.ok_or_else(|| Error::input("it holds strings"))?;
        self.elements()
    }

    fn strings(&self, _shape: &[usize]) -> Result<Option<Vec<String>>> {
        self.own.element.is_none().then(|| self.list_of_strings()).transpose()
    }
}
