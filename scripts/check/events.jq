# SPDX-License-Identifier: GPL-2.0
# Turns the events that ferry-tests prints into result lines, and passes all other output on.
foreach inputs as $line ({};
	.event = first(($line | match("[{] \"type\": .*").string | fromjson?), null)
	| if .event.event == "started" then .start = now end;
	"\((now - (.start // 0)) * 10 | round / 10) s" as $time
	| .event
	| if . == null then $line
	elif .type != "test" or .event == "started" then empty
	elif .event == "ok" then "ok      \(.name) (\($time))"
	else "FAILED  \(.name) (\(.stdout // .event | rtrimstr("\n")), \($time))"
	end)
