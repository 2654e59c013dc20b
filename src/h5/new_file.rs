//! Writing an HDF5 file so that no failure goes unnoticed.

use std::ffi::CString;
use std::fs::File;
use std::path::Path;
use std::ptr::null_mut;

use hdf5::dataset::{AllocTime, FillTime};
use hdf5::filters::Filter;
use hdf5::globals::H5P_DATASET_XFER;
use hdf5::plist::link_create::CharEncoding;
use hdf5::plist::{DatasetCreate, LinkCreate};
use hdf5::sync::sync;
use hdf5::types::VarLenUnicode;
use hdf5::{Dataset, Dataspace, Datatype, PropertyList, from_id, h5check};
use hdf5_sys::h5d::{H5Dclose, H5Dcreate2, H5Dwrite};
use hdf5_sys::h5f::{H5F_OBJ_ALL, H5F_OBJ_LOCAL, H5Fget_obj_count};
use hdf5_sys::h5p::{
    H5P_DEFAULT, H5Pcreate, H5Pset_buffer, H5Pset_fill_value, H5Pset_filter, H5Pset_virtual,
};
use hdf5_sys::h5s::H5S_ALL;
use hdf5_sys::h5z::H5Z_FLAG_OPTIONAL;

use super::Plain;
use super::attribute::unicode;
use super::descriptor::abandon;
use super::format::MappingList;
use super::raw::{Repeat, datatype, repeated_selection, selection, write_region};
use crate::array::{DType, Region};
use crate::error::{Context, Error, Result};

/// How a new dataset is stored.
pub(crate) enum Layout<'a> {
    /// One run of the file, placed now and left as a hole, to be filled at `Dataset::offset`.
    Preallocated,
    Chunked {
        chunk: &'a [usize],
        filters: &'a [Filter],
    },
    Virtual(&'a mut dyn Iterator<Item = Mapping>),
}

/// One box of a virtual dataset, and the box of as many elements that it comes from.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Mapping {
    /// Relative to the virtual file's folder, with no escaping.
    pub file: String,
    pub dataset: String,
    pub source_shape: Vec<usize>,
    pub source: Region,
    pub repeat: Option<Repeat>,
    pub target: Region,
}

/// An HDF5 file being written.
///
/// The `hdf5` crate closes handles in `Drop`, where the error of a full disk is lost, so this
/// keeps a handle to each dataset and closes it last, checked. Drop all others before `close`.
pub(crate) struct NewFile {
    file: Option<hdf5::File>,
    datasets: Vec<Dataset>,
    /// For each virtual dataset that needs one, with the address of its header.
    mapping_lists: Vec<(u64, MappingList)>,
}

impl NewFile {
    /// Creates or empties `path`, in the format that HDF5 1.8 and later can read.
    pub(crate) fn create(path: &Path) -> Result<Self> {
        let file = super::file_options()
            .with_fapl(|access| super::limit_metadata_cache(access).libver_v18())
            .create(path);
        Ok(Self { file: Some(file.plain()?), datasets: Vec::new(), mapping_lists: Vec::new() })
    }

    pub(crate) fn root(&self) -> &hdf5::File {
        self.file.as_ref().expect("only `close` takes the file")
    }

    /// Creates a numeric dataset, and any groups on its path. What is never written of a chunked
    /// or virtual one reads as NaN, or 0 for integers; [`NewFile::dataset_as`] takes another fill.
    pub(crate) fn dataset(
        &mut self,
        path: &str,
        dtype: DType,
        shape: &[usize],
        layout: Layout<'_>,
    ) -> Result<Dataset> {
        self.dataset_as(path, &datatype(dtype)?, shape, layout, Some(&dtype.fill_bytes()))
    }

