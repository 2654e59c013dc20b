//! One array from many, of which only a few are open at once.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::assembled::{Assembled, MAX_OPEN_PARTS, PartByPart, PartCosts};
use super::joined_description::description_of;
use super::part_masks::masked;
use super::part_table::Part;
use super::{Extended, PartTable, turn, unpack};
use crate::array::{DType, lock};
use crate::error::{Context, Error, Result};
use crate::h5;
use crate::source::description::values::Invalid;
use crate::source::file_versions::{PartVersion, add_file, version_of_files};
use crate::source::input::{FileVisitor, OpenArray, Reader, check_shape};
use crate::source::live::Phase;
use crate::source::opening::Opening;
use crate::source::storage::absence::Absences;
use crate::source::storage::cache::{Recent, Shared};
use crate::source::storage::flat::Fixup;
use crate::source::storage::strided::Strided;
use crate::source::storage::window::Window;
use crate::source::{ArrayInfo, ArrayPath, ChunkAccess, Source, Span};

pub(super) struct Parts {
    pub table: Arc<PartTable>,
    /// Parts are opened later, perhaps from another working directory.
    folder: PathBuf,
    opening: Opening,
    shared: Arc<Shared>,
    /// Without the joined axis.
    pub item_shape: Vec<usize>,
    stored: DType,
    /// Set if each part is unpacked by its own rules.
    invalid: Option<Vec<Invalid>>,
}

struct JoinedReader {
    parts: Arc<Parts>,
    /// Each has a lock of its own, so that threads open and unpack different parts side by side.
    open: Recent<usize, Mutex<Option<Arc<dyn Reader>>>>,
}

/// With `unpacking`, parts that declare different values are unpacked one by one.
pub(in crate::source) fn join(
    path: &ArrayPath,
    table: Arc<PartTable>,
    (opening, shared): (&Opening, &Arc<Shared>),
    unpacking: Option<&[Invalid]>,
) -> Result<OpenArray> {
    let part = &table.parts[table.model];
    let (is_stacked, is_plain) = (part.is_stacked, part.plain.is_some());
    let first = opening.open_part(&part.name.path(), shared)?;
    let (count, skipped) = (table.parts.len(), usize::from(!part.is_stacked));
    let item_shape = first.info.shape[skipped..].to_vec();
    let shape = [&[table.start(count)], &item_shape[..]].concat();
    check_shape(&shape, first.info.dtype.size().max(8))?;
    let invalid = if table.odd_part.is_some() { unpacking.map(<[_]>::to_vec) } else { None };
    let dtype = if invalid.is_some() { DType::F64 } else { first.info.dtype };

    let mut about = first.about.clone();
    about.first_part.get_or_insert_with(|| first.info.path.clone());
    (about.parts, about.is_image, about.warnings) = (count, false, table.warnings.clone());
    (about.shortfall, about.hole) = (table.shortfall.clone(), table.hole.clone());
    (about.rearranged, about.frame_numbers) = (table.rearranged.clone(), None);
    (about.gaps, about.growth) = (table.gaps.clone(), table.growth);
    let new_axis = vec![1; usize::from(part.is_stacked)];
    let (mut chunk, mut access) = (first.reader.chunk(), first.reader.access());
    // A compressed file is unpacked whole, and only those that stay open are unpacked just once.
    if part.is_packed && count > MAX_OPEN_PARTS {
        let whole = first.info.shape.iter().map(|&len| len.max(1));
        (chunk, access) = (Some(whole.collect()), ChunkAccess::WHOLE);
    }
    let chunk = chunk.map(|chunk| [new_axis, chunk].concat());

    let (folder, opening, stored) = (std::env::current_dir()?, opening.clone(), first.info.dtype);
    let applies_masks = invalid.is_some() && table.masks.differ;
    let mask_bytes =
        if applies_masks { count.min(MAX_OPEN_PARTS) * table.masks.held_bytes } else { 0 };
    let scratch_bytes = table.scratch_bytes + mask_bytes;
    let parts = Arc::new(Parts {
        table,
        folder,
        opening,
        shared: shared.clone(),
        item_shape,
        stored,
        invalid,
    });
    about.description = description_of(&first, is_stacked, &parts);
    let listed = parts.clone();
    about.part_versions = Some(Arc::new(move || listed.versions()));
    if parts.invalid.is_some() {
        about.description = about.description.with_values(about.description.values.unpacked(true));
    }
    let costs = PartCosts { chunk: chunk.clone(), access, scratch_bytes };
    let costs = costs.with_opening(count, shape[0] / count, about.layout, is_plain);
    let reader = JoinedReader { parts: parts.clone(), open: Recent::new(MAX_OPEN_PARTS) };
    let name = path.dataset().map(str::to_owned);
    Ok(OpenArray {
        info: ArrayInfo { path: path.clone(), shape, dtype, chunk },
        reader: Box::new(Assembled(reader, costs)),
        shared: shared.clone(),
        files: Box::new(move |visit| parts.for_each_file(visit)),
        is_named: Box::new(move |other| name.as_deref() == Some(other)),
        about,
    })
}

