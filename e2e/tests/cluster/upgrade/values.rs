//! The values of a release of the first chart.

use std::fs;

use anyhow::Result;
use berth_e2e::{
    NAMESPACE,
    helm::{self, Release, find, first_release},
};
use serde_json::json;

#[tokio::test]
async fn the_values_render_and_keep_postgres_its_claim() -> Result<()> {
    let old = helm::objects(&fs::read_to_string(first_release("postgres-with-claim.yaml"))?)?;
    // Those that the user gave, and the same with every default of that chart.
    for file in ["values-given.yaml", "values-all.yaml"] {
        let new = Release::new("berth", NAMESPACE).values_file(first_release(file)).render().await?;
        let claim = |objects| anyhow::Ok(find(objects, "PersistentVolumeClaim", "berth-postgres")?["spec"].clone());
        assert_eq!(claim(&new)?, claim(&old)?, "{file}");
        assert_eq!(find(&new, "Deployment", "berth-scheduler")?["spec"]["replicas"], 2, "{file}");
        assert_eq!(find(&new, "StorageClass", "fast")?["parameters"], json!({"pools": "data"}), "{file}");
        let pools = find(&new, "ConfigMap", "berth-node-agent")?["data"].to_string();
        assert!(["volumeGroup: data", "/mnt/scratch/berth"].iter().all(|pool| pools.contains(pool)), "{file}: {pools}");
    }
    Ok(())
}
