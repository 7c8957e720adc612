package device

import (
	"strings"
)

// deviceNode is the root of a FreeBSD port's sysctls: dev.ix.0 for ix0.
func deviceNode(port string) string {
	driver, unit := splitUnit(port)
	return "dev." + driver + "." + unit
}

func isChelsio(driver string) bool { return driver == "cxl" || driver == "cc" || driver == "cxgbe" }

// spellPause switches flow control, for which drivers have unlike sysctls under their node.
func spellPause(driver, node string, on bool) spelling {
	bothWays := "0"
	if on {
		bothWays = "3"
	}
	switch {
	case isChelsio(driver): // it prints its bits by name, after the number that it takes
		const plain, cut = `old=$(sysctl -n "$name")`, `old=$(sysctl -n "$name" | sed 's/<.*//')`
		s := spellBSDSysctl(node+".pause_settings", bothWays, false)
		s.save = strings.Replace(s.save, plain, cut, 1)
		s.do = strings.Replace(s.do, plain, cut, 1)
		return s
	case driver == "mce": // it has a switch for each direction
		in := spellBSDSysctl(node+".rx_pauseframe_control", digit(on), false)
		out := spellBSDSysctl(node+".tx_pauseframe_control", digit(on), false)
		return spelling{save: "(" + in.save + ")\n" + out.save, do: "(" + in.do + ")\n" + out.do}
	}
	return spellBSDSysctl(node+".fc", bothWays, false)
}

// spellQueues sets the number of queues. Most drivers settle that at boot, and then it is only checked.
func spellQueues(driver, node, value string) spelling {
	var count, tunable string
	switch {
	case driver == "mce":
		return spellBSDSysctl(node+".conf.channels", value, false)
	case isChelsio(driver):
		count = "sysctl -n " + node + ".nrxq"
		tunable = "hw.cxgbe.nrxq and hw.cxgbe.ntxq"
	case driver == "vtnet":
		count = "sysctl -n " + node + ".act_vq_pairs"
		tunable = "hw.vtnet.mq_max_pairs"
	default:
		count = `sysctl -N ` + node + `.iflib | sed -n 's/.*\.\(rxq[0-9]*\)\..*/\1/p' | sort -u | grep -c .`
		tunable = node + ".iflib.override_nrxqs and override_ntxqs"
	}
	return spelling{do: assign("value", value) + `count=$( (` + count + `) 2>/dev/null) || count='an unknown number'
[ "$count" = "$value" ] || absent "it has $count, settled at boot: set ` + tunable + ` in dut.boot"`}
}

func (freeBSD) spellNIC(c Change) spelling {
	node := deviceNode(c.Link)
	driver, _ := splitUnit(c.Link)
	switch {
	case c.Name == "lro":
		return spellOptions(c, "LRO=lro")
	case c.Name == "tso":
		return spellOptions(c, "TSO4=tso4 TSO6=tso6")
	case c.Name == "pause":
		return spellPause(driver, node, c.Value == "on")
	case c.Name == "queues":
		return spellQueues(driver, node, c.Value)
	case c.Name == "moderation" && c.Value == "adaptive":
		return spellBSDSysctl(node+".enable_aim", "1", false)
	case c.Name == "ring" && isChelsio(driver):
		return lacks("it is settled at boot: set hw.cxgbe.qsize_rxq and qsize_txq in dut.boot")
	case c.Name == "ring":
		return lacks("it is settled at boot: set " + node + ".iflib.override_nrxds and override_ntxds in dut.boot")
	case c.Name == "moderation":
		return lacks("each driver has its own names for it, under " + node + ": use dut.sysctl")
	}
	return lacks("FreeBSD has no such setting")
}
