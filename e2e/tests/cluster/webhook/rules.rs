use anyhow::Result;
use berth_e2e::{NAMESPACE, THE_REST, eventually, fixtures, scenario, scenarios};
use berth_model::Driver;
use k8s_openapi::{
    api::core::v1::PersistentVolumeClaim, apimachinery::pkg::apis::meta::v1::MicroTime, jiff::Timestamp,
};
use serde_json::{Value, json};

use super::{Installation, claiming, pod, post, with};

const BERTH: &str = "berth";
const STOCK: &str = "default-scheduler";

#[tokio::test]
async fn pods_get_the_scheduler_by_the_rules_and_are_never_held_up() -> Result<()> {
    scenarios(async |run| {
        let site = Installation::new().await?;
        let webhook = site.webhook(&site.port)?.args(["--stand-back-after=0s"]).start().await?;
        // A call that fails must not pass for a decision to leave the pod alone.
        site.configure(json!({"failurePolicy": "Fail", "timeoutSeconds": 30})).await?;
        let early = claiming("not-yet");
        eventually("the webhook to stand back while there is no Lease", async || {
            assert_eq!(site.admit(&early).await?["schedulerName"], STOCK);
            anyhow::ensure!(webhook.metric("berth_webhook_reviews_total", &[("outcome", "no_leader")]).await? > 0.0);
            Ok(())
        })
        .await?;
        for (holder, seconds, scheduler) in [("a", 600, BERTH), ("", 600, STOCK), ("b", 600, BERTH), ("b", 1, STOCK)] {
            renew_lease(&site, holder, seconds).await?;
            site.gets(scheduler, &early).await?;
        }
        renew_lease(&site, "c", 600).await?;
        site.gets(BERTH, &early).await?;

        scenario!(run, volumes_decide(&site));
        scenario!(run, choices_stand(&site), THE_REST);
        scenario!(run, unknown_fields_survive(&site));

        let bundle = site.bundle().await?;
        let answer: Value = post(&site.port, &bundle, r#"{"request":{"uid":"7"}}"#.into()).await?.json().await?;
        assert_eq!(answer["response"], json!({"uid": "7", "allowed": true}));
        assert_eq!(post(&site.port, &bundle, " ".repeat((8 << 20) + 1)).await?.status(), 413);

        // topolvm/topolvm#57: a cluster must start without its webhook. Berth's own pods do not even call it.
        webhook.kill();
        let own = with(early.clone(), "metadata", "namespace", json!(NAMESPACE));
        assert!(site.admit(&early).await.is_err());
        assert_eq!(site.admit(&own).await?["schedulerName"], STOCK);
        site.configure(json!({"failurePolicy": "Ignore"})).await?;
        site.gets(STOCK, &early).await?;

        // Even with no selector, they are left alone.
        webhook.restart().await?;
        site.configure(json!({"failurePolicy": "Fail", "namespaceSelector": null})).await?;
        site.gets(BERTH, &with(early.clone(), "metadata", "namespace", json!("outside"))).await?;
        for namespace in [NAMESPACE, "kube-system"] {
            site.gets(STOCK, &with(early.clone(), "metadata", "namespace", json!(namespace))).await?;
        }
        assert!(!webhook.log().contains("forbidden"), "{}", webhook.log());
        Ok(())
    })
    .await
}

async fn renew_lease(site: &Installation, holder: &str, seconds: u32) -> Result<()> {
    let lease = json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {"name": BERTH, "namespace": NAMESPACE},
        "spec": {"holderIdentity": holder, "leaseDurationSeconds": seconds, "renewTime": MicroTime(Timestamp::now())},
    });
    site.cluster.apply(lease).await.map(drop)
}

