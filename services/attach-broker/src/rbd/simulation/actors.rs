//! Brokers and nodes. Each tick makes one call, so anything can happen between any two.

use berth_ceph::BlocklistEntry;
use berth_crds::{AccessMode, Boot, ClientAddress, Grant, Mapping, NetworkVolume};
use berth_model::NodeName;

use super::world::{Flaw, World};
use crate::rbd::decide::{Answer, Command, Facts, Step, next_step};

#[derive(Default)]
pub enum Broker {
    #[default]
    Idle,
    HasVolume(Box<NetworkVolume>),
    Decided(Box<Step>),
    Commanded(Command, Answer),
    Recording(Box<NetworkVolume>, Command),
}

impl Broker {
    pub fn tick(&mut self, world: &mut World, ceph_answers: bool) {
        match std::mem::take(self) {
            Self::Idle => *self = Self::HasVolume(Box::new(world.volume.clone())),
            Self::HasVolume(volume) => {
                let (volume, persistent) = (Some(*volume), Some(world.persistent.clone()));
                let attachments = world.attachments.values().cloned().collect();
                let step = next_step(&Facts { volume, persistent, attachments, gone_nodes: Vec::new() });
                *self = step.map_or(Self::Idle, |step| Self::Decided(Box::new(step)));
            }
            Self::Decided(step) => self.take(*step, world, ceph_answers),
            Self::Commanded(command, Ok(Some(BlocklistEntry::Lapsing(_))))
                if world.flaw == Some(Flaw::AnyBrokerRemoves) =>
            {
                *self = Self::Decided(Box::new(Step::Ceph(Command::RemoveLapsing(command.fence().clone()))));
            }
            Self::Commanded(command, answer) => {
                let mut volume = world.volume.clone();
                *self = match command.record(answer, &mut volume) {
                    Some(next) => Self::Recording(Box::new(volume), next),
                    None => Self::Decided(Box::new(Step::Access(volume))),
                };
            }
            Self::Recording(volume, next) => {
                if world.save_volume(*volume) {
                    *self = Self::Decided(Box::new(Step::Ceph(next)));
                }
            }
        }
    }

    /// Whether it has seen an entry that lapses, and may yet remove it.
    pub fn is_replacing_entry(&self) -> bool {
        match self {
            Self::Commanded(_, answer) => matches!(answer, Ok(Some(BlocklistEntry::Lapsing(_)))),
            Self::Decided(step) => matches!(**step, Step::Ceph(Command::RemoveLapsing(_))),
            other => matches!(other, Self::Recording(..)),
        }
    }

    fn take(&mut self, step: Step, world: &mut World, ceph_answers: bool) {
        match step {
            Step::Access(mut volume) | Step::VolumeFinalizers(mut volume) => {
                if world.flaw == Some(Flaw::UnconditionalGrant) {
                    volume.metadata.resource_version.clone_from(&world.volume.metadata.resource_version);
                }
                world.save_volume(volume);
            }
            Step::PersistentFinalizers(persistent) => world.save_persistent(persistent),
            Step::AttachmentFinalizers(attachment) => world.save_attachment(attachment),
            Step::Report(attachment, report) => world.report(attachment, report),
            Step::Ceph(command) if !ceph_answers => *self = Self::Commanded(command, Err("no answer".into())),
            Step::Ceph(command) => {
                let client = command.fence().client;
                let entry = match &command {
                    Command::Blocklist(_) if world.flaw == Some(Flaw::NoBlocklist) => Some(BlocklistEntry::Lasting),
                    Command::Blocklist(_) => Some(world.add_entry(client)),
                    Command::RemoveLapsing(_) => {
                        world.removals += usize::from(world.remove_entry(client));
                        None
                    }
                    Command::Lift(_) => {
                        world.lifts += usize::from(world.remove_entry(client));
                        None
                    }
                };
                *self = Self::Commanded(command, Ok(entry));
            }
        }
    }
}

/// A mapping in a node's kernel.
pub struct Client {
    pub address: ClientAddress,
    pub grant: Grant,
    /// Mounted: it does I/O whenever Ceph lets it, whatever becomes of its agent.
    pub in_use: bool,
}

#[derive(Default)]
enum Agent {
    #[default]
    Idle,
    HasVolume(NetworkVolume),
    Reporting(NetworkVolume),
    Mapped,
    Recording(NetworkVolume),
}

pub struct Node {
    pub name: NodeName,
    pub client: Option<Client>,
    pub wants_volume: bool,
    pub is_cut_off: bool,
    boot: Boot,
    agent: Agent,
}

impl Node {
    pub fn new(name: &str) -> Self {
        let boot = Boot { machine: name.into(), id: name.into() };
        Self { name: name.into(), boot, client: None, wants_volume: true, is_cut_off: false, agent: Agent::Idle }
    }

    pub fn restart_agent(&mut self) {
        self.agent = Agent::Idle;
    }

    pub fn reboot(&mut self) {
        (self.agent, self.client) = (Agent::Idle, None);
        self.boot.id.push('+');
    }

    /// How the node can reach the image now.
    pub fn io(&self, world: &World) -> Option<AccessMode> {
        let client = self.client.as_ref().filter(|client| client.in_use && !world.blocklist.contains(&client.address));
        client.map(|client| client.grant.mode)
    }

    pub fn tick(&mut self, world: &mut World) {
        if self.is_cut_off {
            return;
        }
        match std::mem::take(&mut self.agent) {
            Agent::Idle => self.agent = Agent::HasVolume(world.volume.clone()),
            Agent::HasVolume(volume) => self.stage(volume, world),
            Agent::Reporting(volume) => drop(world.save_volume(volume)),
            Agent::Mapped => {
                let (mut volume, client) = (world.volume.clone(), self.client.as_ref().unwrap());
                let mapping = Mapping { client: client.address, device: "/dev/rbd0".into(), boot: self.boot.clone() };
                match volume.edit_access(|access| access.record_mapping(&self.name, &client.grant.attachment, mapping))
                {
                    Ok(()) => self.agent = Agent::Recording(volume),
                    Err(_) => self.client = None,
                }
            }
            Agent::Recording(volume) => {
                if world.save_volume(volume) || world.flaw == Some(Flaw::UnconditionalRecord) {
                    self.client.as_mut().unwrap().in_use = true;
                } else {
                    self.agent = Agent::Mapped;
                }
            }
        }
    }

    fn stage(&mut self, mut volume: NetworkVolume, world: &mut World) {
        // A device that is in use cannot be unmapped while its pod stays.
        let is_kept = |client: &Client| client.in_use || volume.access().may_use(&self.name, client.address);
        self.client = self.client.take().filter(|client| self.wants_volume && is_kept(client));
        let present = Vec::from_iter(self.client.as_ref().map(|client| client.address));
        if volume.edit_access(|access| access.report_clients(&self.name, &self.boot, &present)) {
            self.agent = Agent::Reporting(volume);
        } else if let Some(client) = &mut self.client {
            client.in_use = true;
        } else if let (true, Ok(grant)) = (self.wants_volume, volume.access().may_map(&self.name)) {
            let address = format!("10.0.0.1:0/{}", world.unique()).parse().unwrap();
            self.client = Some(Client { address, grant: grant.clone(), in_use: false });
            self.agent = Agent::Mapped;
        }
    }
}
