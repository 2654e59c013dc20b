//! Compiles the built-in processes as a user's crate, so that they can use only the public API.

// Checking them is enough, and building them a second time would be slow.
#![cfg(clippy)]

use shardwise::*;

#[path = "../src/builtin/mod.rs"]
pub mod builtin;
