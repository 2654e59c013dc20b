//! The `.hdr` file beside a MIB file, which describes the acquisition, and the scan's shape in it.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::array::shape_text;
use crate::option::names::{SCAN_SHAPE, SELECT};
use crate::source::storage::compressed::unpacked_name;
use crate::source::{ArrayPath, Source};

/// Real ones have about 2 kB.
const MAX_BYTES: u64 = 64 << 10;
const MAX_POSITIONS: usize = 1 << 28;

/// Lines of a key, a colon and a value.
pub(in crate::source) struct Hdr(String);

/// What the `.hdr` file says of a scan's shape.
#[derive(Default)]
pub(crate) struct StatedScan {
    /// The default of `--scan-shape`.
    pub shape: Option<Vec<isize>>,
    /// The frames are in their places, and only the scan's end is lacking.
    pub has_stopped_early: bool,
    pub warning: Option<String>,
}

impl Hdr {
    pub(in crate::source) fn beside(mib: &Path) -> Option<Self> {
        let (path, mut bytes) = (unpacked_name(mib).with_extension("hdr"), Vec::new());
        // Opening a pipe would wait for ever.
        let file = path.is_file().then(|| File::open(path))?.ok()?;
        file.take(MAX_BYTES).read_to_end(&mut bytes).ok()?;
        Some(Self(String::from_utf8_lossy(&bytes).into_owned()))
    }

    /// 0 stands for a number that is not known.
    fn number(&self, key: &str) -> Option<usize> {
        let line = self.0.lines().find(|it| it.starts_with(key))?;
        line.rsplit(':').next()?.trim().parse().ok().filter(|&count| count > 0)
    }

    /// The count of frames that are to be recorded.
    pub(in crate::source) fn frames(&self) -> Option<usize> {
        self.number("Frames in Acquisition")
    }

    pub(super) fn counter_bits(&self) -> Option<usize> {
        self.number("Counter Depth")
    }

    fn scan(&self) -> Option<StatedScan> {
        let (rows, columns) = match self.number("ScanY").zip(self.number("ScanX")) {
            Some(stated) if stated != (1, 1) => stated,
            // Older software has only this, where a trigger starts each row.
            _ => {
                let (frames, each) = (self.frames()?, self.number("Frames per Trigger")?);
                (each > 1 && frames.is_multiple_of(each)).then_some((frames / each, each))?
            }
        };
        let positions = rows.checked_mul(columns)?;
        let frames = self.frames().unwrap_or(positions);
        if rows == 1 || frames < positions || frames > MAX_POSITIONS {
            return None;
        }
        let (in_row, stated) = (frames / rows, shape_text(&[rows, columns]));
        if !frames.is_multiple_of(rows) || in_row >= 2 * columns {
            return Some(StatedScan::unused(format!(
                "plans {frames} frames for a scan of {stated}"
            )));
        }
        // Nothing says at which end of a row the beam flies back, so all frames are kept.
        let warning = (in_row > columns).then(|| {
            let extra = in_row - columns;
            format!(
                "its .hdr file plans {extra} more frame(s) in each row than the scan of {stated} \
                 has, as for the beam's flyback; {SELECT} :,{extra}: or :,:{columns} leaves them out"
            )
        });
        let shape = Some(vec![rows as isize, in_row as isize]);
        Some(StatedScan { shape, warning, has_stopped_early: false })
    }
}

impl StatedScan {
    /// For `scan.mib`, or its numbered files `scan*.mib`. A slice after the name counts frames, and
    /// so leaves them in one row.
    pub(crate) fn of(name: &ArrayPath) -> Self {
        let stated = || {
            let file = name.file().file_name()?.to_str().filter(|_| name.dataset().is_none())?;
            let (stem, packing) = file.rsplit_once(".mib")?;
            let mib = format!("{}.mib", stem.trim_end_matches(['*', '?']));
            let is_whole = !packing.contains('[');
            is_whole.then(|| Hdr::beside(&name.file().with_file_name(mib)))??.scan()
        };
        stated().unwrap_or_default()
    }

    fn unused(why: String) -> Self {
        let warning =
            format!("its .hdr file {why}, so the frames stay in one row; see {SCAN_SHAPE}");
        Self { warning: Some(warning), ..Self::default() }
    }

    /// What holds of it once the `frames` have all been recorded.
    pub(crate) fn fitted_to(self, frames: &dyn Source) -> Self {
        let (about, own) = (frames.about(), &frames.info().shape);
        let (&[len, _, _], "mib") = (&own[..], about.layout) else { return Self::default() };
        let Some(shape) = &self.shape else { return self };
        let planned = shape.iter().product::<isize>().unsigned_abs();
        let is_later_part = about.frame_numbers.is_some_and(|[first, _]| first > 1);
        let may_have_moved = about.hole.is_some() || is_later_part;
        if len > planned || about.gaps.is_some() || len < planned && may_have_moved {
            return Self::unused(format!("plans {planned} frames, which these {len} do not fit"));
        }
        // Frames that were lost on the way are refused as they are without a `.hdr`.
        Self { has_stopped_early: len < planned && about.rearranged.is_none(), ..self }
    }
}