    /// Creates a dataset of any type. `fill` holds the bytes of one element.
    pub(crate) fn dataset_as(
        &mut self,
        path: &str,
        datatype: &Datatype,
        shape: &[usize],
        layout: Layout<'_>,
        fill: Option<&[u8]>,
    ) -> Result<Dataset> {
        let mut mappings = MappingList::new();
        let dataset = sync(|| {
            let options = creation_options(datatype, shape, layout, fill, &mut mappings)?;
            let mut link = LinkCreate::build();
            let link = link.create_intermediate_group(true).char_encoding(CharEncoding::Utf8);
            let (link, space) = (link.finish().plain()?, Dataspace::try_new(shape).plain()?);
            let (name, file) = (c_string(path)?, self.root().id());
            // SAFETY: the identifiers are alive, `name` ends in NUL, and the lock is held.
            // The new identifier has no other owner.
            unsafe {
                let (datatype, space) = (datatype.id(), space.id());
                let id = H5Dcreate2(
                    file,
                    name.as_ptr(),
                    datatype,
                    space,
                    link.id(),
                    options.id(),
                    H5P_DEFAULT,
                );
                h5check(id).and_then(|id| hdf5::from_id::<Dataset>(id)).plain()
            }
        });
        let dataset = dataset.with_context(|| format!("dataset {path}"))?;
        if mappings.len() > 1 {
            self.mapping_lists.push((super::object_address(&dataset)?, mappings));
        }
        self.datasets.push(dataset.clone());
        Ok(dataset)
    }

    /// Creates a small dataset and writes all of it.
    pub(crate) fn write(
        &mut self,
        path: &str,
        dtype: DType,
        shape: &[usize],
        bytes: &[u8],
    ) -> Result<Dataset> {
        let dataset = self.dataset(path, dtype, shape, Layout::Preallocated)?;
        write_region(&dataset, dtype, &Region::whole(shape), bytes)?;
        Ok(dataset)
    }

    /// Creates a dataset of strings and writes all of it.
    pub(crate) fn write_texts(
        &mut self,
        path: &str,
        shape: &[usize],
        texts: &[impl AsRef<str>],
    ) -> Result<Dataset> {
        // The library insists on filling a dataset of strings, which `Preallocated` forbids.
        let builder = self.root().new_dataset::<VarLenUnicode>().obj_track_times(false);
        let dataset =
            builder.shape(shape).create(path).plain().with_context(|| format!("dataset {path}"))?;
        self.datasets.push(dataset.clone());
        if !texts.is_empty() {
            write_strings(&dataset, &Vec::from_iter(texts.iter().map(unicode)))?;
        }
        Ok(dataset)
    }

    /// Closes the datasets made so far. Drop all other handles first.
    pub(crate) fn close_datasets(&mut self) -> Result<()> {
        sync(|| {
            let file = self.root().id();
            // SAFETY: the file is open and the lock is held.
            let handles = unsafe { H5Fget_obj_count(file, H5F_OBJ_ALL | H5F_OBJ_LOCAL) };
            if handles as usize != 1 + self.datasets.len()
                || self.datasets.iter().any(|d| d.refcount() != 1)
            {
                return Err(Error::io("a handle is still open, so the file cannot be closed"));
            }
            while let Some(dataset) = self.datasets.pop() {
                let id = std::mem::ManuallyDrop::new(dataset).id();
                // SAFETY: this is the last handle, and it is not dropped again.
                h5check(unsafe { H5Dclose(id) }).plain()?;
            }
            Ok(())
        })
    }

    /// Hands everything to the operating system, and reports any failure. It does not sync.
    /// `descriptor` is the caller's own, for the same file.
    pub(crate) fn close(mut self, descriptor: &File) -> Result<()> {
        self.root().flush().plain()?;
        self.close_datasets()?;
        self.file.take().map_or(Ok(()), |file| file.close().plain())?;
        let mut lists = self.mapping_lists.drain(..);
        lists.try_for_each(|(header, list)| list.write(descriptor, header))
    }
}

/// By default the library would clear a mebibyte for the conversion, however few they are.
fn write_strings(dataset: &Dataset, strings: &[VarLenUnicode]) -> Result<()> {
    assert_eq!(dataset.size(), strings.len());
    let (class, kind) = (*H5P_DATASET_XFER, Datatype::from_type::<VarLenUnicode>().plain()?);
    let (values, buffer_bytes) = (strings.as_ptr().cast(), 16 << 10);
    // SAFETY: `options` owns the new identifier, the library makes its own buffers, and `values`
    // has a string for each element.
    unsafe {
        let options: PropertyList = from_id(checked!(H5Pcreate(class))?).plain()?;
        checked!(H5Pset_buffer(options.id(), buffer_bytes, null_mut(), null_mut()))?;
        checked!(H5Dwrite(dataset.id(), kind.id(), H5S_ALL, H5S_ALL, options.id(), values))?;
    }
    Ok(())
}

