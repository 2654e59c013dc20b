//! Pixels, with boxes, lines and text to put on them.

use noto_sans_mono_bitmap::{FontWeight, RasterHeight, get_raster, get_raster_width};

pub(super) type Colour = [u8; 3];
pub(super) const PAPER: Colour = [255; 3];
pub(super) const INK: Colour = [30, 30, 36];
pub(super) const FAINT_INK: Colour = [95, 95, 105];

pub(super) const SMALL: RasterHeight = RasterHeight::Size16;
pub(super) const MEDIUM: RasterHeight = RasterHeight::Size20;
pub(super) const LARGE: RasterHeight = RasterHeight::Size24;

#[derive(Clone, Copy, serde::Serialize)]
pub(super) struct Rect {
    pub x: usize,
    pub y: usize,
    pub width: usize,
    pub height: usize,
}

impl Rect {
    pub(super) fn new(x: usize, y: usize, width: usize, height: usize) -> Self {
        Self { x, y, width, height }
    }

    pub(super) fn right(self) -> usize {
        self.x + self.width
    }

    pub(super) fn bottom(self) -> usize {
        self.y + self.height
    }
}

pub(super) fn letter_width(size: RasterHeight) -> usize {
    get_raster_width(FontWeight::Regular, size)
}

pub(super) fn text_width(text: &str, size: RasterHeight) -> usize {
    text.chars().count() * letter_width(size)
}

/// `text`, cut short if it is wider than `width`.
pub(super) fn fitted(text: &str, size: RasterHeight, width: usize) -> String {
    if text_width(text, size) <= width {
        return text.into();
    }
    text.chars().take((width / letter_width(size)).saturating_sub(3)).chain("...".chars()).collect()
}

/// Whatever falls outside it is left out.
pub(super) struct Canvas {
    pub width: usize,
    pub height: usize,
    pub pixels: Vec<Colour>,
}

impl Canvas {
    pub(super) fn new(width: usize, height: usize) -> Self {
        Self { width, height, pixels: vec![PAPER; width * height] }
    }

    fn blend(&mut self, x: usize, y: usize, colour: Colour, cover: f64) {
        if x < self.width && y < self.height {
            for (old, new) in self.pixels[y * self.width + x].iter_mut().zip(colour) {
                *old = (f64::from(*old) * (1.0 - cover) + f64::from(new) * cover).round() as u8;
            }
        }
    }

    /// `colour` takes a place within the box.
    pub(super) fn paint(&mut self, area: Rect, colour: impl Fn(usize, usize) -> Colour) {
        for y in area.y..area.bottom().min(self.height) {
            for x in area.x..area.right().min(self.width) {
                self.pixels[y * self.width + x] = colour(x - area.x, y - area.y);
            }
        }
    }

    pub(super) fn fill(&mut self, area: Rect, colour: Colour) {
        self.paint(area, |_, _| colour);
    }

    /// A line just outside the box.
    pub(super) fn frame(&mut self, area: Rect) {
        for y in [area.y - 1, area.bottom()] {
            self.fill(Rect::new(area.x - 1, y, area.width + 2, 1), INK);
        }
        for x in [area.x - 1, area.right()] {
            self.fill(Rect::new(x, area.y, 1, area.height), INK);
        }
    }

    /// A smooth line with round ends.
    pub(super) fn stroke(&mut self, from: [f64; 2], to: [f64; 2], radius: f64, colour: Colour) {
        let span = |axis: usize| {
            (from[axis].min(to[axis]) - radius - 1.0) as usize
                ..=(from[axis].max(to[axis]) + radius + 1.0) as usize
        };
        let (dx, dy) = (to[0] - from[0], to[1] - from[1]);
        for y in span(1) {
            for x in span(0) {
                let (px, py) = (x as f64 + 0.5 - from[0], y as f64 + 0.5 - from[1]);
                let along = ((px * dx + py * dy) / (dx * dx + dy * dy).max(1e-12)).clamp(0.0, 1.0);
                let cover = radius + 0.5 - (px - along * dx).hypot(py - along * dy);
                if cover > 0.0 {
                    self.blend(x, y, colour, cover.min(1.0));
                }
            }
        }
    }

    /// `x` and `y` are the top left corner.
    pub(super) fn text(&mut self, x: usize, y: usize, text: &str, size: RasterHeight, ink: Colour) {
        glyphs(text, size, |along, down, cover| self.blend(x + along, y + down, ink, cover));
    }

    /// Small text that reads upwards, centred on `y`.
    pub(super) fn upright_text(&mut self, x: usize, y: usize, text: &str) {
        let start = y + text_width(text, SMALL) / 2;
        glyphs(text, SMALL, |along, down, cover| {
            self.blend(x + down, start.wrapping_sub(along), INK, cover);
        });
    }
}

fn glyphs(text: &str, size: RasterHeight, mut dot: impl FnMut(usize, usize, f64)) {
    let raster = |letter| get_raster(letter, FontWeight::Regular, size);
    for (at, letter) in text.chars().enumerate() {
        // The font has Latin-1. These others are common in the names of lines and in units.
        let letter = match letter {
            'α' => 'a',
            'β' => 'b',
            'γ' => 'g',
            'μ' => 'µ',
            '\u{212b}' => 'Å',
            other => other,
        };
        let Some(glyph) = raster(letter).or_else(|| raster('?')) else { continue };
        for (down, row) in glyph.rows().enumerate() {
            for (along, &cover) in row.iter().enumerate() {
                // Thin strokes look washed out when blended linearly.
                dot(at * letter_width(size) + along, down, (f64::from(cover) / 255.0).powf(0.7));
            }
        }
    }
}
