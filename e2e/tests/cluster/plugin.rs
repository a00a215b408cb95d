//! `kubectl berth` against the real stack.

mod differential;
mod doctor;
mod drain;
mod explain;
mod fit;
mod operator;
mod release;
