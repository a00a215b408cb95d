use std::{
    fs::{self, Permissions},
    io::{self, ErrorKind},
    os::unix::{
        fs::{FileTypeExt, PermissionsExt},
        net::UnixStream,
    },
    path::{Path, PathBuf},
};

use tokio::net::UnixListener;
use tokio_stream::wrappers::UnixListenerStream;
use tonic::{service::Routes, transport::Server};

/// A unix socket for its owner alone.
pub struct Socket {
    path: PathBuf,
    listener: UnixListener,
}

impl Socket {
    /// Replaces a socket that a dead process left, but neither a live one nor a file.
    pub fn bind(path: &Path) -> io::Result<Self> {
        let listener = listen(path)
            .map_err(|error| io::Error::new(error.kind(), format!("cannot listen on {}: {error}", path.display())))?;
        Ok(Self { path: path.to_owned(), listener })
    }

    /// Serves until `shutdown`, then removes the socket and finishes the calls under way.
    pub async fn serve(
        self,
        routes: Routes,
        shutdown: impl Future<Output = ()>,
    ) -> Result<(), tonic::transport::Error> {
        let withdraw = async {
            shutdown.await;
            // The next `bind` copes with one that stays.
            fs::remove_file(&self.path).ok();
        };
        Server::builder().serve_with_incoming_shutdown(routes, UnixListenerStream::new(self.listener), withdraw).await
    }
}

fn listen(path: &Path) -> io::Result<UnixListener> {
    if let Some(parent) = path.parent() {
        fs::create_dir_all(parent)?;
    }
    if path.symlink_metadata().is_ok_and(|found| found.file_type().is_socket())
        && UnixStream::connect(path).is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
    {
        fs::remove_file(path)?;
    }
    let listener = UnixListener::bind(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o600))?;
    Ok(listener)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_a_dead_socket_is_replaced() {
        let directory = tempfile::tempdir().unwrap();
        let (socket, file) = (directory.path().join("new/csi.sock"), directory.path().join("notes"));
        let first = Socket::bind(&socket).unwrap();
        assert!(Socket::bind(&socket).is_err());
        drop(first);
        Socket::bind(&socket).unwrap();

        fs::write(&file, "kept").unwrap();
        assert!(Socket::bind(&file).is_err());
        assert_eq!(fs::read_to_string(&file).unwrap(), "kept");
    }
}
