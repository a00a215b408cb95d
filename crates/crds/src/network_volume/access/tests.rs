use super::*;

fn boot(machine: &str, id: &str) -> Boot {
    Boot { machine: machine.into(), id: id.into() }
}

fn client(nonce: u32) -> ClientAddress {
    format!("10.0.0.1:0/{nonce}").parse().unwrap()
}

fn attachment() -> AttachmentReference {
    AttachmentReference { name: "attachment".into(), uid: "uid".into() }
}

fn map(access: &mut Access, nonce: u32, boot: Boot) -> Result<(), AccessRefusal> {
    let mapping = Mapping { client: client(nonce), device: "/dev/rbd0".into(), boot };
    access.record_mapping(&"a".into(), &attachment(), mapping)
}

/// Client 1 of the machine `old` writes as node a.
fn mapped() -> (Access, NodeName) {
    let (mut access, node) = (Access::default(), "a".into());
    access.grant(&node, &attachment(), AccessMode::ReadWrite).unwrap();
    map(&mut access, 1, boot("old", "1")).unwrap();
    (access, node)
}

#[test]
fn only_the_boot_that_mapped_confirms_an_unmap() {
    let (mut access, node) = mapped();
    assert!(!access.report_clients(&node, &boot("old", "1"), &[client(1)]));
    assert!(access.report_clients(&node, &boot("old", "1"), &[]));
    assert!(access.grants[0].mapping.is_none() && access.fences.is_empty());

    let (mut rebooted, node) = mapped();
    assert!(rebooted.report_clients(&node, &boot("old", "2"), &[]));
    assert!(rebooted.fences[0].clean);
    assert_eq!(map(&mut rebooted, 2, boot("old", "2")), Ok(()));
}

#[test]
fn a_replacement_machine_maps_only_once_the_old_client_is_blocklisted() {
    let ((mut access, node), new) = (mapped(), boot("new", "2"));
    assert!(access.report_clients(&node, &new, &[]));
    assert_eq!(access.due_fence().map(|fence| fence.client), Some(client(1)));
    assert_eq!(access.may_map(&node), Err(AccessRefusal::FenceDue(node.clone())));
    assert_eq!(map(&mut access, 2, new.clone()), Err(AccessRefusal::FenceDue(node.clone())));
    access.confirm_blocklisted(client(1));
    assert_eq!(map(&mut access, 3, boot("old", "1")), Err(AccessRefusal::Fenced(node.clone())));
    assert_eq!(map(&mut access, 2, new.clone()), Ok(()));
    assert!(!access.report_clients(&node, &new, &[client(2)]) && !access.fences[0].clean);
}

#[test]
fn only_the_fenced_machine_shows_itself_clean() {
    let ((mut access, node), new) = (mapped(), boot("new", "2"));
    access.revoke(&attachment());
    access.confirm_blocklisted(client(1));
    assert!(access.awaits_report(&node, &new));
    access.report_clients(&node, &new, &[]);
    assert!(!access.fences[0].clean && !access.awaits_report(&node, &new));
    assert_eq!(access.grant(&node, &attachment(), AccessMode::ReadWrite), Ok(()));

    assert!(access.awaits_report(&node, &boot("old", "1")));
    assert!(!access.report_clients(&node, &boot("old", "1"), &[client(1)]));
    assert!(access.report_clients(&node, &boot("old", "3"), &[]) && access.fences[0].clean);
}

#[test]
fn a_second_node_is_told_how_to_share_the_volume() {
    let refusal = mapped().0.grant(&"b".into(), &attachment(), AccessMode::ReadWrite).unwrap_err().to_string();
    assert!(refusal.contains("attached to node a") && refusal.contains("accessModes to [ReadOnlyMany]"), "{refusal}");
}
