//! A Python process, as the engine calls it.

use std::ptr::NonNull;

use pyo3::buffer::PyBuffer;
use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyBytes};
use shardwise::embed::{ForeignPlan, ForeignProcess, ForeignState, ForeignTotals, ForeignUnit};
use shardwise::{Error, Result};

use crate::collector::Collector;
use crate::crossing::{detached, elements_of};
use crate::errors::{OrRaise, explain};
use crate::seen::Seen;

/// A `Hook` of the package.
pub(crate) struct Hook(pub Py<PyAny>);

/// What its `set_up` has returned.
struct State(Py<PyAny>);

/// The engine's plan, which `setup` may keep but cannot use once it has returned.
#[pyclass(module = "shardwise._native")]
struct LentPlan(Option<NonNull<ForeignPlan<'static, 'static>>>);

// SAFETY: the plan is reached only through `request`, which borrows this exclusively, and only while
// the thread that owns the plan waits for `setup`.
unsafe impl Send for LentPlan {}
// SAFETY: as above. A shared reference gives no access.
unsafe impl Sync for LentPlan {}

#[pymethods]
impl LentPlan {
    fn request(
        &mut self,
        py: Python<'_>,
        request: &str,
    ) -> PyResult<(String, Option<Py<PyBytes>>)> {
        let mut plan = self
            .0
            .ok_or_else(|| Error::usage("a plan can be used only inside setup"))
            .or_raise()?;
        // SAFETY: `Hook::setup` clears the pointer before its borrow of the plan ends.
        let answer = detached(py, || unsafe { plan.as_mut() }.request(request)).or_raise()?;
        let array = answer.array.map(|array| PyBytes::new(py, (*array).as_ref()).unbind());
        Ok((answer.facts.to_string(), array))
    }
}

/// The engine's unit, which the hook may keep but cannot use once it has returned.
#[pyclass(module = "shardwise._native")]
struct LentUnit(Option<NonNull<ForeignUnit<'static, 'static>>>);

// SAFETY: the unit is reached only through `unit`, which borrows this exclusively, and only while
// the thread that owns the unit waits for the hook.
unsafe impl Send for LentUnit {}
// SAFETY: as above. A shared reference gives no access.
unsafe impl Sync for LentUnit {}

impl LentUnit {
    fn unit(&mut self) -> PyResult<&mut ForeignUnit<'static, 'static>> {
        let problem = || Error::usage("a unit can be used only inside unit_computation");
        // SAFETY: `State::call` clears the pointer before its borrow of the unit ends.
        Ok(unsafe { self.0.ok_or_else(problem).or_raise()?.as_mut() })
    }
}

#[pymethods]
impl LentUnit {
    fn copy<'py>(
        &mut self,
        py: Python<'py>,
        input: usize,
        start: usize,
        len: usize,
    ) -> PyResult<Bound<'py, PyByteArray>> {
        Ok(PyByteArray::new(py, &self.unit()?.input(input)[start..][..len]))
    }

    fn put(&mut self, output: usize, start: usize, values: PyBuffer<u8>) -> PyResult<()> {
        let values = elements_of(&values)?;
        self.unit()?.output(output)[start..][..values.len()].copy_from_slice(values);
        Ok(())
    }

    fn parts<'py>(&mut self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyBytes>>> {
        Ok(self.unit()?.parts().map(|parts| PyBytes::new(py, parts)))
    }

    fn copy_output<'py>(
        &mut self,
        py: Python<'py>,
        output: usize,
    ) -> PyResult<Bound<'py, PyByteArray>> {
        Ok(PyByteArray::new(py, self.unit()?.output(output)))
    }
}

impl ForeignProcess for Hook {
    fn setup(&self, plan: &mut ForeignPlan<'_, '_>) -> Result<Box<dyn ForeignState>> {
        Python::attach(|py| {
            let set_up = || {
                let (lent, seen) = (Bound::new(py, LentPlan(None))?, Seen(plan.seen()));
                lent.borrow_mut().0 = Some(NonNull::from(plan).cast());
                let state = self.0.call_method1(py, "set_up", (&lent, seen));
                // A thread that `setup` has started may be in the middle of a request.
                while lent.try_borrow_mut().map(|mut lent| lent.0 = None).is_err() {
                    py.detach(std::thread::yield_now);
                }
                state
            };
            let state = set_up().map_err(|exception| explain(py, exception, false).0)?;
            Ok(Box::new(State(state)) as _)
        })
    }
}

