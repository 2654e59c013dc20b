//! Processes that use every part of the engine, and misbehave where the environment says.
//!
//! Each `TRIAL_...` variable lists position numbers, so it is no part of a job's fingerprint.
//! Every hook call is logged to the file `calls` in the current folder, or that of `CALLS_FILE`.

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use shardwise::ndarray::Slice;
use shardwise::prelude::*;
use shardwise::{Job, Location, Program, RaggedOutput};

/// Stands in a `TRIAL_...` list for the `finish` hook.
const FINISH: &str = "finish";

fn is_listed(variable: &str, item: impl ToString) -> bool {
    std::env::var(variable).is_ok_and(|list| list.split(',').any(|word| word == item.to_string()))
}

/// Changes the results as a rebuild or a file that the hook opens might.
fn drift(variable: &str) -> f64 {
    // Adding -0 changes no value.
    std::env::var(variable).map_or(-0.0, |text| text.parse().expect("a number"))
}

fn wait_until(condition: impl Fn() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < Duration::from_secs(120), "nobody let the hook go on");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Returns once the handler has run, whichever thread it would have been given to otherwise.
fn raise(signal: libc::c_int) {
    // SAFETY: the call takes no pointers.
    unsafe { libc::raise(signal) };
}

/// In a first attempt, that shows that some rank has taken over units.
fn has_more_shards_than_ranks() -> bool {
    let ranks =
        ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE"].map(std::env::var).into_iter().flatten().next();
    let files = std::fs::read_dir("out.h5.shards").into_iter().flatten().flatten();
    let names = files.map(|file| file.file_name().display().to_string());
    let shards = names.filter(|name| name.starts_with("shard-") && name.ends_with(".h5"));
    shards.count() > ranks.and_then(|ranks| ranks.parse().ok()).expect("under mpirun")
}

fn segfault() {
    // SAFETY: none, which is the point: nothing is mapped at this address.
    unsafe { std::ptr::without_provenance_mut::<u8>(8).write_volatile(0) };
}

/// What C and Fortran libraries do to the program that calls them.
fn die(at: &str) {
    if is_listed("TRIAL_SEGFAULT", at) {
        segfault();
    }
    if is_listed("TRIAL_SEGFAULT_ON_OWN_THREAD", at) {
        _ = std::thread::spawn(segfault).join();
    }
    if is_listed("TRIAL_ABORT", at) {
        std::process::abort();
    }
    if is_listed("TRIAL_EXIT", at) {
        // SAFETY: the call takes no pointers.
        unsafe { libc::exit(0) };
    }
    while is_listed("TRIAL_HANG", at) {
        std::thread::sleep(Duration::from_secs(1));
    }
}

#[inline(never)]
fn use_large_stack() {
    std::hint::black_box(&mut [0_u8; 24 << 20]);
}

fn misbehave(at: impl ToString) -> Result<()> {
    let at = &at.to_string();
    die(at);
    if is_listed("TRIAL_LARGE_STACK", at) {
        use_large_stack();
    }
    if is_listed("TRIAL_HOLD", at) {
        std::fs::write(format!("held-{at}"), "")?;
        wait_until(|| Path::new("gate").exists());
    }
    if is_listed("TRIAL_AWAIT_TAKE_OVER", at) {
        wait_until(has_more_shards_than_ranks);
    }
    for (variable, signal) in [
        ("TRIAL_SIGUSR1", libc::SIGUSR1),
        ("TRIAL_SIGTERM", libc::SIGTERM),
        ("TRIAL_SIGINT", libc::SIGINT),
        ("TRIAL_SIGKILL", libc::SIGKILL),
    ] {
        if is_listed(variable, at) {
            raise(signal);
        }
    }
    assert!(!is_listed("TRIAL_PANIC", at), "the hook lost its head");
    if is_listed("TRIAL_ERROR", at) { Err(Error::new("the hook gave up")) } else { Ok(()) }
}

/// A call that only repeats a position is neither logged nor made to misbehave, unless asked.
fn counts(unit: &Unit<'_>) -> bool {
    !unit.is_repeat() || std::env::var("TRIAL_IN_REPEATS").is_ok()
}

