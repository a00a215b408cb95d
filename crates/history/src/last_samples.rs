//! What history takes each pool to be now.

use berth_proto::v1::CapacitySample;

use crate::{Error, History, read};

const SELECT: &str = "
    SELECT sample.*, (extract(epoch FROM time) * 1000000)::bigint AS micros, id::text AS key
    FROM known_pools AS pool, LATERAL (
        SELECT * FROM capacity_samples WHERE node = pool.node AND pool_id = pool.pool_id
        ORDER BY time DESC, id DESC LIMIT 1
    ) AS sample";

impl History {
    /// The last sample of each pool, which may be of its removal. Tries once, unlike a write.
    pub async fn last_samples(&self) -> Result<Vec<CapacitySample>, Error> {
        let rows = self.database.run(sqlx::query(SELECT)).await?;
        Ok(rows.iter().map(read::sample).collect::<Result<_, _>>()?)
    }
}
