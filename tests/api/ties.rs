//! Side and aligned inputs that are tied to axes of the input, against `ndarray`'s own slicing.

use shardwise::ndarray::SliceInfoElem;
use shardwise::prelude::*;
use shardwise::testing::Harness;
use shardwise::{ErrorKind, Job};

use crate::Folder;

/// Checks what it is given of "other" against `expected`, which is that array after `--select`.
#[derive(serde::Serialize)]
struct Compare {
    axes: Vec<Option<isize>>,
    /// For blocks.
    halo: Option<Vec<usize>>,
    #[serde(skip)]
    expected: ArrayD<i64>,
    /// For each axis of `expected`, the selected input's.
    #[serde(skip)]
    ties: Vec<Option<usize>>,
}

impl Process for Compare {
    const NAME: &'static str = "compare";
    type State = (Input<i64>, Input<i64>, Reduction<u64, Ix0>);

    fn setup(&self, plan: &mut Plan<'_>) -> Result<Self::State> {
        let input = match &self.halo {
            Some(halo) => plan.blocks(Blocks::stored().halo(halo, Edge::Nearest))?,
            None => plan.positions()?,
        };
        let path = "other".into();
        assert_eq!(plan.side_along::<i64, IxDyn>(&path, &self.axes)?, self.expected);
        assert_eq!(
            plan.side_along::<i32, IxDyn>(&path, &self.axes)?.mapv(i64::from),
            self.expected
        );
        Ok((input, plan.aligned_along(&path, &self.axes)?, plan.sum("rows", [])?))
    }

    fn unit_computation(&self, state: &mut Self::State, unit: &mut Unit<'_>) -> Result<()> {
        let (input, other, rows) = state;
        let (seen, mut expected) = (unit.get(other), self.expected.clone());
        let tied = self.ties.iter().enumerate().filter_map(|(own, tie)| Some((Axis(own), (*tie)?)));
        if let Ok(block) = unit.block() {
            for (own, axis) in tied {
                let (offset, halo) = (block.offset()[axis], block.halo()[axis]);
                let nearest = |at: usize| at.saturating_sub(halo).min(input.shape()[axis] - 1);
                let indices = offset..offset + block.shape()[axis] + 2 * halo;
                expected = expected.select(own, &indices.map(nearest).collect::<Vec<_>>());
            }
            assert_eq!(seen, expected);
        } else {
            let is_position = |axis: &usize| !input.signal_axes().contains(axis);
            let positions: Vec<_> = (0..input.shape().len()).filter(is_position).collect();
            for row in 0..unit.len() {
                let mut expected = expected.view();
                for (own, axis) in tied.clone().rev() {
                    if let Ok(index) = positions.binary_search(&axis) {
                        expected = expected.index_axis_move(own, unit.coordinates(row)[index]);
                    }
                }
                assert_eq!(seen.index_axis(Axis(0), row), expected);
            }
        }
        unit.mask();
        unit.add(rows, unit.len() as u64)
    }
}

/// One item of `--select`, and the same for `ndarray`.
fn random_slice(rng: &mut fastrand::Rng, len: usize) -> (String, SliceInfoElem) {
    let (at, step) = (rng.usize(..len) as isize, rng.isize(1..4));
    match rng.u8(..5) {
        0 => (at.to_string(), SliceInfoElem::Index(at)),
        1 => (
            format!("{at}::-{step}"),
            SliceInfoElem::Slice { start: 0, end: Some(at + 1), step: -step },
        ),
        2 => (":".into(), (..).into()),
        _ => (format!("{at}::{step}"), SliceInfoElem::Slice { start: at, end: None, step }),
    }
}

#[test]
fn a_tied_input_is_cut_with_the_input() {
    let mut compared = 0;
    for seed in 0..600 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let shape: Vec<_> = (0..rng.usize(1..5)).map(|_| rng.usize(1..9)).collect();
        let chunk: Vec<_> = shape.iter().map(|&len| rng.usize(1..len + 2)).collect();
        let (select, slices): (Vec<_>, Vec<_>) =
            shape.iter().map(|&len| random_slice(rng, len)).unzip();
        let kept: Vec<_> = (0..shape.len()).filter(|&axis| !slices[axis].is_index()).collect();
        let (signal, positions): (Vec<_>, Vec<_>) =
            (0..shape.len()).partition(|_| rng.u8(..3) == 0);
        let position_shape: Vec<_> = positions.iter().map(|&axis| shape[axis]).collect();
        let mask = ArrayD::from_shape_simple_fn(position_shape, || seed % 3 > 0 || rng.bool());

        let mut axes: Vec<_> = (0..shape.len()).map(Some).chain([None, None]).collect();
        rng.shuffle(&mut axes);
        axes.truncate(rng.usize(..5));
        let other_shape: Vec<_> =
            axes.iter().map(|tie| tie.map_or(3, |axis| shape[axis])).collect();
        let other = ArrayD::from_shape_simple_fn(other_shape, || rng.i32(..));
        let cut: Vec<_> =
            axes.iter().map(|tie| tie.map_or((..).into(), |axis| slices[axis])).collect();
        let remaining = axes.iter().filter(|tie| tie.is_none_or(|axis| kept.contains(&axis)));
        let from_the_end = if rng.bool() { shape.len() as isize } else { 0 };
        let process = Compare {
            axes: axes.iter().map(|tie| tie.map(|axis| axis as isize - from_the_end)).collect(),
            halo: (seed % 2 == 0).then(|| kept.iter().map(|_| rng.usize(..3)).collect()),
            expected: other.slice(&cut[..]).mapv(i64::from),
            ties: remaining.map(|tie| tie.map(|axis| kept.binary_search(&axis).unwrap())).collect(),
        };
        let has_blocks = process.halo.is_some();
        let mut harness = Harness::new(process)
            .chunked_input(ArrayD::<u8>::zeros(&shape[..]), chunk)
            .array("other", other)
            .signal_axes(signal.iter().map(|&axis| axis as isize).collect::<Vec<_>>())
            .select(select.join(","))
            .mask(mask);
        if !has_blocks {
            harness = harness.unit_size(rng.usize(1..30));
        }
        let results = harness.run().unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        compared += results.get::<u64, Ix0>("rows").unwrap()[()];
    }
    assert!(compared > 1000, "{compared}");
}

