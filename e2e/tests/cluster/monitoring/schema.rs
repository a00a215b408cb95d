use std::{fs, path::PathBuf, process::Command};

use anyhow::{Result, ensure};
use berth_e2e::{Tools, dashboard::Dashboard};

use super::{beside_tests, in_chart};

fn faults(files: &[PathBuf]) -> Result<String> {
    let mut python = Command::new(Tools::GrafanaSdk.program("python")?);
    let output = python.arg("-I").arg(beside_tests("schema.py")).args(files).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

#[test]
fn the_dashboards_fit_grafanas_models_and_a_slip_does_not() -> Result<()> {
    assert_eq!(faults(&Dashboard::files()?)?, "");

    let slips = [
        (r#""graphTooltip": 1"#, r#""graphTooltip": 7"#, "graphTooltip: 7"),
        (r#""type": "textbox""#, r#""type": "textfield""#, "'textfield'"),
        (r#""gridPos""#, r#""gridPosition""#, "gridPosition: no such field"),
        (r#""drawStyle": "bars""#, r#""drawStyle": "bar""#, "drawStyle: 'bar'"),
        (r#""showLegend": true"#, r#""showLegend": "yes""#, "showLegend: 'yes'"),
        (r#""legendFormat""#, r#""legend""#, "legend: no such field"),
        (r#""rawSql""#, r#""rawSQL""#, "rawSQL: no such field"),
        (r#""custom.inspect""#, r#""custom.inspects""#, "inspects: no such field"),
        (r#""unit": "s""#, r#""unit": "seconds""#, "'seconds' is not a unit"),
    ];
    let good = fs::read_to_string(in_chart("dashboards/attachments.json"))?;
    let bad = tempfile::NamedTempFile::new()?;
    fs::write(&bad, slips.iter().fold(good, |text, (right, wrong, _)| text.replacen(right, wrong, 1)))?;
    let said = faults(&[bad.path().into()])?;
    for (_, wrong, complaint) in slips {
        assert!(said.contains(complaint), "{wrong} went unnoticed:\n{said}");
    }
    Ok(())
}
