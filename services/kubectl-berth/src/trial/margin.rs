//! Proves that a pod finds a node even if all the others are placed first, and as badly for it as they can be.
//!
//! It errs only towards no proof. It adds room for volumes to the shares of an [`Argument`].

use std::{
    cmp::Reverse,
    collections::{BTreeSet, HashMap},
};

use anyhow::Result;
use berth_filters::{Argument, Rival, Wants};
use berth_ledger::{Need, PoolUse};
use berth_model::{Bytes, NodeName, ObjectRef, Pool, PoolId};

use super::{
    Task, Trial,
    settle::{Kind, shares_claim},
};

/// Every kind is set against every other on many hosts. After this many comparisons there is no more proof.
const MOST_WORK: usize = 200_000_000;

type Pools<'a> = HashMap<(&'a NodeName, &'a PoolId), &'a PoolUse>;

/// One pod's new claims, and those of each of its rivals.
struct Field<'a> {
    own: &'a [Need],
    rivals: &'a [Rival<'a>],
    theirs: &'a [Vec<Need>],
    pools: &'a Pools<'a>,
}

/// What the pools of one of the pod's claims could give others on one host, and still take the pod's.
struct Spare {
    pools: Vec<(NodeName, Pool)>,
    /// Others must take at least this to leave too little.
    bytes: Bytes,
    volumes: usize,
}

impl Trial {
    /// The kinds for which there is no proof. `is_feasible` says that one way to place them all is known.
    pub(super) fn without_margin(&mut self, tasks: &[Task], kinds: &[Kind], is_feasible: bool) -> Result<Vec<Kind>> {
        let kinds = Vec::from_iter(kinds.iter().filter(|kind| !kind.is_empty()));
        let uses = self.capture.ledger.pools(self.capture.now);
        let pools = Pools::from_iter(uses.iter().map(|it| ((&it.node, &it.pool.id), it)));
        let needs = Vec::from_iter(kinds.iter().map(|kind| self.new_needs(&tasks[kind[0]])));
        let (mut unproved, mut work) = (Vec::new(), 0);
        for (own, kind) in kinds.iter().enumerate().filter(|(_, kind)| !tasks[kind[0]].is_bystander) {
            let task = &tasks[kind[0]];
            let rival = |(other, kind): (usize, &&Kind)| Rival {
                wants: &tasks[kind[0]].wants,
                count: kind.len() - usize::from(other == own),
            };
            let rivals = Vec::from_iter(kinds.iter().enumerate().map(rival));
            let field = Field { own: &needs[own], rivals: &rivals, theirs: &needs, pools: &pools };
            let is_tied_by_others = !needs[own].is_empty() && shares_claim(tasks, kind[0]);
            // The arenas weigh the pod's spread themselves, so the ledger is asked about the nodes that it rules out too.
            let open =
                Vec::from_iter(self.survey(&Task { wants: task.wants.without_spread(), ..task.clone() })?.open());
            work += open.len() * kinds.len();
            let is_proved = work < MOST_WORK
                && ((!is_tied_by_others && self.has_margin(&task.wants, &open, &field))
                    || (is_feasible && self.can_follow(tasks, &kinds, own, &field)?));
            unproved.extend((!is_proved).then(|| (*kind).clone()));
        }
        Ok(unproved)
    }

    /// For a pod that must go where another does, since they share a new claim or it has an affinity: every host that
    /// the other may get keeps room for it.
    fn can_follow(&mut self, tasks: &[Task], kinds: &[&Kind], own: usize, field: &Field) -> Result<bool> {
        let shared = |position: usize| {
            let is_shared = |at: &ObjectRef| {
                tasks.iter().filter(|task| task.asking.claims.iter().any(|it| it.at == *at)).count() > 1
            };
            BTreeSet::from_iter(self.new_needs(&tasks[position]).into_iter().map(|need| need.at).filter(is_shared))
        };
        let (task, claims) = (&tasks[kinds[own][0]], shared(kinds[own][0]));
        if task.wants.has_spread() || task.wants.follows_others() != claims.is_empty() {
            return Ok(false);
        }
        let mut residents = self.cluster.hosts().iter().flat_map(|host| host.residents());
        let (has_friend, mut leaders) = (residents.any(|other| self.cluster.seeks(&task.wants, other)), Vec::new());
        for (kind, other) in kinds.iter().map(|kind| kind[0]).enumerate() {
            let shares = tasks[other].asking.claims.iter().any(|used| claims.contains(&used.at));
            if shares && shared(other) != claims {
                return Ok(false);
            }
            let is_first = if kind == own {
                !has_friend
            } else {
                !tasks[other].wants.follows_others() && !tasks[other].is_bystander
            };
            leaders.extend(
                (shares || (is_first && self.cluster.seeks(&task.wants, &tasks[other].wants))).then_some(other),
            );
        }
        let mut open_to = |task: &Task| {
            let wants = task.wants.without_spread().without_affinity();
            anyhow::Ok(BTreeSet::from_iter(self.survey(&Task { wants, ..task.clone() })?.open()))
        };
        let (open, mut hosts) = (open_to(task)?, BTreeSet::new());
        for leader in leaders {
            hosts.extend(open_to(&tasks[leader])?);
        }
        let wants = task.wants.without_affinity();
        let takes_it = |host: &usize| {
            self.cluster.hosts()[*host].can_host_friends(&task.wants) && self.has_margin(&wants, &[*host], field)
        };
        Ok(!hosts.is_empty() && hosts.is_subset(&open) && hosts.iter().all(takes_it))
    }

