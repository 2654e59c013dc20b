//! Reaches a whole store from Rust: `sum INDEX`, or `set INDEX VALUE I J ...`.

use shardwise::ndarray::ArrayD;
use shardwise::store::Store;
use shardwise::{Error, Result};

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.as_slice() {
        [action, index] if action == "sum" => {
            let store = Store::open(index)?;
            let whole: Vec<_> = store.shape().iter().map(|&len| 0..len).collect();
            println!("{}", store.read::<f64>(&whole)?.sum());
            Ok(())
        }
        [action, index, value, place @ ..] if action == "set" => {
            let place = place.iter().map(|index| index.parse().map_err(Error::usage));
            let place = place.collect::<Result<Vec<usize>>>()?;
            let value: f64 = value.parse().map_err(Error::usage)?;
            Store::open(index)?.write(&place, &ArrayD::from_elem(vec![1; place.len()], value))
        }
        _ => Err(Error::usage("usage: store_access sum INDEX | set INDEX VALUE I J ...")),
    }
}
