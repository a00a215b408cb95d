use berth_csi::v1::CapacityRange;
use berth_model::{Bytes, Driver, Pool, PoolKind};

use super::request::{Range, volume_id};

#[test]
fn a_size_is_whole_extents_within_the_range() {
    let pool = Pool::new("id".into(), "vg".into(), Driver::Local, PoolKind::Thick, Bytes::gib(9), Bytes::gib(9));
    let pool = Pool { granularity: Bytes::mib(4), ..pool };
    let size = |required: i64, limit: i64| {
        let range = CapacityRange { required_bytes: required << 20, limit_bytes: limit << 20 };
        Range::read(range).map(|range| range.size_in(&pool)).map_err(|status| status.code())
    };
    assert_eq!(size(0, 0), Ok(Some(Bytes::gib(1))));
    assert_eq!(size(5, 0), Ok(Some(Bytes::mib(8))));
    assert_eq!(size(0, 10), Ok(Some(Bytes::mib(8))));
    assert_eq!(size(5, 7), Ok(None));
    assert_eq!(size(0, 3), Ok(None));
    assert_eq!(size(8, 4), Err(tonic::Code::InvalidArgument));
    assert_eq!(size(-1, 0), Err(tonic::Code::InvalidArgument));
}

#[test]
fn an_id_that_no_object_can_have_names_no_volume() {
    for id in ["..", "a/status", "a?watch=1", "A", "a b", &"a".repeat(254)] {
        assert_eq!(volume_id(id).unwrap(), None, "{id}");
    }
    assert_eq!(volume_id("pvc-1.a").unwrap(), Some("pvc-1.a".into()));
}
