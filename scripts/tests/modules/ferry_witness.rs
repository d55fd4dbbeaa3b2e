// SPDX-License-Identifier: GPL-2.0

//! Logs what Ferry tells a client. It discards what arrives on port 9, and sends on each
//! connection for as long as that lasts.

use core::mem;
use ferry::{
    Channel,
    Client,
    ClientHandler,
    Config,
    Device,
    Handler,
    Listen,
    Listener,
    NetNamespace,
    Parcel,
    Registration,
    Request,
    Sent,
    Server, //
};
use kernel::{
    prelude::*,
    sync::{
        new_mutex,
        Arc,
        Mutex, //
    }, //
};

module! {
    type: WitnessModule,
    name: "ferry_witness",
    description: "Ferry test: a client that logs its callbacks",
    license: "GPL",
    params: {
        forget: u8 {
            default: 0,
            description: "Never drop the registration or the listener",
        },
        traffic_class: u8 {
            default: 0,
            description: "Send with this traffic class, unless it is 0",
        },
        borrow: u8 {
            default: 0,
            description: "Use a registration of the kernel's, as if another module had lent it",
        },
    },
}

struct WitnessModule {
    _kept: Option<(Registration, Listener)>,
}

impl kernel::Module for WitnessModule {
    fn init(module: &'static ThisModule) -> Result<Self> {
        let witness = pin_init!(Witness {
            names <- new_mutex!(KVec::new()),
            _farewell: Farewell("server"),
        });
        let witness = Arc::pin_init(witness, GFP_KERNEL)?;
        let registration = if module_parameters::borrow.value() != 0 {
            // SAFETY: Null stands for what is built in.
            Registration::new(&unsafe { ThisModule::from_ptr(core::ptr::null_mut()) })
        } else {
            Registration::with_handler(module, witness.clone())
        }?;
        let config = Config {
            max_message: 4096,
            send_depth: 4,
            recv_depth: 4,
            ..Config::default()
        };
        let at = Listen::at(([0; 4], 9).into());
        let class = Some(module_parameters::traffic_class.value()).filter(|&class| class != 0);
        let client = Client::clone(&registration).with_traffic_class(class);
        let listener = client.serve(&NetNamespace::initial(), &at, &config, witness)?;
        let mut kept = Some((registration, listener));
        if module_parameters::forget.value() != 0 {
            mem::forget(kept.take());
        }
        Ok(Self { _kept: kept })
    }
}

/// Logs that its owner is dropped.
struct Farewell(&'static str);

impl Drop for Farewell {
    fn drop(&mut self) {
        pr_info!("dropped {}\n", self.0);
    }
}

#[pin_data]
struct Witness {
    /// A device that is going no longer tells its name.
    #[pin]
    names: Mutex<KVec<(Arc<Device>, [u8; 64])>>,
    _farewell: Farewell,
}

impl Witness {
    fn log(&self, event: &str, device: &Arc<Device>) {
        let names = self.names.lock();
        let known = names.iter().find(|(known, _)| Arc::ptr_eq(known, device));
        let name = known.and_then(|(_, name)| CStr::from_bytes_until_nul(name).ok());
        pr_info!("{} {}\n", event, name.unwrap_or(c"a stranger"));
    }
}

impl ClientHandler for Witness {
    fn device_added(&self, _: &Client, device: &Arc<Device>) {
        if let Ok(name) = device.name() {
            // A failure shows in the log.
            let _ = self.names.lock().push((device.clone(), name), GFP_KERNEL);
        }
        self.log("added", device);
    }

    fn device_removed(&self, _: &Client, device: &Arc<Device>) {
        self.log("removed", device);
    }
}

impl Server for Witness {
    fn request(&self, request: Request) -> Result {
        let chatter = Chatter {
            _farewell: Farewell("handler"),
        };
        let connection = request.accept(&[], None, Arc::new(chatter, GFP_KERNEL)?)?;
        let mut buffer = connection.alloc_buffer(8)?;
        buffer.append(b"chatter")?;
        connection.wait_connected()?;
        connection.send(0, buffer.into())?;
        connection.detach();
        Ok(())
    }
}

struct Chatter {
    _farewell: Farewell,
}

impl Handler for Chatter {
    fn received(&self, connection: &Channel, parcel: Parcel) {
        connection.recycle(parcel);
    }

    fn sent(&self, connection: &Channel, sent: Sent) {
        // This is refused once the connection has ended.
        drop(connection.send(0, sent.payload));
    }
}
