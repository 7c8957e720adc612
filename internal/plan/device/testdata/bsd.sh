#!/bin/sh
# Stands in for each BSD tool, by its own name. It answers questions, keeps a
# little state in $STATE, and logs every call that would change the host.
tool=${0##*/}
log() { echo "${JAILED:+jail: }$tool $*" >>"$STATE/log"; }
input() { log "$@"; sed 's/^/    /' >>"$STATE/log"; }
made() { : >"$STATE/$1"; }
has() { [ -e "$STATE/$1" ]; }
case "$tool $*" in
'ifconfig ix'[01]) echo "$1: flags=8802<BROADCAST,SIMPLEX,MULTICAST> metric 0 mtu 1500"
	if has "$1-lro"; then echo '	options=3<TSO4>'; else echo '	options=403<TSO4,LRO>'; fi
	echo '	inet 192.0.2.1 netmask 0xffffff00 broadcast 192.0.2.255'
	cat "$STATE/$1.addresses" 2>/dev/null || : ;;
"ifconfig $1") has "$1" && echo "$1: flags=0<> mtu 1500" ;;
'ifconfig '*' create name '*) made "$4"; log "$@" ;;
'ifconfig '*' create') made "$1"; log "$@" ;;
'ifconfig '*' alias') echo "	$2 $3" >>"$STATE/$1.addresses"; log "$@" ;;
'ifconfig '*' -lro' | 'ifconfig '*' -tcplro') made "$1-lro"; log "$@" ;;
'sysctl '*fastforwarding) exit 1 ;;
'sysctl '*=*) echo "${1#*=}" >"$STATE/${1%%=*}"; log "$@" ;;
'sysctl -n '*redirect | 'sysctl -n '*one_pass | 'sysctl -n '*pfil* | 'sysctl -n '*.fc) cat "$STATE/$2" 2>/dev/null || echo 1 ;;
'sysctl -n '*) cat "$STATE/$2" 2>/dev/null || echo 0 ;;
'sysctl -N '*) printf '%s\n' "$2.rxq0.cpu" "$2.rxq1.cpu" ;;
'sysctl '*) echo "$1: 0" ;;
'kldstat '*) [ "$3" = pf ] || has "module.$3" ;;
'kldload ipl') made module.ipfilter; log "$@" ;;
'kldload '*) made "module.$1"; log "$@" ;;
'jls '*) has jail ;;
'jail -c'*) made jail; log "$@" ;;
'jexec '*) shift; JAILED=1 exec "$@" ;;
'arp -n 198.18.0.2') echo '? (198.18.0.2) at 02:00:00:00:00:99 on ix0 permanent [ethernet]' ;;
'route -n get -inet -net 198.19.16.0/20') printf '%s\n' 'destination: 198.19.16.0' '    gateway: 192.0.2.9' ;;
'vmstat -ai') printf '%s\n' 'irq70: ix0:rxq0  5  0' 'irq71: ix0:rxq1  5  0' 'irq72: ix0:aq  1  0' ;;
'cpuset -g'*) echo 'irq 70 mask: 0, 1, 2, 3' ;;
'pfctl -si') if has pf; then echo 'Status: Enabled'; else echo 'Status: Disabled'; fi ;;
'pfctl -e') made pf; log "$@" ;;
'pfctl -sr') echo "pass in all flags S/SA keep state label \"it's mine\"" ;;
'pfctl -sm') echo 'states        hard limit    10000' ;;
'pfctl -sT') echo friends ;;
'pfctl -t friends -T show') echo '   192.0.2.7' ;;
'ipfw -S list') printf '%s\n' '00100 set 0 allow ip from any to any' '65535 set 31 deny ip from any to any' ;;
'ipf -V') echo 'Running: yes' ;;
'ipf -T '*=*) log "$@" ;;
'ipf -T '*) echo "$2	min 0x1	max 0x7fffffff	current 240" ;;
'pfctl -sn' | 'pfctl -M -si' | 'pfctl -st' | 'pfctl -vsI' | 'ifconfig '*' inet6' | 'ipfw '*list | 'ipfw table all info' | 'ipfw '*show* | 'netstat '*) ;;
'arp -n'* | 'ndp -n'* | 'route -n get'* | 'kenv -q'* | 'sysrc '* | 'ipfw '*info) exit 1 ;;
*' -f -' | *' /dev/stdin') input "$@" ;;
*) log "$@" ;;
esac
