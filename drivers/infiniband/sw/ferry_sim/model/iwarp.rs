// SPDX-License-Identifier: GPL-2.0

//! iWARP: listening, connecting, and the three ways in which a stream ends.

use super::{
    fault::Fault,
    profile::MAX_READ_DEPTH,
    stream::Stream,
    Change,
    CmEvent,
    CmId,
    ConnParam,
    Model,
    Notice,
    Quirk,
    TICK_MS, //
};
use crate::sys;
use kernel::{
    prelude::*,
    rbtree::RBTreeNodeReservation, //
};

/// How long a request waits for its answer.
const ANSWER_TICKS: u32 = 10_000 / TICK_MS;
const MAX_PRIVATE_DATA: usize = 252;

fn listens_for(listener: &dyn CmId, connector: &dyn CmId) -> bool {
    let ([Some(local), _], [_, Some(wanted)]) = (listener.addresses(), connector.addresses())
    else {
        return false;
    };
    let wildcard = local.ip().is_unspecified() && local.is_ipv4() == wanted.is_ipv4();
    local.port() == wanted.port() && (wildcard || local.ip() == wanted.ip())
}

impl Model {
    pub(crate) fn listen(
        &mut self,
        cm_id: KBox<dyn CmId>,
        place: RBTreeNodeReservation<u32, KBox<dyn CmId>>,
    ) -> Result<u32> {
        self.command("iw_create_listen")?;
        let number = self.fresh_number()?;
        self.listeners.insert(place.into_node(number, cm_id));
        Ok(number)
    }

    pub(crate) fn stop_listening(&mut self, number: u32) {
        self.listeners.remove(&number);
    }

    /// Gives an idle queue pair its stream.
    fn open_stream(&mut self, number: u32, stream: Stream, param: ConnParam<'_>) -> Result {
        let (qp, monitor) = (self.qps.get_mut(&number).ok_or(EINVAL)?, &mut self.monitor);
        if qp.state != sys::IB_QPS_INIT || qp.flushed || qp.stream.is_some() {
            return Err(EINVAL);
        }
        let deepest = param.reads_out.max(param.reads_in);
        monitor.require(
            deepest <= MAX_READ_DEPTH,
            EINVAL,
            "a READ depth is past the device's",
        )?;
        monitor.require(
            param.private_data.len() <= MAX_PRIVATE_DATA,
            EINVAL,
            "private data is too long",
        )?;
        (qp.path.reads_out, qp.path.reads_in) = (param.reads_out, param.reads_in);
        qp.stream = Some(stream);
        Ok(())
    }

    fn cm_id_of(&self, number: u32) -> Option<&dyn CmId> {
        Some(&*self.qps.get(&number)?.stream.as_ref()?.cm_id)
    }

    pub(crate) fn connect(
        &mut self,
        number: u32,
        cm_id: KBox<dyn CmId>,
        param: ConnParam<'_>,
    ) -> Result {
        self.command("iw_connect")?;
        self.open_stream(
            number,
            Stream {
                cm_id,
                ticks_left: Some(ANSWER_TICKS),
            },
            param,
        )?;
        let connector = self.cm_id_of(number).ok_or(EINVAL)?;
        let listener = self
            .listeners
            .values()
            .find(|listener| listens_for(&***listener, connector));
        let request = CmEvent::Request(number, connector, param);
        let refusal = match listener.map(|listener| listener.raise(request)) {
            Some(Ok(())) => None,
            Some(Err(_)) => Some(ECONNRESET),
            None => Some(ECONNREFUSED),
        };
        match refusal {
            Some(error) => self.refuse(number, error, &[]),
            None => self.want_tick(),
        }
        Ok(())
    }

    fn is_connecting(&self, number: u32) -> bool {
        let stream = self.qps.get(&number).and_then(|qp| qp.stream.as_ref());
        stream.is_some_and(|stream| stream.ticks_left.is_some())
    }

    /// Ends the attempt of `connector`, if that still waits.
    pub(crate) fn refuse(&mut self, connector: u32, error: Error, private_data: &[u8]) {
        let qp = self.qps.get_mut(&connector);
        let Some(stream) =
            qp.and_then(|qp| qp.stream.take_if(|stream| stream.ticks_left.is_some()))
        else {
            return;
        };
        // The connection manager waits for a reply for ever. One with no data needs no memory.
        let reply = |private_data| {
            stream.cm_id.raise(CmEvent::Reply(
                Err(error),
                ConnParam {
                    private_data,
                    ..ConnParam::default()
                },
            ))
        };
        let _ = reply(private_data).or_else(|_| reply(&[]));
    }

    pub(crate) fn accept(
        &mut self,
        connector: u32,
        number: u32,
        cm_id: KBox<dyn CmId>,
        param: ConnParam<'_>,
    ) -> Result {
        self.command("iw_accept")?;
        let waits =
            self.state_of(connector) == Ok(sys::IB_QPS_INIT) && self.is_connecting(connector);
        waits.then_some(()).ok_or(ECONNRESET)?;
        self.open_stream(
            number,
            Stream {
                cm_id,
                ticks_left: None,
            },
            param,
        )?;
        self.establish(connector, number, param)
            .inspect_err(|_| drop(self.take_stream(number)))
    }

