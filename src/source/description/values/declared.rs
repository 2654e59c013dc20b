//! What a file says of an array's values, in its own words.

use std::collections::BTreeMap;

use super::DeclaredMask;
use crate::array::{DType, Numbers, Value};
use crate::error::{Error, Result};

pub(in crate::source) const CF_ATTRIBUTES: [&str; 7] = [
    "scale_factor",
    "add_offset",
    "_FillValue",
    "missing_value",
    "valid_min",
    "valid_max",
    "valid_range",
];

#[derive(Clone, Default)]
pub(crate) struct Declared {
    /// By their names in the CF conventions, to which NeXus's scaling is translated.
    pub attributes: BTreeMap<String, Numbers>,
    pub is_unsigned: bool,
    pub units: Option<String>,
    /// The largest value of an unsigned type marks a detector's gaps.
    pub has_gap_value: bool,
    /// The least and the greatest stored value that a detector can have measured.
    pub detector_limits: [Option<f64>; 2],
    /// The stored values from the one to the other are missing.
    pub missing_range: Option<[f64; 2]>,
    pub masks: Vec<DeclaredMask>,
    /// For a result: where its masks say that it is missing, it holds [`Declared::stand_in`].
    pub has_stand_in: bool,
    /// It is all rows of a ragged result, end to end.
    pub is_ragged: bool,
    /// It has the number of a ragged result's rows at each position, and 0 at one that is not done.
    pub counts_rows: bool,
    /// In a joined array, a part that declares otherwise than the first.
    pub odd_part: Option<String>,
    /// Why the declarations cannot be applied.
    pub problem: Option<Error>,
}

impl Declared {
    /// What marks a missing element of a result unless it has a mark of its own: NaN, or the
    /// largest integer.
    pub(crate) fn usual_mark(dtype: DType) -> Value {
        if dtype.part().is_float() { Value::Float(f64::NAN) } else { super::rules::largest(dtype) }
    }

    /// What is put where a mask or the status says that an element is missing. A valid one may have
    /// it too, so it is not the largest integer, at which detectors saturate.
    pub(crate) fn stand_in(dtype: DType) -> Value {
        match Self::usual_mark(dtype) {
            Value::Unsigned(largest) => Value::Unsigned(largest - 1),
            nan => nan,
        }
    }

    /// For values in which the usual mark is missing, and nothing else.
    pub(crate) fn marking_missing(dtype: DType) -> Self {
        Self::default().with_fill(dtype, Self::usual_mark(dtype))
    }

    pub(crate) fn with_fill(mut self, dtype: DType, fill: Value) -> Self {
        let fill = Numbers::of(dtype.part(), Some(fill));
        self.attributes.extend(fill.map(|it| ("_FillValue".into(), it)));
        self
    }

    /// For a result that holds [`Declared::stand_in`] under these masks.
    pub(crate) fn with_stand_in(mut self, masks: impl IntoIterator<Item = DeclaredMask>) -> Self {
        self.masks.extend(masks);
        Self { has_stand_in: !self.masks.is_empty(), ..self }
    }

    /// Whether it says nothing, or only that the usual mark is missing.
    pub(crate) fn at_most_marks_missing(&self, dtype: DType) -> bool {
        let phrases = self.phrases(dtype);
        phrases.is_empty() || phrases == Self::marking_missing(dtype).phrases(dtype)
    }

    /// What holds of its values once they are unpacked to `f64`, with NaN for any that are missing.
    pub(in crate::source) fn unpacked(&self, has_nan: bool) -> Self {
        let marked = if has_nan { Self::marking_missing(DType::F64) } else { Self::default() };
        Self { masks: self.masks.clone(), units: self.units.clone(), ..marked }
    }

