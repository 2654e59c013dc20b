//! Fills one part of a store, as one task of a Slurm array would:
//!
//! ```sh
//! shardwise store create 'sketch_{}.h5' --parts 8 --part-shape 100,50 --dtype float64
//! store_worker sketch_ALL.h5 "$SLURM_ARRAY_TASK_ID"
//! shardwise store merge sketch_ALL.h5 --check-flag done
//! ```

use shardwise::ndarray::Array;
use shardwise::store::Store;
use shardwise::{Error, Result};

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [index, number] = arguments.as_slice() else {
        return Err(Error::usage("usage: store_worker INDEX PART"));
    };
    let number: usize = number.parse().map_err(Error::usage)?;

    let part = Store::open(index)?.part(number)?;
    let len = part.shape().iter().product();
    let values = Array::from_iter((0..len).map(|i| (number * 1000 + i) as f64));
    part.write(&values.into_shape_with_order(part.shape())?, "done")
}
