//! A new HDF5 file: its groups, links and attributes. The library has no part in writing it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::sync::{Arc, Mutex, MutexGuard};

use super::format::{Header, Message, SUPERBLOCK_BYTES, Space, StoredType, superblock};
use super::new_dataset::{DatasetStorage, Layout};
use crate::array::{DType, Region};
use crate::error::{Context, Error, Result};

/// Room for the links and attributes that most objects have. The root's first attributes must
/// also lie at the file's start, since a file that is cut off is known by them.
const SPARE_BYTES: usize = 192;
const SPARE_BYTES_OF_ROOT: usize = 1024;

/// An HDF5 file being written, in the format that HDF5 1.8 and later can read, or 1.10 if it has
/// virtual datasets. It is no HDF5 file until it is closed.
pub(crate) struct NewFile {
    root: NewObject,
}

/// A group or a dataset of a [`NewFile`]. Several threads may write through it at once.
#[derive(Clone)]
pub(crate) struct NewObject {
    pub(super) file: Arc<File>,
    contents: Arc<Mutex<FileContents>>,
    pub(super) number: usize,
}

pub(super) struct FileContents {
    pub space: Space,
    /// The root is the first.
    pub objects: Vec<ObjectContents>,
}

pub(super) struct ObjectContents {
    header: Header,
    attributes: BTreeSet<String>,
    /// By name, the numbers of a group's members. A soft link has none.
    members: BTreeMap<String, Option<usize>>,
    pub storage: Option<DatasetStorage>,
}

impl NewFile {
    /// `file` must be empty but for what is [left out](Self::leave_out), and open for reading too.
    pub(crate) fn create(file: &File) -> Result<Self> {
        let file = Arc::new(file.try_clone()?);
        let mut contents = FileContents { space: Space::new(file.clone()), objects: Vec::new() };
        contents.space.allocate(SUPERBLOCK_BYTES)?;
        let number = contents.add(Message::of_group(), SPARE_BYTES_OF_ROOT, None)?;
        Ok(Self { root: NewObject { file, contents: Arc::new(Mutex::new(contents)), number } })
    }

    /// Puts nothing into a part of the file that has values already. Call it before all else.
    pub(crate) fn leave_out(&mut self, part: std::ops::Range<u64>) {
        self.root.lock().space.skip(part);
    }

    pub(crate) fn root(&self) -> &NewObject {
        &self.root
    }

    /// Creates a numeric dataset, and any groups on its path. What is never written of a chunked
    /// or virtual one reads as NaN, or 0 for integers; [`NewFile::dataset_as`] takes another fill.
    pub(crate) fn dataset(
        &mut self,
        path: &str,
        dtype: DType,
        shape: &[usize],
        layout: Layout<'_>,
    ) -> Result<NewObject> {
        self.dataset_as(path, dtype, shape, layout, Some(&dtype.fill_bytes()))
    }

    /// `fill` holds the bytes of one element.
    pub(crate) fn dataset_as(
        &mut self,
        path: &str,
        dtype: DType,
        shape: &[usize],
        layout: Layout<'_>,
        fill: Option<&[u8]>,
    ) -> Result<NewObject> {
        self.add_dataset(path, (StoredType::Number(dtype), shape), layout, fill)
    }

    /// Creates a dataset of strings.
    pub(crate) fn dataset_of_texts(
        &mut self,
        path: &str,
        shape: &[usize],
        layout: Layout<'_>,
    ) -> Result<NewObject> {
        self.add_dataset(path, (StoredType::Text, shape), layout, None)
    }

    fn add_dataset(
        &mut self,
        path: &str,
        elements: (StoredType, &[usize]),
        layout: Layout<'_>,
        fill: Option<&[u8]>,
    ) -> Result<NewObject> {
        let add = || {
            let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
            let group = self.root.group(folder)?;
            let mut contents = self.root.lock();
            let (storage, messages) =
                DatasetStorage::new(&mut contents.space, elements, layout, fill)?;
            let number = contents.add(messages, SPARE_BYTES, Some(storage))?;
            contents.link(group.number, name, number).map(|()| NewObject { number, ..group })
        };
        add().with_context(|| format!("dataset {path}"))
    }

    /// Creates a small dataset and writes all of it.
    pub(crate) fn write(
        &mut self,
        path: &str,
        dtype: DType,
        shape: &[usize],
        bytes: &[u8],
    ) -> Result<NewObject> {
        let dataset = self.dataset(path, dtype, shape, Layout::Preallocated)?;
        super::write_region(&dataset, dtype, &Region::whole(shape), bytes).map(|()| dataset)
    }

    /// Creates a dataset of strings and writes all of it.
    pub(crate) fn write_texts(
        &mut self,
        path: &str,
        shape: &[usize],
        texts: &[impl AsRef<str>],
    ) -> Result<NewObject> {
        let dataset = self.dataset_of_texts(path, shape, Layout::Preallocated)?;
        let (elements, offset) = (dataset.store_texts(texts)?, super::offset_of(&dataset)?);
        self.root.lock().space.put(offset, elements).map(|()| dataset)
    }

