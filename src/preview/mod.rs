//! Pictures of a job's results, as PNG. It takes no lock, and writes nothing to the job.

mod bins;
mod canvas;
mod figure;
mod labels;
mod line;
mod map;
mod results;
mod shown_array;
mod target;
mod ticks;
mod view;

use std::path::{Path, PathBuf};

use serde::Serialize;

use self::bins::Bins;
use self::canvas::{Canvas, Rect};
use self::view::View;
use crate::error::{Context, ErrorKind, Result};
use crate::option::axis::GivenAxis;
use crate::option::names::AXES;
use crate::output::OutputPaths;
use crate::output::read::ResultFiles;
use shown_array::ShownArray;

/// A running job may replace or delete a shard between the survey and the reading.
const ATTEMPTS: usize = 3;

pub(crate) struct Request {
    pub choice: Choice,
    /// The axes to draw, as `[x]` or `[y, x]`. Negative numbers count from the end.
    pub axes: Vec<GivenAxis>,
    pub select: Option<String>,
    pub logarithmic: bool,
}

pub(crate) enum Choice {
    /// The first result that can be drawn yet, or else the status.
    Evident,
    Result(String),
    Status,
}

/// What a picture shows.
#[derive(Serialize)]
pub(crate) struct Preview {
    pub file: PathBuf,
    /// `None` for the status.
    pub result: Option<String>,
    /// The names of all the job's results.
    pub results: Vec<String>,
    pub title: String,
    pub notes: Vec<String>,
    pub panels: Vec<Panel>,
}

/// One map or line.
#[derive(Serialize)]
pub(crate) struct Panel {
    label: Option<String>,
    /// The least and the greatest value drawn.
    range: Option<[f64; 2]>,
    /// Where the data lie in the picture.
    pixels: Rect,
}

/// Draws the job at `output` in the PNG file `file`.
pub(crate) fn draw(output: &Path, request: &Request, file: &Path) -> Result<Preview> {
    target::check(file, &OutputPaths::of_existing(output)?)?;
    let attempt = || ResultFiles::with(output, |files| picture(files, request, file));
    let (canvas, preview) = (1..ATTEMPTS).fold(attempt(), |outcome, _| match outcome {
        Err(error) if error.kind() == ErrorKind::Io => attempt(),
        settled => settled,
    })?;
    target::write(&canvas, &preview).map(|()| preview)
}

fn picture(files: &ResultFiles<'_>, request: &Request, file: &Path) -> Result<(Canvas, Preview)> {
    let mut shown = results::choose(files, &request.choice)?;
    let described = files.axes_of(&shown.path);
    request.select.iter().try_for_each(|text| shown.select(text, &described))?;
    let axes = described.axis_numbers(&request.axes, shown.axes.len());
    let view = View::new(&shown, &axes.with_context(|| format!("'{}': {AXES}", shown.name))?)?;
    let mut bins = Bins::new(&view);
    results::read(files, &shown, |piece| bins.add(piece))?;

    let mut notes = view.notes();
    notes.extend(bins.note());
    notes.extend(request.logarithmic.then(|| "logarithmic scale".into()));
    notes.push(results::progress(files));
    let title = title(files, &shown);
    let (canvas, panels) = figure::draw(&title, &notes, &view, &bins, request.logarithmic);
    let result = (!shown.is_status).then(|| shown.name.clone());
    let results = results::names(files);
    Ok((canvas, Preview { file: file.into(), result, results, title, notes, panels }))
}

fn title(files: &ResultFiles<'_>, shown: &ShownArray) -> String {
    let mut title = format!("{}: {}", files.manifest.provenance.process, shown.name);
    title.extend(shown.selected.iter().map(|slice| format!("[{slice}]")));
    title.extend(shown.long_name.iter().map(|long_name| format!(" - {long_name}")));
    title.extend(shown.units.iter().map(|units| format!(" ({units})")));
    title
}
