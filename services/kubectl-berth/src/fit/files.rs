//! Reads what `-f` names.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use berth_model::Bytes;

const MAX_INPUT: Bytes = Bytes::mib(16);
const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

pub struct Input {
    pub name: String,
    pub content: Vec<u8>,
}

pub fn read(paths: &[PathBuf], recursive: bool) -> Result<Vec<Input>> {
    let (mut inputs, mut left) = (Vec::new(), MAX_INPUT.get());
    let mut take = |name: String, source: io::Result<Box<dyn Read>>| {
        let mut content = Vec::new();
        let read = source.and_then(|source| source.take(left + 1).read_to_end(&mut content));
        let size = read.with_context(|| format!("cannot read {name}"))? as u64;
        left =
            left.checked_sub(size).with_context(|| format!("{name} takes the input past its limit of {MAX_INPUT}"))?;
        inputs.push(Input { name, content });
        anyhow::Ok(())
    };
    for path in paths {
        if path.as_os_str() == "-" {
            take("standard input".into(), Ok(Box::new(io::stdin())))?;
            continue;
        }
        let files = if path.is_dir() { manifests_in(path, recursive)? } else { vec![path.clone()] };
        let hint = if recursive { "" } else { "; -R reads its subdirectories too" };
        ensure!(!files.is_empty(), "{} has no .yaml, .yml or .json file{hint}", path.display());
        for file in files {
            take(file.display().to_string(), File::open(&file).map(|file| Box::new(file) as _))?;
        }
    }
    Ok(inputs)
}

/// By name. A link to a directory is not followed, since it could lead in a circle.
fn manifests_in(directory: &Path, recursive: bool) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(directory).and_then(Iterator::collect::<io::Result<Vec<_>>>);
    let mut entries = entries.with_context(|| format!("cannot read {}", directory.display()))?;
    entries.sort_by_key(fs::DirEntry::file_name);
    let mut files = Vec::new();
    for entry in entries.into_iter().filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b".")) {
        let path = entry.path();
        let is_manifest =
            path.extension().is_some_and(|own| EXTENSIONS.iter().any(|one| own.eq_ignore_ascii_case(one)));
        if recursive && entry.file_type()?.is_dir() {
            files.extend(manifests_in(&path, recursive)?);
        } else if is_manifest && !path.is_dir() {
            files.push(path);
        }
    }
    Ok(files)
}
