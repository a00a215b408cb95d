//! What forecasts are made from, and where they are kept. Each call tries once.

use berth_proto::v1::{Forecast, Outlook};
use sqlx::{Row, postgres::PgRow};

use crate::{
    Error, History,
    record::{bigint, column},
};

/// Walks back from now, so a pool costs one index lookup for each hour in which it changed, however often it did.
const SELECT_CLOSINGS: &str = "
    SELECT coalesce(ages, '{}') AS ages, coalesce(sizes, '{}') AS sizes, coalesce(frees, '{}') AS frees
    FROM unnest($1::text[], $2::text[]) WITH ORDINALITY AS pool (node, id, position), LATERAL (
        WITH RECURSIVE closing (age, size_bytes, free_bytes) AS (
            SELECT -1, 0::bigint, 0::bigint
            UNION ALL
            SELECT earlier.* FROM closing, LATERAL (
                SELECT least(floor(extract(epoch FROM now() - time) / 3600), $3)::integer, size_bytes, free_bytes
                FROM capacity_samples
                WHERE node = pool.node AND pool_id = pool.id AND health = 'healthy' AND NOT removed
                  AND time <= now() - (closing.age + 1) * interval '1 hour'
                ORDER BY time DESC, id DESC LIMIT 1
            ) AS earlier
            WHERE closing.age < $3
        )
        SELECT array_agg(age ORDER BY age DESC) AS ages, array_agg(size_bytes ORDER BY age DESC) AS sizes,
               array_agg(free_bytes ORDER BY age DESC) AS frees
        FROM closing WHERE age >= 0
    ) AS hours
    ORDER BY position";

const REPLACE: &str = "
    WITH batch AS (
        SELECT * FROM UNNEST($1, $2, $3, $4, $5, $6, $7, $8, $9, $10) AS batch
            (micros, days, growth, room, seconds, node, pool_id, class, driver, outlook)
    )
    INSERT INTO forecasts
        (computed_at, days_until_full, growth_bytes_per_day, room_bytes, history_days, node, pool_id, class, driver, outlook)
    SELECT timestamptz 'epoch' + micros * interval '1 microsecond', days, growth, room, seconds / 86400,
           node, pool_id, class, driver, outlook
    FROM batch
    ON CONFLICT (node, pool_id, class) DO UPDATE
    SET computed_at = excluded.computed_at, days_until_full = excluded.days_until_full,
        growth_bytes_per_day = excluded.growth_bytes_per_day, room_bytes = excluded.room_bytes,
        history_days = excluded.history_days, driver = excluded.driver, outlook = excluded.outlook";

const DELETE_OTHERS: &str =
    "DELETE FROM forecasts WHERE computed_at <> timestamptz 'epoch' + $1 * interval '1 microsecond'";

/// A pool's last healthy sample of one hour. It holds until the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Closing {
    /// Rounded down, and at most the hours that were asked for.
    pub hours_ago: usize,
    pub size_bytes: i64,
    pub free_bytes: i64,
}

impl History {
    /// For each node and pool id in turn: the closings, oldest first, beginning with the one that held `hours` ago.
    pub async fn closings(&self, pools: &[(&str, &str)], hours: u16) -> Result<Vec<Vec<Closing>>, Error> {
        let query = sqlx::query(SELECT_CLOSINGS)
            .bind(column(pools, |(node, _)| *node))
            .bind(column(pools, |(_, id)| *id))
            .bind(i32::from(hours));
        self.database.run(query).await?.iter().map(closings).collect()
    }

    /// Replaces the earlier forecasts of the same pools and classes.
    pub async fn store_forecasts(&self, forecasts: &[Forecast]) -> Result<(), Error> {
        let query = sqlx::query(REPLACE)
            .bind(column(forecasts, |forecast| forecast.time_unix_micros))
            .bind(column(forecasts, |forecast| forecast.days_until_full))
            .bind(column(forecasts, |forecast| forecast.growth_bytes_per_day))
            .bind(column(forecasts, |forecast| bigint(forecast.room_bytes)))
            .bind(column(forecasts, |forecast| bigint(forecast.history_seconds)))
            .bind(column(forecasts, |forecast| forecast.node.as_str()))
            .bind(column(forecasts, |forecast| forecast.pool_id.as_str()))
            .bind(column(forecasts, |forecast| forecast.class.as_str()))
            .bind(column(forecasts, |forecast| forecast.driver.as_str()))
            .bind(column(forecasts, |forecast| word(forecast.outlook())));
        self.database.run(query).await.map(drop)
    }

    /// Deletes every forecast but those that were made at this time.
    pub async fn keep_forecasts_of(&self, time_unix_micros: i64) -> Result<(), Error> {
        self.database.run(sqlx::query(DELETE_OTHERS).bind(time_unix_micros)).await.map(drop)
    }
}

fn closings(row: &PgRow) -> Result<Vec<Closing>, Error> {
    let (ages, sizes, frees): (Vec<i32>, Vec<i64>, Vec<i64>) =
        (row.try_get("ages")?, row.try_get("sizes")?, row.try_get("frees")?);
    let closing = |((age, size_bytes), free_bytes): ((i32, i64), i64)| Closing {
        hours_ago: age.unsigned_abs() as usize,
        size_bytes,
        free_bytes,
    };
    Ok(ages.into_iter().zip(sizes).zip(frees).map(closing).collect())
}

fn word(outlook: Outlook) -> &'static str {
    match outlook {
        Outlook::Unspecified | Outlook::Unknown => "unknown",
        Outlook::NotGrowing => "not-growing",
        Outlook::Filling => "filling",
        Outlook::Full => "full",
    }
}
