// SPDX-License-Identifier: GPL-2.0

//! An echo server on port 7 of every RDMA device. Try it with `ferry connect ADDRESS:7`.

#![forbid(unsafe_code)]

use ferry::*;
use kernel::{
    prelude::*,
    sync::*, //
};

module! {
    type: EchoServer,
    name: "ferry_echo",
    description: "Ferry sample: an echo server",
    license: "GPL",
}

const BUFFERS: usize = 8;

struct EchoServer {
    _listener: Listener,
    _client: Registration,
}

impl kernel::Module for EchoServer {
    fn init(module: &'static ThisModule) -> Result<Self> {
        let client = Registration::new(module)?;
        let (net, at) = (NetNamespace::initial(), Listen::at(([0; 4], 7).into()));
        let server = Arc::new(accept, GFP_KERNEL)?;
        Ok(Self {
            _listener: client.serve(&net, &at, &Config::default(), server)?,
            _client: client,
        })
    }
}

fn accept(request: Request) -> Result {
    let parcels = Ring::with_capacity(request.info().config.receive_buffers())?;
    let queues = new_spinlock_irq!((parcels, Ring::with_capacity(BUFFERS)?));
    let echo = Arc::pin_init(pin_init!(Echo { queues <- queues }), GFP_KERNEL)?;
    let connection = request.accept(&[], None, echo.clone())?;
    for _ in 0..BUFFERS {
        let buffer = connection.alloc_buffer(connection.config().max_message as usize)?;
        drop(echo.queues.lock().1.push_back(buffer));
    }
    echo.state_changed(&connection.detach());
    Ok(())
}

#[pin_data]
struct Echo {
    /// What waits for an answer, and the idle buffers. Each ring has room for all there are.
    #[pin]
    queues: SpinLockIrq<(Ring<Parcel>, Ring<Buffer>)>,
}

impl Echo {
    fn answer(&self, connection: &Channel) -> Result {
        let (parcels, buffers) = &mut *self.queues.lock();
        while let Some(parcel) = parcels.get_mut(0) {
            let Some(mut buffer) = buffers.pop_front() else {
                return Ok(()); // Parcels that we keep hold the peer back.
            };
            parcel.copy_to(&mut buffer)?;
            connection.send(0, buffer.into())?;
            if !parcel.advance() {
                connection.recycle(parcels.pop_front().ok_or(EINVAL)?);
            }
        }
        if connection.flow().input_ended && !connection.flow().output_ended {
            connection.acknowledge_end();
            connection.end_output()?;
        }
        Ok(())
    }
}

impl Handler for Echo {
    fn received(&self, connection: &Channel, parcel: Parcel) {
        drop(self.queues.lock().0.push_back(parcel));
        self.state_changed(connection);
    }

    fn sent(&self, connection: &Channel, sent: Sent) {
        if let Some(buffer) = sent.payload.body {
            drop(self.queues.lock().1.push_back(buffer));
        }
        self.state_changed(connection);
    }

    fn state_changed(&self, connection: &Channel) {
        if self.answer(connection).is_err() {
            connection.close();
        }
    }
}
