//! A result that one step of a chain hands to the next, as that step's `setup` sees it.
//!
//! It is stored nowhere. A `setup` that reads a measurement has it computed on the spot.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, mpsc};

use ndarray::{ArrayViewD, ArrayViewMutD, Slice};

use crate::array::{Buffer, DType, lock, unravel};
use crate::error::{Error, Result};
use crate::option::axis::{GivenAxes, GivenAxis};
use crate::source::input::SourceMetadata;
use crate::source::{ArrayDescription, ArrayInfo, OpenOptions, Source, Span};

/// A position, and where to send its measurement.
type Request = (Vec<usize>, mpsc::Sender<Result<Arc<Buffer>>>);

pub(crate) struct IntermediateResult {
    info: ArrayInfo,
    about: SourceMetadata,
    pub is_signal: Vec<bool>,
    /// One for each `setup` that is running.
    suppliers: Mutex<Vec<Arc<mpsc::Sender<Request>>>>,
    was_read: Arc<AtomicBool>,
}

/// Takes a supplier off the list when it is dropped, even if `setup` unwinds.
struct Listed<'b>(&'b IntermediateResult, Arc<mpsc::Sender<Request>>);

impl Drop for Listed<'_> {
    fn drop(&mut self) {
        lock(&self.0.suppliers).retain(|other| !Arc::ptr_eq(other, &self.1));
    }
}

impl IntermediateResult {
    /// `name` stands in messages where a file's would.
    pub(crate) fn new(
        name: String,
        (dtype, shape, is_signal): (DType, Vec<usize>, Vec<bool>),
        description: ArrayDescription,
    ) -> Self {
        let info = ArrayInfo { path: PathBuf::from(name).into(), shape, dtype, chunk: None };
        let (suppliers, was_read) = Default::default();
        let about = SourceMetadata { description, ..SourceMetadata::default() };
        Self { info, about, is_signal, suppliers, was_read }
    }

    /// With the type of its physical values, if those are wished for. Only a result that is stored
    /// between two stages can be packed, and its values are not known before that.
    pub(in crate::source) fn opened(
        self: &Arc<Self>,
        options: OpenOptions<'_>,
    ) -> Result<Arc<dyn Source>> {
        let (values, ArrayInfo { path, shape, dtype, .. }) =
            (&self.description().values, &self.info);
        let (dtype, values) = match options.physical {
            Some(_) if values.is_packed() => (DType::F64, values.unpacked(true)),
            Some(_) => (values.true_type(*dtype), values.clone()),
            None => return Ok(self.clone()),
        };
        let description = self.description().with_values(values);
        let array = (dtype, shape.clone(), self.is_signal.clone());
        let was_read = self.was_read.clone();
        Ok(Arc::new(Self { was_read, ..Self::new(path.to_string(), array, description) }))
    }

    pub(crate) fn signal_axes(&self) -> GivenAxes {
        GivenAxis::flagged(&self.is_signal)
    }

    pub(crate) fn was_read(&self) -> bool {
        self.was_read.load(Relaxed)
    }

    /// Runs `setup`, and meanwhile lets `measure` answer its reads. That has a thread of its own
    /// because it borrows the processes, which a source cannot.
    pub(crate) fn supplied_by<T>(
        &self,
        mut measure: impl FnMut(&[usize]) -> Result<Buffer> + Send,
        setup: impl FnOnce() -> T,
    ) -> T {
        let (sender, requests) = mpsc::channel::<Request>();
        std::thread::scope(|scope| {
            scope.spawn(move || {
                // A large measurement is read in several pieces.
                let mut last = None;
                for (position, reply) in requests {
                    let known = last.take().filter(|(at, _)| *at == position);
                    let values =
                        known.map_or_else(|| measure(&position).map(Arc::new), |(_, it)| Ok(it));
                    last = values.clone().ok().map(|values| (position, values));
                    _ = reply.send(values);
                }
            });
            let listed = Listed(self, Arc::new(sender));
            lock(&self.suppliers).push(listed.1.clone());
            setup()
        })
    }

    fn measurement(&self, position: Vec<usize>) -> Result<Arc<Buffer>> {
        let (supplier, (reply, answer)) = (lock(&self.suppliers).last().cloned(), mpsc::channel());
        let sent = supplier.and_then(|supplier| supplier.send((position, reply)).ok());
        let unknown = || Error::input(format!("{} has not been computed yet", self.info.path));
        sent.and_then(|()| answer.recv().ok()).ok_or_else(unknown)?
    }
}

impl Source for IntermediateResult {
    fn info(&self) -> &ArrayInfo {
        &self.info
    }

    fn read(&self, spans: &[Span], target: &mut [u8], _threads: usize) -> Result<()> {
        self.was_read.store(true, Relaxed);
        let (axes, size) = (0..spans.len(), self.info.dtype.size());
        let is_signal = |axis: usize| self.is_signal[axis];
        let counts =
            Vec::from_iter(axes.clone().map(|at| if is_signal(at) { 1 } else { spans[at].len }));
        let one = axes.clone().map(|at| if is_signal(at) { self.info.shape[at] } else { 1 });
        // The last axis is that of an element's bytes.
        let one = Vec::from_iter(one.chain([size]));
        let lens = Vec::from_iter(spans.iter().map(|span| span.len).chain([size]));
        let mut target = ArrayViewMutD::from_shape(lens, target)?;
        for index in (0..counts.iter().product()).map(|flat| unravel(flat, &counts)) {
            let positions = axes.clone().filter(|&at| !is_signal(at));
            let position = positions.map(|at| spans[at].start + index[at] * spans[at].step);
            let values = self.measurement(position.collect())?;
            let mut values = ArrayViewD::from_shape(&one[..], &values[..])?;
            let mut part = target.view_mut();
            for (axis, span) in axes.clone().map(ndarray::Axis).zip(spans) {
                if is_signal(axis.index()) {
                    let taken = Slice::from(span.start..=span.last()).step_by(span.step as isize);
                    values.slice_axis_inplace(axis, taken);
                } else {
                    part.collapse_axis(axis, index[axis.index()]);
                }
            }
            part.assign(&values);
        }
        Ok(())
    }

    fn about(&self) -> &SourceMetadata {
        &self.about
    }

    fn for_each_file(&self, _visit: &mut dyn FnMut(&str, &Path) -> Result<()>) -> Result<()> {
        Ok(())
    }
}
