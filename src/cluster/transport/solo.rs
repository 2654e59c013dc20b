//! The transport of a job with one rank.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::time::Duration;

use super::{Event, Transport};

#[derive(Default)]
pub(in crate::cluster) struct Solo(RefCell<VecDeque<Vec<u8>>>);

impl Transport for Solo {
    fn rank(&self) -> usize {
        0
    }

    fn size(&self) -> usize {
        1
    }

    fn send(&self, _: usize, message: Vec<u8>) {
        self.0.borrow_mut().push_back(message);
    }

    fn receive(&self, patience: Duration) -> Option<Event> {
        let message = self.0.borrow_mut().pop_front();
        if message.is_none() {
            std::thread::sleep(patience);
        }
        message.map(|message| Event::Message(0, message))
    }
}
