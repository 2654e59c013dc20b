//! Parsing flags and wording messages, for several processes.

/// Parses numbers with commas between.
pub(super) fn finite_numbers<const COUNT: usize>(text: &str) -> Result<[f64; COUNT], String> {
    let number = |part: &str| part.trim().parse().ok().filter(|it: &f64| it.is_finite());
    let numbers = text.split(',').map(number).collect::<Option<Vec<_>>>();
    let numbers = numbers.and_then(|all| all.try_into().ok());
    numbers.ok_or_else(|| format!("expected {COUNT} numbers with commas between"))
}

/// A shape as NumPy prints it: `(3, 4)`, `(3,)`.
pub(super) fn shape_text(shape: &[usize]) -> String {
    match shape {
        [len] => format!("({len},)"),
        _ => format!("({})", Vec::from_iter(shape.iter().map(usize::to_string)).join(", ")),
    }
}
