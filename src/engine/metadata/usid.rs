//! Planning the USID results group: a Main dataset for each output, with its ancillaries.

use super::Gatherer;
use crate::array::{Element, LazyArray, Region, elements_mut};
use crate::error::{Error, Result};
use crate::output::metadata::{AncillaryPair, MainDataset, Names, UsidGroup};
use crate::source::{Ancillaries, ArrayLabels, UsidInput};

/// How USID spells the lack of units.
const NO_UNITS: &str = "a.u.";

impl Gatherer<'_> {
    pub(super) fn usid_group(
        &mut self,
        process: &str,
        labels: &ArrayLabels,
        input: &UsidInput,
    ) -> Result<UsidGroup> {
        let fields = self.gathered.metadata.fields[..self.layout.columns.len()].to_vec();
        let (status, outputs) = fields.split_last().expect("the status is always a column");
        let lens = [input.positions.values.shape[0], input.spectroscopic.values.shape[1]];
        let [rows, columns] = [0, 1].map(|own| {
            let axis = input.axes[own]?;
            Some(self.variables_along((&labels.names[&axis], lens[own]), labels, axis).1)
        });
        if !self.are_just(&status.dimensions, rows.as_ref()) {
            return Err(Error::input("the job's positions are not the rows of the Main dataset"));
        }
        // pyUSID splits a group's name at the hyphen, and so respells its own tools' names too.
        let tool = process.replace('-', "_");
        let name = self.names.unique(&format!("{}-{tool}_000", input.name));
        let mut group = UsidGroup { name, tool, pairs: vec![], mains: vec![], arrays: vec![] };
        let mut names = Names::new([UsidGroup::STATUS]);
        self.add_pair(&mut group, &mut names, "Position", &input.positions)?;

        let mut items: Vec<&[usize]> = Vec::new();
        for (column, output) in outputs.iter().enumerate() {
            let item = &output.dimensions[1..];
            if !items.contains(&item) {
                let steps = match self.are_just(item, columns.as_ref()) {
                    true => input.spectroscopic.clone(),
                    false => self.steps(item)?,
                };
                self.add_pair(&mut group, &mut names, "Spectroscopic", &steps)?;
                items.push(item);
            }
            let attribute = |name| output.attributes.get(name).map(String::as_str);
            group.mains.push(MainDataset {
                path: format!("{}/{}", group.name, names.unique(output.name())),
                column,
                quantity: attribute("long_name").unwrap_or(output.name()).to_owned(),
                units: attribute("units").unwrap_or(NO_UNITS).to_owned(),
                spectroscopic: 1 + items.iter().take_while(|&&known| known != item).count(),
            });
        }
        Ok(group)
    }

    /// Whether these dimensions are only the one with this digest.
    fn are_just(&self, dimensions: &[usize], digest: Option<&String>) -> bool {
        matches!(*dimensions, [only] if Some(&self.dimensions[only]) == digest)
    }

    fn add_pair(
        &mut self,
        group: &mut UsidGroup,
        names: &mut Names,
        kind: &str,
        pair: &Ancillaries,
    ) -> Result<()> {
        let paths = ["Indices", "Values"]
            .map(|part| format!("{}/{}", group.name, names.unique(&format!("{kind}_{part}"))));
        for (path, values) in paths.iter().zip([&pair.indices, &pair.values]) {
            group.arrays.push(self.gathered.store(path.clone(), values)?);
        }
        let Ancillaries { labels, units, incomplete, .. } = pair.clone();
        group.pairs.push(AncillaryPair { paths, labels, units, incomplete });
        Ok(())
    }

    /// The spectroscopic ancillaries of an item with these dimensions, the fastest first.
    fn steps(&self, item: &[usize]) -> Result<Ancillaries> {
        let (mut labels, mut units, mut rows) = (Vec::new(), Vec::new(), Vec::new());
        let mut stride = 1;
        for &index in item.iter().rev() {
            let dimension = &self.gathered.metadata.dimensions[index];
            let (coordinate, len) = (dimension.coordinate(), dimension.len);
            let numbers = coordinate.and_then(|own| self.gathered.values.get(&own.name));
            let values = numbers.map(|it| it.read_floats(&Region::whole(&[len]))).transpose()?;
            let own_units = coordinate.and_then(|own| own.attributes.get("units"));
            labels.push(dimension.name.clone());
            units.push(own_units.map_or(NO_UNITS, String::as_str).to_owned());
            rows.push(Row { stride, len, values });
            stride *= len;
        }
        if item.is_empty() {
            (labels, units) = (vec!["value".to_owned()], vec![NO_UNITS.to_owned()]);
            rows.push(Row { stride, len: 1, values: None });
        }
        Ok(Ancillaries {
            indices: table(rows.clone(), stride, |row, step| row.index(step) as u32),
            values: table(rows, stride, Row::value),
            labels,
            units,
            incomplete: Vec::new(),
        })
    }
}

/// One axis of an item that is flattened in C order.
#[derive(Clone)]
struct Row {
    stride: usize,
    len: usize,
    values: Option<Vec<f64>>,
}

impl Row {
    fn index(&self, step: usize) -> usize {
        step / self.stride % self.len
    }

    fn value(&self, step: usize) -> f64 {
        self.values.as_ref().map_or(self.index(step) as f64, |values| values[self.index(step)])
    }
}

fn table<T: Element>(rows: Vec<Row>, steps: usize, cell: fn(&Row, usize) -> T) -> LazyArray {
    LazyArray::new(T::DTYPE, vec![rows.len(), steps], move |region, target| {
        let places =
            rows[region.range(0)].iter().flat_map(|row| region.range(1).map(move |at| (row, at)));
        let cells = elements_mut(target).iter_mut().zip(places);
        cells.for_each(|(slot, (row, step))| *slot = cell(row, step));
        Ok(())
    })
}
