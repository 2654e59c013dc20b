//! Chains and the built-ins for detectors, which the second release added.

use shardwise::Job;
use shardwise::builtin::{Bin, CentreOfMass, FlatField, Histogram, Mask, Masks, Radial, Sum};

use crate::frames::Mean;

pub fn tomography() -> Job<'static> {
    let mut correction = FlatField::default();
    (correction.darks, correction.flats) = (Some("darks.h5".into()), Some("flats.h5".into()));
    (correction.image_key, correction.minus_log) = (None, true);
    let binned = Job::new(correction).then(Bin::new([2]));
    binned.then_along(Sum::default(), [0, 2]).also(Histogram::new(10, 0.0..1.0))
}

pub fn detectors() -> Job<'static> {
    let masks =
        [Mask::Disc([9.0; 2], 2.0), Mask::Ring([9.0; 2], 2.0, 4.0), Mask::File("m.npz".into())];
    let mut rings = Radial::default();
    (rings.centre, rings.bins) = (Some([9.0; 2]), Some(8));
    Job::new(Masks::new(masks)).also(CentreOfMass::default()).also(rings).also(Mean)
}

pub fn by_names() -> Job<'static> {
    let binned = Job::new(Bin::new([2])).signal_axes_named(["lat", "-1"]);
    binned.then_along_named(Sum::default(), ["time"])
}

pub fn axis_by_name(plan: &shardwise::Plan<'_>) -> shardwise::Result<isize> {
    plan.stored_axis_named("time")
}

pub fn decomposition() -> Job<'static> {
    let mut pca = shardwise::builtin::Pca::new(8);
    (pca.poisson, pca.no_centre) = (true, true);
    Job::new(Bin::new([2])).then(pca)
}

pub fn costly_finish(plan: &mut shardwise::Plan<'_>) {
    plan.reserve_memory_to_finish(1 << 20);
}

pub fn selected_axes(plan: &shardwise::Plan<'_>) -> shardwise::Result<(Vec<String>, usize)> {
    Ok((plan.dims()?, plan.axis("time")?))
}
