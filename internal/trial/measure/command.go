package measure

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"strings"
	"time"

	"twice/internal/base/clock"
	"twice/internal/base/fault"
	"twice/internal/experiment"
	"twice/internal/lab"
	"twice/internal/lab/host"
	"twice/internal/plan/path"
	"twice/internal/results"
	"twice/internal/results/foreign"
)

// command takes its number from the output of the user's command.
type command struct{}

func init() { kinds["command"] = func() Kind { return command{} } }

func (command) Plan(_ *path.Path, m experiment.Measure, _ lab.Info) (Needs, error) {
	return Needs{Traffic: m.Duration, Longest: m.Duration + host.DefaultTimeout}, nil
}

func (command) Measure(ctx context.Context, t *Subject, at clock.Time) (*Result, error) {
	c := t.Measure.Command
	n, err := reach(t, c.Host)
	if err != nil {
		return nil, err
	}
	// Programs such as dd print their result to stderr.
	o, err := capture(ctx, n, at, "exec 2>&1\n"+c.Run, t.Measure.Duration+host.DefaultTimeout)
	if err != nil {
		return nil, err
	}
	if o.Failure != "" {
		return nil, fault.Devicef("measure.command failed on %s: %s: %s", c.Host, o.Failure, lastLine(o.Stdout))
	}
	value, err := numberIn(o.Stdout, c.Pattern)
	if err != nil {
		return nil, fault.Devicef("measure.command on %s: %w", c.Host, err)
	}
	r := newResult()
	r.Seconds = o.Took.Seconds()
	r.metric("command", c.Unit, value, results.Better(c.Better))
	return r, nil
}

// numberIn returns the number in the first group of the pattern's last match.
// Without a pattern, the last line must be the number.
func numberIn(output []byte, pattern string) (float64, error) {
	text := lastLine(output)
	if pattern != "" {
		re, err := regexp.Compile("(?m)" + pattern)
		if err != nil {
			return 0, err
		}
		matches := re.FindAllSubmatch(output, -1)
		if matches == nil {
			return 0, fmt.Errorf("the pattern %q matches nothing in its output, which ends with %q; fix one of them", pattern, text)
		}
		last := matches[len(matches)-1]
		text = string(last[min(1, len(last)-1)])
	}
	value, err := foreign.ParseNumber(strings.TrimSpace(text), 0)
	if err != nil {
		return 0, fmt.Errorf("%q is no plain number; "+
			"print it without separators, and give a pattern whose first group is only the number", text)
	}
	return value, nil
}

func lastLine(output []byte) string {
	text := strings.TrimSpace(string(output))
	return text[max(strings.LastIndexByte(text, '\n')+1, len(text)-300):]
}

// reach returns a host of the trial that can run commands.
func reach(t *Subject, name string) (*lab.Node, error) {
	if n := t.Nodes.Named(name); n != nil {
		return n, nil
	}
	return nil, fault.Inputf("the kind %q runs on the host %q, and this case has no way into one; "+
		"name another, or add it to the lab file", t.Measure.Kind, name)
}

// capture runs a script, and keeps its stdout as well as logging it.
func capture(ctx context.Context, n *lab.Node, at clock.Time, script string, limit time.Duration) (host.Outcome, error) {
	command := host.Command{Script: script, Capture: true, Timeout: limit}
	outcomes, err := n.Host.Run(ctx, host.Batch{Commands: []host.Command{command}, At: at, Log: n.Log})
	if err != nil || len(outcomes) == 0 {
		return host.Outcome{}, cmp.Or(err, context.Cause(ctx), fmt.Errorf("host %s did not run the command", n.Spec.Name))
	}
	return outcomes[0], nil
}
