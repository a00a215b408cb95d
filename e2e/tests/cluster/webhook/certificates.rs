use anyhow::{Result, ensure};
use berth_e2e::{Port, eventually, scenario, scenarios};
use k8s_openapi::ByteString;
use serde_json::json;

use super::{Installation, claiming, post};

#[tokio::test]
async fn replicas_renew_their_certificate_with_no_gap_or_take_the_users_files() -> Result<()> {
    scenarios(async |run| {
        let site = Installation::new().await?;
        scenario!(run, replicas_renew(&site));
        scenario!(run, files_are_reloaded(&site));
        Ok(())
    })
    .await
}

async fn replicas_renew(site: &Installation) -> Result<()> {
    let (second_port, pod) = (Port::reserve()?, claiming("not-yet"));
    let flags = ["--scheduler-lease=none", "--tls-lifetime=24s"];
    let (first, second) = tokio::try_join!(
        site.webhook(&site.port)?.args(flags).start(),
        site.webhook(&second_port)?.args(flags).start(),
    )?;
    let original = site.bundle().await?;
    site.configure(json!({"timeoutSeconds": 30})).await?;
    site.gets("berth", &pod).await?;
    eventually("the first CA to be retired", async || {
        let bundle = site.bundle().await?;
        for port in [&site.port, &second_port] {
            post(port, &bundle, "{}".into()).await.expect("every replica is trusted throughout");
        }
        assert_eq!(site.admit(&pod).await?["schedulerName"], "berth");
        ensure!(!bundle.contains(&original), "it is still trusted");
        Ok(())
    })
    .await?;

    site.configure(json!({"clientConfig": {"caBundle": null}})).await?;
    eventually("the caBundle to be restored", async || post(&site.port, &site.bundle().await?, "{}".into()).await)
        .await?;
    for replica in [first, second] {
        assert!(replica.terminate().await?.success());
    }
    Ok(())
}

/// This replica has no permissions at first, so its caches cannot sync.
async fn files_are_reloaded(site: &Installation) -> Result<()> {
    let issue = || rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]);
    let (old, new, sandbox, pod) = (issue()?, issue()?, &site.cluster.sandbox, claiming("not-yet"));
    let trust = json!({"caBundle": ByteString((old.cert.pem() + &new.cert.pem()).into_bytes())});
    site.configure(json!({"clientConfig": trust, "failurePolicy": "Fail"})).await?;
    let webhook = site
        .webhook(&site.port)?
        .args(["--scheduler-lease=none", "--scheduler-name=linstor"])
        .env("KUBECONFIG", site.cluster.service_account("latecomer", &[]).await?)
        .env("BERTH_TLS_CERT_FILE", sandbox.write("tls.crt", old.cert.pem())?)
        .env("BERTH_TLS_KEY_FILE", sandbox.write("tls.key", old.signing_key.serialize_pem())?)
        .spawn()?;
    eventually("a pod to pass before the caches have synced", async || {
        assert_eq!(site.admit(&pod).await?["schedulerName"], "default-scheduler");
        ensure!(webhook.metric("berth_webhook_reviews_total", &[("outcome", "not_synced")]).await? > 0.0);
        Ok(())
    })
    .await?;
    site.cluster.service_account("latecomer", &["berth-webhook"]).await?;
    site.gets("linstor", &pod).await?;

    sandbox.write("tls.crt", format!("\u{feff}{}", new.cert.pem().replace('\n', " \r\n")))?;
    eventually("half of a change to be noticed", async || {
        ensure!(webhook.log().contains("do not go together"));
        Ok(())
    })
    .await?;
    post(&site.port, &old.cert.pem(), "{}".into()).await?;
    sandbox.write("tls.key", new.signing_key.serialize_pem())?;
    eventually("the new certificate", async || post(&site.port, &new.cert.pem(), "{}".into()).await).await.map(drop)
}