/// Logs the call, and returns the rows that have not failed.
fn enter(unit: &mut Unit<'_>) -> Result<Vec<usize>> {
    if !counts(unit) {
        return Ok(vec![0]);
    }
    let rank = std::env::var("OMPI_COMM_WORLD_RANK").or_else(|_| std::env::var("PMI_RANK"));
    let rank = rank.unwrap_or("0".into());
    let indices: Vec<_> = (0..unit.len()).map(|row| unit.flat_index(row)).collect();
    let path = std::env::var("CALLS_FILE").unwrap_or("calls".into());
    let mut log = std::fs::File::options().create(true).append(true).open(path)?;
    log.write_all(format!("[{rank}, {indices:?}]\n").as_bytes())?;
    let (failed, sound) = (0..unit.len()).partition(|&row| is_listed("TRIAL_FAIL", indices[row]));
    Vec::into_iter(failed).for_each(|row| unit.fail(row, "no peak"));
    let (explained, sound) =
        Vec::into_iter(sound).partition(|&row| is_listed("TRIAL_FAIL_AT_LENGTH", indices[row]));
    for row in Vec::into_iter(explained) {
        unit.fail(row, format!("{}at {}", "no peak, ".repeat(100), indices[row]));
    }
    Ok(sound)
}

/// Comes last in a hook, so that an error has outputs and contributions to undo.
fn leave(unit: &Unit<'_>) -> Result<()> {
    if !counts(unit) {
        return Ok(());
    }
    if unit.len() > 1 && is_listed("TRIAL_SEGFAULT_IN_COMPANY", unit.flat_index(0)) {
        segfault();
    }
    (0..unit.len()).try_for_each(|row| misbehave(unit.flat_index(row)))
}

/// Outputs and reductions of every kind, over positions.
#[derive(clap::Args, serde::Serialize)]
struct Rows {
    #[arg(long, default_value_t = 1.0)]
    gain: f64,
    /// An aligned input, which is copied to `other`
    #[arg(long)]
    other: Option<ArrayPath>,
    /// A side input, which is subtracted in `scaled`
    #[arg(long)]
    dark: Option<ArrayPath>,
}

struct RowsState {
    input: Input<f64>,
    other: Option<(Input<f64>, Output<f64>)>,
    dark: ArrayD<f64>,
    scaled: Output<f64>,
    index: Output<u64, Ix1>,
    coordinates: Output<u32, Ix2>,
    total: Reduction<f64>,
    low: Reduction<f64>,
    high: Reduction<f64>,
    count: Reduction<u64, Ix0>,
    turned: Reduction<Complex64>,
    mean: Summary<f64>,
}

impl Process for Rows {
    const NAME: &'static str = "rows";
    type State = RowsState;

    fn setup(&self, plan: &mut Plan<'_>) -> Result<RowsState> {
        let input: Input<f64> = plan.positions()?;
        let signal = input.signal_shape();
        let other = self.other.as_ref().map(|path| {
            let other: Input<f64> = plan.aligned(path)?;
            plan.output("other", other.signal_shape()).map(|copy| (other, copy))
        });
        let dark = match &self.dark {
            Some(path) => plan.side_like_signal(path)?.to_owned(),
            None => ArrayD::zeros(signal),
        };
        Ok(RowsState {
            other: other.transpose()?,
            dark,
            scaled: plan.output_like_input("scaled")?,
            index: plan.output("index", [])?,
            coordinates: plan.output("coordinates", [input.position_shape().len()])?,
            total: plan.sum("total", signal)?,
            low: plan.min("low", signal)?,
            high: plan.max("high", signal)?,
            count: plan.sum("count", [])?,
            turned: plan.sum("turned", signal)?,
            mean: plan.summary("mean", signal)?,
            input,
        })
    }

    fn unit_computation(&self, state: &mut RowsState, unit: &mut Unit<'_>) -> Result<()> {
        let values = &unit.get(&state.input) + drift("TRIAL_DRIFT");
        let (mut index, mut places) =
            (unit.output(&state.index)?, unit.output(&state.coordinates)?);
        unit.put(&state.scaled, (&values - &state.dark) * self.gain)?;
        if let Some((other, copy)) = &state.other {
            unit.put(copy, unit.get(other))?;
        }
        for row in enter(unit)? {
            index[row] = unit.flat_index(row) as u64;
            places.row_mut(row).assign(&Array::from(unit.coordinates(row)).mapv(|at| at as u32));
            let signal = values.index_axis(Axis(0), row);
            for reduction in [&state.total, &state.low, &state.high] {
                unit.add(reduction, signal.view())?;
            }
            unit.add(&state.turned, signal.mapv(|value| Complex64::new(value, -2.0 * value)))?;
            unit.add(&state.count, arr0(1))?;
        }
        leave(unit)
    }