async fn volumes_decide(site: &Installation) -> Result<()> {
    let cluster = &site.cluster;
    let class = |name, provisioner: &str, annotations| {
        let mut class = fixtures::class(name, Driver::Linstor, json!({}));
        class["provisioner"] = json!(provisioner);
        with(class, "metadata", "annotations", annotations)
    };
    let ephemeral = |class: Value| {
        let spec = with(fixtures::claim("", "", "1Gi"), "spec", "storageClassName", class)["spec"].take();
        pod(json!({"ephemeral": {"volumeClaimTemplate": {"spec": spec}}}))
    };
    let classes = [
        ("foreign", "nfs.example.com", json!({}), STOCK),
        ("opted-in", "nfs.example.com", json!({"berth.storage/managed": "true"}), BERTH),
        ("replicated", Driver::Linstor.name(), json!({}), BERTH),
        ("opted-out", Driver::Linstor.name(), json!({"berth.storage/managed": "false"}), STOCK),
    ];
    // What is not known yet gets Berth's scheduler, so the last of these shows that the others have been seen.
    for (name, provisioner, annotations, _) in &classes {
        cluster
            .create_all([class(*name, provisioner, annotations.clone()), fixtures::claim(name, name, "1Gi")])
            .await?;
    }
    for (name, _, _, scheduler) in classes.iter().rev() {
        site.gets(scheduler, &claiming(name)).await?;
        site.gets(scheduler, &ephemeral(json!(name))).await?;
    }
    cluster.patch::<PersistentVolumeClaim>("foreign", json!({"metadata": {"finalizers": null}})).await?;
    cluster.delete::<PersistentVolumeClaim>("foreign").await?;
    site.gets(BERTH, &claiming("foreign")).await?;

    site.gets(STOCK, &ephemeral(Value::Null)).await?;
    let is_default = json!({"storageclass.kubernetes.io/is-default-class": "true"});
    cluster.create(class("usual", Driver::TopoLvm.name(), is_default)).await?;
    site.gets(BERTH, &ephemeral(Value::Null)).await?;
    site.gets(STOCK, &ephemeral(json!(""))).await?;

    for (name, driver, scheduler) in [("nfs", "nfs.example.com", STOCK), ("drbd", Driver::Linstor.name(), BERTH)] {
        cluster.create(with(fixtures::claim(name, "", "1Gi"), "spec", "volumeName", json!(name))).await?;
        site.gets(STOCK, &claiming(name)).await?;
        let csi = json!({"driver": driver, "volumeHandle": name});
        let spec = json!({"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "csi": csi});
        let volume = json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec});
        cluster.create(volume).await?;
        site.gets(scheduler, &pod(json!({"csi": {"driver": driver}}))).await?;
    }
    site.gets(BERTH, &claiming("drbd")).await?;
    site.gets(STOCK, &claiming("nfs")).await?;
    site.gets(STOCK, &pod(json!({"emptyDir": {}}))).await
}

async fn choices_stand(site: &Installation) -> Result<()> {
    let opted_out = json!({"berth.storage/scheduling": "disabled"});
    site.cluster.create(with(fixtures::namespace("outside"), "metadata", "labels", opted_out)).await?;
    let stork = "stork.libopenstorage.org/disable-admission-controller";
    for (section, field, value, scheduler) in [
        ("spec", "schedulerName", json!("volcano"), "volcano"),
        ("spec", "nodeName", json!("a"), STOCK),
        ("metadata", "namespace", json!("outside"), STOCK),
        ("metadata", "labels", json!({"berth.storage/scheduling": "disabled"}), STOCK),
        ("metadata", "annotations", json!({"berth.storage/scheduling": " Disabled\n"}), STOCK),
        ("metadata", "annotations", json!({stork: "true"}), STOCK),
        ("metadata", "annotations", json!({stork: "false"}), BERTH),
    ] {
        let pod = with(claiming("replicated"), section, field, value);
        assert_eq!(site.admit(&pod).await?["schedulerName"], scheduler, "{pod}");
    }
    Ok(())
}

/// piraeusdatastore/piraeus-operator#1025: a webhook that encoded pods again erased their newer fields.
async fn unknown_fields_survive(site: &Installation) -> Result<()> {
    let sidecar = json!([{"name": "proxy", "image": "proxy", "restartPolicy": "Always"}]);
    let pod = with(claiming("replicated"), "spec", "initContainers", sidecar);
    let pod = with(pod, "spec", "schedulingGates", json!([{"name": "example.com/quota"}]));
    let mut expected = site.admit(&with(pod.clone(), "metadata", "namespace", json!("outside"))).await?;
    assert_eq!(expected["initContainers"][0]["restartPolicy"], "Always");
    expected["schedulerName"] = json!(BERTH);
    assert_eq!(site.cluster.create(pod).await?.data["spec"], expected);
    Ok(())
}
