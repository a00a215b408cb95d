//! The `Placement` API.

use std::time::Duration;

use berth_bus::{Bus, Writer};
use berth_history::{Reader, Window};
use berth_model::{NodeRanking, VolumeRanking};
use berth_proto::{
    Reply,
    v1::{
        ListDecisionsRequest, ListDecisionsResponse, ListOutsideUseRequest, ListOutsideUseResponse,
        ListRankingsRequest, ListRankingsResponse, ListVolumeRankingsRequest, ListVolumeRankingsResponse,
        PoolOutsideUse, placement_server::Placement,
    },
};
use berth_runtime::Pager;
use tokio::time::timeout;
use tonic::{Request, Status};

const NATS_TIMEOUT: Duration = Duration::from_secs(5);
const NO_NATS: &str = "the ranker is not connected to NATS";

pub struct Api {
    pub rankings: Writer<NodeRanking>,
    pub volume_rankings: Writer<VolumeRanking>,
    pub bus: Bus,
    pub history: Reader,
}

impl Api {
    fn incomplete(&self) -> Status {
        let cause = match self.bus.is_connected() {
            true => "the ranker is waiting for the collector's reports, or for its first lists from the API server",
            false => NO_NATS,
        };
        Status::unavailable(format!("the rankings are not complete yet: {cause}"))
    }
}

#[tonic::async_trait]
impl Placement for Api {
    async fn list_rankings(&self, request: Request<ListRankingsRequest>) -> Reply<ListRankingsResponse> {
        let mut request = request.into_inner();
        let pager = Pager::take(&mut request, |it| (&mut it.page_size, &mut it.page_token))?;
        let node = Some(request.node.as_str()).filter(|node| !node.is_empty());
        let rows = self.rankings.list(node, pager.after().map(String::as_str), pager.limit());
        let (rankings, next_page_token) = pager.cut(rows.ok_or_else(|| self.incomplete())?);
        Ok(ListRankingsResponse { rankings, next_page_token }.into())
    }

    async fn list_volume_rankings(
        &self,
        request: Request<ListVolumeRankingsRequest>,
    ) -> Reply<ListVolumeRankingsResponse> {
        let pager = Pager::take(&mut request.into_inner(), |it| (&mut it.page_size, &mut it.page_token))?;
        let rows = self.volume_rankings.list(None, pager.after().map(String::as_str), pager.limit());
        let (rankings, next_page_token) = pager.cut(rows.ok_or_else(|| self.incomplete())?);
        Ok(ListVolumeRankingsResponse { rankings, next_page_token }.into())
    }

    async fn list_outside_use(&self, request: Request<ListOutsideUseRequest>) -> Reply<ListOutsideUseResponse> {
        let pager = Pager::take(&mut request.into_inner(), |it| (&mut it.page_size, &mut it.page_token))?;
        let unreadable = |cause| Status::unavailable(format!("cannot read the gateway's estimates: {cause}"));
        if !self.bus.is_connected() {
            return Err(unreadable(NO_NATS));
        }
        let estimates = timeout(NATS_TIMEOUT, self.bus.load_outside()).await;
        let estimates =
            estimates.map_err(|_| unreadable("NATS does not answer, or refuses the ranker berth-outside"))?;
        let (pools, next_page_token) = pager.cut_whole(estimates.into_iter().map(|((node, pool), used)| {
            let row = PoolOutsideUse { node: node.to_string(), pool_id: pool.to_string(), bytes: used.get() };
            ((row.node.clone(), row.pool_id.clone()), row)
        }));
        Ok(ListOutsideUseResponse { pools, next_page_token }.into())
    }

    async fn list_decisions(&self, request: Request<ListDecisionsRequest>) -> Reply<ListDecisionsResponse> {
        let mut request = request.into_inner();
        let pager = Pager::take(&mut request, |it| (&mut it.page_size, &mut it.page_token))?;
        let window = Window { after: pager.after(), limit: pager.limit() };
        let (decisions, next_page_token) = pager.cut(self.history.decisions(&request, window).await?);
        Ok(ListDecisionsResponse { decisions, next_page_token }.into())
    }
}
