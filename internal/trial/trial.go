// Package trial takes cases that are live together through their phases: from
// a lab's bare hosts to a record, and back.
package trial

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"sync"
	"time"

	"twice/internal/base/fault"
	"twice/internal/experiment"
	"twice/internal/lab"
	"twice/internal/results"
	"twice/internal/trial/load"
	"twice/internal/trial/measure"
)

// Prober looks into live trials after they were measured.
type Prober interface {
	Probe(ctx context.Context, trials []*Trial) error
	// Takes estimates what probing adds to a trial that measures for so long.
	Takes(measured time.Duration) time.Duration
}

// Trial is one case in one round.
type Trial struct {
	// Subject has the planned path at first, and later the path as it was found.
	measure.Subject
	Record *results.Trial
	// Dir is for raw files, and may not exist yet. RelDir is the same, within
	// the results folder.
	Dir, RelDir string
	// HostFacts has an empty map for each host that is to be described, which the trial fills.
	HostFacts map[string]map[string]string

	Notes    []string
	Err      error // the first failure
	Leftover error // of the tear-down

	mu         sync.Mutex
	logs       []*logFile
	configured lab.Nodes
	loads      []*load.Load // that were measured
}

// SetUpError marks a failure that would come again in every round.
type SetUpError struct {
	Err   error
	Blame fault.Blame // where it ends the run
}

func (e SetUpError) Error() string { return e.Err.Error() }
func (e SetUpError) Unwrap() error { return e.Err }

// fail keeps a trial's first error.
func (t *Trial) fail(err error) {
	if err == nil || t.Err != nil {
		return
	}
	if rig, ok := t.Rig.(lab.Explainer); ok {
		err = rig.Explain(err)
	}
	t.Err = err
}

func (t *Trial) openTraffic(ctx context.Context) (err error) {
	if len(t.Streams) > 0 {
		t.Speed = cmp.Or(t.Speed, t.Nodes.Named(t.Streams[0].Sender.Name).Speed())
	}
	t.Record.Traffic, t.Record.Device.Ports = t.Sent(), t.describePorts()
	if len(t.Streams) > 0 && (t.Kind.Frames || t.Kind.Sockets) {
		t.Record.Facts[results.FactPath] = t.Path.String()
	}
	if !t.Kind.Frames {
		return nil
	}
	if err := t.checkMTU(); err != nil {
		return err
	}
	if t.Traffic, err = load.Open(ctx, t.Site); err != nil {
		return err
	}
	t.Record.Facts[results.FactMode] = string(t.Case.Device.Mode)
	maps.Copy(t.Record.Facts, t.Traffic.Facts)
	return nil
}

func (t *Trial) crossPath(ctx context.Context) (err error) {
	var crossed []string
	if t.Kind.Frames {
		crossed, err = t.probe(ctx)
	}
	t.doubtRules(crossed)
	return err
}

func warmUp(ctx context.Context, t *Trial) (err error) {
	if t.Traffic != nil {
		t.Warm, err = t.Traffic.WarmUp(ctx, t.Measure.Warmup)
	}
	return err
}

// keep makes a kind's result the trial's.
func (t *Trial) keep(found *measure.Result) error {
	r := t.Record
	r.Seconds = found.Seconds
	r.Metrics = found.Metrics
	r.Limit = found.Limit
	r.Curves = found.Curves
	r.Ledger = found.Ledger
	r.Streams = found.ByStream
	r.Slices = found.Slices
	r.Counters = found.Counters
	r.Cores = found.Cores
	r.Doubts = append(r.Doubts, found.Doubts...)
	t.loads = found.Loads
	maps.Copy(r.Facts, found.Facts)
	t.Notes = append(t.Notes, found.Notes...)
	for name, text := range found.Files {
		if err := (&results.Folder{Dir: t.Dir}).WriteFile(name, []byte(text)); err != nil {
			return fmt.Errorf("can't keep the trial's loads: %w; make room and use --resume", err)
		}
	}
	return nil
}

func collect(ctx context.Context, t *Trial) error { return t.phase(ctx, experiment.Collect, 0) }

// filesDir is for what a host's steps leave in $TWICE_FILES.
func (t *Trial) filesDir(n *lab.Node) string { return filepath.Join(t.Dir, "files", n.Spec.Name) }

// tearDown resets every host and stops the rig, even after an interruption.
func (t *Trial) tearDown(ctx context.Context) {
	if t.Rig == nil {
		return
	}
	if t.Traffic != nil {
		t.Record.Seconds = t.Traffic.Busy.Seconds()
		t.Notes = append(t.Notes, t.Traffic.Notes...)
	}
	var failedStep error
	lab.All(t.Nodes, func(n *lab.Node) error {
		outcomes, err := n.Host.End(context.WithoutCancel(ctx), n.Log, t.filesDir(n))
		t.noteDifferences(n)
		t.mu.Lock()
		defer t.mu.Unlock()
		t.Leftover = errors.Join(t.Leftover, err)
		failedStep = cmp.Or(failedStep, t.stepError(n, experiment.Reset, outcomes))
		return nil
	})
	t.fail(t.Leftover)
	t.fail(failedStep)
	for _, log := range t.logs {
		t.fail(log.close())
	}
	t.fail(t.Rig.Stop())
}
