//! End-to-end tests, on a real control plane. They are one program so that they link once.

mod agent;
mod api;
mod attachments;
mod controller;
mod copies;
mod directories;
mod drivers;
mod fencing;
mod harness;
mod history;
mod limits;
mod linstor;
mod monitoring;
mod outages;
mod pipeline;
mod plugin;
mod ranker;
mod rbd;
mod recovery;
mod replicas;
mod runtime;
mod scheduling;
mod stack;
mod traces;
mod trust;
mod webhook;
