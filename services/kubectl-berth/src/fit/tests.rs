mod certainty;
mod input;
mod placing;
mod planning;

use anyhow::Result;

use super::{
    files::Input,
    manifests::{Manifests, parse},
};

const SET: &str = "\
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: db
spec:
  replicas: 3
  selector:
    matchLabels: {app: db}
  template:
    metadata:
      labels: {app: db}
    spec:
      containers:
        - name: main
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 6Gi
";

fn read(content: impl Into<Vec<u8>>) -> Result<Manifests> {
    parse(&[Input { name: "db.yaml".into(), content: content.into() }], "shop", &[])
}

fn set() -> serde_json::Value {
    serde_saphyr::from_str(SET).unwrap()
}
