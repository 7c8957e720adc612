package cli

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"twice/internal/base/fault"
	"twice/internal/base/textfile"
	"twice/internal/command/trend"
	"twice/internal/results"
)

func trendCommand() *cobra.Command {
	var (
		opts                       trend.Options
		out, title, better, margin string
		asJSON                     bool
	)
	cmd := &cobra.Command{
		Use:   "trend PATH...",
		Short: "Find the change points in a series of revisions",
		Long: `Find the revisions at which a result changed, tell lasting steps from dips, and
plot them in a report. A path is one of these:

  a results folder with a dut.image or revision axis
  one of several results folders, each a revision, oldest first
  a folder of sample files named REV.CONFIG.pps, REV.CONFIG or REV.pps
  one of several such files
  a gnuplot .data summary: revision, median, minimum, maximum

A case with a baseline is also followed as a percentage of that, which a machine
that drifts doesn't move. --fail-if-slower then judges that series.`,
		Example: `  twice trend results/*-nightly --fail-if-slower 2%
  twice trend samples/ --margin 3%
  twice trend forwarding.data --unit pps --json`,
		Args: cobra.MinimumNArgs(1),
	}
	samples, gate, f := addSampleFlags(cmd), addGate(cmd), cmd.Flags()
	f.Lookup("fail-if-slower").Usage = "exit with status 3 if the newest revisions are slower by more than this, as in 2%, or have a doubt such as firewall-leak"
	f.StringVar(&out, "out", "", "the `DIR` for report.html and trend.json (default: a new one under results/)")
	f.StringVar(&title, "title", "Changes over revisions", "the report's title")
	f.StringVar(&opts.Unit, "unit", "", "the `UNIT` of files that name none, such as pps or ns")
	f.StringVar(&better, "better", "", "the `WAY` in which the values of such files improve: higher or lower (default lower for times, else higher)")
	f.StringVar(&margin, "margin", "1%", "leave out changes smaller than this `PERCENT`")
	f.BoolVar(&asJSON, "json", false, "print JSON")

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		fraction, badMargin := marginFlag(margin)
		format, badFormat := samples()
		if err := cmp.Or(badMargin, badFormat, choiceFlag("better", &better, "higher", "lower")); err != nil {
			return err
		}
		if err := results.CheckFree(out); err != nil {
			return err
		}
		opts.Samples, opts.Better = format, results.Better(better)
		r, err := trend.Load(args, opts)
		if err != nil {
			return err
		}
		r.Analyze(fraction)
		if out == "" {
			if out, err = results.NewDir("trend", time.Now()); err != nil {
				return err
			}
		}
		if err := showTrend(cmd, r, title, filepath.Join(out, "report.html"), asJSON); err != nil {
			return err
		}
		return gate.check(cmd, r)
	}
	return cmd
}

// showTrend saves an analyzed report as the page, with its JSON beside it, and prints it.
func showTrend(cmd *cobra.Command, r *trend.Report, title, page string, asJSON bool) error {
	var html bytes.Buffer
	if err := r.WriteHTML(&html, title); err != nil {
		return err
	}
	folder := results.Folder{Dir: filepath.Dir(page)}
	if err := os.MkdirAll(folder.Dir, 0o777); err != nil {
		return fault.Inputf("%w; choose another place with --out", err)
	}
	if err := cmp.Or(folder.WriteFile(filepath.Base(page), html.Bytes()), folder.WriteJSON(trend.File, r)); err != nil {
		return err
	}
	var err error
	if asJSON {
		err = textfile.WriteJSON(cmd.OutOrStdout(), r)
	} else {
		err = r.WriteText(cmd.OutOrStdout())
	}
	fmt.Fprintln(cmd.ErrOrStderr(), "Report:", page)
	return err
}
