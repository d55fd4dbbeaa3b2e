// SPDX-License-Identifier: GPL-2.0

//! Two ends, their owners and the paths between them: each step that can happen, and what must
//! hold after it. Paths and joins are a model of `session/`; the protocol is the driver's.

use std::collections::VecDeque;

use fastrand::Rng;

use crate::end::{End, Message, Packet};
use crate::seeds::Counts;
use crate::wire::{Frame, Join, Record, Token, MAX_FRAME, MAX_PATHS, MIN_MESSAGE};

const DIALLER: usize = 0;
const LISTENER: usize = 1;

/// What a test takes away, to show that the checks notice.
#[derive(Clone, Copy, PartialEq)]
pub enum Without {
    Nothing,
    Token,
    Replay,
}

pub struct Host {
    pub end: End,
    token: Token,
    /// The other end of its session. One that has restarted has none.
    pub peer: Option<usize>,
    /// It has failed, finished or crashed, and takes no more frames.
    pub is_over: bool,
    /// For each route, the number of its last dial.
    attempts: [u32; MAX_PATHS],
    /// What its owner will write, has written, and has read.
    pub unwritten: VecDeque<Message>,
    pub written: Vec<Message>,
    pub taken: usize,
    /// How many it writes, and its peer reads, in one step.
    burst: usize,
    /// For each number of written messages, their bytes and where they end in the stream.
    totals: Vec<(u64, u64)>,
    /// How many messages its owner waits to have confirmed.
    pub flushed: u64,
    pub has_read_end: bool,
    /// The numbers of the last frame that it has sent, and of the latest that it has had.
    frames: (u64, u64),
}

#[derive(Clone, Copy, PartialEq)]
enum View {
    Coming,
    Up,
    Gone,
}

/// Each pair is for the dialler and the listener.
struct Path {
    route: usize,
    /// Until the listener has answered.
    request: Option<[u8; 24]>,
    hosts: [usize; 2],
    views: [View; 2],
    /// The frames on their way to each, with their numbers.
    flights: [VecDeque<(u64, Packet)>; 2],
    is_cut: bool,
    frame_size: usize,
    buffers: usize,
}

pub struct World<'a> {
    pub rng: Rng,
    pub counts: &'a mut Counts,
    without: Without,
    pub hosts: Vec<Host>,
    /// Which hosts are the dialler and the listener now.
    pub running: [usize; 2],
    pub routes: usize,
    paths: Vec<Path>,
    /// Frames that have arrived and will again, and at which host.
    echoes: Vec<(usize, Packet)>,
}

fn any_message(rng: &mut Rng, max_message: u32, largest: u32) -> Message {
    let len = match rng.u32(..8) {
        0 => 0,
        1 => max_message - rng.u32(..9),
        _ => rng.u32(..=largest),
    };
    let (immediate, first) = ((rng.u32(..4) == 0).then(|| rng.u32(..)), rng.u64(..));
    let words = (0..len.div_ceil(8)).map(|index| first.wrapping_add(index.into()));
    (Record { len, immediate }, words.collect())
}

impl Host {
    fn new(rng: &mut Rng, max_message: u32, token: Token, peer: Option<usize>) -> Self {
        let size = (4 * max_message).next_power_of_two() << rng.choice([0, 0, 0, 1, 3]).unwrap();
        let largest = rng.choice([16, max_message, max_message]).unwrap();
        // Only a large window holds more messages than one call walks.
        let is_swarm = max_message as usize > MAX_FRAME && rng.bool();
        let (max_len, largest) = if is_swarm {
            (8, 0)
        } else {
            (max_message, largest)
        };
        let burst = if is_swarm { 3000 } else { 1 };
        let messages =
            (0..rng.usize(..48 + 8 * (burst - 1))).map(|_| any_message(rng, max_len, largest));
        Self {
            unwritten: messages.collect(),
            burst,
            end: End::new(size, max_message),
            token,
            peer,
            is_over: false,
            attempts: [0; MAX_PATHS],
            written: vec![],
            taken: 0,
            totals: vec![(0, 0)],
            flushed: 0,
            has_read_end: false,
            frames: (0, 0),
        }
    }

    pub fn is_open(&self) -> bool {
        !self.is_over && !self.end.wire.is_closed()
    }

    pub fn may_write(&self) -> bool {
        self.is_open() && !self.end.wire.outgoing.ended && !self.end.wire.peer_has_closed()
    }
}