    /// What attributes can say, and so what a copy of the stored numbers can declare as it is.
    pub(crate) fn in_attributes(&self, dtype: DType) -> Self {
        let mut attributes = self.attributes.clone();
        // netCDF wants a fill value of the array's own type.
        if let Some(fill) = attributes.get_mut("_FillValue") {
            *fill = Numbers::of(dtype, super::rules::held(fill.values()[0], dtype))
                .unwrap_or(fill.clone());
        }
        Self { attributes, is_unsigned: self.is_unsigned, ..Self::default() }
    }

    /// All the rest.
    pub(in crate::source) fn beyond_attributes(&self) -> Self {
        Self { attributes: BTreeMap::new(), is_unsigned: false, ..self.clone() }
    }

    /// The value of `dtype` that its attributes name as missing, if any.
    pub(crate) fn fill(&self, dtype: DType) -> Option<Value> {
        let named = ["_FillValue", "missing_value"].into_iter().flat_map(|name| self.values(name));
        named.filter_map(|value| super::rules::held(value, dtype)).next()
    }

    /// Takes in any attribute of an array. `add_numbers` is called if it is one of CF's numbers.
    pub(in crate::source) fn add_attribute(
        &mut self,
        name: &str,
        text: impl FnOnce() -> Option<String>,
        add_numbers: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        match name {
            "_Unsigned" => {
                self.is_unsigned = text().is_some_and(|it| it.eq_ignore_ascii_case("true"))
            }
            "units" => self.units = text(),
            _ if CF_ATTRIBUTES.contains(&name) => add_numbers(self)?,
            _ => {}
        }
        Ok(())
    }

    /// `None` stands for an attribute that holds something other than numbers.
    pub(in crate::source) fn add(&mut self, name: &str, numbers: Option<Numbers>) -> Result<()> {
        let is_packing = CF_ATTRIBUTES[..2].contains(&name);
        let values = numbers.as_ref().map_or(Vec::new(), Numbers::values);
        if is_packing && !matches!(values[..], [it] if it.float().is_finite()) {
            return Err(Error::input(format!("its {name} is not one finite number")));
        }
        let Some(numbers) = numbers else {
            return Err(Error::input(format!("its {name} does not hold real numbers")));
        };
        let Some(&first) = values.first() else { return Ok(()) };
        let kept = match name {
            "missing_value" => match self.attributes.get(name) {
                Some(known) => Numbers::of_values(&[known.values(), values].concat()),
                None => numbers,
            },
            "valid_range" if values.len() == 2 => numbers,
            "valid_range" => return Err(Error::input("its valid_range is not two numbers")),
            _ => {
                if values.iter().any(|it| it.to_string() != first.to_string()) {
                    if name != "_FillValue" {
                        return Err(Error::input(format!("its {name} is not one number")));
                    }
                    // Other programs take one fill value only, so a copy must name the rest so.
                    self.add("missing_value", Some(Numbers::of_values(&values[1..])))?;
                }
                Numbers::of(numbers.dtype, Some(first)).unwrap_or(numbers)
            }
        };
        self.attributes.insert(name.to_owned(), kept);
        Ok(())
    }

    /// For an attribute that is a text, such as `-999`, `[0, 100]`, `1.e20f` or `none`.
    pub(in crate::source) fn add_text(&mut self, name: &str, text: &str) -> Result<()> {
        let words = text.split(|it: char| it.is_whitespace() || ",;[]()".contains(it));
        let number = |word: &str| {
            let numbers = Numbers::parse(word).or_else(|| Numbers::parse(word.strip_suffix('f')?));
            numbers?.values().pop()
        };
        match words.filter(|it| !it.is_empty()).map(number).collect::<Option<Vec<_>>>() {
            Some(values) => self.add(name, Some(Numbers::of_values(&values))),
            None if text.contains(|it: char| it.is_ascii_digit()) => self.add(name, None),
            // A word names no value.
            None => self.add(name, Some(Numbers::floats([]))),
        }
    }

    /// A Pilatus has -1 in the gaps between its modules, and -2 in its bad pixels.
    pub(in crate::source) fn add_pilatus_marks(&mut self, dtype: DType) -> Result<()> {
        if !dtype.is_signed_integer() {
            return Ok(());
        }
        self.add("missing_value", Some(Numbers::signed([-1, -2])))
    }