impl Parts {
    pub(super) fn open(&self, part: &Part) -> Result<OpenArray> {
        let input = self.opening.open_part(&part.name.path().within(&self.folder), &self.shared)?;
        match &part.turn {
            Some(it) if it.order.len() != input.info.shape.len() => {
                Err(Error::input("it changed while it was being read"))
            }
            _ => Ok(turn(input, part.turn.as_deref())),
        }
    }

    fn reader(&self, number: usize) -> Result<Arc<dyn Reader>> {
        let part = &self.table.parts[number];
        if let Some(cause) = &part.missing {
            let size = if self.invalid.is_some() { DType::F64 } else { self.stored }.size();
            let fill = self.opening.fills_absent.then(|| vec![0; size]);
            return Ok(Arc::new(Extended { recorded: None, cause: *cause.clone(), fill }));
        }
        let len = part.end - self.table.start(number);
        let shape = [&[len][..usize::from(!part.is_stacked)], &self.item_shape].concat();
        let file = self.folder.join(&part.name.file);
        if let (Some(plain), None) = (&part.plain, &self.invalid)
            && let Some(bytes) = plain.reopen(&file)
        {
            // The writer of a scan that is followed must not meet the test of its lock.
            if self.opening.live.phase == Phase::Unfollowed {
                h5::check_no_writer(&file)?;
            }
            let array = (&shape[..], self.stored);
            return Ok(Arc::new(Strided::dense(Box::new(bytes), array, Fixup::None, &self.shared)));
        }
        let input = self.open(part)?;
        let fits = self.opening.live.phase.still_fits(&input.info.shape, &shape);
        if !fits || input.info.dtype != self.stored {
            let or_else = ", or it holds more than its size has suggested; if so, unpack it";
            let or_else = if part.is_packed { or_else } else { "" };
            return Err(Error::input(format!("it changed while it was being read{or_else}")));
        }
        let reader = match &self.invalid {
            Some(invalid) if self.table.masks.differ => {
                masked(unpack(input, invalid)?, part.is_stacked)?
            }
            Some(invalid) => unpack(input, invalid)?.reader,
            None => input.reader,
        };
        Ok(reader.into())
    }

    fn versions(&self) -> Result<Vec<PartVersion>> {
        let mut namesakes = HashMap::<_, usize>::new();
        let version = |part: &Part| {
            let (file, mut hasher) = (self.folder.join(&part.name.file), Xxh3::new());
            let name = part.name.path().without_folder().to_string();
            let is_filled = part.missing.as_ref().map(|_| self.opening.fills_absent);
            hasher.update(format!("{:?} {is_filled:?} {}", part.turn, part.is_stacked).as_bytes());
            match part.missing {
                Some(_) => {}
                None if part.is_alone => add_file(&mut hasher, &file)?,
                None => hasher.update(&version_of_files(&self.open(part)?)?.to_le_bytes()),
            }
            let count = namesakes.entry(name.clone()).or_default();
            *count += 1;
            Ok(PartVersion {
                name: xxh3_64(format!("{count} {name}").as_bytes()),
                version: hasher.digest(),
                end: part.end,
                is_one_file: part.is_alone && part.missing.is_none(),
            })
        };
        self.table.parts.iter().map(version).collect()
    }

