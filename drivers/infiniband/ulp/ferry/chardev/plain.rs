// SPDX-License-Identifier: GPL-2.0

//! A plain connection as a [`Carrier`].

use super::{
    carrier::{
        Arrival,
        Carrier,
        Intake,
        Outcomes, //
    },
    connection::FileConnection,
    input,
    output, //
};
use crate::{
    conn::{
        Reader,
        Wanted, //
    },
    os::chardev::Wait,
    queue::{
        IoMode,
        Outcome,
        Parcel, //
    },
    verbs::Extra, //
};
use kernel::{
    iov::IovIterSource,
    prelude::*, //
};

impl Arrival for &Parcel {
    #[inline(always)]
    fn len(&self) -> usize {
        Parcel::len(self)
    }

    #[inline(always)]
    fn extra(&self) -> Extra {
        Parcel::extra(self)
    }

    #[inline(always)]
    fn try_for_each_part(&self, take: impl FnMut(&[u8]) -> Result) -> Result {
        Parcel::try_for_each_part(self, take)
    }
}

impl Intake for Reader<'_> {
    #[inline(always)]
    fn message(&mut self) -> Option<impl Arrival> {
        Reader::message(self)
    }

    #[inline(always)]
    fn consume_message(&mut self) {
        Reader::consume_message(self);
    }

    fn consume_bytes(&mut self, count: usize) {
        Reader::consume_bytes(self, count);
    }
}

impl Outcomes for Reader<'_> {
    #[inline(always)]
    fn oldest<'a>(&self, room: &'a mut [Outcome]) -> &'a [Outcome] {
        self.outcomes(room)
    }

    #[inline(always)]
    fn consume(&mut self, count: usize) {
        self.consume_outcomes(count);
    }
}

impl Carrier for FileConnection {
    type Intake<'a> = Reader<'a>;

    #[inline(always)]
    fn io_mode(&self) -> IoMode {
        self.connection.config().io_mode
    }

    #[inline(always)]
    fn max_message(&self) -> usize {
        self.connection.link.summary().max_message()
    }

    #[inline(always)]
    fn write_message(&self, from: &mut IovIterSource<'_>, wait: Wait) -> Result<usize> {
        output::write(self, from, wait)
    }

    #[inline(always)]
    fn begin_reading(&self, wait: Wait) -> Result<Reader<'_>> {
        let wanted = Wanted {
            messages: true,
            outcomes: false,
        };
        input::begin(self, wanted, wait)
    }

    fn tell_of(&self, reader: &mut Reader<'_>) -> bool {
        let tell = |parcel| self.connection.receiver.lock().arrivals.tell_of(parcel);
        reader.message().is_some_and(tell)
    }

    fn acknowledge_end(&self) {
        self.connection.acknowledge_end();
    }
}
