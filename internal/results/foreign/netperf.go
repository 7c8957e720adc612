package foreign

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
)

// Netperf is one netperf test.
type Netperf struct {
	Test       string  // from the banner, as in "TCP STREAM"; empty without one
	Peer       string  // the host that the banner names
	Throughput float64 // as received
	Unit       string  // "bps" or "trans/s"
	Seconds    float64 // 0 if not reported
	// Sent and Received count the messages of a UDP stream test.
	Sent, Received float64
	// Latency has nanoseconds by "min", "mean", "p50", "p90", "p99" and "max".
	Latency     map[string]float64
	Retransmits *float64
	Unsettled   bool   // netperf did not reach the confidence asked of it
	Error       string // set where the test gave no result
}

var (
	netperfBanner = pattern(`^\W*(?:migrated )?((?:tcp|udp|sctp|omni)[a-z/| ]*?) test(?: from| to|\s*$)`)
	netperfUnit   = pattern(`^(?:10\^(\d{1,2})bits|([kmg]?bytes)|(trans))/s(?:ec)?$`)
	netperfWanted = pattern(`\+/-([\d.]+)%`)
	netperfPeer   = pattern(` to (\S+)`)
	netperfKey    = pattern(`^([a-z0-9_]+)=(.*)$`)
	netperfError  = pattern(`^(?:netperf: .*|establish control: .*|recv_response.*|.*could not establish the control connection.*)$`)
)

// ParseNetperf returns the tests in netperf's output: the classic tables, or
// what -o, -O and -k print if they include the throughput and its units. It
// returns none, and no error, if the text is not netperf's.
func ParseNetperf(text []byte) ([]*Netperf, error) {
	var p netperfParser
	for line := range strings.Lines(strings.ToLower(string(text))) {
		p.n++
		if err := p.line(strings.TrimSpace(line)); err != nil {
			return nil, lineError(p.n, "%w", err)
		}
	}
	if err := p.flushKeys(); err != nil {
		return nil, lineError(p.n, "%w", err)
	}
	p.unfinished()
	return p.runs, nil
}

type netperfParser struct {
	runs       []*Netperf
	n          int
	test, peer string
	pending    bool // a banner has had no result yet
	unsettled  bool
	wanted     float64 // the half-width that the banner asks for, in percent
	failure    string

	heading string   // of -o, joined again where it was wrapped
	units   []string // the last heading line of a classic table
	sent    []string // the first of a UDP table's two rows
	keys    map[string]string
}

func (p *netperfParser) line(line string) error {
	if m := netperfKey.FindStringSubmatch(line); m != nil {
		if _, again := p.keys[m[1]]; again {
			if err := p.flushKeys(); err != nil {
				return err
			}
		}
		if p.keys == nil {
			p.keys = map[string]string{}
		}
		p.keys[m[1]] = m[2]
		return nil
	}
	if line == "" {
		return nil
	}
	if err := p.flushKeys(); err != nil {
		return err
	}
	f := strings.Fields(strings.Replace(line, "per sec", "trans/s", 1))
	if m := netperfBanner.FindStringSubmatch(line); m != nil {
		p.unfinished()
		*p = netperfParser{runs: p.runs, n: p.n, test: strings.ToUpper(m[1]), pending: true}
		if m := netperfPeer.FindStringSubmatch(line); m != nil {
			p.peer = m[1]
		}
		if m := netperfWanted.FindStringSubmatch(line); m != nil {
			p.wanted, _ = amount(m[1])
		}
		return nil
	}
	switch cells := strings.Split(line, ","); {
	case strings.Contains(line, "desired confidence was not achieved"):
		p.unsettled = true
	case netperfError.MatchString(line):
		p.failure = line
	case f[0] == "bytes" && slices.ContainsFunc(f, netperfUnit.MatchString):
		p.units, p.heading = f, ""
	case p.heading != "" && len(cells) > 1 && slices.ContainsFunc(cells, isAmount):
		return p.csv(cells)
	case len(cells) > 1 && strings.Contains(line, "throughput") && (p.heading == "" || !p.pending), p.pending && p.heading != "" && len(p.heading) < 1<<14:
		if !p.pending {
			p.heading = ""
		}
		p.heading = strings.TrimSpace(p.heading + " " + line)
	case len(cells) > 1 && p.pending && strings.Contains(line, "latency"):
		p.heading = line
	case p.units != nil && isAmount(f[0]):
		return p.table(f)
	case p.test != "" && isAmount(f[0]): // -O names the unit after the figure
		if i := slices.IndexFunc(f, netperfUnit.MatchString); i > 0 {
			return p.add(new(Netperf), f[i-1], f[i])
		}
	}
	return nil
}

