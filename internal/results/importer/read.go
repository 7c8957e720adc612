package importer

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"path/filepath"
	"runtime"
	"strings"

	"golang.org/x/sync/errgroup"

	"twice/internal/base/fault"
	"twice/internal/base/textfile"
	"twice/internal/results"
	"twice/internal/results/foreign"
)

const (
	expected   = "Twice reads pkt-gen, iperf3 and netperf output, and files with one number a line"
	forwarded  = "forwarded"
	maxSamples = 1_000_000 // of a file; each becomes a trial
)

func readAll(ctx context.Context, sources []*source, opts Options) error {
	var group errgroup.Group
	group.SetLimit(min(runtime.GOMAXPROCS(0), 8))
	errs := make([]error, len(sources))
	for i, s := range sources {
		if ctx.Err() != nil {
			break
		}
		group.Go(func() error {
			errs[i] = s.read(opts)
			return nil
		})
	}
	_ = group.Wait() // errs has them, in a stable order
	return cmp.Or(ctx.Err(), fault.As(fault.Input, cmp.Or(errs...)))
}

func (s *source) read(opts Options) error {
	var raw []byte
	var err error
	if s.path == "-" && opts.Stdin != nil {
		s.path = "<stdin>"
		raw, err = opts.Stdin()
	} else {
		raw, err = textfile.ReadRaw(s.path, foreign.MaxFile)
	}
	if err == nil {
		s.sum = fmt.Sprintf("%x", sha256.Sum256(raw))
		if err = s.parse(foreign.Unwrap(textfile.Clean(raw)), opts); err != nil {
			err = foreign.InFile(s.path, err)
		}
	}
	switch {
	case err == nil:
	case !s.walked || s.pps: // surely meant to be read
		return err
	default:
		s.ignored = err
	}
	return nil
}

// parse tries each tool, as a Conductor log may hold several.
func (s *source) parse(text []byte, opts Options) error {
	switch strings.ToLower(filepath.Ext(s.path)) {
	case ".data":
		return errors.New("a summary, without the samples; import the sample files or the logs, or use 'twice trend'")
	case ".info":
		for line := range strings.Lines(string(text)) {
			if system, ok := strings.CutPrefix(line, "UNAME="); ok {
				s.system = strings.Trim(system, "\" \n")
			}
		}
		return nil
	}
	if s.lines = bytes.Count(text, []byte("\n")); !bytes.HasSuffix(text, []byte("\n")) {
		s.lines++
	}
	s.pktGen = foreign.ParsePktGen(text)
	// The other parsers are slower, so they see only text that may be theirs.
	lower := bytes.ToLower(text)
	has := func(word string) bool { return bytes.Contains(lower, []byte(word)) }
	if has("/sec") || has("iperf") || has("bits_per_second") {
		tests, err := foreign.ParseIperf3(text)
		if err != nil {
			return err
		}
		for _, test := range tests {
			s.runs = append(s.runs, iperf3Run(s, test))
		}
	}
	if has("throughput") || has("netperf") || has(" test ") || has("per sec") {
		tests, err := foreign.ParseNetperf(text)
		if err != nil {
			return err
		}
		for _, test := range tests {
			s.runs = append(s.runs, netperfRun(s, test))
		}
	}
	switch {
	case len(s.pktGen)+len(s.runs) > 0:
		s.pps = false
	case has("equilibrium throughput"):
		s.runs = []*run{failed(s, "the log of an equilibrium search, not of pkt-gen; import the sample file made from it")}
	case s.role != "":
		s.runs = []*run{failed(s, "no output of pkt-gen, so the run never started; repeat it")}
	default:
		return s.parseSamples(text, opts)
	}
	return nil
}

