//! The running state of all of a job's reductions.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::{Mutex, MutexGuard};

use super::extreme::{self, Key};
use super::stripe::{SPAN, STEP, Stripe};
use super::{Addend, Operation, ReductionSpec};
use crate::array::{Buffer, Element, ElementVisitor, in_parallel, shape_text, unravel};
use crate::error::{Error, Result};

/// Above this, in the plain form, a state shapes the units and the plan of memory.
const LARGE_BYTES: usize = 512 << 10;
/// A stripe's state and its packed form, at their largest.
const STRIPE_WORK_BYTES: usize = 8 << 20;

/// Threads can add to it side by side, since each stripe has a lock of its own.
///
/// It is stored *packed*: stripe by stripe, and as short as the values allow. The shards of formats
/// 1 and 2 have a *plain* form of a fixed size, which is only read.
pub(crate) struct Accumulator {
    specs: Vec<ReductionSpec>,
    /// Each with the number of its reduction.
    stripes: Vec<(usize, Mutex<Stripe>)>,
    /// For each span of elements, the stripes that have it. They are added to together, while an
    /// input's rows are in the cache.
    spans: Vec<Vec<usize>>,
}

impl Accumulator {
    /// It takes no memory until something is added.
    pub(crate) fn new(specs: &[ReductionSpec]) -> Self {
        let stripes = specs.iter().enumerate().flat_map(|(index, spec)| {
            spec.stripes().map(move |bytes| (index, Mutex::new(Stripe::new(spec, bytes))))
        });
        let longest = specs.iter().map(ReductionSpec::len).max().unwrap_or(0);
        let spans = vec![Vec::new(); longest.div_ceil(SPAN)];
        let mut all = Self { specs: specs.to_vec(), stripes: stripes.collect(), spans };
        for stripe in 0..all.stripes.len() {
            let elements = all.stripe(stripe).elements();
            elements.step_by(SPAN).for_each(|start| all.spans[start / SPAN].push(stripe));
        }
        all
    }

    pub(crate) fn memory_bytes(specs: &[ReductionSpec]) -> usize {
        specs.iter().map(ReductionSpec::state_bytes).sum()
    }

    pub(crate) fn plain_bytes(specs: &[ReductionSpec]) -> usize {
        specs.iter().map(ReductionSpec::plain_bytes).sum()
    }

    /// What the packed form seldom passes, with its place in a file.
    pub(crate) fn usual_packed_bytes(specs: &[ReductionSpec]) -> usize {
        32 + specs.iter().map(|spec| 16 + spec.usual_packed_bytes()).sum::<usize>()
    }

    pub(crate) fn is_large(specs: &[ReductionSpec]) -> bool {
        Self::plain_bytes(specs) > LARGE_BYTES
    }

    /// What a thread needs to pack or unpack stripes.
    pub(crate) fn packing_bytes(specs: &[ReductionSpec]) -> usize {
        let largest = specs.iter().map(ReductionSpec::state_bytes).max().unwrap_or(0);
        STRIPE_WORK_BYTES.min(2 * largest)
    }

    pub(crate) fn stripe_count(&self) -> usize {
        self.stripes.len()
    }

