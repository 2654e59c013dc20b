//! The table of a joined array's parts, which spares other ranks from opening them all.

use std::fs::Metadata;

use serde::{Deserialize, Serialize};

use super::coordinates::{Coordinates, JoinedAxis};
use super::part_masks::PartMasks;
use super::pattern::PartName;
use super::plain::PlainPart;
use super::ticks::Ticks;
use super::turned::Turn;
use crate::array::Region;
use crate::error::{Error, Result};
use crate::source::input::OpenArray;
use crate::source::live::Growth;
use crate::source::storage::absence::Absences;
use crate::source::{Source, Span};

#[derive(Serialize, Deserialize)]
pub(in crate::source) struct Part {
    pub name: PartName,
    /// Where it ends along the joined axis.
    pub end: usize,
    /// It lacks the joined axis, and so takes one index of it.
    pub is_stacked: bool,
    /// Nothing in it is absent.
    pub is_whole: bool,
    /// Its values are all in the one file that names it.
    pub is_alone: bool,
    /// That file is compressed as a whole.
    pub is_packed: bool,
    /// Set if they can be read without parsing that file again.
    pub plain: Option<PlainPart>,
    /// What makes it fit the others.
    pub turn: Option<Box<Turn>>,
    /// It declares masks along the joined axis.
    pub has_masks: bool,
    /// The numbers that a detector gave to its first frame and its last.
    #[serde(skip)]
    pub(super) frame_numbers: Option<[usize; 2]>,
    /// Why it is not there.
    pub missing: Option<Box<Error>>,
}

impl Part {
    /// A part that has not been opened yet.
    pub(super) fn new(name: PartName, missing: Option<Error>) -> Self {
        Self {
            name,
            end: 0,
            is_stacked: false,
            is_whole: false,
            is_alone: false,
            is_packed: false,
            plain: None,
            turn: None,
            has_masks: false,
            frame_numbers: None,
            missing: missing.map(Box::new),
        }
    }

    /// A missing part for the frames whose numbers lie between those of this one and the `next`.
    fn lost_before(&self, next: &Self) -> Option<Self> {
        let ([_, before], [after, _]) = (self.frame_numbers?, next.frame_numbers?);
        let (end, path) = (after.checked_sub(before + 1).filter(|&it| it > 0)?, next.name.path());
        let cause = format!("its frame numbers skip from {before} to {after}, where {path} begins");
        Some(Self { end, ..Self::new(next.name.clone(), Some(Error::input(cause))) })
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(in crate::source) struct PartTable {
    pub parts: Vec<Part>,
    /// The part that the others were fitted to, which is the first by its name.
    pub model: usize,
    /// A part that declares other values than the model.
    pub odd_part: Option<String>,
    pub scratch_bytes: usize,
    pub warnings: Vec<String>,
    /// The first evidence that the series, or one part, is shorter than it declares.
    pub shortfall: Option<String>,
    pub hole: Option<String>,
    pub rearranged: Option<String>,
    pub gaps: Option<String>,
    pub axis: JoinedAxis,
    pub masks: PartMasks,
    /// The user has said that the parts meet index by index.
    pub is_by_index: bool,
    pub growth: Growth,
}

impl PartTable {
    pub(super) fn note_order(&mut self, placed: &impl Serialize) {
        let hash = xxhash_rust::xxh3::xxh3_64(&serde_json::to_vec(placed).expect("plain data"));
        let earlier = self.rearranged.take().map_or(String::new(), |it| it + ", and ");
        self.rearranged = Some(format!("{earlier}parts in an order and fit with hash {hash:016x}"));
    }

    /// Puts the parts in `order`, and end to end. Until then, the end of each is its length.
    pub(super) fn finish(
        mut self,
        coordinates: Coordinates,
        order: &[usize],
        numbers: &[Ticks],
    ) -> Self {
        let usual = self.parts[self.model].end;
        let mut unsorted = Vec::from_iter(self.parts.into_iter().map(Some));
        let (mut lens, model) = (Vec::new(), self.model);
        self.parts = Vec::new();
        for &at in order {
            let part = unsorted[at].take().expect("each comes once");
            let lost = self.parts.last().and_then(|last| last.lost_before(&part));
            if lost.is_some() {
                self.rearranged.get_or_insert("frames at the places of their numbers".into());
            }
            let part = if part.missing.is_some() && part.end == 0 {
                Part { end: usual, ..part }
            } else {
                part
            };
            lens.push(part.end + lost.as_ref().map_or(0, |it| it.end));
            self.parts.extend(lost);
            if at == model {
                self.model = self.parts.len();
            }
            self.parts.push(part);
        }
        // The last matches of a pattern may have been left out.
        let numbers = Vec::from_iter(numbers.iter().map(|it| it.picked(0..order.len())));
        self.axis = coordinates.joined(order, &lens, &numbers);
        if self.parts.iter().any(|part| part.missing.is_some()) {
            self.axis.spanning.clear();
        }
        let present = self.parts.iter().filter(|part| part.missing.is_none());
        let longest = present.map(|part| part.end).max().unwrap_or(0);
        let is_short = |part: &&Part| part.missing.is_none() && part.end < longest;
        self.hole = self.parts.iter().rev().skip(1).rfind(is_short).map(|part| {
            format!(
                "its part {} has {} frame(s), and others have {longest}",
                part.name.path(),
                part.end
            )
        });
        let mut end = 0_usize;
        for part in &mut self.parts {
            end = end.saturating_add(part.end);
            part.end = end;
        }
        self
    }

    pub(super) fn note(
        &mut self,
        part: &mut Part,
        input: &OpenArray,
        file: Option<Metadata>,
    ) -> Result<()> {
        const MOST_WARNINGS: usize = 3;
        let (mut files, mut absent) = (0, Absences::thorough());
        input.for_each_file(&mut |_, _| {
            files += 1;
            Ok(())
        })?;
        let all = Span::all_of(&Region::whole(&input.info.shape));
        part.is_whole = input.count_absent(&all, &mut absent).is_ok() && absent.is_empty();
        part.is_alone = files == 1 && file.is_some();
        let offset =
            if part.is_alone { input.reader.plain_offset(&input.info.shape) } else { None };
        part.plain = file.zip(offset).map(|(file, offset)| PlainPart::new(&file, offset));
        part.is_packed = input.about.unpacking_bytes.is_some();
        let unpacking = input.about.unpacking_bytes.unwrap_or(0);
        self.scratch_bytes = self.scratch_bytes.max(input.reader.scratch_bytes() + unpacking);
        self.growth.is_being_written |= input.about.growth.is_being_written;
        let room = MOST_WARNINGS.saturating_sub(self.warnings.len());
        let warnings = input.about.warnings.iter().take(room);
        let of_part = |text: &String| format!("its part {}: {text}", input.info.path);
        self.warnings.extend(warnings.map(of_part));
        self.shortfall = self.shortfall.take().or(input.about.shortfall.as_ref().map(of_part));
        Ok(())
    }

    pub(in crate::source) fn start(&self, part: usize) -> usize {
        part.checked_sub(1).map_or(0, |before| self.parts[before].end)
    }
}
