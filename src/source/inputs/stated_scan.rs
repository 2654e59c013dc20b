//! The default of `--scan-shape`, where the input's files state the scan's shape.

use super::reads::Notes;
use super::{InputOptions, Inputs};
use crate::option::axis::GivenAxis;
use crate::source::live::{Live, Phase};
use crate::source::{OpenOptions, StatedScan};

/// The first format whose jobs have this default.
const SINCE_FORMAT: u64 = 3;

impl InputOptions {
    /// `signal_axes` are the process's own default.
    pub(in crate::source) fn stated_scan(&self, signal_axes: &[GivenAxis]) -> StatedScan {
        // In a scan of rows and columns these axes would make no sense, so they mean a row of frames.
        let counts_frames =
            self.signal_axes.as_deref().unwrap_or(signal_axes) == GivenAxis::numbers(&[1, 2]);
        let is_open = self.scan_shape.is_none() && self.first_input.is_none() && !counts_frames;
        match &self.input {
            Some(name) if is_open => StatedScan::of(name),
            _ => StatedScan::default(),
        }
    }
}

impl Inputs {
    pub(super) fn adopt_stated_scan(&mut self, notes: &mut Notes) {
        let (phase, Some(name)) = (self.phase(), &self.options.input) else { return };
        let is_older = self.output.stored_format.is_some_and(|it| it < SINCE_FORMAT);
        if is_older && phase == Phase::Unfollowed {
            return;
        }
        let mut scan = self.options.stated_scan(&self.first_signal_axes);
        if scan.shape.is_some() && phase != Phase::Running {
            let live = Live { phase, ..Live::default() };
            // A failure is reported as the input is opened in earnest.
            let frames = (self.opener.array)(name, OpenOptions { live, ..OpenOptions::default() });
            scan = frames.map_or_else(|_| StatedScan::default(), |it| scan.fitted_to(&*it));
        }
        scan.warning.iter().for_each(|it| notes.warn(format!("{name}: {it}")));
        if scan.shape.is_some() {
            self.options.scan_shape = scan.shape;
            self.options.has_stopped_early = scan.has_stopped_early;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::{Opening, OutputFacts};

    #[test]
    fn a_job_of_an_older_format_keeps_its_frames_in_one_row() {
        let folder = tempfile::tempdir().unwrap();
        let frame = |number| format!("{:65}", format!("MQ1,{number},64,01,1,1,U08,"));
        std::fs::write(folder.path().join("a.mib"), String::from_iter((1..=6).map(frame))).unwrap();
        std::fs::write(folder.path().join("a.hdr"), "ScanX:\t3\nScanY:\t2").unwrap();
        let input = Some(folder.path().join("a.mib").as_path().into());
        let options = InputOptions { input, ..InputOptions::default() };
        let shape = |stored_format| {
            let output = OutputFacts { stored_format, ..OutputFacts::default() };
            let inputs = Inputs::open(&options, &[], Opening::default().into(), output).unwrap();
            inputs.stored.unwrap().shape.clone()
        };
        assert_eq!(shape(Some(2)), [6, 1, 1]);
        assert_eq!([None, Some(3)].map(shape), [[2, 3, 1, 1]; 2]);
    }
}
