package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"twice/internal/base/textfile"
	"twice/internal/base/wording"
	"twice/internal/report"
	"twice/internal/results"
	"twice/internal/summary"
)

func reportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "report DIR",
		Short: "Show stored results again, in any format",
		Long: `Report computes everything anew from a results folder, and writes it to stdout.
It changes nothing in the folder. An unfinished run shows the trials that it has.`,
		Example: `  twice report results/today
  twice report results/today --format markdown > comment.md
  twice report results/today --format gnuplot | gnuplot > chart.svg`,
		Args: cobra.ExactArgs(1),
	}
	format, gate := addFormat(cmd), addGate(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		s, err := summary.Load(args[0])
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

// showSummary writes the result of a command that has only --json.
func showSummary(cmd *cobra.Command, s *summary.Summary, asJSON bool) error {
	return (&reportFormat{name: "text", json: asJSON}).write(cmd, s)
}

// reportFormat is the flags --format and --json.
type reportFormat struct {
	name string
	json bool
}

func addFormat(cmd *cobra.Command) *reportFormat {
	f := &reportFormat{name: "text"}
	cmd.Flags().Var(f, "format", "one of "+strings.Join(report.Formats, ", "))
	cmd.Flags().BoolVar(&f.json, "json", false, "the same as --format json")
	cmd.MarkFlagsMutuallyExclusive("format", "json")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("format", cobra.FixedCompletions(report.Formats, cobra.ShellCompDirectiveNoFileComp)))
	return f
}

func (f *reportFormat) String() string { return f.name }
func (f *reportFormat) Type() string   { return "FORMAT" }

func (f *reportFormat) Set(text string) error {
	f.name = strings.ToLower(text)
	if !slices.Contains(report.Formats, f.name) {
		return errors.New("choose one of " + strings.Join(report.Formats, ", "))
	}
	return nil
}

func (f *reportFormat) write(cmd *cobra.Command, s *summary.Summary) error {
	if f.json {
		return textfile.WriteJSON(cmd.OutOrStdout(), s)
	}
	return report.Write(cmd.OutOrStdout(), f.name, s)
}

// gate is the flags --fail-if-slower and --allow.
type gate struct {
	percentage
	allowed codeList
}

func addGate(cmd *cobra.Command) *gate {
	g := new(gate)
	cmd.Flags().Var(g, "fail-if-slower", "exit with status 3 if a case is slower by more than this, as in 2%, or has a doubt such as firewall-leak")
	cmd.Flags().Var(&g.allowed, "allow", "let --fail-if-slower pass the doubt with this `CODE`, which you intend (may be repeated)")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("allow", cobra.FixedCompletions(tripping.words(), cobra.ShellCompDirectiveNoFileComp)))
	return g
}

// codeList is a flag whose String can be set again, as --resume does.
type codeList []results.Code

var tripping codeList = results.Codes(func(t results.Traits) bool { return t.Trips != "" })

func (l codeList) words() (words []string) {
	for _, code := range l {
		words = append(words, string(code))
	}
	return words
}

func (l *codeList) String() string { return strings.Join(l.words(), ",") }
func (l *codeList) Type() string   { return "CODE" }

func (l *codeList) Set(text string) error {
	for word := range strings.SplitSeq(strings.ToLower(text), ",") {
		code := results.Code(strings.TrimSpace(word))
		if code.Traits() == (results.Traits{}) {
			return errors.New("no doubt has that code; those that trip the gate are " + wording.Series(tripping.words()))
		}
		*l = append(*l, code)
	}
	return nil
}

// gated is a result that the gate can judge: a run's summary, or a trend.
type gated interface {
	Gate(percent float64, allowed ...results.Code) (warnings []string, err error)
}

// check warns of what the gate could not judge, and returns why it trips.
func (g *gate) check(cmd *cobra.Command, s gated) error {
	if !g.set {
		if len(g.allowed) > 0 {
			fmt.Fprintln(cmd.ErrOrStderr(), "twice: warning: --allow has no effect without --fail-if-slower")
		}
		return nil
	}
	warnings, err := s.Gate(g.percent, g.allowed...)
	for _, warning := range warnings {
		fmt.Fprintln(cmd.ErrOrStderr(), "twice: warning:", warning)
	}
	return err
}
