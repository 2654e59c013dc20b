use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use clap::{Args, Command};

use super::*;
use crate::builtin::{Bin, Stats, Sum};
use crate::option::value::Numbers;
use crate::{Absent, ArrayPath, Compression, Job, Join, Merge, Program, ValueKind};

/// Every option differs from its default.
const LINE: &str = "run bin --factor 2,3 data/in.h5::/a -o out.h5 --signal-axes -2,-1 --select 0:4 \
    --mask masks/m.npy --by time.month --join stack --scan-shape 2x-1 --absent skip --values stored \
    --take ::/hits \
    --signal-mask s.h5::/m --invalid max --invalid -1 --flags ::/flags --ready ::/keys --unit-size 5 --threads 2 \
    --max-memory 4G --memory-multiplier 1.5 --time-limit 1:30:00 --unit-time-limit 0.25 \
    --scratch tmp --no-reslice --checkpoint-interval 2m --merge both --compression zstd:7 \
    --follow --idle 2m --chunks 1,-1 --single-writer --delete-shards --overwrite --keep-going --retry-failed \
    --then stats --signal-axes none --also sum";

/// The same, as Python sends it.
const DATA: &str = r#"{"goal": "run", "each": false, "steps": [
    {"link": null, "process": "bin", "parameters": [["factor", [2, 3]]]},
    {"link": ["then", []], "process": "stats", "parameters": []},
    {"link": ["also", null], "process": "sum", "parameters": []}
], "options": {
    "input": "data/in.h5::/a", "output": "out.h5", "signal_axes": [-2, -1], "select": "0:4",
    "mask": "masks/m.npy", "by": "time.month", "take": "::/hits",
    "join": "stack", "scan_shape": [2, -1], "absent": "skip",
    "values": "stored", "signal_mask": "s.h5::/m", "invalid": ["max", -1], "flags": "::/flags",
    "ready": "::/keys",
    "unit_size": 5, "threads": 2, "max_memory": "4G", "memory_multiplier": 1.5, "time_limit": 5400,
    "unit_time_limit": 0.25, "scratch": "tmp", "no_reslice": true, "checkpoint_interval": "2m",
    "follow": true, "idle": "2m",
    "compression": "zstd:7", "chunks": [1, -1], "single_writer": true, "delete_shards": true,
    "overwrite": true, "keep_going": true, "retry_failed": true
}}"#;

fn built() -> Job<'static> {
    Job::new(Bin::new([2, 3]))
        .then_along(Stats::default(), [])
        .also(Sum::default())
        .input("data/in.h5::/a")
        .output("out.h5")
        .signal_axes([-2, -1])
        .select("0:4")
        .mask("masks/m.npy")
        .by("time.month")
        .take("::/hits")
        .join(Join::Stack)
        .scan_shape([2, -1])
        .absent(Absent::Skip)
        .values(ValueKind::Stored)
        .signal_mask("s.h5::/m")
        .invalid("max")
        .invalid(-1)
        .flags("::/flags")
        .ready("::/keys")
        .unit_size(5)
        .threads(2)
        .max_memory(4 << 30)
        .memory_multiplier(1.5)
        .time_limit(Duration::from_secs(5400))
        .unit_time_limit(Duration::from_millis(250))
        .scratch("tmp")
        .reslice(false)
        .checkpoint_interval(Duration::from_secs(120))
        .compression(Compression::Zstd(7))
        .chunks([1, -1])
        .follow(true)
        .idle(Duration::from_secs(120))
        .single_writer(true)
        .delete_shards(true)
        .overwrite(true)
        .keep_going(true)
        .retry_failed(true)
}

fn words(line: &str) -> Vec<OsString> {
    line.split(' ').map(Into::into).collect()
}

fn read(words: &[OsString]) -> (JobSpec, Job<'static>) {
    let program = Program::of_builtins();
    let matches = program.parse_run(words).unwrap();
    let (command, matches) = matches.subcommand().unwrap();
    program.read_job(command, matches).unwrap()
}

fn sent(spec: &JobSpec) -> JobSpec {
    JobSpec::from_json(&serde_json::to_string(spec).unwrap()).unwrap()
}

#[test]
fn a_command_line_a_job_and_keywords_build_the_same_spec() {
    let (program, expected) = (Program::of_builtins(), built().spec().unwrap());
    let (typed, job) = read(&words(LINE));
    assert_eq!(job.spec().unwrap(), expected);
    for spec in [typed, JobSpec::from_json(DATA).unwrap(), expected.clone()] {
        assert_eq!(program.job(&sent(&spec)).unwrap().spec().unwrap(), expected);
        assert_eq!(read(&program.words_of_run(&spec).unwrap()).1.spec().unwrap(), expected);
    }
}

#[test]
fn a_spec_survives_a_round_trip() {
    let file = Path::new(OsStr::from_bytes(b"caf\xe9/a::b.h5"));
    let job = built().input(ArrayPath::new(file, "c::d")).mask(file).output(file);
    let mut spec = job.delete_shards(false).merge(Merge::Virtual).spec().unwrap();
    spec.goal = Goal::Plan(ImaginedRanks { for_ranks: Some(8), for_nodes: Some(2) });
    spec.each = true;
    assert_eq!(sent(&spec), spec);
}

#[test]
fn parameters_keep_their_order_and_their_folders() {
    let line = "plan masks --disc 1,2,3 --masks a/m.npy --normalise --disc -4,5,6 in.h5";
    let (spec, job) = read(&words(line));
    let given =
        json!([["disc", "1,2,3"], ["masks", "a/m.npy"], ["normalise", true], ["disc", "-4,5,6"]]);
    assert_eq!(json!(spec.steps[0].parameters), given);
    assert_eq!(Program::of_builtins().job(&spec).unwrap().spec(), job.spec());
}

#[test]
fn each_flag_is_a_field_of_its_name() {
    let flags = JobOptions::augment_args(Command::new("run"));
    let flags = flags.get_arguments().map(|it| it.get_long().unwrap_or("input").replace('-', "_"));
    let fields = json!(JobOptions::default());
    assert_eq!(Vec::from_iter(flags), Vec::from_iter(fields.as_object().unwrap().keys().cloned()));
}

#[test]
fn a_mistake_names_its_field() {
    let error = JobSpec::from_json(&DATA.replace("[2, -1]", "[2, 0.5]")).unwrap_err();
    assert!(error.to_string().starts_with("invalid value '2,0.5' for 'scan_shape': expected"));
}

#[test]
fn values_are_read_as_people_type_them() {
    let size = |text: &str| u64::from_text(text.as_ref());
    let duration = |text: &str| Duration::from_text(text.as_ref()).ok();
    let axes = |text: &str| Numbers::from_text(text.as_ref());
    assert_eq!(["512M", "512MiB", "0.5g", "536870912"].map(size), [0; 4].map(|_| Ok(512 << 20)));
    assert_eq!(
        ["5400", "90m", "1h30m", "1:30:00", "90:00"].map(duration),
        [Some(Duration::from_secs(5400)); 5]
    );
    assert_eq!(duration("0.25"), Some(Duration::from_millis(250)));
    assert_eq!(
        ["1-00:00:00", "1-0", "0-24:00"].map(duration),
        [Some(Duration::from_secs(86_400)); 3]
    );
    for text in ["-1", "nan", "inf", "soon", ""] {
        assert!(duration(text).is_none() && size(text).is_err());
    }
    assert_eq!((axes("-2, -1"), axes("none")), (Ok(vec![-2, -1]), Ok(vec![])));
    assert!(["", " ", ",", "1,,2"].iter().all(|text| axes(text).is_err()));
}
