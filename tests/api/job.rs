//! The builder, and what a job leaves behind in the calling program.

use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use shardwise::{
    Cancel, Compression, Error, ErrorKind, JobState, Merge, Merger, Status, Verification,
};

use crate::{Folder, double};

fn assert_nothing_is_open(folder: &Folder) {
    let descriptors = std::fs::read_dir("/proc/self/fd").unwrap();
    let targets = descriptors.filter_map(|entry| entry.ok()?.path().read_link().ok());
    let open: Vec<PathBuf> = targets.filter(|path| path.starts_with(folder.path(""))).collect();
    assert_eq!(open, [] as [PathBuf; 0]);
    hdf5::File::open_rw(folder.path("in.h5")).expect("the input can be opened for writing");
}

#[test]
fn a_job_borrows_from_its_caller_and_is_computed_once() {
    let (folder, calls) = (Folder::new(), AtomicUsize::new(0));
    let job = folder.job(double(|unit| {
        calls.fetch_add(usize::from(!unit.is_repeat()), SeqCst);
        Ok(())
    }));
    let job = job.unit_size(5).threads(3);
    assert_eq!(job.plan().map(|plan| (plan.pending, plan.units, plan.threads)), Ok((20, 4, 3)));
    assert!(!folder.path("out.h5.shards").exists());
    let [first, second] = [job.run().unwrap(), job.run().unwrap()];
    assert_eq!((first.status.state, first.computed, first.reused), (JobState::Complete, 20, 0));
    assert_eq!((second.status.state, second.computed, second.reused), (JobState::Complete, 0, 20));
    assert_eq!(calls.load(SeqCst), 4);
    folder.assert_results_are_right();
    #[cfg(feature = "mpi")]
    assert!(!mpi::environment::is_initialized());
}

#[test]
fn no_file_stays_open_after_success_or_error() {
    let folder = Folder::new();
    let output = folder.path("out.h5");
    let sound = || folder.job(double(|_| Ok(()))).overwrite(true);
    let jobs = [
        (sound().select("99"), Some(ErrorKind::Input)),
        (sound().max_memory(1), Some(ErrorKind::Memory)),
        (sound().threads(0), Some(ErrorKind::Usage)),
        (sound().output(folder.path("in.h5")), Some(ErrorKind::Refused)),
        (folder.job(double(|_| Err(Error::new("no")))).overwrite(true), Some(ErrorKind::Process)),
        (folder.job(double(|_| panic!("no"))).overwrite(true), Some(ErrorKind::Process)),
        (sound().delete_shards(true), None),
        (sound().compression(Compression::Lzf).merge(Merge::None), None),
    ];
    for (job, expected) in &jobs {
        assert_eq!(job.run().err().map(|error| error.kind()), *expected);
        assert_nothing_is_open(&folder);
    }
    assert_eq!(Merger::new().run(&output).unwrap().monolithic_file.as_ref(), Some(&output));
    assert_eq!(Status::of(&output).unwrap().done, 20);
    assert_eq!(Verification::of(&output).unwrap().problems, [""; 0]);
    assert_nothing_is_open(&folder);
    folder.assert_results_are_right();
}

#[test]
fn the_input_is_open_for_reading_only() {
    let folder = Folder::new();
    let (input, seen) = (folder.path("in.h5"), AtomicUsize::new(0));
    let check = double(|_| {
        for link in std::fs::read_dir("/proc/self/fd")?.flatten().map(|entry| entry.path()) {
            if link.read_link().is_ok_and(|target| target == input) {
                assert!(link.symlink_metadata()?.permissions().readonly());
                seen.fetch_add(1, SeqCst);
            }
        }
        Ok(())
    });
    folder.job(check).run().unwrap();
    assert!(seen.into_inner() > 0);
}

#[test]
fn a_cancelled_job_keeps_what_is_finished_and_starts_nothing_more() {
    let (folder, cancel) = (Folder::new(), Cancel::new());
    let process = double(|unit| {
        if unit.flat_index(0) == 6 {
            cancel.cancel();
        }
        Ok(())
    });
    let job = folder.job(process).cancel_with(&cancel);
    let report = job.run().unwrap();
    assert_eq!((report.status.state, report.computed), (JobState::Partial, 7));
    assert_eq!(report.stopped_by.as_deref(), Some("a cancellation"));
    assert_eq!(job.run().unwrap().computed, 0);
    assert_eq!(folder.job(double(|_| Ok(()))).run().unwrap().computed, 13);
    folder.assert_results_are_right();
}

#[test]
fn time_limits_of_nothing_and_of_for_ever() {
    let folder = Folder::new();
    let run = |limit| folder.job(double(|_| Ok(()))).time_limit(limit).run().unwrap().computed;
    assert_eq!([Duration::ZERO, Duration::MAX].map(run), [0, 20]);
}

#[test]
fn a_job_may_run_on_a_checkpoint_interval_of_for_ever() {
    let folder = Folder::new();
    folder.job(double(|_| Ok(()))).checkpoint_interval(Duration::MAX).run().unwrap();
    folder.assert_results_are_right();
}

#[test]
fn jobs_run_side_by_side_on_one_input() {
    let folder = &Folder::new();
    std::thread::scope(|scope| {
        for name in ["a.h5", "b.h5", "out.h5"] {
            scope.spawn(move || {
                let job = folder.job(double(|_| Ok(()))).output(folder.path(name));
                assert_eq!(job.run().unwrap().computed, 20);
            });
        }
    });
    folder.assert_results_are_right();
}
