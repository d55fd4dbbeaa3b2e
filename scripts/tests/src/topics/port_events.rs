// SPDX-License-Identifier: GPL-2.0

//! Changes of a port under a connection.

tests![];
