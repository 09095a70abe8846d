//! What the three programs share.

pub mod flags;
pub mod serving;

pub type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;
