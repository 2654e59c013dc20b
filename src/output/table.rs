//! Tables for a terminal, in which users' text stays text.

use console::measure_text_width;

/// With escapes for whatever would move the cursor or turn the direction of writing.
pub(crate) fn printable(text: &str) -> String {
    let acts =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let spelled = |c: char| if acts(c) { c.escape_default().collect() } else { String::from(c) };
    if text.contains(acts) { text.chars().map(spelled).collect() } else { text.to_owned() }
}

/// A line for each row. Its first `text_columns` cells are text, and the others are numbers. Its
/// remark follows the last cell that it has.
pub(crate) fn table(rows: &[(Vec<String>, String)], text_columns: usize) -> String {
    let cells = |(cells, _): &(Vec<String>, _)| cells.iter().map(|it| printable(it)).collect();
    let cells: Vec<Vec<_>> = rows.iter().map(cells).collect();
    let width = |column| {
        let cells = cells.iter().filter_map(|row| row.get(column));
        cells.map(|cell: &String| measure_text_width(cell)).max()
    };
    let widths: Vec<_> = (0..).map_while(width).collect();
    let line = |(cells, (_, remark)): (&Vec<String>, &(_, String))| {
        let padded = cells.iter().zip(&widths).enumerate().map(|(column, (cell, width))| {
            let room = " ".repeat(width - measure_text_width(cell));
            if column < text_columns { format!("{cell}{room}") } else { format!("{room}{cell}") }
        });
        let cells: Vec<_> = padded.chain([printable(remark)]).collect();
        format!("{}\n", cells.join("  ").trim_end())
    };
    cells.iter().zip(rows).map(line).collect()
}
