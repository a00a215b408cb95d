//! The entries that choose volume groups and thin pools.

use std::{fmt, path::PathBuf};

use anyhow::{Context, Result, ensure};
use berth_crds::Portion;
use berth_model::{PoolKind, Ratio};
use regex::Regex;

#[derive(Clone, Debug)]
pub struct LvmConfig {
    pub kind: PoolKind,
    text: String,
    /// `None` if the text is a name.
    pattern: Option<Regex>,
    pub thin: ThinLimits,
    pub reserve: Option<Portion>,
    /// Devices that are the node's own, though they are of a kind that volumes are.
    pub devices: Vec<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ThinLimits {
    pub overcommit: Ratio,
    /// The percentages of use at which the pool stops taking volumes.
    pub data_threshold: f64,
    pub metadata_threshold: f64,
}

impl ThinLimits {
    pub fn read(overcommit: Option<&str>, data: Option<&str>, metadata: Option<&str>) -> Result<Self> {
        Ok(Self {
            overcommit: overcommit.map_or(Ok(Ratio::ONE), str::parse).context("overcommit")?,
            data_threshold: data.map_or(Ok(90.0), percentage).context("dataThreshold")?,
            metadata_threshold: metadata.map_or(Ok(80.0), percentage).context("metadataThreshold")?,
        })
    }
}

fn percentage(text: &str) -> Result<f64> {
    // "0.9" is far likelier to mean 90% than what it says.
    let number = text.trim().trim_end_matches('%').trim().parse().ok().filter(|it| *it > 1.0 && *it <= 100.0);
    number.with_context(|| format!("{text:?} is not a percentage above 1 and up to 100, such as 90%"))
}

impl LvmConfig {
    pub fn named(kind: PoolKind, text: &str, thin: ThinLimits) -> Result<Self> {
        let text = text.trim();
        let text = text.strip_prefix("/dev/").unwrap_or(text).trim_end_matches('/');
        let is_name = |part: &str| {
            !part.is_empty() && part.chars().all(|letter| letter.is_ascii_alphanumeric() || "+_.-".contains(letter))
        };
        let (parts, form) = if kind == PoolKind::Thin { (2, "GROUP/POOL") } else { (1, "one name") };
        ensure!(
            text.split('/').count() == parts && text.split('/').all(is_name),
            "write {form}, in letters, digits, '+', '_', '.' and '-'"
        );
        Ok(Self { kind, text: text.into(), pattern: None, thin, reserve: None, devices: Vec::new() })
    }

    /// The pattern must match a whole name, so that `data` does not take the group `data-os`.
    pub fn matching(kind: PoolKind, text: &str, thin: ThinLimits) -> Result<Self> {
        let text = text.trim();
        ensure!(!text.is_empty(), "the pattern is empty");
        Regex::new(text)?;
        let pattern = Some(Regex::new(&format!("^(?:{text})$"))?);
        Ok(Self { kind, text: text.into(), pattern, thin, reserve: None, devices: Vec::new() })
    }

    pub fn on_devices(self, devices: &[String]) -> Result<Self> {
        let read = |text: &String| {
            let path = PathBuf::from(text.trim());
            ensure!(path.starts_with("/dev"), "the device {text:?} must be a path in /dev");
            Ok(path)
        };
        Ok(Self { devices: devices.iter().map(read).collect::<Result<_>>()?, ..self })
    }

    pub fn chooses(&self, kind: PoolKind, name: &str) -> bool {
        kind == self.kind && self.pattern.as_ref().map_or(self.text == name, |pattern| pattern.is_match(name))
    }

    pub fn is_pattern(&self) -> bool {
        self.pattern.is_some()
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn subject(&self) -> String {
        let noun = if self.kind == PoolKind::Thin { "thin pool" } else { "volume group" };
        format!("{noun} {} {}", if self.is_pattern() { "matching" } else { "named" }, self.text)
    }
}

impl fmt::Display for LvmConfig {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.subject())?;
        let ThinLimits { overcommit, data_threshold, metadata_threshold } = self.thin;
        if self.kind == PoolKind::Thin {
            write!(
                out,
                ", overcommit {overcommit}, up to {data_threshold}% of data and {metadata_threshold}% of metadata"
            )?;
        }
        self.devices.iter().try_for_each(|device| write!(out, ", trusting {}", device.display()))
    }
}
