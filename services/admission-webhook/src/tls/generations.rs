//! The webhook's own certificates. Each has a CA of its own, which is trusted long before it is served.

use std::{collections::BTreeSet, time::Duration};

use anyhow::Result;
use jiff::Timestamp;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose, date_time_ymd,
};
use serde::{Deserialize, Serialize};

/// The API server's clock may be behind ours.
const BACKDATING: Duration = Duration::from_secs(60 * 60);

/// The DNS names and addresses by which the API server calls.
pub type Hosts = BTreeSet<String>;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Generation {
    hosts: Hosts,
    issued: Timestamp,
    pub expires: Timestamp,
    authority: String,
    pub certificate: String,
    pub key: String,
}

/// Oldest first.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Generations(Vec<Generation>);

impl Generations {
    /// Drops what is of no more use, and adds a successor halfway through the life of the newest.
    pub fn renewed(&self, hosts: &Hosts, lifetime: Duration, now: Timestamp) -> Result<Self> {
        let is_usable = |one: &&Generation| {
            now < one.expires
                && one.hosts.is_superset(hosts)
                && super::acceptor(one.certificate.as_bytes(), one.key.as_bytes()).is_ok()
        };
        let mut kept: Vec<_> = self.0.iter().filter(is_usable).cloned().collect();
        if kept.last().is_none_or(|newest| now >= halfway(newest.issued, newest.expires)) {
            kept.push(issue(hosts, lifetime, now)?);
        }
        Ok(Self(kept))
    }

    pub fn bundle(&self) -> String {
        self.0.iter().map(|one| one.authority.as_str()).collect()
    }

    /// A successor takes over halfway through the overlap, but only once `is_trusted` says so of its CA.
    pub fn to_serve(&self, now: Timestamp, is_trusted: impl Fn(&str) -> bool) -> Option<&Generation> {
        self.0.iter().reduce(|older, newer| {
            if now >= halfway(newer.issued, older.expires) && is_trusted(&newer.authority) { newer } else { older }
        })
    }
}

fn halfway(start: Timestamp, end: Timestamp) -> Timestamp {
    start + end.duration_since(start) / 2
}

/// The CA's key signs one certificate and is forgotten.
fn issue(hosts: &Hosts, lifetime: Duration, now: Timestamp) -> Result<Generation> {
    let issued = Timestamp::from_second(now.as_second())?;
    let start = date_time_ymd(1970, 1, 1) + Duration::from_secs(issued.as_second().try_into()?);
    let params = |name: String, hosts: Vec<String>| {
        let mut params = CertificateParams::new(hosts)?;
        params.distinguished_name.push(DnType::CommonName, name);
        (params.not_before, params.not_after) = (start - BACKDATING, start + lifetime);
        Ok::<_, rcgen::Error>(params)
    };
    let mut authority = params(format!("Berth webhook CA {issued}"), Vec::new())?;
    authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
    let mut server = params("Berth webhook".into(), hosts.iter().cloned().collect())?;
    server.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    let key = KeyPair::generate()?;
    Ok(Generation {
        hosts: hosts.clone(),
        issued,
        expires: issued.checked_add(lifetime)?,
        authority: authority.pem(),
        certificate: server.signed_by(&key, &authority)?.pem(),
        key: key.serialize_pem(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIFETIME: Duration = Duration::from_secs(100);

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(1_800_000_000 + second).unwrap()
    }

    fn renew(before: &Generations, host: &str, second: i64) -> Generations {
        before.renewed(&[host.to_owned()].into(), LIFETIME, at(second)).unwrap()
    }

    #[test]
    fn what_is_served_is_trusted_well_before_and_well_after() {
        let mut history = vec![renew(&Generations::default(), "a.svc", 0)];
        for second in (5..=400).step_by(5) {
            history.push(renew(history.last().unwrap(), "a.svc", second));
        }
        for (step, window) in (4..).zip(history.windows(9)) {
            let served = window[4].to_serve(at(step * 5), |_| true).unwrap();
            assert!(served.expires > at(step * 5 + 20));
            assert!(window.iter().all(|other| other.0.len() <= 2 && other.bundle().contains(&served.authority)));
        }
    }

    #[test]
    fn an_untrusted_successor_waits_and_a_new_host_or_a_broken_key_does_not() {
        let mut both = renew(&renew(&Generations::default(), "a.svc", 0), "a.svc", 50);
        assert_eq!(both.to_serve(at(90), |_| false).unwrap().issued, at(0));
        assert_eq!(renew(&both, "b.svc", 60).to_serve(at(60), |_| false).unwrap().issued, at(60));
        both.0[0].key.clear();
        assert_eq!(renew(&both, "a.svc", 60).to_serve(at(60), |_| false).unwrap().issued, at(50));
    }
}
