//! No code: the manifest is the point, and `cargo hakari generate` writes it.
//!
//! `cargo install` resolves features for one package at a time, and a feature more or less in a small crate rebuilds
//! all that depends on it. Every program depends on this crate, so they all share one build of their dependencies.
