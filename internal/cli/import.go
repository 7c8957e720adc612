package cli

import (
	"cmp"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"twice/internal/base/version"
	"twice/internal/report"
	"twice/internal/results"
	"twice/internal/results/foreign"
	"twice/internal/results/importer"
	"twice/internal/summary"
)

func importCommand() *cobra.Command {
	var (
		opts                                    importer.Options
		out, title, trim, limit, better, margin string
		asJSON                                  bool
	)
	cmd := &cobra.Command{
		Use:   "import PATH...",
		Short: "Turn pkt-gen, iperf3 and netperf output, or sample files, into a results folder",
		Long: `Read other tools' output, write a results folder with its report, and show it.
The format is detected: pkt-gen logs, netbenches folders, sample files, iperf3
text and JSON, netperf tables, and Conductor logs that hold them.

Each run of a tool is one sample. Each file is a case, except that files named
like CASE-run3.log or bench.CASE.3.receiver are runs of one case. NAME=PATTERN
makes one case of all the files that match. "-" is standard input.`,
		Example: `  twice import results/fbsd16-n311215
  twice import --trim netbenches run.sender run.receiver
  twice import 'before=old/*.json' 'after=new/*.json'
  twice import --limit dut before.pps after.pps`,
		Args: cobra.MinimumNArgs(1),
	}
	samples, f := addSampleFlags(cmd), cmd.Flags()
	f.StringVar(&out, "out", "", "the results `DIR` (default: a new one under results/)")
	f.StringVar(&title, "title", "", "the report's title")
	f.StringVar(&trim, "trim", "auto", "the `RULE` for which seconds of a pkt-gen log count: steady, netbenches, or auto (netbenches in its folders)")
	f.StringVar(&opts.Baseline, "baseline", "", "the `CASE`, or the part of cases' names, to compare with (default: the first)")
	f.StringVar(&limit, "limit", "", "the `LIMIT` of packet rates whose files do not show it: dut, generator, sink, link, peer or rate")
	f.StringVar(&opts.Unit, "unit", "", "the `UNIT` of sample files, such as pps, Mbps or ns")
	f.StringVar(&better, "better", "", "the `WAY` in which the values of sample files improve: higher or lower (default: lower for times, else higher)")
	f.StringVar(&margin, "margin", "1%", "differences inside this `PERCENT` count as the same")
	f.BoolVar(&asJSON, "json", false, "print JSON")

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		fraction, badMargin := marginFlag(margin)
		format, badFormat := samples()
		if err := cmp.Or(badMargin, badFormat,
			choiceFlag("trim", &trim, "auto", "steady", "netbenches"),
			choiceFlag("better", &better, "higher", "lower"),
			choiceFlag("limit", &limit, "dut", "generator", "sink", "link", "peer", "rate"),
		); err != nil {
			return err
		}
		opts.Samples = format
		opts.Trim = importer.Trim(trim)
		opts.Limit = results.Limit(limit)
		opts.Better = results.Better(better)
		opts.Stdin = func() ([]byte, error) { return readRaw(cmd, "-", foreign.MaxFile) }
		m, trials, err := importer.Import(cmd.Context(), args, opts)
		if err != nil {
			return err
		}
		m.Title = cmp.Or(title, m.Title)
		m.Margin = fraction
		m.Version = version.Version
		m.Started = time.Now()
		s, err := storeImport(out, m, trials)
		if err != nil {
			return err
		}
		return showSummary(cmd, s, asJSON)
	}
	return cmd
}

func storeImport(dir string, m results.Manifest, trials []*results.Trial) (s *summary.Summary, err error) {
	if dir == "" {
		if dir, err = results.NewDir(m.Title, m.Started); err != nil {
			return nil, err
		}
	}
	// The folder is complete only once the trials are in it.
	m.Complete = false
	folder, err := results.Create(dir, m)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, folder.Close()) }()
	if err := folder.Append(trials...); err != nil {
		return nil, err
	}
	folder.Manifest.Complete = true
	if err := folder.SaveManifest(); err != nil {
		return nil, err
	}
	s = summary.Of(folder.Manifest, trials)
	s.Dir = dir
	return s, report.Save(s)
}
