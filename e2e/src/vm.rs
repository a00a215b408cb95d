//! A Debian guest in QEMU, for what needs a kernel of its own: LVM, mounts, quotas and a kubelet.

mod guest;
mod node;
mod qemu;
mod shell;

pub use guest::Guest;
pub use node::{IMAGE, VmNode};
pub use shell::{Shell, eventually};
