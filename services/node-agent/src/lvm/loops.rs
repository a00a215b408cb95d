//! Hides what tenants write in raw block volumes from LVM, which would find it through the kubelet's loop devices.

use std::{fs, io, os::unix::fs::FileTypeExt, path::Path};

/// Names such as `loop3`.
pub fn over_block_devices(sys_block: &Path) -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    for device in fs::read_dir(sys_block)? {
        let device = device?;
        let backing = fs::read_to_string(device.path().join("loop/backing_file"));
        if backing.is_ok_and(|path| is_block_device(path.trim_end())) {
            names.push(device.file_name().display().to_string());
        }
    }
    Ok(names)
}

/// A path that was deleted, or is outside the agent's container, is judged by where it lies.
fn is_block_device(path: &str) -> bool {
    let is_in_dev = path.starts_with("/dev/") && !path.starts_with("/dev/shm/");
    fs::metadata(path).map_or(is_in_dev || path.contains("/volumeDevices/"), |it| it.file_type().is_block_device())
}

/// A setting that rejects the devices, and then does as the node's `own`, which is as `lvmconfig` prints it.
pub fn filter(hidden: &[String], own: &str) -> String {
    let rejection = format!("r#^/dev/({})(p[0-9]+)?$#", hidden.join("|"));
    // To accept everything is the default anyway, but as a rule it would let a device in under another of its names.
    let accepts_all = |rule: &str| rule.starts_with('a') && rule.get(2..rule.len() - 1) == Some(".*");
    let own = own.split('"').skip(1).step_by(2).take_while(|rule| !accepts_all(rule));
    let rules = [rejection.as_str()].into_iter().chain(own).map(|rule| format!("\"{rule}\""));
    format!("global_filter=[{}]", Vec::from_iter(rules).join(","))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loop_devices_over_block_devices_are_hidden() {
        let (sys, file) = (tempfile::tempdir().unwrap(), tempfile::NamedTempFile::new().unwrap());
        let kubelets = "/absent/plugins/kubernetes.io/csi/volumeDevices/pvc-1/dev/pod";
        let backings = [file.path().to_str().unwrap(), "/absent/disk.img", kubelets, "/dev/mapper/a-b (deleted)"];
        for (number, backing) in backings.iter().enumerate() {
            let directory = sys.path().join(format!("loop{number}/loop"));
            fs::create_dir_all(&directory).unwrap();
            fs::write(directory.join("backing_file"), format!("{backing}\n")).unwrap();
        }
        fs::create_dir(sys.path().join("sda")).unwrap();
        let mut hidden = over_block_devices(sys.path()).unwrap();
        hidden.sort();
        assert_eq!(hidden, ["loop2", "loop3"]);
    }

    #[test]
    fn the_nodes_own_filter_still_applies() {
        let hidden = ["loop1".into(), "loop2".into()];
        let ours = r#"global_filter=["r#^/dev/(loop1|loop2)(p[0-9]+)?$#""#;
        assert_eq!(filter(&hidden, r#"global_filter="a|.*|""#), format!("{ours}]"));
        assert_eq!(filter(&hidden, r#"global_filter=["r|sdb|","a/.*/"]"#), format!(r#"{ours},"r|sdb|"]"#));
    }
}