    fn finish(&self, state: &mut RowsState, totals: &mut Totals<'_>) -> Result<()> {
        misbehave(FINISH)?;
        let mean = &totals.get(&state.total) / totals.done().max(1) as f64;
        totals.put(&state.mean, mean + drift("TRIAL_DRIFT_OF_FINISH"))
    }
}

/// What a hook sees of its block.
#[derive(clap::Args, serde::Serialize)]
struct Tiles {
    #[arg(long, value_delimiter = ',')]
    block: Option<Vec<usize>>,
    #[arg(long, value_delimiter = ',')]
    halo: Option<Vec<usize>>,
    /// nearest, reflect or a constant
    #[arg(long, default_value = "nearest")]
    edge: String,
    /// An aligned input, which is added to the input
    #[arg(long)]
    other: Option<ArrayPath>,
}

struct TilesState {
    inputs: Vec<Input<i64>>,
    core: Output<i64>,
    /// The view with its halo, each element weighted by its place.
    digest: Output<i64, Ix1>,
    /// The block's index, offset and shape, and the array's shape.
    place: Output<u64, Ix2>,
    total: Reduction<i64, Ix0>,
}

impl Process for Tiles {
    const NAME: &'static str = "tiles";
    type State = TilesState;

    fn setup(&self, plan: &mut Plan<'_>) -> Result<TilesState> {
        let edge: Edge = self.edge.parse()?;
        let blocks = self.block.as_ref().map_or_else(Blocks::stored, Blocks::of_shape);
        let blocks = self.halo.iter().fold(blocks, |blocks, widths| blocks.halo(widths, edge));
        let mut inputs = vec![plan.blocks(blocks)?];
        inputs.extend(self.other.as_ref().map(|path| plan.aligned(path)).transpose()?);
        Ok(TilesState {
            core: plan.output_like_input("core")?,
            digest: plan.output("digest", [])?,
            place: plan.output("place", [4, inputs[0].shape().len()])?,
            total: plan.sum("total", [])?,
            inputs,
        })
    }

    fn unit_computation(&self, state: &mut TilesState, unit: &mut Unit<'_>) -> Result<()> {
        if enter(unit)?.is_empty() {
            return Ok(());
        }
        let (block, mut values) = (unit.block()?, unit.get(&state.inputs[0]).to_owned());
        state.inputs[1..].iter().for_each(|other| values += &unit.get(other));
        let core = values.slice_each_axis(|axis| {
            let (halo, len) = (block.halo()[axis.axis.0], block.shape()[axis.axis.0]);
            Slice::from(halo..halo + len)
        });
        let wanted = unit.mask().map_or(core.to_owned(), |mask| &core * &mask.mapv(i64::from));
        let place = [block.index(), block.offset(), block.shape(), block.array_shape()].concat();
        unit.add(&state.total, arr0(wanted.sum()))?;
        unit.put(&state.core, core)?;
        unit.put(
            &state.digest,
            array![values.iter().zip(1..).map(|(value, at)| value * at).sum()],
        )?;
        unit.put(&state.place, Array::from(place).mapv(|at| at as u64).insert_axis(Axis(0)))?;
        leave(unit)
    }
}

/// The squares of an index range, with no input.
#[derive(clap::Args, serde::Serialize)]
struct Squares {
    #[arg(long, value_delimiter = ',')]
    shape: Vec<usize>,
    /// The name of the output. The sum's is this with " summed" added
    #[arg(long, default_value = "square")]
    name: String,
    /// Leave the sum out
    #[arg(long)]
    no_sum: bool,
}

impl Process for Squares {
    const NAME: &'static str = "squares";
    type State = (Output<u64, Ix1>, Option<Reduction<u64, Ix0>>);

    fn setup(&self, plan: &mut Plan<'_>) -> Result<Self::State> {
        plan.indices(&self.shape)?;
        let sum = (!self.no_sum).then(|| plan.sum(&format!("{} summed", self.name), []));
        Ok((plan.output(&self.name, [])?, sum.transpose()?))
    }

