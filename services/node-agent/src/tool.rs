//! Runs the system's filesystem tools, never through a shell.

use std::process::Command;

use anyhow::{Context, Result, ensure};

/// What the command printed.
pub fn run(command: &mut Command) -> Result<String> {
    run_accepting(command, &[0])
}

pub fn run_accepting(command: &mut Command, exit_codes: &[i32]) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command.env("LC_ALL", "C").output().with_context(|| format!("cannot run {program}"))?;
    let (printed, complaint) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    // Some tools follow the cause with their whole usage.
    let cause = Vec::from_iter(complaint.lines().chain(printed.lines()).take_while(|line| !line.starts_with("Usage:")));
    let is_accepted = output.status.code().is_some_and(|code| exit_codes.contains(&code));
    ensure!(is_accepted, "{program} failed ({}): {}", output.status, cause.join(" ").trim());
    Ok(printed.into_owned())
}
