use num_complex::Complex32;

use super::*;
use crate::array::{bytes_of, elements};
use crate::error::Result;

fn spec<T: Element>(operation: Operation, len: usize) -> [ReductionSpec; 1] {
    [ReductionSpec { name: "r".into(), operation, dtype: T::DTYPE, shape: vec![len] }]
}

fn accumulate<T: Element>(operation: Operation, len: usize, rows: &[T]) -> Accumulator {
    let specs = spec::<T>(operation, len);
    let (total, mut contribution) = (Accumulator::new(&specs), Contribution::new(&specs[0]));
    for row in rows.chunks(len) {
        contribution.lend().0.copy_from_slice(bytes_of(row));
        total.add(&mut [Addend::FromHook(&mut contribution)]);
        let (bytes, is_blank) = contribution.lend();
        assert!(is_blank && elements::<T>(bytes).iter().all(|&it| it == operation.identity()));
    }
    total
}

/// Gives each row to an accumulator of its own, and joins them in both ways. Each
/// must give the bits of one accumulator.
fn reduce_rows<T: Element>(operation: Operation, len: usize, rows: &[T]) -> Result<Vec<T>> {
    let [absorbed, packed] = [(); 2].map(|()| Accumulator::new(&spec::<T>(operation, len)));
    let mut bytes = Vec::new();
    for row in rows.chunks(len).rev() {
        let part = accumulate(operation, len, row);
        for stripe in 0..part.stripe_count() {
            part.pack(stripe, &mut bytes);
            packed.add_packed(stripe, &bytes).unwrap();
        }
        absorbed.absorb(&part);
    }
    let again_packed = accumulate::<T>(operation, len, &[]);
    for stripe in 0..packed.stripe_count() {
        packed.pack(stripe, &mut bytes);
        again_packed.add_packed(stripe, &bytes).unwrap();
    }
    let result = |total: Accumulator| {
        total.result(0, (2, false), Default::default()).map(|bytes| bytes.to_vec())
    };
    let direct = accumulate(operation, len, rows).result(0, (1, false), Default::default());
    for other in [absorbed, packed, again_packed] {
        assert!(result(other) == direct.as_ref().map(|bytes| bytes.to_vec()).map_err(Clone::clone));
    }
    Ok(elements(&direct?).to_vec())
}

fn reduce<T: Element>(operation: Operation, values: &[T]) -> Result<T> {
    Ok(reduce_rows(operation, 1, values)?[0])
}

fn sum(terms: &[f64]) -> f64 {
    reduce(Operation::Sum, terms).unwrap()
}

#[test]
fn many_stripes_of_integers_are_exact() {
    let (rng, len) = (&mut fastrand::Rng::with_seed(1), (1 << 18) + 777);
    let mut rows: Vec<_> =
        (0..3 * len).map(|at| rng.i64(..) >> (2 + at % len / RUN % 62)).collect();
    (rows[len - 1], rows[2 * len - 1], rows[3 * len - 1]) = (i64::MIN, -5, 9);
    let sums = (0..len).map(|at| rows[at..].iter().step_by(len).fold(0, |a, &b| b.wrapping_add(a)));
    assert!(reduce_rows(Operation::Sum, len, &rows).unwrap().into_iter().eq(sums));

    let mut rows = vec![1_u64; 2 * len];
    [len - 1, 7, 2 * len - 3].into_iter().for_each(|at| rows[at] = u64::MAX);
    let error = reduce_rows(Operation::Sum, len, &rows).unwrap_err();
    assert!(error.to_string().contains("is 18446744073709551616 at (7,)"), "{error}");
}

#[test]
fn many_stripes_of_floats_are_rounded_once() {
    let (rng, len) = (&mut fastrand::Rng::with_seed(2), (1 << 16) + 77);
    let rows: Vec<_> = (0..3 * len).map(|_| i128::from(rng.i32(..)) << rng.u32(..50)).collect();
    let sums = (0..len).map(|at| rows[at..].iter().step_by(len).sum::<i128>() as f64);
    let floats: Vec<_> = rows.iter().map(|&term| term as f64).collect();
    assert!(reduce_rows(Operation::Sum, len, &floats).unwrap().into_iter().eq(sums));
}

