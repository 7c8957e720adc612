package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"twice/internal/base/fault"
	"twice/internal/base/textfile"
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
			return textfile.WriteJSON(cmd.OutOrStdout(), result)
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
	var files []sampleFile
	for _, path := range paths {
		file, err := readSampleFile(cmd, path, format)
		if err != nil {
			return nil, err
		}
		files = append(files, file)
	}
	if err := toOneUnit(cmd, files); err != nil {
		return nil, err
	}
	var sets []*ministat.Set
	for _, file := range files {
		sets = append(sets, ministat.NewSet(file.name, file.values))
	}
	return sets, nil
}

type sampleFile struct {
	name   string
	values []float64
	unit   foreign.Unit
}

func readSampleFile(cmd *cobra.Command, name string, format foreign.SampleFormat) (file sampleFile, err error) {
	text, err := readInput(cmd, name)
	if err != nil {
		return file, err
	}
	if name == "-" {
		name = "<stdin>"
	}
	if format.Column == 0 && len(foreign.ParsePktGen(text)) > 0 {
		return file, fault.Inputf("%s: a pkt-gen log, whose seconds are not independent samples; use 'twice import', or -C 4 for its rates all the same", name)
	}
	s, err := foreign.ParseSamples(text, format)
	switch {
	case errors.Is(err, foreign.ErrNoNumbers):
		return file, fault.Inputf("%s: %w; give one number a line, or choose a column with -C and -d", name, err)
	case err != nil:
		return file, fault.Inputf("%w", foreign.InFile(name, err))
	case len(s.Values) < ministat.MinValues:
		return file, fault.Inputf("%s: a set needs at least %d values, and this has %d; measure more runs, or check -C and -d", name, ministat.MinValues, len(s.Values))
	}
	for _, line := range s.Heading {
		fmt.Fprintf(cmd.ErrOrStderr(), "%s:%d: taken as a heading\n", name, line)
	}
	if note := s.ShortNote(name); note != "" {
		fmt.Fprintln(cmd.ErrOrStderr(), note)
	}
	if s.Base == "" {
		return sampleFile{name, s.Values, s.HeadingUnit}, nil
	}
	if s.Mixed {
		fmt.Fprintf(cmd.ErrOrStderr(), "%s: converted to %s\n", name, s.Name)
	}
	return sampleFile{name, s.Values, s.Unit}, nil
}

// toOneUnit converts the files to the unit of the first that has one.
func toOneUnit(cmd *cobra.Command, files []sampleFile) error {
	var first sampleFile
	bare, converted := "", false
	for _, file := range files {
		switch {
		case file.unit.Base == "":
			bare = cmp.Or(bare, file.name)
		case first.unit.Base == "":
			first = file
		case file.unit.Base != first.unit.Base:
			return fault.Inputf("%s: in %s, while %s is in %s; write them in one unit", file.name, file.unit.Name, first.name, first.unit.Name)
		case file.unit.Factor != first.unit.Factor:
			for i, v := range file.values {
				file.values[i] = file.unit.Convert(v, first.unit)
			}
			converted = true
			fmt.Fprintf(cmd.ErrOrStderr(), "%s: converted from %s to %s\n", file.name, file.unit.Name, first.unit.Name)
		}
	}
	if converted && bare != "" {
		return fault.Inputf("%s: has no unit, while the other files differ in theirs; write its unit after each value", bare)
	}
	return nil
}
