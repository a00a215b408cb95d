const ROOT: &str = "../../proto";
const FILES: [&str; 4] =
    ["berth/v1/attachment.proto", "berth/v1/capacity.proto", "berth/v1/decision.proto", "berth/v1/locality.proto"];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed={ROOT}/berth");
    Ok(tonic_prost_build::configure().compile_fds(protox::compile(FILES, [ROOT])?)?)
}
