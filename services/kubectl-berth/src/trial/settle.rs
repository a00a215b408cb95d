//! Whether an outcome holds however the scheduler orders the pods and breaks its ties.
//!
//! The tasks are first placed as the scheduler is likely to place them. That outcome stands only if it is proved, or if
//! a search of every order and every node that passes finds no other. Tasks that cannot be told apart are one **kind**.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use berth_filters::Wants;
use berth_k8s::pv;
use berth_model::{Bytes, ObjectRef};

use super::{Cause, Placement, Task, Trial};

/// A step of the search copies the trial and surveys every kind, so a larger cluster gets fewer.
const MOST_STEPS: usize = 4000;
const MOST_WORK: usize = 1_200_000;
/// Each placed pod is one call deeper.
const DEEPEST: usize = 64;
const MAY_FAIL: &str = "the scheduler can place these pods so that one finds no node";
const MAY_PASS: &str = "the scheduler can place these pods so that all find a node, but is not likely to";
const TOO_MANY: &str = "the outcome may depend on the scheduler's choices, and there are too many to try";

/// The positions of its tasks.
pub type Kind = Vec<usize>;

struct Search<'a> {
    tasks: &'a [Task],
    kinds: &'a [Kind],
    /// Whether it looks for a way in which all are placed, or for one in which they are not.
    wants_all_placed: bool,
    /// The kinds on each host. Their order counts where it decides their pools.
    seen: HashSet<Vec<(usize, usize)>>,
    has_one_pool: Vec<bool>,
    steps_left: usize,
}

enum Found {
    Yes,
    No,
    GaveUp,
}

impl Trial {
    /// One placement for each task. Bystanders must come last, and get none.
    pub fn settle(&mut self, tasks: &[Task]) -> Result<Vec<Placement>> {
        let kinds = self.kinds(tasks);
        let mut placements = self.clone().place_all(tasks)?;
        for (position, placement) in placements.iter_mut().enumerate().filter(|(_, it)| it.node.is_some()) {
            placement.doubts.extend(self.contested_claim(tasks, position));
        }
        let is_refused = |task: &usize| placements.get(*task).is_some_and(|it| it.node.is_none());
        let refused = Vec::from_iter(kinds.iter().filter(|kind| kind.iter().any(is_refused)));
        let wants_all_placed = !refused.is_empty();
        let mut unsure = Vec::new();
        if wants_all_placed {
            if self.cannot_all_be_placed(tasks, &kinds, &refused)? {
                return Ok(placements);
            }
            unsure.extend((0..tasks.len()).filter(is_refused));
        } else if !matches!(kinds.as_slice(), [only] if self.places_alike(&tasks[only[0]], &[]) && !shares_claim(tasks, only[0]))
        {
            unsure.extend(self.without_margin(tasks, &kinds, true)?.into_iter().flatten());
        }
        if unsure.is_empty() {
            return Ok(placements);
        }
        let pools = HashMap::<_, _>::from_iter(self.capture.rankings.iter().map(|it| (&it.node, it.pools.len())));
        let size = self.capture.claims.len() + self.cluster.hosts().iter().map(|it| 1 + it.pod_count()).sum::<usize>();
        let mut search = Search {
            tasks,
            kinds: &kinds,
            wants_all_placed,
            seen: HashSet::new(),
            has_one_pool: self
                .cluster
                .hosts()
                .iter()
                .map(|host| pools.get(&host.name).is_none_or(|it| *it < 2))
                .collect(),
            steps_left: MOST_STEPS.min(MOST_WORK / ((size + tasks.len()) * kinds.len())),
        };
        let doubt = match search.from(self.clone(), &mut vec![false; tasks.len()], &[])? {
            Found::No => return Ok(placements),
            Found::Yes if wants_all_placed => MAY_PASS,
            Found::Yes => MAY_FAIL,
            Found::GaveUp => TOO_MANY,
        };
        unsure.into_iter().for_each(|task| placements[task].doubts.push(doubt.into()));
        Ok(placements)
    }

