//! Opening every part of a joined array once, and what is kept of that for all ranks.

use std::ffi::OsString;
use std::fs::Metadata;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};

use super::coordinates::Coordinates;
use super::plain::PlainPart;
use crate::array::{DType, Region, shape_text};
use crate::error::{Context, Error, Result};
use crate::source::description::values::{Declared, DeclaredMask, ElementMask};
use crate::source::input::Input;
use crate::source::opening::Opening;
use crate::source::storage::absence::Absences;
use crate::source::storage::cache::lock;
use crate::source::{ArrayPath, Source, Span};

pub(super) const MAX_PARTS: usize = 1_000_000;

/// How the matches of a pattern make one array.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[non_exhaustive]
pub enum Join {
    /// Along their first axis
    Concat,
    /// Along a new first axis
    Stack,
}

/// As an [`ArrayPath`], with its folder when it is serialised.
#[derive(Clone, Serialize, Deserialize)]
pub(in crate::source) struct Named {
    pub file: OsString,
    pub dataset: Option<String>,
}

impl Named {
    pub(in crate::source) fn path(&self) -> ArrayPath {
        self.dataset
            .as_ref()
            .map_or_else(|| Path::new(&self.file).into(), |it| ArrayPath::new(&self.file, it))
    }
}

#[derive(Serialize, Deserialize)]
pub(in crate::source) struct Part {
    pub name: Named,
    /// Where it ends along the joined axis.
    pub end: usize,
    /// It has no axis of its own for that one.
    pub is_stacked: bool,
    /// Nothing in it is absent.
    pub is_whole: bool,
    /// Its values are all in the one file that names it.
    pub is_alone: bool,
    /// Set if they can be read without parsing that file again.
    pub plain: Option<PlainPart>,
    /// Why it is not there.
    pub missing: Option<Box<Error>>,
}

#[derive(Default, Serialize, Deserialize)]
pub(in crate::source) struct PartTable {
    pub parts: Vec<Part>,
    /// A part that declares other values than the first.
    pub odd_part: Option<String>,
    pub scratch_bytes: usize,
    pub warnings: Vec<String>,
    /// The first sign that it or a part is shorter than it declares.
    pub shortfall: Option<String>,
    pub hole: Option<String>,
    pub rearranged: Option<String>,
    /// The coordinate of each index along the joined axis.
    pub joined_values: Option<Vec<f64>>,
}

/// What the parts must have in common.
#[derive(PartialEq)]
struct Item(Vec<usize>, DType);

