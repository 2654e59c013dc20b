//! What the user has asked to read. These are a part of a job's options, and declared likewise.

use std::ffi::OsStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::error::{Error, Result};
use crate::option::axis::{GivenAxes, GivenAxis};
use crate::option::names::{
    BY, FLAGS, INVALID, MASK, READY, SCAN_SHAPE, SELECT, SIGNAL_AXES, SIGNAL_MASK, TAKE,
};
use crate::option::value::{self, Numbers, OptionValue, by_its_name, data_of, parser, text_of};
use crate::source::live::SoFar;
use crate::source::{Absent, ArrayPath, Join, ValueKind};

#[derive(Clone, Debug, Default, PartialEq, clap::Args, Serialize, Deserialize)]
#[group(skip)]
#[serde(default)]
pub(crate) struct InputOptions {
    /// A file, FILE::/path/to/array, or a quoted pattern such as 'a_*.tif'
    #[arg(id = "job-input", value_name = "INPUT", display_order = 0, value_parser = parser::<ArrayPath>())]
    #[serde(with = "value")]
    pub input: Option<ArrayPath>,
    /// The axes of one measurement: lat,lon or 2,3 or none
    #[arg(id = "job-signal-axes", long = "signal-axes", value_name = "AXES", allow_hyphen_values = true, value_parser = parser::<GivenAxes>())]
    #[serde(with = "value")]
    pub signal_axes: Option<GivenAxes>,
    /// A slice, such as 0:10,:,100:900, or labels: time=2012:2013,lat=-30:30
    #[arg(id = "job-select", long = "select", value_name = "SLICE", action = clap::ArgAction::Append, allow_hyphen_values = true)]
    #[serde(with = "value")]
    pub select: Option<String>,
    /// An array of the position shape before --select; positions where it is 0 or missing are skipped
    #[arg(id = "job-mask", long = "mask", value_name = "FILE::/path", help_heading = "Input", value_parser = parser::<ArrayPath>())]
    #[serde(with = "value")]
    pub mask: Option<ArrayPath>,
    /// Reduce by group: time.month, a coordinate, or an array of labels
    #[arg(id = "job-by", long = "by", action = clap::ArgAction::Append, value_name = "LABELS", value_parser = parser::<ArrayPath>())]
    #[serde(with = "value")]
    pub by: Option<ArrayPath>,
    /// An array of the position shape before --select, or along one position axis; only the positions where it is not 0 are kept
    #[arg(id = "job-take", long = "take", action = clap::ArgAction::Append, value_name = "FILE::/path", help_heading = "Input", value_parser = parser::<ArrayPath>())]
    #[serde(with = "value")]
    pub take: Option<ArrayPath>,
    /// How the matches of a pattern make one array [default: stack single images, else concat]
    #[arg(
        id = "job-join",
        long = "join",
        value_name = "concat|stack",
        hide_possible_values = true,
        help_heading = "Input"
    )]
    #[serde(with = "value")]
    pub join: Option<Join>,
    /// Split the first axis into these, such as 256,256; one may be -1
    #[arg(id = "job-scan-shape", long = "scan-shape", value_name = "SHAPE", allow_hyphen_values = true, help_heading = "Input", value_parser = parser::<Numbers>())]
    #[serde(with = "value")]
    pub scan_shape: Option<Numbers>,
    /// What to do about values that were never written [default: leave out a scan's unwritten end, refuse other holes, and fill absent Zarr chunks and TIFF tiles]
    #[arg(
        id = "job-absent",
        long = "absent",
        value_name = "fill|skip|error",
        hide_possible_values = true,
        help_heading = "Unfinished scans"
    )]
    #[serde(with = "value")]
    pub absent: Option<Absent>,
    /// Whether to apply the packing and the missing values that the file declares [default: physical, unless the process asks otherwise]
    #[arg(
        id = "job-values",
        long = "values",
        value_name = "physical|stored",
        hide_possible_values = true,
        help_heading = "Missing values"
    )]
    #[serde(with = "value")]
    pub values: Option<ValueKind>,
    /// An array of the signal shape before --select; elements where it is 0 are missing
    #[arg(id = "job-signal-mask", long = "signal-mask", value_name = "FILE::/path", help_heading = "Missing values", value_parser = parser::<ArrayPath>())]
    #[serde(with = "value")]
    pub signal_mask: Option<ArrayPath>,
    /// A stored value that is missing: a number, max or nan; repeatable
    #[arg(
        id = "job-invalid",
        long = "invalid",
        value_name = "VALUE",
        allow_hyphen_values = true,
        help_heading = "Missing values"
    )]
    #[serde(with = "value")]
    pub invalid: Vec<String>,
    /// An array of the input's shape or the signal's; elements where it is not 0 are missing
    #[arg(id = "job-flags", long = "flags", value_name = "FILE::/path", help_heading = "Missing values", value_parser = parser::<ArrayPath>())]
    #[serde(with = "value")]
    pub flags: Option<ArrayPath>,
    /// A dataset, or a group of them, that is not 0 where a position has been written
    #[arg(id = "job-ready", long = "ready", value_name = "FILE::/path", help_heading = "Unfinished scans", value_parser = parser::<ArrayPath>())]
    #[serde(with = "value")]
    pub ready: Option<ArrayPath>,
    /// The input's files have given `scan_shape`, and its frames do not fill that.
    #[arg(skip)]
    #[serde(skip)]
    pub has_stopped_early: bool,
    /// Under `--follow`, the part of the scan that this round reads.
    #[arg(skip)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub so_far: Option<SoFar>,
    /// What the user has named as the input, if `input` is the result of an earlier step.
    #[arg(skip)]
    #[serde(skip)]
    pub first_input: Option<ArrayPath>,
    /// The options for that input, to which labels belong.
    #[arg(skip)]
    #[serde(skip)]
    pub first_options: Option<Arc<Self>>,
    /// Under `--each`, the stem of this job's file.
    #[arg(skip)]
    #[serde(skip)]
    pub stem: Option<String>,
}

