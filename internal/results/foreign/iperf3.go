package foreign

import (
	"bytes"
	"cmp"
	"errors"
	"math"
	"slices"
	"strings"
)

// Iperf3 is one iperf3 test, summed over its connections.
type Iperf3 struct {
	UDP       bool
	Intervals []Transfer // as the side that wrote the output saw them; without omitted ones
	// Sent and Received are the totals. One that the output lacks is nil; a
	// test that was cut short may lack both.
	Sent, Received *Transfer
	Back           *Iperf3 // the other direction of a --bidir test
	Error          string  // iperf3's own message
	// Unreached says that the JSON shows no contact between client and server.
	// Error can't tell that, as its words differ between versions.
	Unreached bool
}

// Transfer is the traffic of a stretch of time. A nil figure was not reported.
type Transfer struct {
	Start, End    float64 // seconds
	BitsPerSecond float64 // of payload
	Retransmits   *float64
	Packets, Lost *float64 // UDP datagrams: sent, and lost of those
	JitterMs      *float64
}

// Total returns the receiver's total, or else the sender's, or nil.
func (r *Iperf3) Total() *Transfer { return cmp.Or(r.Received, r.Sent) }

// LossPercent returns the share of datagrams lost, where it was reported.
func (t *Transfer) LossPercent() (float64, bool) {
	if t == nil || t.Lost == nil || t.Packets == nil || *t.Packets < 1 {
		return 0, false
	}
	return 100 * min(max(*t.Lost / *t.Packets, 0), 1), true
}

// ParseIperf3 returns the tests in iperf3's text, --json or --json-stream
// output. It returns none, and no error, if the text is not iperf3's.
func ParseIperf3(text []byte) ([]*Iperf3, error) {
	for _, key := range []string{`"test_start"`, `"bits_per_second"`, `"connected"`, `{"event":"error"`} {
		if bytes.Contains(text, []byte(key)) {
			return parseIperf3JSON(text)
		}
	}
	return parseIperf3Text(text)
}

// oldUDP handles the one total of a UDP test before iperf 3.2 (3.11 in JSON).
// On the client it has the sender's rate beside the receiver's loss.
func (r *Iperf3) oldUDP(t Transfer, client bool) {
	if r.Received = &t; !client {
		return
	}
	r.Sent = &Transfer{Start: t.Start, End: t.End, BitsPerSecond: t.BitsPerSecond, Packets: t.Packets}
	loss, _ := t.LossPercent()
	t.BitsPerSecond *= 1 - loss/100
}

// dropBlanks removes the zero total that iperf3 prints for the side whose
// figures it never got: on a server, or after an interruption.
func (r *Iperf3) dropBlanks(client bool) {
	if r.Sent == nil || r.Received == nil {
		return
	}
	switch sent, received := r.Sent.BitsPerSecond, r.Received.BitsPerSecond; {
	case sent == 0 && received > 0:
		r.Sent = nil
	case received == 0 && sent > 0 && (!client || r.Error != ""):
		r.Received = nil
	}
}

var (
	iperfRow   = pattern(`\[\s*(\d+|sum)\](?:\[(\w\w-\w)\])?\s+([\d.]+)-\s*([\d.]+)\s+sec\s+\S+\s+[kmgt]?bytes\s+(\S+)\s+(\S+)/sec(.*)`)
	iperfUDP   = pattern(`^\s*([\d.]+)\s+ms\s+(-?\d+)/\s*(\d+)`)
	iperfError = pattern(`(?i)iperf3: ((?:error|interrupt|the \w+ has (?:terminated|unexpectedly)).*)`)
)

type iperfLine struct {
	Transfer
	id        string
	sum, back bool
	total     bool
	side      string // "sender", "receiver" or ""
}

type iperfText struct {
	runs                []*Iperf3
	rows                []iperfLine
	totalled            map[string]bool
	err                 string
	client, udp, totals bool
}

