//! What `vgs` and `lvs` print.

#![no_main]

#[expect(dead_code, reason = "the agent uses more of it")]
#[path = "../../services/node-agent/src/lvm/report.rs"]
mod report;

use report::Report;

const NO_GROUPS: &str = "\"vg\": [\n]";
const NO_LVS: &str = "\"lv\": [\n]";

libfuzzer_sys::fuzz_target!(|text: &str| {
    check(text, |vgs| Report::parse(vgs, NO_LVS).ok());
    check(text, |lvs| Report::parse(NO_GROUPS, lvs).ok());
});

fn check(text: &str, parse: impl Fn(&str) -> Option<Report>) {
    let Some(report) = parse(text) else { return };
    assert_eq!(parse(&text.replace('\n', " \r\n\n")).as_ref(), Some(&report), "line ends change nothing");
    for (end, _) in text.match_indices('\n').rev().take(8) {
        let cut_short = parse(&text[..end]);
        assert!(cut_short.is_none_or(|part| part == report), "part of a report must not pass for the whole");
    }
    for lv in &report.lvs {
        assert!(!lv.name.starts_with('['), "hidden volumes are left out");
        let percentages = [lv.data_percent, lv.metadata_percent];
        assert!(percentages.into_iter().flatten().all(f64::is_finite), "{lv:?}");
    }
}
