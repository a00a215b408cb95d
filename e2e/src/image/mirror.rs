use std::{
    net::{Ipv4Addr, SocketAddr, TcpListener},
    path::PathBuf,
    thread,
};

use anyhow::Result;
use axum::{
    Router,
    http::{StatusCode, Uri},
};
use tokio::{runtime, sync::oneshot};

/// Serves the files of one directory on loopback until it is dropped. Packages copied into an image would stay in it.
pub(super) struct Mirror {
    address: SocketAddr,
    _stop: oneshot::Sender<()>,
}

impl Mirror {
    pub fn serve(directory: PathBuf) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        let address = listener.local_addr()?;
        let files = Router::new().fallback(async move |uri: Uri| {
            let name = uri.path().rsplit('/').next().unwrap_or_default();
            tokio::fs::read(directory.join(name)).await.map_err(|_| StatusCode::NOT_FOUND)
        });
        let (_stop, stopped) = oneshot::channel();
        // The caller blocks, so its runtime cannot do this.
        thread::spawn(move || {
            runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
                let server = axum::serve(tokio::net::TcpListener::from_std(listener)?, files);
                server.with_graceful_shutdown(async { stopped.await.unwrap_or_default() }).await
            })
        });
        Ok(Self { address, _stop })
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }
}
