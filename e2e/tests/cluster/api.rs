//! The gRPC APIs of the collector, the ranker and the broker.

mod history;
mod live;
mod serving;

use anyhow::{Result, ensure};
use berth_e2e::{Cluster, Program, Service, THE_REST, scenario, scenarios};
use berth_proto::v1::{
    attachments_client::AttachmentsClient, capacity_client::CapacityClient, placement_client::PlacementClient,
};
use tonic::{Code, Status, transport::Channel};

const MAX_PAGES: usize = 100;

#[derive(Clone)]
struct Clients {
    capacity: CapacityClient<Channel>,
    placement: PlacementClient<Channel>,
    attachments: AttachmentsClient<Channel>,
}

#[tokio::test]
async fn the_apis_page_through_live_state_and_history_and_say_why_they_cannot() -> Result<()> {
    scenarios(async |run| {
        let cluster = Cluster::start().await?;
        let [ranker] = cluster.start_services([Program::Ranker]).await?;
        scenario!(run, live::the_ranker_waits_for_a_collector(&cluster, PlacementClient::new(channel(&ranker)?)));

        let observer = async |program| {
            let service = cluster.service(program)?.env("BERTH_FORECAST_PERIOD", "1s");
            service.args(["--observe-only"]).start().await
        };
        let (collector, broker) = tokio::try_join!(observer(Program::Collector), observer(Program::Broker))?;
        let clients = Clients {
            capacity: CapacityClient::new(channel(&collector)?),
            placement: PlacementClient::new(channel(&ranker)?),
            attachments: AttachmentsClient::new(channel(&broker)?),
        };
        scenario!(run, each_api_names_itself([&collector, &ranker, &broker]));
        scenario!(run, history::is_unavailable(clients.clone()));
        scenario!(run, live::lists_need_no_postgres(&cluster, clients.clone()), THE_REST);
        cluster.postgres.start().await?;
        scenario!(
            run,
            history::is_paged_and_filtered(&cluster, clients.clone()),
            "the_lease_follows_the_leader_on_loopback",
            "outlasts_restarts_of_postgres",
            "bad_requests_are_explained"
        );
        scenario!(run, history::bad_requests_are_explained(clients.clone()));
        scenario!(run, history::outlasts_restarts_of_postgres(&cluster, clients.clone()));
        scenario!(run, serving::the_lease_follows_the_leader_on_loopback(&cluster, &broker));
        scenario!(run, live::rankings_outlast_nats(&cluster, clients));
        Ok(())
    })
    .await
}

fn channel(service: &Service) -> Result<Channel> {
    Ok(Channel::from_shared(service.api_url())?.connect_lazy())
}

/// Every page, from the first token to the last.
async fn pages<T>(mut list: impl AsyncFnMut(String) -> Result<(Vec<T>, String)>) -> Result<Vec<Vec<T>>> {
    let (mut pages, mut token) = (Vec::new(), String::new());
    loop {
        let (rows, next) = list(token).await?;
        pages.push(rows);
        if next.is_empty() {
            return Ok(pages);
        }
        ensure!(pages.len() < MAX_PAGES, "the list does not end");
        token = next;
    }
}

/// The pages of one list: `all_pages!(client, method(request).rows)`.
macro_rules! all_pages {
    ($client:expr, $method:ident($request:expr).$rows:ident) => {
        crate::api::pages(async |token| {
            let mut request = $request.clone();
            request.page_token = token;
            let page = $client.$method(request).await?.into_inner();
            Ok((page.$rows, page.next_page_token))
        })
        .await?
    };
}
use all_pages;

fn fails<T>(outcome: Result<T, Status>, code: Code, cause: &str) -> Result<()> {
    let status = outcome.err();
    let is_expected = status.as_ref().is_some_and(|status| status.code() == code && status.message().contains(cause));
    ensure!(is_expected, "expected {code:?} with {cause:?}, got {status:?}");
    Ok(())
}

async fn each_api_names_itself(services: [&Service; 3]) -> Result<()> {
    for (service, api) in services.into_iter().zip(["Capacity", "Placement", "Attachments"]) {
        serving::health_and_reflection_name_the_api(service, &format!("berth.v1.{api}")).await?;
    }
    Ok(())
}
