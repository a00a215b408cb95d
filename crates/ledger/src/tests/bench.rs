//! A ledger with a few nodes and one class, driven by hand.

use std::time::Instant;

use berth_placement::rank;

use super::*;

pub struct Bench {
    pub ledger: Ledger,
    driver: Driver,
    class: Arc<Class>,
    pub facts: NodeFacts,
    nodes: Vec<&'static str>,
    pub now: Instant,
    reports: u64,
}

impl Bench {
    /// Each node has empty pools of these sizes, named p0, p1 and so on.
    pub fn new(driver: Driver, nodes: &[(&'static str, &[u64])]) -> Self {
        Self::with(class(driver), nodes)
    }

    pub fn with(class: Class, nodes: &[(&'static str, &[u64])]) -> Self {
        let (driver, class) = (class.driver, Arc::new(class));
        let facts = NodeFacts {
            satellite: (driver == Driver::Linstor).then_some(Satellite { online: true, stale: false }),
            shared_by: None,
        };
        let names = nodes.iter().map(|(name, _)| *name).collect();
        let mut bench =
            Self { ledger: Ledger::default(), driver, class, facts, nodes: names, now: Instant::now(), reports: 0 };
        bench.ledger.set_class(bench.class.name.clone(), Some(ClassEntry::Known(bench.class.clone())));
        for (node, sizes) in nodes {
            bench.ledger.set_node(&(*node).into(), Some(Labels::new()));
            bench.report(
                node,
                sizes
                    .iter()
                    .enumerate()
                    .map(|(index, size)| pool(driver, &format!("p{index}"), *size, *size))
                    .collect(),
            );
        }
        bench.ledger.caches_synced();
        bench.ledger.rankings_complete();
        bench
    }

    pub fn report(&mut self, node: &str, pools: Vec<Pool>) {
        self.reports += 1;
        let report = NodeReport {
            node: node.into(),
            version: Version { epoch: 1, sequence: self.reports },
            facts: self.facts.clone(),
            pools,
        };
        self.ledger.put_ranking(rank(&report, [&*self.class]), self.now);
    }

    pub fn pod(&mut self, name: &str, sizes: &[u64]) -> Pod {
        let names: Vec<String> = (0..sizes.len()).map(|index| format!("{name}-{index}")).collect();
        for (name, size) in names.iter().zip(sizes) {
            self.ledger.set_claim(at(name), Some(claim(name, self.driver, *size)), self.now);
        }
        self.ledger.put_pod(pod(name, names.clone()));
        pod(name, names)
    }

    pub fn edit(&mut self, name: &str, change: impl FnOnce(&mut Claim)) {
        let mut claim = self.ledger.claims[&at(name)].clone();
        change(&mut claim);
        self.ledger.set_claim(at(name), Some(claim), self.now);
    }

    pub fn select(&mut self, claim: &str, node: &str) {
        self.edit(claim, |claim| claim.selected_node = Some(node.into()));
    }

    pub fn provision(&mut self, claim: &str, node: &str, size: u64) {
        self.ledger.set_pv(pv_name(claim), Some(volume(claim, self.driver, node, "p0", size)), self.now);
        self.edit(claim, |bound| bound.volume = Some(pv_name(claim)));
    }

    pub fn pass(&mut self, time: Duration) -> PendingWrites {
        self.now += time;
        self.ledger.review(self.now);
        self.ledger.pending_writes(self.now)
    }

    /// A word for each node.
    pub fn filter(&mut self, pod: &Pod) -> String {
        words(self.ledger.filter(pod, &self.nodes, self.now, self.now + OFFER_LIFE))
    }

    /// The answer for a new pod, which then goes away.
    pub fn probe(&mut self, sizes: &[u64]) -> String {
        let pod = self.pod("probe", sizes);
        let answer = self.filter(&pod);
        self.ledger.remove_pod(&pod.uid);
        pod.claims.into_iter().for_each(|claim| self.ledger.set_claim(claim.at, None, self.now));
        answer
    }
}

pub fn words(answer: Result<Answer, Unanswerable>) -> String {
    let word = |verdict: &NodeVerdict| match verdict {
        NodeVerdict::Fits => "fits",
        NodeVerdict::Doubtful => "doubt",
        NodeVerdict::PassedOver => "passed",
        NodeVerdict::Refused(refusal) => refusal.reason.code(),
    };
    match answer {
        Ok(Answer::Nodes { verdicts, .. }) => verdicts.iter().map(word).collect::<Vec<_>>().join(" "),
        Ok(Answer::Wait(_)) => "wait".into(),
        Ok(Answer::Indifferent) => "indifferent".into(),
        Err(error) => error.to_string(),
    }
}