impl<'a> World<'a> {
    pub fn new(mut rng: Rng, counts: &'a mut Counts, without: Without) -> Self {
        let max_message = match rng.u32(..256) {
            0 => 2 * MAX_FRAME as u32,
            1..32 => rng.u32(MIN_MESSAGE..=1024),
            _ => MIN_MESSAGE,
        };
        let token = Token(rng.u128(..).to_le_bytes());
        let hosts = [LISTENER, DIALLER].map(|to| Host::new(&mut rng, max_message, token, Some(to)));
        let mut world = Self {
            routes: rng.choice([1, 1, 2, 2, 2, 3, 4, MAX_PATHS]).unwrap(),
            rng,
            counts,
            without,
            hosts: hosts.into(),
            running: [DIALLER, LISTENER],
            paths: vec![],
            echoes: vec![],
        };
        world.dial(0);
        world.advance_path(0, LISTENER);
        world
    }

    pub fn host(&mut self, side: usize) -> &mut Host {
        &mut self.hosts[self.running[side]]
    }

    pub fn paths(&self) -> usize {
        self.paths.len()
    }

    // The owners. Here and below, a step that returns false has changed nothing.

    pub fn write(&mut self, side: usize) -> bool {
        (0..self.host(side).burst)
            .take_while(|_| self.write_one(side))
            .count()
            > 0
    }

    fn write_one(&mut self, side: usize) -> bool {
        let host = &mut self.hosts[self.running[side]];
        let Some(message) = host.unwritten.front().filter(|_| host.may_write()) else {
            return false;
        };
        let (record, start) = (message.0, host.end.wire.outgoing.end);
        let Some(number) = host.end.write(message) else {
            self.counts.add("writes refused", true);
            return false;
        };
        host.written.extend(host.unwritten.pop_front());
        assert_eq!(number, host.written.len() as u64);
        let (bytes, end) = (host.totals.last().unwrap().0, host.end.wire.outgoing.end);
        host.totals.push((bytes + u64::from(record.len), end));
        let wraps = start / host.end.size() != end / host.end.size();
        self.counts.add("wraps of a ring", wraps);
        true
    }

    /// What arrived before a failure can still be read.
    pub fn read(&mut self, index: usize) -> bool {
        let burst = self.hosts[index]
            .peer
            .map_or(1, |peer| self.hosts[peer].burst);
        (0..burst).take_while(|_| self.read_one(index)).count() > 0
    }

    fn read_one(&mut self, index: usize) -> bool {
        let host = &mut self.hosts[index];
        if host.end.wire.is_closed() {
            return false;
        }
        let Some(message) = host.end.read() else {
            return false;
        };
        host.taken += 1;
        let (number, peer) = (host.taken, host.peer);
        let expected = peer.and_then(|peer| self.hosts[peer].written.get(number - 1));
        assert!(
            Some(&message) == expected,
            "message {number} is not its own"
        );
        self.counts.add("messages read", true);
        true
    }

    pub fn flush(&mut self, side: usize) {
        let host = self.host(side);
        host.flushed = host.written.len() as u64;
        host.end.wire.outgoing.ask();
    }

    pub fn end_output(&mut self, side: usize) {
        let host = self.host(side);
        host.end.wire.outgoing.ended |= host.is_open();
    }

    /// It is called too early as well, which must do nothing.
    pub fn read_end(&mut self, side: usize) {
        let host = self.host(side);
        if host.is_open() {
            host.end.wire.read_end();
            host.has_read_end |= host.end.wire.is_at_end();
        }
    }

    pub fn close(&mut self, side: usize) {
        self.host(side).end.wire.close();
    }

    pub fn abort(&mut self, side: usize) {
        self.close(side);
        self.wind_up(self.running[side]);
    }

    /// The host forgets all, and has another session in its place.
    pub fn restart(&mut self, side: usize) {
        let old = self.running[side];
        self.hosts[old].is_over = true;
        for index in 0..self.paths.len() {
            if self.paths[index].hosts[side] == old {
                self.cut(index);
                self.paths[index].views[side] = View::Gone;
            }
        }
        // One bit is enough.
        let (mut token, max_message) = (self.hosts[0].token, self.hosts[0].end.wire.max_message);
        token.0[self.rng.usize(..8) + 8 * side] ^= 1 << self.rng.u32(..8);
        self.running[side] = self.hosts.len();
        let fresh = Host::new(&mut self.rng, max_message, token, None);
        self.hosts.push(fresh);
        self.counts.add("restarts", true);
    }

    // The session's worker.

    /// Ends a closed session that has nothing left to do.
    pub fn judge(&mut self, side: usize) -> bool {
        let host = &self.hosts[self.running[side]];
        let wire = &host.end.wire;
        if host.is_over || !wire.is_closed() || !wire.is_settled() {
            return false;
        }
        let peer = host.peer.map(|peer| &self.hosts[peer].end);
        if let Some(peer) = peer.filter(|_| !wire.peer_has_closed()) {
            let told = (peer.stored(), peer.wire.incoming.is_complete());
            assert_eq!(told, (wire.outgoing.end, wire.outgoing.ended));
            assert_eq!(peer.wire.peer_has_read(), host.has_read_end);
        }
        self.wind_up(self.running[side]);
        self.counts.add("closes completed", true);
        true
    }