    fn establish(&mut self, connector: u32, acceptor: u32, answer: ConnParam<'_>) -> Result {
        let path = self.qps.get(&connector).ok_or(EINVAL)?.path;
        let request = ConnParam {
            private_data: &[],
            reads_out: path.reads_out,
            reads_in: path.reads_in,
        };
        self.cm_id_of(connector)
            .ok_or(EINVAL)?
            .raise(CmEvent::Reply(Ok(()), self.as_told(answer)))?;
        for (number, peer, theirs) in [
            (connector, acceptor, answer),
            (acceptor, connector, request),
        ] {
            let qp = self.qps.get_mut(&number).ok_or(EINVAL)?;
            (qp.state, qp.path.peer) = (sys::IB_QPS_RTS, peer);
            qp.path.reads_out = qp.path.reads_out.min(theirs.reads_in);
            qp.stream.as_mut().ok_or(EINVAL)?.ticks_left = None;
        }
        self.cm_id_of(acceptor)
            .ok_or(EINVAL)?
            .raise(CmEvent::Established(self.as_told(request)))
    }

    /// What the event at the end of a handshake tells of the peer's parameters.
    fn as_told<'a>(&self, mut param: ConnParam<'a>) -> ConnParam<'a> {
        if self.profile.has(Quirk::RepliesLackDepths) {
            (param.reads_out, param.reads_in) = (0, 0);
        }
        param
    }

    fn take_stream(&mut self, number: u32) -> Option<Stream> {
        self.qps.get_mut(&number)?.stream.take()
    }

    /// Ends a queue pair's attempt or connection, if it has one. An error makes it an abort.
    pub(super) fn end_stream(&mut self, number: u32, how: Result) {
        self.refuse(number, ECONNRESET, &[]);
        let Some(qp) = self.qps.get(&number).filter(|qp| qp.stream.is_some()) else {
            return;
        };
        for end in [number, qp.path.peer] {
            self.stop(
                end,
                if how.is_ok() {
                    sys::IB_QPS_INIT
                } else {
                    sys::IB_QPS_ERR
                },
            );
            if let Some(stream) = self.take_stream(end) {
                // The connection manager keeps room for this event.
                let _ = stream.cm_id.raise(CmEvent::Close(how));
            }
        }
    }

    /// Puts both ends in `state`, which the next tick ends. Returns the peer.
    fn wind_down(&mut self, number: u32, state: sys::ib_qp_state) -> Option<u32> {
        self.want_tick();
        let qp = self.qps.get_mut(&number)?;
        qp.state = state;
        let peer = qp.path.peer;
        self.qps.get_mut(&peer)?.state = state;
        Some(peer)
    }

    /// `number` has found `fault`, and says so to its peer, which gets no event.
    pub(super) fn terminate(&mut self, number: u32, fault: Fault, tagged: bool) {
        self.monitor.terminate = Some(fault.terminate(tagged));
        self.notify(number, Notice::QpEvent(fault.event(true)));
        self.wind_down(number, sys::IB_QPS_SQE);
    }

    pub(super) fn tick_stream(&mut self, number: u32) -> Option<()> {
        let qp = self.qps.get_mut(&number)?;
        match (qp.state, &mut qp.stream.as_mut()?.ticks_left) {
            (sys::IB_QPS_SQD, _) => self.end_stream(number, Ok(())),
            (sys::IB_QPS_SQE, _) => self.end_stream(number, Err(ECONNRESET)),
            (_, Some(0)) => self.refuse(number, ETIMEDOUT, &[]),
            (_, Some(ticks)) => {
                *ticks -= 1;
                self.want_tick();
            }
            (_, None) => {}
        }
        None
    }

    pub(super) fn modify_iwarp(&mut self, number: u32, change: &Change<'_>) -> Result {
        use sys::{
            IB_QPS_ERR as ERROR,
            IB_QPS_INIT as IDLE,
            IB_QPS_RTS as RTS,
            IB_QPS_SQD as CLOSING, //
        };

        let qp = self.qps.get_mut(&number).ok_or(EINVAL)?;
        let sequenced = change.has(sys::IB_QP_SQ_PSN | sys::IB_QP_RQ_PSN);
        self.monitor
            .require(!sequenced, EINVAL, "an iWARP queue pair is given a PSN")?;
        if change.has(sys::IB_QP_ACCESS_FLAGS) {
            (qp.state == IDLE).then_some(()).ok_or(EIO)?;
            qp.path.rights = change.attr.qp_access_flags as u32;
        }
        let next = match change.attr.qp_state {
            _ if !change.has(sys::IB_QP_STATE) => qp.state,
            sys::IB_QPS_RTR => qp.state,
            sys::IB_QPS_RESET => IDLE,
            next => next,
        };
        match (qp.state, next) {
            (now, _) if now == next => {}
            // An attempt to connect goes on all the same.
            (IDLE, ERROR) => self.stop(number, ERROR),
            (RTS | CLOSING, ERROR) => self.fail(number),
            (RTS, CLOSING) => {
                if let Some(cm_id) = self
                    .wind_down(number, CLOSING)
                    .and_then(|peer| self.cm_id_of(peer))
                {
                    let _ = cm_id.raise(CmEvent::Disconnect);
                }
            }
            (ERROR, IDLE) if qp.sends.is_empty() && qp.receives.is_empty() => qp.state = IDLE,
            (IDLE, RTS) => {
                self.monitor
                    .require(false, EINVAL, "an iWARP queue pair is connected by hand")?
            }
            _ => return Err(EINVAL),
        }
        Ok(())
    }
}
