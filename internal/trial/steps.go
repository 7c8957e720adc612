package trial

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"twice/internal/base/clock"
	"twice/internal/base/fault"
	"twice/internal/base/wording"
	"twice/internal/experiment"
	"twice/internal/lab"
	"twice/internal/lab/host"
)

// begin opens the trial on each host. longest is how long a load may keep one from answering.
func (t *Trial) begin(ctx context.Context, longest time.Duration) error {
	return lab.All(t.Nodes, func(n *lab.Node) error {
		env := maps.Clone(t.Case.Vars)
		env["TWICE_CASE"], env["TWICE_ROUND"] = t.Case.Name, strconv.Itoa(t.Round)
		for name, port := range map[string]string{"TWICE_IN": n.Spec.In, "TWICE_OUT": n.Spec.Out, "TWICE_PORT": n.Spec.Port} {
			if port != "" {
				env[name] = port
			}
		}
		return n.Host.Begin(ctx, host.Trial{
			Env: env, Reset: commands(t.Case.Steps[n.Spec.Name][experiment.Reset]),
			Input: t.Case.Tuning[n.Spec.Name].Files, Tree: t.Case.Trees[n.Spec.Name],
			Load: longest,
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
	return slices.ContainsFunc(t.Nodes, func(n *lab.Node) bool { return len(t.Case.Steps[n.Spec.Name][phase]) > 0 })
}

// phase runs a phase's steps on all hosts side by side, and waits for all.
func (t *Trial) phase(ctx context.Context, phase experiment.Phase, at clock.Time) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	lab.All(t.Nodes, func(n *lab.Node) error {
		steps := t.Case.Steps[n.Spec.Name][phase]
		if len(steps) == 0 {
			return nil
		}
		outcomes, err := n.Host.Run(ctx, host.Batch{Commands: commands(steps), At: at, Log: n.Log})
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
		step := steps[i]
		if o.Failure == "" || step.MayFail {
			continue
		}
		if step.Needs != "" {
			return fault.Unsupportedf("%s: host %s lacks %s; use a lab whose kernel and programs have it%s",
				step.Place, n.Spec.Name, step.Needs, quoted(o.Tail))
		}
		command, _, _ := strings.Cut(strings.TrimSpace(step.Run), "\n")
		return fault.Devicef("%s: the %s step %q failed on %s: %s%s", step.Place, phase, command, n.Spec.Name, o.Failure, quoted(o.Tail))
	}
	return nil
}

// quoted sets a command's output off below a message.
func quoted(output string) string {
	output = strings.TrimSpace(output)
	if output == "" {
		return ""
	}
	return wording.Below(output)
}

// awaitReady repeats each host's ready command until it succeeds.
func (t *Trial) awaitReady(ctx context.Context) error {
	const patience = 2 * time.Minute
	return lab.All(t.Nodes, func(n *lab.Node) error {
		deadline := time.Now().Add(patience)
		for pause := 20 * time.Millisecond; n.Spec.Ready != ""; pause = min(2*pause, time.Second) {
			ready := host.Command{Script: n.Spec.Ready, Timeout: patience}
			outcomes, err := n.Host.Run(ctx, host.Batch{Commands: []host.Command{ready}, Log: n.Log})
			if err != nil || outcomes[0].Failure == "" {
				return err
			}
			if time.Now().After(deadline) {
				return SetUpError{fault.Devicef("%s: host %s was not ready after %v: %q gave %s%s",
					n.Spec.Place, n.Spec.Name, patience, n.Spec.Ready, outcomes[0].Failure, quoted(outcomes[0].Tail)), fault.Device}
			}
			if err := clock.Sleep(ctx, pause); err != nil {
				return err
			}
		}
		return nil
	})
}
