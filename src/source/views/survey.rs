//! Opening every part of a joined array once, to fit the parts together and put them in order.

use std::fs::Metadata;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::coordinates::Coordinates;
use super::listed;
use super::meeting::{Meeting, says_anything};
use super::part_table::{Part, PartTable};
use super::pattern::{PartName, matches};
use super::turned::{Turn, turn};
use crate::array::{DType, shape_text};
use crate::error::{Error, Result};
use crate::option::names::{JOIN_CONCAT, JOIN_STACK};
use crate::source::input::OpenArray;
use crate::source::live::{Live, Phase, may_pass};
use crate::source::opening::Opening;
use crate::source::storage::input_file::SeriesLengths;
use crate::source::{ArrayPath, Source};

const BY_INDEX: &str =
    "To join the parts index by index, in the order of their names, put [...] after the pattern";
const LIST_BY_INDEX: &str = "To join the parts index by index, put [...] after each name";

/// How the matches of a pattern make one array.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[non_exhaustive]
pub enum Join {
    /// Along their first axis
    Concat,
    /// Along a new first axis
    Stack,
}

/// What the parts must have in common.
#[derive(PartialEq)]
struct ItemType(Vec<usize>, DType);

/// The first part that is there.
struct FirstPart {
    input: OpenArray,
    item: ItemType,
    is_stacked: bool,
    coordinates: Coordinates,
}

/// A table in the making.
struct PartSurvey {
    table: PartTable,
    /// `None` for the default, until the first part has settled it.
    join: Option<Join>,
    /// Set if names, coordinates and units decide how the parts meet. It says how to do without.
    way_past_labels: Option<&'static str>,
    model: Option<FirstPart>,
    /// The shape of an image, once a stack of those has turned up after a single one.
    image_of_stacks: Option<Vec<usize>>,
    /// Those of the first part that has any.
    units: Option<String>,
}

impl PartTable {
    /// For parts whose order and fit are given. A name that comes with an error is a part that is
    /// missing, and gets the length of the first that is not. `join` is `None` for the default.
    pub(in crate::source) fn survey(
        names: impl IntoIterator<Item = (PartName, Option<Error>)>,
        join: Option<Join>,
        opening: &Opening,
    ) -> Result<Self> {
        let (table, coordinates) = PartSurvey::run(names, join, None, opening)?;
        let order = Vec::from_iter(0..table.parts.len());
        Ok(table.finish(coordinates, &order, &[]))
    }

    pub(in crate::source) fn of_pattern(
        pattern: &ArrayPath,
        is_by_index: bool,
        opening: &Opening,
    ) -> Result<Self> {
        let (names, mut numbering) = matches(pattern)?;
        if opening.live.phase.is_under_way() {
            // A look has waited for the files that are lacking, or has given them up.
            (numbering.gaps, numbering.hole) = (None, None);
        }
        let names = names.into_iter().map(|it| (it, None));
        let way_past_labels = if is_by_index { None } else { Some(BY_INDEX) };
        let (mut table, mut coordinates) =
            PartSurvey::run(names, opening.join, way_past_labels, opening)?;
        let mut order = Vec::from_iter(0..table.parts.len());
        if !is_by_index {
            let found = coordinates.order(|part| table.parts[part].name.path().to_string());
            order = found.map_err(|it| with_ways_past_overlap(it, BY_INDEX))?.unwrap_or(order);
        }
        // 0.2.0 took them in natural order, each as it is stored.
        let placed = Vec::from_iter(order.iter().map(|&at| {
            (numbering.order[at], table.parts[at].turn.as_deref().map(Turn::to_string))
        }));
        if !placed.is_sorted() || placed.iter().any(|it| it.1.is_some()) {
            table.note_order(&placed);
        }
        // Frames that are numbered throughout keep their places, whichever file is lacking.
        let counts_on = |pair: &[Part]| {
            pair[0].frame_numbers.zip(pair[1].frame_numbers).is_some_and(|(a, b)| a[1] < b[0])
        };
        let gaps =
            if table.parts.windows(2).all(counts_on) { None } else { numbering.gaps.clone() };
        let mut table = table.finish(coordinates, &order, &numbering.numbers);
        table.warnings.extend(numbering.gaps.clone());
        table.shortfall = table.shortfall.or(numbering.gaps.clone());
        Ok(Self { hole: table.hole.or(numbering.hole), gaps, is_by_index, ..table })
    }