    /// In order, and then again while that helps: the scheduler tries a pod again when others have been placed.
    fn place_all(&mut self, tasks: &[Task]) -> Result<Vec<Placement>> {
        let mut placements = vec![Placement::default(); tasks.iter().filter(|task| !task.is_bystander).count()];
        loop {
            let (mut has_refused, mut may_help) = (false, false);
            for (position, task) in tasks.iter().enumerate().filter(|(_, task)| !task.is_bystander) {
                if placements[position].node.is_some() {
                    continue;
                }
                placements[position] = match task.after.filter(|earlier| placements[*earlier].node.is_none()) {
                    Some(earlier) => Placement {
                        doubts: placements[earlier].doubts.clone(),
                        ..Placement::refused(format!("it is not created until {} runs", tasks[earlier].at.name))
                    },
                    None => self.place(task)?,
                };
                may_help |= has_refused && placements[position].node.is_some();
                has_refused |= placements[position].node.is_none();
            }
            if !may_help {
                return Ok(placements);
            }
        }
    }

    /// The scheduler puts the pods of a ReadWriteOnce network volume on any nodes, and only one node gets the volume.
    fn contested_claim(&self, tasks: &[Task], position: usize) -> Option<String> {
        let is_contested = |at: &&ObjectRef| {
            let modes = self.capture.claims.get(at).and_then(|claim| claim.spec.as_ref()?.access_modes.as_ref());
            let driver = self.capture.volume_of(at).map(|it| (pv::csi(it).is_some(), pv::driver(it)));
            let uses = |(other, task): (usize, &Task)| {
                other != position && task.asking.claims.iter().any(|used| used.at == **at)
            };
            modes.is_some_and(|modes| modes.iter().all(|mode| !mode.ends_with("Many")))
                && driver.is_some_and(|(is_csi, driver)| is_csi && !driver.is_node_local())
                && (self.cluster.user_of(at).is_some() || tasks.iter().enumerate().any(uses))
        };
        let at = tasks[position].asking.claims.iter().map(|used| &used.at).find(is_contested)?;
        Some(format!("claim {} is ReadWriteOnce, and its pods may be put on different nodes", at.name))
    }

    fn kinds(&self, tasks: &[Task]) -> Vec<Kind> {
        let mut users = HashMap::<&ObjectRef, usize>::new();
        tasks.iter().flat_map(|task| &task.asking.claims).for_each(|used| *users.entry(&used.at).or_default() += 1);
        // A new claim that is the task's own is known by what it asks for, and any other by its name.
        let describe = |at: &ObjectRef| {
            let claim = self
                .capture
                .claims
                .get(at)
                .filter(|it| users[at] == 1 && berth_k8s::claim::selected_node(it).is_none());
            claim.map(|claim| (&claim.spec, berth_k8s::claim::class(claim))).ok_or_else(|| at.clone())
        };
        let mut kinds = Vec::<(_, Kind)>::new();
        for (position, task) in tasks.iter().enumerate() {
            let claims = Vec::from_iter(task.asking.claims.iter().map(|used| describe(&used.at)));
            let likeness = (task.is_bystander, task.wants.likeness(), claims);
            match kinds.iter_mut().rev().find(|(known, _)| *known == likeness) {
                Some((_, kind)) => kind.push(position),
                None => kinds.push((likeness, vec![position])),
            }
        }
        kinds.into_iter().map(|(_, kind)| kind).collect()
    }

    /// Whether the number placed of the task's kind is the same wherever each goes.
    fn places_alike(&self, task: &Task, others: &[&Wants]) -> bool {
        let needs = self.capture.ledger.needs_of(&task.asking).unwrap_or_default();
        self.cluster.places_alike(&task.wants, others) && needs.iter().all(|need| need.class.footprint.replicas < 2)
    }

    /// Proves it from one kind alone, or from the bytes of one class.
    fn cannot_all_be_placed(&mut self, tasks: &[Task], kinds: &[Kind], refused: &[&Kind]) -> Result<bool> {
        for kind in refused {
            let others = Vec::from_iter(kinds.iter().filter(|other| other != kind).map(|other| &tasks[other[0]].wants));
            if self.places_alike(&tasks[kind[0]], &others) && !shares_claim(tasks, kind[0]) {
                let alone = Vec::from_iter(kind.iter().map(|task| Task { after: None, ..tasks[*task].clone() }));
                if kinds.len() == 1 || self.clone().place_all(&alone)?.iter().any(|it| it.node.is_none()) {
                    return Ok(true);
                }
            }
        }
        let needs = tasks.iter().filter(|task| !task.is_bystander).flat_map(|task| self.new_needs(task));
        let mut wanted = HashMap::<_, Bytes>::new();
        for need in HashMap::<_, _>::from_iter(needs.map(|need| (need.at.clone(), need))).into_values() {
            if !need.may_be_remote() && !self.has_free_volume(Some(&need.class.name)) {
                *wanted.entry(need.class.name.clone()).or_default() +=
                    need.request * need.class.footprint.replicas as u64;
            }
        }
        let pools = self.capture.ledger.pools(self.capture.now);
        Ok(wanted.iter().any(|(class, wanted)| {
            let serving = pools.iter().filter(|pool| pool.classes.contains(class));
            serving.map(|pool| pool.free.unwrap_or(Bytes::MAX)).sum::<Bytes>() < *wanted
        }))
    }
}