#[test]
fn arrays_compete_as_single_values_do() {
    let values = [0.0, -0.0, 1.5, -2.0, f32::INFINITY, f32::NEG_INFINITY, f32::NAN, -f32::NAN];
    let pairs = values.iter().flat_map(|&a| values.map(|b| (a, b)));
    let (first, second): (Vec<_>, Vec<_>) = pairs.clone().unzip();
    for operation in [Operation::Min, Operation::Max] {
        let found = reduce_rows(operation, first.len(), &[&first[..], &second].concat()).unwrap();
        for ((a, b), found) in pairs.clone().zip(found) {
            let expected = operation.combine(a, b).unwrap();
            assert!(found.to_bits() == expected.to_bits() || found.is_nan() && expected.is_nan());
        }
    }
}

#[test]
fn one_term_comes_back_exactly() {
    let rng = &mut fastrand::Rng::with_seed(4);
    let random = (0..5000).map(|_| f64::from_bits(rng.u64(..))).filter(|x| !x.is_nan());
    for term in random.chain([f64::MAX, f64::MIN_POSITIVE, 5e-324, -5e-324, 0.0]) {
        assert_eq!(sum(&[term]), term);
    }
}

#[test]
fn the_plain_form_of_old_shards_is_read() {
    fn read<T: Element>(operation: Operation, states: &[Vec<u8>]) -> T {
        let total = Accumulator::new(&spec::<T>(operation, 1));
        states.iter().for_each(|state| total.add_plain(&mut &state[..]).unwrap());
        elements(&total.result(0, (1, false), Default::default()).unwrap())[0]
    }
    let sums = [1_i128 << 70, -7, -(1 << 70)].map(|sum| sum.to_le_bytes().to_vec());
    assert_eq!(read::<i64>(Operation::Sum, &sums), -7);
    let key = |value: f32| bytes_of(&super::extreme::key(Operation::Min, value)).to_vec();
    assert_eq!(read::<f32>(Operation::Min, &[key(2.0), vec![0; 16], key(1.5)]), 1.5);
}

#[test]
fn order_and_grouping_leave_one_state() {
    let rng = &mut fastrand::Rng::with_seed(5);
    for spread in [1, 30, 300] {
        let mut term = || (rng.f64() - 0.5) * 10_f64.powi(rng.i32(-spread..spread));
        let mut terms: Vec<_> = (0..300).map(|_| term()).collect();
        let state = |terms: &[f64]| accumulate(Operation::Sum, 1, terms);
        let packed = |sums: &Accumulator| {
            let mut bytes = Vec::new();
            sums.pack(0, &mut bytes);
            bytes
        };
        let expected = packed(&state(&terms));
        for _ in 0..30 {
            rng.shuffle(&mut terms);
            let total = state(&[]);
            terms.chunks(rng.usize(1..40)).for_each(|group| total.absorb(&state(group)));
            assert_eq!(packed(&total), expected);
        }
    }
}

#[test]
fn sums_of_integers_are_rounded_once() {
    let rng = &mut fastrand::Rng::with_seed(6);
    for _ in 0..300 {
        let terms: Vec<_> =
            (0..200).map(|_| i128::from(rng.i64(-1 << 52..1 << 52)) << rng.u32(..30)).collect();
        let floats: Vec<_> = terms.iter().map(|&term| term as f64).collect();
        assert_eq!(sum(&floats), terms.iter().sum::<i128>() as f64);
    }
}

#[test]
fn cancellation_and_specials() {
    assert_eq!(sum(&[1e20, 1.0, -1e20]), 1.0);
    assert_eq!(sum(&[f64::MAX, f64::MAX, -f64::MAX]), f64::MAX);
    assert_eq!(sum(&[f64::MAX, f64::MAX]), f64::INFINITY);
    assert_eq!(sum(&[1.0, f64::NEG_INFINITY]), f64::NEG_INFINITY);
    assert!(sum(&[f64::INFINITY, f64::NEG_INFINITY]).is_nan());
    assert!(sum(&[f64::NAN, 1.0]).is_nan());
}

#[test]
fn integer_sums_are_exact_or_an_error() {
    assert_eq!(reduce(Operation::Sum, &[i64::MAX, 5, -7]), Ok(i64::MAX - 2));
    let error = reduce(Operation::Sum, &[u64::MAX, 1]).unwrap_err();
    assert!(error.to_string().contains("18446744073709551616"));
}

