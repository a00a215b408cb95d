//! The promises of docs/security.md, with the files in deploy/.

mod agents;
mod connections;
mod sockets;
