//! What Berth's services say of the pools.

use anyhow::Result;
use berth_model::NodeReport;
use berth_proto::v1::{
    self, ListForecastsRequest, ListOutsideUseRequest, ListRankingsRequest, ListReportsRequest,
    ListVolumeRankingsRequest,
};
use serde::{Deserialize, Serialize};

use crate::{
    api::{Absent, all_pages, pages},
    context::Context,
};

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Figures {
    /// The pools of each node. Which classes they serve is worked out again, since a trial may add classes.
    pub reports: Vec<v1::NodeReport>,
    pub replicas: Vec<v1::VolumeRanking>,
    pub outside_use: Vec<v1::PoolOutsideUse>,
    /// Only `capacity` and `dump` read them.
    pub forecasts: Vec<v1::Forecast>,
}

impl Figures {
    /// What the gateway takes from NATS. Where no ranker is installed, the collector's reports are all there is.
    pub async fn of_ranker(context: &Context) -> Result<Self> {
        let mut ranker = match context.placement().await {
            Err(error) if error.is::<Absent>() => return Self::of_collector(context).await,
            ranker => ranker?,
        };
        let rankings = all_pages(pages!(ranker.list_rankings(ListRankingsRequest::default()).rankings)).await?;
        let report = |v1::NodeRanking { node, version, facts, pools }| v1::NodeReport {
            node,
            version,
            facts,
            pools: pools.into_iter().filter_map(|ranked| ranked.pool).collect(),
        };
        Ok(Self {
            reports: rankings.into_iter().map(report).collect(),
            replicas: all_pages(pages!(ranker.list_volume_rankings(ListVolumeRankingsRequest::default()).rankings))
                .await?,
            outside_use: all_pages(pages!(ranker.list_outside_use(ListOutsideUseRequest::default()).pools)).await?,
            forecasts: Vec::new(),
        })
    }

    /// The collector knows the pools even while the ranker or NATS is away.
    pub async fn of_collector(context: &Context) -> Result<Self> {
        let mut collector = context.capacity().await?;
        let reports = all_pages(pages!(collector.list_reports(ListReportsRequest::default()).reports)).await?;
        Ok(Self { reports, ..Self::default() })
    }

    /// Without Postgres there are none, and it warns.
    pub async fn add_forecasts(&mut self, context: &Context) {
        let read = async {
            let mut collector = context.capacity().await?;
            all_pages(pages!(collector.list_forecasts(ListForecastsRequest::default()).forecasts)).await
        };
        match read.await {
            Ok(forecasts) => self.forecasts = forecasts,
            Err(error) => {
                crate::output::warn(format!("there are no forecasts: {}", crate::advice::Problem::of(&error)))
            }
        }
    }

    pub fn node_reports(&self) -> Result<Vec<NodeReport>> {
        Ok(self.reports.iter().cloned().map(TryInto::try_into).collect::<Result<_, _>>()?)
    }
}
