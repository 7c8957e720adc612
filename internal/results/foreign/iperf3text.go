package foreign

import (
	"cmp"
	"errors"
	"math"
	"slices"
	"strings"
	"unicode"
)

var (
	iperfRow    = pattern(`\[\s*(\d+|sum)\](?:\[(\w\w-\w)\])?\s+([\d.]+)-\s*([\d.]+)\s+sec\s+(\S+)\s+([kmgt]?bytes)\s+(\S+)\s+(\S+)/sec(.*)`)
	iperfUDP    = pattern(`^\s*([\d.]+)\s+ms\s+(-?\d+)/\s*(\d+)`)
	iperfError  = pattern(`(?i)iperf3: ((?:(?:parameter )?error|interrupt|the \w+ has (?:terminated|unexpectedly)).*)`)
	iperfServer = pattern(`connecting to host (.*\S)`)
	// What --timestamps and loggers put first: up to a time of day, or seconds since 1970.
	iperfStamp = pattern(`^(?:.*?\d\d:\d\d:\d\d\S*(?: \d{4}\S*)?|\W?\d{10}\S*)\s`)
	// -T puts a title before each line.
	iperfTitle = pattern(`^\s*(\S.*?):\s+(?:\[\s*(?:\d+|sum|id)\]|connecting to host|reverse mode|- - -|iperf done|test complete|server output)`)

	errUntitled = errors.New("several iperf3 wrote here at once, and their lines can't be told apart; give each a title of its own with -T")
	errUneven   = errors.New("some tests ran at once, but not for the same time, so they can't be added up; start and end them together")
)

// iperfLine is a row of iperf3's table.
type iperfLine struct {
	Transfer
	bytes, rounding float64 // the transfer, and how far from it the truth may be
	id              string
	sum, back       bool
	total           bool
	side            string // "sender", "receiver" or ""
}

func (l iperfLine) key() string { return l.id + " " + l.side }

// iperfText reads the lines of one title.
type iperfText struct {
	title      string
	runs       []*Iperf3
	unfinished bool // a test began before the last had ended
	iperfTest
}

// iperfTest is the test being read.
type iperfTest struct {
	place          iperfPlace
	rows           []iperfLine
	totalled       map[string]bool
	err            string
	client, server bool // by the banner, which grep may have taken
	udp, omits     bool
	inTotals       bool
	inEcho         bool // --get-server-output repeats the test
	done           bool
}

func parseIperf3Text(text string) ([]*Iperf3, error) {
	p := new(iperfText)
	parsers := []*iperfText{p}
	byTitle := map[string]*iperfText{}
	titled := hasTitles(text)
	n := 0
	for raw := range strings.Lines(text) {
		n++
		line := strings.ToLower(raw)
		// Errors have no title, so they go with the line before.
		if title := titleOf(line); titled && title != "" {
			if byTitle[title] == nil {
				byTitle[title] = &iperfText{title: title}
				parsers = append(parsers, byTitle[title])
			}
			p.handOver(byTitle[title])
			p = byTitle[title]
		} else if strings.Contains(line, "connecting to host") {
			p = parsers[0]
		}
		if err := p.line(n, raw, line); err != nil {
			return nil, lineError(n, "%w", err)
		}
	}
	var runs []*Iperf3
	for _, p := range parsers {
		p.finish()
		runs = append(runs, p.runs...)
	}
	slices.SortStableFunc(runs, func(a, b *Iperf3) int { return cmp.Compare(a.place.from, b.place.from) })
	runs, err := joinOverlapping(runs)
	markMaybeTogether(runs)
	return runs, err
}

// hasTitles tells titles from other prefixes, such as a clock's. A title is the
// same on a test's banner as on its rows.
func hasTitles(text string) bool {
	banners := map[string]bool{}
	for line := range strings.Lines(strings.ToLower(text)) {
		switch title := titleOf(line); {
		case title == "":
		case strings.Contains(line, "connecting to host"):
			banners[title] = true
		case len(banners) > 0 && !banners[title]:
			return false
		case len(banners) == 0 && !strings.ContainsFunc(title, unicode.IsLetter):
			return false
		}
	}
	return true
}

