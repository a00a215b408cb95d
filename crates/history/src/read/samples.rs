use berth_proto::v1::{CapacitySample, ListPoolSamplesRequest};
use sqlx::{Row, postgres::PgRow};
use tonic::Status;

use super::{Cursor, Reader, Window, number, text};

const SELECT: &str = "
    WITH wanted AS NOT MATERIALIZED (
        SELECT * FROM capacity_samples
        WHERE (time, id) < (timestamptz 'epoch' + $1 * interval '1 microsecond', $2::uuid)
          AND time >= timestamptz 'epoch' + $4 * interval '1 microsecond'
          AND time < timestamptz 'epoch' + $5 * interval '1 microsecond'
          AND ($6 = '' OR node = $6) AND ($7 = '' OR $7 IN (pool_id, pool_name))
        ORDER BY time DESC, id DESC LIMIT $3
    ), opening AS NOT MATERIALIZED (
        SELECT sample.* FROM known_pools AS pool, LATERAL (
            SELECT * FROM capacity_samples
            WHERE node = pool.node AND pool_id = pool.pool_id
              AND time < timestamptz 'epoch' + $4 * interval '1 microsecond'
            ORDER BY time DESC, id DESC LIMIT 1
        ) AS sample
        WHERE $8 AND NOT removed AND (time, id) < (timestamptz 'epoch' + $1 * interval '1 microsecond', $2::uuid)
          AND ($6 = '' OR pool.node = $6) AND ($7 = '' OR $7 IN (sample.pool_id, pool_name))
    )
    SELECT *, (extract(epoch FROM time) * 1000000)::bigint AS micros, id::text AS key
    FROM (TABLE wanted UNION ALL TABLE opening) AS samples
    ORDER BY time DESC, id DESC LIMIT $3";

impl Reader {
    pub async fn pool_samples(
        &self,
        request: &ListPoolSamplesRequest,
        window: Window<'_>,
    ) -> Result<Vec<(Cursor, CapacitySample)>, Status> {
        let ListPoolSamplesRequest { node, pool, range, include_opening, .. } = request;
        self.page(SELECT, (window, *range), |query| query.bind(node).bind(pool).bind(include_opening), sample).await
    }
}

pub fn sample(row: &PgRow) -> sqlx::Result<CapacitySample> {
    Ok(CapacitySample {
        id: text(row, "key")?,
        time_unix_micros: row.try_get("micros")?,
        node: text(row, "node")?,
        pool_id: text(row, "pool_id")?,
        pool_name: text(row, "pool_name")?,
        driver: text(row, "driver")?,
        kind: text(row, "kind")?,
        health: text(row, "health")?,
        size_bytes: number(row, "size_bytes")?.unwrap_or_default(),
        free_bytes: number(row, "free_bytes")?.unwrap_or_default(),
        reserve_bytes: number(row, "reserve_bytes")?.unwrap_or_default(),
        cordoned: row.try_get("cordoned")?,
        removed: row.try_get("removed")?,
        volume_bytes: number(row, "volume_bytes")?,
        largest_volume_bytes: number(row, "largest_volume_bytes")?,
        physical_bytes: number(row, "physical_bytes")?,
        overcommit_thousandths: number(row, "overcommit_thousandths")?.and_then(|number| number.try_into().ok()),
    })
}
