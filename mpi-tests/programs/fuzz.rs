//! `fuzz SEED ROUNDS FILE...` reads changed copies of the files, and prints how many could be read.
//!
//! An error is fine. A panic or a slow read ends it, and leaves the file that did it as `case`.

use std::time::{Duration, Instant};

use fastrand::Rng;
use shardwise::prelude::*;

const TOO_LONG: Duration = Duration::from_secs(20);
const EDGES: [u64; 10] = [0, 1, 2, 3, 8, 255, 0x7fff, 0xffff, 0x7fff_ffff, u64::MAX];
const WORDS: [&str; 8] = ["0", "-1", "99999", "18446744073709551615", ",", "(", "\"", "U64"];

fn change(bytes: &mut Vec<u8>, rng: &mut Rng) {
    // Headers lie at the start of a file, and some of a TIFF's at its end.
    let reach = bytes.len().min(rng.choice([64, 300, 1100, usize::MAX]).expect("not empty"));
    let at =
        if rng.u8(..4) == 0 { bytes.len() - 1 - rng.usize(..reach) } else { rng.usize(..reach) };
    let new = match rng.u8(..8) {
        0 => return bytes.truncate(at + 1),
        1 | 2 => vec![bytes[at] ^ 1 << rng.u8(..8)],
        3 => vec![rng.digit(10) as u8],
        4 => rng.choice(WORDS).expect("not empty").into(),
        _ => {
            let edge = rng.choice(EDGES).expect("not empty").to_le_bytes();
            let mut number = edge[..1 << rng.u8(..4)].to_vec();
            if rng.bool() {
                number.reverse();
            }
            number
        }
    };
    bytes[at..].iter_mut().zip(new).for_each(|(byte, new)| *byte = new);
}

fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [seed, rounds, files @ ..] = &arguments[..] else {
        return Err(Error::usage("expected SEED ROUNDS FILE..."));
    };
    let (rng, mut read) = (&mut Rng::with_seed(seed.parse()?), 0);
    let samples = files.iter().map(std::fs::read).collect::<Result<Vec<_>, _>>()?;
    for _ in 0..rounds.parse::<u64>()? {
        let mut bytes = rng.choice(&samples).ok_or(Error::usage("expected a file"))?.clone();
        (0..rng.u8(1..4)).for_each(|_| change(&mut bytes, rng));
        // ext4 would write a file that is overwritten to the disk at once.
        _ = std::fs::remove_file("case");
        std::fs::write("case", &bytes)?;
        let (began, name) =
            (Instant::now(), if rng.bool() { "case[:9]" } else { "case[...,::-2]" });
        read += u64::from(shardwise::read_array::<Complex64, IxDyn>(name).is_ok());
        assert!(began.elapsed() < TOO_LONG, "reading took {:?}", began.elapsed());
    }
    println!("{read}");
    Ok(())
}