/// The first pod that uses a new claim ties the others to its node.
pub fn shares_claim(tasks: &[Task], position: usize) -> bool {
    let mut others =
        tasks.iter().enumerate().filter(|(other, _)| *other != position).flat_map(|(_, it)| &it.asking.claims);
    others.any(|used| tasks[position].asking.claims.iter().any(|own| own.at == used.at))
}

impl Search<'_> {
    /// `path` has the host and the kind of each task that is placed.
    fn from(&mut self, mut trial: Trial, is_placed: &mut [bool], path: &[(usize, usize)]) -> Result<Found> {
        let left = Vec::from_iter(
            self.kinds.iter().map(|kind| Vec::from_iter(kind.iter().copied().filter(|task| !is_placed[*task]))),
        );
        let answer = |all_placed: bool| if all_placed == self.wants_all_placed { Found::Yes } else { Found::No };
        let is_done = left.iter().flatten().all(|task| self.tasks[*task].is_bystander);
        if is_done || (!self.wants_all_placed && trial.without_margin(self.tasks, &left, false)?.is_empty()) {
            return Ok(answer(true));
        }
        let mut surveys = Vec::new();
        for (kind, tasks) in left.iter().enumerate() {
            let Some(first) = tasks.first().map(|task| &self.tasks[*task]) else { continue };
            let survey = trial.survey(first)?;
            let may_open = |cause: &Option<Cause>| match cause {
                Some(Cause::Scheduler(obstacle)) => obstacle.may_lift(),
                cause => cause.is_none(),
            };
            if !first.is_bystander && !survey.causes.iter().any(may_open) {
                return Ok(answer(false));
            }
            if first.after.is_none_or(|earlier| is_placed[earlier]) && survey.open().next().is_some() {
                surveys.push((kind, tasks[0], survey));
            }
        }
        if surveys.is_empty() {
            return Ok(answer(false));
        }
        for (kind, task, survey) in &surveys {
            for host in survey.open() {
                let mut path = [path, &[(host, *kind)]].concat();
                path.sort_by_key(|(host, kind)| (*host, if self.has_one_pool[*host] { *kind } else { 0 }));
                if !self.seen.insert(path.clone()) {
                    continue;
                }
                if self.steps_left == 0 || path.len() > DEEPEST {
                    return Ok(Found::GaveUp);
                }
                self.steps_left -= 1;
                let mut next = trial.clone();
                next.commit(&self.tasks[*task], survey, host);
                is_placed[*task] = true;
                let found = self.from(next, is_placed, &path)?;
                is_placed[*task] = false;
                if !matches!(found, Found::No) {
                    return Ok(found);
                }
            }
        }
        Ok(Found::No)
    }
}

#[cfg(test)]
impl Trial {
    /// Whether it is taken as proved that all are placed, and whether some order and choice leaves one without a node.
    pub fn proof_and_search(state: &crate::state::State, pods: &[serde_json::Value]) -> (bool, bool) {
        fn can_fail(trial: &Trial, left: &[Task]) -> bool {
            let surveys = Vec::from_iter(left.iter().map(|task| trial.clone().survey(task).unwrap()));
            let mut steps =
                surveys.iter().enumerate().flat_map(|(task, it)| it.open().map(move |host| (task, host))).peekable();
            (!left.is_empty() && steps.peek().is_none())
                || steps.any(|(task, host)| {
                    let (mut next, mut left) = (trial.clone(), left.to_vec());
                    next.commit(&left.remove(task), &surveys[task], host);
                    can_fail(&next, &left)
                })
        }
        let mut trial = Trial::new(state).unwrap();
        let tasks = Vec::from_iter(
            pods.iter().map(|pod| trial.task_for_pod(&serde_json::from_value(pod.clone()).unwrap()).unwrap()),
        );
        let is_feasible = trial.clone().place_all(&tasks).unwrap().iter().all(|it| it.node.is_some());
        let is_proved = trial.without_margin(&tasks, &trial.kinds(&tasks), is_feasible).unwrap().is_empty();
        (is_proved, is_proved && can_fail(&trial, &tasks))
    }
}
