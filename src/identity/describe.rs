//! Taking the identity of a process that has been set up.

use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::{
    Computation, Files, Identity, InputReading, InputVersion, Mask, MaskCause, NamedArray, Origin,
    ResultKind, ResultType, SideVersion, Stage, Step, Units, Versions, input_name,
};
use crate::array::{Buffer, DType, Region, bytes_of};
use crate::error::Result;
use crate::option::axis::GivenAxes;
use crate::process::{self, Declaration, Domain, InputSpec, Link, OutputForm};
use crate::source::{self, ArrayPath, Inputs, Selection};

const FIRST_BYTES: usize = 16 << 10;

impl Identity {
    pub(crate) fn of(
        steps: &[process::Step<'_>],
        declared: &Declaration,
        inputs: &Inputs,
    ) -> Result<Self> {
        let (notes, main) = (&declared.reads.notes, declared.main());
        let is_signal = main.map_or(&[][..], |main| &main.is_signal);
        let computation = Computation {
            units: if declared.series.is_some() { Units::Series } else { units(&declared.domain) },
            results: results(declared),
            step_types: declared.step_types.clone(),
            methods: declared.methods.clone(),
            other_reference: declared.other_reference.clone(),
            inputs: declared.read_inputs().map(reading).collect(),
            side_ties: notes.sides.iter().map(|side| side.ties.clone()).collect(),
            signal_axes: (0..is_signal.len()).filter(|&axis| is_signal[axis]).collect(),
            selection: main.map(|main| main.slices.clone()).unwrap_or_default(),
            take: main.and_then(Selection::take).cloned(),
            values: notes.applied.clone(),
            mask: mask(declared, inputs)?,
            labels: notes.labels.clone(),
        };
        let sides = notes.sides.iter().map(|side| SideVersion {
            name: side.source.info().path.to_string(),
            shape: side.source.info().shape.clone(),
            digest: format!("{:032x}", side.digest),
        });
        let versions = Versions {
            inputs: declared.read_inputs().map(version).collect::<Result<_>>()?,
            sides: sides.collect(),
            string_lists: notes.string_lists.iter().map(|(_, it)| format!("{it:032x}")).collect(),
        };
        let steps = (0..).zip(steps).map(|(at, it)| step(it, declared.step_axes.get(&at)));
        let steps = steps.collect::<Result<_>>()?;
        Ok(Self { steps, stages: vec![Stage { computation, versions }], phrases: None })
    }

    /// Whether the units of its last stage are whole series.
    pub(crate) fn is_of_series(&self) -> bool {
        self.stages.last().is_some_and(|own| own.computation.units == Units::Series)
    }

    /// The number of positions that the job's own mask excludes.
    pub(crate) fn masked(&self) -> usize {
        self.stages.last().and_then(|own| own.computation.mask).map_or(0, |mask| mask.masked)
    }
}

/// Names the first of the inputs' files that is gone, new or changed since the job `began`, or
/// else the mask if its values have changed.
pub(crate) fn changed_input(
    declared: &Declaration,
    inputs: &Inputs,
    began: &Identity,
) -> Result<Option<String>> {
    let Some(Stage { computation, versions }) = began.stages.last() else { return Ok(None) };
    for (index, (input, was)) in declared.read_inputs().zip(&versions.inputs).enumerate() {
        if let Some((what, _)) = was.files.first_change(&Files::of(&*input.selection.source)?) {
            return Ok(Some(format!("{}'s {what}", input_name(index))));
        }
    }
    Ok(Mask::changed(computation.mask, mask(declared, inputs)?))
}

fn step(
    &process::Step { link, process }: &process::Step<'_>,
    signal_axes: Option<&GivenAxes>,
) -> Result<Step> {
    Ok(Step {
        link: link.cloned(),
        signal_axes: if let Some(Link::Then(Some(_))) = link { signal_axes.cloned() } else { None },
        process: process.name().to_owned(),
        version: process.version(),
        parameters: process.parameters()?.into_iter().collect(),
        old_parameters: process.old_parameters().map(|old| old.into_iter().collect()),
        arrays: link.iter().flat_map(|_| process.arrays()).filter_map(named_array).collect(),
    })
}

/// What does not open is left for `setup` to report, if it is an array at all.
fn named_array(path: ArrayPath) -> Option<NamedArray> {
    let (files, origin) = Origin::with_files_of(&*source::open(&path).ok()?).ok()?;
    Some(NamedArray { name: path.without_folder().to_string(), files, origin })
}

fn units(domain: &Domain) -> Units {
    match domain {
        Domain::Positions => Units::Positions,
        Domain::Indices(shape) => Units::Indices(shape.clone()),
        Domain::Blocks(blocks) => Units::Blocks {
            shape: blocks.shape.clone(),
            halo: blocks.halo.as_ref().map(|(widths, edge)| (widths.clone(), format!("{edge:?}"))),
        },
    }
}

fn results(declared: &Declaration) -> Vec<ResultType> {
    let result = |name: &str, dtype: DType, shape: &[usize], kind| ResultType {
        name: name.to_owned(),
        dtype,
        shape: shape.to_vec(),
        kind,
    };
    let outputs = declared.outputs.iter().map(|it| match &it.form {
        OutputForm::Item(item) => result(&it.name, it.dtype, item, ResultKind::Item),
        OutputForm::OfSeries { item, .. } => result(&it.name, it.dtype, item, ResultKind::OfSeries),
        OutputForm::LikeInput => result(&it.name, it.dtype, &[], ResultKind::LikeInput),
    });
    let ragged = declared.ragged.iter();
    let ragged = ragged.map(|it| result(&it.name, it.dtype, &it.row_shape, ResultKind::Ragged));
    let reductions = declared.reductions.iter().enumerate().map(|(index, spec)| {
        if let Some(it) = declared.locations.get(&index) {
            let kind =
                ResultKind::Location { operation: it.operation, skips_missing: it.skips_nan };
            return result(&spec.name, it.dtype, &spec.shape, kind);
        }
        let kind = ResultKind::Reduction {
            operation: spec.operation,
            skips_missing: declared.extremes.contains_key(&index),
            is_hidden: declared.hidden.contains(&spec.name),
        };
        result(&spec.name, spec.dtype, &spec.shape, kind)
    });
    let summaries = declared.summaries.iter();
    let summaries = summaries.map(|it| result(&it.name, it.dtype, &it.shape, ResultKind::Summary));
    outputs.chain(ragged).chain(reductions).chain(summaries).collect()
}

fn reading(input: &InputSpec) -> InputReading {
    let source = &input.selection.source;
    InputReading {
        dataset: source.info().path.dataset().unwrap_or("/").to_owned(),
        slice: source.about().slice.clone(),
        arrangement: source.about().rearranged.clone(),
        dtype: source.info().dtype,
        read_as: input.dtype,
        ties: input.selection.ties.as_ref().map(|ties| ties.stored.clone()),
    }
}

fn version(input: &InputSpec) -> Result<InputVersion> {
    let source = &*input.selection.source;
    let (files, origin) = Origin::with_files_of(source)?;
    Ok(InputVersion {
        shape: source.info().shape.clone(),
        first_values: first_values(&input.selection),
        files,
        origin: Some(origin),
    })
}

/// Catches a file replaced by one of the same size and time. A damaged chunk is left for the
/// unit that needs it to report, and gives no digest, since the error may pass.
pub(super) fn first_values(input: &Selection) -> Option<u64> {
    let in_one_chunk = |axis| match input.chunk_lengths(axis, 1) {
        Some(mut lengths) => 0..lengths.next().map_or(0, |(len, _)| len),
        None => 0..input.shape[axis],
    };
    let (first_chunk, size) =
        ((0..input.shape.len()).map(in_one_chunk).collect::<Region>(), input.dtype().size());
    let piece = first_chunk.pieces(FIRST_BYTES / size).next()?;
    let mut bytes = Buffer::zeroed(piece.len() * size);
    input.read(&piece, &mut bytes, 1).ok()?;
    Some(xxh3_64(&bytes))
}

fn mask(declared: &Declaration, inputs: &Inputs) -> Result<Option<Mask>> {
    let mask = declared.series.as_ref().map_or(&declared.mask, |series| &series.mask);
    let Some(mask) = mask else { return Ok(None) };
    let (mut hasher, mut masked) = (Xxh3::new(), 0);
    inputs.budget.scan_mask(mask, |flags| {
        hasher.update(bytes_of(flags));
        masked += flags.iter().filter(|&&wanted| !wanted).count();
        true
    })?;
    let cause = match &declared.reads.mask {
        parts if parts.given.is_some() => MaskCause::Given,
        parts if parts.skips_absent() => MaskCause::AbsentSkipped,
        _ => MaskCause::Lacking,
    };
    Ok((masked > 0).then(|| Mask { cause, masked, digest: hasher.digest() }))
}