    /// Hands everything to the operating system, and reports any failure. It does not sync.
    pub(crate) fn close(self) -> Result<()> {
        self.write_structures()?;
        let file = self.root.file.clone();
        drop(self);
        let file = Arc::into_inner(file).expect("the handles of its objects are dropped first");
        Ok(super::close_checked(file)?)
    }

    fn write_structures(&self) -> Result<()> {
        let FileContents { space, objects } = &mut *self.root.lock();
        objects.iter().try_for_each(|object| object.header.write(space))?;
        space.put(0, superblock(objects[0].header.address, space.end()))?;
        space.finish()?;
        let mut end = space.end();
        for ObjectContents { header, storage, .. } in objects {
            if let Some(storage) = storage {
                end = storage.write_chunk_index(&self.root.file, header.address, end)?;
            }
        }
        Ok(())
    }
}

impl FileContents {
    fn add(
        &mut self,
        messages: Vec<Message>,
        spare: usize,
        storage: Option<DatasetStorage>,
    ) -> Result<usize> {
        let header = Header::new(&mut self.space, messages, spare)?;
        let (attributes, members) = Default::default();
        self.objects.push(ObjectContents { header, attributes, members, storage });
        Ok(self.objects.len() - 1)
    }

    fn link(&mut self, group: usize, name: &str, member: usize) -> Result<()> {
        let link = Message::hard_link(name, self.objects[member].header.address)?;
        self.objects[group].add_link(name, Some(member), link)
    }

    /// Follows `path` from the object `start`, and makes the groups that it lacks if `makes`.
    fn find(&mut self, start: usize, path: &str, makes: bool) -> Result<usize> {
        let mut number = if path.starts_with('/') { 0 } else { start };
        for name in path.split('/').filter(|name| !["", "."].contains(name)) {
            number = match self.objects[number].members.get(name) {
                Some(&Some(member)) => member,
                None if makes => {
                    let group = self.add(Message::of_group(), SPARE_BYTES, None)?;
                    self.link(number, name, group).map(|()| group)?
                }
                _ => return Err(Error::io(format!("there is no object '{path}'"))),
            };
        }
        Ok(number)
    }
}

impl ObjectContents {
    fn add_link(&mut self, name: &str, member: Option<usize>, link: Message) -> Result<()> {
        if self.storage.is_some() || ["", "."].contains(&name) || name.contains('/') {
            return Err(Error::io(format!("no object can have the name '{name}' there")));
        }
        if self.members.insert(name.to_owned(), member).is_some() {
            return Err(Error::io(format!("the name '{name}' is taken")));
        }
        self.header.add(link).context("a name")
    }
}

impl NewObject {
    pub(super) fn lock(&self) -> MutexGuard<'_, FileContents> {
        self.contents.lock().expect("never poisoned")
    }

    /// Where its header lies, which is what a reference to it holds.
    pub(crate) fn address(&self) -> u64 {
        self.lock().objects[self.number].header.address
    }

    /// The group or dataset at `path`.
    pub(crate) fn object(&self, path: &str) -> Result<Self> {
        Ok(Self { number: self.lock().find(self.number, path, false)?, ..self.clone() })
    }

    /// The group at `path`, which is made if need be.
    pub(crate) fn group(&self, path: &str) -> Result<Self> {
        Ok(Self { number: self.lock().find(self.number, path, true)?, ..self.clone() })
    }

    pub(crate) fn link_soft(&self, target: &str, name: &str) -> Result<()> {
        self.lock().objects[self.number].add_link(name, None, Message::soft_link(name, target)?)
    }

    pub(super) fn add_attribute(
        &self,
        name: &str,
        elements: (StoredType, &[usize]),
        values: &[u8],
    ) -> Result<()> {
        let object = &mut self.lock().objects[self.number];
        if object.attributes.is_empty() {
            object.header.add(Message::of_attributes())?;
        }
        if !object.attributes.insert(name.to_owned()) {
            return Err(Error::io(format!("the attribute '{name}' exists already")));
        }
        let added = object.header.add(Message::attribute(name, elements, values)?);
        added.with_context(|| format!("attribute '{name}'"))
    }

    /// Stores a string or a list of `len` items, and returns the element that stands for it.
    pub(super) fn store_in_heap(&self, len: usize, bytes: Vec<u8>) -> Result<Vec<u8>> {
        let len = u32::try_from(len).map_err(|_| Error::io("a text passes the limit of 4 GiB"))?;
        Ok([&len.to_le_bytes()[..], &self.lock().space.put_in_heap(bytes)?].concat())
    }

    /// HDF5 strings end at the first NUL, so it is spelled out.
    pub(super) fn store_texts(&self, texts: &[impl AsRef<str>]) -> Result<Vec<u8>> {
        let mut elements = Vec::new();
        for text in texts.iter().map(|text| text.as_ref().replace('\0', "\\0")) {
            elements.extend(self.store_in_heap(text.len(), text.into())?);
        }
        Ok(elements)
    }
}
