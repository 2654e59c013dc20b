//! The names of a file's HDUs, and which of them a name means.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use super::hdu::{Hdu, Kind, hdus};
use super::table::tile_shape;
use super::values::Pixels;
use crate::array::lock;
use crate::error::{Error, Result};
use crate::source::file_versions::FileVersion;
use crate::source::formats::catalog::{Description, ListedArray, Listing, only};
use crate::source::storage::input_file::InputFile;

/// So many headers are quickly read again.
const FEW_HDUS: usize = 64;
/// The usual name of the measured image, beside its errors and flags.
const SCIENCE: &str = "SCI";

/// The last file with many HDUs, since a pattern opens it once for each of them.
static LAST: Mutex<Option<(Stamp, Arc<Contents>)>> = Mutex::new(None);

type Stamp = (FileVersion, u64);

pub(super) struct Contents {
    entries: Vec<Entry>,
    /// Why the HDU after those cannot be read.
    problem: Option<Error>,
}

struct Entry {
    number: usize,
    start: u64,
    kind: Kind,
    /// `EXTNAME` in capitals, and `EXTVER`.
    name: Option<(String, i64)>,
    /// It is the first HDU, or was before it was compressed.
    is_primary: bool,
    path: String,
    description: Description,
}

/// The HDU that `name` means. It reads as few headers as it can.
pub(super) fn find(file: &InputFile, name: &str) -> Result<Hdu> {
    if let Some(number @ ..FEW_HDUS) = if name.is_empty() { Some(0) } else { name.parse().ok() } {
        let hdu = hdus(file).take(number + 1).last().expect("there is a first")?;
        if hdu.number == number && (!name.is_empty() || hdu.kind.is_image()) {
            return Ok(hdu);
        }
    }
    let contents = Contents::of(file)?;
    let entry = if name.is_empty() { contents.evident()? } else { contents.named(name)? };
    Hdu::read(file, entry.number, entry.start)
}

impl Contents {
    pub(super) fn of(file: &InputFile) -> Result<Arc<Self>> {
        // A compressed file is read first with a guess at its length.
        let stamp = (file.version()?, file.len()?);
        if let Some((_, known)) = lock(&LAST).as_ref().filter(|(known, _)| *known == stamp) {
            return Ok(known.clone());
        }
        let contents = Arc::new(Self::read(file)?);
        if contents.entries.len() > FEW_HDUS && contents.problem.is_none() {
            *lock(&LAST) = Some((stamp, contents.clone()));
        }
        Ok(contents)
    }

    fn read(file: &InputFile) -> Result<Self> {
        let (mut entries, mut problem) = (Vec::new(), None);
        for hdu in hdus(file) {
            match hdu {
                Ok(hdu) => entries.push(Entry::of(&hdu)),
                Err(error) if entries.is_empty() => return Err(error),
                Err(error) => problem = Some(error),
            }
        }
        // Each is listed by the shortest name that means only it, and else by its number.
        let mut counts = HashMap::<String, usize>::new();
        entries.iter().flat_map(Entry::names).for_each(|it| *counts.entry(it).or_default() += 1);
        for entry in entries.iter_mut().filter(|it| it.number > 0 && problem.is_none()) {
            let is_plain = |name: &str| {
                name != "."
                    && name.parse::<usize>().is_err()
                    && !name.contains(['/', '*', '?', '['])
            };
            if let Some(name) = entry.names().into_iter().find(|it| counts[it] == 1 && is_plain(it))
            {
                entry.path = format!("/{name}");
                entry.description.filters.push(format!("HDU {}", entry.number));
            }
        }
        Ok(Self { entries, problem })
    }

    /// The primary image, or else the only image, or the only one named SCI. A file with no image
    /// gives the first of what it has, for that to be refused by name.
    fn evident(&self) -> Result<&Entry> {
        let images = || self.entries.iter().filter(|it| it.kind.is_image());
        if let Some(first) = images().next().filter(|it| it.number == 0) {
            return Ok(first);
        }
        self.problem.clone().map_or(Ok(()), Err)?;
        let is_science = |it: &&Entry| it.name.as_ref().is_some_and(|(name, _)| name == SCIENCE);
        let found = match images().next() {
            Some(_) => only(images())
                .or_else(|| only(images().filter(|it| it.is_primary)))
                .or_else(|| only(images().filter(is_science))),
            None => self.entries.iter().find(|it| it.kind != Kind::Empty),
        };
        found.ok_or_else(|| ambiguous(images()))
    }