    /// netCDF writes this for a missing value where no `_FillValue` names another. Bytes have none.
    pub(in crate::source) fn add_netcdf_fill(&mut self, dtype: DType) {
        let fill = match dtype {
            _ if self.is_unsigned || self.attributes.contains_key("_FillValue") => return,
            DType::I16 => Value::Signed(-32_767),
            DType::I32 => Value::Signed(-2_147_483_647),
            DType::I64 => Value::Signed(i64::MIN + 2),
            DType::U16 => Value::Unsigned(u16::MAX.into()),
            DType::U32 => Value::Unsigned(u32::MAX.into()),
            DType::U64 => Value::Unsigned(u64::MAX - 1),
            DType::F32 | DType::F64 => Value::Float(9.969_209_968_386_869e36),
            _ => return,
        };
        self.attributes.extend(Numbers::of(dtype, Some(fill)).map(|it| ("_FillValue".into(), it)));
    }

    pub(super) fn values(&self, name: &str) -> Vec<Value> {
        self.attributes.get(name).map_or(Vec::new(), Numbers::values)
    }

    /// The factor and the offset, unless they change nothing.
    pub(in crate::source) fn packing(&self) -> Option<[f64; 2]> {
        let number = |name, default| self.values(name).first().map_or(default, |it| it.float());
        Some([number("scale_factor", 1.0), number("add_offset", 0.0)])
            .filter(|&it| it != [1.0, 0.0])
    }

    pub(crate) fn is_packed(&self) -> bool {
        self.packing().is_some()
    }

    /// The type of values that are stored as `dtype`, before any unpacking.
    pub(in crate::source) fn true_type(&self, dtype: DType) -> DType {
        if !self.is_unsigned || !dtype.is_signed_integer() {
            return dtype;
        }
        let is_twin = |it: &DType| it.is_unsigned_integer() && it.size() == dtype.size();
        DType::ALL.iter().copied().find(is_twin).unwrap_or(dtype)
    }

    pub(in crate::source) fn unpacks_like(&self, other: &Self) -> bool {
        let all = |it: &Self| {
            let of_detector = (it.has_gap_value, it.detector_limits, it.missing_range);
            (it.attributes.clone(), it.is_unsigned, of_detector, it.problem.is_some())
        };
        all(self) == all(other)
    }

    /// A phrase for each thing that it declares of values that are stored as `dtype`.
    pub(crate) fn phrases(&self, dtype: DType) -> Vec<String> {
        let attribute = |(name, numbers): (&String, &Numbers)| {
            let values: Vec<_> = numbers.values().iter().map(Value::to_string).collect();
            format!("{name} {}", values.join(" "))
        };
        let is_packing = |name: &String| CF_ATTRIBUTES[..2].contains(&&**name);
        let stated =
            self.attributes.iter().filter(|(name, _)| self.is_packed() || !is_packing(name));
        let mut phrases: Vec<_> = stated.map(attribute).collect();
        phrases.extend((self.true_type(dtype) != dtype).then(|| "_Unsigned".to_owned()));
        if self.has_gap_value && dtype.is_unsigned_integer() {
            phrases.push(format!("the gap value {}", u64::MAX >> (64 - 8 * dtype.size())));
        }
        for (side, limit) in ["least", "greatest"].into_iter().zip(self.detector_limits) {
            phrases.extend(limit.map(|it| format!("the detector's {side} value {it}")));
        }
        phrases
            .extend(self.missing_range.map(|[low, high]| format!("missing from {low} to {high}")));
        phrases.extend(self.masks.iter().map(|mask| mask.name.clone()));
        phrases.extend(
            self.odd_part.as_ref().map(|_| "each further part's own attributes".to_owned()),
        );
        phrases
            .extend(self.problem.as_ref().map(|_| "something that cannot be applied".to_owned()));
        phrases
    }
}
