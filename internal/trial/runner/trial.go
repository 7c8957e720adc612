package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"twice/internal/base/clock"
	"twice/internal/base/fault"
	"twice/internal/base/wording"
	"twice/internal/experiment"
	"twice/internal/lab"
	"twice/internal/lab/host"
	"twice/internal/results"
)

// Trial is one case in one round, while it runs.
type Trial struct {
	Case    *experiment.Case
	Measure experiment.Measure // with the lab's defaults
	Info    lab.Info
	Rig     lab.Rig
	Record  *results.Trial
	// Dir is for raw files, and may not exist yet. RelDir is the same, within
	// the results folder.
	Dir, RelDir string
	// Seed is the same for all trials of a round.
	Seed uint64
	// Speed is that of the links in bits a second, or 0.
	Speed float64
	// Streams has one entry for each stream and direction.
	Streams []Stream
	// Warm is what the warm-up showed, for kinds that send frames.
	Warm Warm

	runner   *Runner
	path     path
	logs     map[string]*logFile // by host
	err      error
	leftover error // of the tear-down
}

func (r *Runner) newTrial(c *experiment.Case, round int) *Trial {
	rel := r.trialDir(c, round)
	return &Trial{
		Case: c, Measure: r.Measure, Info: r.info, Seed: r.Seed, runner: r,
		Dir: filepath.Join(r.Folder.Dir, rel), RelDir: rel, logs: map[string]*logFile{},
		Record: &results.Trial{
			Case: c.Name, Round: round, Sitting: r.sitting, Started: time.Now(),
			Doubts: slices.Clone(r.info.Doubts), Facts: map[string]string{},
		},
	}
}

// fail keeps a trial's first error.
func (t *Trial) fail(err error) {
	if err == nil || t.err != nil {
		return
	}
	if rig, ok := t.Rig.(lab.Explainer); ok {
		err = rig.Explain(err)
	}
	t.err = err
}

func (t *Trial) failure() *results.Trial {
	r := t.Record
	return &results.Trial{
		Case: r.Case, Round: r.Round, Sitting: r.Sitting, Started: r.Started,
		Error: t.err.Error(), Blame: string(fault.Of(t.err)),
	}
}

// Node returns the named host of the trial's rig, or nil.
func (t *Trial) Node(name string) *lab.Node {
	for _, n := range t.Rig.Nodes() {
		if n.Spec.Name == name && (name != experiment.DUT || t.Case.Device.Mode != experiment.Wire) {
			return n
		}
	}
	return nil
}

// hosts returns the nodes that Twice can reach, and that take part.
func (t *Trial) hosts() []*lab.Node {
	return slices.DeleteFunc(slices.Clone(t.Rig.Nodes()), func(n *lab.Node) bool { return n.Host == nil || t.Node(n.Spec.Name) == nil })
}

// Note adds a remark, such as a fallback, to the results.
func (t *Trial) Note(text string) { t.runner.note(text) }

// setUp takes a trial to where a probe has crossed its path.
func (t *Trial) setUp(ctx context.Context) (err error) {
	if t.Rig, err = t.runner.Lab.Start(ctx, t.Case, t.Dir); err != nil {
		t.Rig = nil
		return err
	}
	for _, n := range t.Rig.Nodes() {
		t.logs[n.Spec.Name] = &logFile{path: filepath.Join(t.Dir, n.Spec.Name+".log")}
	}
	t.logs[""] = &logFile{path: filepath.Join(t.Dir, "restart.log")}
	steps := func(phase experiment.Phase) func(context.Context) error {
		return func(ctx context.Context) error { return t.phase(ctx, phase, 0) }
	}
	for _, step := range []func(context.Context) error{
		t.begin,
		t.setBoot,
		steps(experiment.Prepare),
		func(ctx context.Context) error { return t.Rig.Restart(ctx, t.logs[""]) },
		func(ctx context.Context) error { return t.configure(ctx, false) },
		steps(experiment.Startup),
		func(ctx context.Context) error { return t.configure(ctx, true) },
		t.awaitReady,
		t.openTraffic,
		t.probe,
	} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (t *Trial) begin(ctx context.Context) error {
	needs, err := t.runner.Kind.Plan(t.Case, t.Measure, t.Info)
	if err != nil {
		return err
	}
	return all(t.hosts(), func(n *lab.Node) error {
		env := maps.Clone(t.Case.Vars)
		env["TWICE_CASE"], env["TWICE_ROUND"] = t.Case.Name, strconv.Itoa(t.Record.Round)
		for name, port := range map[string]string{"TWICE_IN": n.Spec.In, "TWICE_OUT": n.Spec.Out, "TWICE_PORT": n.Spec.Port} {
			if port != "" {
				env[name] = port
			}
		}
		return n.Host.Begin(ctx, host.Trial{
			Env: env, Reset: commands(t.Case.Steps[n.Spec.Name][experiment.Reset]),
			Input: t.Case.Tuning[n.Spec.Name].Files, Tree: t.Case.Trees[n.Spec.Name],
			Load: max(needs.Traffic, needs.Longest) + t.runner.beside(),
		})
	})
}

func commands(steps []experiment.Step) []host.Command {
	var list []host.Command
	for _, s := range steps {
		list = append(list, host.Command{Script: s.Run, Timeout: s.Timeout, Background: s.Background, MayFail: s.MayFail})
	}
	return list
}

func (t *Trial) has(phase experiment.Phase) bool {
	return slices.ContainsFunc(t.hosts(), func(n *lab.Node) bool { return len(t.Case.Steps[n.Spec.Name][phase]) > 0 })
}

// phase runs a phase's steps on all hosts side by side, and waits for all.
func (t *Trial) phase(ctx context.Context, phase experiment.Phase, at clock.Time) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	all(t.hosts(), func(n *lab.Node) error {
		steps := t.Case.Steps[n.Spec.Name][phase]
		if len(steps) == 0 {
			return nil
		}
		outcomes, err := n.Host.Run(ctx, host.Batch{Commands: commands(steps), At: at, Log: t.Log(n)})
		if err == nil {
			err = t.stepError(n, phase, outcomes)
		}
		if err != nil { // the others need not go on
			cancel(err)
		}
		return nil
	})
	return context.Cause(ctx)
}

