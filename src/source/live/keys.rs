//! The datasets of `--ready`, which are not 0 where a position is written.

use std::sync::Arc;

use super::Live;
use crate::array::shape_text;
use crate::error::{Context, Error, Result};
use crate::option::names::READY;
use crate::source::description::{resized, sliced};
use crate::source::opening::{is_pattern, without_slice};
use crate::source::{
    ArrayPath, AxisSlice, DeclaredMask, OpenOptions, Opening, Selection, Source, View,
};

pub(in crate::source) struct Keys(pub Vec<Arc<dyn Source>>);

impl Keys {
    /// `path` is a dataset, or a group of them.
    pub(in crate::source) fn open(
        path: &ArrayPath,
        live: Live,
        open: impl Fn(&ArrayPath, OpenOptions<'_>) -> Result<Arc<dyn Source>>,
    ) -> Result<Self> {
        let mut paths = Vec::new();
        let is_plain = without_slice(path).1.is_none() && !is_pattern(path);
        if path.dataset().is_some() && is_plain {
            let listed = Opening::default().list(path).map(|it| it.entries).unwrap_or_default();
            let is_key = |name: &str| listed.len() == 1 || !super::ending::is_flag(name);
            let keys = listed.iter().filter(|it| is_key(&it.path));
            paths.extend(keys.map(|it| ArrayPath::new(path.file(), &it.path)));
        }
        if paths.is_empty() {
            paths.push(path.clone());
        }
        let options = OpenOptions { skips_absent: true, live, ..OpenOptions::default() };
        paths.iter().map(|it| open(it, options)).collect::<Result<_>>().map(Self).context(READY)
    }

    /// For each key, a mask of what is not ready in an input of `shape`. Its first `scan_axes`
    /// come of `--scan-shape`. What a key does not reach is not ready.
    pub(in crate::source) fn masks(
        &self,
        shape: &[usize],
        scan_axes: usize,
    ) -> Result<Vec<DeclaredMask>> {
        self.0.iter().map(|key| mask_of(key, shape, scan_axes).context(READY)).collect()
    }
}

fn mask_of(key: &Arc<dyn Source>, shape: &[usize], scan_axes: usize) -> Result<DeclaredMask> {
    let (path, stored) = (&key.info().path, &key.info().shape);
    // Some writers give a key all the axes of the frames, with lengths of 1.
    let count = stored.iter().rposition(|&len| len != 1).map_or(1, |axis| axis + 1);
    let is_flat = count == 1 && scan_axes > 1;
    let wanted = match is_flat {
        true => vec![shape[..scan_axes].iter().product()],
        false => shape.iter().take(count).copied().collect(),
    };
    if stored.is_empty() || wanted.len() != count || stored[1..count] != wanted[1..] {
        let [stored, shape] = [stored, shape].map(shape_text);
        return Err(Error::input(format!(
            "{path} has shape {stored}, but must lie along the first axes of the input, {shape}"
        )));
    }
    let slice = |(axis, &len)| AxisSlice { dropped: axis >= count, ..AxisSlice::all(len) };
    let slices = Vec::from_iter(stored.iter().enumerate().map(slice));
    let zeros = DeclaredMask::zeros_of("", Selection::whole(key.clone()))?.open()?;
    let zeros = resized(sliced(zeros, slices), wanted[0], vec![1]);
    let name = "what is not ready".to_owned();
    let mask = DeclaredMask::new(name, (0..count).collect(), move || Ok(zeros.clone()));
    let split = is_flat.then(|| mask.through(&View::SplitFirst(shape[..scan_axes].to_vec())));
    Ok(split.flatten().unwrap_or(mask).of_positions())
}
