//! What `vgs`, `lvs` and `pvs` say.

use std::{path::PathBuf, str::FromStr};

use anyhow::{Context, Result, bail};
use berth_model::Bytes;
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, Error},
};

pub const GROUP_FIELDS: &str = "vg_name,vg_uuid,vg_attr,vg_size,vg_free,vg_extent_size,lv_count,max_lv";
pub const LV_FIELDS: &str = "lv_name,lv_uuid,vg_name,vg_uuid,lv_attr,lv_size,pool_lv,data_percent,metadata_percent,\
    lv_metadata_size,lv_profile,vg_profile,lv_tags";
pub const DISK_FIELDS: &str = "pv_uuid,vg_uuid,pv_attr,pv_free,pv_major,pv_minor";

#[derive(Debug, Default, PartialEq)]
pub struct Report {
    pub groups: Vec<Group>,
    pub lvs: Vec<Lv>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Group {
    #[serde(rename = "vg_name")]
    pub name: String,
    #[serde(rename = "vg_uuid", default)]
    pub uuid: String,
    #[serde(rename = "vg_attr")]
    pub attributes: String,
    #[serde(rename = "vg_size", deserialize_with = "bytes")]
    pub size: Bytes,
    #[serde(rename = "vg_free", deserialize_with = "bytes")]
    pub free: Bytes,
    #[serde(rename = "vg_extent_size", default, deserialize_with = "bytes")]
    pub extent: Bytes,
    #[serde(deserialize_with = "number")]
    pub lv_count: u32,
    /// Zero for no limit.
    #[serde(default, deserialize_with = "number")]
    pub max_lv: u32,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Lv {
    #[serde(rename = "lv_name")]
    pub name: String,
    #[serde(rename = "lv_uuid", default)]
    pub uuid: String,
    #[serde(rename = "vg_name")]
    pub group: String,
    #[serde(rename = "vg_uuid", default)]
    pub group_uuid: String,
    #[serde(rename = "lv_attr")]
    pub attributes: String,
    #[serde(rename = "lv_size", deserialize_with = "bytes")]
    pub size: Bytes,
    #[serde(rename = "pool_lv")]
    pub thin_pool: String,
    #[serde(deserialize_with = "percent")]
    pub data_percent: Option<f64>,
    #[serde(deserialize_with = "percent")]
    pub metadata_percent: Option<f64>,
    #[serde(rename = "lv_metadata_size", default)]
    pub metadata_size: String,
    #[serde(default)]
    pub lv_profile: String,
    #[serde(default)]
    pub vg_profile: String,
    #[serde(rename = "lv_tags", default)]
    pub tags: String,
    /// For a thin pool: the use in percent above which LVM makes no volume in it. It is a setting, and not reported.
    #[serde(skip)]
    pub autoextend_threshold: Option<f64>,
}

/// A physical volume.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Disk {
    pv_uuid: String,
    pub vg_uuid: String,
    pv_attr: String,
    #[serde(deserialize_with = "bytes")]
    pv_free: Bytes,
    pv_major: String,
    pv_minor: String,
}

impl Report {
    pub fn parse(vgs: &str, lvs: &str) -> Result<Self> {
        let mut lvs: Vec<Lv> = rows(lvs, "lv").context("cannot understand lvs")?;
        lvs.retain(|lv| !lv.name.starts_with('['));
        Ok(Self { groups: rows(vgs, "vg").context("cannot understand vgs")?, lvs })
    }

    /// A group's free space includes disks that `pvchange --allocatable n` has closed.
    pub fn leave_out_unallocatable(&mut self, disks: &[Disk]) {
        for group in &mut self.groups {
            let closed = disks.iter().filter(|disk| disk.vg_uuid == group.uuid && !has(&disk.pv_attr, 1, "a"));
            group.free -= closed.map(|disk| disk.pv_free).sum();
        }
    }
}

impl Disk {
    pub fn parse_all(pvs: &str) -> Result<Vec<Self>> {
        rows(pvs, "pv").context("cannot understand pvs")
    }

    /// As `major:minor`.
    pub fn number(&self) -> String {
        format!("{}:{}", self.pv_major, self.pv_minor)
    }