    fn unit_computation(
        &self,
        (squares, sum): &mut Self::State,
        unit: &mut Unit<'_>,
    ) -> Result<()> {
        let mut squares = unit.output(squares)?;
        enter(unit)?
            .into_iter()
            .for_each(|row| squares[row] = (unit.flat_index(row) as u64).pow(2));
        sum.iter().try_for_each(|sum| unit.add(sum, arr0(squares.sum())))?;
        leave(unit)
    }
}

/// Ragged results and locations, over positions.
#[derive(clap::Args, serde::Serialize)]
struct Lists {
    /// Values above this are listed
    #[arg(long, default_value_t = 700.0, allow_negative_numbers = true)]
    above: f64,
    /// How often each value is repeated in `repeated`
    #[arg(long, default_value_t = 2)]
    repeats: usize,
    /// The limit on a unit's rows, in bytes
    #[arg(long)]
    #[serde(skip)]
    limit: Option<usize>,
}

struct ListsState {
    input: Input<f64, Ix2>,
    /// The position's number, the channel and the value.
    found: RaggedOutput<f64, Ix2>,
    /// The channel.
    repeated: RaggedOutput<u16, Ix1>,
    high_at: Location<f64, Ix1>,
    first_low_at: Location<f64, Ix0>,
}

impl Process for Lists {
    const NAME: &'static str = "lists";
    type State = ListsState;

    fn setup(&self, plan: &mut Plan<'_>) -> Result<ListsState> {
        let input: Input<f64, Ix2> = plan.positions()?;
        self.limit.iter().for_each(|&bytes| plan.ragged_limit(bytes));
        Ok(ListsState {
            found: plan.ragged("found", [3])?,
            repeated: plan.ragged("repeated", [])?,
            high_at: plan.argmax("high_at", input.signal_shape())?,
            first_low_at: plan.argmin("first_low_at", [])?,
            input,
        })
    }

    fn unit_computation(&self, state: &mut ListsState, unit: &mut Unit<'_>) -> Result<()> {
        let values = unit.get(&state.input);
        // Rows that fail below have rows too, which the engine must drop.
        for (row, signal) in values.outer_iter().enumerate().rev() {
            for (channel, &value) in signal.iter().enumerate().filter(|(_, it)| **it > self.above) {
                let found = [unit.flat_index(row) as f64, channel as f64, value];
                unit.append(&state.found, row, aview2(&[found]))?;
                unit.append(&state.repeated, row, vec![channel as u16; self.repeats])?;
            }
        }
        for row in enter(unit)?.into_iter().rev() {
            unit.offer(&state.high_at, row, values.row(row))?;
            unit.offer(&state.first_low_at, row, values[[row, 0]])?;
        }
        leave(unit)
    }

    fn finish(&self, _: &mut ListsState, _: &mut Totals<'_>) -> Result<()> {
        misbehave(FINISH)
    }
}

/// In each pass, adds to every value the total of the pass before.
///
/// In the `TRIAL_...` lists, a position of one pass is such as `2:7`, and its end is `2:finish`.
#[derive(clap::Args, serde::Serialize)]
struct Passes {
    #[arg(long, default_value_t = 3)]
    passes: usize,
    /// Have `grown` only in the last pass
    #[arg(long)]
    late: bool,
    /// A side input that only the second pass reads
    #[arg(long)]
    second: Option<ArrayPath>,
    /// Also hand on so many bytes
    #[arg(long, default_value_t = 0)]
    ballast: usize,
}

struct PassesState {
    pass: usize,
    before: ArcArray<f64, Ix1>,
    input: Input<f64, Ix2>,
    grown: Option<Output<f64, Ix2>>,
    total: Reduction<f64, Ix1>,
}

impl Process for Passes {
    const NAME: &'static str = "passes";
    type State = PassesState;

    fn setup(&self, plan: &mut Plan<'_>) -> Result<PassesState> {
        let (pass, input): (_, Input<f64, Ix2>) = (plan.pass_number(), plan.positions()?);
        misbehave(format!("{pass}:setup"))?;
        let len = input.signal_len();
        if let (2, Some(path)) = (pass, &self.second) {
            plan.side::<f64, IxDyn>(path)?;
        }
        let ballast = plan.handed_on::<u8, Ix1>("ballast")?;
        assert_eq!(ballast.map(|it| it.len()), (pass > 1).then_some(self.ballast));
        let has_output = !self.late || pass == self.passes;
        Ok(PassesState {
            pass,
            before: plan.handed_on("total")?.unwrap_or_else(|| ArcArray::zeros(len)),
            grown: has_output.then(|| plan.output("grown", [len])).transpose()?,
            total: plan.sum("total", [len])?,
            input,
        })
    }