impl PartTable {
    /// A name that comes with an error is a part that is missing, and gets the length of the first
    /// that is not. `join` is `None` for the default.
    pub(in crate::source) fn survey(
        names: impl IntoIterator<Item = (Named, Option<Error>)>,
        mut join: Option<Join>,
        opening: &Opening,
    ) -> Result<Self> {
        let (mut table, mut first) = (Self::default(), None::<(Input, Item)>);
        let (mut disagreement, mut first_mask) = (None, None);
        let (mut coordinates, mut last_frame) = (None::<Coordinates>, None);
        for (mut name, missing) in names {
            let mut part = Part {
                name: name.clone(),
                end: 0,
                is_stacked: false,
                is_whole: false,
                is_alone: false,
                plain: None,
                missing: missing.map(Box::new),
            };
            if part.missing.is_none() {
                let file = Path::new(&name.file).metadata().ok().filter(Metadata::is_file);
                let input = open_like(&mut name, first.as_ref().map(|(it, _)| it), opening)
                    .map_err(|error| with_advice(error, first.is_some()))
                    .with_context(|| format!("its part {}", name.path()))?;
                let (shape, is_image) = (&input.info.shape, input.about.is_image);
                let default = if is_image || shape.is_empty() { Join::Stack } else { Join::Concat };
                // The last file of a series of stacks may hold a single image.
                let lacks_axis =
                    first.as_ref().is_some_and(|(_, item)| is_image && item.0 == *shape);
                part.is_stacked =
                    *join.get_or_insert(default) == Join::Stack || lacks_axis || shape.is_empty();
                part.end = if part.is_stacked { 1 } else { shape[0] };
                let item = Item(shape[usize::from(!part.is_stacked)..].to_vec(), input.info.dtype);
                part.name = name;
                table.note(&mut part, &input, file)?;
                let numbers = input.about.frame_numbers.filter(|_| !part.is_stacked);
                if let (Some(last), Some([next, _])) = (last_frame, numbers) {
                    table.add_lost_frames(last + 1..next, &part.name);
                }
                last_frame = numbers.map(|[_, last]| last);
                if let Some((own, _)) = &first
                    && disagreement.is_none()
                {
                    disagreement = differs(&input, own, &mut first_mask);
                }
                match &mut coordinates {
                    Some(earlier) => earlier.add(&input, part.is_stacked),
                    None => coordinates = Some(Coordinates::of_first(&input, part.is_stacked)),
                }
                match &first {
                    None => first = Some((input, item)),
                    Some((own, wanted)) if *wanted != item => return Err(misfit(&input, own)),
                    Some((own, _))
                        if own.description().values.unpacks_like(&input.description().values) => {}
                    Some(_) => {
                        _ = table.odd_part.get_or_insert_with(|| input.info.path.to_string())
                    }
                }
            }
            table.parts.push(part);
        }
        table.warnings.extend(disagreement);
        table.warnings.extend(coordinates.as_mut().and_then(|it| it.warning.take()));
        let usual = table.parts.iter().find(|part| part.missing.is_none()).map(|part| part.end);
        let usual = usual.ok_or_else(|| *table.parts[0].missing.clone().expect("none is there"))?;
        let present = table.parts.iter().filter(|part| part.missing.is_none());
        let longest = present.map(|part| part.end).max().unwrap_or(0);
        let is_short = |part: &&Part| part.missing.is_none() && part.end < longest;
        table.hole = table.parts.iter().rev().skip(1).rfind(is_short).map(|part| {
            format!(
                "its part {} has {} frame(s), and others have {longest}",
                part.name.path(),
                part.end
            )
        });
        let mut end = 0_usize;
        for part in &mut table.parts {
            end = end.saturating_add(if part.missing.is_some() && part.end == 0 {
                usual
            } else {
                part.end
            });
            part.end = end;
        }
        table.joined_values = coordinates.and_then(|it| it.into_joined(end));
        Ok(table)
    }

    /// Keeps the places of frames whose numbers lie between those of two parts.
    fn add_lost_frames(&mut self, numbers: std::ops::Range<usize>, next: &Named) {
        if numbers.is_empty() {
            return;
        }
        let (before, after, path) = (numbers.start - 1, numbers.end, next.path());
        let cause = format!("its frame numbers skip from {before} to {after}, where {path} begins");
        self.rearranged = Some("frames at the places of their numbers".into());
        self.parts.push(Part {
            name: next.clone(),
            end: numbers.len(),
            is_stacked: false,
            is_whole: false,
            is_alone: false,
            plain: None,
            missing: Some(Box::new(Error::input(cause))),
        });
    }

    fn note(&mut self, part: &mut Part, input: &Input, file: Option<Metadata>) -> Result<()> {
        const MOST_WARNINGS: usize = 3;
        let (mut files, mut absent) = (0, Absences::thorough());
        input.for_each_file(&mut |_, _| {
            files += 1;
            Ok(())
        })?;
        let all = Span::all_of(&Region::whole(&input.info.shape));
        part.is_whole = input.count_absent(&all, &mut absent).is_ok() && absent.is_empty();
        part.is_alone = files == 1 && file.is_some();
        let offset = input.reader.plain_offset(&input.info.shape).filter(|_| part.is_alone);
        part.plain = file.zip(offset).map(|(file, offset)| PlainPart::new(&file, offset));
        self.scratch_bytes = self.scratch_bytes.max(input.reader.scratch_bytes());
        let room = MOST_WARNINGS.saturating_sub(self.warnings.len());
        let warnings = input.about.warnings.iter().take(room);
        let of_part = |text: &String| format!("its part {}: {text}", input.info.path);
        self.warnings.extend(warnings.map(of_part));
        self.shortfall = self.shortfall.take().or(input.about.shortfall.as_ref().map(of_part));
        self.rearranged = self.rearranged.take().or(input.about.rearranged.clone());
        Ok(())
    }

    pub(in crate::source) fn start(&self, part: usize) -> usize {
        part.checked_sub(1).map_or(0, |before| self.parts[before].end)
    }
}

