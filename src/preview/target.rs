//! The PNG file: where it may go, and how it is written.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::Path;

use super::Preview;
use super::canvas::Canvas;
use crate::error::{Context, Error, Result};
use crate::output::OutputPaths;
use crate::output::foreign_names::foreign_extension;
use crate::output::publish::{Draft, cannot_write};

const SIGNATURE: &[u8] = b"\x89PNG\r\n\x1a\n";

/// Refuses the job's own names, taken or not, and any file but an earlier picture.
pub(super) fn check(file: &Path, job: &OutputPaths) -> Result<()> {
    let refuse =
        |why| Err(Error::refused(format!("{}: {why}; choose another -o", cannot_write(file))));
    if let Some(why) = job.obstacle_to(file) {
        return refuse(why);
    }
    if foreign_extension(file).is_some_and(|extension| extension != "png") {
        return refuse("a picture is a PNG, and that name is of another format");
    }
    let mut start = Vec::new();
    match file.metadata() {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        found => found
            .and_then(|_| File::open(file)?.take(SIGNATURE.len() as u64).read_to_end(&mut start))
            .with_context(|| cannot_write(file))?,
    };
    // An empty file, as mktemp makes, has nothing to lose.
    if start.is_empty() || start == SIGNATURE { Ok(()) } else { refuse("it exists and is no PNG") }
}

/// The file appears whole, so a viewer that watches it never sees half a picture.
pub(super) fn write(canvas: &Canvas, preview: &Preview) -> Result<()> {
    let mut bytes = Vec::new();
    encode(canvas, preview, &mut bytes).map_err(Error::io)?;
    Draft::with_bytes(&preview.file, &bytes)?.publish().map(drop)
}

fn encode(canvas: &Canvas, preview: &Preview, to: &mut Vec<u8>) -> Result<(), png::EncodingError> {
    let mut encoder = png::Encoder::new(to, canvas.width as u32, canvas.height as u32);
    encoder.set_color(png::ColorType::Rgb);
    encoder.add_itxt_chunk("Title".into(), preview.title.clone())?;
    encoder.add_itxt_chunk("Description".into(), preview.notes.join("; "))?;
    let mut writer = encoder.write_header()?;
    writer.write_image_data(canvas.pixels.as_flattened())?;
    writer.finish()
}
