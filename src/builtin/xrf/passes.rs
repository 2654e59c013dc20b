//! SNIP's clipping passes, worked out once for all spectra.

/// A channel that a run compares with.
#[derive(Clone, Copy)]
pub(super) struct Neighbour {
    pub first: usize,
    /// 1 where it moves along with the run, 0 where it stays at a bound.
    pub step: usize,
}

/// Adjacent channels of one pass whose neighbours move evenly. Places count from the start of
/// the buffer.
pub(super) struct ChannelRun {
    pub from: usize,
    pub to: usize,
    pub len: usize,
    pub neighbours: [Neighbour; 2],
}

impl ChannelRun {
    /// Takes in the next channel, if its neighbours continue the pattern.
    fn extend(&mut self, next: [usize; 2]) -> bool {
        let mut neighbours = self.neighbours;
        for (neighbour, next) in neighbours.iter_mut().zip(next) {
            if self.len == 1 {
                neighbour.step = usize::from(next > neighbour.first);
            }
            if next != neighbour.first + neighbour.step * self.len {
                return false;
            }
        }
        (self.neighbours, self.len) = (neighbours, self.len + 1);
        true
    }
}

/// Passes that work within one buffer, which halves the traffic in the cache. Each writes its
/// result far enough to the left that it overwrites only what it no longer needs.
#[derive(Default)]
pub(super) struct Passes {
    /// In order. The last pass writes at the start of the buffer.
    pub runs: Vec<ChannelRun>,
    /// Where the first pass reads.
    pub start: usize,
}

impl Passes {
    /// Takes the half-windows of each pass, last pass first. Neighbours stay within `bounds`.
    /// `reserve` is told the bytes of each pass before they are kept.
    pub(super) fn new(
        backwards: impl Iterator<Item = Vec<f64>>,
        bounds: [usize; 2],
        mut reserve: impl FnMut(usize),
    ) -> Self {
        let mut passes = Self::default();
        for windows in backwards {
            let bounded = |channel: f64| (channel as usize).clamp(bounds[0], bounds[1]);
            let around = |(at, by): (usize, &f64)| [at as f64 - by, at as f64 + by].map(bounded);
            let neighbours: Vec<_> = windows.iter().enumerate().map(around).collect();
            passes.prepend(&neighbours, &mut reserve);
        }
        passes.runs.shrink_to_fit();
        passes
    }

    fn prepend(&mut self, neighbours: &[[usize; 2]], reserve: &mut impl FnMut(usize)) {
        let reaches = neighbours.iter().enumerate().map(|(at, [low, _])| at.saturating_sub(*low));
        let (to, from) = (self.start, self.start + reaches.max().unwrap_or(0));
        let mut runs: Vec<ChannelRun> = Vec::new();
        for (at, channels) in neighbours.iter().enumerate() {
            let next = channels.map(|channel| from + channel);
            if !runs.last_mut().is_some_and(|run| run.extend(next)) {
                let neighbours = next.map(|first| Neighbour { first, step: 1 });
                runs.push(ChannelRun { from: from + at, to: to + at, len: 1, neighbours });
            }
        }
        reserve(size_of_val(&runs[..]));
        self.runs.splice(..0, runs);
        self.start = from;
    }
}
