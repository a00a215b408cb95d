//! How much harm pods that are placed first can do to another, wherever the scheduler puts them.
//!
//! A rival's **share** of a host is the part of the pod's spare room there that it takes. The host stays open to the
//! pod until the shares of the rivals on it add up to one. An **arena** is a set of hosts, and **holds** if one of them
//! stays open. An **argument** is some arenas, and shows that the pod finds a node if enough of them hold.

use std::collections::{BTreeSet, HashSet};

use berth_model::keys::HOSTNAME;

use super::{Cluster, Host, Wants, neighbours::Neighbours, skew::Skew};

/// Pods that are alike.
pub struct Rival<'a> {
    pub wants: &'a Wants,
    pub count: usize,
}

pub struct Argument {
    pub arenas: Vec<Arena>,
    enough: usize,
}

pub struct Arena {
    /// For each of the rivals, how many can count against these hosts.
    pub counts: Vec<usize>,
    /// The position of each host, and each rival's share of it.
    pub hosts: Vec<(usize, Vec<f64>)>,
}

impl Cluster {
    /// Any one will do, and there is none if the pod's rules are too tangled. `usable` are the hosts that can take its
    /// volumes, best first.
    pub fn arguments(&self, pod: &Wants, rivals: &[Rival], usable: &[usize]) -> Vec<Argument> {
        let (neighbours, Skew(tallies)) = (Neighbours::of(pod, self), Skew::of(pod, self));
        let (by_host, wider): (Vec<_>, Vec<_>) = tallies.into_iter().partition(|it| it.constraint.key == HOSTNAME);
        if (neighbours.is_first && pod.follows_others()) || wider.len() > 1 {
            return Vec::new();
        }
        let apart = Vec::from_iter(rivals.iter().map(|rival| self.keys_apart(pod, rival.wants)));
        let shares = |host: &Host| {
            let of_rival = |(rival, apart): (&Rival, &BTreeSet<&str>)| match apart.iter().any(|key| *key != HOSTNAME) {
                true => 1.0,
                false if !host.suits(rival.wants) => 0.0,
                false if !apart.is_empty() => 1.0,
                false => {
                    let counting = by_host.iter().filter(|tally| tally.constraint.counts(pod, rival.wants));
                    let spread = counting.filter_map(|tally| tally.leeway(host)).map(|left| 1.0 / (left + 1) as f64);
                    spread.fold(host.share(pod, rival.wants), f64::max)
                }
            };
            Vec::from_iter(rivals.iter().zip(&apart).map(of_rival))
        };
        // One rival closes one host at most, so an arena has no two hosts that an anti-affinity treats as one.
        let arena = |is_in: &dyn Fn(&Host) -> bool, most: &dyn Fn(usize) -> usize| {
            let counts = Vec::from_iter((0..rivals.len()).map(|rival| most(rival) * apart[rival].len().max(1)));
            let present = apart.iter().zip(&counts).filter(|(_, count)| **count > 0);
            let (all_keys, mut taken) =
                (BTreeSet::from_iter(present.flat_map(|(keys, _)| keys).copied()), HashSet::new());
            let is_open = |(_, host): &(usize, &Host)| {
                let domains =
                    Vec::from_iter(all_keys.iter().filter_map(|key| Some((*key, host.labels.get(*key)?.clone()))));
                let is_open = is_in(host)
                    && host.obstacle(pod).or_else(|| neighbours.obstacle(host)).is_none()
                    && by_host.iter().all(|tally| tally.leeway(host).is_some())
                    && domains.iter().all(|domain| !taken.contains(domain));
                taken.extend(domains.into_iter().filter(|_| is_open));
                is_open
            };
            let open = usable.iter().map(|position| (*position, &self.hosts[*position])).filter(is_open);
            let hosts = open.take(MOST_HOSTS.max(counts.iter().sum::<usize>() + 1));
            Arena { hosts: hosts.map(|(position, host)| (position, shares(host))).collect(), counts }
        };
        let all_of = |arenas: Vec<Arena>| Argument { enough: arenas.len(), arenas };
        let is_in = |host: &Host, key: &str, domain: &str| host.labels.get(key).is_some_and(|own| own == domain);
        let Some(tally) = wider.first() else {
            let mut arguments = vec![all_of(vec![arena(&|_| true, &|rival| rivals[rival].count)])];
            // Rivals that each close a whole domain leave the others to be closed host by host.
            let wide = BTreeSet::from_iter(apart.iter().flatten().copied().filter(|key| *key != HOSTNAME));
            if let Some(key) = wide.first().filter(|_| wide.len() == 1) {
                let others = |rival: usize| if apart[rival].contains(key) { 0 } else { rivals[rival].count };
                let domains = BTreeSet::from_iter(usable.iter().filter_map(|host| self.hosts[*host].labels.get(*key)));
                let closed: usize = (0..rivals.len()).map(|rival| rivals[rival].count - others(rival)).sum();
                let arenas = domains.iter().map(|domain| arena(&|host| is_in(host, key, domain), &others));
                arguments.push(Argument { arenas: arenas.collect(), enough: closed + 1 });
            }
            return arguments;
        };

        // The emptiest domain is always allowed, and has no more than the average.
        let (constraint, key) = (tally.constraint, tally.constraint.key.as_str());
        let counted = rivals.iter().filter(|rival| constraint.counts(pod, rival.wants)).map(|rival| rival.count);
        let average = counted.chain(tally.counts.values().copied()).sum::<usize>() / tally.counts.len().max(1);
        let of_domain = |(domain, present): (&&str, &usize)| {
            let more = average.checked_sub(*present)?;
            let most = |rival: usize| {
                let stays_within = apart[rival].iter().all(|other| [HOSTNAME, key].contains(other));
                let is_capped = stays_within && constraint.counts(pod, rivals[rival].wants);
                rivals[rival].count.min(if is_capped { more } else { usize::MAX })
            };
            Some(arena(&|host| is_in(host, key, domain), &most))
        };
        Vec::from_iter(tally.has_enough_domains().then(|| all_of(tally.counts.iter().filter_map(of_domain).collect())))
    }

