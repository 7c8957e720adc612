package queues

import (
	"strconv"
	"strings"
)

// ParseEthtool reads the output of 'ethtool -S'.
func ParseEthtool(text string) map[string]uint64 {
	stats := map[string]uint64{}
	for line := range strings.Lines(text) {
		// A name may hold a colon itself: "[0]: rx_ucast_packets: 12".
		if i := strings.LastIndexByte(line, ':'); i > 0 {
			if n, err := strconv.ParseUint(strings.TrimSpace(line[i+1:]), 10, 64); err == nil {
				stats[strings.TrimSpace(line[:i])] = n
			}
		}
	}
	return stats
}

// ParseHashTable reads the queues in the output of 'ethtool -x', whose rows are like "8:  0  1  2  3".
func ParseHashTable(text string) (table []uint32) {
	for line := range strings.Lines(text) {
		row, entries, _ := strings.Cut(line, ": ")
		if _, err := strconv.Atoi(strings.TrimSpace(row)); err != nil {
			continue
		}
		for entry := range strings.FieldsSeq(entries) {
			if n, err := strconv.ParseUint(entry, 10, 32); err == nil {
				table = append(table, uint32(n))
			}
		}
	}
	return table
}

// ParseSysctl reads lines of "name: value" or "name=value", and passes over
// the further lines of a value that has several.
func ParseSysctl(text string) map[string]string {
	sysctls := map[string]string{}
	for line := range strings.Lines(text) {
		i := strings.IndexAny(line, ":=")
		if i < 0 {
			continue
		}
		if name := strings.TrimRight(line[:i], " "); strings.Contains(name, ".") && !strings.ContainsAny(name, " \t") {
			sysctls[name] = strings.TrimSpace(line[i+1:])
		}
	}
	return sysctls
}

// parseCPTimes reads FreeBSD's kern.cp_times: user, nice, system, interrupt and
// idle ticks for each CPU.
func parseCPTimes(text string) (cpus []Ticks) {
	fields := strings.Fields(text)
	for cpu := 0; 5*cpu+5 <= len(fields); cpu++ {
		var t [5]uint64
		for i := range t {
			var err error
			if t[i], err = strconv.ParseUint(fields[5*cpu+i], 10, 64); err != nil {
				return nil
			}
		}
		if all := sum(t[:]); all > 0 { // else there is no such CPU
			cpus = append(cpus, Ticks{cpu, t[3], all - t[4], all})
		}
	}
	return cpus
}
