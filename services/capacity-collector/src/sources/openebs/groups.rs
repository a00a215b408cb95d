//! The `volumeGroups` of an `LVMNode`, as pools.

use berth_model::{Bytes, Driver, Health, Pool, PoolKind, Ratio, SharedSpace, VolumeLimit};
use serde_json::Value;

use crate::sources::Finding;

/// LVM's default. An `LVMNode` does not give the extent size.
const EXTENT: Bytes = Bytes::mib(4);
const WRITABLE: i64 = 0;
const READ_ONLY: i64 = 1;
/// LVM's own limit on a name, and far above the length of its UUIDs.
const MAX_NAME: usize = 127;

/// A group that cannot be read is left out, so that nothing is placed on figures that may be wrong.
pub fn read(groups: &Value, overcommit: Option<Ratio>) -> Finding {
    let mut finding = Finding::default();
    let groups = list(groups, "volumeGroups").unwrap_or_else(|fault| {
        finding.faults.push(fault);
        &[]
    });
    for (index, group) in groups.iter().enumerate() {
        let label = text(group, "name").map_or_else(|_| format!("number {}", index + 1), |name| format!("{name:?}"));
        let mut thick = match thick_pool(group) {
            Ok(thick) => thick,
            Err(fault) => {
                finding.faults.push(format!("volume group {label} is set aside: {fault}"));
                continue;
            }
        };
        let mut thin = thin_pools(group, &thick, overcommit, |fault| {
            finding.faults.push(format!("the thin pool of volume group {label} is unavailable: {fault}"));
        });
        // A thin pool grows into its group, so thick and thin volumes draw on the group's free space together.
        if !thin.is_empty() {
            let inside: Bytes = thin.iter().filter(|it| it.free > thick.free).map(|it| it.free - thick.free).sum();
            thick.shared = Some(SharedSpace { id: thick.id.as_str().into(), free: thick.free + inside });
            thin.iter_mut().for_each(|pool| pool.shared = thick.shared.clone());
        }
        finding.pools.push(thick);
        finding.pools.extend(thin);
    }
    finding.volume_groups = finding.pools.iter().map(|pool| (pool.id.clone(), pool.group().into())).collect();
    finding
}

fn thick_pool(group: &Value) -> Result<Pool, String> {
    let (id, name) = (text(group, "uuid")?, text(group, "name")?);
    if name.contains('/') {
        return Err("its name has a slash".into());
    }
    let (size, free) = space(group)?;
    let health = match (count(group, "missingPvCount")?, integer(group, "permissions")?) {
        (1.., _) => Health::MissingDisk,
        (0, WRITABLE) => Health::Healthy,
        (0, READ_ONLY) => Health::ReadOnly,
        (0, _) => Health::Unavailable,
    };
    let limit = VolumeLimit { max: count(group, "maxLv")?, used: count(group, "lvCount")? };
    Ok(Pool {
        granularity: EXTENT,
        health,
        volume_limit: (limit.max > 0).then_some(limit),
        ..Pool::new(id.into(), name.into(), Driver::OpenEbsLvm, PoolKind::Thick, size, free)
    })
}

/// Each with the group's free space added to its own.
fn thin_pools(group: &Value, thick: &Pool, overcommit: Option<Ratio>, mut fault: impl FnMut(String)) -> Vec<Pool> {
    let usual = format!("{}_thinpool", thick.name);
    let spaces = match list(&group["thinPools"], "thinPools") {
        Ok(listed) => listed.iter().filter_map(|pool| Some((text(pool, "name").ok()?, space(pool)))).collect(),
        Err(cause) => vec![(usual.as_str(), Err(cause))],
    };
    let pool = |(name, space): (&str, Result<(Bytes, Bytes), String>)| {
        let id = if name == usual { format!("{}/thin", thick.id) } else { format!("{}/thin/{name}", thick.id) };
        let name = format!("{}/{name}", thick.name).into();
        let pool = Pool { id: id.into(), name, kind: PoolKind::Thin, overcommit, ..thick.clone() };
        match space.map_err(&mut fault) {
            Ok((size, free)) => Pool { size: size + thick.free, free: free + thick.free, ..pool },
            // Left out, it would read as a pool that is yet to be made, whose group thin volumes may count on.
            Err(()) => Pool { size: Bytes::ZERO, free: Bytes::ZERO, health: Health::Unavailable, ..pool },
        }
    };
    spaces.into_iter().map(pool).collect()
}

fn space(object: &Value) -> Result<(Bytes, Bytes), String> {
    let (size, free) = (quantity(object, "size")?, quantity(object, "free")?);
    if free > size { Err(format!("free ({free}) is more than size ({size})")) } else { Ok((size, free)) }
}

fn list<'a>(value: &'a Value, field: &str) -> Result<&'a [Value], String> {
    match value {
        Value::Null => Ok(&[]),
        Value::Array(items) => Ok(items),
        _ => Err(format!("{field} is not a list")),
    }
}

fn text<'a>(object: &'a Value, field: &str) -> Result<&'a str, String> {
    let text = object[field].as_str().filter(|text| (1..=MAX_NAME).contains(&text.len()));
    text.ok_or_else(|| format!("{field} is not text of 1 to {MAX_NAME} bytes"))
}

