//! The device filters of the agent's commands: the host's own, less tenants' devices. No I/O.

use super::tenants::{VOLUME_KINDS, VOLUME_MAPPINGS};

/// LVM's two filters. A device must pass both.
#[derive(Clone, Default)]
pub struct Filters([Vec<String>; 2]);

const NAMES: [&str; 2] = ["global_filter", "filter"];

impl Filters {
    /// `setting` gives a value as `lvmconfig` prints it.
    pub fn of_host<'a>(setting: impl Fn(&str) -> Option<&'a str>) -> Self {
        // To accept everything is the default anyway, but as a rule it would let a device in under another of its names.
        let accepts_all = |rule: &str| rule.starts_with('a') && rule.get(2..rule.len() - 1) == Some(".*");
        let rules = |list: &str| {
            list.split('"').skip(1).step_by(2).take_while(|rule| !accepts_all(rule)).map(str::to_owned).collect()
        };
        let [global, plain]: [Vec<_>; 2] = NAMES.map(|name| setting(name).map(rules).unwrap_or_default());
        Self([if global == plain { Vec::new() } else { global }, plain])
    }

    /// As settings of the section `devices`. Devices go by the kernel's names.
    pub fn hiding<'a>(&self, hidden: impl Iterator<Item = &'a str>, trusted: impl Iterator<Item = &'a str>) -> String {
        let rule = |verb, names: Vec<&str>| {
            (!names.is_empty()).then(|| format!("{verb}#^/dev/({})$#", names.join("|").replace('!', "/")))
        };
        let kinds = [format!("r#^/dev/{VOLUME_KINDS}#"), format!("r#^/dev/mapper/.*{VOLUME_MAPPINGS}#")];
        let ours = rule('a', trusted.collect()).into_iter().chain(rule('r', hidden.collect())).chain(kinds);
        // A rule that accepts any one name of a device beats all rejections, so ours go where there is no such rule.
        let first_acceptance = |rules: &Vec<String>| rules.iter().position(|rule| rule.starts_with('a'));
        let mut filters = self.0.clone();
        let chosen = &mut filters[self.0.iter().position(|rules| first_acceptance(rules).is_none()).unwrap_or(0)];
        let at = first_acceptance(chosen).unwrap_or(chosen.len());
        chosen.splice(at..at, ours);
        let setting = |(name, rules): (&str, Vec<String>)| match rules.is_empty() {
            true => format!("{name}=[\"a|.*|\"]"),
            false => format!("{name}=[\"{}\"]", rules.join("\",\"")),
        };
        Vec::from_iter(NAMES.into_iter().zip(filters).map(setting)).join(" ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(global: &str, plain: &str) -> String {
        let filters = Filters::of_host(|name| Some(if name == "filter" { plain } else { global }));
        let kinds = format!(r#","r#^/dev/{VOLUME_KINDS}#","r#^/dev/mapper/.*{VOLUME_MAPPINGS}#""#);
        let settings = filters.hiding(["md127"].into_iter(), ["loop1", "loop2"].into_iter());
        settings.replace(&format!(r#""a#^/dev/(loop1|loop2)$#","r#^/dev/(md127)$#"{kinds}"#), "OURS")
    }

    #[test]
    fn the_hosts_filters_still_apply_and_let_no_tenants_device_in() {
        let (all, by_id) = (r#"["a|.*|"]"#, r#"["a|by-id|","r|.*|"]"#);
        assert_eq!(settings(r#""a|.*|""#, all), format!("global_filter=[OURS] filter={all}"));
        assert_eq!(settings(r#"["r|sdb|","a/.*/"]"#, all), format!(r#"global_filter=["r|sdb|",OURS] filter={all}"#));
        assert_eq!(settings(by_id, all), format!("global_filter={by_id} filter=[OURS]"));
        assert_eq!(settings(by_id, by_id), format!("global_filter=[OURS] filter={by_id}"));
    }
}
