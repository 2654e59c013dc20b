//! How one page of a TIFF is stored.

use super::directory::{Directory, TiffFile, damaged};
use crate::array::{DType, checked_bytes};
use crate::error::{Error, Result};
use crate::source::codecs::Codec;

pub(super) mod tag {
    pub const SUBFILE_TYPE: u64 = 254;
    pub const WIDTH: u64 = 256;
    pub const HEIGHT: u64 = 257;
    pub const BITS: u64 = 258;
    pub const COMPRESSION: u64 = 259;
    pub const PHOTOMETRIC: u64 = 262;
    pub const FILL_ORDER: u64 = 266;
    pub const DESCRIPTION: u64 = 270;
    pub const MODEL: u64 = 272;
    pub const STRIP_OFFSETS: u64 = 273;
    pub const SAMPLES: u64 = 277;
    pub const STRIP_ROWS: u64 = 278;
    pub const STRIP_BYTES: u64 = 279;
    pub const X_RESOLUTION: u64 = 282;
    pub const Y_RESOLUTION: u64 = 283;
    pub const PLANAR: u64 = 284;
    pub const RESOLUTION_UNIT: u64 = 296;
    pub const PREDICTOR: u64 = 317;
    pub const TILE_WIDTH: u64 = 322;
    pub const TILE_HEIGHT: u64 = 323;
    pub const TILE_OFFSETS: u64 = 324;
    pub const TILE_BYTES: u64 = 325;
    pub const SUBDIRECTORIES: u64 = 330;
    pub const SAMPLE_FORMAT: u64 = 339;
    pub const SUBSAMPLING: u64 = 530;
    pub const DEPTH: u64 = 32997;
    /// MetaMorph's, with an entry for each plane that follows the one page.
    pub const STACK_PLANES: u64 = 33629;
    pub const FEI_SETTINGS: [u64; 2] = [34682, 34680];
    pub const GDAL_METADATA: u64 = 42112;
    pub const GDAL_NODATA: u64 = 42113;

    /// Those that may be read of every page.
    pub const OF_EVERY_PAGE: [u64; 23] = [
        SUBFILE_TYPE,
        WIDTH,
        HEIGHT,
        BITS,
        COMPRESSION,
        PHOTOMETRIC,
        FILL_ORDER,
        MODEL,
        STRIP_OFFSETS,
        SAMPLES,
        STRIP_ROWS,
        STRIP_BYTES,
        PLANAR,
        PREDICTOR,
        TILE_WIDTH,
        TILE_HEIGHT,
        TILE_OFFSETS,
        TILE_BYTES,
        SAMPLE_FORMAT,
        SUBSAMPLING,
        DEPTH,
        GDAL_METADATA,
        GDAL_NODATA,
    ];
}

const YCBCR: usize = 6;
const MAX_SAMPLES: usize = u16::MAX as usize;
/// No codec makes more of one stored byte than Zstandard does of a run.
const MAX_EXPANSION: u64 = 1 << 15;

/// What the pages of one stack have in common.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct PageKind {
    /// Separate samples, rows, columns, and samples side by side.
    pub shape: [usize; 4],
    /// The rows and columns of a strip or tile.
    pub segment: [usize; 2],
    pub is_tiled: bool,
    pub bits: usize,
    format: usize,
    compression: usize,
    pub predictor: usize,
    /// Why it cannot be read.
    obstacle: Option<&'static str>,
}

/// Where a page's strips or tiles are.
pub(super) struct Page {
    pub offsets: Vec<u64>,
    pub lengths: Vec<u64>,
}

impl PageKind {
    pub(super) fn of(page: &Directory<'_>) -> Result<Self> {
        let (rows, columns) = (page.number(tag::HEIGHT, 0)?, page.number(tag::WIDTH, 0)?);
        let (samples, is_tiled) = (page.number(tag::SAMPLES, 1)?, page.count(tag::TILE_WIDTH) > 0);
        if samples > MAX_SAMPLES {
            return Err(damaged(format!("a pixel has {samples} samples")));
        }
        let shape = match page.number(tag::PLANAR, 1)? {
            2 => [samples, rows, columns, 1],
            _ => [1, rows, columns, samples],
        };
        let segment = match (is_tiled, page.number(tag::STRIP_ROWS, 0)?) {
            (true, _) => [page.number(tag::TILE_HEIGHT, 0)?, page.number(tag::TILE_WIDTH, 0)?],
            (false, 0) => [rows, columns],
            (false, strip_rows) => [strip_rows.min(rows), columns],
        };
        let is_subsampled =
            page.number(tag::PHOTOMETRIC, 1)? == YCBCR && page.numbers(tag::SUBSAMPLING)? != [1, 1];
        let obstacles = [
            (is_subsampled, "subsampled colours"),
            (page.number(tag::FILL_ORDER, 1)? == 2, "reversed bits"),
            (page.number(tag::DEPTH, 1)? > 1, "pages of three dimensions"),
        ];
        Ok(Self {
            shape,
            segment,
            is_tiled,
            bits: page.number(tag::BITS, 1)?,
            format: page.number(tag::SAMPLE_FORMAT, 1)?,
            compression: page.number(tag::COMPRESSION, 1)?,
            predictor: page.number(tag::PREDICTOR, 1)?,
            obstacle: obstacles.into_iter().find(|(holds, _)| *holds).map(|(_, what)| what),
        })
    }

