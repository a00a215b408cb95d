//! Reads the whole of LINSTOR: one call to each controller, and five more to the first that answers.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures::{StreamExt, stream::FuturesUnordered};
use reqwest::{Certificate, Identity, StatusCode, Url};
use serde::de::DeserializeOwned;

use super::{
    api::{Listing, Node},
    settings::{LinstorArgs, Tls},
};

/// A controller lists nodes from memory.
const NODES_TIMEOUT: Duration = Duration::from_secs(5);
/// For the view of resources it asks every satellite.
const VIEW_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Client {
    args: LinstorArgs,
    controllers: Vec<Url>,
    tls: Tls,
    http: reqwest::Client,
    token: Option<String>,
}

impl Client {
    pub fn new(args: LinstorArgs) -> Result<Self> {
        let (controllers, tls, token) = (args.controllers()?, args.tls()?, args.token()?);
        Ok(Self { http: http_client(&tls, &controllers)?, args, controllers, tls, token })
    }

    pub async fn read(&mut self) -> Result<Listing> {
        self.renew_credentials()?;
        let (controller, nodes) = self.find_controller().await?;
        let (pools, resources, groups, definitions, props) = tokio::try_join!(
            // Uncached, the controller would ask every satellite to measure its thin pools.
            self.get(controller, "v1/view/storage-pools?cached=true", VIEW_TIMEOUT),
            self.get(controller, "v1/view/resources", VIEW_TIMEOUT),
            self.get(controller, "v1/resource-groups", VIEW_TIMEOUT),
            self.get_if_served(controller, "v1/storage-pool-definitions"),
            self.get_if_served(controller, "v1/controller/properties"),
        )?;
        Ok(Listing { nodes, pools, resources, groups, definitions, props })
    }

    /// Mounted secrets are replaced while the collector runs.
    fn renew_credentials(&mut self) -> Result<()> {
        self.token = self.args.token()?;
        let tls = self.args.tls()?;
        if tls != self.tls {
            (self.http, self.tls) = (http_client(&tls, &self.controllers)?, tls);
        }
        Ok(())
    }

    /// Only one controller is active at a time. Asking all at once means that a hung one costs nothing.
    async fn find_controller(&self) -> Result<(&Url, Vec<Node>)> {
        let mut answers = FuturesUnordered::new();
        for controller in &self.controllers {
            answers.push(async move { (controller, self.get(controller, "v1/nodes", NODES_TIMEOUT).await) });
        }
        let mut failures = Vec::new();
        while let Some((controller, answer)) = answers.next().await {
            match answer {
                Ok(nodes) => return Ok((controller, nodes)),
                Err(failure) => failures.push(format!("{failure:#}")),
            }
        }
        failures.sort();
        bail!(failures.join("; "))
    }

    /// A proxy before the controller may pass only the lists that earlier releases of Berth read.
    async fn get_if_served<T: DeserializeOwned + Default>(&self, controller: &Url, path: &str) -> Result<T> {
        let status = |error: &anyhow::Error| error.downcast_ref().and_then(reqwest::Error::status);
        match self.get(controller, path, VIEW_TIMEOUT).await {
            Err(error) if status(&error) == Some(StatusCode::NOT_FOUND) => Ok(T::default()),
            answer => answer,
        }
    }

    async fn get<T: DeserializeOwned>(&self, controller: &Url, path: &str, timeout: Duration) -> Result<T> {
        let request = self.http.get(controller.join(path)?).timeout(timeout);
        let request = match (&self.token, self.args.username()) {
            (Some(token), _) => request.bearer_auth(token),
            (None, Some(name)) => request.basic_auth(name, self.args.linstor_password.as_ref()),
            (None, None) => request,
        };
        let response = request.send().await?.error_for_status()?;
        response.json().await.with_context(|| format!("reading {controller}{path}"))
    }
}

fn http_client(tls: &Tls, controllers: &[Url]) -> Result<reqwest::Client> {
    let mut builder = reqwest::Client::builder().no_proxy().user_agent(crate::NAME);
    if let Some(pem) = &tls.authority {
        let roots = Certificate::from_pem_bundle(pem.as_bytes()).context("reading LS_ROOT_CA")?;
        ensure!(!roots.is_empty(), "LS_ROOT_CA holds no PEM certificate");
        builder = builder.tls_certs_only(roots);
    } else if controllers.iter().all(|controller| controller.scheme() == "http") {
        // Plain HTTP must work in an image that has no system roots.
        builder = builder.tls_certs_only([]);
    }
    if let Some(pem) = &tls.identity {
        let identity = Identity::from_pem(pem.as_bytes()).context("reading LS_USER_CERTIFICATE and LS_USER_KEY")?;
        builder = builder.identity(identity);
    }
    builder.build().context("setting up TLS for LINSTOR")
}
