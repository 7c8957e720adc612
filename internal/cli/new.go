package cli

import (
	"fmt"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"twice/internal/base/fault"
	"twice/internal/base/textfile"
	"twice/internal/base/wording"
	"twice/internal/experiment"
	"twice/internal/experiment/study"
)

func newCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "new [STUDY]",
		Short: "List the built-in studies, or print one as a file to start from",
		Example: `  twice new
  twice new rules > rules.toml`,
		Args:      cobra.MaximumNArgs(1),
		ValidArgs: study.Names(),
		RunE: func(cmd *cobra.Command, args []string) error {
			names := args
			if len(args) == 0 {
				names = study.Names()
			}
			type entry struct {
				Name  string `json:"name"`
				Title string `json:"title"`
				Text  string `json:"text"`
			}
			var entries []entry
			for _, name := range names {
				text, ok := study.Text(name)
				if !ok {
					return fault.Inputf("there is no study %q; %s", name, studyHint(name))
				}
				e, err := experiment.Parse(name, ".", text)
				if err != nil {
					return err
				}
				entries = append(entries, entry{name, e.Title, string(text)})
			}
			out := cmd.OutOrStdout()
			if asJSON {
				return textfile.WriteJSON(out, map[string]any{"studies": entries})
			}
			if len(args) == 1 {
				_, err := fmt.Fprint(out, entries[0].Text)
				return err
			}
			table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
			for _, e := range entries {
				fmt.Fprintf(table, "%s\t%s\n", e.Name, e.Title)
			}
			fmt.Fprintln(table, "\nRun one with 'twice run NAME', or copy it with 'twice new NAME > NAME.toml'.")
			return table.Flush()
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func studyHint(name string) string {
	if near := wording.Nearest(name, study.Names()); near != "" {
		return fmt.Sprintf("did you mean the study %q?", near)
	}
	return "'twice new' lists the studies"
}
