/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Ferry's tracepoints, which trace.rs fires. Documentation/diagnostics.rst
 * explains their fields. None takes a pointer.
 */
#undef TRACE_SYSTEM
#define TRACE_SYSTEM ferry

#if !defined(FERRY_EVENTS_H) || defined(TRACE_HEADER_MULTI_READ)
#define FERRY_EVENTS_H

#include <linux/tracepoint.h>
#include <rdma/ib_cm.h>
#include <rdma/rdma_cm.h>
#include <trace/misc/rdma.h>

#define FERRY_PHASE_IDLE 0
#define FERRY_PHASE_CONNECTING 1
#define FERRY_PHASE_CONNECTED 2
#define FERRY_PHASE_FLUSHING 3
#define FERRY_PHASE_SETTLING 4
#define FERRY_PHASE_FAILED 5

#define ferry_show_phase(phase) __print_symbolic(phase,	\
	{ FERRY_PHASE_IDLE, "idle" },			\
	{ FERRY_PHASE_CONNECTING, "connecting" },	\
	{ FERRY_PHASE_CONNECTED, "connected" },		\
	{ FERRY_PHASE_FLUSHING, "flushing" },		\
	{ FERRY_PHASE_SETTLING, "settling" },		\
	{ FERRY_PHASE_FAILED, "failed" })

TRACE_DEFINE_ENUM(IB_WR_SEND);
TRACE_DEFINE_ENUM(IB_WR_SEND_WITH_IMM);
TRACE_DEFINE_ENUM(IB_WR_SEND_WITH_INV);
TRACE_DEFINE_ENUM(IB_WR_RDMA_WRITE);
TRACE_DEFINE_ENUM(IB_WR_RDMA_WRITE_WITH_IMM);
TRACE_DEFINE_ENUM(IB_WR_RDMA_READ);
TRACE_DEFINE_ENUM(IB_WR_ATOMIC_FETCH_AND_ADD);
TRACE_DEFINE_ENUM(IB_WR_ATOMIC_CMP_AND_SWP);
TRACE_DEFINE_ENUM(IB_WR_LOCAL_INV);
TRACE_DEFINE_ENUM(IB_WR_REG_MR);

#define ferry_show_opcode(opcode) __print_symbolic(opcode,	\
	{ IB_WR_SEND, "SEND" },					\
	{ IB_WR_SEND_WITH_IMM, "SEND_WITH_IMM" },		\
	{ IB_WR_SEND_WITH_INV, "SEND_WITH_INV" },		\
	{ IB_WR_RDMA_WRITE, "WRITE" },				\
	{ IB_WR_RDMA_WRITE_WITH_IMM, "WRITE_WITH_IMM" },	\
	{ IB_WR_RDMA_READ, "READ" },				\
	{ IB_WR_ATOMIC_FETCH_AND_ADD, "FETCH_ADD" },		\
	{ IB_WR_ATOMIC_CMP_AND_SWP, "COMPARE_SWAP" },		\
	{ IB_WR_LOCAL_INV, "INVALIDATE" },			\
	{ IB_WR_REG_MR, "REGISTER" })

TRACE_EVENT(ferry_post,
	TP_PROTO(u64 id, u32 sequence, u16 count, u32 opcode, u64 length),
	TP_ARGS(id, sequence, count, opcode, length),
	TP_STRUCT__entry(
		__field(u64, id)
		__field(u64, length)
		__field(u32, sequence)
		__field(u32, opcode)
		__field(u16, count)
	),
	TP_fast_assign(
		__entry->id = id;
		__entry->length = length;
		__entry->sequence = sequence;
		__entry->opcode = opcode;
		__entry->count = count;
	),
	TP_printk("id=%llu sequence=%u count=%u opcode=%s length=%llu",
		  __entry->id, __entry->sequence, __entry->count,
		  ferry_show_opcode(__entry->opcode), __entry->length)
);

TRACE_EVENT(ferry_send_done,
	TP_PROTO(u64 id, u32 sequence, u16 count, u32 status, u32 vendor_error),
	TP_ARGS(id, sequence, count, status, vendor_error),
	TP_STRUCT__entry(
		__field(u64, id)
		__field(u32, sequence)
		__field(u32, status)
		__field(u32, vendor_error)
		__field(u16, count)
	),
	TP_fast_assign(
		__entry->id = id;
		__entry->sequence = sequence;
		__entry->status = status;
		__entry->vendor_error = vendor_error;
		__entry->count = count;
	),
	TP_printk("id=%llu sequence=%u count=%u status=%s vendor_error=0x%x",
		  __entry->id, __entry->sequence, __entry->count,
		  rdma_show_wc_status(__entry->status), __entry->vendor_error)
);

TRACE_EVENT(ferry_receive_done,
	TP_PROTO(u64 id, u64 length, u32 status, u32 vendor_error),
	TP_ARGS(id, length, status, vendor_error),
	TP_STRUCT__entry(
		__field(u64, id)
		__field(u64, length)
		__field(u32, status)
		__field(u32, vendor_error)
	),
	TP_fast_assign(
		__entry->id = id;
		__entry->length = length;
		__entry->status = status;
		__entry->vendor_error = vendor_error;
	),
	TP_printk("id=%llu length=%llu status=%s vendor_error=0x%x",
		  __entry->id, __entry->length,
		  rdma_show_wc_status(__entry->status), __entry->vendor_error)
);

TRACE_EVENT_CONDITION(ferry_backlog,
	TP_PROTO(u64 id, u32 waiting, u32 in_flight, bool full),
	TP_ARGS(id, waiting, in_flight, full),
	TP_CONDITION(waiting > 0),
	TP_STRUCT__entry(
		__field(u64, id)
		__field(u32, waiting)
		__field(u32, in_flight)
		__field(bool, full)
	),
	TP_fast_assign(
		__entry->id = id;
		__entry->waiting = waiting;
		__entry->in_flight = in_flight;
		__entry->full = full;
	),
	TP_printk("id=%llu waiting=%u in_flight=%u full=%d",
		  __entry->id, __entry->waiting, __entry->in_flight, __entry->full)
);

TRACE_EVENT(ferry_event,
	TP_PROTO(u64 id, u32 event),
	TP_ARGS(id, event),
	TP_STRUCT__entry(
		__field(u64, id)
		__field(u32, event)
	),
	TP_fast_assign(
		__entry->id = id;
		__entry->event = event;
	),
	TP_printk("id=%llu event=%s",
		  __entry->id, rdma_show_ib_event(__entry->event))
);

TRACE_EVENT(ferry_state,
	TP_PROTO(u64 id, u32 from, u32 to, int error),
	TP_ARGS(id, from, to, error),
	TP_STRUCT__entry(
		__field(u64, id)
		__field(u32, from)
		__field(u32, to)
		__field(int, error)
	),
	TP_fast_assign(
		__entry->id = id;
		__entry->from = from;
		__entry->to = to;
		__entry->error = error;
	),
	TP_printk("id=%llu from=%s to=%s error=%d",
		  __entry->id, ferry_show_phase(__entry->from),
		  ferry_show_phase(__entry->to), __entry->error)
);

#endif /* FERRY_EVENTS_H */

#undef TRACE_INCLUDE_PATH
#define TRACE_INCLUDE_PATH sys
#undef TRACE_INCLUDE_FILE
#define TRACE_INCLUDE_FILE events
#include <trace/define_trace.h>
