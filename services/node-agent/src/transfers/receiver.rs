//! Takes a volume from the one agent that its LocalVolume names.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream},
    sync::Arc,
    thread,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use berth_crds::{Role, Transfer};
use tracing::warn;

use super::{Job, Shared, identity};
use crate::{
    backend::{Contents, VolumeMode},
    copy::{Chunks, Form, Hello, Link, Reply, blocks, tree},
    csi,
};

const HANDSHAKE: Duration = Duration::from_secs(10);
const MOST_CONNECTIONS: usize = 64;

pub(super) fn is_for(orders: &Transfer) -> bool {
    matches!(orders.role, Role::Receive | Role::Fill)
}

/// Begins to, if it does not yet. Returns the address to give to senders.
pub(super) fn listen(shared: &Arc<Shared>) -> Result<String> {
    let address = &mut *shared.address.lock();
    if let Some(address) = address {
        return Ok(address.clone());
    }
    let (host, port) = (shared.args.copy_host, shared.args.copy_port);
    let own = match host {
        _ if host.is_loopback() => host,
        IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    let listener = TcpListener::bind((own, port)).with_context(|| format!("cannot listen on --copy-port {port}"))?;
    let (listening, shared) = (SocketAddr::new(host, listener.local_addr()?.port()).to_string(), shared.clone());
    thread::spawn(move || accept(&shared, &listener));
    Ok(address.insert(listening).clone())
}

fn accept(shared: &Arc<Shared>, listener: &TcpListener) {
    let connections = Arc::new(());
    loop {
        match listener.accept() {
            Ok((socket, from)) if Arc::strong_count(&connections) <= MOST_CONNECTIONS => {
                let (shared, counted) = (shared.clone(), connections.clone());
                thread::spawn(move || {
                    if let Err(error) = serve(&shared, socket) {
                        warn!(%from, error = format!("{error:#}"), "a connection for a move or a copy ended");
                    }
                    drop(counted);
                });
            }
            Ok(_) => {}
            // As when no file can be opened.
            Err(_) => thread::sleep(HANDSHAKE / 10),
        }
    }
}

fn serve(shared: &Shared, socket: TcpStream) -> Result<()> {
    let receiving = |job: &Arc<Job>| Some((job.clone(), job.orders().filter(is_for)?));
    let jobs = Vec::from_iter(shared.jobs.lock().values().filter_map(receiving));
    let peers = Vec::from_iter(jobs.iter().filter_map(|(_, orders)| Some(orders.peer.as_ref()?.certificate.clone())));
    socket.set_read_timeout(Some(HANDSHAKE))?;
    let (mut stream, proven) = shared.identity.accept(socket.try_clone()?, &peers).context("refused a stranger")?;
    let link = &mut Link::new(&mut stream);
    let hello: Hello = link.receive()?;
    let is_named = |(job, orders): &&(Arc<Job>, Transfer)| {
        let peer = orders.peer.as_ref().and_then(|peer| identity::certificate(&peer.certificate).ok());
        job.volume.as_str() == hello.volume && orders.volume_move == hello.volume_move && peer.as_ref() == Some(&proven)
    };
    let outcome =
        jobs.iter().find(is_named).context("no move sends that volume from that agent").and_then(|(job, orders)| {
            job.connect(&socket, orders)?;
            // A connection that was thought dead must not write after the one that replaces it.
            let _writing = job.writing.lock();
            let outcome = hello.check().and_then(|()| receive(shared, job, orders, link, hello.form));
            // A sender that is in the midst of writing does not read the answer.
            job.report(|progress| progress.delay = outcome.as_ref().err().map(|error| format!("{error:#}")));
            job.wake.notify_one();
            outcome
        });
    if let Err(error) = &outcome {
        _ = link.send(&Reply::Failed(format!("{error:#}"))).and_then(|()| link.flush());
    }
    // The job still holds the socket open.
    _ = socket.shutdown(std::net::Shutdown::Both);
    outcome
}

fn receive(shared: &Shared, job: &Job, orders: &Transfer, link: &mut Link<'_>, form: Form) -> Result<()> {
    let (allocator, name) = (&shared.allocator, &job.volume);
    let copy = allocator.blocking(|allocator| allocator.open_to_receive(name, orders.role))?;
    match (form, &copy.contents) {
        (Form::Whole, _) => {
            allocator.blocking(|allocator| allocator.finish_copy(name))?;
            link.send(&Reply::Done).and_then(|()| link.flush())
        }
        (Form::Tree, Contents::Blocks { .. }) if orders.role == Role::Fill => {
            link.send(&Reply::Done).and_then(|()| link.flush())?;
            let mount = csi::mount_unseen(allocator, name, copy.filesystem.as_deref())?;
            let outcome = tree::receive(link, &mount.path());
            drop(mount);
            outcome.and(allocator.on_volume(name, |backend, pool| backend.close(pool, name)))
        }
        (Form::Tree, Contents::Tree(root)) => link.send(&Reply::Done).and_then(|()| tree::receive(link, root)),
        // The copy stays blank too, and is formatted when a pod first gets it.
        (Form::Blocks { is_blank: true, .. }, Contents::Blocks { .. }) => {
            link.send(&Reply::Done).and_then(|()| link.flush())
        }
        (Form::Blocks { size, sector_size, .. }, Contents::Blocks { path, is_blank, .. }) => {
            ensure!(size <= copy.bytes.get(), "the volume is larger than the room that was held for it");
            let mode = if orders.block { VolumeMode::Block } else { VolumeMode::Filesystem };
            allocator.on_volume(name, |backend, pool| {
                backend.fit_sectors(pool, name, sector_size, mode)?;
                if *is_blank {
                    if let Some(zeroed) = backend.prepare(pool, name, mode)? {
                        bail!("the room for a raw device is being zeroed: {} of {}", zeroed.bytes, zeroed.of);
                    }
                    backend.mark_used(pool, name, mode)?;
                }
                Ok(())
            })?;
            let target = Chunks::of_volume(path, size, true)?;
            link.send(&Reply::Done)?;
            blocks::receive(link, &target, || {
                match allocator.on_volume(name, |backend, pool| backend.thin_device(pool, name))? {
                    Some(device) => device.mapped(size),
                    None => Ok((target.allocated()?, 1)),
                }
            })
        }
        _ => bail!("one of the two copies is a directory, and the other a device"),
    }
}
