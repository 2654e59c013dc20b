//! Putting what a hook gave in a few numbers, and telling a change in those from rounding.

use crate::array::{Buffer, DType, convert, elements};
use crate::engine::compute::Computed;
use crate::output::{Excerpt, ResultLayout, digest_of};
use crate::process::Declaration;
use crate::reduce::{Addend, offered_values};
use crate::simd::widely_vectorised;

/// How many of an array's values an excerpt begins with.
const VALUES_KEPT: usize = 6;
/// What follows them. These cover every value, wherever it lies.
const STATISTICS: [&str; 4] = [
    "the largest magnitude",
    "the mean",
    "a weighted mean",
    "the number of values that are not finite",
];
/// Values that are tallied at a time, and the partial statistics that they go to by turns.
const AT_ONCE: usize = 2048;
const LANES: usize = 64;
/// These make libraries compute as they would on another processor.
const KERNEL_VARIABLES: [&str; 5] = [
    "NPY_DISABLE_CPU_FEATURES",
    "NPY_ENABLE_CPU_FEATURES",
    "OPENBLAS_CORETYPE",
    "MKL_ENABLE_INSTRUCTIONS",
    "GLIBC_TUNABLES",
];

/// Stands for what decides how libraries round.
pub(super) fn processor() -> String {
    #[cfg(target_arch = "x86_64")]
    let features = [
        is_x86_feature_detected!("avx"),
        is_x86_feature_detected!("avx2"),
        is_x86_feature_detected!("fma"),
        is_x86_feature_detected!("avx512f"),
        is_x86_feature_detected!("avx512vbmi"),
        is_x86_feature_detected!("avx512fp16"),
        // Only AMD has it.
        is_x86_feature_detected!("sse4a"),
    ];
    // SAFETY: the call takes no pointers.
    #[cfg(not(target_arch = "x86_64"))]
    let features = [libc::AT_HWCAP, libc::AT_HWCAP2].map(|it| unsafe { libc::getauxval(it) });
    let variables = KERNEL_VARIABLES.map(|name| std::env::var(name).ok());
    digest_of(&(std::env::consts::ARCH, features, variables))[..8].to_owned()
}

/// The name and type of each output, ragged result and reduction, in the order of the excerpts.
pub(super) fn results(declared: &Declaration, layout: &ResultLayout) -> Vec<(String, DType)> {
    let name = |path: &str| format!("'{}'", path.strip_prefix("results/").unwrap_or(path));
    let outputs = &layout.columns[..layout.columns.len() - 1];
    let outputs = outputs.iter().map(|it| (name(&it.path), it.dtype));
    let ragged = layout.ragged.iter().map(|it| (name(&it.path), it.dtype));
    let reductions = layout.reductions.iter().enumerate().map(|(index, it)| {
        let dtype = declared.locations.get(&index).map_or(it.dtype, |location| location.dtype);
        (format!("the contribution to '{}'", it.name), dtype)
    });
    outputs.chain(ragged).chain(reductions).collect()
}

pub(super) fn excerpts(
    declared: &Declaration,
    layout: &ResultLayout,
    computed: &Computed<'_>,
) -> Vec<Excerpt> {
    let outputs = layout.columns.iter().zip(&computed.columns).take(layout.columns.len() - 1);
    let outputs = outputs.map(|(column, bytes)| excerpt(column.dtype, bytes));
    let ragged = layout.ragged.iter().zip(&computed.ragged);
    let ragged = ragged.map(|(result, bytes)| excerpt(result.dtype, bytes));
    // Only a block can have further groups, and the first shows the hook as well as they.
    let reductions = (0..layout.reductions.len()).map(|index| {
        let addend = computed.contributions.first().map(|first| &first.addends[index]);
        let Some(Addend::FromHook(contribution)) = addend else { return excerpt(DType::F64, &[]) };
        match declared.locations.get(&index) {
            Some(it) => excerpt_of(offered_values(contribution.bytes(), it.operation, it.dtype)),
            None => excerpt(layout.reductions[index].dtype, contribution.bytes()),
        }
    });
    outputs.chain(ragged).chain(reductions).collect()
}

/// A complex value counts as its two parts.
pub(super) fn excerpt(dtype: DType, bytes: &[u8]) -> Excerpt {
    let (part, len) = (dtype.part(), bytes.len() / dtype.part().size());
    let (mut aligned, mut floats) = (Buffer::default(), Buffer::default());
    let mut tally = Tally::new(len);
    for piece in bytes.chunks(AT_ONCE * part.size()) {
        aligned.reuse(piece.len()).copy_from_slice(piece);
        let target = floats.reuse(piece.len() / part.size() * size_of::<f64>());
        convert(part, &aligned, DType::F64, target).expect("any real number rounds to a float");
        tally.add(elements(&floats));
    }
    tally.end()
}

fn excerpt_of(mut values: impl ExactSizeIterator<Item = f64>) -> Excerpt {
    let mut tally = Tally::new(values.len());
    while values.len() > 0 {
        tally.add(&Vec::from_iter(values.by_ref().take(AT_ONCE)));
    }
    tally.end()
}

/// The largest magnitude in an array.
pub(super) fn magnitude(dtype: DType, bytes: &[u8]) -> f64 {
    numbers(&excerpt(dtype, bytes)).1
}

