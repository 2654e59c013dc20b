//! Which of this crate's element types a stored type is read as.

use hdf5::Datatype;

use super::datatypes::{self as types, Class, CompoundField};
use super::raw::datatype;
use crate::array::{DType, shape_text};
use crate::error::{Error, Result};

/// What programs call the two parts of a complex number, in any case.
const COMPLEX_NAMES: [(&str, &str); 7] = [
    ("r", "i"),
    ("real", "imag"),
    ("re", "im"),
    ("real", "imaginary"),
    // These are Velox's. The last two are the half of a Fourier transform that the other mirrors.
    ("realFloat", "imagFloat"),
    ("realFloatHalfEven", "imagFloatHalfEven"),
    ("realFloatHalfOdd", "imagFloatHalfOdd"),
];

/// How to get numbers from a dataset's elements.
pub(crate) struct ElementType {
    pub dtype: DType,
    /// The shape of one element, where that is itself an array.
    pub axes: Vec<usize>,
    /// If the stored bytes need no conversion but perhaps for their order: whether that differs.
    pub swapped: Option<bool>,
    pub(super) stored: Datatype,
    pub(super) memory: Datatype,
}

impl ElementType {
    /// `field` leads into a compound type. `wanted` overrides the type that fits best.
    pub(crate) fn new(stored: &Datatype, field: &[String], wanted: Option<DType>) -> Result<Self> {
        let element = match (types::class(stored), field) {
            (Class::H5T_ARRAY, _) => {
                let inner = Self::new(&types::base(stored)?, field, wanted)?;
                let shape = types::array_shape(stored)?;
                let memory = types::array_of(&inner.memory, &shape)?;
                Self { memory, axes: [shape, inner.axes].concat(), ..inner }
            }
            (Class::H5T_COMPOUND, [name, deeper @ ..]) => {
                let fields = types::fields(stored)?;
                let Some(chosen) = fields.iter().find(|field| field.name == *name) else {
                    let names = names(&fields);
                    return Err(Error::input(format!("it has no field '{name}', only {names}")));
                };
                let inner = Self::new(&chosen.datatype, deeper, wanted)?;
                Self {
                    memory: types::compound_of(&inner.memory, &[chosen])?,
                    swapped: None,
                    ..inner
                }
            }
            (_, [name, ..]) => {
                let held = type_text(stored);
                return Err(Error::input(format!("it holds {held}, so it has no field '{name}'")));
            }
            (Class::H5T_COMPOUND, []) => Self::complex(stored, wanted)?,
            #[cfg(hdf5_2)]
            (Class::H5T_COMPLEX, []) => {
                let (part, dtype) = Self::complex_part(&types::base(stored)?, wanted)?;
                Self { dtype, memory: types::complex_of(&part.memory)?, ..part }
            }
            _ => Self::real(stored, wanted)?,
        };
        Ok(Self { stored: stored.clone(), ..element })
    }

    fn real(stored: &Datatype, wanted: Option<DType>) -> Result<Self> {
        let (class, size) = (types::class(stored), stored.size());
        let number = if class == Class::H5T_ENUM { types::base(stored)? } else { stored.clone() };
        let integer = |types: [DType; 4]| types[size.next_power_of_two().ilog2().min(3) as usize];
        let fitting = match class {
            Class::H5T_ENUM if size == 1 && is_bool(stored)? => DType::Bool,
            Class::H5T_INTEGER | Class::H5T_ENUM if types::is_signed(&number) => {
                integer([DType::I8, DType::I16, DType::I32, DType::I64])
            }
            Class::H5T_INTEGER | Class::H5T_ENUM | Class::H5T_BITFIELD => {
                integer([DType::U8, DType::U16, DType::U32, DType::U64])
            }
            Class::H5T_FLOAT if types::ordered(stored, true)? == datatype(DType::F16)? => {
                DType::F16
            }
            Class::H5T_FLOAT if size <= 4 => DType::F32,
            Class::H5T_FLOAT => DType::F64,
            _ => return Err(Error::input(format!("it holds {}, not numbers", type_text(stored)))),
        };
        let dtype = wanted.unwrap_or(fitting);
        let memory = match dtype {
            _ if dtype.is_complex() => {
                return Err(Error::input(format!("it holds {fitting}, not {dtype}")));
            }
            // The library converts a bit field to nothing but another bit field.
            _ if class == Class::H5T_BITFIELD && dtype == fitting && size == dtype.size() => {
                types::ordered(stored, true)?
            }
            DType::Bool => datatype(DType::I8)?,
            _ => datatype(dtype)?,
        };
        let same = |native| types::ordered(&memory, native).is_ok_and(|ours| ours == number);
        let swapped = [false, true].into_iter().find(|&swapped| same(!swapped));
        Ok(Self { dtype, axes: Vec::new(), swapped, stored: stored.clone(), memory })
    }