    /// The claims that no room is held for yet.
    pub fn new_needs(&self, task: &Task) -> Vec<Need> {
        let mut needs = self.capture.ledger.needs_of(&task.asking).unwrap_or_default();
        needs.retain(|need| self.capture.ledger.claim(&need.at).is_some_and(|claim| claim.selected_node.is_none()));
        needs
    }

    /// Whether one of the open hosts stays open.
    fn has_margin(&self, wants: &Wants, open: &[usize], Field { own, rivals, theirs, pools }: &Field) -> bool {
        let spare_on = |position: usize| {
            let (node, local) = (&self.cluster.hosts()[position].name, own.iter().filter(|need| !need.may_be_remote()));
            let spare = local.map(|need| self.spare(node, need, own, rivals.iter().zip(*theirs), pools));
            Some((position, spare.collect::<Option<Vec<_>>>()?))
        };
        let replicas = own.iter().map(|need| need.class.footprint.replicas).max().filter(|replicas| *replicas > 1);
        if replicas
            .is_some_and(|replicas| (0..self.cluster.hosts().len()).filter_map(spare_on).nth(replicas - 1).is_none())
        {
            return false;
        }
        let spares = HashMap::<_, _>::from_iter(open.iter().copied().filter_map(spare_on));
        let mut usable = Vec::from_iter(spares.keys().copied());
        usable.sort_by_key(|host| {
            (
                Reverse(spares[host].iter().map(|it| it.bytes).min()),
                Reverse(self.cluster.hosts()[*host].idleness(wants)),
                *host,
            )
        });
        let mut arguments = self.cluster.arguments(wants, rivals, &usable);
        for (host, shares) in
            arguments.iter_mut().flat_map(|argument| &mut argument.arenas).flat_map(|arena| &mut arena.hosts)
        {
            let (spares, host) = (&spares[host], &self.cluster.hosts()[*host]);
            for ((share, needs), rival) in
                shares.iter_mut().zip(*theirs).zip(*rivals).filter(|(_, it)| host.suits(it.wants))
            {
                for spare in spares.iter().filter(|_| rival.count > 0) {
                    let (bytes, volumes) = self.taken(&host.name, &spare.pools, needs, |is_far| !is_far);
                    *share = share
                        .max(bytes.get() as f64 / spare.bytes.get() as f64)
                        .max(volumes as f64 / spare.volumes as f64);
                }
            }
        }
        arguments.iter().any(Argument::holds)
    }

    /// `None` if no one pool is sure to take all of the pod's claims that may go there.
    fn spare<'a>(
        &self,
        node: &NodeName,
        need: &Need,
        own: &[Need],
        rivals: impl Iterator<Item = (&'a Rival<'a>, &'a Vec<Need>)>,
        uses: &Pools,
    ) -> Option<Spare> {
        let pools = self.capture.ledger.pools_for(node.as_str(), need);
        let mut volumes = usize::MAX;
        let rooms = Vec::from_iter(pools.iter().filter_map(|at @ (site, pool)| {
            let (bytes, count) = self.taken(node, std::slice::from_ref(at), own, |_| true);
            let used = uses.get(&(site, &pool.id))?;
            let left = |limit: berth_model::VolumeLimit| {
                (limit.max.saturating_sub(limit.used) as usize + 1).saturating_sub(used.holders.len() + count)
            };
            volumes = volumes.min(pool.volume_limit.map_or(usize::MAX, left));
            used.largest.filter(|largest| *largest >= bytes).map(|largest| largest - bytes + Bytes::new(1))
        }));
        let mut bytes = match pools.iter().any(|(_, pool)| pool.shared.is_some()) {
            true => rooms.into_iter().max()?,
            false => rooms.into_iter().sum(),
        };
        for (rival, needs) in rivals {
            let (far, count) = self.taken(node, &pools, needs, |is_far| is_far);
            (bytes, volumes) = (bytes - far * rival.count as u64, volumes.saturating_sub(count * rival.count));
        }
        (bytes > Bytes::ZERO && volumes > 0).then_some(Spare { pools, bytes, volumes })
    }

    /// The most bytes and volumes that these claims can take of the pools. A claim is **far** if it can do so from
    /// another node: by a replica, or because the nodes share the pool.
    fn taken(
        &self,
        node: &NodeName,
        pools: &[(NodeName, Pool)],
        needs: &[Need],
        counts: fn(bool) -> bool,
    ) -> (Bytes, usize) {
        let is_shared = pools.iter().any(|(site, _)| site != node);
        let competes = |(site, pool): &(NodeName, Pool)| {
            let space = pool.shared.as_ref().map(|space| &space.id);
            pools.iter().any(|(own_site, own)| {
                own_site == site && (own.id == pool.id || own.shared.as_ref().is_some_and(|own| Some(&own.id) == space))
            })
        };
        let is_far = |need: &Need| is_shared || need.may_be_remote() || need.class.footprint.replicas > 1;
        let costs = Vec::from_iter(needs.iter().filter(|need| counts(is_far(need))).filter_map(|need| {
            let theirs = self.capture.ledger.pools_for(node.as_str(), need).into_iter().filter(competes);
            theirs.map(|(_, pool)| need.class.cost(need.request, &pool)).max()
        }));
        (costs.iter().copied().sum(), costs.len())
    }
}
