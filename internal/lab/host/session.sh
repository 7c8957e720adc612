# Functions for every sh that Twice opens on a host. POSIX sh only.
# Each comment gives the arguments' types. $twice_mark: string, set beforehand.

for twice_dir in /usr/local/sbin /usr/local/bin /usr/sbin /usr/bin /sbin /bin; do
	case :$PATH: in *:$twice_dir:*) ;; *) PATH=$PATH:$twice_dir ;; esac
done
export PATH

# (words: string...) Tells the controller something.
twice_say() { printf '%s %s\n' "$twice_mark" "$*"; }

# (status: int, words: string...) Marks the end of a command on both outputs.
twice_done() {
	printf '%s\n' "$twice_mark" >&2
	twice_say "$@"
}

# () Prints the boot id as the agent would give it.
twice_boot_id() {
	cat /proc/sys/kernel/random/boot_id && return
	for twice_name in kern.boot_id kern.bootsessionuuid; do
		twice_id=$(sysctl -bn $twice_name | od -An -v -tx1 | tr -d ' \n')
		[ -n "$twice_id" ] && echo "$twice_id" && return
	done
	twice_id=$(sysctl -n kern.boottime | sed 's/^[^0-9]*\([0-9]*\).*/\1/')
	[ -n "$twice_id" ] && echo "$(uname -n)-$twice_id"
}

# () Prints what uname -m does, and after MIPS the byte order, which that leaves out.
# The sixth byte of any program gives it. OpenWrt has no od to show that byte.
twice_machine() {
	twice_name=$(uname -m)
	case $twice_name in mips | mips64)
		case $(dd bs=1 skip=5 count=1 </bin/sh 2>/dev/null) in
		"$(printf '\001')") twice_name=${twice_name}el ;;
		"$(printf '\002')") twice_name=${twice_name}eb ;;
		esac
		;;
	esac
	echo "$twice_name"
}

# () Finds a way to make process groups, and says what the host is.
twice_hello() {
	twice_groups=yes twice_setsid=
	if setsid true 2>/dev/null; then
		twice_setsid=setsid
	else
		set -m 2>/dev/null
		trap : INT # with job control, sh takes a job's SIGINT for its own
		sh -c 'kill -0 -$$' 2>/dev/null || twice_groups=no
	fi
	twice_boot=$(twice_boot_id 2>/dev/null)
	twice_say $twice_groups "$(uname -s)" "$(twice_machine)" "$twice_boot"
}

# (folder: path) Makes a folder that no one else can write, or fails.
twice_private() {
	(umask 077 && mkdir -p "$1") || return
	set -- "$1" $(ls -ldn "$1")
	case $2 in d????-??-*) [ "$4" = "$(id -u)" ] && return ;; esac
	echo "$1 is not a folder that only this user can write; remove it" >&2
	return 1
}

twice_state=${TWICE_STATE:-/var/tmp/twice-$(id -u)}

# (signal: name, leader: int) Signals a command's group, and the other groups of
# its session, such as the one that timeout makes. Fails if there was none.
twice_signal() {
	twice_missed=1
	kill -"$1" -"$2" && twice_missed=0
	[ $twice_groups = no ] && kill -"$1" "$2" && twice_missed=0
	if [ -n "$twice_setsid" ]; then
		for twice_member in $(pgrep -s "$2"); do
			[ "$twice_member" != "$2" ] && kill -"$1" -"$twice_member" && twice_missed=0
		done
	fi
	return $twice_missed
} 2>/dev/null

# (signal: name, groups: int...) Kills what the signal has not ended in 2 seconds.
twice_stop() {
	twice_sig=$1 twice_tries=40
	shift
	while :; do
		twice_left=
		for twice_group; do
			twice_signal $twice_sig "$twice_group" && twice_left="$twice_left $twice_group"
		done
		[ -z "$twice_left" ] || [ $twice_sig = KILL ] && return 0
		set -- $twice_left
		sleep 0.05 2>/dev/null || { sleep 1; twice_tries=$((twice_tries - 19)); }
		twice_sig=0 twice_tries=$((twice_tries - 1))
		[ $twice_tries -gt 0 ] || twice_sig=KILL
	done
}
