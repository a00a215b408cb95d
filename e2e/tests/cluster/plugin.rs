//! `kubectl berth` against the real stack.

mod drain;
mod explain;
mod fit;
mod operator;
mod release;
