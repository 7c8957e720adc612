package cli

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"twice/internal/base/clock"
	"twice/internal/base/fault"
	"twice/internal/base/textfile"
	"twice/internal/packet/queues"
)

func queuesCommand() *cobra.Command {
	var (
		interval time.Duration
		count    int
		asJSON   bool
	)
	cmd := &cobra.Command{
		Use:   "queues PORT",
		Short: "Show live packet rates for each receive queue",
		Long: `Shows the packet rate of each receive queue of a port of this host, with each
CPU's interrupt load beside it, and says when the spread is uneven. A router is
only as fast as its busiest queue. It only reads counters.`,
		Example: `  twice queues ens1f0
  twice queues ix0 --interval 5s --count 1 --json`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if interval < 10*time.Millisecond {
				return fault.Inputf("--interval %v is shorter than the counters can resolve; give at least 10ms", interval)
			}
			if count < 0 {
				return fault.Inputf("--count %d is negative; give a number of intervals, or 0 for no end", count)
			}
			if asJSON && count == 0 {
				count = 1
			}
			ctx, out, port := cmd.Context(), cmd.OutOrStdout(), args[0]
			before, err := queues.Read(ctx, port)
			if err != nil {
				return err
			}
			between := "\n"
			if count == 0 && isTerminal(out) {
				between = "\x1b[H\x1b[2J" // redraw in place
			}
			var all []queues.Rates
			for n := 0; count == 0 || n < count; n++ {
				if err := clock.SleepUntil(ctx, before.At.Add(interval)); err != nil {
					return err
				}
				after, err := queues.Read(ctx, port)
				if err != nil {
					return err
				}
				rates := queues.Between(before, after)
				before = after
				if asJSON {
					all = append(all, rates)
				} else if _, err := fmt.Fprintf(out, "%s%s at %s\n%s", between, port, time.Now().Format(time.TimeOnly), rates.Table()); err != nil {
					return err
				}
			}
			if asJSON {
				return textfile.WriteJSON(out, map[string]any{"port": port, "intervals": all})
			}
			return nil
		},
	}
	cmd.Flags().DurationVar(&interval, "interval", time.Second, "time between readings")
	cmd.Flags().IntVar(&count, "count", 0, "stop after so many intervals (default: at Ctrl-C, or 1 with --json)")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the rates as JSON")
	return cmd
}
