package cli

import (
	"cmp"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"twice/internal/base/fault"
	"twice/internal/command/explain"
	"twice/internal/lab/probe"
	"twice/internal/summary"
	"twice/internal/trial/runner"
)

func explainCommand() *cobra.Command {
	var (
		cmd    *cobra.Command
		events eventList
		prober explain.Prober
	)
	cmd = experimentCommand("explain FILE|STUDY", "Run with profiling, and say where the time and the lost packets went",
		func(o *runner.Options) error {
			if prober.Frequency < 100 || prober.Frequency > explain.MaxFrequency {
				return fault.Inputf("--frequency %d: choose from 100 to %d samples a second", prober.Frequency, explain.MaxFrequency)
			}
			o.Prober, prober.Seed = &prober, o.Seed
			return chooseEvents(&prober, events, !cmd.Flags().Changed("lab"))
		})
	cmd.Long = `Explain runs an experiment as 'twice run' does. After each trial it offers the same
traffic again, under probes, which takes about as long once more. It reports each
function's nanoseconds a packet and how they changed from the baseline, the
packet's path, its time in the device, and the kernel's reasons for drops.
report.html has the flame graphs. Rates come only from unprobed traffic.

Probing needs root. Without it the rates still come.`
	cmd.Example = `  sudo twice explain rules.toml
  twice explain rules.toml --lab lab.toml --event cache-misses`
	flags := cmd.Flags()
	flags.Var(&events, "event", "also sample this `event`, such as cache-misses; cycles or cpu-clock chooses the clock (may be repeated)")
	flags.IntVar(&prober.Frequency, "frequency", explain.DefaultFrequency, "samples a second on each core")
	flags.BoolVar(&prober.NoTracing, "no-tracing", false, "only sample: no drop reasons, and no time in the device")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("event", cobra.FixedCompletions(probe.Events(), cobra.ShellCompDirectiveNoFileComp)))

	run := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		// A run that trips a gate or ends early has profiles too.
		err := run(cmd, args)
		return cmp.Or(err, exportProfiles(cmd, prober.Dir()))
	}
	return cmd
}

// eventList is a flag whose String can be set again, as --resume does.
type eventList []string

func (l *eventList) String() string { return strings.Join(*l, ",") }
func (l *eventList) Type() string   { return "event" }

func (l *eventList) Set(names string) error {
	*l = append(*l, strings.Split(names, ",")...)
	return nil
}

// eventName also fits the names of FreeBSD's pmcstat, which only that host can check.
var eventName = regexp.MustCompile(`^\w[\w.:-]*$`)

func chooseEvents(p *explain.Prober, events []string, local bool) error {
	for _, event := range events {
		switch isClock := event == probe.Cycles || event == probe.CPUClock; {
		case !eventName.MatchString(event), local && !probe.IsEvent(event):
			return fault.Inputf("--event %q: no such event; choose from %s, or give a raw one such as r01d1", event, strings.Join(probe.Events(), ", "))
		case isClock && p.Clock != "" && p.Clock != event:
			return fault.Inputf("--event: %s and %s both measure time; choose one", p.Clock, event)
		case isClock:
			p.Clock = event
		case !slices.Contains(p.Counters, event):
			p.Counters = append(p.Counters, event)
		}
	}
	return nil
}

func exportProfiles(cmd *cobra.Command, dir string) error {
	if dir == "" {
		return nil
	}
	s, err := summary.Load(dir)
	if err != nil {
		return err
	}
	cases, err := explain.Export(s)
	if cases > 0 {
		fmt.Fprintf(cmd.ErrOrStderr(), "Flame graphs are in report.html, and folded and pprof files in %s\n", filepath.Join(dir, explain.ExportDir))
	}
	return err
}
