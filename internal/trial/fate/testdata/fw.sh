#!/bin/sh
add="/sbin/ipfw -q add"
lan=vtnet1
ipfw -q -f flush
$add 100 allow ip from any to any via vtnet0
$add 200 count ip from any to any
for port in 135 139; do $add deny tcp from any to any $port; done
$add 1000 deny udp from any to any 53 in via $lan
$add 1100 allow udp from any to any in via $lan
$add 1200 allow ip from any to any out
