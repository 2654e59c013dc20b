//! Raw binary, which the user describes after the file's name: `::type=>u2,shape=-1x64x64,offset=512`.

use std::path::Path;

use super::Flat;
use crate::array::DType;
use crate::error::{Error, Result};
use crate::source::ArrayPath;
use crate::source::codecs::NumberType;
use crate::source::live::Growth;
use crate::source::storage::compressed::unpacked_name;

const EMPAD: &str = "empad";
/// A frame has two more rows, which are not image.
const EMPAD_FRAME: &str = "type=float32,after=1024";
const KEYS: [&str; 5] = ["type", "shape", "offset", "before", "after"];

pub(in crate::source) fn describes_raw(name: &str) -> bool {
    let name = name.trim_start_matches('/');
    name == EMPAD || name.split_once('=').is_some_and(|(key, _)| KEYS.contains(&key.trim()))
}

/// The rows and columns of the scan in a file that EMPAD's software has named, as `scan_x64_y32.raw`.
pub(super) fn empad_scan(path: &Path) -> Option<[usize; 2]> {
    let path = unpacked_name(path);
    let (rest, rows) = path.file_name()?.to_str()?.strip_suffix(".raw")?.rsplit_once("_y")?;
    Some([rows.parse().ok()?, rest.rsplit_once("_x")?.1.parse().ok()?])
}

/// A file that `is_followed` may end in the middle of a frame.
pub(super) fn read(path: &ArrayPath, len: u64, is_followed: bool) -> Result<Flat> {
    let described = |text: &str, len| described(text, len, is_followed);
    let name = path.dataset().unwrap_or_default().trim_start_matches('/');
    match (name, empad_scan(path.file())) {
        ("", Some([rows, columns])) => described(
            &format!("{EMPAD_FRAME},shape={rows}x{columns}x128x128"),
            len,
        )
        .map_err(|error| {
            Error::input(format!("{error}; FILE::{EMPAD} reads the EMPAD frames that it has"))
        }),
        (EMPAD, _) => described(&format!("{EMPAD_FRAME},shape=-1x128x128"), len),
        _ => described(name, len),
    }
}

fn described(text: &str, len: u64, is_followed: bool) -> Result<Flat> {
    let mut values = [None; KEYS.len()];
    for item in text.split(',') {
        let pair = item.split_once('=').map(|(key, value)| (key.trim(), value.trim()));
        let known = pair.and_then(|(key, it)| Some((KEYS.iter().position(|&own| own == key)?, it)));
        if known.is_none_or(|(place, value)| values[place].replace(value).is_some()) {
            let keys = KEYS.join("=, ");
            return Err(Error::usage(format!("'{item}' is not one of {keys}=, each given once")));
        }
    }
    let [Some(number), Some(shape), offset, before, after] = values else {
        return Err(Error::usage(
            "raw binary needs type= and shape=, as in type=uint16,shape=-1x256x256",
        ));
    };
    let wrong = |text, what| Error::usage(format!("'{text}' is not {what}"));
    let number =
        NumberType::parse(number).ok_or_else(|| wrong(number, "a type such as uint16 or >f4"))?;
    let bytes = |text: Option<_>| {
        let text: &str = text.unwrap_or("0");
        text.parse::<u32>()
            .map(|it| it as usize)
            .map_err(|_| wrong(text, "a count of bytes below 4 GiB"))
    };
    let (offset, before, after) = (bytes(offset)?, bytes(before)?, bytes(after)?);
    let (is_open, lengths) =
        shape.strip_prefix("-1").map_or((false, shape.to_owned()), |it| (true, format!("1{it}")));
    let lengths: Option<Vec<_>> = lengths.split('x').map(|it| it.trim().parse().ok()).collect();
    let lengths = lengths.filter(|it| !is_open || it[0] == 1);
    let lengths =
        lengths.ok_or_else(|| wrong(shape, "a shape such as 100x64x64, with -1 only first"))?;
    let mut flat = Flat::new("raw", number, lengths, (offset + before) as u64);
    flat.gap = before + after;
    check_gap(&flat, number.dtype)?;
    let (each, room) = (flat.reach()? + flat.gap as u64, len.saturating_sub(offset as u64));
    if is_open {
        let rest = room.checked_rem(each);
        flat.about.growth =
            Growth { is_being_written: rest != Some(0), can_grow: true, planned: None };
        if rest.is_none_or(|it| it > 0 && !is_followed) {
            return Err(Error::input(format!(
                "it is truncated, or not as described: its {room} bytes are no multiple of {each}"
            )));
        }
        flat.shape[0] = (room / each) as usize;
    } else if room > each {
        flat.about
            .warnings
            .push(format!("the last {} of its {len} bytes are left unread", room - each));
    }
    Ok(flat)
}

fn check_gap(flat: &Flat, dtype: DType) -> Result<()> {
    if flat.gap > 0 && flat.shape.len() < 2 {
        return Err(Error::usage("before= and after= need a shape of several axes"));
    }
    if flat.number.big_endian && !flat.gap.is_multiple_of(dtype.size()) {
        return Err(Error::usage(
            "with a big-endian type, before= and after= must add up to whole elements",
        ));
    }
    Ok(())
}
