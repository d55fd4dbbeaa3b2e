// SPDX-License-Identifier: GPL-2.0

//! Module parameters of text, which the kernel crate lacks.

/// Declares a parameter, and a function of that name for its value. `$info` is for `modinfo`.
macro_rules! text_parameter {
    ($name:ident, $info:literal) => {
        #[allow(unsafe_code)]
        fn $name() -> Option<&'static CStr> {
            use kernel::{bindings::*, module_param::KernelParam};

            static mut VALUE: *const c_char = core::ptr::null();
            #[used]
            #[link_section = ".modinfo"]
            static INFO: [u8; $info.len()] = *$info;
            #[used]
            #[link_section = "__param"]
            static PARAMETER: KernelParam = KernelParam::new(kernel_param {
                name: concat!(stringify!($name), "\0").as_ptr().cast(),
                ops: &raw const param_ops_charp,
                level: -1,
                __bindgen_anon_1: kernel_param__bindgen_ty_1 {
                    arg: (&raw mut VALUE).cast(),
                },
                ..pin_init::zeroed()
            });
            // SAFETY: With no file in sysfs, it is written only before the module starts. It is then
            // null, or a string that the kernel frees after the module's exit.
            unsafe { (!VALUE.is_null()).then(|| CStr::from_char_ptr(VALUE)) }
        }
    };
}

/// Logs why loading fails, which the error's number alone would not tell.
macro_rules! refuse {
    ($error:expr, $($why:tt)*) => {{
        pr_err!($($why)*);
        Error::from($error)
    }};
}