impl Drop for NewFile {
    fn drop(&mut self) {
        self.file.iter().for_each(abandon);
    }
}

fn c_string(text: &str) -> Result<CString> {
    CString::new(text).map_err(|_| Error::usage(format!("the name {text:?} holds a NUL")))
}

fn creation_options(
    datatype: &Datatype,
    shape: &[usize],
    layout: Layout<'_>,
    fill: Option<&[u8]>,
    list: &mut MappingList,
) -> Result<DatasetCreate> {
    let mut builder = DatasetCreate::build();
    builder.obj_track_times(false);
    // An empty dataset can have neither chunks nor mappings.
    let layout = if shape.contains(&0) { Layout::Preallocated } else { layout };
    let options = match layout {
        Layout::Preallocated => {
            return builder
                .alloc_time(Some(AllocTime::Early))
                .fill_time(FillTime::Never)
                .finish()
                .plain();
        }
        Layout::Chunked { chunk, filters } => {
            let options = builder.chunk(chunk).finish().plain()?;
            filters.iter().try_for_each(|filter| add_filter(&options, filter))?;
            options
        }
        Layout::Virtual(mappings) => {
            let options = builder.finish().plain()?;
            for mapping in mappings {
                add_mapping(&options, shape, &mapping, list)?;
            }
            options
        }
    };
    if let Some(fill) = fill {
        assert_eq!(fill.len(), datatype.size(), "the fill is one element");
        // SAFETY: `fill` holds one element of `datatype`, and the lock is held.
        sync(|| unsafe {
            h5check(H5Pset_fill_value(options.id(), datatype.id(), fill.as_ptr().cast())).plain()
        })?;
    }
    Ok(options)
}

/// The chunks are encoded outside the library, so it need not have the filter.
fn add_filter(options: &DatasetCreate, filter: &Filter) -> Result<()> {
    let values = match filter {
        Filter::Deflate(level) => vec![u32::from(*level)],
        Filter::User(_, values) => values.clone(),
        _ => Vec::new(),
    };
    // SAFETY: the list is alive, `values` has that many numbers, and the lock is held.
    sync(|| unsafe {
        h5check(H5Pset_filter(
            options.id(),
            filter.id(),
            H5Z_FLAG_OPTIONAL,
            values.len(),
            values.as_ptr(),
        ))
        .plain()
        .map(drop)
    })
}

/// Whether the library has a filter, or finds it among the plug-ins.
pub(crate) fn has_filter(id: i32) -> bool {
    Filter::User(id, Vec::new()).is_available()
}

/// The library is given only the first, and `list` then takes the place of its own.
fn add_mapping(
    options: &DatasetCreate,
    shape: &[usize],
    mapping: &Mapping,
    list: &mut MappingList,
) -> Result<()> {
    // The library reads `%` in these names as a format.
    let literal = |name: &str| c_string(&name.replace('%', "%%"));
    let (file, dataset) = (literal(&mapping.file)?, literal(&mapping.dataset)?);
    let names = [file.as_bytes_with_nul(), dataset.as_bytes_with_nul()];
    list.push(names, &mapping.source, mapping.repeat, &mapping.target);
    if list.len() > 1 {
        return Ok(());
    }
    let target = selection(shape, &mapping.target)?;
    let source = repeated_selection(&mapping.source_shape, &mapping.source, mapping.repeat)?;
    // SAFETY: the identifiers are alive, the names end in NUL, and the lock is held.
    sync(|| unsafe {
        h5check(H5Pset_virtual(
            options.id(),
            target.id(),
            file.as_ptr(),
            dataset.as_ptr(),
            source.id(),
        ))
        .plain()
        .map(drop)
    })
}
