//! The RBD options that the cluster's admin has set: for all clients, for a pool or for one image.

use serde::Deserialize;

use crate::{Ceph, Image, Result, connection::Connection, image::blame_pool};

#[derive(Deserialize)]
struct Setting {
    name: String,
    value: String,
}

impl Ceph {
    /// The pool that takes the data of this pool's new images: itself, unless the admin has named another.
    pub fn data_pool(&self, pool: &str) -> Result<String> {
        let settings = self.query("rbd", &["config", "pool", "list", pool]);
        let named = value(settings.map_err(|error| blame_pool(pool, error))?, "rbd_default_data_pool");
        Ok(if named.is_empty() { pool.into() } else { named })
    }

    /// The kernel's option for the protocol to map this image with, if it needs one.
    pub(crate) fn protocol_option(&self, image: &Image) -> Result<Option<String>> {
        let defaults = value(self.ask(&["config", "image", "list"], image)?, "rbd_default_map_options");
        Ok(protocol_option(&defaults, Connection::read(&self.config)?.lacks_older_protocol()))
    }
}

fn value(settings: Vec<Setting>, name: &str) -> String {
    settings.into_iter().find(|setting| setting.name == name).map(|setting| setting.value).unwrap_or_default()
}

/// `rbd` lets an option on its command line override the cluster's, which may be what turns encryption on.
fn protocol_option(defaults: &str, lacks_older_protocol: bool) -> Option<String> {
    let chosen = defaults.split([',', ' ']).rfind(|option| option.starts_with("ms_mode="));
    chosen.or(lacks_older_protocol.then_some("ms_mode=prefer-crc")).map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_clusters_choice_of_protocol_stands() {
        for lacks_older in [true, false] {
            for defaults in ["ms_mode=secure", "queue_depth=9,ms_mode=secure", "ms_mode=crc,ms_mode=secure,notrim"] {
                assert_eq!(protocol_option(defaults, lacks_older).as_deref(), Some("ms_mode=secure"), "{defaults}");
            }
        }
        assert_eq!(protocol_option("notrim", true).as_deref(), Some("ms_mode=prefer-crc"));
        assert_eq!(protocol_option("", false), None);
    }
}
