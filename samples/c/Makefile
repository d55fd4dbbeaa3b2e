# SPDX-License-Identifier: GPL-2.0
# make [O=dir]: builds the samples. They need only libc and <rdma/ferry.h>.

O ?= .
CFLAGS ?= -O2 -Wall -Wextra
CPPFLAGS += -I../../include/uapi

programs := $(addprefix $(O)/,echo_client echo_server fixed ring)

.PHONY: all clean
all: $(programs)

$(O)/%: %.c arguments.h
	$(LINK.c) -o $@ $<

clean:
	$(RM) $(programs)
