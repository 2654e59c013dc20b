//! The stand-alone store. Arrays cross in the store's own type.

use std::ops::Range;
use std::path::PathBuf;

use pyo3::buffer::PyBuffer;
use pyo3::prelude::*;
use serde_json::json;
use shardwise::embed::{bytes_of_elements, elements_of_bytes};
use shardwise::ndarray::ArrayView;
use shardwise::store::{self, Deletion, Merger, NewStore};
use shardwise::{Element, ElementVisitor, Result};

use crate::crossing::{elements_of, elements_of_own};
use crate::errors::OrRaise;

#[pyclass(frozen, module = "shardwise._native")]
pub(crate) struct Store(store::Store);

enum Access<'a> {
    Read(Vec<Range<usize>>, &'a mut [u8]),
    /// With its start and its shape.
    Write(Vec<usize>, Vec<usize>, &'a [u8]),
    /// With its flag.
    Fill(store::Part, &'a [u8], &'a str),
}

struct Typed<'a>(&'a store::Store, Access<'a>);

impl ElementVisitor for Typed<'_> {
    type Output = Result<()>;

    fn visit<T: Element>(self) -> Result<()> {
        let Self(store, access) = self;
        let view =
            |shape: &[usize], bytes| ArrayView::from_shape(shape, elements_of_bytes::<T>(bytes));
        match access {
            Access::Read(slice, target) => {
                let values = store.read::<T>(&slice)?;
                target.copy_from_slice(bytes_of_elements(values.as_slice().expect("C order")));
                Ok(())
            }
            Access::Write(start, shape, bytes) => store.write(&start, &view(&shape, bytes)?),
            Access::Fill(part, bytes, flag) => part.write(&view(part.shape(), bytes)?, flag),
        }
    }
}

impl Store {
    fn access(&self, py: Python<'_>, access: Access<'_>) -> PyResult<()> {
        py.detach(|| self.0.dtype().dispatch(Typed(&self.0, access))).or_raise()
    }
}

#[pymethods]
impl Store {
    #[new]
    fn new(py: Python<'_>, path: PathBuf) -> PyResult<Self> {
        py.detach(|| store::Store::open(path)).map(Self).or_raise()
    }

    /// `layout` is `rows`, `first` or `last`, and `count` the rows in a part or the number of parts.
    #[staticmethod]
    fn create(
        py: Python<'_>,
        pattern: PathBuf,
        layout: (String, Vec<usize>, usize),
        dtype: &str,
        compression: &str,
        overwrite: bool,
    ) -> PyResult<Self> {
        let (layout, shape, count) = layout;
        let dtype = dtype.parse().or_raise()?;
        let new = match &*layout {
            "rows" => NewStore::of_rows(pattern, &shape, count, dtype),
            "first" => NewStore::along_first_axis(pattern, &shape, count, dtype),
            _ => NewStore::along_last_axis(pattern, &shape, count, dtype),
        };
        let new = new.compression(compression.parse().or_raise()?).overwrite(overwrite);
        py.detach(|| new.create()).map(Self).or_raise()
    }

    /// The path, the shape, the type, the number of parts, and whether it is merged.
    fn facts(&self) -> (PathBuf, Vec<usize>, String, usize, bool) {
        let store = &self.0;
        (
            store.path().into(),
            store.shape().into(),
            store.dtype().to_string(),
            store.part_count(),
            store.is_merged(),
        )
    }

    /// Its path and its shape.
    fn part(&self, number: usize) -> PyResult<(PathBuf, Vec<usize>)> {
        self.0.part(number).map(|part| (part.path().into(), part.shape().into())).or_raise()
    }

    fn fill(
        &self,
        py: Python<'_>,
        number: usize,
        values: PyBuffer<u8>,
        flag: &str,
    ) -> PyResult<()> {
        self.access(py, Access::Fill(self.0.part(number).or_raise()?, elements_of(&values)?, flag))
    }

    fn set_flag(&self, py: Python<'_>, number: usize, flag: &str) -> PyResult<()> {
        py.detach(|| self.0.part(number)?.set_flag(flag)).or_raise()
    }

    fn read(
        &self,
        py: Python<'_>,
        slice: Vec<(usize, usize)>,
        mut target: PyBuffer<u8>,
    ) -> PyResult<()> {
        let slice = slice.into_iter().map(|(start, end)| start..end).collect();
        self.access(py, Access::Read(slice, elements_of_own(&mut target)?))
    }

    fn write(
        &self,
        py: Python<'_>,
        start: Vec<usize>,
        shape: Vec<usize>,
        values: PyBuffer<u8>,
    ) -> PyResult<()> {
        self.access(py, Access::Write(start, shape, elements_of(&values)?))
    }

    fn flags(&self, py: Python<'_>) -> PyResult<Vec<String>> {
        py.detach(|| self.0.flags()).or_raise()
    }

    fn status(&self, py: Python<'_>, finished: Option<&str>, check_data: bool) -> PyResult<String> {
        let survey = if check_data { store::Store::status_with_data } else { store::Store::status };
        let status = py.detach(|| survey(&self.0, finished)).or_raise()?;
        let facts =
            json!([status.flags, status.unfinished, status.unreadable, status.sbatch_array()]);
        Ok(facts.to_string())
    }

    /// It opens no store, since one whose merge has begun to delete its parts does not open.
    /// `deletion` is whether to delete the parts, and whether as it goes.
    #[staticmethod]
    fn merge(
        py: Python<'_>,
        index: PathBuf,
        output: Option<PathBuf>,
        checks: (Option<String>, bool),
        compression: Option<&str>,
        deletion: (bool, bool),
        overwrite: bool,
    ) -> PyResult<Self> {
        let deletion = match deletion {
            (_, true) => Deletion::AsItGoes,
            (true, _) => Deletion::Afterwards,
            _ => Deletion::Never,
        };
        let (check_flag, fills_absent) = checks;
        let absent = if fills_absent { shardwise::Absent::Fill } else { shardwise::Absent::Error };
        let merger = Merger::new(index).absent(absent).deletion(deletion).overwrite(overwrite);
        let merger = output.into_iter().fold(merger, Merger::output);
        let merger = check_flag.into_iter().fold(merger, Merger::check_flag);
        let compression = compression.map(str::parse).transpose().or_raise()?;
        let merger = compression.into_iter().fold(merger, Merger::compression);
        py.detach(|| merger.run()).map(Self).or_raise()
    }
}
