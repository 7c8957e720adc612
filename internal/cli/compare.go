package cli

import (
	"errors"

	"github.com/spf13/cobra"

	"twice/internal/command/trend"
	"twice/internal/summary"
	"twice/internal/summary/compare"
)

func compareCommand() *cobra.Command {
	var machines bool
	var margin percentage
	cmd := &cobra.Command{
		Use:   "compare DIR DIR...",
		Short: "Compare stored results case by case",
		Long: `Compare sets each case against the case of the same name in the first folder,
and lists the host facts that differ. The runs were not interleaved, so drift
counts as a difference: to be sure of a small change, measure both sides as
cases of one experiment.

With --machines, each folder holds the same experiment from another machine, and
a table shows what each change did on each of them.`,
		Example: `  twice compare results/last-month results/today --fail-if-slower 5%
  twice compare --machines results/xeon results/atom results/apu --format markdown`,
		Args: cobra.MinimumNArgs(2),
	}
	cmd.Flags().BoolVar(&machines, "machines", false, "tabulate each folder's own comparisons, a row for each machine")
	cmd.Flags().Var(&margin, "margin", "differences inside this count as the same (default: the first run's)")
	cmd.MarkFlagsMutuallyExclusive("machines", "margin")
	format, gate := addFormat(cmd), addGate(cmd)
	cmd.RunE = func(cmd *cobra.Command, dirs []string) error {
		runs := make([]*summary.Summary, len(dirs))
		errs := make([]error, len(dirs))
		for i, dir := range dirs {
			runs[i], errs[i] = summary.Load(dir)
		}
		err := errors.Join(errs...)
		if err != nil {
			return err
		}
		var names trend.Namesakes
		for _, run := range runs {
			names.Align(run)
		}
		var s *summary.Summary
		switch {
		case machines:
			s, err = compare.Machines(runs)
		case margin.set:
			s, err = compare.Runs(runs, margin.percent)
		default:
			s, err = compare.Runs(runs, runs[0].Margin)
		}
		if err != nil {
			return err
		}
		if err := format.write(cmd, s); err != nil {
			return err
		}
		return gate.check(cmd, s)
	}
	return cmd
}
