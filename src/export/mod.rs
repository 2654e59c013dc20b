//! A result as TIFF or NPY, streamed. It takes no lock, and writes nothing to the job.

mod missing;
mod npy;
mod rescale;
mod selected;
mod targets;
mod tiff;

use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use serde::Serialize;

pub(crate) use self::rescale::Rescale;
use self::rescale::Scale;
use self::selected::Selected;
use self::targets::{ExportFormat, Targets};
use crate::array::{DType, Region, Value, check_conversion};
use crate::error::{Context, Error, Result};
use crate::option::axis::GivenAxis;
use crate::output::publish::{Draft, cannot_write, folder_of, sync_folder};
use crate::output::read::ResultFiles;
use crate::output::result_path;

pub(crate) struct Export<'a> {
    pub result: Option<&'a str>,
    pub file: &'a Path,
    pub select: Option<&'a str>,
    /// The axes of an image, numbered before `select`. They come last.
    pub axes: Option<&'a [GivenAxis]>,
    pub dtype: Option<DType>,
    pub rescale: Option<Rescale>,
    pub overwrite: bool,
}

/// What was written.
#[derive(Serialize)]
pub(crate) struct Exported {
    pub result: String,
    pub shape: Vec<usize>,
    pub dtype: DType,
    /// What stands for a missing element in a TIFF of integers.
    pub nodata: Option<i128>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rescale: Option<Scale>,
    pub first_file: PathBuf,
    pub files: usize,
    #[serde(flatten)]
    pub not_done: NotDone,
    pub warnings: Vec<String>,
}

/// Of the positions that went into what was written.
#[derive(Default, Serialize)]
pub(crate) struct NotDone {
    pending: usize,
    failed: usize,
    masked: usize,
}

pub(crate) fn run(output: &Path, request: &Export<'_>) -> Result<Exported> {
    let targets = Targets::new(request.file)?;
    ResultFiles::with(output, |files| {
        let path = choose(files, request.result)?;
        let name = path.strip_prefix(&result_path("")).unwrap_or(&path).to_owned();
        let selected = Selected::new(files, &path, request.select);
        let selected =
            selected.and_then(|it| it.with_last(files, request.axes.unwrap_or_default()));
        let selected = selected.with_context(|| format!("'{name}'"))?;
        files.manifest.check_passes_are_finished(output)?;
        let (shape, dtype) = (selected.shape(), request.dtype.unwrap_or(selected.dtype()));
        let converts = match request.rescale {
            Some(_) => Rescale::check_types(selected.dtype(), request.dtype),
            None => check_conversion(selected.dtype(), dtype),
        };
        let fits = converts.and_then(|()| match targets.format {
            ExportFormat::Npy => npy::check(dtype),
            ExportFormat::Tiff => tiff::check(&shape, dtype),
        });
        fits.with_context(|| format!("cannot export '{name}'"))?;
        let (count, file_shape) = targets.split(&shape);
        targets.check(count, (files.paths, files.manifest), request.overwrite)?;

        let scale = request.rescale.map(|it| it.scale(&selected, targets.format, dtype));
        let scale = scale.transpose().with_context(|| format!("cannot export '{name}'"))?;
        let (dtype, mark) = match &scale {
            Some(scale) => (dtype, scale.nodata),
            None => missing::representation(&selected, targets.format, request.dtype)
                .with_context(|| format!("cannot export '{name}'"))?,
        };
        let nodata = mark.and_then(Value::integer);
        let (not_done, mut warnings) = (selected.not_done(files)?, Vec::new());
        warnings.extend(not_done.warning(&match nodata {
            _ if selected.is_total => "The result leaves them out".to_owned(),
            _ if files.manifest.layout.counts_rows(&path) => "They have no rows".to_owned(),
            Some(nodata) => format!("They are written as {nodata}, the TIFF's nodata value"),
            None => "They are written as NaN".to_owned(),
        }));
        let mut pixel_size = None;
        if targets.format == ExportFormat::Tiff {
            warnings.extend(tiff::warning(dtype));
            pixel_size = selected.pixel_size(files)?;
        }
        let frame = |draft: &Draft| match targets.format {
            ExportFormat::Npy => npy::write_header(draft.file(), file_shape, dtype),
            ExportFormat::Tiff => tiff::write_directories(
                draft.file(),
                file_shape,
                (dtype, mark),
                pixel_size.as_ref(),
                scale.as_ref(),
            ),
        };
        let whole = Region::whole(&shape);
        let file_len = file_shape.iter().product::<usize>();
        let begin = |number: usize| {
            let path = targets.path(number, count);
            let draft = Draft::new(&path)?;
            let start = frame(&draft).with_context(|| cannot_write(&path))?;
            Ok::<_, Error>((draft, start, path))
        };
        let finish = |(draft, _, path): (Draft, u64, PathBuf)| {
            draft.put_in_place().with_context(|| cannot_write(&path)).map(drop)
        };
        let (mut number, mut open) = (0, begin(0)?);
        selected.for_each_piece((dtype, mark), scale.as_ref(), count > 1, |piece, mut bytes| {
            piece.try_for_each_run(&whole, |mut run| {
                while !run.is_empty() {
                    if run.start / file_len > number {
                        number += 1;
                        finish(std::mem::replace(&mut open, begin(number)?))?;
                    }
                    let (place, (draft, start, path)) = (run.start % file_len, &open);
                    let len = run.len().min(file_len - place);
                    let values = bytes.split_off(..len * dtype.size()).expect("runs fill the box");
                    let at = start + (place * dtype.size()) as u64;
                    draft.file().write_all_at(values, at).with_context(|| cannot_write(path))?;
                    run.start += len;
                }
                Ok(())
            })
        })?;
        finish(open)?;
        let first_file = targets.path(0, count);
        sync_folder(folder_of(&first_file))?;
        Ok(Exported {
            result: name,
            shape,
            dtype,
            nodata,
            rescale: scale,
            first_file,
            files: count,
            not_done,
            warnings,
        })
    })
}

/// The path of the result that `name` means.
fn choose(files: &ResultFiles<'_>, name: Option<&str>) -> Result<String> {
    let paths: Vec<_> = files.results().map(|(array, _)| array.path).collect();
    let names: Vec<_> = paths.iter().filter_map(|it| it.strip_prefix(&result_path(""))).collect();
    let name = match (name, &names[..]) {
        (Some(name), _) => name.trim_start_matches('/'),
        (None, [only]) => only,
        (None, _) => {
            return Err(Error::usage(format!("--result must choose one of: {}", names.join(", "))));
        }
    };
    let found = [result_path(name), name.to_owned()].into_iter().find(|it| paths.contains(it));
    found.ok_or_else(|| {
        Error::usage(format!("there is no result '{name}', only: {}", names.join(", ")))
    })
}

impl NotDone {
    fn warning(&self, effect: &str) -> Option<String> {
        let all = [(self.pending, "pending"), (self.failed, "failed"), (self.masked, "masked")];
        let some = all.iter().filter(|it| it.0 > 0).map(|(count, what)| format!("{count} {what}"));
        let counts = some.collect::<Vec<_>>().join(", ");
        let hint = "`--result status` tells which they are";
        (!counts.is_empty())
            .then(|| format!("some positions are not done: {counts}. {effect}, and {hint}"))
    }
}