    fn named(&self, name: &str) -> Result<&Entry> {
        let number = name.parse::<usize>().ok();
        if let Some(entry) = number.and_then(|it| self.entries.get(it)) {
            return Ok(entry);
        }
        self.problem.clone().map_or(Ok(()), Err)?;
        if number.is_some() {
            let last = self.entries.len() - 1;
            return Err(Error::input(format!(
                "there is no such HDU; they are numbered 0 to {last}"
            )));
        }
        let (wanted, version) = match name.rsplit_once(',') {
            Some((name, version)) if let Ok(version) = version.trim().parse() => {
                (name, Some(version))
            }
            _ => (name, None),
        };
        let is_meant = |it: &&Entry| {
            it.name.as_ref().is_some_and(|(own, own_version)| {
                own.eq_ignore_ascii_case(name)
                    || own.eq_ignore_ascii_case(wanted) && version == Some(*own_version)
            })
        };
        match Vec::from_iter(self.entries.iter().filter(is_meant))[..] {
            [] => Err(self.listing().not_found(&format!("/{name}"))),
            [entry] => Ok(entry),
            ref several => Err(ambiguous(several.iter().copied())),
        }
    }

    /// All HDUs that have data.
    pub(super) fn listing(&self) -> Listing {
        let filled = self.entries.iter().filter(|it| it.kind != Kind::Empty);
        let unread = self.problem.iter().map(|problem| ListedArray {
            path: format!("/{}", self.entries.len()),
            array: Err(problem.clone()),
        });
        let default = self.evident().ok().filter(|it| it.kind.is_image()).map(|it| it.path.clone());
        Listing { entries: filled.map(Entry::listed).chain(unread).collect(), default }
    }

    pub(super) fn listing_of(&self, name: &str) -> Result<Listing> {
        Ok(Listing { entries: vec![self.named(name)?.listed()], default: None })
    }
}

fn ambiguous<'a>(entries: impl Iterator<Item = &'a Entry>) -> Error {
    let with_number = |entry: &Entry| match format!("/{}", entry.number) {
        number if number == entry.path => entry.listed(),
        number => ListedArray { path: format!("{number} or {}", entry.path), ..entry.listed() },
    };
    let listing = Listing { entries: entries.map(with_number).collect(), default: None };
    listing.choice().expect_err("it has no default")
}

impl Entry {
    fn of(hdu: &Hdu) -> Self {
        let (header, is_tiled) = (&hdu.header, hdu.kind == Kind::Tiled);
        let name = header.text("EXTNAME").or((hdu.number == 0).then_some("PRIMARY"));
        let version = header.integer("EXTVER").ok().flatten().unwrap_or(1);
        let dtype = match &hdu.kind {
            Kind::Image | Kind::Tiled => Pixels::of(hdu).dtype.to_string(),
            Kind::Empty => "empty".into(),
            Kind::Table => "table".into(),
            Kind::RandomGroups => "random groups".into(),
            Kind::Other(name) => format!("{name} extension"),
        };
        let description = Description {
            title: None,
            shape: hdu.shape.clone(),
            dtype,
            numeric: hdu.kind.is_image(),
            layout: super::LAYOUT,
            chunks: if is_tiled { tile_shape(hdu).ok() } else { None },
            shards: None,
            filters: Vec::from_iter(header.text("ZCMPTYPE").map(str::to_owned)),
            is_signal: false,
        };
        Self {
            number: hdu.number,
            start: hdu.start,
            kind: hdu.kind.clone(),
            name: name.map(|name| (name.to_ascii_uppercase(), version)),
            is_primary: hdu.number == 0 || is_tiled && header.is_true("ZSIMPLE"),
            path: format!("/{}", hdu.number),
            description,
        }
    }

    fn names(&self) -> Vec<String> {
        let both =
            |(name, version): &(String, i64)| vec![name.clone(), format!("{name},{version}")];
        self.name.as_ref().map(both).unwrap_or_default()
    }

    fn listed(&self) -> ListedArray {
        ListedArray { path: self.path.clone(), array: Ok(self.description.clone()) }
    }
}