impl InputOptions {
    /// For a job on a result of this one. It keeps only what also holds for aligned and side inputs.
    pub(crate) fn for_result(&self, path: ArrayPath, signal_axes: &[GivenAxis]) -> Self {
        Self {
            input: Some(path),
            signal_axes: Some(signal_axes.to_vec()),
            absent: self.absent.filter(|&absent| absent != Absent::Skip),
            join: self.join,
            values: self.values,
            first_input: self.first_input.clone().or_else(|| self.input.clone()),
            first_options: self.first_options.clone().or_else(|| Some(Arc::new(self.clone()))),
            by: self.by.clone(),
            stem: self.stem.clone(),
            so_far: self.so_far,
            ..Self::default()
        }
    }

    pub(super) fn check_without_input(&self) -> Result<()> {
        if self.signal_axes.is_some() || self.select.is_some() || self.mask.is_some() {
            return Err(Error::usage(format!("{SIGNAL_AXES}, {SELECT} and {MASK} need an input")));
        }
        if self.by.is_some() {
            return Err(Error::usage(format!("{BY} needs an input")));
        }
        if self.ready.is_some() {
            return Err(Error::usage(format!("{READY} needs an input")));
        }
        if self.take.is_some() {
            return Err(Error::usage(format!("{TAKE} needs an input")));
        }
        if self.scan_shape.is_some()
            || self.signal_mask.is_some()
            || self.flags.is_some()
            || !self.invalid.is_empty()
        {
            return Err(Error::usage(format!(
                "{SCAN_SHAPE}, {SIGNAL_MASK}, {INVALID} and {FLAGS} need an input"
            )));
        }
        Ok(())
    }
}

by_its_name!(Absent, Join, ValueKind);

/// As data it keeps its folder, and its two parts stay apart, since either may hold `::`.
impl OptionValue for ArrayPath {
    fn from_text(text: &OsStr) -> Result<Self, String> {
        Ok(Self::of_text(text))
    }

    fn to_data(&self) -> Value {
        let file = data_of(self.file().as_os_str());
        match self.dataset() {
            Some(dataset) => json!({"file": file, "dataset": dataset}),
            None => json!({"file": file}),
        }
    }

    fn from_data(data: &Value) -> Result<Self, String> {
        Ok(match data.get("file") {
            Some(file) => Self::of_parts(text_of(file, ","), data["dataset"].as_str()),
            None => Self::of_text(&text_of(data, ",")),
        })
    }
}
