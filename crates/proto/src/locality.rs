use berth_model::{Domain, Replica, VolumeRanking, VolumeReport};

use crate::{ConversionError, report::identify, v1};

impl From<&VolumeReport> for v1::VolumeReport {
    fn from(report: &VolumeReport) -> Self {
        Self {
            volume: report.volume.to_string(),
            version: Some(report.version.into()),
            replicas: encode(&report.replicas),
        }
    }
}

impl TryFrom<v1::VolumeReport> for VolumeReport {
    type Error = ConversionError;

    fn try_from(report: v1::VolumeReport) -> Result<Self, ConversionError> {
        let (volume, version) = identify(report.volume, report.version)?;
        Ok(Self { volume, version, replicas: decode(report.replicas) })
    }
}

impl From<&VolumeRanking> for v1::VolumeRanking {
    fn from(ranking: &VolumeRanking) -> Self {
        let domain = |Domain { region, zone, rack }: &Domain| {
            let [region, zone, rack] = [region, zone, rack].map(|label| label.as_deref().map(str::to_owned));
            v1::Domain { region, zone, rack }
        };
        Self {
            volume: ranking.volume.to_string(),
            version: Some(ranking.version.into()),
            replicas: encode(&ranking.replicas),
            near: ranking.near.iter().map(domain).collect(),
            last_attached: ranking.last_attached.as_ref().map(ToString::to_string),
        }
    }
}

impl TryFrom<v1::VolumeRanking> for VolumeRanking {
    type Error = ConversionError;

    fn try_from(ranking: v1::VolumeRanking) -> Result<Self, ConversionError> {
        let domain = |v1::Domain { region, zone, rack }| {
            let [region, zone, rack] = [region, zone, rack].map(|label| label.map(Into::into));
            Domain { region, zone, rack }
        };
        let (volume, version) = identify(ranking.volume, ranking.version)?;
        let (replicas, near) = (decode(ranking.replicas), ranking.near.into_iter().map(domain).collect());
        Ok(Self { volume, version, replicas, near, last_attached: ranking.last_attached.map(Into::into) })
    }
}

fn encode(replicas: &[Replica]) -> Vec<v1::Replica> {
    replicas.iter().map(|replica| v1::Replica { node: replica.node.to_string(), current: replica.current }).collect()
}

fn decode(replicas: Vec<v1::Replica>) -> Vec<Replica> {
    replicas.into_iter().map(|replica| Replica { node: replica.node.into(), current: replica.current }).collect()
}
