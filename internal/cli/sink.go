package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/netip"
	"time"

	"github.com/spf13/cobra"

	"twice/internal/base/clock"
	"twice/internal/base/fault"
	"twice/internal/base/textfile"
	"twice/internal/experiment"
	"twice/internal/packet/guard"
	"twice/internal/packet/sink"
	"twice/internal/results"
)

func sinkCommand() *cobra.Command {
	var (
		config             = sink.Config{Streams: 1, Merge: true}
		duration           time.Duration
		cpus               string
		answer             []string
		anyAddress, asJSON bool
	)
	cmd := &cobra.Command{
		Use:   "sink --port PORT",
		Short: "Count test frames that arrive at a port",
		Long: `Count the marked frames that arrive at a port, as 'twice gen' sends them, until
Ctrl-C or the end of --duration. Foreign frames and the sink's own drops are
counted apart. The rate is that from the first frame to the last.`,
		Example: `  twice sink --port s0 --duration 5s
  twice sink --port eth2 --answer 198.19.0.2 --json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			c, timed := config, cmd.Flags().Changed("duration")
			if timed && duration <= 0 {
				return fault.Inputf("--duration: %v counts nothing; give a time like 5s, or leave it out to count until Ctrl-C", duration)
			}
			if err := readFlag(&c.CPUs, "cpus", cpus, experiment.ParseCPUs); err != nil {
				return err
			}
			if c.Answer, err = readAnswered(answer, anyAddress); err != nil {
				return err
			}
			c.AnyTrial = !cmd.Flags().Changed("trial")
			result, err := runSink(cmd.Context(), c, cmp.Or(duration, forever), cmd.ErrOrStderr())
			if err != nil {
				return err
			}
			if asJSON {
				err = textfile.WriteJSON(cmd.OutOrStdout(), result)
			} else {
				result.print(cmd.OutOrStdout())
			}
			if timed { // else Ctrl-C is how it is meant to end
				err = cmp.Or(err, cmd.Context().Err())
			}
			return err
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&config.Port, "port", "", "the `port` to count at")
	flags.DurationVar(&duration, "duration", 0, "how long to count (default: until Ctrl-C)")
	flags.Uint32Var(&config.Trial, "trial", 0, "count only this trial `id`, and the others as late (default: any)")
	flags.StringSliceVar(&answer, "answer", nil, "answer ARP and neighbour solicitations for these addresses or `prefixes`")
	flags.BoolVar(&anyAddress, "any-address", false, "allow --answer outside the benchmark ranges")
	flags.DurationVar(&config.Learn, "learn", 0, "send a learning frame this often, so that a switch keeps the port's address")
	flags.IntVar(&config.LearnVLAN, "vlan", 0, "tag the learning frames with this VLAN `id`")
	flags.StringVar(&config.Backend, "backend", "", "on Linux bpf or af_packet, on FreeBSD netmap or bpf (default: the best that works)")
	flags.StringVar(&cpus, "cpus", "", "a `list` like 2-5: where the thread that counts may run; Linux's bpf has none")
	flags.BoolVar(&asJSON, "json", false, "print the result as JSON")
	cmd.MarkFlagRequired("port")
	return cmd
}

func readAnswered(texts []string, anyAddress bool) (prefixes []netip.Prefix, err error) {
	for _, text := range texts {
		p, err := experiment.ParsePrefix(text)
		if err != nil {
			return nil, fault.Inputf("--answer: %w", err)
		}
		if !anyAddress && guard.Destination(p) != nil {
			return nil, fault.Inputf("--answer: %s is outside the benchmark ranges 198.18.0.0/15 and 2001:2::/48, "+
				"so the sink could take over a real host's address; choose one inside them, or pass --any-address", p)
		}
		prefixes = append(prefixes, p)
	}
	return prefixes, nil
}

type sinkResult struct {
	frameTotals
	Foreign uint64 `json:"foreign"`
	Late    uint64 `json:"late"`
	Drops   uint64 `json:"drops"`
}

// runSink counts until the duration or ctx ends.
func runSink(ctx context.Context, c sink.Config, duration time.Duration, progress io.Writer) (r sinkResult, err error) {
	s, err := sink.Open(c)
	if err != nil {
		return r, err
	}
	defer func() { err = cmp.Or(err, s.Close()) }()
	r.frameTotals = frameTotals{Port: c.Port, Mode: s.Mode(), Fallback: s.Fallback(), Doubts: []results.Doubt{}}
	fmt.Fprintf(progress, "Counting on %s (%s)\n", r.Port, r.how())
	var total sink.Count
	merged := []uint16{0}
	stop := showRates(progress, func() (frames, bytes uint64) {
		// An error shows again, and is reported, in the last reading.
		if counts, err := s.Peek(merged); err == nil {
			total = counts.Slices[0][0]
		}
		return total.Frames, total.Bytes
	})
	clock.Sleep(ctx, duration)
	stop()
	counts, err := s.Peek(merged)
	if err != nil {
		return r, err
	}
	total = counts.Slices[0][0]
	r.Frames, r.Bytes, r.Foreign, r.Late, r.Drops = total.Frames, total.Bytes, counts.Foreign, counts.Late, counts.Drops
	if r.Seconds = total.Last.Sub(total.First).Seconds(); r.Seconds > 0 {
		r.setRate(float64(r.Frames-1) / r.Seconds)
	}
	if r.Drops > 0 {
		r.Doubts.Raise(results.SinkDrops, "the sink had no room for %d frames, which the count lacks", r.Drops)
	}
	if r.Frames == 0 {
		fmt.Fprintf(progress, "No frame to count arrived at %s. Check the sender's --dst-mac and --trial, and the path.\n", r.Port)
	}
	return r, nil
}

func (r sinkResult) print(w io.Writer) {
	fmt.Fprintf(w, "Received %d frames", r.Frames)
	if r.Seconds > 0 {
		fmt.Fprintf(w, " in %.3f s: %s", r.Seconds, r.rates())
	}
	fmt.Fprintf(w, " (%s)\nCounted apart: %d foreign, %d late, %d dropped by the sink\n", r.Mode, r.Foreign, r.Late, r.Drops)
	r.printDoubts(w)
}
