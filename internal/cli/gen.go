package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"twice/internal/base/fault"
	"twice/internal/base/textfile"
	"twice/internal/packet/ether"
	"twice/internal/packet/generator"
	"twice/internal/results"
	"twice/internal/trial/judge"
)

// forever stands for a duration that only a count or Ctrl-C ends.
const forever = 365 * 24 * time.Hour

func genCommand() *cobra.Command {
	var (
		f      genFlags
		asJSON bool
	)
	cmd := &cobra.Command{
		Use:   "gen --port PORT --dst-mac MAC",
		Short: "Send test frames from a port",
		Long: `Send marked UDP or TCP SYN frames from a port, at a given rate or as fast as
possible. 'twice sink' counts them at the other end.

Sizes include the FCS. With single addresses, flows differ by port; with
prefixes, by address too. Without a flag, gen refuses destinations outside
198.18.0.0/15 and 2001:2::/48, and a port that carries a default route.`,
		Example: `  twice gen --port g0 --dst-mac 02:00:00:00:00:02 --src 198.18.0.2 --dst 198.19.0.2 \
      --size 64 --flows 2000 --rate max --duration 3s
  twice gen --port eth1 --dst-mac 02:00:00:00:00:02 --size imix --rate 50% --cpus 2-5`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if !cmd.Flags().Changed("trial") {
				f.config.Trial = rand.Uint32()
			}
			if f.count > 0 && !cmd.Flags().Changed("duration") {
				f.duration = forever
			}
			job, err := f.parse(cmd.Flags().Changed)
			if err != nil {
				return err
			}
			result, err := job.run(cmd.Context(), cmd.ErrOrStderr())
			if result == nil {
				return err
			}
			if asJSON {
				return cmp.Or(textfile.WriteJSON(cmd.OutOrStdout(), result), err)
			}
			result.print(cmd.OutOrStdout())
			return err
		},
	}
	f.add(cmd)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the result as JSON")
	return cmd
}

// genJob is a call of gen whose flags have been read.
type genJob struct {
	config   generator.Config
	rate     ether.Rate
	speed    float64 // 0 for the port's own
	duration time.Duration
	count    uint64
}

// frameTotals is the part of a result that gen and sink have in common.
type frameTotals struct {
	Port     string  `json:"port"`
	Mode     string  `json:"mode"`
	Fallback string  `json:"fallback,omitempty"`
	Frames   uint64  `json:"frames"`
	Bytes    uint64  `json:"bytes"`
	Seconds  float64 `json:"seconds"`
	PPS      float64 `json:"pps"`
	// BPS counts bits as --rate does: on the wire, with preamble and pause.
	BPS    float64        `json:"bps"`
	Doubts results.Doubts `json:"doubts"`
}

func (t *frameTotals) setRate(pps float64) {
	t.PPS, t.BPS = pps, pps*8*(float64(t.Bytes)/float64(t.Frames)+ether.Gap)
}

func (t frameTotals) rates() string {
	return fmt.Sprintf("%spps, %sb/s on the wire", ether.Scaled(t.PPS), ether.Scaled(t.BPS))
}

func (t frameTotals) how() string {
	if t.Fallback != "" {
		return t.Mode + "; " + t.Fallback
	}
	return t.Mode
}

func (t frameTotals) printDoubts(w io.Writer) {
	for _, d := range t.Doubts {
		fmt.Fprintf(w, "%s: %s; %s.\n", d.Code, d.Message, d.Remedy)
	}
}

// showRates prints the rate of each second, also where it is zero, until stop is called.
func showRates(w io.Writer, read func() (frames, bytes uint64)) (stop func()) {
	ctx, quit := context.WithCancel(context.Background())
	var showing sync.WaitGroup
	showing.Go(func() {
		ticks, start := time.Tick(time.Second), time.Now()
		var before frameTotals
		for then := start; ; {
			select {
			case <-ctx.Done():
				return
			case <-ticks:
			}
			frames, bytes := read()
			now, second := time.Now(), frameTotals{Frames: frames - before.Frames, Bytes: bytes - before.Bytes}
			if second.Frames > 0 {
				second.setRate(float64(second.Frames) / now.Sub(then).Seconds())
			}
			fmt.Fprintf(w, "%5.0f s  %s\n", now.Sub(start).Seconds(), second.rates())
			before, then = frameTotals{Frames: frames, Bytes: bytes}, now
		}
	})
	return func() { quit(); showing.Wait() }
}

