package importer

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"twice/internal/base/stats"
	"twice/internal/packet/ether"
	"twice/internal/results"
	"twice/internal/results/foreign"
)

const (
	// sameRate is how close two medians are when no packet is lost between them.
	sameRate = 0.01
	// slack is the seconds by which two sides' logs of one run may differ.
	slack = 5
	// unsteady is the swing, over the median, beyond which one number misleads.
	unsteady = 0.25
)

// side is the sender's or the receiver's log of a run.
type side struct {
	*foreign.PktGen
	src *source
}

func (im *importer) trim(s *source) Trim {
	switch {
	case im.opts.Trim == Steady, im.opts.Trim == Netbenches:
		return im.opts.Trim
	case s.bench && s.walked:
		return Netbenches
	}
	return Steady
}

// pktGenRuns pairs a case's receivers with their senders, by their files' names.
func (im *importer) pktGenRuns(sources []*source) []*run {
	var receivers, allSenders []side
	senders, counts := map[string][]side{}, map[string]int{}
	for _, s := range sources {
		for _, log := range im.logs(s) {
			if log.Role == "" && !log.Mixed {
				log.Role = s.role
			}
			if log.Role == foreign.Sender && !log.Mixed {
				senders[s.stem] = append(senders[s.stem], side{log, s})
				allSenders = append(allSenders, side{log, s})
			} else {
				receivers = append(receivers, side{log, s})
				counts[s.stem]++
			}
		}
	}
	var runs []*run
	next := map[string]int{}
	for _, rx := range receivers {
		var tx *side
		if stem := rx.src.stem; len(senders[stem]) == counts[stem] {
			tx = &senders[stem][next[stem]]
			next[stem]++
		}
		runs = append(runs, im.pktGenRun(rx, tx))
	}
	for _, tx := range allSenders {
		switch {
		case len(receivers) == 0:
			runs = append(runs, im.pktGenRun(tx, nil))
			im.note("A sender's log gives the load that was offered, not what the device forwarded.")
		case counts[tx.src.stem] == 0:
			runs = append(runs, failed(tx.src, "no receiver's log belongs to this sender's; restore it, or repeat the run"))
		}
	}
	return runs
}

// logs returns a file's runs. The netbenches rule takes any file as one run.
func (im *importer) logs(s *source) []*foreign.PktGen {
	if len(s.pktGen) < 2 || im.trim(s) != Netbenches {
		return s.pktGen
	}
	whole := &foreign.PktGen{Mixed: true}
	for _, log := range s.pktGen {
		whole.Intervals = append(whole.Intervals, log.Intervals...)
		whole.Damaged = append(whole.Damaged, log.Damaged...)
		whole.Crash = max(whole.Crash, log.Crash)
	}
	return []*foreign.PktGen{whole}
}

func (im *importer) pktGenRun(log side, tx *side) *run {
	s, trim := log.src, im.trim(log.src)
	kept := steadyPart(log.Intervals)
	if trim == Netbenches {
		kept = netbenchesPart(log.Intervals, s.lines)
	}
	_, active, _ := traffic(log.Intervals)
	var r *run
	switch {
	case log.Crash > 0 && len(kept) < minRates:
		r = failed(s, "pkt-gen crashed (line %d) before it gave a steady rate; repeat the run", log.Crash)
	case len(active) == 0:
		r = failed(s, "pkt-gen counted no packets; check the path from the sender, and repeat the run")
	case len(kept) < minRates && trim == Netbenches:
		r = failed(s, "fewer than %d rates are left without the first %d and the last %d lines; use a longer run, or --trim steady", minRates, headLines, tailLines)
	case len(kept) < minRates:
		r = failed(s, "the traffic ended before %d steady rates were logged; repeat the run, for longer", minRates)
	case stats.Median(rates(kept)) == 0:
		r = failed(s, "most seconds of the run have no packets; %s", results.Stall.Traits().Remedy)
	default:
		r = &run{src: s}
	}
	r.variant = "pkt-gen"
	if r.Error != "" {
		return r
	}

	rate, name := stats.Median(rates(kept)), results.Forwarded.Name
	if log.Role == foreign.Sender && !log.Mixed {
		name = "offered"
	}
	r.metric(name, results.PPS, rate, results.Higher)
	r.Limit, r.Seconds = results.LimitUnknown, seconds(active)
	r.Facts = map[string]string{"trim": string(trim)}
	r.Slices = make([]results.Slice, len(active))
	at := 0.0
	for i, in := range active {
		r.Slices[i] = results.Slice{At: math.Round(at*1000) / 1000, Seconds: in.Seconds, Received: int64(in.Packets)}
		at += in.Seconds
	}
	size := log.Size
	if tx != nil && r.heedSender(rate, *tx) {
		size = max(size, tx.Size)
	} else {
		tx = nil
	}
	if size > 0 {
		r.add(results.Bits, rate*8*frameSize(size))
	}
	r.inspect(log, kept, rate)
	r.inspectSilence(log, tx, trim)
	return r
}

// frameSize converts pkt-gen's size, which lacks the FCS and any padding.
func frameSize(size int) float64 { return float64(max(size+ether.FCS, ether.MinFrame)) }

