const ROOT: &str = "../../proto";
const FILES: [&str; 2] = ["csi/v1/csi.proto", "pluginregistration/registration.proto"];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    for file in FILES {
        println!("cargo::rerun-if-changed={ROOT}/{file}");
    }
    Ok(tonic_prost_build::configure().btree_map(".").compile_fds(protox::compile(FILES, [ROOT])?)?)
}