/// Where a pattern names no dataset, it settles on one. Finding a file's evident array is slow,
/// so the first part's is tried first.
fn open_like(name: &mut Named, first: Option<&Input>, opening: &Opening) -> Result<Input> {
    let like_first = first.filter(|_| name.dataset.is_none()).and_then(|first| {
        let dataset = first.info.path.dataset()?;
        opening.open_part(&ArrayPath::new(&name.file, dataset), &Arc::default()).ok()
    });
    let input = like_first.map_or_else(|| opening.open_part(&name.path(), &Arc::default()), Ok)?;
    name.dataset = input.info.path.dataset().map(str::to_owned);
    Ok(input)
}

/// A scan that was cut off often leaves a last file that cannot be opened.
fn with_advice(error: Error, has_others: bool) -> Error {
    let advice = if has_others { "; to go on without this part, move it aside" } else { "" };
    Error::of_kind(error.kind(), format!("{error}{advice}"))
}

/// A warning if a part has other units or another pixel mask than the first, whose own are used.
fn differs(
    part: &Input,
    first: &Input,
    first_mask: &mut Option<Vec<Option<u64>>>,
) -> Option<String> {
    let (path, first_file) = (&part.info.path, first.info.path.file());
    let (own, first) = (&part.description().values, &first.description().values);
    if let (Some(own), Some(first)) = (&own.units, &first.units)
        && own != first
    {
        return Some(format!("its part {path} has the units '{own}', but the first has '{first}'"));
    }
    let digests = |declared: &Declared| {
        let digest = |mask: &DeclaredMask| Some(ElementMask::declared(mask).ok()?.digest());
        Vec::from_iter(declared.masks.iter().map(digest))
    };
    let is_in_same_file = part.info.path.file() == first_file;
    (!is_in_same_file && digests(own) != *first_mask.get_or_insert_with(|| digests(first))).then(
        || {
            format!(
                "its part {path} has another pixel mask than the first, whose own holds for all"
            )
        },
    )
}

fn misfit(part: &Input, first: &Input) -> Error {
    let [part, first] = [part, first].map(|Input { info, .. }| {
        format!("{} is {} {}", info.path, info.dtype, shape_text(&info.shape))
    });
    Error::input(format!("its parts do not fit together: {part}, but {first}"))
}

/// The tables that a job has made. Rank 0 makes them and sends them to the others, so that not
/// every rank opens every file.
#[derive(Default)]
pub(crate) struct Surveys {
    tables: Mutex<Vec<(String, Arc<PartTable>)>>,
    waits_for_rank_0: bool,
    has_waited: AtomicBool,
}

impl Surveys {
    /// One that fails where it would have to make a table.
    pub(crate) fn waiting() -> Self {
        Self { waits_for_rank_0: true, ..Self::default() }
    }

    pub(crate) fn has_waited(&self) -> bool {
        self.has_waited.load(Relaxed)
    }

    /// Numbered names compress to almost nothing.
    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        let tables = lock(&self.tables);
        if tables.is_empty() {
            return Vec::new();
        }
        let mut encoder = zstd::Encoder::new(Vec::new(), 1).expect("memory");
        let tables: Vec<_> = tables.iter().map(|(key, table)| (key, &**table)).collect();
        rmp_serde::encode::write(&mut std::io::BufWriter::new(&mut encoder), &tables)
            .expect("plain data");
        encoder.finish().expect("memory")
    }

    pub(crate) fn from_bytes(bytes: &[u8]) -> Result<Self> {
        if bytes.is_empty() {
            return Ok(Self::default());
        }
        let stream = std::io::BufReader::new(zstd::Decoder::new(bytes)?);
        let tables: Vec<(String, PartTable)> = rmp_serde::from_read(stream).map_err(Error::io)?;
        let tables = tables.into_iter().map(|(key, table)| (key, Arc::new(table))).collect();
        Ok(Self { tables: Mutex::new(tables), ..Self::default() })
    }

    pub(in crate::source) fn table(
        &self,
        path: &ArrayPath,
        make: impl FnOnce() -> Result<PartTable>,
    ) -> Result<Arc<PartTable>> {
        let key = format!("{:?}", path.absolute());
        if let Some((_, table)) = lock(&self.tables).iter().find(|(own, _)| *own == key) {
            return Ok(table.clone());
        }
        if self.waits_for_rank_0 {
            self.has_waited.store(true, Relaxed);
            return Err(Error::input("rank 0 has yet to list its parts"));
        }
        let table = Arc::new(make()?);
        lock(&self.tables).push((key, table.clone()));
        Ok(table)
    }
}
