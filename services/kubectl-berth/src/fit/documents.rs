//! Splits YAML or JSON into documents, reading scalars as kubectl does.

use anyhow::{Result, anyhow};
use serde_json::Value;
use serde_saphyr::{DuplicateKeyPolicy, NonFiniteFloatPolicy, Options};

use super::files::Input;

/// Enough for one `List` of the largest input. Aliases have limits of their own.
const MAX_YAML_EVENTS: usize = 4_000_000;

/// Each document that is not empty, with words that say where it is.
pub fn split(Input { name, content }: &Input) -> Result<Vec<(String, Value)>> {
    // JSON values that follow one another, as jq prints them, are not YAML.
    let json = serde_json::Deserializer::from_slice(content).into_iter::<Value>().map(Result::ok);
    let documents: Vec<Result<Value, String>> = match json.collect::<Option<Vec<_>>>() {
        Some(values) => values.into_iter().filter(|value| !value.is_null()).map(Ok).collect(),
        None => yaml(content),
    };
    let located = documents.into_iter().enumerate().map(|(index, document)| {
        let place = format!("{name}, document {}", index + 1);
        match document {
            Ok(value) => Ok((place, value)),
            Err(cause) if is_template(content) => {
                Err(anyhow!("{place}: {cause}; if this is a Helm template, pass the output of `helm template`"))
            }
            Err(cause) => Err(anyhow!("{place}: {cause}")),
        }
    });
    located.collect()
}

/// Stops after the first error.
fn yaml(mut content: &[u8]) -> Vec<Result<Value, String>> {
    let mut options = Options::default();
    // Charts often repeat a label, and `defaultMode: 0644` is octal.
    (options.duplicate_keys, options.legacy_octal_numbers) = (DuplicateKeyPolicy::LastWins, true);
    (options.non_finite_float_policy, options.with_snippet) = (NonFiniteFloatPolicy::AsString, false);
    if let Some(budget) = &mut options.budget {
        (budget.max_events, budget.max_nodes) = (MAX_YAML_EVENTS, MAX_YAML_EVENTS);
        budget.enforce_alias_anchor_ratio = false;
    }
    let mut documents = Vec::new();
    for document in serde_saphyr::read_with_options(&mut content, options) {
        documents.push(document.map_err(|error| error.to_string()));
        if documents.last().is_some_and(Result::is_err) {
            break;
        }
    }
    documents
}

fn is_template(content: &[u8]) -> bool {
    content.windows(2).any(|pair| pair == b"{{")
}