    fn unit_computation(&self, state: &mut PassesState, unit: &mut Unit<'_>) -> Result<()> {
        let grown = &unit.get(&state.input) + &state.before + drift("TRIAL_DRIFT");
        for row in enter(unit)? {
            let at = format!("{}:{}", state.pass, unit.flat_index(row));
            if counts(unit) {
                misbehave(&at)?;
            }
            match counts(unit) && is_listed("TRIAL_FAIL", at) {
                true => unit.fail(row, "no peak yet"),
                false => unit.add(&state.total, grown.row(row))?,
            }
        }
        state.grown.iter().try_for_each(|output| unit.put(output, grown.view()))?;
        leave(unit)
    }

    fn finish(&self, state: &mut PassesState, totals: &mut Totals<'_>) -> Result<()> {
        misbehave(format!("{}:{FINISH}", state.pass))?;
        if state.pass < self.passes {
            let total = totals.get(&state.total);
            let next = totals.another_pass()?.hand_on("total", total);
            if state.pass == 1 {
                next.hand_on("ballast", vec![1_u8; self.ballast]);
            }
        }
        Ok(())
    }
}

fn squares(count: usize, output: String) -> Job<'static> {
    Job::new(Squares { shape: vec![count], name: "square".into(), no_sum: false }).output(output)
}

/// Prints how a job ended for this rank.
fn tell(job: &str, outcome: Result<shardwise::Report>) {
    let outcome =
        outcome.map_or_else(|error| error.to_string(), |report| report.status.done.to_string());
    let line = serde_json::json!([job, outcome]).to_string() + "\n";
    std::io::stdout().write_all(line.as_bytes()).expect("the test listens");
}

/// A refused job between two that work, on MPI that the library starts.
fn several_jobs() {
    for (count, output) in [(10, "first.h5"), (11, "first.h5"), (20, "second.h5")] {
        tell(&format!("{count}"), squares(count, output.into()).run());
    }
}

/// A rank may say hello to the next call while rank 0 is still in the last.
#[cfg(feature = "mpi")]
fn plan_then_run() {
    let (universe, _) =
        mpi::initialize_with_threading(mpi::Threading::Funneled).expect("the first");
    let job = squares(30, "out.h5".into()).communicator(&universe.world());
    for _ in 0..30 {
        job.plan().expect("it fits");
    }
    tell("after plans", job.run());
}

/// Both jobs are the same, so the ranks agree whichever thread comes first.
fn two_threads() {
    std::thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| tell("thread", squares(30, "out.h5".into()).run()));
        }
    });
}

fn limited() {
    let job = squares(8, "out.h5".into()).unit_size(2).keep_going(true);
    tell("limited", job.unit_time_limit(Duration::from_millis(500)).named("mine", "2.1").run());
}

/// The even and the odd ranks run a job each, on MPI that the program starts and goes on using.
#[cfg(feature = "mpi")]
fn split_communicator() {
    use mpi::traits::{Communicator, Destination, Source};
    let (universe, _) =
        mpi::initialize_with_threading(mpi::Threading::Funneled).expect("the first");
    let colour = universe.world().rank() % 2;
    let half = universe.world().split_by_color(mpi::topology::Color::with_value(colour));
    let half = half.expect("every rank has a colour");
    // A message of the program's own is on its way throughout the job.
    if half.rank() == 1 {
        half.process_at_rank(0).send(&42_u8);
    }
    let job = squares(30 + colour as usize, format!("half-{colour}.h5")).communicator(&half);
    tell(&format!("half {colour}"), job.run());
    if half.rank() == 0 {
        assert_eq!(half.process_at_rank(1).receive::<u8>().0, 42);
    }
}

fn main() -> ExitCode {
    match std::env::args().nth(1).as_deref() {
        Some("several-jobs") => several_jobs(),
        Some("two-threads") => two_threads(),
        Some("limited") => limited(),
        #[cfg(feature = "mpi")]
        Some("plan-then-run") => plan_then_run(),
        #[cfg(feature = "mpi")]
        Some("split-communicator") => split_communicator(),
        _ => {
            let program = Program::new().process::<Rows>().process::<Tiles>().process::<Squares>();
            return program.process::<Lists>().process::<Passes>().main();
        }
    }
    ExitCode::SUCCESS
}
