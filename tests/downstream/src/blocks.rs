//! A process on blocks.

use shardwise::Block;
use shardwise::prelude::*;

/// Counts the samples above both their neighbours.
#[derive(clap::Args, serde::Serialize)]
pub struct Peaks {
    #[arg(long, default_value = "nearest")]
    pub edge: Edge,
    #[arg(long)]
    pub block: Option<usize>,
    #[arg(long)]
    pub heed_mask: bool,
}

pub fn edges() -> [Edge; 3] {
    [Edge::Nearest, Edge::Reflect, Edge::Constant(0.0)]
}

pub fn place(block: &Block) -> [&[usize]; 5] {
    [block.index(), block.offset(), block.shape(), block.halo(), block.array_shape()]
}

impl Process for Peaks {
    const NAME: &'static str = "peaks";
    const SIGNAL_AXES: &'static [isize] = &[];
    type State = (Input<f32, Ix1>, Reduction<i64, Ix0>);

    fn setup(&self, plan: &mut Plan<'_>) -> Result<Self::State> {
        let blocks = self.block.map_or(Blocks::stored(), |len| Blocks::of_shape([len]));
        Ok((plan.blocks(blocks.halo([1], self.edge))?, plan.sum("peaks", [])?))
    }

    fn unit_computation(
        &self,
        (trace, peaks): &mut Self::State,
        unit: &mut Unit<'_>,
    ) -> Result<()> {
        let (trace, mask) = (unit.get(trace), self.heed_mask.then(|| unit.mask()).flatten());
        let is_peak = |&at: &usize| trace[at + 1] > trace[at].max(trace[at + 2]);
        let is_wanted = |&at: &usize| mask.as_ref().is_none_or(|mask| mask[at]);
        let count = (0..unit.block()?.shape()[0]).filter(is_peak).filter(is_wanted).count();
        unit.add(peaks, arr0(i64::try_from(count).with_context(|| format!("{count} peaks"))?))
    }
}

#[cfg(test)]
mod tests {
    use shardwise::testing::Harness;

    use super::*;

    #[test]
    fn a_sum_never_counts_what_the_mask_excludes() {
        let count = |heed_mask, mask: Array1<u8>| {
            let harness = Harness::new(Peaks { edge: Edge::Nearest, block: None, heed_mask });
            let results = harness.chunked_input(array![0, 1, 0, 1, 0, 0], [3]).mask(mask).run();
            results?.get::<i64, Ix0>("peaks")
        };
        assert_eq!(count(true, array![1, 0, 1, 1, 1, 1]), Ok(arr0(1)));
        assert_eq!(count(false, array![0, 0, 0, 1, 1, 1]), Ok(arr0(1)));
        let refusal = count(false, array![1, 0, 1, 1, 1, 1]).unwrap_err().to_string();
        assert!(refusal.contains("'peaks' would count it"), "{refusal}");
    }
}
