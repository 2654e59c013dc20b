//! Stores what `map`'s function returns at one position after another, where that is plain.
//!
//! It refuses nothing. What it is not sure of it leaves to `_storing.py`, which has the checks and
//! messages, and writes to the same arrays with the same bits.

use std::cell::Cell;
use std::ops::Range;

use pyo3::buffer::PyBuffer;
use pyo3::exceptions::PyValueError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};

use crate::crossing::elements_of;
use crate::numbers::{Number, NumberReader};

/// One result. Its arrays are flat, and have bools as `uint8`.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Destination<'py> {
    name: Py<PyString>,
    operation: String,
    /// The class that its values come in.
    marker: Option<Py<PyAny>>,
    number: usize,
    shape: Vec<usize>,
    /// An output's rows, a reduction so far, or a location's best values. A ragged result has none.
    values: Bound<'py, PyAny>,
    is_bool: bool,
    may_round: bool,
    is_marked: bool,
    skips_nan: bool,
    /// For a minimum or maximum, where any value has competed.
    seen: Option<PyBuffer<u8>>,
    /// For a mean, how often each element was left out.
    left_out: Option<PyBuffer<i64>>,
    /// For a location, the row of each best value, or -1.
    best_rows: Option<PyBuffer<i64>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Operation {
    Output,
    Ragged,
    Sum,
    Min,
    Max,
}

/// The rows of all ragged results.
#[derive(Default)]
struct RaggedRows {
    bytes: Vec<u8>,
    /// The result's number, the unit's row, and its part of `bytes`.
    parts: Vec<(usize, usize, Range<usize>)>,
}

