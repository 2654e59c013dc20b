use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use ndarray::{Array, ArrayD};

use super::*;
use crate::array::Element;
use crate::option::axis::GivenAxis;
use crate::source::{ArrayInfo, MemorySource, Span};

/// Row `n` holds `n`. A read fails if `fails` says so, given its number and its first row.
struct Flaky<F> {
    rows: MemorySource<u8>,
    reads: AtomicUsize,
    fails: F,
}

impl<F: Fn(usize, usize) -> bool + Send + Sync> Source for Flaky<F> {
    fn info(&self) -> &ArrayInfo {
        self.rows.info()
    }

    fn about(&self) -> &crate::source::input::SourceMetadata {
        self.rows.about()
    }

    fn read(&self, spans: &[Span], target: &mut [u8], threads: usize) -> Result<()> {
        if (self.fails)(self.reads.fetch_add(1, Relaxed), spans[0].start) {
            return Err(Error::io("unreadable"));
        }
        self.rows.read(spans, target, threads)
    }

    fn for_each_file(&self, _: &mut dyn FnMut(&str, &Path) -> Result<()>) -> Result<()> {
        Ok(())
    }
}

fn in_memory<T: Element>(values: ArrayD<T>, chunk: Option<Vec<usize>>) -> MemorySource<T> {
    MemorySource::new("array".into(), values, chunk)
}

fn opened(options: &InputOptions, array: OpenFunction) -> Inputs {
    let opener = Opener { array, ..Opening::default().into() };
    Inputs::open(options, &[GivenAxis::Number(-1)], opener, OutputFacts::default()).unwrap()
}

/// The row that is taken of 20, and whether the first was found unreadable.
fn reference(
    wanted: Option<fn(usize) -> bool>,
    fails: impl Fn(usize, usize) -> bool + Send + Sync + 'static,
) -> (Option<u8>, bool) {
    let rows = in_memory(Array::from_shape_fn((20, 1), |(row, _)| row as u8).into_dyn(), None);
    let input: Arc<dyn Source> = Arc::new(Flaky { rows, reads: 0.into(), fails });
    let open: OpenFunction = Arc::new(move |path, _| match wanted {
        Some(wanted) if *path == "mask".into() => {
            Ok(Arc::new(in_memory(Array::from_shape_fn(20, wanted).into_dyn(), None)))
        }
        _ => Ok(input.clone()),
    });
    let (input, mask) = (Some("input".into()), wanted.map(|_| "mask".into()));
    let options = InputOptions { input, mask, ..Default::default() };
    let inputs = opened(&options, open);
    let [first, again] = [(); 2].map(|()| {
        let reference = Reading::new(&inputs).reference::<u8>().unwrap();
        (reference.found.map(|(_, values)| values[0]), reference.first_error.is_some())
    });
    assert_eq!(first, again);
    first
}

#[test]
fn a_passing_error_does_not_change_the_reference() {
    assert_eq!(reference(None, |read, _| read < 2), (Some(0), false));
    // Neither an error that comes later nor one that ends later gives a second thread another.
    assert_eq!(reference(None, |read, _| read > 0), (Some(0), false));
    assert_eq!(reference(None, |read, _| read < 3), (Some(1), true));
}

#[test]
fn the_reference_lies_past_the_damage_and_is_not_masked() {
    assert_eq!(reference(None, |_, row| row < 5), (Some(7), true));
    assert_eq!(reference(None, |_, row| row < 19), (Some(19), true));
    assert_eq!(reference(None, |_, _| true), (None, true));
    assert_eq!(reference(Some(|row| row % 3 == 1), |_, _| false), (Some(1), false));
    assert_eq!(reference(Some(|row| row % 3 == 1), |_, row| row < 5), (Some(10), true));
    assert_eq!(reference(Some(|row| row < 11), |_, row| row < 9), (Some(10), true));
    assert_eq!(reference(Some(|_| false), |_, _| false), (None, false));
}

#[test]
fn an_array_of_several_pieces_is_converted_whole() {
    let values = Array::from_shape_fn((700, 500), |(row, column)| (500 * row + column) as u64);
    for chunk in [None, Some(vec![700, 3]), Some(vec![333, 499])] {
        let source = Arc::new(in_memory(values.clone().into_dyn(), chunk));
        let inputs = opened(&InputOptions::default(), Arc::new(move |_, _| Ok(source.clone())));
        assert!(
            Reading::new(&inputs)
                .side::<u32>(&"array".into(), None)
                .unwrap()
                .into_iter()
                .eq(0..350_000)
        );
    }
}
