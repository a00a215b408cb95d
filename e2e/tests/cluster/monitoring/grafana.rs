//! What Grafana does between a dashboard's JSON and its data sources, as far as these dashboards use it.

use std::{collections::BTreeMap, fs, path::Path};

use anyhow::{Context, Result, bail, ensure};
use berth_e2e::Prometheus;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use regex::{Captures, Regex};
use serde_json::{Map, Value, json};
use sqlx::{AssertSqlSafe, PgConnection};

const RANGE: SignedDuration = SignedDuration::from_hours(1);

pub type Row = Map<String, Value>;
/// What the user has picked or typed, by variable.
pub type Choices = BTreeMap<String, String>;

pub struct Dashboard {
    variables: Vec<Value>,
    /// By title. A variable that has a query is among them, as a table named `$NAME`.
    pub panels: BTreeMap<String, Value>,
}

impl Dashboard {
    pub fn read(path: &Path) -> Result<Self> {
        let json: Value = serde_json::from_slice(&fs::read(path)?)?;
        let variables = list(&json["templating"]["list"]).to_vec();
        let lists = variables.iter().filter(|variable| variable["type"] == "query").map(|variable| {
            let (title, target) = (format!("${}", text(&variable["name"])), json!({"rawSql": variable["query"]}));
            json!({"title": title, "datasource": variable["datasource"], "targets": [target]})
        });
        let drawn = list(&json["panels"]).iter().flat_map(|panel| list(&panel["panels"]).iter().chain([panel]));
        let mut panels = BTreeMap::new();
        for panel in drawn.filter(|panel| panel["type"] != "row").cloned().chain(lists) {
            let (title, source) = (text(&panel["title"]).to_owned(), &panel["datasource"]);
            let chooses =
                |it: &Value| source["uid"] == format!("${{{}}}", text(&it["name"])) && it["query"] == source["type"];
            ensure!(variables.iter().any(chooses), "no variable chooses the data source of {title:?}");
            ensure!(panels.insert(title.clone(), panel).is_none(), "two panels are called {title:?}");
        }
        Ok(Self { variables, panels })
    }

    /// A variable in any form but `sqlstring` is an error, since its value would not be quoted.
    fn expand(&self, query: &str, choices: &Choices, now: Timestamp) -> Result<String> {
        let replacement = |found: &str| match found {
            "$__timeFrom()" => Ok(format!("'{}'", now - RANGE)),
            "$__timeTo()" => Ok(format!("'{now}'")),
            "$__interval_ms" => Ok("60000".into()),
            "$__rate_interval" => Ok("10m".into()),
            _ => {
                let is_meant = |variable: &&Value| found == format!("${{{}:sqlstring}}", text(&variable["name"]));
                let variable =
                    self.variables.iter().find(is_meant).with_context(|| format!("cannot expand {found}"))?;
                match (choices.get(text(&variable["name"])), &variable["current"]["value"]) {
                    (Some(choice), _) => Ok(quote(choice)),
                    // Grafana gives a custom value for All as it is, whatever the format.
                    (None, all) if all == "$__all" => Ok(text(&variable["allValue"]).into()),
                    (None, Value::String(default)) => Ok(quote(default)),
                    (None, _) => bail!("{found} needs a choice"),
                }
            }
        };
        let mut failure = None;
        let expanded = Regex::new(r"\$\{[^}]*\}|\$\w+(\(\))?|\[\[\w+")?.replace_all(query, |found: &Captures<'_>| {
            replacement(&found[0]).map_err(|error| failure = Some(error)).unwrap_or_default()
        });
        failure.map_or(Ok(expanded.into()), Err)
    }
}

pub enum Shown {
    Table(Vec<Row>),
    /// By name: the sum of a series of bars, and the last value of any other.
    Series(Row),
}

pub struct Grafana<'a> {
    pub database: PgConnection,
    pub prometheus: &'a Prometheus,
}

