/* SPDX-License-Identifier: GPL-2.0 */
/* The samples' arguments. A bad one ends the program with status 2. */
#ifndef ARGUMENTS_H
#define ARGUMENTS_H

#include <arpa/inet.h>
#include <ctype.h>
#include <err.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

/* Decimal, or hexadecimal after 0x. Never octal: 000011 is more likely 0x11. */
static inline unsigned int parse_number(const char *name, const char *text, unsigned int max)
{
	char *end;
	unsigned long long value = strtoull(text, &end, 0);
	bool is_octal = text[0] == '0' && text[1] && !strpbrk(text, "xX");

	if (!isdigit((unsigned char)text[0]) || *end || is_octal || value > max)
		errx(2, "%s must be a number up to %u, such as 17 or 0x11", name, max);
	return value;
}

/* Ferry takes every address as IPv6, and IPv4 as ::ffff:a.b.c.d. */
static inline void parse_ip(const char *name, const char *text, unsigned char ip[16])
{
	if (inet_pton(AF_INET6, text, ip) == 1)
		return;
	inet_pton(AF_INET6, "::ffff:0:0", ip);
	if (inet_pton(AF_INET, text, ip + 12) != 1)
		errx(2, "%s must be an IPv4 or IPv6 address", name);
}

#endif
