//! What the first run of `setup` has read, kept for the runs on the other threads.

use std::any::Any;
use std::sync::Mutex;

use crate::array::lock;
use crate::error::Result;

#[derive(Default)]
pub(crate) struct SetupCache(Mutex<Vec<(String, Box<dyn Any + Send + Sync>)>>);

impl SetupCache {
    /// What `make` gave for this key and type. The first `setup` runs alone, so nothing is made twice.
    pub(crate) fn once<T: Clone + Send + Sync + 'static>(
        &self,
        key: &str,
        make: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let known = lock(&self.0)
            .iter()
            .filter(|(own, _)| own == key)
            .find_map(|(_, value)| value.downcast_ref::<T>().cloned());
        if let Some(known) = known {
            return Ok(known);
        }
        let made = make()?;
        lock(&self.0).push((key.to_owned(), Box::new(made.clone())));
        Ok(made)
    }
}