func isAmount(s string) bool {
	_, ok := amount(strings.TrimSpace(s))
	return ok
}

func (p *netperfParser) unfinished() {
	if p.pending || p.failure != "" {
		run := &Netperf{Test: p.test, Peer: p.peer, Error: cmp.Or(p.failure, "no throughput follows the banner")}
		p.runs = append(p.runs, run)
	}
}

// table reads a row of a classic table, whose heading has one unit a column.
func (p *netperfParser) table(f []string) error {
	at, run := slices.IndexFunc(p.units, netperfUnit.MatchString), new(Netperf)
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
		p.sent = nil
		return p.add(run, f[3], p.units[at])
	case udp || len(f) <= at || !strings.Contains(f[at-1], "."): // the remote socket's sizes, or a later table
		return nil
	}
	run.Seconds, _ = amount(f[at-1])
	return p.add(run, f[at], p.units[at])
}

// The -k names of the -o columns that are read.
var netperfColumns = [][2]string{
	{"throughput", "throughput"}, {"throughput units", "throughput_units"}, {"elapsed time (sec)", "elapsed_time"},
	{"minimum latency microseconds", "min_latency"}, {"mean latency microseconds", "mean_latency"},
	{"maximum latency microseconds", "max_latency"}, {"50th percentile latency microseconds", "p50_latency"},
	{"90th percentile latency microseconds", "p90_latency"}, {"99th percentile latency microseconds", "p99_latency"},
	{"local transport retransmissions", "local_transport_retrans"},
	{"throughput confidence width (%)", "throughput_confid"},
}

func (p *netperfParser) csv(cells []string) error {
	names := strings.Split(p.heading, ",")
	if !p.pending && p.test == "" && !slices.Contains(names, "throughput units") {
		return nil // some other table
	}
	if len(names) != len(cells) {
		return fmt.Errorf("%d values under %d headings; restore the lines as netperf wrote them", len(cells), len(names))
	}
	p.keys = map[string]string{}
	for i, name := range names {
		for _, column := range netperfColumns {
			if strings.TrimSpace(name) == column[0] {
				p.keys[column[1]] = strings.TrimSpace(cells[i])
			}
		}
	}
	return p.flushKeys()
}

func (p *netperfParser) flushKeys() error {
	keys := p.keys
	p.keys = nil
	if keys["throughput"] == "" {
		return nil
	}
	run := &Netperf{Latency: map[string]float64{}}
	run.Seconds, _ = amount(keys["elapsed_time"])
	for _, name := range []string{"min", "mean", "p50", "p90", "p99", "max"} {
		if us, ok := amount(keys[name+"_latency"]); ok {
			run.Latency[name] = us * 1000
		}
	}
	if n, ok := amount(keys["local_transport_retrans"]); ok {
		run.Retransmits = &n
	}
	// "+/-2.5%" in the banner asks for a width of 5%.
	if width, ok := amount(keys["throughput_confid"]); ok && p.wanted > 0 && width > 2*p.wanted {
		p.unsettled = true
	}
	return p.add(run, keys["throughput"], keys["throughput_units"])
}

func (p *netperfParser) add(run *Netperf, figure, unit string) error {
	value, ok := amount(figure)
	m := netperfUnit.FindStringSubmatch(unit)
	switch {
	case !ok:
		return fmt.Errorf("%.40q is no throughput; restore the line as netperf wrote it", figure)
	case m == nil:
		return fmt.Errorf("the throughput has no known unit; add THROUGHPUT_UNITS to netperf's -o or -k list")
	case m[3] != "":
		run.Throughput, run.Unit = value, "trans/s"
	case m[2] != "":
		factor, _ := bitsFactor(m[2])
		run.Throughput, run.Unit = value*factor, "bps"
	default:
		power, _ := amount(m[1])
		run.Throughput, run.Unit = value*math.Pow(10, power), "bps"
	}
	run.Test, run.Peer, run.Unsettled = p.test, p.peer, p.unsettled
	p.runs = append(p.runs, run)
	p.pending, p.unsettled, p.failure = false, false, ""
	return nil
}
