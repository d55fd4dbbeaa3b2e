# SPDX-License-Identifier: GPL-2.0
# make [O=dir]: builds the samples. They need only libc and <rdma/ferry.h>, and
# uring_stream also liburing.

O ?= .
CFLAGS ?= -O2 -Wall -Wextra
CPPFLAGS += -I../../include/uapi

programs := $(addprefix $(O)/,echo_client echo_server fixed ring uring_stream)

.PHONY: all clean
all: $(programs)

$(O)/uring_stream: LDLIBS += -luring

$(O)/%: %.c arguments.h
	$(LINK.c) -o $@ $< $(LDLIBS)

clean:
	$(RM) $(programs)
