# The journal of a host without an agent. POSIX sh only.
# Each comment gives the arguments' types.
#
# $twice_home holds lock, period, beat, hold, and the scopes trial and session.
# A scope holds id, env, reset.N, undo.N and group.PID. The first line of a
# reset or undo file is "# SECONDS BOOT": its time limit, and the boot that it
# is for, or "any". A group file holds its boot.

# (role: string) Names the role's folder, apart from other network namespaces'.
twice_locate() {
	twice_home=$twice_state/sh-$1
	if [ -e /proc/self/ns/net ] && [ ! -e /proc/sys/net/core/netdev_max_backlog ]; then
		set -- $(ls -iL /proc/self/ns/net)
		twice_home=$twice_home@$1
	fi
}

# (scope: path) Ends the scope's process groups.
twice_sweep() {
	twice_found=
	for twice_file in "$1"/group.*; do
		[ -f "$twice_file" ] && read -r twice_when <"$twice_file" &&
			[ "$twice_when" = "$twice_boot" ] && twice_found="$twice_found ${twice_file##*.}"
	done
	twice_stop TERM $twice_found
	rm -f "$1"/group.*
}

# (scope: path, script: path) Runs a reset or undo file within its time limit.
twice_job() {
	read -r twice_hash twice_limit twice_when <"$2"
	if [ "$twice_when" = any ] || [ "$twice_when" = "$twice_boot" ]; then
		$twice_setsid sh -c '. "$1/env"; . "$2"' sh "$1" "$2" &
		twice_job=$!
		while kill -0 $twice_job && [ "$twice_limit" -gt 0 ]; do
			sleep 0.1 && twice_tenths=$((twice_tenths + 1)) || { sleep 1; twice_tenths=10; }
			[ $twice_tenths -lt 10 ] || twice_tenths=0 twice_limit=$((twice_limit - 1))
		done
		kill -0 $twice_job && twice_stop TERM $twice_job
		echo "$twice_boot" >"$1/group.$twice_job"
	fi
	rm -f "$2"
}

# (scope: path) Resets a scope with no controller to tell, and removes it.
twice_replay() {
	twice_sweep "$1"
	twice_tenths=0 twice_undos=
	for twice_script in "$1"/reset.*; do
		[ -f "$twice_script" ] && twice_job "$1" "$twice_script"
	done
	for twice_script in "$1"/undo.*; do
		[ -f "$twice_script" ] && twice_undos="${twice_script##*/} $twice_undos"
	done
	for twice_script in $twice_undos; do
		twice_job "$1" "$1/$twice_script"
	done
	twice_sweep "$1"
	rm -rf "$1"
} </dev/null >/dev/null 2>&1

# (controller: string, resume: string) Takes the role, and prints "held" and the
# holder, or "resumed", "replayed" or nothing.
twice_claim() {
	twice_private "$twice_state" && mkdir -p "$twice_home" || return
	if [ -f "$twice_home/lock" ]; then
		{ read -r twice_holder; read -r twice_when; read -r twice_guard; read -r twice_dog; } <"$twice_home/lock"
		if [ "$twice_when" = "$twice_boot" ] && { kill -0 "$twice_guard" || kill -0 "$twice_dog"; } 2>/dev/null; then
			echo "held $twice_holder"
			return
		fi
		rm -f "$twice_home/lock"
	fi
	(set -C && printf '%s\n' "$1" "$twice_boot" $$ | cat >"$twice_home/lock") || return
	rm -f "$twice_home/hold"
	if [ -f "$twice_home/trial/id" ]; then
		if [ "$(cat "$twice_home/trial/id")" = "$2" ]; then
			echo resumed
		else
			twice_replay "$twice_home/trial"
			echo replayed
		fi
	fi
	twice_replay "$twice_home/session"
	mkdir "$twice_home/session" && : >"$twice_home/session/env"
}

# () Resets the host unless a restart is expected, and gives up the role.
twice_leave() {
	trap : TERM USR1
	[ -n "$twice_nap" ] && kill "$twice_nap"
	if [ ! -e "$twice_home/hold" ]; then
		twice_replay "$twice_home/trial"
		twice_replay "$twice_home/session"
	fi
	rm -f "$twice_home/lock"
	exit 0
}

# (seconds: int) Answers pings until the input ends. Each gives the lease's
# length. A watchdog resets the host then, or once a whole lease has had no ping.
twice_guard() {
	echo "$1" >"$twice_home/period"
	(
		twice_nap=
		trap : HUP
		trap twice_leave TERM USR1
		[ -n "$twice_setsid" ] || set -m
		twice_say ready >&3
		exec 3>&-
		while :; do
			read -r twice_period <"$twice_home/period"
			rm -f "$twice_home/beat"
			sleep "${twice_period:-$1}" &
			twice_nap=$!
			wait $twice_nap
			twice_nap=
			[ -e "$twice_home/beat" ] || { kill -9 $$; twice_leave; }
		done
	) 3>&1 </dev/null >/dev/null 2>&1 &
	twice_dog=$!
	echo $twice_dog >>"$twice_home/lock"
	trap : HUP PIPE
	while read -r twice_period; do
		echo "$twice_period" >"$twice_home/period"
		echo >"$twice_home/beat"
		twice_say pong
	done
	kill -USR1 $twice_dog
	while kill -0 $twice_dog 2>/dev/null; do wait $twice_dog; done
	exit 0
}
