//! Ranks that are processes of one machine. Each has a socket to rank 0, which passes on their
//! messages to each other, so that the sockets grow with the ranks and not with their square.

use std::io::{self, BufReader, BufWriter, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::{Event, Transport};

/// The length that stands for a rank's end.
const LOST: u64 = u64::MAX;
const READER_STACK_BYTES: usize = 128 << 10;

pub(crate) struct Sockets {
    rank: usize,
    size: usize,
    links: Arc<Links>,
    inbox: Receiver<Event>,
}

struct Links {
    /// On rank 0, to each other rank in order. On the others, to rank 0.
    streams: Vec<Mutex<UnixStream>>,
    to_inbox: Sender<Event>,
}

impl Sockets {
    pub(crate) fn new(rank: usize, size: usize, streams: Vec<UnixStream>) -> io::Result<Self> {
        let readers: Vec<_> =
            streams.iter().map(UnixStream::try_clone).collect::<io::Result<_>>()?;
        let (to_inbox, inbox) = mpsc::channel();
        let links =
            Arc::new(Links { streams: streams.into_iter().map(Mutex::new).collect(), to_inbox });
        // A reader never waits for its rank, so a write to a rank that lives always ends.
        for (index, reader) in readers.into_iter().enumerate() {
            let (links, reader) = (links.clone(), BufReader::new(reader));
            std::thread::Builder::new().stack_size(READER_STACK_BYTES).spawn(
                move || match rank {
                    0 => links.pass_on(index + 1, reader),
                    _ => links.take_in(reader),
                },
            )?;
        }
        Ok(Self { rank, size, links, inbox })
    }
}

impl Links {
    /// A write fails only if the other end is gone, which its reader reports.
    fn write(&self, stream: usize, rank: usize, message: Option<&[u8]>) {
        let header = [rank as u64, message.map_or(LOST, |bytes| bytes.len() as u64)];
        let mut stream = self.streams[stream].lock().expect("never poisoned");
        // A short frame goes in one write, which wakes its reader once.
        let mut buffered = BufWriter::new(&mut *stream);
        _ = buffered
            .write_all(bytemuck::bytes_of(&header))
            .and_then(|()| buffered.write_all(message.unwrap_or_default()))
            .and_then(|()| buffered.flush());
    }

    /// On rank 0, where a frame names its receiver.
    fn pass_on(&self, from: usize, mut reader: impl Read) {
        while let Ok((to, Some(message))) = read_frame(&mut reader) {
            match to {
                0 => _ = self.to_inbox.send(Event::Message(from, message)),
                _ => self.write(to - 1, from, Some(&message)),
            }
        }
        _ = self.to_inbox.send(Event::Lost(from));
        (0..self.streams.len()).for_each(|stream| self.write(stream, from, None));
    }

    /// On the other ranks, where a frame names its sender.
    fn take_in(&self, mut reader: impl Read) {
        while let Ok((from, message)) = read_frame(&mut reader) {
            _ = self
                .to_inbox
                .send(message.map_or(Event::Lost(from), |it| Event::Message(from, it)));
        }
        _ = self.to_inbox.send(Event::Lost(0));
    }
}

fn read_frame(reader: &mut impl Read) -> io::Result<(usize, Option<Vec<u8>>)> {
    let mut header = [0_u64; 2];
    reader.read_exact(bytemuck::bytes_of_mut(&mut header))?;
    let mut message = (header[1] != LOST).then(|| vec![0; header[1] as usize]);
    reader.read_exact(message.as_deref_mut().unwrap_or_default())?;
    Ok((header[0] as usize, message))
}

impl Transport for Sockets {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.size
    }

    fn is_one_program(&self) -> bool {
        true
    }

    fn send(&self, to: usize, message: Vec<u8>) {
        match self.rank {
            own if own == to => _ = self.links.to_inbox.send(Event::Message(to, message)),
            0 => self.links.write(to - 1, 0, Some(&message)),
            _ => self.links.write(0, to, Some(&message)),
        }
    }

    fn receive(&self, patience: Duration) -> Option<Event> {
        self.inbox.recv_timeout(patience).ok()
    }
}

impl Drop for Sockets {
    fn drop(&mut self) {
        for stream in &self.links.streams {
            _ = stream.lock().expect("never poisoned").shutdown(Shutdown::Both);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_pass_through_rank_0_in_order_and_before_a_loss() {
        let (of_first, others): (Vec<_>, Vec<_>) =
            (1..3).map(|_| UnixStream::pair().unwrap()).unzip();
        let first = Sockets::new(0, 3, of_first).unwrap();
        let mut others =
            (1..).zip(others).map(|(rank, it)| Sockets::new(rank, 3, vec![it]).unwrap());
        let (second, third) = (others.next().unwrap(), others.next().unwrap());
        let next = |rank: &Sockets| match rank.receive(Duration::from_secs(60)).unwrap() {
            Event::Message(from, bytes) => (from, Some(bytes)),
            Event::Lost(rank) => (rank, None),
        };
        // More than a socket holds, while nobody receives.
        let large = vec![7; 4 << 20];
        second.send(2, large.clone());
        second.send(2, Vec::new());
        drop(second);
        assert!(
            [Some(large), Some(Vec::new()), None].into_iter().all(|it| next(&third) == (1, it))
        );
        assert_eq!(next(&first), (1, None));
        drop(first);
        assert_eq!(next(&third), (0, None));
    }
}