func (t *Trial) stepError(n *lab.Node, phase experiment.Phase, outcomes []host.Outcome) error {
	steps := t.Case.Steps[n.Spec.Name][phase]
	for i, o := range outcomes[:min(len(outcomes), len(steps))] {
		if o.Failure != "" && !steps[i].MayFail {
			command, _, _ := strings.Cut(strings.TrimSpace(steps[i].Run), "\n")
			return fault.Devicef("%s: the %s step %q failed on %s: %s%s", steps[i].Place, phase, command, n.Spec.Name, o.Failure, quoted(o.Tail))
		}
	}
	return nil
}

// quoted sets a command's output off below a message.
func quoted(output string) string {
	if output = strings.TrimSpace(output); output == "" {
		return ""
	}
	return wording.Below(output)
}

// awaitReady repeats each host's ready command until it succeeds.
func (t *Trial) awaitReady(ctx context.Context) error {
	const patience = 2 * time.Minute
	return all(t.hosts(), func(n *lab.Node) error {
		deadline := time.Now().Add(patience)
		for pause := 20 * time.Millisecond; n.Spec.Ready != ""; pause = min(2*pause, time.Second) {
			outcomes, err := n.Host.Run(ctx, host.Batch{Commands: []host.Command{{Script: n.Spec.Ready, Timeout: patience}}, Log: t.Log(n)})
			if err != nil || outcomes[0].Failure == "" {
				return err
			}
			if time.Now().After(deadline) {
				return setupError{fault.Devicef("%s: host %s was not ready after %v: %q gave %s%s",
					n.Spec.Place, n.Spec.Name, patience, n.Spec.Ready, outcomes[0].Failure, quoted(outcomes[0].Tail)), fault.Device}
			}
			if err := clock.Sleep(ctx, pause); err != nil {
				return err
			}
		}
		return nil
	})
}

func (t *Trial) agents() []*host.Agent {
	var agents []*host.Agent
	for _, n := range t.hosts() {
		if a, ok := n.Host.(*host.Agent); ok {
			agents = append(agents, a)
		}
	}
	return agents
}

func (t *Trial) syncClocks(ctx context.Context) error {
	return all(t.agents(), func(a *host.Agent) error { return a.SyncClock(ctx) })
}

// roundTrip bounds the time of a call to the furthest agent, where it is on
// another machine.
func (t *Trial) roundTrip() (longest time.Duration) {
	for _, a := range t.agents() {
		longest = max(longest, 2*a.ClockError())
	}
	return longest
}

// timeToArm is enough for every host to arm its run steps and read its counters.
func (t *Trial) timeToArm() time.Duration {
	if t.Info.Kind == "local" {
		return 50 * time.Millisecond
	}
	return 300*time.Millisecond + 10*t.roundTrip()
}

// tearDown resets every host and stops the rig, even after an interruption.
func (t *Trial) tearDown(ctx context.Context) {
	if t.Rig == nil {
		return
	}
	ctx = context.WithoutCancel(ctx)
	var mu sync.Mutex
	var failedStep error
	all(t.hosts(), func(n *lab.Node) error {
		outcomes, err := n.Host.End(ctx, t.Log(n), filepath.Join(t.Dir, "files", n.Spec.Name))
		mu.Lock()
		defer mu.Unlock()
		t.leftover, failedStep = errors.Join(t.leftover, err), cmp.Or(failedStep, t.stepError(n, experiment.Reset, outcomes))
		return nil
	})
	t.fail(t.leftover)
	t.fail(failedStep)
	for _, log := range t.logs {
		t.fail(log.close())
	}
	t.fail(t.Rig.Stop())
}

// Log returns the file for a host's output in this trial.
func (t *Trial) Log(n *lab.Node) io.Writer { return t.logs[n.Spec.Name] }

// logFile is a file that comes to be with its first byte.
type logFile struct {
	path string
	mu   sync.Mutex
	file *os.File
	err  error
}

func (l *logFile) Write(p []byte) (n int, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.file == nil && l.err == nil && len(p) > 0 {
		if l.err = os.MkdirAll(filepath.Dir(l.path), 0o777); l.err == nil {
			l.file, l.err = os.OpenFile(l.path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o666)
		}
	}
	if l.err == nil && len(p) > 0 {
		n, l.err = l.file.Write(p)
	}
	return n, l.err
}

func (l *logFile) close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.file != nil {
		l.err = cmp.Or(l.err, l.file.Close())
	}
	if l.err != nil {
		return fmt.Errorf("can't keep the output of steps: %w; make room and use --resume", l.err)
	}
	return nil
}
