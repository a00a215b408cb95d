use std::{fmt, net::SocketAddr, num::NonZeroU32, str::FromStr};

use serde::{Deserialize, Serialize};

/// One Ceph client, as `IP:port/nonce`. Without a nonce, Ceph would take it for every client on that host.
///
/// The kernel draws a new nonce for each `noshare` mapping, so an address names one mapping for good.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct ClientAddress {
    socket: SocketAddr,
    nonce: NonZeroU32,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not the address of one Ceph client, such as 10.0.0.7:0/3141592653")]
pub struct AddressError(String);

impl FromStr for ClientAddress {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        let parts = text.trim().split_once('/');
        parts
            .and_then(|(socket, nonce)| Some(Self { socket: socket.parse().ok()?, nonce: nonce.parse().ok()? }))
            .ok_or_else(|| AddressError(text.into()))
    }
}

impl TryFrom<String> for ClientAddress {
    type Error = AddressError;

    fn try_from(text: String) -> Result<Self, AddressError> {
        text.parse()
    }
}

impl From<ClientAddress> for String {
    fn from(address: ClientAddress) -> Self {
        address.to_string()
    }
}

impl fmt::Display for ClientAddress {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.socket, self.nonce)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_names_one_client_and_never_a_host() {
        for text in ["10.0.0.7:0/3141592653", "[fd00::7]:0/1"] {
            assert_eq!(format!("{text}\n").parse::<ClientAddress>().unwrap().to_string(), text);
        }
        for text in ["", "10.0.0.7", "10.0.0.7:0", "10.0.0.7:0/0", "10.0.0.0/24", "--help", "10.0.0.7:0/1 2"] {
            assert!(text.parse::<ClientAddress>().is_err(), "{text}");
        }
    }
}
