use berth_model::Driver;
use tonic::{Request, Response};

use crate::{
    Reply,
    v1::{
        self,
        identity_server::{Identity, IdentityServer},
        plugin_capability::{Service, Type, VolumeExpansion, service, volume_expansion},
    },
};

/// The Identity service. CSI wants the same capabilities from every instance, whichever services it has.
pub fn identity(driver: Driver, is_ready: impl Fn() -> bool + Send + Sync + 'static) -> IdentityServer<impl Identity> {
    IdentityServer::new(Plugin { driver, is_ready: Box::new(is_ready) })
}

struct Plugin {
    driver: Driver,
    is_ready: Box<dyn Fn() -> bool + Send + Sync>,
}

#[tonic::async_trait]
impl Identity for Plugin {
    async fn get_plugin_info(&self, _: Request<v1::GetPluginInfoRequest>) -> Reply<v1::GetPluginInfoResponse> {
        let (name, vendor_version) = (self.driver.name().into(), env!("CARGO_PKG_VERSION").into());
        Ok(Response::new(v1::GetPluginInfoResponse { name, vendor_version }))
    }

    async fn get_plugin_capabilities(
        &self,
        _: Request<v1::GetPluginCapabilitiesRequest>,
    ) -> Reply<v1::GetPluginCapabilitiesResponse> {
        let kinds = [
            Type::Service(Service { r#type: service::Type::ControllerService.into() }),
            Type::Service(Service { r#type: service::Type::VolumeAccessibilityConstraints.into() }),
            Type::VolumeExpansion(VolumeExpansion { r#type: volume_expansion::Type::Online.into() }),
        ];
        let capabilities = kinds.map(|kind| v1::PluginCapability { r#type: Some(kind) }).into();
        Ok(Response::new(v1::GetPluginCapabilitiesResponse { capabilities }))
    }

    async fn probe(&self, _: Request<v1::ProbeRequest>) -> Reply<v1::ProbeResponse> {
        Ok(Response::new(v1::ProbeResponse { ready: Some((self.is_ready)()) }))
    }
}
