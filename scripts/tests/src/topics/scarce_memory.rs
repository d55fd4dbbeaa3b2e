// SPDX-License-Identifier: GPL-2.0

//! Setting up on a host whose memory is fragmented.

tests![];
