package foreign

import (
	"cmp"
	"encoding/csv"
	"maps"
	"math"
	"slices"
	"strings"
)

// selection has what -o, -O or -k printed of one test, by the names of -k.
type selection map[string]string

// selectors has the -k name of each heading that is read.
var selectors = map[string]string{
	"throughput":                           "throughput",
	"throughput units":                     "throughput_units",
	"throughput confidence width (%)":      "throughput_confid",
	"transaction rate tran/s":              "transaction_rate",
	"local send throughput":                "local_send_throughput",
	"local recv throughput":                "local_recv_throughput",
	"remote send throughput":               "remote_send_throughput",
	"remote recv throughput":               "remote_recv_throughput",
	"local send calls":                     "local_send_calls",
	"remote recv calls":                    "remote_recv_calls",
	"local transport retransmissions":      "local_transport_retrans",
	"elapsed time (sec)":                   "elapsed_time",
	"protocol":                             "protocol",
	"direction":                            "direction",
	"round trip latency usec/tran":         "rt_latency",
	"minimum latency microseconds":         "min_latency",
	"mean latency microseconds":            "mean_latency",
	"maximum latency microseconds":         "max_latency",
	"50th percentile latency microseconds": "p50_latency",
	"90th percentile latency microseconds": "p90_latency",
	"99th percentile latency microseconds": "p99_latency",
}

const (
	maxWrapped   = 100 // lines of a heading of -o that a mail program has wrapped
	alignedLines = 4   // of a heading of -O
)

func isSelector(key string) bool {
	for _, name := range selectors {
		if name == key {
			return true
		}
	}
	return false
}

func selectionOf(headings, values []string) selection {
	s := selection{}
	for i, heading := range headings {
		if key := selectors[strings.Join(strings.Fields(heading), " ")]; key != "" {
			s[key] = strings.TrimSpace(values[i])
		}
	}
	return s
}

// csvCells leaves out the empty cells at the end, which spreadsheets add.
func csvCells(line string) []string {
	line = strings.TrimRight(line, ", \n")
	if strings.Contains(line, `"`) {
		r := csv.NewReader(strings.NewReader(line))
		r.LazyQuotes = true
		if cells, err := r.Read(); err == nil {
			return cells
		}
	}
	return strings.Split(line, ",")
}

// csvRow reads a row of -o, or the one figure under a heading of -O.
func (p *netperfParser) csvRow(cells []string) error {
	above := p.above
	p.above = nil
	if names := csvHeading(above, len(cells)); names != nil {
		p.names = names
	}
	// Without a banner, it may be any table that has a column of throughput.
	if p.test == "" && !slices.ContainsFunc(p.names, onlyNetperfWrites) {
		return nil
	}
	switch {
	case p.names == nil && p.waiting > 0 && len(cells) == 1 && len(above) == 0:
		return lineError(p.n, "netperf's -v 0 prints no unit; leave that out, or add -P 0 and import the figures with --unit")
	case p.names == nil, len(cells) == 1 && len(p.names) > 1 && p.waiting == 0:
		return nil
	case len(p.names) != len(cells):
		return lineError(p.n, "%d values under %d headings; restore the lines as netperf wrote them", len(cells), len(p.names))
	}
	if err := p.add(selectionOf(p.names, cells)); err != nil {
		return err
	}
	return p.flushSelected()
}

func onlyNetperfWrites(heading string) bool {
	return selectors[heading] != "" && (heading == "throughput units" || strings.HasSuffix(heading, "microseconds") || strings.Contains(heading, "tran/s"))
}

// csvHeading joins the last lines until they name so many columns. It returns
// nil if they name none that is read.
func csvHeading(lines []string, columns int) (names []string) {
	n := 1
	if columns == 1 {
		n = alignedLines
	}
	for ; len(names) < columns && n <= max(len(lines), alignedLines); n++ {
		joined := strings.Join(lastOf(lines, n), " ")
		names = csvCells(strings.Join(strings.Fields(joined), " "))
	}
	for i, name := range names {
		names[i] = strings.TrimSpace(name)
	}
	if len(selectionOf(names, names)) == 0 {
		return nil
	}
	return names
}

