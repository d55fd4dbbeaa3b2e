// SPDX-License-Identifier: GPL-2.0

//! A connection as a byte stream, for `std::io`.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};

use crate::operation::Operation;
use crate::{Connection, IoMode, Until};

/// A connection that was made with [`IoMode::Stream`], with [`Read`] and [`Write`] as a `TcpStream`
/// has them.
///
/// On the paced wire, only [`shutdown`](Self::shutdown) ends it. The peer takes a drop for a cut
/// transfer.
///
/// ```no_run
/// use ferry::{Config, DialOptions, IoMode, Stream, Until};
///
/// let config = Config { io_mode: IoMode::Stream, ..Config::default() };
/// let mut stream = Stream::new(DialOptions::new().config(config).connect("192.0.2.1:7471")?)?;
/// std::io::copy(&mut std::fs::File::open("archive.tar")?, &mut stream)?;
/// stream.shutdown(Until::Read)?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
pub struct Stream(Connection);

impl Stream {
    /// Fails with [`io::ErrorKind::InvalidInput`] if the connection has another mode.
    pub fn new(connection: Connection) -> io::Result<Self> {
        if connection.status()?.config.io_mode != IoMode::Stream {
            let problem = "the connection is no byte stream; set io_mode in its config";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, problem));
        }
        Ok(Self(connection))
    }

    /// For its addresses, its status and all else that is not bytes.
    pub fn connection(&self) -> &Connection {
        &self.0
    }

    /// As [`Connection::shutdown`].
    pub fn shutdown(&self, until: Until) -> io::Result<()> {
        Ok(self.0.shutdown(until)?)
    }
}

impl AsFd for Stream {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl From<Stream> for Connection {
    fn from(stream: Stream) -> Self {
        stream.0
    }
}

impl Read for &Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        Ok(self.0.recv(buffer)?)
    }

    fn read_vectored(&mut self, buffers: &mut [IoSliceMut]) -> io::Result<usize> {
        rustix::io::readv(&self.0, buffers)
            .map_err(|errno| self.0.error(Operation::Receive, errno).into())
    }
}

impl Write for &Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        rustix::io::write(&self.0, bytes)
            .map_err(|errno| self.0.error(Operation::Send, errno).into())
    }

    fn write_vectored(&mut self, parts: &[IoSlice]) -> io::Result<usize> {
        rustix::io::writev(&self.0, parts)
            .map_err(|errno| self.0.error(Operation::Send, errno).into())
    }

    /// Does nothing, since no byte is held back. [`Connection::flush`] waits for the peer.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&*self).read(buffer)
    }

    fn read_vectored(&mut self, buffers: &mut [IoSliceMut]) -> io::Result<usize> {
        (&*self).read_vectored(buffers)
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (&*self).write(bytes)
    }

    fn write_vectored(&mut self, parts: &[IoSlice]) -> io::Result<usize> {
        (&*self).write_vectored(parts)
    }

    fn flush(&mut self) -> io::Result<()> {
        (&*self).flush()
    }
}