fn quantity(object: &Value, field: &str) -> Result<Bytes, String> {
    let parsed = match &object[field] {
        Value::String(text) => Bytes::from_quantity(text.trim()),
        Value::Number(number) => Bytes::from_quantity(&number.to_string()),
        _ => return Err(format!("{field} is missing or not a quantity")),
    };
    parsed.map_err(|cause| format!("{field}: {cause}"))
}

/// Zero if absent, as in the first releases.
fn integer(object: &Value, field: &str) -> Result<i64, String> {
    match &object[field] {
        Value::Null => Ok(0),
        value => value.as_i64().ok_or_else(|| format!("{field} is not an integer")),
    }
}

fn count(object: &Value, field: &str) -> Result<u32, String> {
    u32::try_from(integer(object, field)?).map_err(|_| format!("{field} is out of range"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn group(fields: Value) -> Value {
        let mut group = json!({"name": "vg", "uuid": "u", "size": "32Gi", "free": "1.5Gi"});
        group.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        group
    }

    fn pools(fields: Value) -> Vec<Pool> {
        read(&json!([group(fields)]), "2".parse().ok()).pools
    }

    #[test]
    fn sizes_are_integers_or_quantities() {
        for free in [json!(1_610_612_736), json!("1610612736"), json!("1536Mi"), json!("1610612736000m")] {
            assert_eq!(pools(json!({"free": free})), pools(json!({})));
        }
        let [pool] = &pools(json!({}))[..] else { panic!() };
        assert_eq!((pool.size, pool.free, pool.granularity), (Bytes::gib(32), Bytes::mib(1536), Bytes::mib(4)));
        assert_eq!((pool.id.as_str(), pool.overcommit), ("u", None));
    }

    #[test]
    fn only_a_whole_writable_group_is_healthy() {
        let health = |fields| pools(fields)[0].health;
        assert_eq!(health(json!({"permissions": 0, "missingPvCount": 0})), Health::Healthy);
        assert_eq!(health(json!({"permissions": 1})), Health::ReadOnly);
        assert_eq!(health(json!({"permissions": -1})), Health::Unavailable);
        assert_eq!(health(json!({"missingPvCount": 1})), Health::MissingDisk);
    }

    #[test]
    fn a_max_lv_of_zero_is_no_limit() {
        assert_eq!(pools(json!({"maxLv": 0, "lvCount": 7}))[0].volume_limit, None);
        assert_eq!(pools(json!({"maxLv": 8, "lvCount": 7}))[0].volume_limit, Some(VolumeLimit { max: 8, used: 7 }));
    }

    #[test]
    fn a_thin_pool_has_its_groups_free_space_too_and_shares_it() {
        let thin_pools =
            json!([{"name": "fast", "size": "4Gi", "free": "1Gi"}, {"name": "vg_thinpool", "size": "8Gi", "free": 0}]);
        let [group, fast, usual] = &pools(json!({"thinPools": thin_pools, "permissions": 1}))[..] else { panic!() };
        assert_eq!(
            (usual.name.as_str(), usual.kind, usual.health),
            ("vg/vg_thinpool", PoolKind::Thin, Health::ReadOnly)
        );
        assert_eq!((usual.size, usual.free, usual.overcommit), (Bytes::mib(9728), Bytes::mib(1536), "2".parse().ok()));
        assert_eq!((fast.name.as_str(), fast.free, group.free), ("vg/fast", Bytes::mib(2560), Bytes::mib(1536)));
        assert_eq!(group.shared, Some(SharedSpace { id: "u".into(), free: Bytes::mib(2560) }));
        assert!(fast.shared == group.shared && usual.shared == group.shared);
    }

    #[test]
    fn an_unreadable_thin_pool_is_unavailable_and_its_group_still_serves() {
        let pools = pools(json!({"thinPools": [{"name": "vg_thinpool", "size": "8Gi", "free": ""}]}));
        assert_eq!(pools.iter().map(|pool| pool.health).collect::<Vec<_>>(), [Health::Healthy, Health::Unavailable]);
    }

    #[test]
    fn a_malformed_group_is_named_and_spoils_no_other() {
        let cases = [
            (group(json!({"size": "lots"})), r#""vg" is set aside: size: "lots" is not a size"#),
            (group(json!({"free": -1})), "is negative"),
            (group(json!({"free": "33Gi"})), "free (33Gi) is more than size (32Gi)"),
            (group(json!({"size": "9Ei"})), "8Ei or more"),
            (group(json!({"free": null})), "free is missing"),
            (group(json!({"uuid": ""})), "uuid is not text"),
            (group(json!({"name": "a/b"})), "slash"),
            (group(json!({"permissions": "rw"})), "permissions is not an integer"),
            (group(json!({"maxLv": -2})), "maxLv is out of range"),
            (json!("vg"), "number 1 is set aside"),
        ];
        for (bad, cause) in cases {
            let finding = read(&json!([bad, group(json!({}))]), None);
            assert_eq!(finding.pools, pools(json!({})));
            assert!(finding.faults[0].contains(cause), "{:?}", finding.faults);
        }
        assert_eq!(read(&json!({}), None).faults, ["volumeGroups is not a list"]);
        assert_eq!(read(&Value::Null, None), Finding::default());
    }
}
