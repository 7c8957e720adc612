package cli

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"twice/internal/base/fault"
	"twice/internal/report"
	"twice/internal/results/profile"
)

var flameEndings = map[string]string{
	".svg": "svg", ".html": "html", ".htm": "html", ".txt": "text", ".json": "json",
	".folded": "folded", ".stack": "folded", ".pprof": "pprof", ".gz": "pprof",
}

func flameCommand() *cobra.Command {
	var (
		out, format, event, title string
		asJSON                    bool
	)
	cmd := &cobra.Command{
		Use:   "flame FILE [FILE]",
		Short: "Draw other tools' profiles, or the difference of two",
		Long: `Flame reads folded stacks, pprof, and the output of 'pmcstat -G', 'perf script',
bpftrace and DTrace (stacks and histograms), and draws a flame graph that zooms
and searches in any browser. Given two files it draws what changed from the first
to the second, with the first scaled to the second's total. "-" is standard input.

The graph goes to --out or, if stdout is redirected, there. On a terminal it
goes to a new file in this folder, and the top functions are listed.`,
		Example: `  perf script | twice flame - > profile.svg
  twice flame before.graph after.graph --out change.html
  twice flame profile.graph --format text`,
		Args: cobra.RangeArgs(1, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			if format != "" && !slices.Contains(report.FlameFormats, format) {
				return fault.Inputf("--format %s: choose one of %s", format, strings.Join(report.FlameFormats, ", "))
			}
			if out != "" {
				format = cmp.Or(format, flameEndings[strings.ToLower(filepath.Ext(out))])
				if format == "" {
					return fault.Inputf("--out %s: its ending names no format; use .svg, .html, .folded or .pprof, or give --format", out)
				}
			}
			f, err := readFlame(cmd, args, event)
			if err != nil {
				return err
			}
			f.Title = cmp.Or(title, f.Title)
			shown := "text"
			if asJSON {
				shown = "json"
			}
			switch {
			case out != "":
				err = saveFlame(cmd, f, format, out, args)
			case asJSON && format != "" && format != "json":
				return fault.Inputf("--json and --format %s both want stdout; add --out FILE", format)
			case asJSON:
			case format != "":
				shown = format
			case len(f.After.Stacks) == 0: // histograms alone read best as text
			case !isTerminal(cmd.OutOrStdout()):
				shown = "svg"
			default:
				err = saveFlame(cmd, f, "svg", freeName("flame", ".svg"), args)
			}
			if err != nil {
				return err
			}
			return f.Write(cmd.OutOrStdout(), shown)
		},
	}
	flags := cmd.Flags()
	flags.StringVarP(&out, "out", "o", "", "write to this `file`: .svg, .html, .folded or .pprof")
	flags.StringVar(&format, "format", "", "one of "+strings.Join(report.FlameFormats, ", "))
	flags.StringVar(&event, "event", "", "the event to draw, where a file has several (default: its first)")
	flags.StringVar(&title, "title", "", "the graph's title (default: the files' names)")
	flags.BoolVar(&asJSON, "json", false, "print the functions and histograms as JSON")
	return cmd
}

func readFlame(cmd *cobra.Command, paths []string, event string) (*report.Flame, error) {
	if len(paths) == 2 && paths[0] == "-" && paths[1] == "-" {
		return nil, fault.Inputf(`standard input can be read only once; put one profile in a file`)
	}
	var files []*profile.File
	for _, name := range paths {
		data, err := readRaw(cmd, name, profile.MaxFile)
		if err != nil {
			return nil, err
		}
		if name == "-" {
			name = "standard input"
		}
		file, err := profile.Parse(name, data, event)
		if err != nil {
			return nil, err
		}
		for _, warning := range file.Warnings {
			fmt.Fprintln(cmd.ErrOrStderr(), "twice: warning:", warning)
		}
		files = append(files, file)
	}
	if len(files) == 1 {
		return report.NewFlame(nil, files[0])
	}
	return report.NewFlame(files[0], files[1])
}

func saveFlame(cmd *cobra.Command, f *report.Flame, format, path string, inputs []string) error {
	if overwritten(path, inputs) != "" {
		return fault.Inputf("--out %s: that is the profile itself; name another file", path)
	}
	var data bytes.Buffer
	if err := f.Write(&data, format); err != nil {
		return err
	}
	if err := os.WriteFile(path, data.Bytes(), 0o666); err != nil {
		return fault.Inputf("%w; choose another place with --out", err)
	}
	fmt.Fprintln(cmd.ErrOrStderr(), "Wrote", path)
	return nil
}
