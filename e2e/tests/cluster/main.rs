//! End-to-end tests, on a real control plane. They are one program so that they link once.

mod harness;
mod pipeline;
