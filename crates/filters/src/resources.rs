//! CPU, memory and whatever else a node counts.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow};
use berth_model::{Bytes, drivers::topolvm};
use k8s_openapi::{
    api::core::v1::{PodSpec, ResourceRequirements},
    apimachinery::pkg::api::resource::Quantity,
};

pub const PODS: &str = "pods";
const CPU: &str = "cpu";

/// CPU in thousandths, all else in whole units.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Resources(BTreeMap<String, u64>);

impl Resources {
    pub fn read(quantities: Option<&BTreeMap<String, Quantity>>) -> Result<Self> {
        let read = |(name, Quantity(text)): (&String, &Quantity)| {
            let text = text.trim();
            let amount = Bytes::from_quantity(text)
                .and_then(|whole| if name == CPU { Bytes::from_quantity(&thousandfold(text)) } else { Ok(whole) })
                .map_err(|_| anyhow!("{name}: {text:?} is not a quantity such as 500m, 2 or 512Mi"))?;
            Ok((name.clone(), amount.get()))
        };
        quantities.into_iter().flatten().map(read).collect::<Result<_>>().map(Self)
    }

    /// Init containers run one at a time, each beside the sidecars that started before it.
    pub fn requested_by(pod: &PodSpec) -> Result<Self> {
        let (mut running, mut peak) = (Self::default(), Self::default());
        for container in pod.init_containers.iter().flatten() {
            let mut during = Self::of(container.resources.as_ref())?;
            during.add(&running);
            match container.restart_policy.as_deref() {
                Some("Always") => running = during,
                _ => peak.raise_to(&during),
            }
        }
        for container in &pod.containers {
            running.add(&Self::of(container.resources.as_ref())?);
        }
        running.raise_to(&peak);
        if let Some(whole) = &pod.resources {
            for (name, limit) in Self::read(whole.limits.as_ref())?.0 {
                running.0.entry(name).or_insert(limit);
            }
            running.0.extend(Self::read(whole.requests.as_ref())?.0);
        }
        running.add(&Self::read(pod.overhead.as_ref())?);
        running.0.retain(|name, _| !topolvm::RESOURCES.contains(&name.as_str()));
        running.0.insert(PODS.into(), 1);
        Ok(running)
    }

    /// A limit stands in for a request that is left out.
    fn of(container: Option<&ResourceRequirements>) -> Result<Self> {
        let mut all = Self::read(container.and_then(|container| container.limits.as_ref()))?;
        all.0.extend(Self::read(container.and_then(|container| container.requests.as_ref()))?.0);
        Ok(all)
    }

    pub fn get(&self, name: &str) -> u64 {
        self.0.get(name).copied().unwrap_or_default()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, u64)> {
        self.0.iter().map(|(name, amount)| (name.as_str(), *amount))
    }

    pub fn add(&mut self, other: &Self) {
        self.combine(other, u64::saturating_add);
    }

    pub fn subtract(&mut self, other: &Self) {
        self.combine(other, u64::saturating_sub);
    }

    fn raise_to(&mut self, other: &Self) {
        self.combine(other, u64::max);
    }

    fn combine(&mut self, other: &Self, with: fn(u64, u64) -> u64) {
        for (name, amount) in &other.0 {
            let own = self.0.entry(name.clone()).or_default();
            *own = with(*own, *amount);
        }
    }

    pub fn lacking(&self, allocatable: &Self, requested: &Self) -> Option<&str> {
        let left = |name| allocatable.get(name).saturating_sub(requested.get(name));
        self.0.iter().find(|(name, amount)| **amount > left(name)).map(|(name, _)| name.as_str())
    }
}

/// Moves the decimal point of a valid quantity, which loses no precision.
fn thousandfold(quantity: &str) -> String {
    let number_ends = quantity.find(|letter: char| letter.is_ascii_alphabetic()).unwrap_or(quantity.len());
    let (number, suffix) = quantity.split_at(number_ends);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let fraction = format!("{fraction:0<4}");
    format!("{whole}{}.{}{suffix}", &fraction[..3], &fraction[3..])
}