    fn wind_up(&mut self, index: usize) {
        let host = &mut self.hosts[index];
        host.is_over = true;
        for path in &mut self.paths {
            for side in [DIALLER, LISTENER] {
                if path.hosts[side] == index && path.views[side] != View::Gone {
                    path.views[side] = View::Gone;
                    if !path.is_cut && path.request.is_none() {
                        path.flights[1 - side].push_back((u64::MAX, host.end.farewell()));
                    }
                    path.is_cut = true;
                }
            }
        }
    }

    /// As `session/heartbeat.rs`, less the dropping of paths, which any cut stands for.
    pub fn beat(&mut self, side: usize) {
        self.host(side).end.wire.outgoing.ask();
        if self.routes > 1 {
            for index in 0..self.paths.len() {
                self.send_on(index, side, 0);
            }
        }
    }

    pub fn transmit(&mut self, side: usize) -> bool {
        let (start, count) = (self.rng.usize(..=self.paths.len()), self.paths.len());
        self.host(side).end.wire.is_due()
            && (start..count).chain(0..start).any(|index| {
                let most = self.paths[index].frame_size;
                let share = self.rng.usize(Frame::HEADER + 8..=4 * most);
                self.send_on(index, side, most.min(share))
            })
    }

    fn send_on(&mut self, index: usize, side: usize, size: usize) -> bool {
        let path = &mut self.paths[index];
        if path.views[side] != View::Up || path.flights[1 - side].len() >= path.buffers {
            return false;
        }
        let host = &mut self.hosts[path.hosts[side]];
        let packet = host.end.send(size);
        host.frames.0 += 1;
        match path.is_cut {
            true => self.counts.add("frames lost", true),
            false => path.flights[1 - side].push_back((host.frames.0, packet)),
        }
        true
    }

    // The paths.

    pub fn dial(&mut self, route: usize) {
        let is_taken = |path: &Path| path.route == route && path.views[DIALLER] != View::Gone;
        if self.paths.iter().any(is_taken) || self.host(DIALLER).is_over {
            return;
        }
        let host = self.host(DIALLER);
        host.attempts[route] += 1;
        let join = Join {
            token: host.token,
            route,
            attempt: host.attempts[route],
        };
        let most = 2 * host.end.wire.max_message as usize;
        self.paths.push(Path {
            route,
            request: Some(join.encode()),
            hosts: self.running,
            views: [View::Coming; 2],
            flights: Default::default(),
            is_cut: false,
            frame_size: self.rng.usize(MIN_MESSAGE as usize..=most),
            buffers: self.rng.usize(1..=8),
        });
    }

    /// The request may be one that the dialler has long given up.
    fn answer(&mut self, index: usize, join: Join) {
        let (listener, dialler) = (self.running[LISTENER], self.paths[index].hosts[DIALLER]);
        let host = &mut self.hosts[listener];
        let is_known =
            !host.is_over && (host.token == join.token || self.without == Without::Token);
        if !is_known || join.attempt <= host.attempts[join.route] {
            let is_heard = !self.paths[index].is_cut;
            (self.paths[index].is_cut, self.paths[index].views[LISTENER]) = (true, View::Gone);
            let is_up = |path: &Path| path.views[DIALLER] == View::Up;
            if !is_known && is_heard && !self.paths.iter().any(is_up) {
                self.wind_up(dialler);
            }
            self.counts.add("joins refused as unknown", !is_known);
            return self.counts.add("joins refused as late", is_known);
        }
        host.attempts[join.route] = join.attempt;
        for old in (0..self.paths.len()).filter(|old| *old != index) {
            if self.paths[old].route == join.route && self.paths[old].request.is_none() {
                self.drop_path(old, LISTENER);
            }
        }
        let path = &mut self.paths[index];
        (path.hosts[LISTENER], path.views[LISTENER]) = (listener, View::Coming);
        self.counts.add("joins", true);
    }

    /// Has `side` take its next step with a path: answer it, bring it up, or notice its end.
    pub fn advance_path(&mut self, index: usize, side: usize) -> bool {
        let path = &mut self.paths[index];
        if let Some(request) = path.request.take_if(|_| side == LISTENER) {
            self.answer(index, Join::decode(&request).unwrap());
            return true;
        }
        match path.views[side] {
            View::Coming if path.request.is_none() && (!path.is_cut || self.rng.bool()) => {
                path.views[side] = View::Up;
                self.send_on(index, side, 0);
            }
            View::Coming | View::Up if path.is_cut => self.drop_path(index, side),
            _ => return false,
        }
        true
    }

