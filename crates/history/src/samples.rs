use berth_proto::v1::CapacitySample;

use crate::{
    database::Query,
    record::{Record, bigint, column},
};

const INSERT: &str = "
    INSERT INTO capacity_samples
        (time, id, node, pool_id, pool_name, driver, kind, health,
         size_bytes, free_bytes, reserve_bytes, cordoned, removed,
         volume_bytes, largest_volume_bytes, overcommit_thousandths, physical_bytes)
    SELECT timestamptz 'epoch' + micros * interval '1 microsecond', id::uuid, node, pool_id, pool_name, driver, kind,
           health, size_bytes, free_bytes, reserve_bytes, cordoned, removed,
           volume_bytes, largest_volume_bytes, overcommit_thousandths, physical_bytes
    FROM UNNEST($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17) AS batch
        (micros, id, node, pool_id, pool_name, driver, kind, health,
         size_bytes, free_bytes, reserve_bytes, cordoned, removed,
         volume_bytes, largest_volume_bytes, overcommit_thousandths, physical_bytes)
    ON CONFLICT DO NOTHING";

impl Record for CapacitySample {
    const TABLE: &'static str = "capacity_samples";

    fn insert(samples: &[Self]) -> Query<'_> {
        sqlx::query(INSERT)
            .bind(column(samples, |sample| sample.time_unix_micros))
            .bind(column(samples, |sample| sample.id.as_str()))
            .bind(column(samples, |sample| sample.node.as_str()))
            .bind(column(samples, |sample| sample.pool_id.as_str()))
            .bind(column(samples, |sample| sample.pool_name.as_str()))
            .bind(column(samples, |sample| sample.driver.as_str()))
            .bind(column(samples, |sample| sample.kind.as_str()))
            .bind(column(samples, |sample| sample.health.as_str()))
            .bind(column(samples, |sample| bigint(sample.size_bytes)))
            .bind(column(samples, |sample| bigint(sample.free_bytes)))
            .bind(column(samples, |sample| bigint(sample.reserve_bytes)))
            .bind(column(samples, |sample| sample.cordoned))
            .bind(column(samples, |sample| sample.removed))
            .bind(column(samples, |sample| sample.volume_bytes.map(bigint)))
            .bind(column(samples, |sample| sample.largest_volume_bytes.map(bigint)))
            .bind(column(samples, |sample| sample.overcommit_thousandths.map(i64::from)))
            .bind(column(samples, |sample| sample.physical_bytes.map(bigint)))
    }
}
