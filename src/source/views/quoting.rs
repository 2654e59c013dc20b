//! Names and labels in quotes, which may hold the commas and colons that otherwise part them.

/// Splits at each `separator` that is not in quotes. Only a quote that begins a field counts.
pub(super) fn split(text: &str, separator: char) -> Vec<&str> {
    let (mut fields, mut start) = (Vec::new(), 0);
    let (mut quote, mut is_escaped, mut begins_field) = (None, false, true);
    for (at, character) in text.char_indices() {
        match quote {
            Some(_) if is_escaped => is_escaped = false,
            Some('"') if character == '\\' => is_escaped = true,
            Some(open) if character == open => quote = None,
            None if begins_field && "\"'".contains(character) => quote = Some(character),
            None if character == separator => {
                fields.push(&text[start..at]);
                start = at + 1;
            }
            _ => {}
        }
        begins_field = ",=:".contains(character) || begins_field && character.is_whitespace();
    }
    fields.push(&text[start..]);
    fields
}

/// Without its quotes. Between double ones, a backslash escapes as in JSON.
pub(super) fn unquoted(field: &str) -> String {
    let field = field.trim();
    let single = field.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\''));
    serde_json::from_str(field).unwrap_or_else(|_| single.unwrap_or(field).to_owned())
}
