//! The requests of one watch.
//!
//! kube's watcher resumes from its last resource version whatever has happened. After etcd is restored that version
//! lies in the future, and the API server accepts it and sends nothing. So this one resumes only if the server still
//! answers and has not gone back, and otherwise lists again.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use futures::{StreamExt, stream::BoxStream};
use kube::{
    Api, ResourceExt,
    api::{ListParams, WatchEvent, WatchParams},
    runtime::watcher::{Config, Event},
};
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::{
    outage::Outage,
    raw::{Raw, RawResource},
    reopening::Opening,
};

const RETRY: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(50))
    .with_max_delay(Duration::from_secs(1))
    .with_jitter()
    .without_max_times();
/// The API server gives up on a request after a minute.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(70);
/// Bookmarks come every minute, so a longer silence may be that of a machine that no longer exists.
const MAX_SILENCE: Duration = Duration::from_secs(90);
/// A watch that lasted this long has shown the server to be well, so the next retry is quick again.
const STEADY_AFTER: Duration = Duration::from_secs(2);

pub struct Follower<const METADATA_ONLY: bool> {
    api: Api<RawResource<METADATA_ONLY>>,
    config: Config,
    state: State<METADATA_ONLY>,
    /// Of the latest list, event or bookmark.
    version: String,
    has_listed: bool,
    outage: Option<Outage>,
    opening: Option<Opening>,
    delays: ExponentialBackoff,
    last_failure: Option<String>,
}

enum State<const METADATA_ONLY: bool> {
    Unlisted,
    /// With the token of the next page, unless that is the first.
    Listing(Option<String>),
    Listed,
    Watching(BoxStream<'static, kube::Result<WatchEvent<RawResource<METADATA_ONLY>>>>, Instant),
    Ended,
}

impl<const METADATA_ONLY: bool> Follower<METADATA_ONLY> {
    pub fn new(api: Api<RawResource<METADATA_ONLY>>, config: Config) -> Self {
        Self {
            api,
            config,
            state: State::Unlisted,
            version: String::new(),
            has_listed: false,
            outage: None,
            opening: None,
            delays: RETRY.build(),
            last_failure: None,
        }
    }

    /// Takes one step, which may yield no event. Call it only when the events of the last have been taken in.
    pub async fn step(&mut self) -> Vec<Event<Raw>> {
        let stepped = match std::mem::replace(&mut self.state, State::Unlisted) {
            State::Unlisted => {
                self.state = State::Listing(None);
                Ok(vec![Event::Init])
            }
            State::Listing(token) => self.list(token).await,
            State::Listed => self.open().await.map(|()| Vec::new()),
            State::Watching(events, opened) => self.read(events, opened).await,
            State::Ended => self.check_version().await.map(|()| Vec::new()),
        };
        match stepped {
            Ok(events) => events,
            Err(error) => {
                self.fail(&error);
                self.pause().await;
                Vec::new()
            }
        }
    }

    async fn list(&mut self, continue_token: Option<String>) -> Result<Vec<Event<Raw>>> {
        let Config { label_selector, field_selector, page_size: limit, .. } = self.config.clone();
        let params = ListParams { label_selector, field_selector, limit, continue_token, ..ListParams::default() };
        let page = timeout(REQUEST_TIMEOUT, self.api.list(&params)).await??;
        let mut events = Vec::from_iter(page.items.into_iter().map(|object| Event::InitApply(object.0)));
        self.state = match page.metadata.continue_.filter(|token| !token.is_empty()) {
            Some(token) => State::Listing(Some(token)),
            None => {
                self.version = page.metadata.resource_version.context("the list has no resource version")?;
                self.has_listed = true;
                events.push(Event::InitDone);
                State::Listed
            }
        };
        Ok(events)
    }

    async fn open(&mut self) -> Result<()> {
        self.outage = None;
        let Config { label_selector, field_selector, .. } = self.config.clone();
        let params = WatchParams { label_selector, field_selector, ..WatchParams::default() };
        self.state = match timeout(REQUEST_TIMEOUT, self.api.watch(&params, &self.version)).await? {
            Ok(events) => {
                if self.last_failure.take().is_some() {
                    info!(path = self.api.resource_url(), "watching again");
                }
                let outdated = self.opening.insert(Opening::new()).outdated.clone();
                State::Watching(events.take_until(outdated.cancelled_owned()).boxed(), Instant::now())
            }
            // A list would only add to the load of a server that sheds it.
            Err(kube::Error::Api(status)) if status.code == 429 => State::Ended,
            Err(error) => return Err(error.into()),
        };
        Ok(())
    }

    async fn read(
        &mut self,
        mut events: BoxStream<'static, kube::Result<WatchEvent<RawResource<METADATA_ONLY>>>>,
        opened: Instant,
    ) -> Result<Vec<Event<Raw>>> {
        let next = timeout(MAX_SILENCE, events.next()).await.ok().flatten();
        if opened.elapsed() > STEADY_AFTER {
            self.delays = RETRY.build();
        }
        let Some(event) = next else {
            self.state = State::Ended;
            return Ok(Vec::new());
        };
        let (version, event) = match event? {
            WatchEvent::Added(it) | WatchEvent::Modified(it) => (it.resource_version(), Some(Event::Apply(it.0))),
            WatchEvent::Deleted(it) => (it.resource_version(), Some(Event::Delete(it.0))),
            WatchEvent::Bookmark(bookmark) => (Some(bookmark.metadata.resource_version), None),
            WatchEvent::Error(status) => return Err(kube::Error::Api(status).into()),
        };
        self.version = version.context("an event has no resource version")?;
        self.state = State::Watching(events, opened);
        Ok(Vec::from_iter(event))
    }

    /// Asks for one object, to learn etcd's revision.
    async fn check_version(&mut self) -> Result<()> {
        self.pause().await;
        // Any other selector would have the server search. This one may be all that the role allows.
        let field_selector = self.config.field_selector.clone().filter(|fields| fields.starts_with("metadata.name="));
        let params = ListParams { field_selector, limit: Some(1), ..ListParams::default() };
        let list = timeout(REQUEST_TIMEOUT, self.api.list_metadata(&params)).await??;
        let (seen, current) = (&self.version, list.metadata.resource_version.unwrap_or_default());
        ensure!(can_resume(seen, &current), "the API server has gone back from revision {seen} to {current}");
        self.state = State::Listed;
        Ok(())
    }

    fn fail(&mut self, error: &anyhow::Error) {
        let code = match error.downcast_ref() {
            Some(kube::Error::Api(status)) => Some(status.code),
            _ => None,
        };
        // A resource that is not installed has no state to miss.
        let is_stale = self.has_listed && code != Some(404);
        let was_stale = self.outage.is_some();
        self.outage = is_stale.then(|| self.outage.take().unwrap_or_else(Outage::begin));
        self.opening = None;
        let (path, error) = (self.api.resource_url(), error.to_string());
        if self.last_failure.as_ref() != Some(&error) {
            match code {
                Some(404) => info!(path, "waiting for this resource to be installed"),
                _ if is_stale && !was_stale => info!(path, error, "the watch expired or broke; listing again"),
                _ => warn!(path, error, "cannot watch; retrying"),
            }
        }
        self.last_failure = Some(error);
    }

    async fn pause(&mut self) {
        sleep(self.delays.next().unwrap_or_default()).await;
    }
}

/// Versions that are not numbers cannot be compared, so they are not trusted.
fn can_resume(seen: &str, current: &str) -> bool {
    matches!((seen.parse::<u128>(), current.parse::<u128>()), (Ok(seen), Ok(current)) if seen <= current)
}

#[cfg(test)]
mod tests;
