//! What kube-scheduler has written on a pod that it could not place.

use k8s_openapi::api::core::v1::Pod;

const BERTH: &str = berth_model::Pod::BERTH;
const OWN_CHECK: &str = berth_model::Pod::NO_CAPACITY;
const COUNTS_FOLLOW: &str = berth_model::Pod::NO_NODE;

pub struct Failure<'a> {
    pub message: &'a str,
    /// The attempt broke off, rather than finding no node.
    pub is_error: bool,
}

impl<'a> Failure<'a> {
    pub fn of(pod: &'a Pod) -> Option<Self> {
        let mut conditions = pod.status.iter().flat_map(|status| &status.conditions).flatten();
        let failure = conditions.find(|condition| condition.type_ == "PodScheduled" && condition.status == "False")?;
        let is_error = failure.reason.as_deref() == Some("SchedulerError");
        Some(Self { message: failure.message.as_deref()?, is_error })
    }

    pub fn quotes_berth(&self) -> bool {
        self.message.contains(BERTH)
    }

    pub fn blames_capacity(&self) -> bool {
        self.message.contains(OWN_CHECK)
    }

    /// How many nodes were refused for lack of storage, by Berth or by the scheduler. `None` if it counts no nodes.
    pub fn short_of_storage(&self) -> Option<usize> {
        let (_, counts) = without_preemption(self.message).split_once(COUNTS_FOLLOW)?;
        let blamed = counts.split(", ").filter(|clause| clause.contains(BERTH) || clause.contains(OWN_CHECK));
        Some(blamed.filter_map(|clause| clause.split_once(' ')?.0.parse::<usize>().ok()).sum())
    }
}

/// What follows is about evicting other pods, and says nothing more of why this one does not fit.
pub fn without_preemption(message: &str) -> &str {
    let ends = [" no new claims to deallocate", " preemption: "].into_iter().filter_map(|tail| message.find(tail));
    &message[..ends.min().unwrap_or(message.len())]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nodes_that_lack_storage_are_counted_once() {
        let count = |message| Failure { message, is_error: false }.short_of_storage();
        let mixed = "0/9 nodes are available: 2 Insufficient cpu, 3 berth: not enough room (1Gi of class a), 4 \
                     node(s) did not have enough free storage. preemption: 0/9 nodes are available: 1 x, 3 berth: y.";
        assert_eq!(
            [mixed, "0/2 nodes are available: 2 Too many pods.", "berth: z"].map(count),
            [Some(7), Some(0), None]
        );
    }
}