trait Collect: Send + Sync {
    /// Checks a value and holds it. Gives the bytes that it takes of the room for ragged rows.
    /// `part` says which group's reductions it is for.
    fn hold(&mut self, value: &Bound<'_, PyAny>, part: usize) -> Option<usize>;
    fn store(&self, py: Python<'_>, row: usize, part: usize, ragged: &mut RaggedRows);
}

struct TypedResult<T> {
    operation: Operation,
    number: usize,
    shape: Vec<usize>,
    values: PyBuffer<T>,
    is_marked: bool,
    skips_nan: bool,
    seen: Option<PyBuffer<u8>>,
    left_out: Option<PyBuffer<i64>>,
    best_rows: Option<PyBuffer<i64>>,
    held: NumberReader<T>,
}

impl<T: Number + Send + Sync> TypedResult<T> {
    fn boxed(to: Destination<'_>) -> PyResult<Box<dyn Collect>> {
        let Destination { number, shape, is_bool, may_round, is_marked, skips_nan, .. } = to;
        let operation = match to.operation.as_str() {
            "output" => Operation::Output,
            "ragged" => Operation::Ragged,
            "sum" | "mean" => Operation::Sum,
            "min" | "argmin" => Operation::Min,
            _ => Operation::Max,
        };
        let (values, seen, best_rows) = (to.values.extract()?, to.seen, to.best_rows);
        let held = NumberReader { numbers: Vec::new(), is_bool, may_round };
        Ok(Box::new(Self {
            operation,
            number,
            shape,
            values,
            is_marked,
            skips_nan,
            seen,
            left_out: to.left_out,
            best_rows,
            held,
        }))
    }

    /// What a value adds to a sum.
    fn term(&self, value: T) -> T {
        if self.skips_nan & value.is_nan() { T::default() } else { value }
    }

    fn beats(&self, value: T, best: T) -> bool {
        if self.operation == Operation::Min { value < best } else { value > best }
    }
}

impl<T: Number + Send + Sync> Collect for TypedResult<T> {
    fn hold(&mut self, value: &Bound<'_, PyAny>, part: usize) -> Option<usize> {
        self.held.read(value, &self.shape, self.operation == Operation::Ragged)?;
        let held = &self.held.numbers[..];
        let start = part * held.len();
        let pairs = || cells(&self.values, value.py())[start..].iter().map(Cell::get).zip(held);
        let is_odd = match self.operation {
            Operation::Ragged => return Some(size_of_val(held)),
            Operation::Output => self.is_marked && T::MARK.is_some_and(|it| held.contains(&it)),
            Operation::Sum => {
                pairs().fold(false, |odd, (sum, &it)| odd | sum.plus(self.term(it)).is_none())
            }
            // Which of two zeros NumPy keeps depends on the processor.
            Operation::Min | Operation::Max => pairs().fold(false, |odd, (best, &it)| {
                odd | it.is_other_zero(best) | it.is_nan() & !self.skips_nan
            }),
        };
        (!is_odd).then_some(0)
    }

    fn store(&self, py: Python<'_>, row: usize, part: usize, ragged: &mut RaggedRows) {
        let held = &self.held.numbers[..];
        let start = match self.operation {
            Operation::Ragged => 0,
            Operation::Output => row * held.len(),
            _ => part * held.len(),
        };
        let values = &cells(&self.values, py)[start..];
        match (self.operation, &self.best_rows) {
            (Operation::Ragged, _) if held.is_empty() => {}
            (Operation::Ragged, _) => {
                let start = ragged.bytes.len();
                held.iter().for_each(|it| it.push_bytes(&mut ragged.bytes));
                ragged.parts.push((self.number, row, start..ragged.bytes.len()));
            }
            (Operation::Output, _) => {
                values.iter().zip(held).for_each(|(cell, &it)| cell.set(it));
            }
            (Operation::Sum, _) => {
                for (sum, &it) in values.iter().zip(held) {
                    sum.set(sum.get().plus(self.term(it)).unwrap_or_default());
                }
            }
            (_, None) => {
                for (best, &it) in values.iter().zip(held) {
                    best.set(if self.beats(it, best.get()) { it } else { best.get() });
                }
            }
            (_, Some(rows)) => {
                for ((best, best_row), &it) in
                    values.iter().zip(&cells(rows, py)[start..]).zip(held)
                {
                    if self.beats(it, best.get()) || best_row.get() < 0 && !it.is_nan() {
                        best.set(it);
                        best_row.set(row as i64);
                    }
                }
            }
        }
        if let Some(left_out) = &self.left_out {
            for (count, it) in cells(left_out, py)[start..].iter().zip(held) {
                count.set(count.get() + i64::from(it.is_nan()));
            }
        }
        if let Some(seen) = &self.seen {
            for (seen, it) in cells(seen, py)[start..].iter().zip(held) {
                seen.set(seen.get() | u8::from(!it.is_nan()));
            }
        }
    }
}

fn cells<'a, T: Number>(array: &'a PyBuffer<T>, _: Python<'a>) -> &'a [Cell<T>] {
    assert!(!array.readonly());
    let values = array.as_slice_ptr().expect("the package has made it flat");
    // SAFETY: no hook gets the array, and the package does not touch it during a call of `take`.
    unsafe { &*(values.as_ptr() as *const [Cell<T>]) }
}

struct NamedResult {
    name: Py<PyString>,
    marker: Option<Py<PyAny>>,
    result: Box<dyn Collect>,
}

impl NamedResult {
    fn new(to: Destination<'_>) -> PyResult<Self> {
        let py = to.values.py();
        let name = to.name.clone_ref(py);
        let marker = to.marker.as_ref().map(|it| it.clone_ref(py));
        let dtype = to.values.getattr("dtype")?;
        let result =
            match (dtype.getattr("kind")?.extract()?, dtype.getattr("itemsize")?.extract()?) {
                ('u', 1) => TypedResult::<u8>::boxed(to),
                ('u', 2) => TypedResult::<u16>::boxed(to),
                ('u', 4) => TypedResult::<u32>::boxed(to),
                ('u', 8) => TypedResult::<u64>::boxed(to),
                ('i', 1) => TypedResult::<i8>::boxed(to),
                ('i', 2) => TypedResult::<i16>::boxed(to),
                ('i', 4) => TypedResult::<i32>::boxed(to),
                ('i', 8) => TypedResult::<i64>::boxed(to),
                ('f', 4) => TypedResult::<f32>::boxed(to),
                ('f', 8) => TypedResult::<f64>::boxed(to),
                _ => Err(PyValueError::new_err(format!("{dtype} cannot be collected"))),
            }?;
        Ok(Self { name, marker, result })
    }

    fn hold(&mut self, value: &Bound<'_, PyAny>, part: usize) -> Option<usize> {
        let py = value.py();
        match &self.marker {
            None => self.result.hold(value, part),
            Some(marker) if value.is_exact_instance(marker.bind(py)) => {
                self.result.hold(&value.getattr(intern!(py, "value")).ok()?, part)
            }
            Some(_) => None,
        }
    }
}

/// For one `Unit`, whose reductions each have a value already.
#[pyclass(module = "shardwise._native")]
pub(crate) struct Collector {
    results: Vec<NamedResult>,
    ragged: RaggedRows,
    /// The bytes that further ragged rows may have.
    #[pyo3(get, set)]
    ragged_room: usize,
    /// The one result may come without its dict.
    may_be_bare: bool,
    /// By row, its group's place in the arrays of the reductions, if those have several.
    parts: Vec<u32>,
    /// The number of positions that it has stored.
    #[pyo3(get)]
    taken: usize,
}

#[pymethods]
impl Collector {
    #[new]
    fn new(
        results: Vec<Destination<'_>>,
        may_be_bare: bool,
        ragged_room: usize,
        parts: Option<PyBuffer<u32>>,
    ) -> PyResult<Self> {
        let parts = parts.as_ref().map(elements_of).transpose()?.unwrap_or_default().to_vec();
        let results = results.into_iter().map(NamedResult::new).collect::<PyResult<_>>()?;
        Ok(Self {
            results,
            ragged: RaggedRows::default(),
            ragged_room,
            may_be_bare,
            parts,
            taken: 0,
        })
    }

    /// Stores all of a position's results, or none. The rows must come in their order.
    fn take(&mut self, row: usize, returned: &Bound<'_, PyAny>) -> bool {
        let part = self.parts.get(row).map_or(0, |&part| part as usize);
        let ragged_bytes = self.hold(returned, part);
        let Some(room) = ragged_bytes.and_then(|it| self.ragged_room.checked_sub(it)) else {
            return false;
        };
        for named in &self.results {
            named.result.store(returned.py(), row, part, &mut self.ragged);
        }
        self.ragged_room = room;
        self.taken += 1;
        true
    }
}

impl Collector {
    /// Each with the result's number and the unit's row.
    pub(crate) fn ragged_rows(&self) -> impl Iterator<Item = (usize, usize, &[u8])> {
        let RaggedRows { bytes, parts } = &self.ragged;
        parts.iter().map(|(number, row, part)| (*number, *row, &bytes[part.clone()]))
    }

    fn hold(&mut self, returned: &Bound<'_, PyAny>, part: usize) -> Option<usize> {
        match returned.cast_exact::<PyDict>() {
            Ok(dict) if dict.len() == self.results.len() => self
                .results
                .iter_mut()
                .map(|it| it.hold(&dict.get_item(&it.name).ok()??, part))
                .sum(),
            Err(_) if self.may_be_bare => self.results[0].hold(returned, part),
            _ => None,
        }
    }
}