    /// The shape of one page, in which samples have an axis only if there are several.
    pub(super) fn axes(&self) -> Vec<usize> {
        let axes = self.shape.into_iter().enumerate();
        axes.filter(|&(axis, len)| len > 1 || (1..=2).contains(&axis)).map(|(_, len)| len).collect()
    }

    /// Of each pixel.
    pub(super) fn samples(&self) -> usize {
        self.shape[0] * self.shape[3]
    }

    pub(super) fn dtype(&self) -> Option<DType> {
        self.check().ok().map(|(dtype, _)| dtype)
    }

    /// The bytes of a page, if it can be read and its strips are the values themselves.
    pub(super) fn plain_bytes(&self) -> Option<usize> {
        let dtype = self.dtype().filter(|&dtype| self.is_plain(dtype))?;
        // The sizes of its strips are counted in bits.
        checked_bytes(&self.shape, 8 * dtype.size()).map(|bits| bits / 8)
    }

    /// The type of its values and its codec, if it can be read.
    pub(super) fn check(&self) -> Result<(DType, Option<Codec>)> {
        let not_read = |what: &str| {
            Error::input(format!(
                "it is a TIFF with {what}, which shardwise does not read; convert it with \
                 tifffile: imwrite('new.tif', imread(FILE))"
            ))
        };
        if self.shape.contains(&0) || self.segment.contains(&0) {
            return Err(damaged("a page has no pixels"));
        }
        let codec = match self.compression {
            1 => None,
            5 => Some(Codec::Lzw),
            8 | 32946 => Some(Codec::Zlib),
            32773 => Some(Codec::RunLengths),
            34925 => Some(Codec::Xz),
            34926 | 50000 => Some(Codec::Zstd),
            6 | 7 => return Err(not_read("JPEG compression")),
            other => return Err(not_read(&format!("the compression numbered {other}"))),
        };
        let dtype = match (self.format, self.bits) {
            (1 | 4, 1) => Some(DType::Bool),
            (1 | 4, 2..=8) => Some(DType::U8),
            (1 | 4, 9..=16) => Some(DType::U16),
            (1 | 4, 17..=32) => Some(DType::U32),
            (format, bits) => DType::ALL.iter().copied().find(|dtype| {
                let own = match (dtype.is_complex(), dtype.part().is_float()) {
                    (true, is_float) => 5 + usize::from(is_float),
                    (false, true) => 3,
                    (false, false) => 1 + usize::from(dtype.is_signed_integer()),
                };
                (own, 8 * dtype.size()) == (format, bits)
            }),
        };
        let samples = format!("samples of format {} and {} bits", self.format, self.bits);
        let dtype = dtype.ok_or_else(|| not_read(&samples))?;
        match self.predictor {
            1 => {}
            2 if !dtype.is_complex() && self.bits == 8 * dtype.size() => {}
            3 if dtype.is_float() => {}
            other => return Err(not_read(&format!("the predictor {other} on {dtype}"))),
        }
        self.obstacle.map_or(Ok((dtype, codec)), |what| Err(not_read(what)))
    }

    /// Along the planes, the rows and the columns.
    pub(super) fn segment_counts(&self) -> [usize; 3] {
        let ([planes, rows, columns, _], [height, width]) = (self.shape, self.segment);
        [planes, rows.div_ceil(height), columns.div_ceil(width)]
    }

    /// The stored bytes of one row of a strip or tile.
    pub(super) fn row_bytes(&self) -> usize {
        (self.segment[1] * self.shape[3] * self.bits).div_ceil(8)
    }

    /// Whether its strips are the values themselves.
    pub(super) fn is_plain(&self, dtype: DType) -> bool {
        (self.compression, self.predictor, self.is_tiled, self.bits)
            == (1, 1, false, 8 * dtype.size())
    }

    pub(super) fn page(&self, file: &TiffFile, offset: u64) -> Result<Page> {
        let directory = file.directory(offset)?;
        let [offsets, lengths] = match directory.count(tag::TILE_OFFSETS) {
            0 => [tag::STRIP_OFFSETS, tag::STRIP_BYTES],
            _ => [tag::TILE_OFFSETS, tag::TILE_BYTES],
        };
        let (offsets, mut lengths) = (directory.numbers(offsets)?, directory.numbers(lengths)?);
        let count: usize = self.segment_counts().iter().product();
        // Simple writers leave out what follows from the shape.
        if lengths.is_empty() && self.compression == 1 && offsets.len() == count {
            lengths = (0..count).map(|it| (self.rows_in(it) * self.row_bytes()) as u64).collect();
        }
        if offsets.len() < count || lengths.len() < count {
            return Err(damaged(format!("a page does not list its {count} strips or tiles")));
        }
        offsets.iter().zip(&lengths).try_for_each(|(&at, &len)| file.check_holds(at, len))?;
        // So a damaged shape is noticed before it takes memory.
        for (number, &len) in lengths[..count].iter().enumerate() {
            let bytes = self.rows_in(number) * self.row_bytes();
            if len > 0 && len < bytes as u64 / MAX_EXPANSION {
                return Err(damaged(format!("{len} bytes cannot hold a strip or tile of {bytes}")));
            }
        }
        Ok(Page { offsets, lengths })
    }

    /// The rows that a strip or tile must have. A plane's last strip may be short.
    pub(super) fn rows_in(&self, segment: usize) -> usize {
        let first = segment % self.segment_counts()[1] * self.segment[0];
        if self.is_tiled { self.segment[0] } else { self.segment[0].min(self.shape[1] - first) }
    }
}
