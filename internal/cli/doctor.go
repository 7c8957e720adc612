package cli

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"twice/internal/base/fault"
	"twice/internal/base/interrupt"
	"twice/internal/base/textfile"
	"twice/internal/command/doctor"
	"twice/internal/results"
)

type doctorFlags struct {
	lab, root, record, experiment string
	ports                         []string
	mitigations, json             bool
}

func doctorCommand() *cobra.Command {
	var f doctorFlags
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check a host or a lab for what spoils a measurement or slows a router",
		Long: `Checks this host, or each host of a lab, for settings that spoil a measurement
or slow a router. Each finding says why it matters and gives the fix. It changes
nothing, and says what it could not read. Linux and FreeBSD hosts need only sh.

Advice is no promise: --experiment writes the file with which 'twice tune'
measures what each piece is worth.`,
		Example: `  twice doctor
  twice doctor --lab lab.toml --experiment advice.toml
  twice doctor --record snapshot && twice doctor --root snapshot`,
		Args: func(cmd *cobra.Command, args []string) error {
			// The flag's value is optional, so "--experiment FILE" leaves FILE as an argument.
			if f.experiment == "-" && len(args) == 1 {
				f.experiment, args = args[0], nil
			}
			return cobra.NoArgs(cmd, args)
		},
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	flags := cmd.Flags()
	flags.StringVar(&f.lab, "lab", "", "check the hosts of this lab `FILE`")
	flags.StringSliceVar(&f.ports, "port", nil, "check this `PORT` of this host (default: each physical port that is up)")
	flags.StringVar(&f.record, "record", "", "also save what was read in this new `DIR`, for a bug report")
	flags.StringVar(&f.root, "root", "", "check the hosts recorded in `DIR`")
	flags.StringVar(&f.experiment, "experiment", "", "write the experiment that tests the advice to `FILE`, or else to standard output")
	flags.Lookup("experiment").NoOptDefVal = "-"
	flags.BoolVar(&f.mitigations, "allow-mitigations-off", false, "let the experiment try turning CPU mitigations off")
	flags.BoolVar(&f.json, "json", false, "print the findings as JSON")
	cmd.MarkFlagsMutuallyExclusive("lab", "root", "port")
	cmd.MarkFlagsMutuallyExclusive("record", "root")
	return cmd
}

func (f *doctorFlags) run(cmd *cobra.Command) error {
	if f.json && f.experiment == "-" {
		return fault.Inputf("--json and --experiment can't share standard output; give --experiment a file")
	}
	if entries, _ := os.ReadDir(f.record); len(entries) > 0 {
		return fault.Inputf("%s: not empty; give --record a new folder", f.record)
	}
	visits, err := f.visit(cmd)
	if err != nil {
		return err
	}
	report := doctor.NewReport()
	var failures []error
	for _, v := range visits {
		report.Add(v)
		failures = append(failures, v.Err)
		if f.record != "" {
			name := v.Host
			if name != filepath.Base(name) || !filepath.IsLocal(name) {
				name = results.Slug(name)
			}
			if err := v.Snapshot.Save(filepath.Join(f.record, name)); err != nil {
				failures = append(failures, fault.Inputf("%w; give --record another folder", err))
			}
		}
	}
	switch {
	case f.json:
		err = textfile.WriteJSON(cmd.OutOrStdout(), report)
	case f.experiment != "-":
		_, err = fmt.Fprint(cmd.OutOrStdout(), report.Text())
	}
	if err == nil && f.experiment != "" {
		err = f.writeExperiment(cmd, report)
	}
	return errors.Join(append(failures, err)...)
}

func (f *doctorFlags) visit(cmd *cobra.Command) ([]doctor.Visit, error) {
	switch {
	case f.root != "":
		return interrupt.Value(cmd.Context(), func() ([]doctor.Visit, error) { return doctor.Load(f.root) })
	case f.lab != "":
		lab, err := loadLab(cmd, f.lab)
		if err != nil {
			return nil, err
		}
		return doctor.VisitLab(cmd.Context(), lab), cmd.Context().Err()
	}
	v := doctor.VisitThisHost(cmd.Context(), f.ports)
	return []doctor.Visit{v}, v.Err
}

func (f *doctorFlags) writeExperiment(cmd *cobra.Command, report *doctor.Report) error {
	text, testable := report.Experiment(f.mitigations)
	if !testable {
		fmt.Fprintln(cmd.ErrOrStderr(), "No finding has a setting to test, so the experiment measures only today's settings.")
	}
	if f.experiment == "-" {
		_, err := fmt.Fprint(cmd.OutOrStdout(), text)
		return err
	}
	file, err := os.OpenFile(f.experiment, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return fault.Inputf("%w; give --experiment the name of a new file", err)
	}
	_, err = file.WriteString(text)
	if err = errors.Join(err, file.Close()); err == nil {
		fmt.Fprintf(cmd.ErrOrStderr(), "Wrote %s. Next, with the lab that holds the device: twice tune %[1]s --lab LAB\n", f.experiment)
	}
	return err
}
