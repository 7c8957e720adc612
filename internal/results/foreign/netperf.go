package foreign

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
)

// Netperf is one netperf test.
type Netperf struct {
	Test       string  // from the banner, as in "TCP STREAM"; empty without one
	Peer       string  // the host that the banner names
	Throughput float64 // as received, unless SenderOnly
	Unit       string  // "bps" or "trans/s"; empty where only latencies were printed
	Seconds    float64 // 0 if not reported
	// Sent and Received count the messages of a UDP stream test.
	Sent, Received float64
	// Latency has nanoseconds by the names in Latencies.
	Latency     map[string]float64
	Retransmits *float64
	SenderOnly  bool
	Unsettled   bool   // netperf did not reach the confidence asked of it
	Beside      bool   // it ran at the same time as the test before it
	Error       string // set where the test gave no result
}

// Latencies names those that netperf can print, the most telling first.
var Latencies = []string{"mean", "p50", "p90", "p99", "min", "max"}

const transactions = "trans/s"

var (
	netperfBanner  = pattern(`^\W*(?:migrated )?((?:tcp|udp|sctp|omni)[a-z/| -]*?(?:stream|maerts|sendfile|response|close|send|recv|receive|connection)) test(?: from| to|\s*$)`)
	netperfUnit    = pattern(`^(?:10\^(\d{1,2})bits|([kmg]?bytes)|(trans))/s(?:ec)?$`)
	netperfWanted  = pattern(`\+/-([\d.]+)%`)
	netperfPeer    = pattern(` to (\S+)`)
	netperfError   = pattern(`^(?:netperf: .*|establish control: .*|recv_response.*|.*could not establish the control connection.*)$`)
	netperfInterim = pattern(`^(?:interim result:|netperf_\w+\[|[\d.]+,[^,]+/s,[\d.]+,\d{10}\.\d+$)`)
	netperfPadding = pattern(`\s+/s\b`)
)

// ParseNetperf returns the tests in netperf's output: the classic tables, or
// what -o, -O and -k print. It returns none, and no error, if the text is not
// netperf's.
func ParseNetperf(text []byte) ([]*Netperf, error) {
	text = bytes.ToLower(text)
	if !mentions(text, "throughput", "netperf", " test ", "per sec", "latency", "transaction", "control connection") {
		return nil, nil
	}
	var p netperfParser
	for line := range strings.Lines(string(text)) {
		p.n++
		if err := p.line(line); err != nil {
			return nil, err
		}
	}
	if err := p.flushSelected(); err != nil {
		return nil, err
	}
	p.unfinished()
	return p.runs, nil
}

type netperfParser struct {
	runs []*Netperf
	n    int

	test, peer string
	wanted     float64 // the half-width that the banner asks for, in percent
	waiting    int     // banners that have had no result yet
	answered   bool    // one of the last banners has had its result
	unsettled  bool
	failure    string

	above []string // the lines of words since the last row
	units []string // the last heading line of a classic table
	sent  []string // the first of a UDP table's two rows
	names []string // the heading of -o

	selected   selection
	selectedAt int
}

func (p *netperfParser) line(raw string) error {
	line := strings.TrimSpace(raw)
	if line == "" || netperfInterim.MatchString(line) {
		return nil
	}
	if key, value, ok := strings.Cut(line, "="); ok {
		if key = strings.TrimSpace(key); isSelector(key) {
			return p.add(selection{key: strings.TrimSpace(value)})
		}
	}
	words := strings.Fields(line)
	cells := csvCells(line)
	switch {
	case netperfBanner.MatchString(line):
		return p.banner(line)
	case strings.Contains(line, "desired confidence was not achieved"):
		err := p.flushSelected()
		p.unsettled = true
		return err
	case netperfError.MatchString(line):
		err := p.flushSelected()
		p.failure = line
		return err
	case strings.HasPrefix(line, "!!!"):
	case words[0] == "alignment": // -v 2 tells the same run again, in more detail
		p.units = nil
	case words[0] == "bytes" && len(words) >= 5 && strings.HasPrefix(words[1], "bytes"):
		p.tableHeading(line)
	case p.units != nil && isAmount(words[0]):
		return p.tableRow(words)
	case slices.ContainsFunc(cells, isAmount):
		return p.csvRow(cells)
	case slices.ContainsFunc(words, isAmount):
		return p.alignedRow(raw, words)
	default:
		p.above = append(lastOf(p.above, maxWrapped), raw)
	}
	return nil
}

