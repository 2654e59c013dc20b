//! The names and coordinates of a result's axes, for options that speak of those.

use super::ResultFiles;
use crate::output::MergedArray;
use crate::source::{ArrayDescription, ArrayLabels, AxisValues, AxisVariable, Declared, Selection};

impl ResultFiles<'_> {
    /// It has only the axes of the array at `path`, and says nothing of its values.
    pub(crate) fn axes_of(&self, path: &str) -> ArrayDescription {
        let field = self.metadata.fields.iter().find(|field| field.path == path);
        let numbers = field.iter().flat_map(|field| &field.dimensions);
        let dimensions = Vec::from_iter(numbers.map(|&it| self.metadata.dimensions[it].clone()));
        let (file, is_recorded) = (self.merged.clone().unwrap_or_default(), self.is_recorded);
        let held = self.of_round.clone().unwrap_or_default();
        ArrayDescription::new(Declared::default(), move || {
            let mut labels = ArrayLabels::default();
            if !is_recorded {
                labels.warnings.push("a job has its axes only once it has finished".into());
            }
            for (axis, dimension) in dimensions.into_iter().enumerate() {
                labels.names.insert(axis, dimension.name);
                for variable in dimension.variables {
                    let (name, attributes) = (variable.name, variable.attributes);
                    let values =
                        variable.labels.map(AxisValues::Labels).map(Ok).unwrap_or_else(|| {
                            let array = held.get(&name).cloned();
                            let array = array.map_or_else(|| MergedArray::open(&file, &name), Ok);
                            array.map(|it| AxisValues::Numbers(Selection::whole(it.0).into()))
                        });
                    match values {
                        Ok(values) => {
                            let variable = AxisVariable { name, attributes, values };
                            labels.coordinates.push((vec![axis], variable));
                        }
                        Err(error) => labels.warnings.push(error.to_string()),
                    }
                }
            }
            labels
        })
    }
}
