//! Ragged results and locations, on arrays in memory.

use shardwise::Element;
use shardwise::prelude::*;
use shardwise::testing::Harness;
use shardwise::{Location, RaggedOutput};

use super::Folder;

/// Lists each block's odd elements with their indices, and finds the block of the greatest sum.
#[derive(serde::Serialize)]
struct Odd;

impl Process for Odd {
    const NAME: &'static str = "odd";
    type State = (Input<i64, Ix2>, RaggedOutput<i64, Ix2>, Location<i64, Ix0>, Summary<i64, Ix1>);

    fn setup(&self, plan: &mut Plan<'_>) -> Result<Self::State> {
        let image = plan.blocks(Blocks::of_shape([8, 2]))?;
        let (odd, heaviest) = (plan.ragged("odd", [3])?, plan.argmax("heaviest", [])?);
        Ok((image, odd, heaviest, plan.summary("corner", [2])?))
    }

    fn unit_computation(&self, state: &mut Self::State, unit: &mut Unit<'_>) -> Result<()> {
        let (values, offset) = (unit.get(&state.0), unit.block()?.offset());
        for ((y, x), &value) in values.indexed_iter().filter(|(_, value)| *value % 2 == 1) {
            let column =
                array![[(offset[0] + y) as i64, 0], [(offset[1] + x) as i64, 0], [value, 0]];
            unit.append(&state.1, 0, column.slice(s![.., ..1]).t())?;
        }
        unit.offer(&state.2, 0, values.sum())
    }

    fn finish(&self, state: &mut Self::State, totals: &mut Totals<'_>) -> Result<()> {
        let block = totals.location(&state.2);
        totals.put(&state.3, [8 * block[0], 2 * block[1]])
    }
}

#[test]
fn blocks_have_rows_and_a_location_in_the_grid_of_blocks() {
    let corners = [0, 8, 16].into_iter().flat_map(|y| [(y, 0..2), (y, 2..3)]);
    let indices = corners.flat_map(|(top, columns)| {
        (top..20.min(top + 8)).flat_map(move |y| columns.clone().map(move |x| [y, x, 3 * y + x]))
    });
    let rows = Array2::from(indices.filter(|row| row[2] % 2 == 1).collect::<Vec<[i64; 3]>>());

    let results = Harness::new(Odd).input(Folder::values()).run().unwrap();
    assert_eq!(results.get("odd"), Ok(rows.clone()));
    assert_eq!(results.get("odd_count"), Ok(array![[8_i64, 4], [8, 4], [4, 2]]));
    assert_eq!(results.get("heaviest"), Ok(array![1_i64, 0]));
    assert_eq!(results.get("corner"), Ok(array![8_i64, 0]));

    let folder = Folder::new();
    folder.job(Odd).run().unwrap();
    let path = ArrayPath::new(folder.path("out.h5"), "results/odd");
    assert_eq!(shardwise::read_array(&path), Ok(rows));
}

/// Offers the rows of a unit last to first.
#[derive(serde::Serialize)]
struct Extremes<T>(#[serde(skip)] std::marker::PhantomData<T>);

impl<T: Element> Process for Extremes<T> {
    const NAME: &'static str = "extremes";
    type State = (Input<T, Ix2>, [Location<T, Ix1>; 2]);

    fn setup(&self, plan: &mut Plan<'_>) -> Result<Self::State> {
        Ok((plan.positions()?, [plan.argmin("low", [1])?, plan.argmax("high", [1])?]))
    }

    fn unit_computation(&self, (input, both): &mut Self::State, unit: &mut Unit<'_>) -> Result<()> {
        for (row, values) in unit.get(input).outer_iter().enumerate().rev() {
            both.iter().try_for_each(|location| unit.offer(location, row, values))?;
        }
        Ok(())
    }
}

fn extremes<T: Element>(values: &[T]) -> Result<[i64; 2]> {
    let with_units_of = |size| {
        let harness = Harness::new(Extremes::<T>(Default::default())).unit_size(size);
        let results = harness.input(aview1(values).insert_axis(Axis(1))).run()?;
        Ok(["low", "high"].map(|name| results.get::<i64, Ix2>(name).unwrap()[[0, 0]]))
    };
    assert_eq!(with_units_of(1), with_units_of(3));
    with_units_of(1)
}

#[test]
fn locations_follow_numpy() {
    assert_eq!(extremes(&[3_i8, -128, 127, -128, 127]), Ok([1, 2]));
    assert_eq!(extremes(&[i64::MIN; 4]), Ok([0, 0]));
    assert_eq!(extremes(&[u64::MAX; 4]), Ok([0, 0]));
    assert_eq!(extremes(&[1 << 63, u64::MAX - 1, u64::MAX, 0]), Ok([3, 2]));
    assert_eq!(extremes(&[true, false, false, true]), Ok([1, 0]));
    assert_eq!(extremes(&[0.0_f32, -0.0, 0.0, -0.0]), Ok([0, 0]));
    assert_eq!(extremes(&[-0.0_f64, 0.0, -0.0, 0.0]), Ok([0, 0]));
    assert_eq!(extremes(&[-1.5_f32, -2.5, -0.5, -2.5]), Ok([1, 2]));
    assert_eq!(extremes(&[f64::INFINITY, f64::NEG_INFINITY, -f64::NAN, f64::NAN]), Ok([2, 2]));
    let refusal = extremes(&[Complex32::ONE]).unwrap_err().to_string();
    assert!(refusal.contains("'low' cannot locate an extreme of complex64"), "{refusal}");
}

/// Appends zeros of one shape to a result that has rows of another.
#[derive(serde::Serialize)]
struct Shaped(Vec<usize>, Vec<usize>);

impl Process for Shaped {
    const NAME: &'static str = "shaped";
    type State = RaggedOutput<u8>;

    fn setup(&self, plan: &mut Plan<'_>) -> Result<Self::State> {
        plan.indices([2])?;
        plan.ragged("list", &self.0)
    }

    fn unit_computation(&self, list: &mut Self::State, unit: &mut Unit<'_>) -> Result<()> {
        unit.append(list, 0, ArrayD::zeros(&self.1[..]))
    }
}

#[test]
fn rows_of_another_shape_are_refused() {
    let run = |row: &[usize], given: &[usize]| Harness::new(Shaped(row.into(), given.into())).run();
    assert_eq!(run(&[2, 3], &[4, 2, 3]).unwrap().get("list"), Ok(Array3::<u8>::zeros((8, 2, 3))));
    for (row, given, problem) in [
        (&[2, 3][..], &[4, 3, 2][..], "shape (4, 2, 3), not (4, 3, 2)"),
        (&[2], &[2], "shape (2, 2), not (2,)"),
        (&[], &[], "shape (1,), not ()"),
        (&[0], &[1, 0], "which is empty"),
        (&[], &[(16 << 20) + 1], "limit of 16.0 MiB"),
    ] {
        let error = run(row, given).unwrap_err().to_string();
        assert!(error.contains(problem), "{error}");
    }
}