struct Tally {
    len: usize,
    seen: usize,
    kept: Vec<f64>,
    statistics: [[f64; LANES]; STATISTICS.len()],
}

/// The index of the kept value of this number.
fn index_kept(number: usize, len: usize) -> usize {
    if len <= VALUES_KEPT { number } else { number * (len - 1) / (VALUES_KEPT - 1) }
}

impl Tally {
    fn new(len: usize) -> Self {
        Self { len, seen: 0, kept: Vec::new(), statistics: [[0.0; LANES]; _] }
    }

    fn add(&mut self, values: &[f64]) {
        while let Some(&value) = values.get(index_kept(self.kept.len(), self.len) - self.seen) {
            self.kept.push(value);
        }
        let (share, seen, mut statistics) = (1.0 / self.len as f64, self.seen, self.statistics);
        self.seen += values.len();
        self.statistics = widely_vectorised(
            #[inline(always)]
            move || {
                let [largest, mean, weighted, not_finite] = &mut statistics;
                for (first, values) in (seen + 1..).step_by(LANES).zip(values.chunks(LANES)) {
                    for (at, &value) in values.iter().enumerate().take(LANES) {
                        let (size, number) = (value.abs(), (first as u32).wrapping_add(at as u32));
                        // Weights with no pattern show values that have only moved.
                        let weight = f64::from(number.wrapping_mul(0x9E37_79B9)) / 4294967296.0;
                        let part = if value.is_finite() { value * share } else { 0.0 };
                        let is_largest = value.is_finite() & (size > largest[at]);
                        largest[at] = if is_largest { size } else { largest[at] };
                        mean[at] += part;
                        weighted[at] += part * weight;
                        not_finite[at] += if value.is_finite() { 0.0 } else { 1.0 };
                    }
                }
                statistics
            },
        );
    }

    fn end(mut self) -> Excerpt {
        if self.len > VALUES_KEPT {
            let [largest, sums @ ..] = self.statistics;
            self.kept.push(largest.into_iter().fold(0.0, f64::max));
            self.kept.extend(sums.map(|lanes| lanes.iter().sum::<f64>()));
        }
        let numbers = Vec::from_iter(self.kept.iter().map(|&number| text(number)));
        Excerpt { len: self.len, numbers: numbers.join(" ") }
    }
}

/// It is exact, and short.
fn text(number: f64) -> String {
    let text = format!("{number:?}");
    text.strip_suffix(".0").unwrap_or(&text).to_owned()
}

/// All its numbers, and the largest finite magnitude among them.
fn numbers(excerpt: &Excerpt) -> (Vec<f64>, f64) {
    let all = Vec::from_iter(excerpt.numbers.split(' ').filter_map(|it| it.parse::<f64>().ok()));
    let values = all.iter().take(VALUES_KEPT + 1).filter(|it| it.is_finite());
    let largest = values.fold(0.0, |largest, it| it.abs().max(largest));
    (all, largest)
}

/// What counts as rounding in one result.
#[derive(Clone, Copy)]
pub(super) struct Rounding {
    /// A share of the largest magnitude.
    relative: f64,
    absolute: f64,
}

impl Rounding {
    /// On the same kind of processor, only the order of a few operations may differ.
    pub(super) fn of(dtype: DType) -> Self {
        let relative = match (dtype.part().is_float(), dtype.part().size()) {
            (false, _) => 0.0,
            (true, 2) => 4e-3,
            (true, 4) => 1e-5,
            (true, _) => 1e-6,
        };
        Self { relative, absolute: 0.0 }
    }

    /// On another, a fit may end a step sooner, a rounded integer may be the next one, and a
    /// residual may be all noise. `input` is the largest magnitude that the hook was given.
    pub(super) fn on_another_processor(dtype: DType, input: f64) -> Self {
        let absolute = match (dtype.part().is_float(), dtype.part().size()) {
            (false, _) if dtype == DType::Bool => 0.0,
            (false, _) => 1.0,
            (true, 8) => input * f64::EPSILON * 64.0,
            (true, _) => input * f64::from(f32::EPSILON) * 8.0,
        };
        Self { relative: Self::of(dtype).relative.max(1e-3), absolute }
    }

    /// Such as `had 3 as its value 2, and now has 4`, unless they agree.
    pub(super) fn difference(self, was: &Excerpt, is: &Excerpt) -> Option<String> {
        if was.len != is.len {
            return Some(format!("had {} value(s), and now has {}", was.len, is.len));
        }
        let ((old, largest), (new, _)) = (numbers(was), numbers(is));
        let differs = |(at, (&old, &new)): (usize, (&f64, &f64))| {
            // A mean over many values moves little when a few of them change.
            let scale = if at > VALUES_KEPT {
                old.abs().max(largest / (was.len as f64).sqrt())
            } else {
                largest
            };
            let is_close = (old - new).abs() <= self.relative * scale + self.absolute;
            !(is_close || old == new || old.is_nan() && new.is_nan())
        };
        let at = old.iter().zip(&new).enumerate().position(differs)?;
        let (old, new) = (text(old[at]), text(new[at]));
        Some(match at.checked_sub(VALUES_KEPT) {
            _ if was.len == 1 => format!("was {old} and is now {new}"),
            None => {
                format!("had {old} as its value {}, and now has {new}", index_kept(at, was.len))
            }
            Some(at) => format!("had {old} as {}, and now has {new}", STATISTICS[at]),
        })
    }
}