    pub fn is_listed_in(&self, devices_file: &str) -> bool {
        let field = format!("PVID={}", self.pv_uuid.replace('-', ""));
        devices_file.lines().filter(|line| !line.starts_with('#')).flat_map(str::split_whitespace).any(|it| it == field)
    }
}

/// LVM's JSON is often invalid as a whole, with hints and prefixes in it, but each row is one object on one line.
fn rows<T: DeserializeOwned>(text: &str, section: &str) -> Result<Vec<T>> {
    let heading = format!("\"{section}\": [");
    let mut rows = Vec::new();
    for line in text.lines().map(str::trim_end).skip_while(|line| !line.ends_with(&heading)).skip(1) {
        let line = line.trim_end_matches(',');
        if let Some(start) = line.find("{\"") {
            // No field that is read can hold a backslash, and others have held illegal escapes.
            let row = line[start..].replace("\\\"", "").replace('\\', "");
            rows.push(serde_json::from_str(&row).with_context(|| format!("in {row:.300}"))?);
        } else if line.split_whitespace().next_back() == Some("]") {
            return Ok(rows);
        }
    }
    bail!("there is no complete report in {text:.300}")
}

fn number<'de, D: Deserializer<'de>, T: FromStr>(field: D) -> Result<T, D::Error> {
    let text = String::deserialize(field)?;
    text.parse().map_err(|_| D::Error::custom(format!("{text:?} is not a whole number")))
}

fn bytes<'de, D: Deserializer<'de>>(field: D) -> Result<Bytes, D::Error> {
    number(field).map(Bytes::new)
}

/// NaN would count as below every threshold.
fn percent<'de, D: Deserializer<'de>>(field: D) -> Result<Option<f64>, D::Error> {
    Ok(String::deserialize(field)?.replace(',', ".").parse().ok().filter(|percent: &f64| percent.is_finite()))
}

/// Places and letters are those of vgs(8) and lvs(8).
fn has(attributes: &str, place: usize, letters: &str) -> bool {
    attributes.chars().nth(place - 1).is_some_and(|letter| letters.contains(letter))
}

impl Group {
    pub fn is_writable(&self) -> bool {
        has(&self.attributes, 1, "w")
    }

    pub fn is_partial(&self) -> bool {
        has(&self.attributes, 4, "p")
    }

    pub fn is_exported_or_shared(&self) -> bool {
        has(&self.attributes, 3, "x") || has(&self.attributes, 6, "cs")
    }
}

impl Lv {
    pub fn path(&self) -> String {
        format!("{}/{}", self.group, self.name)
    }

    pub fn device_node(&self) -> PathBuf {
        format!("/dev/mapper/{}-{}", self.group.replace('-', "--"), self.name.replace('-', "--")).into()
    }

    /// What the kernel knows the active volume by.
    pub fn dm_uuid(&self) -> String {
        format!("LVM-{}{}", self.group_uuid.replace('-', ""), self.uuid.replace('-', ""))
    }

    pub fn retag(&mut self, removed: &[String], added: &[String]) {
        let kept = self.tags.split(',').filter(|tag| !removed.iter().any(|removed| removed == tag));
        self.tags = Vec::from_iter(kept.chain(added.iter().map(String::as_str))).join(",");
    }

    /// The name of its metadata profile, or an empty one.
    pub fn profile(&self) -> &str {
        if self.lv_profile.is_empty() { &self.vg_profile } else { &self.lv_profile }
    }

    /// For a thin pool: the use of its metadata at which LVM makes no volume. It keeps 4Mi free, or a quarter if less.
    pub fn metadata_limit(&self) -> f64 {
        self.metadata_size
            .parse()
            .map_or(100.0, |size: f64| 100.0 - (100.0 * Bytes::mib(4).get() as f64 / size).min(25.0))
    }

    pub fn has_tag(&self, wanted: &str) -> bool {
        self.tags.split(',').any(|tag| tag == wanted)
    }

    pub fn is_thin_pool(&self) -> bool {
        has(&self.attributes, 1, "t")
    }

    /// A cached volume names a pool too, but is not thin.
    pub fn is_thin(&self) -> bool {
        has(&self.attributes, 7, "t") && !self.thin_pool.is_empty()
    }

    /// Linear, striped, mirrored or thin, as opposed to a pool or a thick snapshot.
    pub fn stands_alone(&self) -> bool {
        has(&self.attributes, 1, "-rRmMV")
    }

    pub fn has_thick_snapshots(&self) -> bool {
        has(&self.attributes, 1, "oO")
    }

    pub fn is_inactive(&self) -> bool {
        has(&self.attributes, 5, "-")
    }

    pub fn is_suspended(&self) -> bool {
        has(&self.attributes, 5, "s")
    }

    pub fn zeroes_new_blocks(&self) -> bool {
        has(&self.attributes, 8, "z")
    }

    pub fn skips_activation(&self) -> bool {
        has(&self.attributes, 10, "k")
    }

    pub fn is_partial(&self) -> bool {
        has(&self.attributes, 9, "p")
    }

    pub fn needs_repair(&self) -> bool {
        has(&self.attributes, 5, "cC") || has(&self.attributes, 9, "FMX")
    }
}
