//! `dump` saves the state that the answers depend on, and `--from` answers from such a file.

use std::{
    fs::File,
    io::{self, BufReader, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context as _, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::{
    Outcome,
    context::{Context, Flags},
    output::{self, Format, Report},
    state::State,
};

/// It rises only if an older plugin would misread a newer dump.
const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Dump {
    berth_dump: u32,
    plugin_version: String,
    /// The one that commands used by default.
    namespace: String,
    state: State,
}

#[derive(Debug, clap::Args)]
pub struct Replay {
    /// Answer from a file that `dump` wrote, or - for standard input, and contact no cluster
    #[arg(long, value_name = "FILE")]
    from: Option<PathBuf>,
}

/// Where a command gets its state.
pub struct Source {
    origin: Origin,
    pub namespace: String,
    format: Option<Format>,
}

enum Origin {
    Cluster(Box<Context>),
    Dump(Box<State>),
}

pub async fn run(context: &Context) -> Result<Outcome> {
    let mut state = State::read(context, true).await?;
    if let Some(figures) = &mut state.figures {
        figures.add_forecasts(context).await;
    }
    state.gaps(&Vec::from_iter(state.unread.keys().map(String::as_str))).into_iter().for_each(output::warn);
    let (plugin_version, namespace) = (env!("CARGO_PKG_VERSION").into(), context.namespace().into());
    output::print_data(&Dump { berth_dump: FORMAT, plugin_version, namespace, state })?;
    Ok(Outcome::Yes)
}

fn load(path: &Path) -> Result<Dump> {
    let source: Box<dyn Read> =
        if path.as_os_str() == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    // PowerShell writes a redirected output as UTF-16.
    let text = BufReader::new(encoding_rs_io::DecodeReaderBytes::new(source));
    let dump: Dump =
        serde_json::from_reader(text).context("it is not what `kubectl berth dump` wrote, or not all of it")?;
    ensure!(dump.berth_dump <= FORMAT, "kubectl-berth {} wrote it; use that version", dump.plugin_version);
    Ok(dump)
}

impl Source {
    pub async fn new(flags: Flags, Replay { from }: &Replay) -> Result<Self> {
        let format = flags.output;
        let Some(path) = from else {
            let context = Context::new(flags).await?;
            return Ok(Self { namespace: context.namespace().into(), origin: Origin::Cluster(context.into()), format });
        };
        let Dump { namespace, state, .. } = load(path).with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Self { origin: Origin::Dump(state.into()), namespace: flags.namespace.unwrap_or(namespace), format })
    }

    /// `None` for a dump.
    pub fn context(&self) -> Option<&Context> {
        if let Origin::Cluster(context) = &self.origin { Some(context) } else { None }
    }

    pub async fn state(&self, figures_are_optional: bool) -> Result<State> {
        match &self.origin {
            Origin::Cluster(context) => State::read(context, figures_are_optional).await,
            Origin::Dump(state) => {
                ensure!(
                    figures_are_optional || state.figures.is_some(),
                    "no service of Berth answered when this was dumped"
                );
                Ok((**state).clone())
            }
        }
    }

    pub fn print(&self, report: &impl Report) -> Result<()> {
        output::print(report, self.format)
    }
}
