//! The user's own certificate. Its content is compared, since a mounted Secret changes by a swap of symlinks.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use berth_runtime::Service;
use tracing::{info, warn};

use super::{Serving, acceptor};

const INTERVAL: Duration = Duration::from_secs(1);

struct Files {
    /// The chain, then the key.
    paths: [PathBuf; 2],
    served: Option<(Vec<u8>, Vec<u8>)>,
    serving: Serving,
}

pub async fn start(service: &Service, serving: Serving, paths: [PathBuf; 2]) -> Result<()> {
    let mut files = Files { paths, served: None, serving };
    files.load().await?;
    service.spawn("certificate files", async move {
        let mut last_failure = None;
        loop {
            tokio::time::sleep(INTERVAL).await;
            let failure = files.load().await.err().map(|error| format!("{error:#}"));
            if failure.is_some() && failure != last_failure {
                warn!(error = failure, "kept the last good certificate");
            }
            last_failure = failure;
        }
    });
    Ok(())
}

impl Files {
    async fn load(&mut self) -> Result<()> {
        let [chain, key] = &self.paths;
        let content = (read(chain).await?, read(key).await?);
        if self.served.as_ref() != Some(&content) {
            let acceptor = acceptor(&content.0, &content.1)
                .with_context(|| format!("cannot use {} with {}", chain.display(), key.display()))?;
            self.serving.send_replace(Some(acceptor));
            self.served = Some(content);
            info!(file = %chain.display(), "serving a new certificate");
        }
        Ok(())
    }
}

async fn read(path: &Path) -> Result<Vec<u8>> {
    let text =
        tokio::fs::read_to_string(path).await.with_context(|| format!("cannot read {} as PEM", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').lines().flat_map(|line| [line.trim(), "\n"]).collect::<String>().into())
}
