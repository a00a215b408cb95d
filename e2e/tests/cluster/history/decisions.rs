//! Repeated refusals.

use berth_proto::v1::{Decision, NodeGroup, Outcome, Verb};

use super::{roll_ups::Fixture, *};

#[tokio::test]
async fn a_repeated_refusal_is_one_row_however_it_is_delivered() -> Result<()> {
    let fixture = Fixture::start().await?;
    let refusal = |hours_ago: i64, verb: Verb, free_bytes| {
        let group = |reason: &str| NodeGroup {
            reason: reason.into(),
            free_bytes,
            sample_nodes: vec![format!("node-{hours_ago}")],
            ..NodeGroup::default()
        };
        let mut groups = vec![group("no-room"), group("cordoned")];
        groups.rotate_left(hours_ago as usize % 2);
        Decision {
            id: Uuid::new_v4().to_string(),
            time_unix_micros: fixture.minutes_ago(hours_ago * 60),
            pod_name: "db-0".into(),
            verb: verb.into(),
            outcome: Outcome::Refused.into(),
            groups,
            ..Decision::default()
        }
    };
    let first = [refusal(900, Verb::Filter, 5), refusal(899, Verb::Preempt, 5), refusal(800, Verb::Filter, 5)];
    let changed = [refusal(700, Verb::Filter, 6), refusal(2, Verb::Filter, 6), refusal(1, Verb::Preempt, 5)];
    let late = [refusal(850, Verb::Filter, 5), refusal(3, Verb::Filter, 6)];
    let namesake = [Decision { pod_uid: "another".into(), ..refusal(0, Verb::Filter, 6) }];
    for batch in [&first[..], &changed, &late, &namesake, &late, &changed, &first] {
        join_all(fixture.writers.iter().map(|writer| writer.store(batch))).await;
    }
    const ROWS: &str = "SELECT concat_ws(' ', verb, repeats, extract(epoch FROM last_time - time)::integer / 3600)
                        FROM decisions ORDER BY time";
    const REASONS: &str = "SELECT reason || ' ' || sum(refusals)
                           FROM refusal_reasons(now() - interval '50 days', now(), '1s') GROUP BY reason ORDER BY 1";
    const OUTCOMES: &str = "SELECT concat_ws(' ', verb, outcome, sum(decisions))
                            FROM decision_outcomes(now() - interval '50 days', now() + interval '1 min', '1s')
                            GROUP BY verb, outcome ORDER BY 1";
    assert_eq!(fixture.texts(ROWS).await?, ["filter 2 100", "preempt 1 898", "filter 2 698", "filter 0"]);

    fixture.writers[0].expire::<Decision>().await?;
    fixture.writers[0].store(&changed[1..]).await;
    assert_eq!(fixture.texts(ROWS).await?, ["preempt 1 898", "filter 2 698", "filter 0"]);
    assert_eq!(fixture.postgres.count("SELECT count(*) FROM decision_repeats").await?, 3);
    assert_eq!(fixture.texts(REASONS).await?, ["cordoned 7", "no-room 7"]);
    assert_eq!(fixture.texts(OUTCOMES).await?, ["filter refused 7", "preempt refused 2"]);

    // A retention as short as the detail leaves no hours and no days.
    fixture.texts("SELECT expire_history('decisions', '168h', '168h', '168h', 100)::text").await?;
    assert_eq!(fixture.texts(OUTCOMES).await?, ["filter refused 3", "preempt refused 1"]);
    Ok(())
}
