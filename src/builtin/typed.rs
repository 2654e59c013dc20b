//! State for a process that picks its element type at run time.

use crate::{Result, Totals, Unit};

/// The hooks of a process, for one element type.
pub(super) trait Hooks: Send {
    fn compute(&mut self, unit: &mut Unit<'_>) -> Result<()>;

    fn finish(&mut self, _totals: &mut Totals<'_>) -> Result<()> {
        Ok(())
    }
}

/// The state of a built-in process.
pub struct State(pub(super) Box<dyn Hooks>);

impl State {
    pub(super) fn new(hooks: impl Hooks + 'static) -> Self {
        Self(Box::new(hooks))
    }
}
