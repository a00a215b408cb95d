//! Scenarios that share a cluster, since starting one takes longer than most of them do.
//!
//! A test lists its scenarios between its steps of set-up. They run in order. After a failure the cluster is not
//! trusted, so each of the rest gets a new one. `BERTH_SCENARIO` names one to run alone; `e2e/scenario` sets it.

use std::{cell::RefCell, panic::AssertUnwindSafe};

use anyhow::{Result, anyhow, ensure};
use futures::FutureExt;

/// In a list of those that need a scenario: all that follow it.
pub const THE_REST: &str = "*";

/// `scenario!(run, a_name(arguments))`, then the names of any later scenarios that need what this one leaves behind.
#[macro_export]
macro_rules! scenario {
    ($run:ident, $call:expr $(, $needed_by:expr)*) => {
        $run.play($crate::scenario_name(stringify!($call)), &[$($needed_by),*], $call).await?
    };
}

/// The function that a call names, with its module and without its receiver.
pub fn scenario_name(call: &'static str) -> &'static str {
    call.split('(').next().and_then(|path| path.rsplit('.').next()).unwrap_or(call).trim()
}

/// Whether `BERTH_SCENARIO` lets it run.
pub fn is_chosen(name: &str) -> bool {
    chosen().is_none_or(|chosen| is_called(name, &chosen))
}

fn chosen() -> Option<String> {
    std::env::var("BERTH_SCENARIO").ok().filter(|name| !name.is_empty())
}

fn is_called(name: &str, wanted: &str) -> bool {
    name == wanted || name.ends_with(&format!("::{wanted}"))
}

pub struct Scenarios {
    only: Option<String>,
    progress: RefCell<Progress>,
}

#[derive(Default)]
struct Progress {
    played: Vec<&'static str>,
    /// Each with the cause, and with those that need it.
    failed: Vec<(&'static str, String, &'static [&'static str])>,
    /// The script is being left on purpose.
    is_leaving: bool,
}

/// Runs the script as often as it takes to give each scenario its turn, and fails with all that did.
pub async fn scenarios(script: impl AsyncFnMut(&Scenarios) -> Result<()>) -> Result<()> {
    Scenarios { only: chosen(), progress: RefCell::default() }.run(script).await
}

impl Scenarios {
    async fn run(self, mut script: impl AsyncFnMut(&Self) -> Result<()>) -> Result<()> {
        let set_up = loop {
            let outcome = script(&self).await;
            let progress = &mut *self.progress.borrow_mut();
            match std::mem::take(&mut progress.is_leaving) {
                false => break outcome,
                true if self.only.is_some() => break Ok(()),
                true => {}
            }
        };
        let Progress { played, failed, .. } = self.progress.into_inner();
        let failures = failed.iter().map(|(name, cause, _)| format!("{name}: {cause}"));
        let failures = Vec::from_iter(failures.chain(set_up.err().map(|error| format!("set-up: {error:#}"))));
        ensure!(failures.is_empty(), "{}", failures.join("\n"));
        ensure!(!played.is_empty(), "this test has no scenario {:?}", self.only);
        Ok(())
    }

    pub async fn play(
        &self,
        name: &'static str,
        needed_by: &'static [&'static str],
        scenario: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let (is_due, is_alone) = {
            let Progress { played, failed, .. } = &mut *self.progress.borrow_mut();
            let is_chosen = self.only.as_ref().is_none_or(|only| is_called(name, only));
            let is_due = is_chosen && !played.contains(&name);
            let is_wanted = |later: &&str| match &self.only {
                Some(only) => is_called(later, only) || is_called(only, later),
                None => !played.iter().any(|done| is_called(done, later)),
            };
            let is_needed = needed_by.contains(&THE_REST) || needed_by.iter().any(is_wanted);
            let needs = |all: &[&str]| all.iter().any(|later| *later == THE_REST || is_called(name, later));
            let missing = failed.iter().find(|(.., needed_by)| needs(needed_by)).map(|(first, ..)| *first);
            played.extend(is_due.then_some(name));
            if let Some(first) = missing.filter(|_| is_due) {
                failed.push((name, format!("not run, as it needs {first}"), needed_by));
            }
            if failed.iter().any(|(known, ..)| *known == name) || !(is_due || is_needed) {
                return Ok(());
            }
            (is_due, self.only.is_some() || !failed.is_empty())
        };
        // Boxed, as a test's stack would not hold all its scenarios.
        let outcome = AssertUnwindSafe(Box::pin(scenario)).catch_unwind().await;
        let failure = outcome.unwrap_or_else(|_| Err(anyhow!("it panicked; see above"))).err();
        let progress = &mut *self.progress.borrow_mut();
        progress.is_leaving = failure.is_some() || (is_due && is_alone);
        progress.failed.extend(failure.map(|error| (name, format!("{error:#}"), needed_by)));
        ensure!(!progress.is_leaving);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What ran, with `|` for each set-up, and the failure. `c` needs `a`.
    async fn play(only: Option<&str>, failing: &[&str]) -> (String, String) {
        let log = RefCell::new(String::new());
        let step = async |name: &str| {
            log.borrow_mut().push_str(name);
            assert!(name != "d" || !failing.contains(&name));
            ensure!(!failing.contains(&name), "no");
            Ok(())
        };
        let script = async |run: &Scenarios| {
            log.borrow_mut().push('|');
            run.play("a", &["c"], step("a")).await?;
            for name in ["b", "c", "d"] {
                run.play(name, &[], step(name)).await?;
            }
            Ok(())
        };
        let outcome = Scenarios { only: only.map(Into::into), progress: RefCell::default() }.run(script).await;
        (log.into_inner(), outcome.err().map(|error| error.to_string()).unwrap_or_default())
    }

    #[tokio::test]
    async fn scenarios_share_a_set_up_until_one_fails_and_every_failure_is_named() {
        assert_eq!(play(None, &[]).await, ("|abcd".into(), String::new()));
        assert_eq!(play(None, &["b", "d"]).await, ("|ab|ac|d|".into(), "b: no\nd: it panicked; see above".into()));
        assert_eq!(play(None, &["a"]).await, ("|a|b|d|".into(), "a: no\nc: not run, as it needs a".into()));
    }

    #[tokio::test]
    async fn one_runs_alone_after_those_it_needs_and_an_unknown_name_fails() {
        assert_eq!(play(Some("b"), &[]).await, ("|b".into(), String::new()));
        assert_eq!(play(Some("c"), &[]).await, ("|ac".into(), String::new()));
        assert!(play(Some("x"), &[]).await.1.contains("no scenario"));
    }
}