    fn stripe(&self, number: usize) -> MutexGuard<'_, Stripe> {
        self.stripes[number].1.lock().expect("never poisoned")
    }

    /// Adds what one unit has for each reduction, and leaves its contributions blank.
    pub(crate) fn add(&self, addends: &mut [Addend<'_>]) {
        for (start, stripes) in (0..).step_by(SPAN).zip(&self.spans) {
            self.add_elements(stripes, start..start + SPAN, addends);
        }
        for addend in addends {
            if let Addend::FromHook(contribution) = addend {
                contribution.is_blank = true;
            }
        }
    }

    pub(crate) fn add_to(&self, stripe: usize, addends: &mut [Addend<'_>]) {
        let elements = self.stripe(stripe).elements();
        self.add_elements(&[stripe], elements, addends);
    }

    /// The stripes rise, so that no two threads can wait for each other.
    fn add_elements(&self, stripes: &[usize], elements: Range<usize>, addends: &mut [Addend<'_>]) {
        let mut locked: Vec<_> =
            stripes.iter().map(|&at| (self.stripes[at].0, self.stripe(at))).collect();
        let mut scratch = Buffer::default();
        for start in elements.step_by(STEP) {
            for (index, stripe) in &mut locked {
                stripe.add_step(start, &mut addends[*index], &mut scratch);
            }
        }
    }

    /// Adds everything in `other`, and leaves that empty.
    pub(crate) fn absorb(&self, other: &Self) {
        (0..self.stripes.len()).for_each(|at| self.stripe(at).merge(other.stripe(at).take()));
    }

    /// Replaces what is in `packed`.
    pub(crate) fn pack(&self, stripe: usize, packed: &mut Vec<u8>) {
        packed.clear();
        self.append_packed(stripe, packed);
    }

    pub(crate) fn append_packed(&self, stripe: usize, packed: &mut Vec<u8>) {
        self.stripe(stripe).pack(packed);
    }

    pub(crate) fn add_packed(&self, stripe: usize, packed: &[u8]) -> Result<()> {
        self.stripe(stripe).add_packed(packed).ok_or_else(|| Error::io("it does not fit the job"))
    }

    pub(crate) fn clear(&self, stripe: usize) {
        self.stripe(stripe).take();
    }

    pub(crate) fn add_plain(&self, plain: &mut impl Read) -> io::Result<()> {
        (0..self.stripes.len()).try_for_each(|stripe| self.stripe(stripe).add_plain(plain))
    }

    fn stripes_of(&self, index: usize) -> Vec<usize> {
        (0..self.stripes.len()).filter(|&stripe| self.stripes[stripe].0 == index).collect()
    }

    /// Whether reduction `index` is a minimum or maximum to which nothing was added. An unsigned
    /// maximum of 0 has the empty plain form too, so for such types the answer is no.
    pub(crate) fn is_surely_empty(&self, index: usize) -> bool {
        let spec = &self.specs[index];
        spec.operation != Operation::Sum
            && spec.len() > 0
            && self.stripes_of(index).into_iter().all(|stripe| self.stripe(stripe).is_empty())
            && spec.dtype.dispatch(WeakestKey(spec.operation)) != Key::default()
    }

    /// Puts the value of reduction `index` in `result`, in its own type. Unless it `keeps` its
    /// state, that is freed as the value grows.
    pub(crate) fn result(
        &self,
        index: usize,
        (threads, keeps): (usize, bool),
        mut result: Buffer,
    ) -> Result<Buffer> {
        let (spec, stripes) = (&self.specs[index], self.stripes_of(index));
        let unfit = Mutex::new(Vec::new());
        result.reuse(spec.bytes());
        let len = stripes.first().map_or(1, |&first| self.stripe(first).bytes.len());
        let parts = stripes.into_iter().zip(result.chunks_mut(len));
        in_parallel(threads, parts, |(): &mut (), (stripe, part)| {
            let mut stripe = self.stripe(stripe);
            let finished = if keeps { stripe.finish(part) } else { stripe.take().finish(part) };
            unfit.lock().expect("never poisoned").extend(finished.err());
            Ok::<_, Error>(())
        })?;
        let Some((at, sum)) = unfit.into_inner().expect("never poisoned").into_iter().min() else {
            return Ok(result);
        };
        let (name, at, dtype) = (&spec.name, shape_text(&unravel(at, &spec.shape)), spec.dtype);
        Err(Error::new(format!("the sum '{name}' is {sum} at {at}, which does not fit in {dtype}")))
    }
}

struct WeakestKey(Operation);

impl ElementVisitor for WeakestKey {
    type Output = Key;
    fn visit<T: Element>(self) -> Key {
        extreme::key(self.0, self.0.identity::<T>())
    }
}