    /// Any first part of what is on its way still arrives, however late.
    pub fn cut(&mut self, index: usize) {
        let path = &mut self.paths[index];
        self.counts.add("paths cut", !path.is_cut);
        path.is_cut = true;
        for flight in &mut path.flights {
            let kept = self.rng.usize(..=flight.len());
            self.counts.add("frames lost", (flight.len() - kept) as u64);
            flight.truncate(kept);
        }
    }

    pub fn drop_path(&mut self, index: usize, side: usize) {
        if !self.paths[index].is_cut {
            self.cut(index);
        }
        let path = &mut self.paths[index];
        if path.views[side] == View::Up && self.without != Without::Replay {
            self.hosts[path.hosts[side]].end.wire.lose_path();
        }
        path.views[side] = View::Gone;
    }

    pub fn forget_spent_paths(&mut self) {
        self.paths.retain(|path| {
            let is_empty = path.request.is_none() && path.flights.iter().all(VecDeque::is_empty);
            path.views != [View::Gone; 2] || !is_empty
        });
    }

    /// With `echoes`, the frame is kept to arrive again.
    pub fn deliver(&mut self, index: usize, side: usize, echoes: bool) -> bool {
        let path = &mut self.paths[index];
        let Some((number, packet)) = path.flights[side].pop_front() else {
            return false;
        };
        let (to, is_late) = (path.hosts[side], path.views[side] == View::Gone);
        let host = &mut self.hosts[to];
        if !host.is_over {
            self.counts.add("frames delivered", true);
            self.counts.add("frames overtaken", number < host.frames.1);
            self.counts.add("frames of a dropped path", is_late);
            host.frames.1 = host.frames.1.max(number);
        }
        self.receive(to, &packet);
        self.echoes.extend(echoes.then_some((to, packet)));
        true
    }

    pub fn echo(&mut self) {
        if !self.echoes.is_empty() {
            let (to, packet) = self.echoes.swap_remove(self.rng.usize(..self.echoes.len()));
            (self.counts).add("frames duplicated", !self.hosts[to].is_over);
            self.receive(to, &packet);
        }
    }

    fn receive(&mut self, index: usize, packet: &Packet) {
        let host = &mut self.hosts[index];
        if host.is_over {
            return;
        }
        let (was_closed, stored) = (host.end.wire.is_closed(), host.end.stored());
        match host.end.receive(packet) {
            // That a stranger is noticed is no fault.
            Err(_) if self.without == Without::Token => return self.wind_up(index),
            verdict => assert_eq!(verdict, Ok(()), "an honest frame {:?}", packet.header),
        }
        assert!(!was_closed || host.end.stored() == stored);
        self.look_back(index);
    }

    /// The driver drops its lock before this, so anything may come in between.
    pub fn catch_up(&mut self, side: usize) -> bool {
        let host = self.host(side);
        if host.is_over || host.end.wire.has_caught_up() {
            return false;
        }
        host.end.catch_up().unwrap();
        self.counts.add("walks resumed", true);
        self.look_back(self.running[side]);
        true
    }

    fn look_back(&mut self, index: usize) {
        self.check_beliefs(index);
        let wire = &self.hosts[index].end.wire;
        if wire.peer_has_finished() && wire.has_caught_up() {
            self.wind_up(index);
        }
    }

    /// All that a host believes of its peer must be so.
    fn check_beliefs(&self, index: usize) {
        let host = &self.hosts[index];
        let (wire, outgoing) = (&host.end.wire, &host.end.wire.outgoing);
        let (bytes, position) = host.totals[outgoing.confirmed_messages as usize];
        assert_eq!((outgoing.confirmed_bytes, outgoing.kept), (bytes, position));
        let Some(peer) = host.peer.map(|peer| &self.hosts[peer]) else {
            assert_eq!(position, 0, "a stranger has confirmed");
            return assert_eq!(wire.incoming.messages, 0, "a stranger's message");
        };
        assert!(position <= peer.end.stored(), "confirmed what is missing");
        let whole = peer
            .totals
            .partition_point(|total| total.1 <= host.end.stored())
            - 1;
        let found = wire.incoming.messages as usize;
        assert!(found == whole || (found < whole && !wire.has_caught_up()));
        assert_eq!(wire.incoming.bytes, peer.totals[found].0);
        let theirs = &peer.end.wire;
        let has_all = theirs.outgoing.ended && whole == peer.written.len();
        assert!(has_all || !wire.incoming.is_complete(), "an early end");
        assert!(theirs.incoming.is_complete() || !outgoing.end_seen);
        assert!((peer.has_read_end && peer.taken == host.written.len()) || !wire.peer_has_read());
        assert!(theirs.is_closed() || peer.is_over || !wire.peer_has_closed());
        assert!(peer.is_over || !wire.peer_has_finished());
    }
}