    /// The user has chosen the parts and their order, so no number that is lacking is a gap.
    pub(in crate::source) fn of_list(
        list: &ArrayPath,
        is_by_index: bool,
        opening: &Opening,
    ) -> Result<Self> {
        let (names, numbers) = listed::parts(list)?;
        let names = names.into_iter().map(|it| (it, None));
        let way_past_labels = if is_by_index { None } else { Some(LIST_BY_INDEX) };
        let (mut table, mut coordinates) =
            PartSurvey::run(names, opening.join, way_past_labels, opening)?;
        if !is_by_index {
            let found = coordinates.order(|part| table.parts[part].name.path().to_string());
            found.map_err(|it| with_ways_past_overlap(it, LIST_BY_INDEX))?;
        }
        let placed = Vec::from_iter(table.parts.iter().map(|part| {
            let name = part.name.path().without_folder().to_string();
            (name, part.turn.as_deref().map(Turn::to_string))
        }));
        table.note_order(&placed);
        let order = Vec::from_iter(0..placed.len());
        Ok(Self { is_by_index, ..table.finish(coordinates, &order, &numbers) })
    }
}

impl PartSurvey {
    fn run(
        names: impl IntoIterator<Item = (PartName, Option<Error>)>,
        join: Option<Join>,
        way_past_labels: Option<&'static str>,
        opening: &Opening,
    ) -> Result<(PartTable, Coordinates)> {
        let start = |join, image_of_stacks| {
            let (table, model, units) = Default::default();
            Self { table, join, way_past_labels, model, image_of_stacks, units }
        };
        let (names, mut survey) = (Vec::from_iter(names), start(join, None));
        let mut outcome = survey.add_all(&names, opening);
        // The first of a series of stacks may hold a single image, which only a later one shows.
        if survey.image_of_stacks.is_some() && join != Some(Join::Stack) {
            survey = start(Some(Join::Concat), survey.image_of_stacks);
            outcome = survey.add_all(&names, opening);
        }
        outcome?;
        let Self { table, model, .. } = survey;
        let model = model.ok_or_else(|| *table.parts[0].missing.clone().expect("none is there"))?;
        Ok((table, model.coordinates))
    }

    fn add_all(&mut self, names: &[(PartName, Option<Error>)], opening: &Opening) -> Result<()> {
        let (Live { phase, cut, .. }, mut len) = (opening.live, 0);
        let (mut names, mut lengths) = (names.iter().cloned().peekable(), SeriesLengths::default());
        while let Some((name, missing)) = names.next() {
            let (mut part, has_others) = (Part::new(name, missing), self.model.is_some());
            // What follows a part that has yet to come is of no use so far.
            let ends_here = has_others && phase.is_under_way();
            if ends_here && (part.missing.is_some() || cut.is_some_and(|it| len >= it.len)) {
                break;
            }
            if part.missing.is_none() {
                let file = Path::new(&part.name.file).metadata().ok().filter(Metadata::is_file);
                let first = self.model.as_ref().map(|it| &it.input);
                // The last file is the one that a stopped scan leaves cut off.
                let series = names.peek().map(|_| &mut lengths);
                let opened = open_like(&mut part.name, first, opening, series);
                let own = format!("its part {}", part.name.path());
                let may_be_unfinished = has_others && phase == Phase::Ended;
                match opened {
                    Ok(input) => self.add(&mut part, input, file)?,
                    Err(_) if ends_here => break,
                    Err(it) if may_be_unfinished && (may_pass(&it) || names.peek().is_none()) => {
                        part.missing = Some(Box::new(it.within(own)));
                    }
                    Err(error) => return Err(with_advice(error, has_others).within(own)),
                }
            }
            len = part.end.saturating_add(len);
            self.table.parts.push(part);
        }
        Ok(())
    }

    fn add(&mut self, part: &mut Part, input: OpenArray, file: Option<Metadata>) -> Result<()> {
        let (is_by_labels, advice) =
            (self.way_past_labels.is_some(), self.way_past_labels.unwrap_or(BY_INDEX));
        let unfit = |error: Error| {
            Error::input(format!("its part {}: {error}. {advice}", part.name.path()))
        };
        if is_by_labels {
            part.turn = self.fit(&input).map_err(unfit)?.map(Box::new);
        }
        let rearranged = input.about.rearranged.clone();
        self.table.rearranged = self.table.rearranged.take().or(rearranged);
        let input = turn(input, part.turn.as_deref());

        let shape = &input.info.shape;
        let item = self.model.as_ref().map(|it| &it.item.0[..]).or(self.image_of_stacks.as_deref());
        part.is_stacked = is_stacked(&mut self.join, &input, item);
        part.end = if part.is_stacked { 1 } else { shape[0] };
        let item = ItemType(shape[usize::from(!part.is_stacked)..].to_vec(), input.info.dtype);
        part.frame_numbers = if part.is_stacked { None } else { input.about.frame_numbers };
        let own = (&input, part.is_stacked);
        match &mut self.model {
            Some(model) if model.item != item => {
                let OpenArray { info: first, about, .. } = &model.input;
                if about.is_image && shape.get(1..) == Some(&first.shape) {
                    self.image_of_stacks = Some(first.shape.clone());
                }
                Err(misfit(&input, &model.input))
            }
            Some(model) => {
                model.coordinates.add(own, is_by_labels).map_err(unfit)?;
                part.has_masks = self.table.masks.add(own, (&model.input, model.is_stacked));
                let values = [&model.input, &input].map(|it| &it.description().values);
                if self.table.masks.differ || !values[0].unpacks_like(values[1]) {
                    self.table.odd_part.get_or_insert_with(|| input.info.path.to_string());
                }
                self.table.note(part, &input, file)
            }
            None => {
                let mut coordinates = Coordinates::like(&input, part.is_stacked);
                coordinates.add(own, is_by_labels).map_err(unfit)?;
                part.has_masks = self.table.masks.add(own, own);
                self.table.note(part, &input, file)?;
                self.table.model = self.table.parts.len();
                self.model =
                    Some(FirstPart { input, item, is_stacked: part.is_stacked, coordinates });
                Ok(())
            }
        }
    }

