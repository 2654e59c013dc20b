//! Saying how two fingerprints differ.

use super::Fingerprint;

const MOST_SHOWN: usize = 120;

fn shown(value: Option<&str>) -> String {
    match value {
        Some(text) if text.chars().count() > MOST_SHOWN => {
            text.chars().take(MOST_SHOWN - 3).chain("...".chars()).collect()
        }
        Some(text) => text.to_owned(),
        None => "not set".to_owned(),
    }
}

/// Names only what one side applies to the values and the other does not.
fn of_values(was: Option<&str>, now: Option<&str>) -> String {
    let [was, now] = [was, now].map(|it| Vec::from_iter(it.iter().flat_map(|it| it.split(", "))));
    let only = |own: &[&str], other: &[&str]| {
        let own = Vec::from_iter(own.iter().copied().filter(|it| !other.contains(it)));
        (!own.is_empty()).then(|| shown(Some(&own.join(", "))))
    };
    // `--values` turns all that a file declares on or off. Other options name themselves.
    let is_declared = |all: &[&str]| all.first().is_some_and(|it| !it.starts_with("--"));
    let hint = if is_declared(&was) == is_declared(&now) { "" } else { " (see --values)" };
    let change = match (only(&was, &now), only(&now, &was)) {
        (Some(was), Some(now)) => format!("the values were read with {was}, and now with {now}"),
        (Some(was), None) => format!("the values were read with {was}, and now are not"),
        (None, Some(now)) => format!("the values are now read with {now}, and were not before"),
        (None, None) => "the values are read in another way".to_owned(),
    };
    change + hint
}

impl Fingerprint {
    /// One phrase for each thing that `now` has otherwise, unless it follows from another.
    pub(crate) fn differences(&self, now: &Self) -> Vec<String> {
        let mut names = Vec::from_iter(self.differing(now));
        // The selection is spelt out even where none was given, so it changes with the shape.
        if names.contains(&"the input's shape") {
            names.retain(|&name| name != "--select");
        }
        let phrase = |name: &str| {
            let [was, now] = [self, now].map(|it| it.0.get(name).map(String::as_str));
            if name.starts_with(Self::VALUES) {
                return of_values(was, now);
            }
            format!("{name} was {} and is now {}", shown(was), shown(now))
        };
        names.into_iter().map(phrase).collect()
    }
}
