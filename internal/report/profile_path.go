package report

import (
	"cmp"
	"fmt"
	"math"
	"math/bits"
	"slices"
	"strings"

	"twice/internal/base/wording"
	"twice/internal/results/profile"
	"twice/internal/summary"
)

// classFunction keeps a name on one line of a page.
const classFunction = "function"

var pathMethods = map[string]string{
	"tracepoints": "the call stack at the transmit tracepoint",
	"DTrace":      "the call stack that DTrace saw at ether_output",
	"samples":     "the commonest sampled stack in a transmit function",
}

// pathTable sets the paths side by side. It names the largest call that each
// function of the last case makes off the path or, with calls, several.
func (v profileView) pathTable(calls bool) table {
	if v.c.Profile.Path == nil {
		return table{}
	}
	t := table{Title: "The packet's path, in ns a packet: " + v.title(), Columns: []column{left("function")}}
	var (
		paths   []*summary.Path
		names   [2][]string
		methods []string
	)
	for _, c := range v.cases() {
		path := c.Profile.Path
		if path == nil {
			continue
		}
		for _, step := range path.Steps {
			names[len(paths)] = append(names[len(paths)], step.Name)
		}
		paths = append(paths, path)
		t.Columns = append(t.Columns, right(name(c.Name)))
		method := cmp.Or(pathMethods[path.Method], wording.Printable(path.Method))
		if path.Percent < 95 {
			method += fmt.Sprintf(" (%.0f%% of those seen in %s)", path.Percent, name(c.Name))
		}
		methods = append(methods, method)
	}
	t.Columns = append(t.Columns, left("of which, in calls off the path"))
	for _, indices := range profile.Align(names[0], names[1]) {
		row := make([]cell, len(t.Columns))
		for i, path := range paths {
			if indices[i] < 0 {
				row[1+i] = muted("absent")
				continue
			}
			step := path.Steps[indices[i]]
			row[0] = cell{wording.Printable(step.Name), classFunction}
			row[1+i] = plain(ns(step.NsPerPacket))
			if step.NsPerPacket == 0 {
				row[1+i] = muted("·")
			}
			row[len(row)-1] = plain(callsText(step, calls))
		}
		t.Rows = append(t.Rows, row)
	}
	t.Legend = "From ingress to egress, by " + wording.Series(slices.Compact(methods)) +
		". A time is from the samples: the function's own and that of its calls off the path. Inlined functions count as their callers."
	return t.pruned()
}

// callsText names the calls that matter: all that are known, or just the largest.
func callsText(step summary.PathStep, all bool) string {
	var parts []string
	for _, f := range step.Calls {
		if f.NsPerPacket >= max(5, step.NsPerPacket/10) && (all || parts == nil) {
			parts = append(parts, wording.Printable(f.Name)+" "+ns(f.NsPerPacket))
		}
	}
	return strings.Join(parts, ", ")
}

const barWidth = 20

// timeTable is a histogram for each case, in powers of two.
func (v profileView) timeTable() table {
	if v.c.Profile.Time == nil {
		return table{}
	}
	t := table{Title: "Time in the device: " + v.title(), Columns: []column{left("ns, from")}}
	var (
		shares      [][65]float64
		first, last = 64, 0
		medians     []string
	)
	for _, c := range v.cases() {
		times := c.Profile.Time
		if times == nil {
			continue
		}
		var share [65]float64
		for _, b := range times.Buckets {
			share[bits.Len64(uint64(b.Low))] += float64(b.Packets) / float64(times.Packets)
		}
		for i, s := range share {
			if s >= 0.001 {
				first, last = min(first, i), max(last, i)
			}
		}
		shares = append(shares, share)
		t.Columns = append(t.Columns, right(name(c.Name)), left(""))
		medians = append(medians, fmt.Sprintf("%s: median %s, 99%% under %s, of %s timed packets.",
			name(c.Name), valueTo(2, times.Median, "ns"), valueTo(2, times.P99, "ns"), wording.Thousands(times.Packets)))
	}
	for i := first; i <= last; i++ {
		row := []cell{plain(wording.Thousands(int64(uint64(1) << i >> 1)))}
		for _, share := range shares {
			row = append(row, plain(fmt.Sprintf("%.1f%%", 100*share[i])), muted(bar(share[i])))
		}
		t.Rows = append(t.Rows, row)
	}
	t.Legend = strings.Join(medians, " ") + " It runs from the driver's hand-over to the transmit, with the wait for other packets of a batch, and without that in the receive ring."
	return t
}

// bar draws a share in eighths of a character.
func bar(share float64) string {
	eighths := int(math.Round(min(1, max(0, share)) * barWidth * 8))
	return strings.Repeat("█", eighths/8) + []string{"", "▏", "▎", "▍", "▌", "▋", "▊", "▉"}[eighths%8]
}
