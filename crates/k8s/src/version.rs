/// The 34 of Kubernetes `v1.34.1`, whatever a vendor has added to that.
pub fn minor_version(version: &str) -> Option<u32> {
    let rest = version.trim().trim_start_matches('v').strip_prefix("1.")?;
    rest.split(|letter: char| !letter.is_ascii_digit()).next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn vendors_suffixes_are_ignored() {
        for version in ["v1.34.1", "1.34", "v1.34.1-eks-1", "v1.34.1+k3s1", "v1.34-arm64"] {
            assert_eq!(minor_version(version), Some(34), "{version}");
        }
        assert_eq!(["latest", "", "v2.0.0", "v1."].map(minor_version), [None; 4]);
    }
}