    /// Parts that lie in one file, or are linked from one, name it only once.
    fn for_each_file(&self, visit: FileVisitor<'_>) -> Result<()> {
        let mut last = None;
        for part in self.table.parts.iter().filter(|part| part.missing.is_none()) {
            let file = self.folder.join(&part.name.file);
            let is_known = last.replace(&part.name.file) == Some(&part.name.file);
            let mut once = |name: &str, path: &Path| {
                if is_known && path == file { Ok(()) } else { visit(name, path) }
            };
            match part.is_alone {
                true => once(&file.file_name().unwrap_or_default().to_string_lossy(), &file)?,
                false => self.open(part)?.for_each_file(&mut once)?,
            }
        }
        Ok(())
    }
}

impl JoinedReader {
    fn reader(&self, number: usize) -> Result<Arc<dyn Reader>> {
        let slot = self.open.get(number, || Ok(Arc::default()))?;
        let mut slot = lock(&slot);
        match &*slot {
            Some(reader) => Ok(reader.clone()),
            None => Ok(slot.insert(self.parts.reader(number)?).clone()),
        }
    }

    /// Visits the parts that hold some of `spans` and that `is_wanted` picks, each with its own spans.
    fn for_each_piece(
        &self,
        (spans, target): (&[Span], Window<'_>),
        is_wanted: impl Fn(&Part) -> bool,
        mut visit: impl FnMut(&dyn Reader, &[Span], Window<'_>) -> Result<()>,
    ) -> Result<()> {
        let (table, along, mut own, mut done) = (&self.parts.table, spans[0], spans.to_vec(), 0);
        while done < along.len {
            let index = along.start + done * along.step;
            let number = table.parts.partition_point(|part| part.end <= index);
            let (part, start) = (&table.parts[number], table.start(number));
            own[0] =
                Span { start: index - start, len: along.within(index..part.end).len(), ..along };
            if is_wanted(part) {
                let skipped = usize::from(part.is_stacked);
                let bytes = &mut target.bytes[done * target.strides[0]..];
                let window = Window { bytes, strides: &target.strides[skipped..] };
                self.reader(number)
                    .and_then(|reader| visit(&*reader, &own[skipped..], window))
                    .with_context(|| format!("its part {}", part.name.path()))?;
            }
            done += own[0].len;
        }
        Ok(())
    }
}

impl PartByPart for JoinedReader {
    fn read(&self, spans: &[Span], target: Window<'_>, threads: usize) -> Result<()> {
        self.for_each_piece(
            (spans, target),
            |_| true,
            |part, spans, to| part.read(spans, to, threads),
        )
    }

    fn find_absent(&self, spans: &[Span], marks: Window<'_>, found: &mut Absences) -> Result<()> {
        let find = |part: &dyn Reader, spans: &[Span], marks: Window<'_>| {
            part.find_absent(spans, marks, found)
        };
        let has_whole = std::cell::Cell::new(false);
        let may_lack = |part: &Part| {
            has_whole.set(has_whole.get() || part.is_whole);
            !part.is_whole
        };
        self.for_each_piece((spans, marks), may_lack, find)?;
        found.has_written |= has_whole.get();
        Ok(())
    }

    fn prefetch(&self, spans: &[Span]) {
        let (nowhere, is_first) =
            (Window { bytes: &mut [], strides: &vec![0; spans.len()] }, std::cell::Cell::new(true));
        _ = self.for_each_piece(
            (spans, nowhere),
            // To open a compressed file is to unpack it, which is for the thread that reads it.
            |part| is_first.take() && !part.is_packed,
            |part, spans, _| {
                part.prefetch(spans);
                Ok(())
            },
        );
    }
}
