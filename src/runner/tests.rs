use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::*;
use crate::{Error, Result};

#[derive(Serialize, Deserialize)]
struct Halve(u64);

impl Task for Halve {
    type Output = u64;

    fn run(self) -> Result<u64> {
        assert!(self.0 != 13, "unlucky");
        if self.0.is_multiple_of(2) { Ok(self.0 / 2) } else { Err(Error::new("odd")) }
    }
}

#[derive(Serialize, Deserialize)]
struct Echo(f32, f64);

impl Task for Echo {
    type Output = (f32, f64);

    fn run(self) -> Result<(f32, f64)> {
        Ok((self.0, self.1))
    }
}

fn runner(workers: usize) -> Runner {
    Runner::start(Tasks::new().with::<Halve>().with::<Echo>(), &Config::local(workers)).unwrap()
}

#[test]
fn a_failure_or_a_panic_costs_only_its_own_result() {
    let expected = |n| match n {
        13 => Err(TaskError::Panicked("unlucky".into())),
        _ if n % 2 == 1 => Err(TaskError::Failed(Error::new("odd"))),
        _ => Ok(n / 2),
    };
    for workers in [1, 3] {
        let mut runner = runner(workers);
        for count in [0, 1, 3000, 20] {
            let promises: Vec<_> = (0..count).map(|n| runner.make_promise(Halve(n))).collect();
            assert_eq!(runner.execute_promises(promises), Vec::from_iter((0..count).map(expected)));
        }
    }
}

#[test]
fn floats_keep_every_bit() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut bits = vec![(0x7fa0_0001, 0xfff4_0000_0000_0001), (1 << 31, 1 << 63), (1, 1)];
    bits.extend((0..2000).map(|_| (rng.u32(..), rng.u64(..))));
    let mut runner = runner(2);
    let echo = |&(a, b)| runner.make_promise(Echo(f32::from_bits(a), f64::from_bits(b)));
    let promises: Vec<_> = bits.iter().map(echo).collect();
    let echoed = runner.execute_promises(promises).into_iter().map(Result::unwrap);
    assert_eq!(Vec::from_iter(echoed.map(|(a, b)| (a.to_bits(), b.to_bits()))), bits);
}

#[test]
fn one_list_holds_several_types_and_names_an_unknown_one() {
    let mut runner = runner(1);
    let promises = [
        runner.make_promise(Halve(8)).map(|half| half.to_string()),
        runner.make_promise(Meet(1)).map(|met| met.to_string()),
        runner.make_promise(Echo(0.5, 2.0)).map(|pair| format!("{pair:?}")),
    ];
    let unknown = TaskError::Unregistered(std::any::type_name::<Meet>().into());
    let expected = [Ok("4".to_owned()), Err(unknown), Ok("(0.5, 2.0)".to_owned())];
    assert_eq!(runner.execute_promises(promises), expected);
}

static ARRIVED: AtomicUsize = AtomicUsize::new(0);

/// Waits until this many have begun.
#[derive(Serialize, Deserialize)]
struct Meet(usize);

impl Task for Meet {
    type Output = bool;

    fn run(self) -> Result<bool> {
        ARRIVED.fetch_add(1, SeqCst);
        let begun = Instant::now();
        while ARRIVED.load(SeqCst) < self.0 && begun.elapsed() < Duration::from_secs(30) {
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(ARRIVED.load(SeqCst) >= self.0)
    }
}

#[test]
fn promises_are_lazy_and_none_waits_behind_a_slow_one() {
    let mut runner = Runner::start(Tasks::new().with::<Meet>(), &Config::local(3)).unwrap();
    // Two neighbours, deep in a large batch, can end only when all the others have begun.
    let task = |n| Meet(if n == 1500 || n == 1501 { 2000 } else { 0 });
    let promises: Vec<_> = (0..2000).map(|n| runner.make_promise(task(n))).collect();
    assert_eq!(ARRIVED.load(SeqCst), 0);
    assert_eq!(runner.execute_promises(promises), vec![Ok(true); 2000]);
    assert_eq!(ARRIVED.load(SeqCst), 2000);
}

#[derive(Serialize, Deserialize)]
struct Nest(Option<Option<u8>>);

impl Task for Nest {
    type Output = Option<Option<u8>>;

    fn run(self) -> Result<Self::Output> {
        Ok(Some(self.0.flatten()))
    }
}

#[test]
fn a_task_or_an_output_that_would_arrive_changed_is_an_error() {
    let mut runner = Runner::start(Tasks::new().with::<Nest>(), &Config::local(1)).unwrap();
    let promises = [Some(Some(1)), Some(None), None].map(|value| runner.make_promise(Nest(value)));
    let results = runner.execute_promises(promises);
    assert_eq!(results[0], Ok(Some(Some(1))));
    for (result, culprit) in results[1..].iter().zip(["Nest", "Option<u8>"]) {
        assert!(matches!(result, Err(TaskError::Encoding(cause)) if cause.contains(culprit)));
    }
}

#[test]
fn a_runner_needs_a_worker() {
    let refusal = Runner::start(Tasks::new(), &Config::local(0)).unwrap_err();
    assert!(matches!(refusal, RunnerError::InvalidConfig(rule) if rule.contains("workers")));
}