/// Multiplies each measurement by an array that runs along one axis of the input.
#[derive(serde::Serialize)]
struct Weigh {
    #[serde(skip)]
    weights: ArrayPath,
    #[serde(skip)]
    axes: Vec<Option<isize>>,
}

impl Process for Weigh {
    const NAME: &'static str = "weigh";
    const SIGNAL_AXES: &'static [isize] = &[-2, -1];
    type State = (Input<i64, Ix3>, ArcArray<i64, Ix1>, Output<i64, Ix3>);

    fn setup(&self, plan: &mut Plan<'_>) -> Result<Self::State> {
        let input = plan.positions()?;
        let first_of_signal = vec![Some(input.stored_axis(input.signal_axes()[0]))];
        let axes = if self.axes.is_empty() { &first_of_signal } else { &self.axes };
        Ok((input, plan.side_along(&self.weights, axes)?, plan.output_like_input("weighed")?))
    }

    fn unit_computation(&self, state: &mut Self::State, unit: &mut Unit<'_>) -> Result<()> {
        let (input, weights, weighed) = state;
        unit.put(weighed, &unit.get(input) * &weights.view().insert_axis(Axis(1)))
    }
}

fn weigh(axes: &[Option<isize>]) -> Harness<Weigh> {
    Harness::new(Weigh { weights: "weights".into(), axes: axes.to_vec() })
        .input(Array4::<i64>::ones((2, 5, 32, 2)))
        .array("weights", Array::from_iter(0..32_i64))
}

#[test]
fn frequencies_follow_the_first_axis_of_a_signal() {
    let results = weigh(&[]).select("1,:,30:3:-9").run().unwrap();
    let expected = array![[30, 30], [21, 21], [12, 12]];
    assert_eq!(results.get::<i64, Ix3>("weighed").unwrap(), expected.broadcast((5, 3, 2)).unwrap());
}

#[test]
fn ties_that_do_not_fit_are_named() {
    let error = |harness: Harness<_>| harness.select("0").run().unwrap_err().to_string();
    assert!(error(weigh(&[Some(1)])).contains("axis 0 must be as long as the input's axis 1"));
    assert!(error(weigh(&[Some(4)])).contains("ties it to the input's axis 4"));
    assert!(error(weigh(&[Some(2), None])).contains("expects 2 axes"));
    let square = weigh(&[Some(2), Some(-2)]).array("weights", Array2::<i64>::ones((32, 32)));
    assert!(error(square).contains("ties two axes to the input's axis 2"));
}

#[test]
fn other_ties_are_another_job() {
    let folder = Folder::new();
    let file = hdf5::File::create(folder.path("cube.h5")).unwrap();
    file.new_dataset::<i64>()
        .shape([3, 3, 3])
        .create("cube")
        .unwrap()
        .write_raw(&[1_i64; 27])
        .unwrap();
    file.new_dataset::<i64>().shape([3]).create("weights").unwrap().write_raw(&[1_i64; 3]).unwrap();
    drop(file);
    let run = |axis| {
        let weights = ArrayPath::new(folder.path("cube.h5"), "weights");
        let job = Job::new(Weigh { weights, axes: vec![Some(axis)] });
        job.input(ArrayPath::new(folder.path("cube.h5"), "cube"))
            .output(folder.path("out.h5"))
            .run()
    };
    run(1).unwrap();
    run(-2).unwrap();
    let error = run(2).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Refused);
    assert!(
        error.to_string().contains("cube.h5::/weights) is tied to was [1] and is now [2]"),
        "{error}"
    );
}

#[derive(serde::Serialize)]
struct PlainSide;

impl Process for PlainSide {
    const NAME: &'static str = "plain-side";
    type State = ();

    fn setup(&self, plan: &mut Plan<'_>) -> Result<()> {
        plan.side::<u8, Ix2>(&"uvw".into())?;
        plan.blocks::<u8, Ix2>(Blocks::stored()).map(drop)
    }

    fn unit_computation(&self, (): &mut (), _: &mut Unit<'_>) -> Result<()> {
        Ok(())
    }
}

#[test]
fn a_whole_side_input_beside_moved_blocks_is_refused() {
    let run = |select| {
        let harness = Harness::new(PlainSide).input(Array2::<u8>::zeros((10, 4)));
        harness.array("uvw", Array2::<u8>::zeros((10, 3))).select(select).run()
    };
    for moved in ["2:", "::2", "::-1"] {
        let refusal = run(moved).unwrap_err().to_string();
        assert!(refusal.contains("axis 0") && refusal.contains("Plan::side_along"), "{refusal}");
    }
    for harmless in [":", ":7", ":,1:"] {
        run(harmless).unwrap();
    }
}
