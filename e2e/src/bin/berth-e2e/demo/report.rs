use comfy_table::{Table, presets};

use super::{
    LARGE_NODE, PODS,
    tally::{NodeUse, Outcome},
    trial::{Contender, LONGEST_RUN, TIMEOUT},
};

const LONGEST_BAR: u64 = 20;

pub fn compare(stock: &Outcome, berth: &Outcome) -> String {
    let mut table = Table::new();
    table.load_preset(presets::UTF8_BORDERS_ONLY).set_header(["", Contender::Stock.name(), Contender::Berth.name()]);
    let mut row = |label: &str, cell: &dyn Fn(&Outcome) -> String| {
        table.add_row([label.into(), cell(stock), cell(berth)]);
    };
    row("Pods placed", &|outcome| format!("{} of {PODS}", outcome.placed));
    row("Pods stranded", &|outcome| outcome.stranded.to_string());
    row("Claims refused", &|outcome| outcome.refused.to_string());
    row("Time", &time);
    row("", &|_| String::new());
    for node in stock.nodes.keys() {
        row(node, &|outcome| outcome.nodes.get(node).map(bar).unwrap_or_default());
    }
    format!(
        "{table}\n\
         Stranded: the pod has one volume on a node that is too full for its other one.\n\
         \x20         Both runs use Berth's provisioner, which guards against this by refusing both claims.\n\
         Refused:  a claim was sent to a node that had no room for it. Each time counts.\n\
         Time:     until the last placement. A run ends after {TIMEOUT:?} without progress, or {LONGEST_RUN:?} in all."
    )
}

fn time(outcome: &Outcome) -> String {
    let seconds = outcome.time.as_secs_f64();
    match PODS - outcome.placed {
        0 => format!("{seconds:.1} s"),
        PODS => "-".into(),
        waiting => format!("{seconds:.1} s, and {waiting} still pending"),
    }
}

/// All bars are to one scale.
fn bar(node: &NodeUse) -> String {
    let cells = (node.size.get() * LONGEST_BAR).div_ceil(LARGE_NODE.get());
    let filled = ((node.used.get() * cells + node.size.get() / 2) / node.size.get().max(1)).min(cells);
    let bar = "█".repeat(filled as usize) + &"░".repeat((cells - filled) as usize);
    format!("{bar:width$} {:>5}/{}", node.used, node.size, width = LONGEST_BAR as usize)
}
