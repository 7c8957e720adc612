package cli

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"twice/internal/base/fault"
	"twice/internal/report/ministat"
	"twice/internal/results/foreign"
)

const maxPlotWidth = 10000

func statsCommand() *cobra.Command {
	var (
		layout        ministat.Layout
		confidence    string
		welch, asJSON bool
	)
	cmd := &cobra.Command{
		Use:   "stats [FILE...]",
		Short: "Compare files of numbers, as ministat does",
		Long: `Describe each file of numbers, and compare it with the first by Student's t
test. The flags, the plot and the figures are those of FreeBSD's ministat.
With no file, or with "-", it reads standard input.

Each number should come from a run of its own. The seconds of one run are not
independent, and give an interval that is far too narrow: use 'twice import'
for logs.`,
		Example: `  twice stats before.pps after.pps
  twice stats -s -w 60 --welch before.pps after.pps
  twice stats -d , -C 2 --json runs.csv`,
	}
	samples := addSampleFlags(cmd)
	f := cmd.Flags()
	f.BoolVarP(&layout.NoPlot, "no-plot", "A", false, "leave out the plot")
	f.BoolVarP(&layout.FiguresOnly, "no-compare", "n", false, "leave out the plot and the comparisons")
	f.BoolVarP(&layout.Quiet, "quiet", "q", false, "leave out the files' names and the heading")
	f.BoolVarP(&layout.SeparateBars, "separate", "s", false, "give each file's bar a line of its own")
	f.IntVarP(&layout.Width, "width", "w", 0, "the plot's width (default: the terminal's, or 74)")
	f.StringVarP(&confidence, "confidence", "c", "95", "the `PERCENT` of confidence: 80, 90, 95, 98, 99 or 99.5")
	f.BoolVar(&welch, "welch", false, "use Welch's test, which lets the files differ in spread")
	f.BoolVar(&asJSON, "json", false, "print JSON")

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		level, _ := strconv.ParseFloat(strings.TrimSuffix(confidence, "%"), 64)
		if !slices.Contains(ministat.Confidences, level) {
			return fault.Inputf("-c %s: choose 80, 90, 95, 98, 99 or 99.5", confidence)
		}
		if !f.Changed("width") {
			layout.Width = plotWidth(cmd)
		} else if layout.Width < 2 || layout.Width > maxPlotWidth {
			return fault.Inputf("-w %d: give a width from 2 to %d", layout.Width, maxPlotWidth)
		}
		format, err := samples()
		if err != nil {
			return err
		}
		sets, err := readSets(cmd, args, format)
		if err != nil {
			return err
		}
		result := ministat.Compare(sets, level, welch)
		if asJSON {
			return printJSON(cmd.OutOrStdout(), result)
		}
		return result.Write(cmd.OutOrStdout(), layout)
	}
	return cmd
}

func plotWidth(cmd *cobra.Command) int {
	if file, ok := cmd.OutOrStdout().(*os.File); ok {
		if width, _, err := term.GetSize(int(file.Fd())); err == nil && width > 10 {
			return width - 2
		}
	}
	return 74
}

func readSets(cmd *cobra.Command, paths []string, format foreign.SampleFormat) ([]*ministat.Set, error) {
	if len(paths) == 0 {
		paths = []string{"-"}
	}
	var sets []*ministat.Set
	var unit string
	for _, name := range paths {
		text, err := readInput(cmd, name)
		if err != nil {
			return nil, err
		}
		if name == "-" {
			name = "<stdin>"
		}
		if format.Column == 0 && len(foreign.ParsePktGen(text)) > 0 {
			return nil, fault.Inputf("%s: a pkt-gen log, whose seconds are not independent samples; use 'twice import', or -C 4 for its rates all the same", name)
		}
		s, err := foreign.ParseSamples(text, format)
		if errors.Is(err, foreign.ErrNoNumbers) {
			return nil, fault.Inputf("%s: %w; give one number a line, or choose a column with -C and -d", name, err)
		} else if err != nil {
			return nil, fault.Inputf("%w", foreign.InFile(name, err))
		}
		if len(s.Values) < ministat.MinValues {
			return nil, fault.Inputf("%s: a set needs at least %d values, and this has %d; measure more runs, or check -C and -d", name, ministat.MinValues, len(s.Values))
		}
		if unit != "" && s.Unit != "" && !strings.EqualFold(s.Unit, unit) {
			return nil, fault.Inputf("%s: in %s, while an earlier file is in %s; write them in one unit, or use 'twice import'", name, s.Unit, unit)
		} else if s.Unit != "" {
			unit = s.Unit
		}
		for _, line := range s.Heading {
			fmt.Fprintf(cmd.ErrOrStderr(), "%s:%d: taken as a heading\n", name, line)
		}
		sets = append(sets, ministat.NewSet(name, s.Values))
	}
	return sets, nil
}
