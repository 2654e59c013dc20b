//! Naming everything that a job's results depend on.
//!
//! Ranks, threads, memory, folders and the form of the merged files are left out. Stored
//! fingerprints are compared with new ones, so these names and spellings are part of the format.

mod aliases;
#[cfg(test)]
mod tests;

pub(crate) use aliases::adopt_names;
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use crate::array::{Buffer, Region, bytes_of, shape_text};
use crate::error::Result;
use crate::output::Fingerprint;
use crate::output::input_files::{file_entries, file_prefix, set_of_files};
use crate::process::{AnyProcess, Declaration, Domain, OutputForm};
use crate::source::{AxisSlice, Inputs, Selection};

const SAMPLE_BYTES: usize = 16 << 10;
const MASK: &str = "the mask (--mask)";
/// In its place, where the user gave no mask.
const SKIPPED: &str = "the mask that --absent skip makes";
const LACKING: &str = "the mask of the positions that the inputs lack";

/// Also returns the number of positions that the mask excludes.
pub(crate) fn fingerprint(
    program: &dyn AnyProcess,
    declared: &Declaration,
    inputs: &Inputs,
) -> Result<(Fingerprint, usize)> {
    let mut entries = input_files(declared)?.0;
    let mut note = |name: String, value: String| _ = entries.insert(name, value);
    note("the process".into(), format!("{} version {}", program.name(), program.version()));
    for (name, value) in program.parameters()? {
        note(format!("parameter '{name}'"), value.to_string());
    }
    note("the kind of unit".into(), describe_domain(&declared.domain));
    note("the list of results".into(), describe_results(declared));
    for (index, input) in declared.read_inputs().enumerate() {
        let (name, info) = (input_name(index), input.selection.source.info());
        note(format!("{name}'s dataset"), info.path.dataset().unwrap_or("/").to_owned());
        if let Some(slice) = &input.selection.source.about().slice {
            note(format!("{name}'s slice"), slice.clone());
        }
        if let Some(how) = &input.selection.source.about().rearranged {
            note(format!("{name}'s arrangement"), how.clone());
        }
        note(format!("{name}'s shape"), shape_text(&info.shape));
        note(format!("{name}'s type"), format!("{} read as {}", info.dtype, input.dtype));
        if let Some(hash) = sample(&input.selection) {
            note(format!("the hash of {name}'s first values"), hash);
        }
        if let Some(ties) = &input.selection.ties {
            note(format!("the axes that {name} is tied to"), describe_ties(&ties.stored));
        }
    }
    if let Some(main) = declared.main() {
        let signal_axes: Vec<_> =
            (0..main.slices.len()).filter(|&axis| main.is_signal[axis]).collect();
        note("--signal-axes".into(), shape_text(&signal_axes));
        note("--select".into(), AxisSlice::text_of(&main.slices));
    }
    for (index, side) in declared.reads.notes.sides.iter().enumerate() {
        let shape = shape_text(&side.source.info().shape);
        note(
            format!("side input {}", index + 1),
            format!("{shape} with hash {:032x}", side.digest),
        );
        if let Some(ties) = &side.ties {
            note(format!("the axes that side input {} is tied to", index + 1), describe_ties(ties));
        }
    }
    for (index, applied) in declared.reads.notes.applied.iter().cloned().enumerate() {
        note(format!("{}, number {}", Fingerprint::VALUES, index + 1), applied);
    }
    for (what, how) in &declared.methods {
        note(what.clone(), how.clone());
    }
    if let Some(choice) = &declared.other_reference {
        note("the reference that replaces an unreadable first measurement".into(), choice.clone());
    }
    for (index, (_, digest)) in declared.reads.notes.string_lists.iter().enumerate() {
        note(format!("list of strings {}", index + 1), format!("one with hash {digest:032x}"));
    }
    let (mask, masked) = mask_entry(declared, inputs)?;
    entries.extend(mask);
    Ok((Fingerprint(entries), if declared.has_blocks() { 0 } else { masked }))
}

/// Names the first of the inputs' files that is gone, new or changed since the job `began`, or
/// else the mask if its values have changed.
pub(crate) fn changed_input(
    declared: &Declaration,
    inputs: &Inputs,
    began: &Fingerprint,
) -> Result<Option<String>> {
    let now = input_files(declared)?;
    let differs = |name: &str| began.0.get(name) != now.0.get(name);
    for input in (0..declared.read_inputs().count()).map(input_name) {
        // Where either side has too many files to name, the other's names say nothing.
        let (set, file) = (set_of_files(&input), file_prefix(&input));
        if differs(&set) {
            return Ok(Some(set));
        }
        let names = began.0.keys().chain(now.0.keys());
        if let Some(name) = names.filter(|name| name.starts_with(&file) && differs(name)).min() {
            return Ok(Some(name.clone()));
        }
    }
    let mask = mask_entry(declared, inputs)?.0;
    Ok(mask.filter(|(name, value)| began.0.get(name) != Some(value)).map(|(name, _)| name))
}

