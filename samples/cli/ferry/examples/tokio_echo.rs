// SPDX-License-Identifier: GPL-2.0

//! An echo server and its client on tokio, through `AsyncFd`.
//!
//! `tokio_echo listen ADDR:PORT` serves any number of clients on one thread.
//! `tokio_echo connect ADDR:PORT MESSAGE...` sends each message and prints its echo as a line.

use std::io::{self, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::process::ExitCode;

use ferry::{Connection, DialOptions, ListenOptions, Until, Wire};
use tokio::io::unix::AsyncFd;
use tokio::io::Interest;

#[expect(unsafe_code)]
fn register<T: AsRawFd + Into<OwnedFd>>(file: T) -> io::Result<AsyncFd<T>> {
    // SAFETY: A `Connection` or a `Listener` owns one descriptor, unchanged until it is dropped.
    Ok(unsafe { AsyncFd::register(file) }?)
}

/// A non-blocking connection whose waits are the runtime's.
struct AsyncConnection(AsyncFd<Connection>);

impl AsyncConnection {
    async fn connect(address: &str) -> io::Result<Self> {
        let connection = DialOptions::new().nonblocking(true).connect(address)?;
        let this = Self(register(connection)?);
        this.when(Interest::WRITABLE, Connection::finish_connect)
            .await?;
        Ok(this)
    }

    async fn send(&self, message: &[u8]) -> io::Result<()> {
        self.when(Interest::WRITABLE, |connection| connection.send(message))
            .await
    }

    async fn recv(&self, buffer: &mut [u8]) -> io::Result<usize> {
        self.when(Interest::READABLE, |connection| connection.recv(buffer))
            .await
    }

    /// Tells the peer that nothing more comes, and returns whether the wire can say so.
    fn end(&self) -> io::Result<bool> {
        let connection = self.0.get_ref();
        let paced = connection.status()?.wire == Wire::Paced;
        if paced {
            // The one way that never blocks. What is left drains after the connection is dropped.
            connection.shutdown(Until::Queued)?;
        }
        Ok(paced)
    }

    fn new_buffer(&self) -> io::Result<Vec<u8>> {
        Ok(vec![
            0;
            self.0.get_ref().status()?.config.max_message as usize
        ])
    }

    /// `EAGAIN` converts to `WouldBlock`, which makes tokio wait for the next readiness.
    async fn when<T>(
        &self,
        ready: Interest,
        mut call: impl FnMut(&Connection) -> ferry::Result<T>,
    ) -> io::Result<T> {
        self.0
            .async_io(ready, |connection| Ok(call(connection)?))
            .await
    }
}

async fn serve(address: &str) -> io::Result<()> {
    let listener = register(ListenOptions::new().nonblocking(true).bind(address)?)?;
    writeln!(
        io::stderr(),
        "listening on {}",
        listener.get_ref().local_addr()?
    )?;
    loop {
        let request = listener
            .async_io(Interest::READABLE, |listener| Ok(listener.peek_request()?))
            .await?;
        let peer = request.peer_addr;
        let connection = match listener.get_ref().accept_request(request.number, b"") {
            Ok(connection) => connection,
            // Such as a limit on files or connections. The client may also have gone.
            Err(error) => {
                let _ = writeln!(io::stderr(), "{peer}: {error}");
                let _ = listener.get_ref().reject_request(request.number, b"busy");
                continue;
            }
        };
        tokio::spawn(async move {
            if let Err(error) = echo(connection).await {
                let _ = writeln!(io::stderr(), "{peer}: {error}");
            }
        });
    }
}

async fn echo(connection: Connection) -> io::Result<()> {
    let connection = AsyncConnection(register(connection)?);
    let mut buffer = connection.new_buffer()?;
    loop {
        match connection.recv(&mut buffer).await? {
            0 => return connection.end().map(drop),
            length => connection.send(&buffer[..length]).await?,
        }
    }
}

async fn ask(address: &str, messages: &[&str]) -> io::Result<()> {
    let connection = AsyncConnection::connect(address).await?;
    let mut buffer = connection.new_buffer()?;
    // An empty message is never sent, so it would get no echo.
    for message in messages.iter().filter(|message| !message.is_empty()) {
        connection.send(message.as_bytes()).await?;
        match connection.recv(&mut buffer).await? {
            0 => return Err(io::Error::other("the server ended without an echo")),
            length => writeln!(io::stdout(), "{}", buffer[..length].escape_ascii())?,
        }
    }
    if connection.end()? && connection.recv(&mut buffer).await? != 0 {
        return Err(io::Error::other("the server sent more than the echoes"));
    }
    Ok(())
}

fn run(arguments: &[&str]) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_io()
        .build()?;
    match arguments {
        ["listen", address] => runtime.block_on(serve(address)),
        ["connect", address, messages @ ..] => runtime.block_on(ask(address, messages)),
        _ => Err(io::Error::other(
            "expected `listen ADDR:PORT` or `connect ADDR:PORT MESSAGE...`",
        )),
    }
}

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let arguments: Option<Vec<_>> = arguments.iter().map(|argument| argument.to_str()).collect();
    match run(&arguments.unwrap_or_default()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(io::stderr(), "tokio_echo: {error}");
            ExitCode::FAILURE
        }
    }
}