impl Grafana<'_> {
    pub async fn show(&mut self, dashboard: &Dashboard, panel: &Value, choices: &Choices) -> Result<Shown> {
        let (now, targets) = (Timestamp::now(), list(&panel["targets"]));
        let mut points = Vec::new();
        for target in targets {
            if panel["datasource"]["type"] == "prometheus" {
                points.extend(self.promql(target, &dashboard.expand(text(&target["expr"]), choices, now)?, now).await?);
                continue;
            }
            let rows = self.sql(&dashboard.expand(text(&target["rawSql"]), choices, now)?).await?;
            if target["format"] != "time_series" {
                ensure!(targets.len() == 1, "a table shows only one query");
                rows.iter().try_for_each(|row| has_overridden_columns(panel, row))?;
                return Ok(Shown::Table(rows));
            }
            points.extend(sql_points(rows)?);
        }
        let is_summed = panel["fieldConfig"]["defaults"]["custom"]["drawStyle"] == "bars";
        let mut series = Row::new();
        for (name, value) in points {
            let earlier = series.get(&name).and_then(Value::as_f64).filter(|_| is_summed);
            series.insert(name, json!(earlier.unwrap_or_default() + value));
        }
        Ok(Shown::Series(series))
    }

    async fn sql(&mut self, query: &str) -> Result<Vec<Row>> {
        let as_json = AssertSqlSafe(format!("SELECT to_jsonb(panel) FROM ({query}) AS panel"));
        let rows: Vec<Value> = sqlx::query_scalar(as_json).persistent(false).fetch_all(&mut self.database).await?;
        Ok(serde_json::from_value(rows.into())?)
    }

    async fn promql(&self, target: &Value, query: &str, now: Timestamp) -> Result<Vec<(String, f64)>> {
        let (start, end) = ((now - RANGE).to_string(), now.to_string());
        let path = if target["instant"] == true { "query" } else { "query_range" };
        let data =
            self.prometheus.get(path, &[("query", query), ("start", &start), ("end", &end), ("step", "60")]).await?;
        let placeholder = Regex::new(r"\{\{(\w+)\}\}")?;
        let mut points = BTreeMap::new();
        for series in list(&data["result"]) {
            let legend = target["legendFormat"].as_str().unwrap_or("value");
            let name =
                placeholder.replace_all(legend, |label: &Captures<'_>| text(&series["metric"][&label[1]]).to_owned());
            let last = list(&series["values"]).last().unwrap_or(&series["value"]);
            ensure!(
                points.insert(name.to_string(), text(&last[1]).parse()?).is_none(),
                "two series are called {name:?}"
            );
        }
        Ok(points.into_iter().collect())
    }
}

/// The column `metric` names a series. Without one, each column but `time` is a series.
fn sql_points(rows: Vec<Row>) -> Result<Vec<(String, f64)>> {
    let (mut points, mut latest) = (Vec::new(), Timestamp::MIN);
    for mut row in rows {
        let time: Timestamp = text(&row.remove("time").context("there is no time")?).parse()?;
        ensure!(time >= std::mem::replace(&mut latest, time), "the rows are not in order of time");
        let metric = row.remove("metric");
        for (column, value) in row {
            let value = value.as_f64().with_context(|| format!("{column} is {value}, which cannot be drawn"))?;
            points.push((metric.as_ref().map_or(column, |metric| text(metric).into()), value));
        }
    }
    Ok(points)
}

/// Grafana passes over an override that matches nothing, and the column would lose its unit or link unnoticed.
fn has_overridden_columns(panel: &Value, row: &Row) -> Result<()> {
    for matcher in list(&panel["fieldConfig"]["overrides"]).iter().map(|it| &it["matcher"]) {
        for column in text(&matcher["options"]).trim_start_matches("/^(").trim_end_matches(")$/").split('|') {
            ensure!(row.contains_key(column), "an override names {column:?}, which is no column");
        }
    }
    Ok(())
}

fn quote(value: &str) -> String {
    format!("'{}'", value.replace('\'', "''"))
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
