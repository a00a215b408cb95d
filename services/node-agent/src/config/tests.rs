use super::*;

fn parse(text: &str) -> Result<Config, String> {
    Config::parse(text.as_bytes()).map_err(|error| format!("{error:#}"))
}

#[test]
fn usual_spellings_mean_the_same() {
    let clean = parse("pools:\n- {name: a, directory: /mnt/a, budget: 1536Mi, keepFree: 5%, nodes: [n1]}").unwrap();
    assert_eq!(clean.pools[0].to_string(), "a: directory /mnt/a, budget 1536Mi, keeping 5% free, on n1");
    for text in [
        "\u{feff}---\r\npools:\r\n\r\n  - name: a\r\n    directory: /mnt//a/\r\n    budget: 1.5 GiB\r\n    keepFree: 5.0 %\r\n    nodes: [N1]\r\n",
        r#"{"pools": [{"name": "a", "directory": "/mnt/a", "budget": 1610612736, "keepFree": "5%", "nodes": ["n1"]}]}"#,
    ] {
        assert_eq!(parse(text).unwrap(), clean);
    }
}

#[test]
fn a_mistake_is_named() {
    for (pools, cause) in [
        ("{name: a, directory: /a, buget: 1Gi}", "buget"),
        ("{name: a}", "directory"),
        ("{name: a/b, directory: /a}", "a name is"),
        ("{name: a, directory: a}", "absolute"),
        ("{name: a, directory: /a/../b}", "absolute"),
        ("{name: a, directory: /}", "pool's own"),
        ("{name: a, directory: /a, budget: lots}", r#"pool "a": budget: "lots" is not a size"#),
        ("{name: a, directory: /a, budget: 100}", "give a unit"),
        ("{name: a, directory: /a, keepFree: 0.15}", "needs a unit"),
        ("{name: a, directory: /a, keepFree: 150%}", "percentage"),
        ("{name: a, directory: /a, nodes: []}", "nodes is empty"),
        ("{name: a, directory: /a, nodes: ['x,y']}", "not the name of a node"),
        ("{name: a, directory: /a}, {name: a, directory: /b, nodes: [x]}", "on node x: two pools are named"),
        ("{name: a, directory: /a}, {name: b, directory: /a/b}", "overlap"),
    ] {
        let error = parse(&format!("pools: [{pools}]")).unwrap_err();
        assert!(error.contains(cause), "{pools}: {error}");
    }
    let many: Vec<_> =
        (0..=MAX_POOLS_PER_NODE).map(|index| format!("{{name: p{index}, directory: /{index}}}")).collect();
    assert!(parse(&format!("pools: [{}]", many.join(","))).unwrap_err().contains("64 pools at most"));
}

#[test]
fn one_name_may_mean_another_directory_on_each_node() {
    let text =
        "pools: [{name: a, directory: /x, nodes: [x]}, {name: a, directory: /z, nodes: [z]}, {name: b, directory: /b}]";
    let pools = parse(text).unwrap().pools_of(Some(&"z".into()));
    assert_eq!(pools.iter().map(|pool| pool.directory.to_str().unwrap()).collect::<Vec<_>>(), ["/z", "/b"]);
}