    fn complex(stored: &Datatype, wanted: Option<DType>) -> Result<Self> {
        let fields = types::fields(stored)?;
        let named = |name| fields.iter().find(|field| field.name.eq_ignore_ascii_case(name));
        let parts = COMPLEX_NAMES.iter().find_map(|&(re, im)| named(re).zip(named(im)));
        let Some((re, im)) =
            parts.filter(|(re, im)| fields.len() == 2 && re.datatype == im.datatype)
        else {
            return Err(Error::input(format!(
                "it holds records with the fields {}; choose one by adding /FIELD to the path",
                names(&fields)
            )));
        };
        let (part, dtype) = Self::complex_part(&re.datatype, wanted)?;
        let packed = (re.offset, im.offset, stored.size()) == (0, dtype.size() / 2, dtype.size());
        let memory = types::compound_of(&part.memory, &[re, im])?;
        let swapped = if packed { part.swapped } else { None };
        Ok(Self { dtype, memory, swapped, ..part })
    }

    /// The parts of a complex number, and the type that they make.
    fn complex_part(stored: &Datatype, wanted: Option<DType>) -> Result<(Self, DType)> {
        let fitting = match Self::real(stored, None)?.dtype {
            DType::Bool | DType::I8 => DType::ComplexI8,
            DType::U8 | DType::I16 => DType::ComplexI16,
            DType::U16 | DType::I32 => DType::ComplexI32,
            DType::F16 => DType::ComplexF16,
            DType::F32 => DType::ComplexF32,
            DType::F64 => DType::ComplexF64,
            _ => DType::ComplexI64,
        };
        match wanted.unwrap_or(fitting) {
            dtype if dtype.is_complex() => Ok((Self::real(stored, Some(dtype.part()))?, dtype)),
            dtype => Err(Error::input(format!("it holds {fitting}, not {dtype}"))),
        }
    }

    /// The bytes of one of the dataset's elements, or `None` if only the library knows.
    pub(crate) fn stored_size(&self) -> Result<Option<usize>> {
        Ok((!types::has_pointers(&self.stored)?).then(|| self.stored.size()))
    }
}

/// As h5py stores a bool.
fn is_bool(enumeration: &Datatype) -> Result<bool> {
    let mut names = types::member_names(enumeration)?;
    names.sort();
    Ok(names == [c"FALSE".to_owned(), c"TRUE".to_owned()])
}

fn names(fields: &[CompoundField]) -> String {
    fields.iter().map(|field| field.name.as_str()).collect::<Vec<_>>().join(", ")
}

/// A short name for a type, numeric or not.
pub(crate) fn type_text(stored: &Datatype) -> String {
    let text = || match types::class(stored) {
        Class::H5T_STRING => Ok("strings".to_owned()),
        Class::H5T_VLEN => Ok("lists of varying length".to_owned()),
        Class::H5T_REFERENCE => Ok("references".to_owned()),
        Class::H5T_TIME => Ok("times".to_owned()),
        Class::H5T_OPAQUE | Class::H5T_NO_CLASS | Class::H5T_NCLASSES => Ok("raw bytes".to_owned()),
        Class::H5T_ARRAY => {
            let shape = shape_text(&types::array_shape(stored)?);
            Ok(format!("{shape} arrays of {}", type_text(&types::base(stored)?)))
        }
        _ => match ElementType::new(stored, &[], None) {
            Ok(element) => Ok(element.dtype.to_string()),
            Err(_) => types::fields(stored).map(|fields| format!("records of {}", names(&fields))),
        },
    };
    text().unwrap_or_else(|_| "an unknown type".to_owned())
}
