use anyhow::Result;
use berth_e2e::{eventually, fixtures};
use berth_model::{Driver, keys};
use serde_json::{Value, json};

use super::Stage;

#[tokio::test]
async fn bad_input_is_named_and_spoils_nothing_else() -> Result<()> {
    let stage = Stage::new(&[&[10], &[100], &[50]]).await?;
    let Stage { cluster, gateway, .. } = &stage;
    let post = async |verb: &str, body: String| {
        let reply = gateway.http().post(format!("{}/{verb}", gateway.extender_url())).body(body).send().await?;
        anyhow::Ok((reply.status().as_u16(), reply.text().await?))
    };
    let ask = async |verb: &str, claims: &[&str]| {
        let request = json!({"Pod": fixtures::pod("p", claims), "NodeNames": ["n0", "n1", "n2", "unknown"]});
        anyhow::Ok(serde_json::from_str::<Value>(&post(verb, request.to_string()).await?.1)?)
    };
    for (verb, body, cause) in
        [("filter", "", "EOF"), ("prioritize", "{}", "no Pod"), ("preempt", r#"{"Pod": 3}"#, "invalid type")]
    {
        let (status, text) = post(verb, body.into()).await?;
        assert!(status == 400 && text.contains(cause), "{verb}: {status} {text}");
    }

    let mut packed = fixtures::class("packed", Driver::OpenEbsLvm, json!({}));
    packed["metadata"]["annotations"] = json!({keys::POLICY: "BinPack"});
    let mut spread = fixtures::class("spread", Driver::OpenEbsLvm, json!({}));
    spread["metadata"]["annotations"] = json!({keys::POLICY: "spread"});
    let broken = fixtures::class("broken", Driver::OpenEbsLvm, json!({"vgpattern": "100%("}));
    let claims = [("bad", "broken"), ("spread", "spread"), ("packed", "packed")]
        .map(|(name, class)| fixtures::claim(name, class, "20Gi"));
    cluster.create_all([packed, spread, broken].into_iter().chain(claims)).await?;

    let scores = |reply: Value| {
        reply.as_array().into_iter().flatten().take(3).map(|node| node["Score"].clone()).collect::<Value>()
    };
    eventually("answers for all three claims", async || {
        let refusal = ask("filter", &["bad"]).await?["FailedAndUnresolvableNodes"]["n1"].to_string();
        anyhow::ensure!(
            refusal.contains("class broken is not valid: vgpattern") && !refusal.contains('%'),
            "{refusal}"
        );
        anyhow::ensure!(ask("filter", &["spread"]).await?["NodeNames"] == json!(["n1", "n2"]));
        anyhow::ensure!(scores(ask("prioritize", &["spread"]).await?) == json!([0, 3, 1]));
        anyhow::ensure!(scores(ask("prioritize", &["packed"]).await?) == json!([2, 0, 1]));
        Ok(())
    })
    .await?;
    assert_eq!(ask("filter", &[]).await?["NodeNames"], json!(["n0", "n1", "n2", "unknown"]));
    assert_eq!(ask("filter", &["absent"]).await?["Error"], "berth: claim default/absent has not been seen yet");
    Ok(())
}