func parseIperf3Text(text []byte) ([]*Iperf3, error) {
	var p iperfText
	n, echoed := 0, false
	for raw := range strings.Lines(string(text)) {
		n++
		line := strings.ToLower(raw)
		has := func(s string) bool { return strings.Contains(line, s) }
		switch {
		case has("client connecting to"), has("server listening on tcp port"), has("server listening on udp port"):
			return nil, lineError(n, "this is iperf 2, which Twice does not read; measure with iperf3, or put the rates in a sample file")
		case has("connecting to host"):
			p.finish()
			p.client, echoed = true, false
		case has("server output:"): // --get-server-output repeats the test
			echoed = true
		case echoed:
		case has("accepted connection from"):
			p.finish()
		case has("iperf3: ") && iperfError.MatchString(raw):
			// An idle server that is stopped says so too.
			if !has("interrupt - the server") || len(p.rows) > 0 && !p.totals {
				p.err = strings.TrimSpace(iperfError.FindStringSubmatch(raw)[1])
			}
		case has("test complete"):
			p.totals = true
		case has("- - - - -"):
			p.totals = false
		case has("interval") && has("transfer"):
			p.udp = p.udp || has("datagrams")
			p.totals = len(p.rows) > 0
		case has("/sec") && !has("(omitted)"):
			if err := p.row(line); err != nil {
				return nil, lineError(n, "%w", err)
			}
		}
	}
	p.finish()
	return p.runs, nil
}

func (p *iperfText) row(line string) error {
	m := iperfRow.FindStringSubmatch(line)
	if m == nil {
		return nil
	}
	row := iperfLine{id: m[1] + m[2], sum: m[1] == "sum", back: m[2] == "rx-c" || m[2] == "tx-s"}
	rate, ok := amount(m[5])
	factor, known := bitsFactor(m[6])
	if !ok || !known {
		return errors.New("the rate can't be read; restore the line as iperf3 wrote it")
	}
	row.Start, _ = amount(m[3])
	row.End, _ = amount(m[4])
	row.BitsPerSecond = math.Round(rate * factor)
	figure := func(s string) *float64 {
		if v, ok := amount(s); ok {
			return &v
		}
		return nil
	}
	rest := strings.Fields(m[7])
	if u := iperfUDP.FindStringSubmatch(m[7]); u != nil {
		p.udp = true
		row.JitterMs, row.Lost, row.Packets = figure(u[1]), figure(u[2]), figure(u[3])
	} else if len(rest) > 0 && p.udp {
		row.Packets = figure(rest[0])
	} else if len(rest) > 0 {
		row.Retransmits = figure(rest[0])
	}
	if len(rest) > 0 && (rest[len(rest)-1] == "sender" || rest[len(rest)-1] == "receiver") {
		row.side = rest[len(rest)-1]
	}
	// A server repeats the heading before intervals too, but those start later than 0.
	row.total = row.side != "" || p.totals && p.udp && row.Start == 0
	if p.ended(row) {
		client, udp := p.client, p.udp
		p.finish()
		p.client, p.udp = client, udp
	}
	if row.total {
		if p.totalled == nil {
			p.totalled = map[string]bool{}
		}
		p.totalled[row.key()] = true
	}
	p.rows = append(p.rows, row)
	return nil
}

func (l iperfLine) key() string { return l.id + " " + l.side }

// ended reports whether row starts a new test in output that has lost its
// banners, as through grep: it follows the totals, or repeats one.
func (p *iperfText) ended(row iperfLine) bool {
	return len(p.totalled) > 0 && (!row.total || p.totalled[row.key()])
}

func (p *iperfText) finish() {
	if len(p.rows) > 0 || p.err != "" || p.client {
		run := p.direction(false)
		if back := p.direction(true); len(back.Intervals) > 0 || back.Total() != nil {
			run.Back = back
		}
		p.runs = append(p.runs, run)
	}
	*p = iperfText{runs: p.runs}
}

func (p *iperfText) direction(back bool) *Iperf3 {
	run := &Iperf3{UDP: p.udp, Error: p.err}
	summed := slices.ContainsFunc(p.rows, func(row iperfLine) bool { return row.sum && row.back == back })
	for _, row := range p.rows {
		switch t := row.Transfer; {
		case row.back != back || row.sum != summed:
		case row.side == "sender":
			t.Lost, t.JitterMs = nil, nil // printed as zeros, which the sender can't know
			run.Sent = &t
		case row.side == "receiver":
			run.Received = &t
		case row.total:
			run.oldUDP(t, p.client)
		case t.End > t.Start && (len(run.Intervals) == 0 || t.Start > run.Intervals[len(run.Intervals)-1].Start):
			run.Intervals = append(run.Intervals, t)
		}
	}
	run.dropBlanks(p.client)
	return run
}

// bitsFactor converts a lower-case unit such as "mbits" or "kbytes" to bits.
func bitsFactor(unit string) (float64, bool) {
	if factor, ok := prefixed(unit, "bytes", 1024); ok {
		return 8 * factor, true
	}
	return prefixed(unit, "bits", 1000)
}
