//! Choosing a cluster as kubectl does.

use std::{
    env,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use kube::{
    Config,
    config::{KubeConfigOptions, Kubeconfig},
};

use crate::{advice::Problem, output::some_of};

const CONTEXTS_SHOWN: usize = 10;

pub async fn choose(file: Option<&Path>, context: Option<&str>) -> Result<Config> {
    let kubeconfig = read(file)?;
    if kubeconfig.contexts.is_empty() {
        let own_pod = Config::incluster().ok().filter(|_| file.is_none() && context.is_none());
        let advice = "Set KUBECONFIG, or pass --kubeconfig, as for kubectl.";
        return Ok(own_pod.ok_or_else(|| Problem::new("no cluster is configured", advice))?);
    }
    let names = Vec::from_iter(kubeconfig.contexts.iter().map(|context| context.name.as_str()));
    let advice = format!("Choose one with --context: {}.", some_of(&names, CONTEXTS_SHOWN));
    let context = match context.or(kubeconfig.current_context.as_deref()) {
        None => bail!(Problem::new("the kubeconfig has no current context", advice)),
        Some(name) if !names.contains(&name) => {
            bail!(Problem::new(format!("the kubeconfig has no context {name:?}"), advice))
        }
        Some(name) => name.to_owned(),
    };
    let options = KubeConfigOptions { context: Some(context.clone()), ..KubeConfigOptions::default() };
    Config::from_custom_kubeconfig(kubeconfig, &options)
        .await
        .with_context(|| format!("cannot use context {context:?}"))
}

/// Unlike kube's own reader, and like kubectl, it passes over missing files in `KUBECONFIG` and an empty current context.
pub fn read(file: Option<&Path>) -> Result<Kubeconfig> {
    let files = file.map_or_else(usual_files, |file| vec![file.to_owned()]);
    files.iter().try_fold(Kubeconfig::default(), |merged, file| {
        let failed = || format!("cannot read the kubeconfig {}", file.display());
        // A parser's message quotes the lines around the fault, which may hold credentials.
        let mut next = Kubeconfig::read_from(file)
            .map_err(|error| Problem::new(error.to_string().lines().next().unwrap_or_default(), ""))
            .with_context(failed)?;
        next.current_context.take_if(|name| name.is_empty());
        merged.merge(next).with_context(failed)
    })
}

fn usual_files() -> Vec<PathBuf> {
    let mut files = match env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
        Some(list) => Vec::from_iter(env::split_paths(&list)),
        None => Vec::from_iter(env::home_dir().map(|home| home.join(".kube/config"))),
    };
    files.retain(|file| file.exists());
    files
}
