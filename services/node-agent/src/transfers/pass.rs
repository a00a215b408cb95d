//! One connection to the receiver, for one pass, and the count of how far that is.

use std::{
    net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use berth_crds::Transfer;
use berth_model::Bytes;
use tracing::warn;

use super::{Job, Shared};
use crate::{
    backend::Contents,
    copy::{Form, Hello, Link, Meter},
};

const CONNECT: Duration = Duration::from_secs(5);
const REPORT_EVERY: Duration = Duration::from_secs(1);

/// The way to the receiver that a job's orders name.
#[derive(Clone, Copy)]
pub(super) struct Route<'a> {
    pub shared: &'a Shared,
    pub job: &'a Job,
    pub orders: &'a Transfer,
}

pub(super) struct Count<'a> {
    route: Route<'a>,
    total: u64,
    done: u64,
    pub sent: u64,
    /// A pod waits for this pass, so the limit on the rate does not hold.
    pub is_urgent: bool,
    /// When, and what was done and sent by then.
    reported: (Instant, u64, u64),
}

pub(super) fn form_of(contents: &Contents, size: u64) -> Form {
    match *contents {
        Contents::Tree(_) => Form::Tree,
        Contents::Blocks { sector_size, is_blank, .. } => Form::Blocks { size, sector_size, is_blank },
    }
}

impl Route<'_> {
    /// It counts as a failure only once the receiver has agreed to it.
    pub fn pass<T>(
        self,
        form: Form,
        size: u64,
        work: impl FnOnce(&mut Link<'_>, &mut Count<'_>) -> Result<T>,
    ) -> Result<T> {
        let Self { shared, job, orders } = self;
        let peer = orders.peer.as_ref().context("the target's agent is not known yet")?;
        let address = peer.address.as_deref().context("the target's agent has given no address")?;
        let mut address: SocketAddr = address.parse()?;
        // Within a node, no network policy or address translation should come between.
        if peer.certificate == shared.identity.pem() && !address.ip().is_loopback() {
            address.set_ip(if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
        }
        let socket = TcpStream::connect_timeout(&address, CONNECT);
        let socket = socket.with_context(|| format!("cannot reach the target's agent at {address}"))?;
        job.connect(&socket, orders)?;
        let mut stream = shared.identity.connect(socket, &peer.certificate)?;
        let link = &mut Link::new(&mut stream);
        link.ask(&Hello::new(peer.volume.to_string(), orders.volume_move.clone(), form))?;

        job.report(|progress| progress.delay = None);
        let mut count =
            Count { route: self, total: size, done: 0, sent: 0, is_urgent: false, reported: (Instant::now(), 0, 0) };
        let outcome = work(link, &mut count);
        count.report();
        job.state.lock().disconnect();
        outcome.inspect_err(|error| {
            warn!(volume = %job.volume, error = format!("{error:#}"), "a pass broke off");
            job.report(|progress| progress.failures += 1);
        })
    }
}

impl Count<'_> {
    fn report(&mut self) {
        let (since, done, sent) = std::mem::replace(&mut self.reported, (Instant::now(), self.done, self.sent));
        self.route.job.report(|progress| {
            (progress.done_bytes, progress.total_bytes) =
                (Bytes::new(self.done), Bytes::new(self.total.max(self.done)));
            progress.sent_bytes += Bytes::new(self.sent - sent);
            progress.bytes_per_second = Bytes::new(((self.done - done) as f64 / since.elapsed().as_secs_f64()) as u64);
        });
    }
}

impl Meter for Count<'_> {
    fn expect(&mut self, bytes: u64) {
        self.total = bytes;
    }

    fn advance(&mut self, done: u64, sent: u64) -> Result<()> {
        // A pass over many small files that are equal shows that it is alive, too.
        (self.done, self.sent) = (self.done + done.max(1), self.sent + sent);
        if !self.is_urgent {
            self.route.shared.throttle.pay(sent);
        }
        if self.reported.0.elapsed() >= REPORT_EVERY {
            self.report();
        }
        Ok(())
    }
}
