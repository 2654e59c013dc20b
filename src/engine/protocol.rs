//! What ranks say to each other.
//!
//! Rank 0 gives orders, and a rank replies to each when it is done, unless it says otherwise here.
//! No rank speaks before its first order or after its reply to `End`. So no message is left on its
//! way, and one transport serves any number of jobs in turn.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::compute::{Assignment, InputCheck, MemoryLink, Slice};
use super::each::AssignedJob;
use super::following::Round;
use super::input_copy::InputCopy;
use super::preparing::PassSpec;
use super::reslice::SlabsToWrite;
use super::{RankReport, Report};
use crate::cluster::{Probe, Share};
use crate::error::{Error, ErrorKind, Result};
use crate::output::sums::SumsPlace;
use crate::output::tasks::{FileTask, Outcome, TaskRunner};
use crate::output::{Build, Damage};
use crate::source::BoxChecksums;

#[derive(Serialize, Deserialize)]
pub(super) enum Message {
    Order(Order),
    Reply(Result<Reply>),
    /// To rank 0: the job of this number has ended. One that fails is no error of the launch.
    Ran(usize, Box<Result<Report>>),
    /// To rank 0: this many more positions are stored.
    Progress(usize),
    /// To rank 0, and from it to all, with the reason.
    Stop(Stopping, String),
    /// From a rank that has run out of units in this attempt, to any other.
    Ask {
        attempt: usize,
    },
    Offer(Offer),
    /// The next stripe of an accumulator, to the rank that folds it in. `None` if there will be none.
    Sums(Option<ByteBuf>),
    /// Asks for the stripe after that, so that no more than one is on its way.
    MoreSums,
}

/// What a stop is for.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Stopping {
    Launch,
    /// The job of this number among a launch's many.
    Job(usize),
}

#[derive(Serialize, Deserialize)]
pub(super) enum Order {
    /// Say which command you were given, and what memory and cores you see.
    Join,
    /// Leave the job of the last match, and take the orders that follow for this one's.
    Begin(Option<Box<AssignedJob>>),
    /// Run the job of this match by yourself, within this share of your node. There is no reply,
    /// but a [`Message::Ran`] with its number.
    RunAlone(Box<(usize, AssignedJob, Share)>),
    /// Open the input of this pass and run `setup`, within this share of your node.
    Prepare {
        pass: Box<PassSpec>,
        share: Box<Share>,
        round: Option<Round>,
        /// What rank 0 has found of the parts of joined arrays, once it has looked.
        surveys: Option<ByteBuf>,
    },
    /// Fail unless you can open this file in the memory of rank 0.
    Reach(MemoryLink),
    /// Read these boxes of lazy arrays, and say how the first that has changed differs.
    Reread(BoxChecksums),
    CheckInputs(Box<InputCheck>),
    Reslice(Box<SlabsToWrite>),
    Compute(Box<Assignment>),
    /// Use this for the tasks and folds that follow. There is no reply.
    Open(Box<TaskRunner>),
    Task(FileTask),
    Fold(Fold),
    /// Close the input, and expect a long wait for the next order.
    Rest,
    /// With the outcome for the caller, in CBOR.
    End(Result<ByteBuf>),
}

#[derive(Serialize, Deserialize)]
pub(super) enum Reply {
    Joined {
        command: String,
        probe: Box<Probe>,
    },
    Begun(Box<Probe>),
    Prepared(Box<Readiness>),
    /// It would rather not open all parts of a joined array, or decode all chunks for `setup`.
    NeedsSurveys,
    Reread(Option<String>),
    /// Each with its unit.
    Checksums(Vec<(usize, u64)>),
    /// The slabs that the rank holds in memory, until an order after `Compute`.
    Resliced(BTreeMap<usize, PathBuf>),
    /// All that the rank will commit is committed. The report covers earlier orders too.
    Computed(Box<RankReport>),
    Task(Outcome),
    Folded(Damage),
    Done,
}

/// What rank 0 must know of a rank that has run `setup`.
#[derive(Serialize, Deserialize)]
pub(super) struct Readiness {
    pub probe: Probe,
    /// Stands for the job as this rank understands it.
    pub digest: String,
    pub copies: Vec<InputCopy>,
    pub build: Build,
    /// Only rank 0 has any.
    pub surveys: ByteBuf,
}

/// One rank's part in joining the stored accumulators.
#[derive(Serialize, Deserialize)]
pub(super) struct Fold {
    /// The ranks below this number take part.
    pub ranks: usize,
    pub accumulators: Vec<SumsPlace>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Offer {
    Take(Slice),
    /// There is work this many ranks further on: 0 for the rank that answers.
    AskLater {
        hops: u32,
    },
    Nothing,
}

pub(super) fn ranks_disagree() -> Error {
    Error::of_kind(
        ErrorKind::Cluster,
        "all ranks must be given the same process, parameters, input and output, and be able to read the same of that input",
    )
}

pub(super) fn rank_is_lost(rank: usize) -> Error {
    let message = format!("rank {rank} is lost. What was committed is kept; run the job again");
    Error::of_kind(ErrorKind::Cluster, message)
}
