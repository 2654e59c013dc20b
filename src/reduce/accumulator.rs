//! The running state of all of a job's reductions.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, RwLock, RwLockReadGuard};

use super::extreme::{self, Key};
use super::kept::{KeptRows, sum_up};
use super::stripe::{SPAN, STEP, Stripe};
use super::{Addend, Operation, ReductionSpec};
use crate::array::{Buffer, Element, ElementVisitor, in_parallel, lock, shape_text, unravel};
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
    /// The most rows that will be added, if that is known and the state is large.
    most_rows: Option<usize>,
    /// By reduction, if `most_rows` is set. A reduction that keeps its rows has no state.
    kept: Vec<RwLock<Vec<KeptRows>>>,
}

impl Accumulator {
    /// It takes no memory until something is added.
    pub(crate) fn new(specs: &[ReductionSpec]) -> Self {
        let stripes = specs.iter().enumerate().flat_map(|(index, spec)| {
            spec.stripes().map(move |bytes| (index, Mutex::new(Stripe::new(spec, bytes))))
        });
        let longest = specs.iter().map(ReductionSpec::len).max().unwrap_or(0);
        let spans = vec![Vec::new(); longest.div_ceil(SPAN)];
        let mut all = Self {
            specs: specs.to_vec(),
            stripes: stripes.collect(),
            spans,
            most_rows: None,
            kept: Vec::new(),
        };
        for stripe in 0..all.stripes.len() {
            let elements = all.stripe(stripe).elements();
            elements.step_by(SPAN).for_each(|start| all.spans[start / SPAN].push(stripe));
        }
        all
    }

    /// For one that gets no more than so many rows, and only through [`Accumulator::add`]. A large
    /// sum then keeps them as they are, where they take no more memory than its state would.
    pub(crate) fn for_rows(specs: &[ReductionSpec], most_rows: usize) -> Self {
        let mut new = Self::new(specs);
        if Self::is_large(specs) {
            new.most_rows = Some(most_rows);
            new.kept.resize_with(specs.len(), RwLock::default);
        }
        new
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

    /// `None` if the reduction has no rows kept.
    fn kept(&self, index: usize) -> Option<RwLockReadGuard<'_, Vec<KeptRows>>> {
        Some(self.kept.get(index)?.read().expect("never poisoned")).filter(|it| !it.is_empty())
    }

    /// Takes the rows that are to be kept out of `addends`.
    fn keep_rows(&self, most_rows: usize, addends: &mut [Addend<'_>]) {
        for ((addend, spec), kept) in addends.iter_mut().zip(&self.specs).zip(&self.kept) {
            if let Addend::FromInput(rows) = addend
                && spec.operation == Operation::Sum
                && (1..=spec.state_bytes())
                    .contains(&most_rows.saturating_mul(spec.len() * rows.dtype.size()))
            {
                let rows = KeptRows::new(rows);
                kept.write().expect("never poisoned").push(rows);
                *addend = Addend::Nothing;
            }
        }
    }

    /// Adds what one unit has for each reduction, and leaves its contributions blank.
    pub(crate) fn add(&self, addends: &mut [Addend<'_>]) {
        if let Some(most_rows) = self.most_rows {
            self.keep_rows(most_rows, addends);
        }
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
        assert!(self.most_rows.or(other.most_rows).is_none(), "kept rows are only packed");
        (0..self.stripes.len()).for_each(|at| self.stripe(at).merge(other.stripe(at).take()));
    }

    /// Replaces what is in `packed`.
    pub(crate) fn pack(&self, stripe: usize, packed: &mut Vec<u8>) {
        packed.clear();
        self.append_packed(stripe, packed);
    }

    pub(crate) fn append_packed(&self, stripe: usize, packed: &mut Vec<u8>) {
        let (index, own) = (self.stripes[stripe].0, self.stripe(stripe));
        let Some(kept) = self.kept(index) else { return own.pack(packed) };
        let (mut state, mut scratch) =
            (Stripe::new(&self.specs[index], own.bytes.clone()), Buffer::default());
        let mut units = Vec::from_iter(kept.iter().map(|unit| Addend::FromInput(unit.rows())));
        for start in own.elements().step_by(STEP) {
            units.iter_mut().for_each(|unit| state.add_step(start, unit, &mut scratch));
        }
        state.pack(packed);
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
        let (stripes, unfit) = (self.stripes_of(index), Mutex::new(Vec::new()));
        result.reuse(self.specs[index].bytes());
        let len = stripes.first().map_or(1, |&first| self.stripe(first).bytes.len());
        let parts = stripes.into_iter().zip(result.chunks_mut(len));
        in_parallel(threads, parts, |(): &mut (), (stripe, part)| {
            lock(&unfit).extend(self.finish_stripe(stripe, keeps, part).err());
            Ok::<_, Error>(())
        })?;
        self.check_fits(index, &lock(&unfit)).map(|()| result)
    }

    /// As [`Accumulator::result`], but gives `take` the value a stripe at a time, while that is in
    /// the cache, and each with its offset.
    pub(crate) fn result_in_stripes(
        &self,
        index: usize,
        (threads, keeps): (usize, bool),
        spare: &mut Buffer,
        take: impl Fn(usize, &[u8]) -> Result<()> + Sync,
    ) -> Result<()> {
        let (stripes, unfit) = (self.stripes_of(index), Mutex::new(Vec::new()));
        let finish = |part: &mut Buffer, stripe: usize| {
            let bytes = self.stripe(stripe).bytes.clone();
            match self.finish_stripe(stripe, keeps, part.reuse(bytes.len())) {
                Ok(()) => return take(bytes.start, part),
                Err(sum) => lock(&unfit).push(sum),
            }
            Ok(())
        };
        match threads {
            1 => stripes.into_iter().try_for_each(|stripe| finish(spare, stripe))?,
            _ => in_parallel(threads, stripes.into_iter(), finish)?,
        }
        self.check_fits(index, &lock(&unfit))
    }

    fn finish_stripe(&self, number: usize, keeps: bool, part: &mut [u8]) -> Result<(), Unfit> {
        let (index, mut stripe) = (self.stripes[number].0, self.stripe(number));
        match self.kept(index) {
            Some(kept) => sum_up(&kept, self.specs[index].dtype, stripe.elements(), part),
            None if keeps => stripe.finish(part)?,
            None => stripe.take().finish(part)?,
        }
        Ok(())
    }

    fn check_fits(&self, index: usize, unfit: &[Unfit]) -> Result<()> {
        let (spec, Some(&(at, sum))) = (&self.specs[index], unfit.iter().min()) else {
            return Ok(());
        };
        let (name, at, dtype) = (&spec.name, shape_text(&unravel(at, &spec.shape)), spec.dtype);
        Err(Error::new(format!("the sum '{name}' is {sum} at {at}, which does not fit in {dtype}")))
    }
}

/// An integer sum that is too large, after its number in the reduction.
type Unfit = (usize, i128);

struct WeakestKey(Operation);

impl ElementVisitor for WeakestKey {
    type Output = Key;
    fn visit<T: Element>(self) -> Key {
        extreme::key(self.0, self.0.identity::<T>())
    }
}