    /// Whether as many pods like this one are placed wherever each goes, if the others are placed too or not at all.
    pub fn places_alike(&self, pod: &Wants, others: &[&Wants]) -> bool {
        let apart = self.keys_apart(pod, pod);
        match pod.spread.as_slice() {
            _ if pod.follows_others() || apart.len() > 1 => false,
            [] => true,
            [only] => {
                apart.iter().all(|key| [HOSTNAME, only.key.as_str()].contains(key))
                    && !others.iter().any(|other| only.counts(pod, other))
            }
            _ => false,
        }
    }
}

/// With few rivals, more hosts than this add nothing to an arena but work.
const MOST_HOSTS: usize = 16;

impl Host {
    fn share(&self, pod: &Wants, rival: &Wants) -> f64 {
        let clashes = pod.ports.iter().any(|port| rival.ports.iter().any(|other| port.clashes_with(other)));
        let shares = pod.requests.iter().filter(|(_, own)| *own > 0).map(|(name, own)| {
            let spare = self.allocatable.get(name).saturating_sub(self.requested.get(name)).saturating_sub(own);
            rival.requests.get(name) as f64 / (spare + 1) as f64
        });
        shares.fold(f64::from(u8::from(clashes)), f64::max)
    }
}

impl Argument {
    pub fn holds(&self) -> bool {
        self.arenas.iter().filter(|arena| arena.holds()).count() >= self.enough
    }
}

impl Arena {
    fn holds(&self) -> bool {
        // Rounding must err towards a closed host.
        const WHOLE: f64 = 1.0 - 1e-12;
        let fewest_to_close = |shares: &[f64]| {
            let mut order = Vec::from_iter(shares.iter().zip(&self.counts).filter(|(share, _)| **share > 0.0));
            order.sort_by(|one, other| other.0.total_cmp(one.0));
            let (mut left, mut used) = (WHOLE, 0);
            for (share, count) in order {
                let needed = (left / share).ceil().max(1.0) as usize;
                if needed <= *count {
                    return Some(used + needed);
                }
                (left, used) = (left - share * *count as f64, used + count);
            }
            None
        };
        let costs = self.hosts.iter().map(|(_, shares)| Some((fewest_to_close(shares)?, shares)));
        let Some(mut costs) = costs.collect::<Option<Vec<_>>>() else { return true };
        if costs.iter().map(|(fewest, _)| fewest).sum::<usize>() > self.counts.iter().sum() {
            return true;
        }
        // That count lets one large rival close every host. Weighed instead, the rivals cannot close the hardest few.
        costs.sort_by(|one, other| self.load(one.1).total_cmp(&self.load(other.1)));
        let mut weights = vec![0.0; self.counts.len()];
        costs.iter().zip(1..).any(|((_, shares), hosts)| {
            weights.iter_mut().zip(*shares).for_each(|(weight, share)| *weight = share.max(*weight));
            self.load(&weights) < f64::from(hosts) * WHOLE
        })
    }

    /// What all the rivals together take of a host.
    fn load(&self, shares: &[f64]) -> f64 {
        shares.iter().zip(&self.counts).map(|(share, count)| share.min(1.0) * *count as f64).sum()
    }
}
