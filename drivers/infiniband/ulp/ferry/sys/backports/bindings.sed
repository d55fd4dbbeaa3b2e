# SPDX-License-Identifier: GPL-2.0
# Makes bindgen's output that of the newest series, where it finds an older one's.

# A device's limits were signed.
/^pub struct ib_device_attr /,/^}/ s/\(pub max_[a-z0-9_]*\): ffi::c_int,/\1: u32,/