#[test]
fn extremes_follow_numpy() {
    assert_eq!(reduce(Operation::Min, &[3_i8, -128, 7]), Ok(-128));
    assert_eq!(reduce(Operation::Max, &[i64::MIN]), Ok(i64::MIN));
    assert_eq!(reduce(Operation::Min, &[u64::MAX]), Ok(u64::MAX));
    assert_eq!(reduce(Operation::Max, &[-2.5_f32, -1.5]), Ok(-1.5));
    assert!(reduce(Operation::Min, &[1.0, f64::NAN, 0.0]).unwrap().is_nan());
    assert!(reduce::<f64>(Operation::Max, &[]).unwrap().is_nan());
    assert!(reduce(Operation::Min, &[0.0_f64, -0.0, 0.0]).unwrap().is_sign_negative());
    let values = [Complex32::new(1.0, 9.0), Complex32::new(2.0, -1.0), Complex32::new(2.0, 0.5)];
    assert_eq!(reduce(Operation::Max, &values), Ok(values[2]));
    assert_eq!(reduce(Operation::Min, &values), Ok(values[0]));
}

#[test]
fn the_sign_of_a_zero_real_part_does_not_outweigh_the_imaginary_part() {
    let (low, high) = (Complex32::new(0.0, 1.0), Complex32::new(-0.0, 5.0));
    for [a, b] in [[low, high], [high, low]] {
        assert_eq!(reduce(Operation::Min, &[a, b]), Ok(low));
        assert_eq!(reduce(Operation::Max, &[a, b]), Ok(high));
        assert_eq!(Operation::Min.combine(a, b), Some(low));
    }
}

/// The first unit has two of four rows, and any other has one.
fn check_kept_rows<T: Element, S: Element>(term: Term, len: usize, rows: &[T]) {
    let (specs, rows) = (spec::<S>(Operation::Sum, len), Vec::from_iter(rows.chunks(len)));
    let [kept, usual] = [Accumulator::for_rows(&specs, rows.len()), Accumulator::new(&specs)];
    let (first, rest) = rows.split_at(if rows.len() > 3 { 2 } else { 1 });
    for unit in [first].into_iter().chain(rest.chunks(1)) {
        for sums in [&kept, &usual] {
            let rows = unit.iter().map(|row| bytes_of(row)).collect();
            let mut addends = [Addend::FromInput(Rows { term, dtype: T::DTYPE, rows })];
            sums.add(&mut addends);
            assert_eq!(matches!(addends[0], Addend::Nothing), std::ptr::eq(sums, &kept));
        }
    }
    let [kept, usual] = [kept, usual].map(|sums| {
        let mut bytes = sums.result(0, (2, true), Default::default()).unwrap().to_vec();
        (0..sums.stripe_count()).for_each(|stripe| sums.append_packed(stripe, &mut bytes));
        bytes
    });
    assert!(kept == usual, "{} rows of {}", rows.len(), T::DTYPE);
}

#[test]
fn kept_rows_give_the_bits_of_the_state() {
    let (rng, len) = (&mut fastrand::Rng::with_seed(7), (1 << 16) + 77);
    for count in 1..=4 {
        let mut rows = Vec::from_iter((0..count * len).map(|_| f64::from(rng.i16(..)) / 64.0));
        // Each case lies among columns that a plain addition serves.
        let (tie, beyond_the_bins) = (2_f64.powi(-53), 1.0 + f64::EPSILON);
        let cases = [
            [1.0, tie * beyond_the_bins, 0.0, 0.0],
            [1.0, 1e-3, -1.0, 0.0],
            [0.1, 0.2, 0.3, 0.4],
            [1e300, -1e300, 1e-300, 0.0],
            [f64::MAX, f64::MAX, -f64::MAX, 0.0],
            [-f64::NAN, 1.0, 1.0, 1.0],
            [f64::INFINITY, f64::NEG_INFINITY, 1.0, 1.0],
            [-0.0; 4],
            [5e-324, 1e-320, -1e-315, 2e-308],
        ];
        for (number, case) in cases.into_iter().enumerate() {
            (0..count).for_each(|row| rows[row * len + 2048 * number] = case[row]);
        }
        for row in rows.chunks_mut(len) {
            row[len / 2..].fill_with(|| (rng.f64() - 0.5) * 2_f64.powi(rng.i32(-8..8)));
        }
        check_kept_rows::<_, f64>(Term::Value, len, &rows);
        check_kept_rows::<_, f64>(
            Term::Value,
            len,
            &Vec::from_iter(rows.iter().map(|&it| it as f32)),
        );
        let counts = Vec::from_iter((0..count * len).map(|_| rng.i16(..)));
        check_kept_rows::<_, i64>(Term::Value, len, &counts);
        check_kept_rows::<_, u64>(Term::LowSquare, len, &counts);
    }
}