type genResult struct {
	frameTotals
	Trial       uint32   `json:"trial"`
	Flows       int      `json:"flows"`
	IntendedPPS *float64 `json:"intended_pps"` // null for max
	// Dropped is those of the frames that the port took and could not send.
	Dropped        uint64  `json:"dropped"`
	Stalls         int     `json:"stalls"`
	StalledSeconds float64 `json:"stalled_seconds"`
}

// run returns a result along with the error where the run was only cut short.
func (job genJob) run(ctx context.Context, progress io.Writer) (result *genResult, err error) {
	g, err := generator.Open(job.config)
	if err != nil {
		return nil, err
	}
	defer func() { err = cmp.Or(err, g.Close()) }()
	stream := job.config.Streams[0]
	pps, err := job.rate.PPS(stream.Sizes.Mean(), cmp.Or(job.speed, g.Speed()))
	if err != nil {
		return nil, fault.Inputf("--rate: %w", err)
	}
	r := &genResult{
		frameTotals: frameTotals{Port: job.config.Port, Mode: g.Mode(), Fallback: g.Fallback(), Doubts: []results.Doubt{}},
		Trial:       job.config.Trial, Flows: stream.Flows,
	}
	droppedBefore, err := g.Dropped()
	if err != nil {
		return nil, err
	}
	fmt.Fprintf(progress, "Sending trial %d on %s (%s), from %s to %s\n", r.Trial, r.Port, r.how(), stream.Src, stream.Dst)
	stop := showRates(progress, g.Progress)
	all, err := g.Send(ctx, []generator.Slice{{Duration: job.duration, Count: job.count, Rates: []float64{cmp.Or(pps, generator.Max)}}})
	stop()
	if len(all) == 0 || err != nil && ctx.Err() == nil {
		return nil, err
	}
	dropped, droppedErr := g.Dropped()
	if droppedErr != nil {
		return nil, droppedErr
	}
	r.Dropped = dropped - min(dropped, droppedBefore)
	r.record(all[0], pps, job.count)
	if r.Dropped >= r.Frames && err == nil {
		err = fmt.Errorf("port %s dropped all %d frames; check the MTU and the state of the far end", r.Port, r.Frames)
	}
	return r, err
}

// record fills in what was sent, and has the judge say where that is not what was asked for.
func (r *genResult) record(sent generator.Sent, pps float64, count uint64) {
	r.Frames, r.Bytes, r.Seconds = sent.Frames[0], sent.Bytes[0], sent.End.Sub(sent.Start).Seconds()
	r.Stalls, r.StalledSeconds = sent.Stalls, sent.Stalled.Seconds()
	if pps > 0 {
		r.IntendedPPS = &pps
	}
	intervals := r.Frames
	if pps > 0 && count > 0 && r.Frames == count {
		intervals-- // the run ended with its last frame, not with the pause after it
	}
	if intervals > 0 {
		r.setRate(float64(intervals) / r.Seconds)
	}
	// The slack covers the first and the last frame's way through the kernel.
	const tolerance, slack = 0.001, 200e-6
	e := judge.Evidence{
		Streams: []judge.Stream{{Offered: int64(r.Frames), Intended: pps * (r.Seconds - slack)}},
		Slices:  make([]results.Slice, 1), Busy: sent.End.Sub(sent.Start),
	}
	if pps == 0 && r.Seconds > 0.1 { // a pace that was kept shows that waiting did no harm
		e.Generator.Waited = sent.Waited
	}
	r.Doubts.Merge(e.OfferDoubts(tolerance)...)
	if r.Frames < count && !r.Doubts.Has(results.GeneratorLimited) {
		r.Doubts.Raise(results.Incomplete, "the run ended after %d of the %d frames", r.Frames, count)
	}
}

func (r *genResult) print(w io.Writer) {
	fmt.Fprintf(w, "Sent %d frames in %.3f s: %s (%s)\n", r.Frames, r.Seconds, r.rates(), r.Mode)
	if r.Dropped > 0 {
		fmt.Fprintf(w, "%s dropped %d of them. On a veth, that is the far end falling behind.\n", r.Port, r.Dropped)
	}
	r.printDoubts(w)
}