    /// What makes a part fit the model. Its labels are read only if that has any.
    fn fit(&mut self, part: &OpenArray) -> Result<Option<Turn>> {
        if let Some(own) =
            part.description().values.units.as_deref().map(str::trim).filter(|it| !it.is_empty())
        {
            let wanted = self.units.get_or_insert_with(|| own.to_owned());
            if own != wanted {
                return Err(Error::input(format!(
                    "its values are in '{own}', but an earlier part's in '{wanted}'"
                )));
            }
        }
        let Some(FirstPart { input: model, is_stacked, .. }) = &self.model else { return Ok(None) };
        let count = model.info.shape.len();
        if count != part.info.shape.len() || !says_anything(model) {
            return Ok(None);
        }
        let Some(meeting) = Meeting::new(part, model, format!("{}'s", model.info.path)) else {
            return Ok(None);
        };
        let mut ties = Vec::from_iter((0..count).map(Some));
        let order = meeting.order(&ties)?;
        if !is_stacked {
            ties[0] = None;
        }
        meeting.turn(order.clone(), &ties).map_err(|error| {
            match ties.first_mut().and_then(Option::take) {
                Some(_) if meeting.turn(order, &ties).is_ok() => Error::input(format!(
                    "{error}. To join them along that axis, pass {JOIN_CONCAT}"
                )),
                _ => error,
            }
        })
    }
}

/// Whether a part lacks the joined axis. The first part settles the default of `join`, and the
/// shape of an `item`.
pub(in crate::source) fn is_stacked(
    join: &mut Option<Join>,
    part: &OpenArray,
    item: Option<&[usize]>,
) -> bool {
    let (shape, is_image) = (&part.info.shape, part.about.is_image);
    let default = if is_image || shape.is_empty() { Join::Stack } else { Join::Concat };
    // The last file of a series of stacks may hold a single image.
    let lacks_axis = is_image && item == Some(shape);
    *join.get_or_insert(default) == Join::Stack || lacks_axis || shape.is_empty()
}

/// Where a pattern names no dataset, it settles on one. Finding a file's evident array is slow,
/// so the first part's is tried first.
fn open_like(
    name: &mut PartName,
    first: Option<&OpenArray>,
    opening: &Opening,
    mut series: Option<&mut SeriesLengths>,
) -> Result<OpenArray> {
    let like_first = first.and_then(|first| {
        if name.dataset.is_some() {
            return None;
        }
        let dataset = first.info.path.dataset()?;
        opening.survey_part(&ArrayPath::new(&name.file, dataset), series.as_deref_mut()).ok()
    });
    let input = like_first.map_or_else(|| opening.survey_part(&name.path(), series), Ok)?;
    name.dataset = input.info.path.dataset().map(str::to_owned);
    Ok(input)
}

/// A scan that was cut off often leaves a last file that cannot be opened.
fn with_advice(error: Error, has_others: bool) -> Error {
    let advice = if has_others { "; to go on without this part, move it aside" } else { "" };
    Error::of_kind(error.kind(), format!("{error}{advice}"))
}

fn with_ways_past_overlap(error: Error, by_index: &str) -> Error {
    Error::input(format!(
        "{error}, so steps would count twice or be out of order. Move one aside, or pass \
         {JOIN_STACK} if they are the same steps of different runs. {by_index}"
    ))
}

fn misfit(part: &OpenArray, first: &OpenArray) -> Error {
    let [part, first] = [part, first].map(|OpenArray { info, .. }| {
        format!("{} is {} {}", info.path, info.dtype, shape_text(&info.shape))
    });
    Error::input(format!("its parts do not fit together: {part}, but {first}"))
}
