//! Reductions that the engine fills from an input's rows.

use shardwise::prelude::*;
use shardwise::testing::Harness;
use shardwise::{Element, Summable};

/// Fails every row that starts with 7.
#[derive(serde::Serialize)]
struct Mean;

impl Process for Mean {
    const NAME: &'static str = "mean";
    type State = (Input<i16, Ix2>, Reduction<i64, Ix1>, Summary<f64, Ix1>);

    fn setup(&self, plan: &mut Plan<'_>) -> Result<Self::State> {
        let input = plan.positions()?;
        let shape = input.signal_shape().to_vec();
        let total = plan.sum("total", &shape)?;
        let floats = plan.sum::<f64, Ix1>("floats", &shape)?;
        let top = plan.max::<i16, Ix1>("top", &shape)?;
        plan.add_rows(&total, &input)?;
        plan.add_rows(&floats, &input)?;
        plan.add_rows(&top, &input)?;
        Ok((input, total, plan.summary("mean", &shape)?))
    }

    fn unit_computation(&self, (input, ..): &mut Self::State, unit: &mut Unit<'_>) -> Result<()> {
        let firsts = unit.get(input).column(0).to_vec();
        (0..unit.len()).filter(|&row| firsts[row] == 7).for_each(|row| unit.fail(row, "seven"));
        Ok(())
    }

    fn finish(&self, (_, total, mean): &mut Self::State, totals: &mut Totals<'_>) -> Result<()> {
        let (total, done) = (totals.get(total), totals.done() as f64);
        totals.summary(mean)?.zip_mut_with(&total, |mean, &sum| *mean = sum as f64 / done);
        Ok(())
    }
}

#[test]
fn rows_are_added_unless_they_fail() {
    for columns in [3, 40_001] {
        let mut random = fastrand::Rng::with_seed(1);
        let mut values = Array2::from_shape_simple_fn((23, columns), || random.i16(..));
        values.column_mut(0).assign(&Array::from_shape_fn(23, |row| row as i16 % 8));
        let kept = values.select(Axis(0), &Vec::from_iter((0..23).filter(|row| row % 8 != 7)));
        let results = Harness::new(Mean).input(values).unit_size(6).run().unwrap();
        let floats = kept.mapv(f64::from).sum_axis(Axis(0));
        assert_eq!(results.get("total"), Ok(kept.mapv(i64::from).sum_axis(Axis(0))));
        assert_eq!(results.get("top"), Ok(kept.fold_axis(Axis(0), i16::MIN, |a, b| *a.max(b))));
        assert_eq!(results.get("mean"), Ok(&floats / 21.0));
        assert_eq!(results.get("floats"), Ok(floats));
    }
}

/// Adds rows of `S` to a sum of `T` that has this length, and then in the hook too.
#[derive(serde::Serialize)]
struct Misuse<S, T>(usize, #[serde(skip)] std::marker::PhantomData<(S, T)>);

impl<S: Element, T: Summable> Process for Misuse<S, T> {
    const NAME: &'static str = "misuse";
    type State = Reduction<T, Ix1>;

    fn setup(&self, plan: &mut Plan<'_>) -> Result<Self::State> {
        let (input, total) = (plan.positions::<S, Ix2>()?, plan.sum("total", [self.0])?);
        plan.add_rows(&total, &input).map(|()| total)
    }

    fn unit_computation(&self, total: &mut Self::State, unit: &mut Unit<'_>) -> Result<()> {
        unit.contribution(total).map(drop)
    }
}

#[test]
fn rows_that_do_not_suit_the_reduction_are_refused() {
    fn error<S: Element, T: Summable>(len: usize) -> String {
        let process = Misuse::<S, T>(len, std::marker::PhantomData);
        Harness::new(process).input(array![[1_u8, 2]]).run().unwrap_err().to_string()
    }
    for (message, words) in [
        (error::<u8, u64>(3), "it has 3 elements, and a row has 2"),
        (error::<i8, u64>(2), "it is of uint64, and the rows are of int8"),
        (error::<f32, i64>(2), "it is of int64, and the rows are of float32"),
        (error::<u8, u64>(2), "add_rows"),
    ] {
        assert!(message.contains(words), "{message}");
    }
}