func (s *source) parseSamples(text []byte, opts Options) error {
	samples, err := foreign.ParseSamples(text, opts.Samples)
	switch {
	case errors.Is(err, foreign.ErrNoNumbers):
		return errors.New("no known format; " + expected)
	case err != nil:
		return err
	case samples.Wide > 0 && opts.Samples.Column == 0:
		return fmt.Errorf("line %d has several columns of numbers; choose one with -C", samples.Wide)
	case len(samples.Values) > maxSamples:
		return fmt.Errorf("more than the limit of %d samples; use 'twice stats'", maxSamples)
	case len(samples.Values) == 0 && s.walked && !s.pps:
		return errors.New("empty")
	case len(samples.Values) == 0:
		s.runs = []*run{failed(s, "no samples; repeat the runs, or check -C and -d")}
	}
	if n := len(samples.Heading); n > 0 {
		s.heading = samples.Heading[n-1]
	}
	unit, factor := samples.Base, samples.Factor
	if unit == "" {
		if unit, factor = foreign.RateUnit(opts.Unit); unit == "" {
			unit, factor = opts.Unit, 1
		}
	}
	if unit == "" && s.pps {
		unit = "pps"
	}
	for i, v := range samples.Values {
		r := &run{src: s}
		name := cmp.Or(map[string]string{"pps": forwarded, "bps": "throughput"}[unit], "value")
		if name != "value" && v <= 0 {
			s.runs = append(s.runs, failed(s, "sample %d is %g, so that run had no traffic; repeat it", i+1, v))
			continue
		}
		if r.metric(name, unit, v*factor, cmp.Or(opts.Better, results.Higher)); unit == results.PPS {
			r.Limit = results.LimitUnknown
		}
		s.runs = append(s.runs, r)
	}
	return nil
}

func iperf3Run(s *source, test *foreign.Iperf3) *run {
	r, total := &run{src: s}, test.Total()
	switch {
	case total == nil && test.Error != "":
		r = failed(s, "iperf3 gave no result (%s); repeat the run", test.Error)
	case total == nil:
		r = failed(s, "iperf3's output ends before its totals; repeat the run, or save the whole output")
	case total.BitsPerSecond == 0:
		r = failed(s, "iperf3 moved no data; check the path and repeat the run")
	}
	if r.variant = "iperf3 tcp"; test.UDP {
		r.variant = "iperf3 udp"
	}
	if r.Error != "" {
		return r
	}
	r.Seconds = max(total.End-total.Start, 0)
	r.metric("throughput", results.BPS, total.BitsPerSecond, results.Higher)
	if test.Sent != nil {
		r.metric("sent", results.BPS, test.Sent.BitsPerSecond, "")
		if n := test.Sent.Retransmits; n != nil {
			r.metric("retransmits", "segments", *n, results.Lower)
		}
	}
	if test.Back != nil && test.Back.Total() != nil {
		r.metric("reverse", results.BPS, test.Back.Total().BitsPerSecond, results.Higher)
	}
	loss, known := total.LossPercent()
	if known {
		r.metric("loss", results.Percent, loss, results.Lower)
	}
	if total.JitterMs != nil {
		r.metric("jitter", results.Nanos, *total.JitterMs*1e6, results.Lower)
	}
	if known && loss < 0.1 {
		r.Limit = results.LimitRate // it carried what -b asked for
	}
	if test.Received == nil {
		r.Doubts.Raise(results.SenderOnly, "%s tells what was sent, not what arrived", s.file())
	}
	if test.Error != "" {
		r.Doubts.Raise(results.Crash, "%s: iperf3 ended with %q", s.file(), test.Error)
	}
	for _, in := range test.Intervals {
		if in.BitsPerSecond == 0 && in.End-in.Start >= 0.5 {
			r.Doubts.Raise(results.Stall, "%s: no data moved from second %.4g to %.4g", s.file(), in.Start, in.End)
			break
		}
	}
	return r
}

func netperfRun(s *source, test *foreign.Netperf) *run {
	r := &run{src: s}
	if test.Error != "" {
		r = failed(s, "netperf gave no result (%s); repeat the run", test.Error)
	} else if test.Throughput == 0 {
		r = failed(s, "netperf moved no data; check the path and repeat the run")
	}
	if r.variant = "netperf " + cmp.Or(strings.ToLower(test.Test), test.Unit); test.Peer != "" {
		r.variant += " to " + test.Peer
	}
	if r.Error != "" {
		return r
	}
	r.Seconds = test.Seconds
	if test.Unit == results.BPS {
		r.metric("throughput", results.BPS, test.Throughput, results.Higher)
	} else {
		r.metric("transactions", test.Unit, test.Throughput, results.Higher)
	}
	if test.Sent >= 1 {
		r.metric("loss", results.Percent, max(100*(1-test.Received/test.Sent), 0), results.Lower)
	}
	if test.Retransmits != nil {
		r.metric("retransmits", "segments", *test.Retransmits, results.Lower)
	}
	for _, name := range []string{"mean", "p50", "p90", "p99"} {
		if ns, ok := test.Latency[name]; ok {
			r.metric("latency-"+name, results.Nanos, ns, results.Lower)
		}
	}
	if test.Unsettled {
		r.Doubts.Raise(results.Unsteady, "%s: netperf did not reach the confidence that it was asked for", s.file()).
			Remedy = "use longer runs or quieter hosts"
	}
	return r
}
