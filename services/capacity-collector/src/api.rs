//! The `Capacity` API.

use berth_history::{Reader, Window};
use berth_proto::{
    Reply,
    v1::{
        ListForecastsRequest, ListForecastsResponse, ListPoolSamplesRequest, ListPoolSamplesResponse,
        ListReportsRequest, ListReportsResponse, ListSourcesRequest, ListSourcesResponse, capacity_server::Capacity,
    },
};
use berth_runtime::{Pager, Service};
use tonic::{Request, Status};

use crate::collector::Current;

pub struct Api {
    pub service: Service,
    pub current: Current,
    pub history: Reader,
}

impl Api {
    fn incomplete(&self) -> Status {
        let cause = self.service.obstacle().unwrap_or_else(|| "starting".into());
        Status::unavailable(format!("the reports are not complete yet: the collector is {cause}"))
    }
}

#[tonic::async_trait]
impl Capacity for Api {
    async fn list_reports(&self, request: Request<ListReportsRequest>) -> Reply<ListReportsResponse> {
        let mut request = request.into_inner();
        let pager = Pager::take(&mut request, |it| (&mut it.page_size, &mut it.page_token))?;
        let node = Some(request.node.as_str()).filter(|node| !node.is_empty());
        let rows = self.current.reports.list(node, pager.after().map(String::as_str), pager.limit());
        let (reports, next_page_token) = pager.cut(rows.ok_or_else(|| self.incomplete())?);
        Ok(ListReportsResponse { reports, next_page_token }.into())
    }

    async fn list_sources(&self, request: Request<ListSourcesRequest>) -> Reply<ListSourcesResponse> {
        let pager = Pager::take(&mut request.into_inner(), |it| (&mut it.page_size, &mut it.page_token))?;
        let all = self.current.freshness.sources().ok_or_else(|| self.incomplete())?;
        let (sources, next_page_token) =
            pager.cut_whole(all.into_iter().map(|source| ((source.name.clone(), source.node.clone()), source)));
        Ok(ListSourcesResponse { sources, next_page_token }.into())
    }

    async fn list_pool_samples(&self, request: Request<ListPoolSamplesRequest>) -> Reply<ListPoolSamplesResponse> {
        let mut request = request.into_inner();
        let pager = Pager::take(&mut request, |it| (&mut it.page_size, &mut it.page_token))?;
        let window = Window { after: pager.after(), limit: pager.limit() };
        let (samples, next_page_token) = pager.cut(self.history.pool_samples(&request, window).await?);
        Ok(ListPoolSamplesResponse { samples, next_page_token }.into())
    }

    async fn list_forecasts(&self, request: Request<ListForecastsRequest>) -> Reply<ListForecastsResponse> {
        let pager = Pager::take(&mut request.into_inner(), |it| (&mut it.page_size, &mut it.page_token))?;
        let all = self.current.forecasts.latest().map_err(Status::unavailable)?;
        let (forecasts, next_page_token) =
            pager.cut_whole(all.into_iter().map(|it| ((it.node.clone(), it.pool_id.clone(), it.class.clone()), it)));
        Ok(ListForecastsResponse { forecasts, next_page_token }.into())
    }
}
