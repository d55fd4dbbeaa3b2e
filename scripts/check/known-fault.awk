# SPDX-License-Identifier: GPL-2.0
# Copies a kernel log, with "known kernel fault" in place of the headlines of one fault's reports:
# ib_mad_recv_done() posts to the queue pair that ib_mad_port_close() has destroyed. Each other
# line stays, so whatever else is in such a report still counts.

function flush(known,    i) {
	for (i = 1; i <= held; i++) {
		if (known && (i == 1 || i == headline))
			print i == 1 ? "" : "known kernel fault: the race in ib_mad_port_close()"
		else
			print lines[i]
	}
	held = headline = 0
	kind = stack = used = freed = ""
}

function is_known() {
	if (used !~ / ib_mad_post_receive_mads ib_mad_recv_done / || used ~ /ferry/)
		return 0
	if (kind == "warning")
		return lines[headline] ~ /WARNING: .*rxe_verbs\.c:[0-9]+ at rxe_post_recv\+/
	return lines[headline] ~ /BUG: KASAN: slab-use-after-free in / &&
	       freed ~ / ib_destroy_qp_user (ib_mad_port_close|ib_mad_remove_device) /
}

{
	text = $0
	sub(/^\[[^]]*\] */, "", text)
	sub(/\r$/, "", text)
	split(text, words, /[+. ]/)
}

# A report that another interrupts is not recognised.
text ~ /^-+\[ cut here \]-+$/ { flush(0); kind = "warning" }
text ~ /^=+$/ && kind != "kasan" { flush(0); kind = "kasan" }
!kind { print; next }

{ lines[++held] = $0 }
!headline && text ~ /^(WARNING|BUG): / { headline = held }
text == "Call Trace:" { stack = "used" }
text ~ /^Freed by task / { stack = "freed" }
text == "" || text == "</TASK>" { stack = "" }
text ~ /^[^ ?]+\+0x/ && stack == "used" { used = used " " words[1] (text ~ /\[ferry/ ? " ferry" : "") }
text ~ /^[^ ?]+\+0x/ && stack == "freed" { freed = freed " " words[1] }

kind == "warning" && text ~ /^---\[ end trace / || kind == "kasan" && held > 1 && text ~ /^=+$/ {
	flush(is_known())
}

END { flush(0) }