/// The fingerprint's entry for the mask, if there is one, and the number of its zeros.
fn mask_entry(
    declared: &Declaration,
    inputs: &Inputs,
) -> Result<(Option<(String, String)>, usize)> {
    let Some(mask) = &declared.mask else { return Ok((None, 0)) };
    let (mut hasher, mut masked) = (Xxh3::new(), 0);
    inputs.budget.scan_mask(mask, |flags| {
        hasher.update(bytes_of(flags));
        masked += flags.iter().filter(|&&wanted| !wanted).count();
        true
    })?;
    let value = format!("one of {masked} zeros with hash {:016x}", hasher.digest());
    let name = match &declared.reads.mask {
        parts if parts.given.is_some() => MASK,
        parts if parts.skips_absent() => SKIPPED,
        _ => LACKING,
    };
    Ok((Some((name.into(), value)), masked))
}

/// The part of the fingerprint that comes from the names, sizes and times of the inputs' files.
fn input_files(declared: &Declaration) -> Result<Fingerprint> {
    let mut entries = Fingerprint::default();
    for (index, input) in declared.read_inputs().enumerate() {
        entries.0.extend(file_entries(&input_name(index), &*input.selection.source)?.0);
    }
    Ok(entries)
}

fn input_name(index: usize) -> String {
    if index == 0 { "the input".into() } else { format!("aligned input {index}") }
}

/// Catches a file replaced by one of the same size and time. A damaged chunk is left for the
/// unit that needs it to report, and gives no hash, since the error may pass.
fn sample(input: &Selection) -> Option<String> {
    let in_one_chunk = |axis| match input.chunk_lengths(axis, 1) {
        Some(mut lengths) => 0..lengths.next().map_or(0, |(len, _)| len),
        None => 0..input.shape[axis],
    };
    let (first_chunk, size) =
        ((0..input.shape.len()).map(in_one_chunk).collect::<Region>(), input.dtype().size());
    let Some(piece) = first_chunk.pieces(SAMPLE_BYTES / size).next() else {
        return Some("empty".into());
    };
    let mut bytes = Buffer::zeroed(piece.len() * size);
    input.read(&piece, &mut bytes, 1).ok()?;
    Some(format!("{:016x}", xxh3_64(&bytes)))
}

fn describe_ties(ties: &[Option<usize>]) -> String {
    let axes = ties.iter().map(|tie| tie.map_or("none".into(), |axis| axis.to_string()));
    format!("[{}]", axes.collect::<Vec<_>>().join(", "))
}

fn describe_domain(domain: &Domain) -> String {
    match domain {
        Domain::Positions => "positions".into(),
        Domain::Indices(shape) => format!("indices {}", shape_text(shape)),
        Domain::Blocks(blocks) => {
            let halo = blocks
                .halo
                .iter()
                .map(|(widths, edge)| format!(" with halo {} {edge:?}", shape_text(widths)));
            format!(
                "blocks {}{}",
                blocks.shape.as_deref().map_or("as stored".into(), shape_text),
                halo.collect::<String>()
            )
        }
    }
}

fn describe_results(declared: &Declaration) -> String {
    let outputs = declared.outputs.iter().map(|output| match &output.form {
        OutputForm::Item(item) => {
            format!("{} {} {} each", output.name, output.dtype, shape_text(item))
        }
        OutputForm::LikeInput => format!("{} {} like the input", output.name, output.dtype),
    });
    let ragged = declared.ragged.iter().map(|spec| {
        format!("{} {} ragged rows of {}", spec.name, spec.dtype, shape_text(&spec.row_shape))
    });
    let reductions = declared.reductions.iter().enumerate().map(|(index, spec)| {
        if let Some(it) = declared.locations.get(&index) {
            let shape = shape_text(&spec.shape);
            let missing = if it.skips_nan { " of valid values" } else { "" };
            return format!("{} {} {shape} Arg{:?}{missing}", spec.name, it.dtype, it.operation);
        }
        let missing = if declared.extremes.contains_key(&index) { " of valid values" } else { "" };
        let hidden = if declared.hidden.contains(&spec.name) { " hidden" } else { "" };
        format!(
            "{} {} {} {:?}{missing}{hidden}",
            spec.name,
            spec.dtype,
            shape_text(&spec.shape),
            spec.operation
        )
    });
    let summaries = declared
        .summaries
        .iter()
        .map(|spec| format!("{} {} {}", spec.name, spec.dtype, shape_text(&spec.shape)));
    outputs.chain(ragged).chain(reductions).chain(summaries).collect::<Vec<_>>().join(", ")
}
