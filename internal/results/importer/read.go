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
	s.lines = bytes.Count(text, []byte("\n"))
	if !bytes.HasSuffix(text, []byte("\n")) {
		s.lines++
	}
	s.pktGen = foreign.ParsePktGen(text)
	if err := cmp.Or(s.parseIperf3(text), s.parseNetperf(text)); err != nil {
		s.runs = nil
		return err
	}
	switch {
	case len(s.pktGen)+len(s.runs) > 0:
		s.pps = false
	case bytes.Contains(bytes.ToLower(text), []byte("equilibrium throughput")):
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
		s.notef("the text up to line %d was taken as a heading.", samples.Heading[n-1])
	}
	if note := samples.ShortNote(s.path); note != "" {
		s.notes = append(s.notes, note+".")
	}
	unit, byHeading := samples.UnitOf(opts.Unit, s.pps)
	if byHeading {
		s.notef("the values are in %s, by their heading.", unit.Name)
	}
	metric := results.Metric{Name: "value", Unit: unit.Base, Better: results.Higher}
	switch unit.Base {
	case results.PPS:
		metric = results.Forwarded
	case results.BPS:
		metric = throughput
	case results.Nanos:
		metric.Better = results.Lower
	}
	metric.Better = cmp.Or(opts.Better, metric.Better)
	for i, v := range samples.Values {
		if metric.Name != "value" && v <= 0 {
			s.runs = append(s.runs, failed(s, "sample %d is %g, so that run had no traffic; repeat it", i+1, v))
			continue
		}
		r := &run{src: s}
		r.add(metric, v*unit.Factor)
		if unit.Base == results.PPS {
			r.Limit = results.LimitUnknown
		}
		s.runs = append(s.runs, r)
	}
	return nil
}

func (s *source) notef(format string, args ...any) {
	s.notes = append(s.notes, s.path+": "+fmt.Sprintf(format, args...))
}
