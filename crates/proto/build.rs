use std::{env, fs, path::Path};

const ROOT: &str = "../../proto";
/// It imports every other file.
const FILE: &str = "berth/v1/api.proto";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed={ROOT}/berth");
    let mut compiler = protox::Compiler::new([ROOT])?;
    compiler.include_imports(true).include_source_info(true).open_file(FILE)?;
    fs::write(Path::new(&env::var("OUT_DIR")?).join("descriptors.bin"), compiler.encode_file_descriptor_set())?;
    // History and the plugin's dumps store these as JSON, so their fields' names are part of those formats.
    let json = "#[derive(serde::Serialize, serde::Deserialize)] #[serde(default)]";
    let stored = "DecisionClaim NodeGroup RoomHolder NodeReport NodeFacts Satellite Version Pool SharedSpace \
                  VolumeLimit CountedVolume VolumeRanking Replica Domain PoolOutsideUse Forecast";
    let stored = stored.split_whitespace().map(|name| format!(".berth.v1.{name}"));
    let builder = stored.fold(tonic_prost_build::configure(), |builder, name| builder.type_attribute(name, json));
    Ok(builder.compile_fds(compiler.file_descriptor_set())?)
}
