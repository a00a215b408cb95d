//! Label selectors as `kubectl -l` takes them.

use berth_model::LabelSelector;
use serde_json::{Value, json};

pub fn parse(text: &str) -> Result<LabelSelector, String> {
    let mut depth = 0;
    let terms = text.split(|letter| {
        depth += i32::from(letter == '(') - i32::from(letter == ')');
        letter == ',' && depth == 0
    });
    let read = |term: &str| {
        let expected = "expected KEY=VALUE, KEY!=VALUE, KEY in (A,B), KEY notin (A,B), KEY or !KEY";
        requirement(term.trim()).ok_or_else(|| format!("cannot read {:?}: {expected}", term.trim()))
    };
    let requirements = terms.map(read).collect::<Result<Vec<_>, _>>()?;
    serde_json::from_value(json!({"matchExpressions": requirements})).map_err(|error| error.to_string())
}

fn requirement(term: &str) -> Option<Value> {
    let (key, operator, values) = if let Some((head, list)) = term.strip_suffix(')').and_then(|it| it.split_once('(')) {
        let (key, word) = head.trim().split_once(char::is_whitespace)?;
        let operator = ["In", "NotIn"].into_iter().find(|known| known.eq_ignore_ascii_case(word.trim()))?;
        (key, operator, list.split(',').map(str::trim).collect())
    } else if let Some((key, value)) = term.split_once("!=") {
        (key, "NotIn", vec![value.trim()])
    } else if let Some((key, value)) = term.split_once("==").or(term.split_once('=')) {
        (key, "In", vec![value.trim()])
    } else {
        term.strip_prefix('!').map_or((term, "Exists", Vec::new()), |key| (key, "DoesNotExist", Vec::new()))
    };
    let is_word = |word: &str| word.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_./".contains(letter));
    let is_valid = !key.trim().is_empty() && is_word(key.trim()) && values.iter().all(|value| is_word(value));
    is_valid.then(|| json!({"key": key.trim(), "operator": operator, "values": values}))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_kubectls_is_read_and_others_are_refused() {
        let labels = [("example.com/zone", "a"), ("disk", "ssd")].map(|(key, value)| (key.into(), value.into())).into();
        let matches = |text| parse(text).unwrap().matches(&labels);
        assert!(
            ["disk=ssd", " disk == ssd ,!gpu", "example.com/zone in (b, a),disk", "disk NOTIN(hdd)", "x!=y"]
                .into_iter()
                .all(matches)
        );
        assert!(!["disk=hdd", "disk,gpu", "!disk", "disk!=ssd", "disk notin (ssd,hdd)"].into_iter().any(matches));
        assert!(["", "=a", "a=b=c", "a in b", "a of (b)", "a in (b"].iter().all(|text| parse(text).is_err()));
    }
}
