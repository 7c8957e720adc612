package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"twice/internal/command/tune"
	"twice/internal/trial/runner"
)

func tuneCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "tune FILE",
		Short: "Find the best of an experiment's choices",
		Long: `Treats each list in the experiment as a choice, with today's value first, and
searches for the best combination in far fewer trials than there are. It drops
losers early, confirms the winner in fresh rounds, and keeps only changes that
prove themselves one by one. It prints the lines that would make them last, and
leaves the device as it found it, also on Ctrl-C.`,
		Example: `  twice doctor --lab lab.toml --experiment advice.toml
  twice tune advice.toml --lab lab.toml`,
		Args: cobra.ExactArgs(1),
	}
	flags, job := addSessionFlags(cmd), new(tune.Job)
	flags.choices = true
	cmd.Flags().IntVar(&flags.rounds, "rounds", 0, "in place of measure.rounds")
	cmd.Flags().BoolVar(&job.MitigationsOff, "allow-mitigations-off", false, "try choices that turn CPU mitigations off")
	cmd.Flags().Lookup("skip-unsupported").Hidden = true // tune always does

	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		s, err := openSession(cmd, flags, args[0], func(o *runner.Options) error {
			o.SkipUnsupported = true
			return job.Prepare(o.Experiment, o.Lab)
		})
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, s.Close()) }()
		if err := s.begin(cmd.Context()); err != nil {
			return err
		}
		s.progress.start(0, 0)
		last := ""
		job.Progress = func(stage string, cases int) {
			// Only news gets a line: a new stage, or a smaller field.
			if line := fmt.Sprintf("Measuring %d cases a round (%s)", cases, stage); line != last && cases > 1 {
				last = line
				fmt.Fprintln(s.progress, line)
			}
		}
		result, err := job.Run(cmd.Context(), s.Runner)
		if err != nil {
			fmt.Fprintf(s.progress, "Nothing is proposed. The trials so far are in %s\n", s.Folder.Dir)
			return err
		}
		const note = "These are all the trials of a search, so the best case was partly chosen by luck. Its gain in fresh rounds is in tune.json."
		if err := errors.Join(s.publish("tune.json", result), s.Finish(note)); err != nil {
			return err
		}
		_, err = s.summarize()
		return err
	}
	return cmd
}
