//! A Dectris master file, whose frames are in the files that `/entry/data/data_000001`, ... link to.

use std::path::{Path, PathBuf};

use super::declared::number_at;
use super::listing::name_attribute;
use super::resolve::{FoundGroup, Node, Resolver, is_missing, locate};
use crate::error::{Error, Result};
use crate::h5::{self, Link};
use crate::source::ArrayPath;
use crate::source::formats::catalog::{child, normalised};
use crate::source::opening::Opening;
use crate::source::views::{Join, PartName, PartTable};

const GROUP: &str = "/entry/data";
const SETTINGS: &str = "/entry/instrument/detector/detectorSpecific";

pub(in crate::source) struct Master {
    /// Its name as an array.
    pub path: ArrayPath,
    group: FoundGroup,
    /// Rising.
    numbers: Vec<usize>,
}

pub(super) fn part_number(name: &str) -> Option<usize> {
    let digits = name.strip_prefix("data_")?;
    (digits.len() == 6 && digits.bytes().all(|it| it.is_ascii_digit()))
        .then(|| digits.parse().ok())?
}

fn link_name(part: &PartName) -> &str {
    part.dataset.as_deref().and_then(|it| it.rsplit('/').next()).unwrap_or_default()
}

impl Master {
    /// `None` unless `path` means the frames of such a file. What cannot be read is for others to report.
    pub(in crate::source) fn at(path: &ArrayPath) -> Option<Self> {
        if !["/", "/entry", GROUP].contains(&&*normalised(path.dataset())) {
            return None;
        }
        let mut resolver = Resolver::for_browsing();
        resolver.on_writer = super::file::OnWriter::Ignore;
        let root = resolver.root(path.file()).ok()?;
        let Node::Group(group) = resolver.find(&root, GROUP).ok()?? else { return None };
        let members = h5::members(&group.group).ok()?;
        // Some facilities add a virtual dataset of all the frames, or another default.
        let signal = name_attribute(&group.group, "signal");
        let has_other = match &signal {
            Some(signal) => {
                part_number(signal).is_none() && members.iter().any(|it| it.name == *signal)
            }
            None => members.iter().any(|it| it.name == "data"),
        };
        let leads_elsewhere = normalised(path.dataset()) == "/"
            && name_attribute(&root.group, "default").is_some_and(|it| it != "entry");
        let mut numbers: Vec<_> = members.iter().filter_map(|it| part_number(&it.name)).collect();
        numbers.sort_unstable();
        let path = ArrayPath::new(path.file(), GROUP);
        (!has_other && !leads_elsewhere && !numbers.is_empty()).then_some(Self {
            path,
            group,
            numbers,
        })
    }

    /// How many frames the detector was told to take.
    pub(in crate::source) fn planned(&self) -> Option<usize> {
        let setting = |name| number_at(&self.group, &child(SETTINGS, name)).ok().flatten();
        let count = setting("nimages")? * setting("ntrigger").unwrap_or(1.0);
        Some(count as usize).filter(|&it| it > 0)
    }

    pub(in crate::source) fn part_names(&self) -> Vec<PartName> {
        let name = |number| PartName {
            file: self.path.file().into(),
            dataset: Some(child(GROUP, &format!("data_{number:06}"))),
        };
        (self.numbers[0].min(1)..=self.numbers[self.numbers.len() - 1]).map(name).collect()
    }

    /// The file that a part's link leads to, if that is there.
    pub(in crate::source) fn file_of(&self, part: &PartName) -> Option<PathBuf> {
        match h5::link(&self.group.group, link_name(part)).ok()?? {
            Link::External { file, .. } => locate(&file, self.path.file(), "HDF5_EXT_PREFIX").ok(),
            _ => None,
        }
    }

    pub(in crate::source) fn survey(self, opening: &Opening) -> Result<PartTable> {
        let planned = self.planned();
        let with_cause = |part: PartName| {
            let missing = self.missing(self.path.file(), link_name(&part));
            (part, missing)
        };
        let names = Vec::from_iter(self.part_names().into_iter().map(with_cause));
        // The library would give the parts this handle's options.
        drop(self);
        let mut table = PartTable::survey(names, Some(Join::Concat), opening)?;
        table.growth.planned = planned;
        let Some(planned) = planned.filter(|_| !opening.live.phase.is_under_way()) else {
            return Ok(table);
        };
        // A last file holds the frames that are left over, and a master may link to more files than it needs.
        while let Some(last) =
            table.parts.len().checked_sub(1).filter(|&it| table.parts[it].missing.is_some())
        {
            if table.start(last) < planned {
                table.parts[last].end = table.parts[last].end.min(planned);
                break;
            }
            table.parts.pop();
        }
        let len = table.start(table.parts.len());
        if len < planned {
            let mut warning =
                format!("it has only {len} of the {planned} frames that were planned");
            warning.extend(table.hole.iter().map(|hole| format!("; {hole}")));
            table.shortfall = Some(warning.clone());
            table.warnings.push(warning);
        }
        Ok(table)
    }

    fn missing(&self, master: &Path, name: &str) -> Option<Error> {
        match h5::link(&self.group.group, name).ok()? {
            None => Some(Error::input(format!("it has no link {name}"))),
            Some(Link::External { file, .. }) if is_missing(&file, master, "HDF5_EXT_PREFIX") => {
                Resolver::for_browsing().find(&self.group, name).err()
            }
            Some(_) => None,
        }
    }
}