func titleOf(line string) string {
	if !strings.Contains(line, ":") {
		return ""
	}
	m := iperfTitle.FindStringSubmatch(iperfStamp().ReplaceAllString(line, ""))
	if m == nil {
		return ""
	}
	return m[1]
}

// markMaybeTogether doubts tests with different titles. In a pipe, each of those
// that run at once writes its lines in one piece. One server would take them in turn.
func markMaybeTogether(runs []*Iperf3) {
	for i := 1; i < len(runs); i++ {
		a, b := runs[i-1].place, runs[i].place
		titled := a.name != "" && b.name != "" && a.name != b.name
		if titled && (a.server == "" || a.server != b.server) {
			runs[i-1].MaybeTogether, runs[i].MaybeTogether = true, true
		}
	}
}

// early reports whether all that was read is the news of an interruption. That
// goes to stderr, and so overtakes a test whose lines wait in a buffer.
func (p *iperfText) early() bool {
	return !p.client && !p.server && len(p.rows) == 0 && strings.Contains(p.err, "has terminated")
}

func (p *iperfText) handOver(next *iperfText) {
	if p != next && p.early() {
		next.err, p.err = p.err, ""
	}
}

// begin starts a test at its banner.
func (p *iperfText) begin() {
	if p.early() {
		return
	}
	p.unfinished = p.client && p.err == "" && len(p.totalled) == 0
	p.finish()
}

func (p *iperfText) line(n int, raw, line string) error {
	has := func(s string) bool { return strings.Contains(line, s) }
	switch {
	case has("client connecting to"), has("server listening on tcp port"), has("server listening on udp port"):
		return errors.New("this is iperf 2, which Twice does not read; measure with iperf3, or put the rates in a sample file")
	case has("connecting to host"):
		p.begin()
		p.client = true
		if m := iperfServer.FindStringSubmatch(line); m != nil {
			p.place.server = m[1]
		}
		p.covers(n)
	case has("iperf done"):
		p.done = true
	case has("server output:"):
		p.inEcho = true
	case p.inEcho:
	case has("accepted connection from"):
		p.begin()
		p.server = true
	case has("reverse mode"):
		p.place.reverse = true
	case has("iperf3: ") && iperfError.MatchString(raw):
		idleServer := has("interrupt - the server") && (len(p.rows) == 0 || p.inTotals)
		if idleServer {
			break
		}
		if p.done || p.err != "" && len(p.rows) == 0 {
			p.finish() // the next test failed before its banner
		}
		p.err = strings.TrimSpace(iperfError.FindStringSubmatch(raw)[1])
		p.place.from = cmp.Or(p.place.from, float64(n))
	case has("test complete"):
		p.inTotals = true
	case has("- - - - -"):
		p.inTotals = false
	case has("interval") && has("transfer"):
		p.udp = p.udp || has("datagrams")
		p.inTotals = len(p.rows) > 0
	case has("(omitted)"):
		p.omits = true
	case has("/sec"):
		return p.row(n, line)
	}
	return nil
}

func (p *iperfText) covers(n int) {
	p.place.from = cmp.Or(p.place.from, float64(n))
	p.place.to = float64(n)
}

func (p *iperfText) row(n int, line string) error {
	m := iperfRow.FindStringSubmatch(line)
	if m == nil {
		return nil
	}
	row, err := p.readRow(m)
	if err != nil {
		return err
	}
	// Through grep, a test has no banner. It follows the totals, or repeats one.
	if len(p.totalled) > 0 && (!row.total || p.totalled[row.key()]) {
		if p.unfinished {
			return errUntitled
		}
		next := iperfTest{client: p.client, udp: p.udp}
		p.finish()
		p.iperfTest = next
	}
	if row.total {
		if p.totalled == nil {
			p.totalled = map[string]bool{}
		}
		p.totalled[row.key()] = true
	}
	p.rows = append(p.rows, row)
	p.covers(n)
	return nil
}

