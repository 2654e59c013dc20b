//! A Dectris master file, whose frames are in the files that `/entry/data/data_000001`, ... link to.

use std::path::Path;

use super::declared::number_at;
use super::listing::name_attribute;
use super::resolve::{FoundGroup, Node, Resolver, is_missing};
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

    pub(in crate::source) fn survey(self, opening: &Opening) -> Result<PartTable> {
        let setting = |name| number_at(&self.group, &child(SETTINGS, name)).ok().flatten();
        let planned =
            setting("nimages").map(|it| (it * setting("ntrigger").unwrap_or(1.0)) as usize);
        let part = |number| {
            let (name, file) = (format!("data_{number:06}"), self.path.file());
            let missing = self.missing(file, &name);
            (PartName { file: file.into(), dataset: Some(child(GROUP, &name)) }, missing)
        };
        let names: Vec<_> =
            (self.numbers[0].min(1)..=self.numbers[self.numbers.len() - 1]).map(part).collect();
        // The library would give the parts this handle's options.
        drop(self);
        let mut table = PartTable::survey(names, Some(Join::Concat), opening)?;
        let Some(planned) = planned.filter(|&planned| planned > 0) else { return Ok(table) };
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
