//! Stand-ins for the images of docker-compose.yml, with the paths, users and entry points of the real ones.

use anyhow::{Result, bail};
use berth_e2e::{
    PostgresContainer, Tools,
    image::{StandIn, Target},
};

/// The real image has none, so nothing may come to depend on one.
const NO_SHELL: &str = "RUN rm /bin/bash /bin/dash /bin/sh";

/// Builds what takes the place of this image, and returns its tag.
pub fn stand_in_for(image: &str) -> Result<String> {
    let repository = image.split_once(':').map_or(image, |(repository, _)| repository);
    match (repository, repository.strip_prefix("registry.k8s.io/")) {
        ("berth-playground", _) => Target::Playground.build(),
        ("nats", _) => nats()?.build(),
        ("postgres", _) => postgres().build(),
        ("prom/prometheus", _) => prometheus()?.build(),
        (_, Some(program)) => kubernetes(program)?.build(),
        _ => bail!("there is no stand-in for {image}"),
    }
}

fn kubernetes(program: &str) -> Result<StandIn> {
    let image = StandIn::new(&format!("compose-{program}")).instruction(NO_SHELL);
    Ok(image.copy(Tools::Kubernetes.program(program)?, &format!("/usr/local/bin/{program}")))
}

fn nats() -> Result<StandIn> {
    let image = StandIn::new("compose-nats").instruction(NO_SHELL);
    Ok(image.copy(Tools::Nats.program("nats-server")?, "/nats-server").instruction(r#"ENTRYPOINT ["/nats-server"]"#))
}

fn prometheus() -> Result<StandIn> {
    Ok(StandIn::new("compose-prometheus")
        .instruction("RUN install --directory --owner=nobody /prometheus /etc/prometheus")
        .copy(Tools::Prometheus.program("prometheus")?, "/usr/bin/prometheus")
        .instruction("USER nobody")
        .instruction("WORKDIR /prometheus")
        .instruction(r#"ENTRYPOINT ["/bin/prometheus"]"#))
}

fn postgres() -> StandIn {
    StandIn::new("compose-postgres")
        .instruction("RUN mkdir /etc/postgresql-common /docker-entrypoint-initdb.d")
        .instruction("RUN mkdir /etc/postgresql-common/createcluster.d")
        .instruction("RUN echo 'create_main_cluster = false' >/etc/postgresql-common/createcluster.d/none.conf")
        .packages(&["postgresql"])
        .instruction("RUN ln -s /usr/lib/postgresql/*/bin/* /usr/local/bin/")
        .script("/usr/local/bin/docker-entrypoint.sh", PostgresContainer::ENTRYPOINT)
        .instruction("ENV PGDATA=/var/lib/postgresql/18/docker")
        .instruction("STOPSIGNAL SIGINT")
        .instruction(r#"ENTRYPOINT ["docker-entrypoint.sh"]"#)
        .instruction(r#"CMD ["postgres"]"#)
}