// heedSender sets the limit from the offered load, if the sender's log tells it.
func (r *run) heedSender(rate float64, tx side) bool {
	if tx.Crash > 0 {
		r.Doubts.Raise(results.Crash, "%s:%d: the sender crashed", tx.src.file(), tx.Crash)
	}
	steady := steadyPart(tx.Intervals)
	if len(steady) < minRates {
		return false
	}
	offered := stats.Median(rates(steady))
	r.metric("offered", results.PPS, offered, "")
	if tx.Command != "" {
		r.Facts["generator"] = tx.Command
	}
	fills := func(gigabits float64) bool {
		return math.Abs(offered/ether.LineRate(gigabits*1e9, frameSize(tx.Size))-1) < sameRate
	}
	switch {
	case rate < offered*(1-sameRate):
		r.Limit = results.LimitDUT
	case rate > offered*(1+sameRate):
		r.Doubts.Raise(results.ForeignTraffic, "%s counted %spps, but its sender sent only %spps", r.src.file(), ether.Scaled(rate), ether.Scaled(offered))
	case slices.ContainsFunc([]float64{0.1, 1, 2.5, 5, 10, 25, 40, 50, 100, 200, 400}, fills):
		r.Limit = results.LimitLink
	case strings.Contains(tx.Command, " -R"):
		r.Limit = results.LimitRate
	default:
		r.Limit = results.LimitGenerator
		r.Doubts.Raise(results.GeneratorLimited, "%s counted all that its sender sent", r.src.file()).
			Remedy = "offer more than the device can forward: give pkt-gen more threads, or a faster card"
	}
	return true
}

func (r *run) inspect(log side, kept intervals, rate float64) {
	path := log.src.file()
	if log.Mixed {
		r.Doubts.Raise(results.MixedLog, "%s holds more than one pkt-gen's output, and the figure mixes their rates", path)
	} else if slices.ContainsFunc(log.src.pktGen, func(other *foreign.PktGen) bool { return other.Role != log.Role }) {
		r.Doubts.Raise(results.MixedLog, "%s holds both a sender's and a receiver's output; the figure is from lines %d to %d",
			path, kept[0].Line, kept[len(kept)-1].Line)
	}
	if log.Crash > 0 {
		r.Doubts.Raise(results.Crash, "%s:%d: pkt-gen crashed", path, log.Crash)
	}
	if len(log.Damaged) > 0 {
		r.Doubts.Raise(results.DamagedLog, "%s:%d: the rate can't be read, and was left out", path, log.Damaged[0])
	}
	if low, high := swing(kept); high-low > unsteady*rate && low > 0 && !log.Mixed {
		r.Doubts.Raise(results.Unsteady, "%s: the rate swings between %spps and %spps", path, ether.Scaled(low), ether.Scaled(high))
	}
}

// inspectSilence keeps seconds without packets in view, whatever was trimmed.
func (r *run) inspectSilence(log side, tx *side, trim Trim) {
	path := log.src.file()
	before, active, after := traffic(log.Intervals)
	stalls := slices.DeleteFunc(slices.Clone(active), func(in foreign.PktGenInterval) bool { return in.Rate > 0 })
	if len(stalls) > 0 {
		r.Doubts.Raise(results.Stall, "%s:%d: no packets for %.0f s in the midst of the run, which the median hides", path, stalls[0].Line, seconds(stalls))
		return
	}
	if tx != nil {
		// The sender's log tells waiting from a device that forwarded nothing.
		_, sent, _ := traffic(tx.Intervals)
		if missing := seconds(sent) - seconds(active); missing > slack && seconds(before)+seconds(after) > slack {
			r.Doubts.Raise(results.Stall, "%s: packets arrived for only %.0f of the %.0f s that they were sent", path, seconds(active), seconds(sent))
		}
		return
	}
	// pkt-gen -W ends on one silent second.
	if len(after) > 1 && (trim == Netbenches || seconds(after) > slack) || len(before) > 0 && trim == Netbenches {
		r.Doubts.Raise(results.ZeroSeconds, "%s: %.0f s without packets, before or after the traffic, were left out", path, seconds(before)+seconds(after))
	}
}

// checkPublished doubts the logs' runs if the sample file made from them has
// other values.
func checkPublished(logged []*run, file *source) {
	values := func(runs []*run) (xs []float64) {
		for _, r := range runs {
			if r.Error == "" {
				xs = append(xs, r.Metrics[0].Value)
			}
		}
		return slices.Sorted(slices.Values(xs))
	}
	ours, theirs := values(logged), values(file.runs)
	differ := ""
	if len(ours) != len(theirs) {
		differ = fmt.Sprintf("has %d samples, but the logs give %d", len(theirs), len(ours))
	}
	for i := 0; differ == "" && i < len(ours); i++ {
		if math.Abs(theirs[i]/ours[i]-1) > sameRate && logged[0].Facts["trim"] == string(Netbenches) {
			differ = fmt.Sprintf("has %.0f where the logs give %.0f", theirs[i], ours[i])
		}
	}
	for _, r := range logged {
		if differ != "" && r.Error == "" {
			r.Doubts.Raise(results.SamplesDiffer, "%s %s", file.file(), differ)
		}
	}
}