// alignedRow reads a row of -O. Each column starts with a word of the heading's first line.
func (p *netperfParser) alignedRow(row string, words []string) error {
	heading := lastOf(p.above, alignedLines)
	p.above = nil
	if p.test == "" {
		return nil
	}
	var starts []int
	for i := 0; len(heading) > 0 && i < len(heading[0]); i++ {
		if startsWord(heading[0], i) && startsWord(row, i) {
			starts = append(starts, i)
		}
	}
	names := make([]string, len(starts))
	for _, line := range heading {
		for i, part := range cutAt(line, starts) {
			names[i] += " " + part
		}
	}
	s := selectionOf(names, cutAt(row, starts))
	// Where pasting has shifted the columns, the unit still follows the figure.
	unit := slices.IndexFunc(words, netperfUnit.MatchString)
	if s["throughput_units"] == "" && unit > 0 && isAmount(words[unit-1]) {
		s = selection{"throughput": words[unit-1], "throughput_units": words[unit]}
	}
	return p.add(s)
}

func startsWord(line string, i int) bool {
	return i < len(line) && line[i] > ' ' && (i == 0 || line[i-1] <= ' ')
}

func cutAt(line string, starts []int) []string {
	parts := make([]string, len(starts))
	for i, start := range slices.Backward(starts) {
		start = min(start, len(line))
		parts[i], line = line[start:], line[:start]
	}
	return parts
}

// add gathers values until one comes again, which starts the next test.
func (p *netperfParser) add(s selection) error {
	for key := range s {
		if _, again := p.selected[key]; again {
			if err := p.flushSelected(); err != nil {
				return err
			}
		}
	}
	if len(p.selected) == 0 {
		p.selected, p.selectedAt = selection{}, p.n
	}
	maps.Copy(p.selected, s)
	return nil
}

func (p *netperfParser) flushSelected() error {
	s := p.selected
	p.selected = nil
	run := &Netperf{Latency: s.latencies(), Retransmits: optional(s["local_transport_retrans"])}
	oneWay := strings.Contains(p.test, "STREAM") || strings.Contains(p.test, "MAERTS") ||
		p.test == "OMNI SEND" || p.test == "OMNI RECEIVE" || s["direction"] == "send" || s["direction"] == "receive"
	if err := s.rate(run, oneWay); err != nil {
		return lineError(p.selectedAt, "%w", err)
	}
	if run.Unit == "" && len(run.Latency) == 0 {
		return nil
	}
	run.Seconds, _ = amount(s["elapsed_time"])
	udp := strings.HasPrefix(p.test, "UDP") || s["protocol"] == "udp"
	if received, ok := amount(s["remote_recv_calls"]); ok && udp && oneWay {
		run.Sent, _ = amount(s["local_send_calls"])
		run.Received = received
	}
	// "+/-2.5%" in the banner asks for a width of 5%.
	width, _ := amount(s["throughput_confid"])
	run.Unsettled = p.wanted > 0 && width > 2*p.wanted
	p.keep(run)
	return nil
}

func (s selection) latencies() map[string]float64 {
	latencies := map[string]float64{}
	if us, ok := amount(s["rt_latency"]); ok && us > 0 {
		latencies["mean"] = us * 1000
	}
	for _, name := range Latencies {
		if us, ok := amount(s[name+"_latency"]); ok {
			latencies[name] = us * 1000
		}
	}
	return latencies
}

// rate sets the run's throughput from the best of the selectors that tell it.
func (s selection) rate(run *Netperf, oneWay bool) error {
	figure, unit := s["throughput"], s["throughput_units"]
	switch {
	case figure != "" && unit != "":
		return run.setRate(figure, unit)
	case s["transaction_rate"] != "" && !oneWay:
		return run.setRate(s["transaction_rate"], transactions)
	case figure != "":
		// With one transaction at a time, the rate is the inverse of the latency.
		value, _ := amount(figure)
		if !oneWay && math.Abs(value*run.Latency["mean"]/1e9-1) < 0.1 {
			unit = transactions
		}
		return run.setRate(figure, unit)
	}
	if unit == transactions {
		unit = "10^6bits/s" // each side's own throughput is never in transactions
	}
	for _, way := range [][2]string{{"remote_recv", "local_send"}, {"local_recv", "remote_send"}} {
		received, sent := s[way[0]+"_throughput"], s[way[1]+"_throughput"]
		if received == "" && sent == "" {
			continue
		}
		var part Netperf
		if err := part.setRate(cmp.Or(received, sent), unit); err != nil {
			return err
		}
		run.Throughput += part.Throughput
		run.Unit = part.Unit
		run.SenderOnly = run.SenderOnly || received == "" && part.Throughput > 0
	}
	return nil
}
