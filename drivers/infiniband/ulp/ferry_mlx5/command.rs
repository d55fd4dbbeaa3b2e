// SPDX-License-Identifier: GPL-2.0

//! The firmware's five commands for an FPGA's queue pairs.

use crate::{
    context::Context,
    record::{
        field,
        Record, //
    },
    sys, //
};
use kernel::prelude::*;

/// The bit of `field_select` that has a modify command change the state.
const SELECT_STATE: u32 = 1;

/// The way to an adapter's firmware. The calls sleep.
pub(crate) trait Channel: Send {
    /// Runs one command as `mlx5_cmd_exec` does. A refusal is an error, with a status in `reply`.
    fn execute(&self, command: &[u32], reply: &mut [u32]) -> Result;

    /// The Ethernet address of the adapter's port.
    fn port_mac(&self) -> Result<[u8; 6]>;
}

/// How a command failed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Failure {
    /// It had no effect.
    Refused(Error),
    /// It may have been carried out, or may yet be.
    Unclear(Error),
}

impl Failure {
    /// What each of the statuses for a wrong number comes to.
    pub(crate) const NO_SUCH_QP: Self = Self::Refused(EINVAL);
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let (Failure::Refused(error) | Failure::Unclear(error)) = failure;
        error
    }
}

/// The packets that an FPGA's queue pair has seen.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct QpCounters {
    /// Acknowledgements from the host.
    pub rx_ack_packets: u64,
    /// SEND packets from the host.
    pub rx_send_packets: u64,
    /// Acknowledgements to the host.
    pub tx_ack_packets: u64,
    /// SEND packets to the host.
    pub tx_send_packets: u64,
    /// Packets from the host that it dropped.
    pub rx_total_drop: u64,
}

pub(crate) struct Firmware(pub(crate) KBox<dyn Channel>);

impl Firmware {
    fn run<In, Out>(&self, command: &Record<In>) -> Result<Record<Out>, Failure> {
        // Every reply starts as this one does.
        type Header = sys::mlx5_ifc_fpga_destroy_qp_out_bits;
        let mut reply = Record::<Out>::zeroed();
        let result = self.0.execute(command.words(), reply.words_mut());
        let status = reply.start::<Header>().get(field!(Header, status));
        match (result, status) {
            (Ok(()), 0) => Ok(reply),
            (Ok(()), _) => Err(Failure::Unclear(EPROTO)),
            // With these, mlx5_core gave up before the firmware saw the command.
            (Err(error @ (ENOMEM | EBUSY | ECANCELED)), _) | (Err(error), 1..) => {
                Err(Failure::Refused(error))
            }
            (Err(error), 0) => Err(Failure::Unclear(error)),
        }
    }

    /// Returns the number, and the context with the FPGA's addresses filled in.
    pub(crate) fn create(&self, context: &Context) -> Result<(u32, Context), Failure> {
        type In = sys::mlx5_ifc_fpga_create_qp_in_bits;
        type Out = sys::mlx5_ifc_fpga_create_qp_out_bits;
        let mut command = Record::zeroed();
        command.set(field!(In, opcode), sys::MLX5_CMD_OP_FPGA_CREATE_QP);
        command.set_part(field!(In, fpga_qpc), &context.0);
        let reply = self.run(&command)?;
        let made = Context(reply.part(field!(Out, fpga_qpc)));
        Ok((reply.get(field!(Out, fpga_qpn)), made))
    }

    /// Gives the queue pair the state that `context` has.
    pub(crate) fn modify(&self, qpn: u32, context: &Context) -> Result<(), Failure> {
        type In = sys::mlx5_ifc_fpga_modify_qp_in_bits;
        type Out = sys::mlx5_ifc_fpga_modify_qp_out_bits;
        let mut command = Record::zeroed();
        command.set(field!(In, opcode), sys::MLX5_CMD_OP_FPGA_MODIFY_QP);
        command.set(field!(In, fpga_qpn), qpn);
        command.set(field!(In, field_select), SELECT_STATE);
        command.set_part(field!(In, fpga_qpc), &context.0);
        self.run::<In, Out>(&command).map(drop)
    }

    pub(crate) fn query(&self, qpn: u32) -> Result<Context, Failure> {
        type In = sys::mlx5_ifc_fpga_query_qp_in_bits;
        type Out = sys::mlx5_ifc_fpga_query_qp_out_bits;
        let mut command = Record::zeroed();
        command.set(field!(In, opcode), sys::MLX5_CMD_OP_FPGA_QUERY_QP);
        command.set(field!(In, fpga_qpn), qpn);
        let context = Context(self.run(&command)?.part(field!(Out, fpga_qpc)));
        context.state().map_err(Failure::Unclear)?;
        Ok(context)
    }

    pub(crate) fn counters(&self, qpn: u32, clear: bool) -> Result<QpCounters, Failure> {
        type In = sys::mlx5_ifc_fpga_query_qp_counters_in_bits;
        type Out = sys::mlx5_ifc_fpga_query_qp_counters_out_bits;
        let mut command = Record::zeroed();
        command.set(field!(In, opcode), sys::MLX5_CMD_OP_FPGA_QUERY_QP_COUNTERS);
        command.set(field!(In, fpga_qpn), qpn);
        command.set(field!(In, clear), clear);
        let reply = self.run(&command)?;
        Ok(QpCounters {
            rx_ack_packets: reply.get64(field!(Out, rx_ack_packets)),
            rx_send_packets: reply.get64(field!(Out, rx_send_packets)),
            tx_ack_packets: reply.get64(field!(Out, tx_ack_packets)),
            tx_send_packets: reply.get64(field!(Out, tx_send_packets)),
            rx_total_drop: reply.get64(field!(Out, rx_total_drop)),
        })
    }

    pub(crate) fn destroy(&self, qpn: u32) -> Result<(), Failure> {
        type In = sys::mlx5_ifc_fpga_destroy_qp_in_bits;
        type Out = sys::mlx5_ifc_fpga_destroy_qp_out_bits;
        let mut command = Record::zeroed();
        command.set(field!(In, opcode), sys::MLX5_CMD_OP_FPGA_DESTROY_QP);
        command.set(field!(In, fpga_qpn), qpn);
        self.run::<In, Out>(&command).map(drop)
    }
}