// readRow takes a match of iperfRow.
func (p *iperfText) readRow(m []string) (iperfLine, error) {
	stream, role, start, end, size, sizeUnit, speed, speedUnit, tail := m[1], m[2], m[3], m[4], m[5], m[6], m[7], m[8], m[9]
	row := iperfLine{id: stream + role, sum: stream == "sum", back: role == "rx-c" || role == "tx-s"}
	rate, ok := amount(speed)
	factor, known := bitsFactor(speedUnit)
	if !ok || !known {
		return row, errors.New("the rate can't be read; restore the line as iperf3 wrote it")
	}
	row.BitsPerSecond = math.Round(rate * factor)
	row.Start, _ = amount(start)
	row.End, _ = amount(end)

	unit, _ := prefixed(sizeUnit, "bytes", 1024)
	count, _ := amount(size)
	_, decimals, _ := strings.Cut(size, ".")
	row.bytes = count * unit
	row.rounding = unit / 2 * math.Pow10(-len(decimals))

	rest := strings.Fields(tail)
	switch u := iperfUDP.FindStringSubmatch(tail); {
	case u != nil:
		p.udp = true
		row.JitterMs, row.Lost, row.Packets = optional(u[1]), optional(u[2]), optional(u[3])
	case len(rest) > 0 && p.udp:
		row.Packets = optional(rest[0])
	case len(rest) > 0:
		row.Retransmits = optional(rest[0])
	}
	for _, side := range []string{"sender", "receiver"} {
		if slices.Contains(rest, side) {
			row.side = side
		}
	}
	// A server repeats the heading before intervals too, but those start later than 0.
	row.total = row.side != "" || p.inTotals && p.udp && row.Start == 0
	return row, nil
}

func (p *iperfText) finish() {
	if len(p.rows) > 0 || p.err != "" || p.client {
		run := p.direction(false)
		if back := p.direction(true); back.Total() != nil {
			run.Back = back
		}
		run.place = p.place
		run.place.name = p.title
		p.runs = append(p.runs, run)
	}
	p.iperfTest = iperfTest{}
}

func (t *iperfTest) direction(back bool) *Iperf3 {
	run := &Iperf3{UDP: t.udp, Error: t.err}
	summed := slices.ContainsFunc(t.rows, func(row iperfLine) bool { return row.sum && row.back == back })
	var sent, received, only *iperfLine
	again := false
	for _, row := range t.rows {
		switch {
		case row.back != back || row.sum != summed:
		case row.side == "sender":
			sent, run.Sent = &row, &row.Transfer
		case row.side == "receiver":
			received, run.Received = &row, &row.Transfer
		case row.total:
			only = &row
		default:
			again = run.addInterval(row.Transfer)
		}
	}
	receives := t.receives(run.Intervals, back)
	if only != nil {
		t.oldUDP(run, only.Transfer, receives)
	}
	// iperf3 says that it was interrupted on stderr, which may not have been saved.
	blank := sent != nil && received != nil && sent.bytes > 0 && received.bytes == 0
	if t.server && again || t.client && !t.done && blank {
		run.Error = cmp.Or(run.Error, "the test was interrupted")
	}
	if sent != nil && received != nil && !receives {
		t.dropOmittedLoss(sent, received)
	}
	run.settle(t.client, receives)
	return run
}

// receives reports whether the intervals are the receiver's.
func (t *iperfTest) receives(intervals []Transfer, back bool) bool {
	if len(intervals) > 0 {
		switch first := intervals[0]; {
		case first.JitterMs != nil:
			return true
		case first.Retransmits != nil, first.Packets != nil:
			return false
		}
	}
	if t.client {
		return back || t.place.reverse
	}
	return t.server && !back
}

func (t *iperfTest) oldUDP(run *Iperf3, total Transfer, receives bool) {
	if t.server && !receives {
		run.Sent = &total
		return
	}
	run.oldUDP(total, t.client)
	if measured := overTime(run.Intervals); t.client && receives && measured != nil {
		run.Received.BitsPerSecond = measured.BitsPerSecond
	}
}

// dropOmittedLoss goes by the bytes where they disprove the loss. Before iperf
// 3.14, the loss that a client hears includes that of the omitted seconds.
func (t *iperfTest) dropOmittedLoss(sent, received *iperfLine) {
	percent, known := received.LossPercent()
	if !known || sent.bytes == 0 || !t.omits && percent < 100 {
		return
	}
	missing := max(1-received.bytes/sent.bytes, 0)
	if percent/100 > missing+(sent.rounding+received.rounding)/sent.bytes {
		received.Lost = new(missing * *received.Packets)
	}
}
