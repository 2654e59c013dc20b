//! Finding the labels that occur, and giving each position the number of its own.

use std::collections::HashMap;

use super::{Labels, NO_GROUP};
use crate::array::{Buffer, DType, LazyArray, Region, Value, convert, elements, leading_box};
use crate::error::{Error, Result};
use crate::source::Missing;
use crate::source::description::axes::MAX_LABELS;
use crate::source::inputs::budget::SetupBudget;

/// Each group has its own results, so more would be a mistake, such as a time for a part of one.
const MAX_GROUPS: usize = 1 << 24;
/// What a label takes while all are gathered and sorted.
const BYTES_PER_LABEL: usize = 96;
const PIECE_LEN: usize = 64 << 10;

pub(super) struct Numbered {
    pub labels: Labels,
    /// For each element in C order, the place of its label, or [`NO_GROUP`].
    pub numbers: Vec<u32>,
}

/// An array of labels, or of what they are made from.
pub(super) struct Stored<'a> {
    pub values: &'a LazyArray,
    pub missing: Option<&'a Missing>,
    /// What is best read at a time.
    pub tile: Option<Vec<usize>>,
}

impl<'a> Stored<'a> {
    pub(super) fn of(values: &'a LazyArray) -> Self {
        Self { values, missing: None, tile: None }
    }

    /// `label` gives the label of a value, unless it has none.
    pub(super) fn number(
        &self,
        budget: &SetupBudget,
        label: impl Fn(Value) -> Result<Option<i128>>,
    ) -> Result<(Vec<i128>, Vec<u32>)> {
        let (whole, dtype) = (Region::whole(&self.values.shape), self.values.dtype);
        if dtype.is_complex() {
            return Err(Error::input("labels cannot be complex numbers"));
        }
        let tile = self
            .tile
            .clone()
            .unwrap_or_else(|| leading_box(whole.shape.iter().map(|&len| len.max(1)), PIECE_LEN));
        let bytes = whole.len().saturating_mul(size_of::<u32>());
        let working = self.values.scratch_bytes + tile.iter().product::<usize>() * 33;
        budget.check("reading the labels", bytes, working)?;
        let (mut numbers, mut places) = (vec![NO_GROUP; whole.len()], HashMap::new());
        // Neighbours mostly have one label, which is then looked up once.
        let mut last = None;
        for piece in whole.tiles(tile) {
            let mut values = self.read(&piece)?.into_iter();
            piece.try_for_each_run(&whole, |run| -> Result<()> {
                for (number, value) in numbers[run].iter_mut().zip(&mut values) {
                    let Some(label) = value.map(&label).transpose()?.flatten() else { continue };
                    let next = places.len() as u32;
                    *number = match last {
                        Some((same, number)) if same == label => number,
                        _ => *places.entry(label).or_insert(next),
                    };
                    last = Some((label, *number));
                }
                Ok(())
            })?;
            if places.len() > MAX_GROUPS {
                return Err(Error::input(format!("it has over {MAX_GROUPS} different labels")));
            }
            budget.check("reading the labels", bytes + places.len() * BYTES_PER_LABEL, working)?;
        }
        budget.keep(bytes + places.len() * size_of::<i128>());
        Ok((sort(places, &mut numbers)?, numbers))
    }

    fn read(&self, piece: &Region) -> Result<Vec<Option<Value>>> {
        let dtype = self.values.dtype;
        let (mut stored, mut flags) = (Buffer::zeroed(piece.len() * dtype.size()), Vec::new());
        self.values.read(piece, &mut stored)?;
        flags.resize(piece.len(), 0);
        self.missing.inspect(|it| it.blank(piece, (dtype, &mut stored), false, Some(&mut flags)));
        let mut wide = Buffer::zeroed(piece.len() * size_of::<u64>());
        let (wide_type, value): (_, fn(u64) -> Value) = match dtype {
            _ if dtype.is_float() => (DType::F64, |bits| Value::Float(f64::from_bits(bits))),
            DType::U64 => (DType::U64, Value::Unsigned),
            _ => (DType::I64, |bits| Value::Signed(bits.cast_signed())),
        };
        convert(dtype, &stored, wide_type, &mut wide)?;
        let all = elements::<u64>(&wide).iter().zip(flags);
        Ok(all.map(|(&bits, flag)| (flag == 0).then(|| value(bits))).collect())
    }
}

/// The label that a number is.
pub(super) fn whole_number(value: Value) -> Result<Option<i128>> {
    match (value, value.integer()) {
        (Value::Float(float), _) if float.is_nan() => Ok(None),
        (Value::Float(_), Some(whole)) if i64::try_from(whole).is_err() => {
            Err(Error::input(format!("it has the label {value}, which is too large")))
        }
        (_, Some(whole)) => Ok(Some(whole)),
        (_, None) => Err(Error::input(format!(
            "it has the label {value}, but labels must be whole numbers or strings. Round them, or \
             number their bins"
        ))),
    }
}

impl Numbered {
    pub(super) fn of_numbers((labels, numbers): (Vec<i128>, Vec<u32>), dtype: DType) -> Self {
        let labels = match dtype {
            DType::Bool => Labels::Bools(labels.into_iter().map(|it| it != 0).collect()),
            _ => Labels::Numbers(labels),
        };
        Self { labels, numbers }
    }

    /// For labels that stand for strings, each for another one.
    pub(super) fn of_texts(
        (labels, mut numbers): (Vec<i128>, Vec<u32>),
        text: impl Fn(i128) -> Option<String>,
    ) -> Result<Self> {
        if labels.len() > MAX_LABELS {
            return Err(Error::input(format!("it has over {MAX_LABELS} different strings")));
        }
        let texts: Option<Vec<_>> = labels.into_iter().map(text).collect();
        let texts = texts.ok_or_else(|| Error::input("it mixes strings and numbers"))?;
        let labels = Labels::Texts(sort(texts.into_iter().zip(0..), &mut numbers)?);
        Ok(Self { labels, numbers })
    }
}

/// Sorts labels that have these places, and gives `numbers` the new ones.
fn sort<T: Ord>(places: impl IntoIterator<Item = (T, u32)>, numbers: &mut [u32]) -> Result<Vec<T>> {
    let mut places = Vec::from_iter(places);
    if places.is_empty() {
        return Err(Error::input("no selected position has a label"));
    }
    places.sort_unstable();
    let mut sorted = vec![0; places.len()];
    (0..).zip(&places).for_each(|(new, (_, old))| sorted[*old as usize] = new);
    numbers.iter_mut().filter(|it| **it != NO_GROUP).for_each(|it| *it = sorted[*it as usize]);
    Ok(places.into_iter().map(|(label, _)| label).collect())
}