func (p *netperfParser) banner(line string) error {
	if err := p.flushSelected(); err != nil {
		return err
	}
	test := strings.ToUpper(netperfBanner.FindStringSubmatch(line)[1])
	// Tests that start together print their banners before any result.
	if p.answered || p.failure != "" || test != p.test {
		p.unfinished()
	}
	*p = netperfParser{runs: p.runs, n: p.n, test: test, waiting: p.waiting + 1}
	if m := netperfPeer.FindStringSubmatch(line); m != nil {
		p.peer = m[1]
	}
	if m := netperfWanted.FindStringSubmatch(line); m != nil {
		p.wanted, _ = amount(m[1])
	}
	return nil
}

// unfinished records the tests that gave no result.
func (p *netperfParser) unfinished() {
	if p.failure != "" {
		p.waiting = max(p.waiting, 1)
	}
	for ; p.waiting > 0; p.waiting-- {
		cause := cmp.Or(p.failure, "no throughput or latency follows the banner")
		p.runs = append(p.runs, &Netperf{Test: p.test, Peer: p.peer, Error: cause})
	}
}

// tableHeading reads the last line of a classic table's heading, with one unit a column.
func (p *netperfParser) tableHeading(line string) {
	rate := transactions
	// With -c and -f, the unit stands above "per sec", after "Time".
	if above := strings.Fields(strings.Join(lastOf(p.above, 1), "")); len(above) > 5 && above[5] != "rate" {
		rate = above[5] + "/s"
	}
	line = strings.Replace(line, "per sec", rate, 1)
	p.units = strings.Fields(netperfPadding().ReplaceAllString(line, "/s"))
	p.above, p.names = nil, nil
}

func (p *netperfParser) tableRow(f []string) error {
	at := slices.IndexFunc(p.units, netperfUnit.MatchString)
	if at < 1 {
		return lineError(p.n, "the table has no known unit of rate; run netperf without -f, or with -f m")
	}
	run := new(Netperf)
	var figure string
	switch udp := slices.Contains(p.units, "#"); {
	case udp && p.sent == nil:
		if len(f) > at && at >= 5 {
			p.sent = f
		}
		return nil
	case udp && len(f) >= 4: // the receiver's row has no message size and no errors
		run.Seconds, _ = amount(f[1])
		run.Sent, _ = amount(p.sent[3])
		run.Received, _ = amount(f[2])
		figure, p.sent = f[3], nil
	case udp || len(f) <= at || !strings.Contains(f[at-1], "."): // the remote socket's sizes
		return nil
	default:
		run.Seconds, _ = amount(f[at-1])
		figure = f[at]
	}
	if err := run.setRate(figure, p.units[at]); err != nil {
		return lineError(p.n, "%w", err)
	}
	p.keep(run)
	return nil
}

var errNoUnit = errors.New("the throughput has no known unit; add THROUGHPUT_UNITS to netperf's -o, -O or -k list")

func (r *Netperf) setRate(figure, unit string) error {
	value, ok := amount(figure)
	m := netperfUnit.FindStringSubmatch(unit)
	switch {
	case !ok:
		return fmt.Errorf("%.40q is no throughput; restore the line as netperf wrote it", figure)
	case m == nil:
		return errNoUnit
	case m[3] != "":
		r.Throughput, r.Unit = value, transactions
	case m[2] != "":
		factor, _ := bitsFactor(m[2])
		r.Throughput, r.Unit = value*factor, "bps"
	default:
		power, _ := amount(m[1])
		r.Throughput, r.Unit = value*math.Pow(10, power), "bps"
	}
	return nil
}

func (p *netperfParser) keep(run *Netperf) {
	run.Test, run.Peer = p.test, p.peer
	run.Unsettled = run.Unsettled || p.unsettled
	run.Beside = p.answered && p.waiting > 0
	p.runs = append(p.runs, run)
	p.waiting = max(p.waiting-1, 0)
	p.answered, p.unsettled, p.failure = true, false, ""
}

func lastOf(lines []string, n int) []string { return lines[max(len(lines)-n, 0):] }
