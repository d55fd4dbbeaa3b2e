// SPDX-License-Identifier: GPL-2.0
/*
 * Defines the tracepoints, and the functions by which Rust fires them.
 */

/* First, so that the tracepoints of these headers are not defined as well. */
#include <rdma/ib_cm.h>
#include <rdma/rdma_cm.h>

#define CREATE_TRACE_POINTS
#define CREATE_RUST_TRACE_POINTS
#include "events.h"