/// What a unit has for each result comes with the result's number.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Computed {
    outputs: Vec<(usize, PyBuffer<u8>)>,
    /// Each with its row.
    appended: Vec<(usize, usize, PyBuffer<u8>)>,
    /// It has further ragged rows.
    collector: Option<Py<Collector>>,
    contributions: Vec<(usize, String, PyBuffer<u8>)>,
    /// The best values, and the row of each.
    offers: Vec<(usize, PyBuffer<u8>, PyBuffer<u8>)>,
    failures: Vec<(usize, String)>,
    has_left_out_failures: bool,
    has_read_mask: bool,
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Finished {
    /// Each with its number, and which of its values are missing.
    summaries: Vec<(usize, PyBuffer<u8>, PyBuffer<u8>)>,
    wants_another_pass: bool,
    handed_on: Vec<HandedOn>,
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct HandedOn {
    name: String,
    dtype: String,
    shape: Vec<usize>,
    values: PyBuffer<u8>,
}

impl State {
    /// The hook gets copies, which it may write to, and keep beyond the engine's batch.
    fn call(&self, py: Python<'_>, unit: &mut ForeignUnit<'_, '_>) -> PyResult<()> {
        let (place, mask) = unit.place();
        let lent = Bound::new(py, LentUnit(Some(NonNull::from(&mut *unit).cast())))?;
        let computed = self.0.call_method1(py, "compute", (place, mask, &lent));
        while lent.try_borrow_mut().map(|mut lent| lent.0 = None).is_err() {
            py.detach(std::thread::yield_now);
        }
        let computed: Computed = computed?.extract(py)?;
        for (number, values) in &computed.outputs {
            unit.output(*number).copy_from_slice(elements_of(values)?);
        }
        for (number, name, values) in &computed.contributions {
            unit.contribute(*number, name, elements_of(values)?).or_raise()?;
        }
        for (number, row, values) in &computed.appended {
            unit.append(*number, *row, elements_of(values)?).or_raise()?;
        }
        if let Some(collector) = &computed.collector {
            for (number, row, values) in collector.borrow(py).ragged_rows() {
                unit.append(number, row, values).or_raise()?;
            }
        }
        for (number, values, rows) in &computed.offers {
            unit.offer(*number, elements_of(values)?, elements_of(rows)?);
        }
        computed.failures.iter().for_each(|(row, reason)| unit.fail(*row, reason));
        if computed.has_left_out_failures {
            unit.note_failures_were_left_out();
        }
        if computed.has_read_mask {
            unit.note_mask_was_read();
        }
        Ok(())
    }

    fn call_finish(&self, py: Python<'_>, totals: &mut ForeignTotals<'_, '_>) -> PyResult<()> {
        if !self.0.getattr(py, "needs_totals")?.is_truthy(py)? {
            return Ok(());
        }
        let reductions: Vec<_> = totals.reductions().map(|it| PyByteArray::new(py, it)).collect();
        let finished = self.0.call_method1(py, "finish", (totals.done(), reductions))?;
        let finished: Finished = finished.extract(py)?;
        for (number, values, missing) in &finished.summaries {
            let missing = elements_of(missing)?.iter().map(|&flag| flag != 0).collect();
            totals.put(*number, elements_of(values)?, missing);
        }
        if finished.wants_another_pass {
            totals.another_pass().or_raise()?;
        }
        for HandedOn { name, dtype, shape, values } in &finished.handed_on {
            totals
                .hand_on(name, dtype.parse().or_raise()?, shape, elements_of(values)?)
                .or_raise()?;
        }
        Ok(())
    }
}

impl ForeignState for State {
    fn compute(&mut self, unit: &mut ForeignUnit<'_, '_>) -> Result<()> {
        Python::attach(|py| {
            self.call(py, unit).map_err(|exception| {
                let (error, row) = explain(py, exception, unit.keeps_going());
                unit.blame(row);
                error
            })
        })
    }

    fn finish(&mut self, totals: &mut ForeignTotals<'_, '_>) -> Result<()> {
        Python::attach(|py| {
            self.call_finish(py, totals).map_err(|exception| explain(py, exception, false).0)
        })
    }
}
